"""Exploration by noise on the rewards."""

import math

import numpy as np
from pydantic import Field

from bayes_ucbdqn.tabular.agents.base import Agent, BonusAgent
from bayes_ucbdqn.tabular.agents.ucbvi import UCBVI


class RLSVI(UCBVI):
    """Q = r + P̂V + N(0, β²), drawn afresh for each (h, s, a) and episode."""

    def bonus(self) -> np.ndarray:
        return super().bonus() * self.rng.standard_normal(self.problem.shape)


class SSR(BonusAgent):
    """Single-seed randomisation, after Xiong et al. (2021): one N(0, 1) draw per episode scales all noise."""

    class Settings(Agent.Settings):
        scale: float = Field(0.03, ge=0, le=1e6)

    settings: Settings

    def setup(self) -> None:
        self._episode = 0

    def value_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return -2 * self.remaining.ravel(), 2 * self.remaining.ravel()

    def bonus(self) -> np.ndarray:
        self._episode += 1
        log, n = math.log(2 * math.prod(self.problem.shape) * self._episode**2), self.data.visits
        deviation = self.problem.horizon * (np.sqrt(log / (n + 1)) + 1 / (n + 1))
        return self.settings.scale * deviation * self.rng.standard_normal()


class BootNARL(BonusAgent):
    """Pacchiano et al. (2021): Q = r̃ + P̂V, where r̃ is the best mean over random halves of a reward buffer.

    A pair's buffer holds its n rewards, and M(n + 1) fakes each of −1 and +1. A fair coin puts each item in
    a half, so equal items are thinned by one binomial draw and the buffer itself is never stored.
    """

    class Settings(Agent.Settings):
        fakes: int = Field(1, ge=0, le=10**6)
        draws: int = Field(10, ge=1, le=4096)

    settings: Settings
    never_rises = keeps_rewards = True

    def bonus(self) -> np.ndarray:
        return np.where(self.data.visits > 0, 0.0, np.inf)

    def rewards(self) -> np.ndarray:
        data, draws = self.data, self.settings.draws
        fakes = self.settings.fakes * (data.visits.take(data.visited).astype(int) + 1)
        plus, minus = self.rng.binomial(fakes, 0.5, (2, draws, len(fakes)))
        kept = self.rng.binomial(data.counts.astype(int), 0.5, (draws, len(data.counts)))
        firsts = data.pairs.searchsorted(data.visited)
        real = np.add.reduceat(kept, firsts, axis=1)
        sizes = np.maximum(real + plus + minus, 1)  # the mean of an empty half is 0

        # A known reward may change with the stage while the counts are pooled.
        layers = len(data.visits) if self.learns_rewards else max(len(data.visits), len(self.problem.rewards))
        shape = (layers // len(data.visits), data.visits.size)
        if self.learns_rewards:
            sums = np.add.reduceat(kept * data.rewards, firsts, axis=1)[None]
        else:
            known = np.broadcast_to(self.problem.rewards, (layers, *data.visits.shape[1:])).reshape(shape)
            sums = real * known[:, None, data.visited]
        best = np.zeros(shape)
        best[:, data.visited] = ((sums + plus - minus) / sizes).max(axis=1)
        return best.reshape(layers, *data.visits.shape[1:])
