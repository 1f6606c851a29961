"""Atari games on ale-py's native vector env."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Box

from bayes_ucbdqn.common.components import Component
from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.envs.games import FRAME_CAP, FRAMES_PER_STEP
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.vector_env import UNSEEDED, Step, draw_seeds

_STEPS_PER_SECOND = 60 / FRAMES_PER_STEP
SCREEN_SHAPE = (84, 84)
_SCREEN = Component(path=(), kind="image", shape=SCREEN_SHAPE, dtype="uint8", scale=1 / 255)
_COUNTERS = 10 ** np.arange(4, 11)  # the ranges that a score counter may have
_WRAPPING_LOSS = 0.8  # of the counter's range
# An option of `AtariGame.reset`, with which a game plays as it would in the vector env.
EMULATOR_SEED = "emulator_seed"


def without_wrap(rewards: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A score counter that runs out of digits starts again at 0, which the emulator reports as a huge loss.

    So a loss of nearly a power of ten, out of points that the player had, is really a small gain.
    """
    losses = -np.asarray(rewards)
    spans = _COUNTERS[np.searchsorted(_COUNTERS, losses, side="right")]
    return rewards + spans * ((losses > _WRAPPING_LOSS * spans) & (losses <= scores))


class AtariEnvs:
    notes: Sequence[str] = ()
    has_time_limit = True

    def __init__(
        self, game: str, settings: EnvSettings, count: int, threads: int = 1, render: bool = False
    ) -> None:
        protocol: dict[str, Any] = {
            "num_threads": min(threads, count),
            "frameskip": FRAMES_PER_STEP,
            "stack_num": 1,
            "repeat_action_probability": settings.sticky_actions,
            "noop_max": settings.noop_max + 1,  # ale-py's bound is exclusive
            "max_num_frames_per_episode": settings.max_episode_frames or FRAME_CAP,
            "reward_clipping": False,
            "use_fire_reset": False,
        }
        self._game = game
        self._envs = AtariVectorEnv(game, count, **protocol)
        # The vector env cannot render, but a twin with the same seeds and actions plays the same game.
        colour: dict[str, Any] = {"grayscale": False, "img_height": 210, "img_width": 160}
        self._twin = AtariVectorEnv(game, count, **protocol, **colour) if render else None
        self._frames = np.empty(0, np.uint8)
        self._lives = np.zeros(count, np.int32)
        self._scores = np.zeros(count)
        self.count = count
        self.render_fps = _STEPS_PER_SECOND
        self.spec = EnvSpec(
            components=(_SCREEN.model_copy(update={"pooling": settings.screen_pooling}),),
            actions=len(self._envs.ale.get_action_set()),
            frames_per_step=FRAMES_PER_STEP,
        )

    def reset(self, which: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        screens: np.ndarray
        screens, info = self._envs.reset(seed=seeds, options={"reset_mask": which})
        if self._twin is not None:
            self._frames = self._twin.reset(seed=seeds, options={"reset_mask": which})[0]
        self._lives, self._scores[which] = info["lives"], 0
        return self._packed(screens[which])

    def send(self, actions: np.ndarray) -> None:
        actions = np.maximum(actions, 0)  # the emulator cannot leave out an idle env
        if np.count_nonzero(actions >= self.spec.actions):  # it would hang on these
            raise ValueError(f"{self._game} has {self.spec.actions} actions, so none is {actions.max()}")
        self._envs.send(actions)
        if self._twin is not None:
            self._frames = self._twin.step(actions)[0]

    def recv(self) -> Step:
        screens, rewards, terminated, truncated, info = self._envs.recv()
        rewards = rewards.astype(np.float64)
        if np.count_nonzero(rewards):
            rewards = without_wrap(rewards, self._scores) if rewards.min() < 0 else rewards
            self._scores += rewards
        life_lost, self._lives = info["lives"] < self._lives, info["lives"]
        return Step(self._packed(screens), rewards, terminated, truncated, life_lost)

    def render(self) -> np.ndarray:
        return self._frames[0, 0]

    def close(self) -> None:
        self._envs.close()

    def _packed(self, screens: np.ndarray) -> np.ndarray:
        """The emulator returns new arrays of the right kind, which need no check and no copy."""
        return self.spec.components[0].pooled(screens).reshape(len(screens), -1)


class AtariGame(gymnasium.Env):
    """One game as an ordinary Gymnasium env, with the 84 × 84 screens that training gets."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": _STEPS_PER_SECOND}  # noqa: RUF012

    def __init__(self, game: str, settings: EnvSettings, render_mode: str | None = None) -> None:
        self._pooling = settings.screen_pooling
        settings = settings.model_copy(update={"screen_pooling": 1})  # an agent pools for itself
        self._emulator = AtariEnvs(game, settings, 1, render=render_mode is not None)
        self._is_seeded = False
        self.render_mode = render_mode
        self.observation_space = Box(0, 255, SCREEN_SHAPE, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(self._emulator.spec.actions)

    def timed_and_pooled(self, spec: EnvSpec) -> EnvSpec:
        """Adds what the spaces of this game, which may be wrapped, do not say."""
        spec = spec.pooled(self._pooling, lambda each: (each.shape, each.dtype) == (SCREEN_SHAPE, "uint8"))
        return spec.model_copy(update={"frames_per_step": FRAMES_PER_STEP})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # Seeding reloads the game, so later episodes go on with the emulator's own generator.
        own = (options or {}).get(EMULATOR_SEED, UNSEEDED if seed is None and self._is_seeded else None)
        seeds = draw_seeds(self.np_random, 1) if own is None else np.array([own])
        self._is_seeded = True
        observations = self._emulator.reset(np.array([True]), seeds)
        return observations.reshape(SCREEN_SHAPE), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"the action {action!r} is not in {self.action_space}")
        self._emulator.send(np.array([action], np.int64))
        observations, rewards, terminated, truncated, life_lost, _ = self._emulator.recv()
        info = {"life_lost": life_lost.item()}
        return observations.reshape(SCREEN_SHAPE), rewards.item(), terminated.item(), truncated.item(), info

    def render(self) -> Any:
        return self._emulator.render() if self.render_mode else None
