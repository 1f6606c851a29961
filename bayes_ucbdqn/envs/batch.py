"""The envs of a training run: stacked, reset when they end, scored, and resumable in mid-episode.

The emulator cannot be copied exactly under sticky actions, and most envs cannot be copied at all.
So each env keeps its last seed and the actions since, and is restored by playing them again.
"""

from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.envs.vector_env import IDLE, UNSEEDED, Step, VectorEnv, draw_seeds

# A seeded Atari reset reloads the ROM, so an env is reseeded only once it has played this many steps.
RESEED_AFTER_STEPS = 5_000


class Episode(NamedTuple):
    score: float  # the whole game's unclipped return
    length: int  # in frames
    truncated: bool
    success: bool | None = None  # None unless the env says


class Episodes:
    """The episode that each of E envs is playing: its newest observations, its score and its steps."""

    def __init__(self, count: int, frame_stack: int, spec: EnvSpec) -> None:
        self.stacks = np.zeros((count, frame_stack, spec.observation_bytes), np.uint8)
        self.scores = np.zeros(count)
        self.steps = np.zeros(count, np.int64)

    def begin(self, which: np.ndarray | slice, observations: np.ndarray) -> None:
        self.stacks[which] = self.scores[which] = self.steps[which] = 0
        self.stacks[which, -1] = observations

    def advance(self, which: slice, observations: np.ndarray, rewards: np.ndarray) -> None:
        stacks = self.stacks[which]
        stacks[:, :-1] = stacks[:, 1:]
        stacks[:, -1] = observations
        self.scores[which] += rewards
        self.steps[which] += 1


class EnvBatch:
    def __init__(self, vector_env: VectorEnv, frame_stack: int, rng: np.random.Generator) -> None:
        self.vector_env = vector_env
        self.count = count = vector_env.count
        self._playing = Episodes(count, frame_stack, vector_env.spec)
        self.stacks = self._playing.stacks
        self._rng = rng
        self._seeds = np.zeros(count, np.int64)
        self._actions = [array("i") for _ in range(count)]
        # The actions of a step that was sent but not received. After an env's failure, send them again.
        self.unplayed: np.ndarray | None = None

    def start(self) -> None:
        """Begins a new episode in every env."""
        self._seeds = draw_seeds(self._rng, self.count)
        self._actions = [array("i") for _ in range(self.count)]
        self.unplayed = None
        self._reset(np.ones(self.count, bool), self._seeds)

    def send(self, actions: np.ndarray) -> None:
        self.unplayed = actions
        self.vector_env.send(actions)

    def recv(self) -> tuple[Step, list[Episode]]:
        """The step, and the episodes that it ended. In `stacks`, their envs have started anew.

        If an env fails or the wait is given up, nothing has changed, so the state can be saved.
        """
        assert self.unplayed is not None
        step = self.vector_env.recv()
        ended = np.flatnonzero(step.ended).tolist()
        if not ended:
            self._remember(self.unplayed, step)
            return step, []
        seeds, first_observations = self._restart(step.ended)
        self._remember(self.unplayed, step)
        scores, lengths = self._playing.scores, self._playing.steps * self.vector_env.spec.frames_per_step
        episodes = [
            Episode(scores[i].item(), lengths[i].item(), not step.terminated[i], step.successes.get(i))
            for i in ended
        ]
        for index, seed in zip(ended, seeds, strict=True):
            if seed != UNSEEDED:
                self._seeds[index], self._actions[index] = seed, array("i")
        self._playing.begin(step.ended, first_observations)
        return step, episodes

    def state_dict(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "seeds": self._seeds,
            "logs": [np.array(played, np.int32) for played in self._actions],
            "stacks": self.stacks,
            "scores": self._playing.scores,
            "steps": self._playing.steps,
            "unplayed": None if self.unplayed is None else self.unplayed.tolist(),
        }

    def restore(self, state: dict[str, Any], check_stop: Callable[[], None]) -> bool:
        """Plays the actions again. Returns whether that led to the saved observations and scores."""
        self._rng.bit_generator.state = state["rng"]
        self._seeds = np.array(state["seeds"].tolist())
        self._actions = [array("i", played.tolist()) for played in state["logs"]]
        self.unplayed = np.array(state["unplayed"]) if state.get("unplayed") else None
        # All envs step together, so one with fewer actions idles first and all end at once.
        longest = max(map(len, self._actions))
        starts = np.array([longest - len(played) for played in self._actions])
        script = np.array([[IDLE] * (longest - len(played)) + played.tolist() for played in self._actions]).T
        self._reset(np.ones(self.count, bool), self._seeds)
        for time, actions in enumerate(script, start=1):
            check_stop()
            self.vector_env.send(actions)
            self._advance(step := self.vector_env.recv())
            due = step.ended | (starts == time)
            if due.any():
                self._reset(due, np.where(starts == time, self._seeds, UNSEEDED)[due])
        now = self.state_dict()
        return all(np.array_equal(now[key], state[key]) for key in ("stacks", "scores", "steps"))

    def _remember(self, actions: np.ndarray, step: Step) -> None:
        for played, action in zip(self._actions, actions.tolist(), strict=True):
            played.append(action)
        self.unplayed = None
        self._advance(step)

    def _advance(self, step: Step) -> None:
        self._playing.advance(slice(None), step.observations, step.rewards)

    def _restart(self, which: np.ndarray) -> tuple[list[int], np.ndarray]:
        """Resets envs whose last step is not yet remembered. Returns their seeds and first observations."""
        before = self._rng.bit_generator.state
        due = [len(self._actions[index]) + 1 >= RESEED_AFTER_STEPS for index in np.flatnonzero(which)]
        seeds = [draw_seeds(self._rng, 1).item() if is_due else UNSEEDED for is_due in due]
        try:
            return seeds, self.vector_env.reset(which, np.array(seeds))
        except BaseException:
            self._rng.bit_generator.state = before
            raise

    def _reset(self, which: np.ndarray, seeds: np.ndarray) -> None:
        self._playing.begin(which, self.vector_env.reset(which, seeds))
