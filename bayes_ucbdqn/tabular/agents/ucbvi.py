"""Optimism by a bonus: the paper's baseline, and the two of Azar, Osband and Munos (2017)."""

import math

import numpy as np
from numba import njit
from pydantic import Field

from bayes_ucbdqn.tabular.agents.base import Agent, BonusAgent, PlanningAgent, Problem


@njit(cache=True)
def simplified_bernstein(visits: np.ndarray, horizon: int, scale: float) -> np.ndarray:
    """β = min(√(1/n) + R/n, R), and R where n = 0, times `scale`: (H, S, A) from visits (L, S, A)."""
    layers, states, actions = visits.shape
    inverse = 1 / np.maximum(visits.reshape(layers, -1), 1)
    root = np.sqrt(inverse)
    beta = np.empty((horizon, states * actions))
    for stage in range(horizon):
        layer, remaining = stage % layers, float(horizon - stage)
        for pair in range(beta.shape[1]):
            beta[stage, pair] = scale * min(root[layer, pair] + remaining * inverse[layer, pair], remaining)
    return beta.reshape(horizon, states, actions)


def log_term(problem: Problem, delta: float) -> float:
    """L = ln(5SAHT/δ), for a run of T episodes."""
    return math.log(5 * math.prod(problem.shape) * problem.episodes) - math.log(delta)


class UCBVI(BonusAgent):
    """Q = r + P̂V + β, with V capped at H."""

    class Settings(Agent.Settings):
        scale: float = Field(1.0, ge=0, le=1e6)

    settings: Settings
    uniform_prior = True

    def value_bounds(self) -> tuple[float, float]:
        return -np.inf, self.problem.horizon

    def bonus(self) -> np.ndarray:
        return simplified_bernstein(self.data.visits, self.problem.horizon, self.settings.scale)


class HoeffdingUCBVI(BonusAgent):
    """The bonus 7HL/√n. `scale` = 1 is the theorem's."""

    class Settings(Agent.Settings):
        scale: float = Field(0.001, ge=0, le=1e6)
        delta: float = Field(0.1, gt=0, lt=1)

    settings: Settings
    never_rises = True

    def bonus(self) -> np.ndarray:
        n = self.data.visits
        width = 7 * self.problem.horizon * log_term(self.problem, self.settings.delta)
        return np.where(n > 0, self.settings.scale * width / np.sqrt(np.maximum(n, 1)), np.inf)


class BernsteinUCBVI(PlanningAgent):
    """A bonus that follows the variance of the next value. `scale` = 1 is the theorem's."""

    class Settings(Agent.Settings):
        scale: float = Field(0.003, ge=0, le=1e6)
        delta: float = Field(0.1, gt=0, lt=1)

    settings: Settings

    def prepare(self) -> None:
        """Works out the two terms of the bonus that do not depend on V."""
        data, (horizon, states, actions) = self.data, self.problem.shape
        self._log = log = log_term(self.problem, self.settings.delta)
        self._n = n = np.maximum(data.visits, 1)
        self._frequencies = data.frequencies()
        destinations = data.pairs // (states * actions) * states + data.successors
        arrivals = np.bincount(destinations, data.counts)[destinations]  # N_{h+1}(y) of each entry
        error = np.minimum(100.0**2 * horizon**3 * states**2 * actions * log**2 / arrivals, horizon**2)
        self._rest = 14 * horizon * log / (3 * n) + np.sqrt(8 / n * data.total(self._frequencies * error))

    def backup(self, stage: int, values: np.ndarray) -> np.ndarray:
        data, layer = self.data, self.data.layer(stage)
        mean = data.expectation(stage, values, self._frequencies)
        variance = np.maximum(data.expectation(stage, values**2, self._frequencies) - mean**2, 0)
        bonus = np.sqrt(8 * self._log * variance / self._n[layer]) + self._rest[layer]
        q = np.minimum(self.q[stage], self.r[stage] + mean + self.settings.scale * bonus)
        return np.where(data.visits[layer] > 0, q, self.problem.horizon)
