"""UCB-Advantage, after Zhang, Zhou and Ji (2020): Q-learning in batches, with a reference value."""

import math
from typing import Any

import numpy as np
from numba import njit
from pydantic import Field

from bayes_ucbdqn.tabular.agents.base import Agent
from bayes_ucbdqn.tabular.model.counts import Transitions
from bayes_ucbdqn.tabular.model.planning import greedy

# What each (h, s, a) keeps. A batch is what Zhang et al. call a stage; here that word means h.
_TALLY = np.dtype(
    [
        ("n", int),  # over all visits
        ("reward", float),
        ("reference", float),
        ("reference_squared", float),
        ("m", int),  # over the visits of the current batch
        ("value", float),
        ("advantage", float),
        ("advantage_squared", float),
        ("batch_length", int),
    ]
)


class UCBAdvantage(Agent):
    """Model-free. With pooled counts a step is a sample for every stage. `scale` = 1 is unscaled."""

    class Settings(Agent.Settings):
        scale: float = Field(0.03, ge=0, le=1e6)
        delta: float = Field(0.1, gt=0, lt=1)
        reference_visits: int = Field(1000, ge=1, le=10**18)  # N0

    settings: Settings

    def setup(self) -> None:
        horizon, states, _ = shape = self.problem.shape
        self.q = np.full(shape, self.remaining)
        self.v = np.vstack([self.q[..., 0], np.zeros(states)])
        self.reference = np.where(self.v > 0, float(horizon), 0)
        self._tallies = np.zeros(shape, _TALLY)
        self._tallies["batch_length"] = horizon

    def plan(self) -> np.ndarray:
        return greedy(self.q)

    def observe(self, episode: Transitions) -> None:
        # An update at stage h changes no later action of its episode, so it can wait for the episode's end.
        steps, settings, horizon = episode, self.settings, self.problem.horizon
        if settings.layers(self.problem) < horizon:
            steps = Transitions(*(np.repeat(column, horizon) for column in episode))
            steps = steps._replace(stages=np.tile(np.arange(horizon), len(episode.stages)))
        if not self.learns_rewards:
            known = np.broadcast_to(self.problem.rewards, self.problem.shape)
            steps = steps._replace(rewards=known[steps.stages, steps.states, steps.actions])
        constants = settings.scale, math.log(2 / settings.delta), settings.reference_visits
        _learn(*map(np.ascontiguousarray, steps), self._tallies, self.q, self.v, self.reference, *constants)


@njit(cache=True)
def _learn(
    stages: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    next_states: np.ndarray,
    tallies: np.ndarray,
    q: np.ndarray,
    v: np.ndarray,
    reference: np.ndarray,
    scale: float,
    iota: float,
    reference_visits: int,
) -> None:
    horizon, _, action_count = q.shape
    for step in range(len(stages)):
        h, s, a = stages[step], states[step], actions[step]
        value, base = v[h + 1, next_states[step]], reference[h + 1, next_states[step]]
        tally = tallies[h, s, a]
        tally.n += 1
        tally.reward += rewards[step]
        tally.reference += base
        tally.reference_squared += base**2
        tally.m += 1
        tally.value += value
        tally.advantage += value - base
        tally.advantage_squared += (value - base) ** 2
        if tally.m == tally.batch_length:
            q[h, s, a] = min(q[h, s, a], _upper_bound(tally, horizon, scale, iota))
            v[h, s] = q[h, s].max()
            tally.m = tally.value = tally.advantage = tally.advantage_squared = 0
            tally.batch_length += tally.batch_length // horizon
        state_visits = 0
        for action in range(action_count):
            state_visits += tallies[h, s, action].n
        if state_visits == reference_visits:
            reference[h, s] = v[h, s]


@njit(cache=True)
def _upper_bound(tally: Any, horizon: int, scale: float, iota: float) -> float:
    """The lesser of the plain bound on Q and the one that splits V into reference and advantage."""
    n, m = tally.n, tally.m
    reference, advantage = tally.reference / n, tally.advantage / m
    reference_variance = max(tally.reference_squared / n - reference**2, 0.0)
    advantage_variance = max(tally.advantage_squared / m - advantage**2, 0.0)
    bonus = 2 * math.sqrt(reference_variance * iota / n) + 2 * math.sqrt(advantage_variance * iota / m)
    bonus += 5 * horizon * (iota / n + iota / m + (iota / n) ** 0.75 + (iota / m) ** 0.75)
    plain = tally.value / m + scale * 2 * horizon * math.sqrt(iota / m)
    return tally.reward / n + min(plain, reference + advantage + scale * bonus)
