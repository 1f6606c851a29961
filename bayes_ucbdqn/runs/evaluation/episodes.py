"""Plays whole episodes on fresh envs, without touching anything that training uses."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_ucbdqn.deep import views
from bayes_ucbdqn.deep.actor import Actor
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.envs.batch import Episode, push_rows
from bayes_ucbdqn.envs.games import human_normalized
from bayes_ucbdqn.envs.source import EnvSource
from bayes_ucbdqn.envs.vector_env import VectorEnv, draw_seeds
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.evaluation.video import Video
from bayes_ucbdqn.runs.seeds import keeping_torch_generators

_MOST_PLAYERS = 10
_POLICIES = {"mean": views.mean, "vote": views.vote, "quantile": views.quantile}


@dataclass(frozen=True)
class Evaluation:
    env: str
    episodes: list[Episode]

    @property
    def returns(self) -> list[float]:
        return [episode.score for episode in self.episodes]

    def summary(self) -> dict[str, Any]:
        mean = float(np.mean(self.returns))
        return {
            "episodes": len(self.episodes),
            "mean_return": mean,
            "std_return": float(np.std(self.returns)),
            "human_normalized": human_normalized(self.env, mean),
            "truncated": sum(episode.truncated for episode in self.episodes),
        }


def evaluation_view(plan: Plan) -> views.View:
    return _POLICIES.get(plan.config.eval_policy, plan.agent.evaluate)


class _Player:
    """One env, and the episode that it is playing. It has its own emulator, so it can stop alone."""

    def __init__(self, simulator: VectorEnv, stack: np.ndarray) -> None:
        self.simulator = simulator
        self._stack = stack  # (1, k, observation_bytes): a row of what the actor sees

    def begin(self, number: int, seed: int) -> None:
        self.number, self._score, self._length = number, 0.0, 0
        self._stack[:] = 0
        self._stack[:, -1] = self.simulator.reset(np.array([True]), np.array([seed]))

    def receive(self) -> Episode | None:
        step = self.simulator.recv()
        push_rows(self._stack, step.rows)
        self._score += step.rewards.item()
        self._length += self.simulator.spec.frames_per_step
        return Episode(self._score, self._length, not step.terminated[0]) if step.ended[0] else None


def evaluate(
    network: QNetwork,
    plan: Plan,
    env: EnvSource,
    rng: np.random.Generator,
    *,
    episodes: int,
    threads: int = 1,
    check_stop: Callable[[], None] = lambda: None,
    video: Video | None = None,
) -> Evaluation:
    """Every episode that is begun is played to its end, so that short ones are not favoured."""
    config = plan.config
    alone = env.is_instance or (config.has_one_env_at_a_time and not env.is_atari)
    count = 1 if alone else min(episodes, _MOST_PLAYERS)
    waiting = list(enumerate(draw_seeds(rng, episodes).tolist()))[::-1]
    results: dict[int, Episode] = {}
    actor = Actor(network, evaluation_view(plan), config, rng, envs=count)
    stacks = np.zeros((count, config.frame_stack, network.spec.observation_bytes), np.uint8)
    with ExitStack() as cleanup:
        # A user's view may draw from torch's generators, which training must find as it left them.
        cleanup.enter_context(keeping_torch_generators(network.device, seed=waiting[0][1]))
        players = {}
        for row in range(count):
            filming = bool(video) and not row
            simulator = env.vector_env(config, 1, render=filming, stored=network.spec)
            cleanup.enter_context(closing(simulator))
            players[row] = _Player(simulator, stacks[row : row + 1])
            players[row].begin(*waiting.pop())
        filmed = players[0].simulator
        while players:
            check_stop()
            if video and 0 not in results:
                video.add(filmed.render(), filmed.render_fps)
            rows = np.array(list(players))
            actions = actor.act(stacks, config.eval_epsilon, rows)
            for row, episode in _step(players, actions, count if config.env_processes else threads):
                results[players[row].number] = episode
                if waiting:
                    players[row].begin(*waiting.pop())
                    actor.begin_episodes(np.array([row]))
                else:
                    del players[row]
    return Evaluation(env.name, [results[number] for number in range(episodes)])


def _step(players: dict[int, _Player], actions: np.ndarray, threads: int) -> list[tuple[int, Episode]]:
    """Steps the players, `threads` of them at a time. Returns the episodes that ended, by player."""
    moves = list(zip(players, actions[:, None], strict=True))
    ended = []
    for first in range(0, len(moves), threads):
        group = moves[first : first + threads]
        for row, action in group:
            players[row].simulator.send(action)
        ended += [(row, episode) for row, _ in group if (episode := players[row].receive())]
    return ended
