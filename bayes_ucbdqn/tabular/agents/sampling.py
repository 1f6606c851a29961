"""Posterior sampling: planning in whole models, drawn from Dirichlet posteriors."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from bayes_ucbdqn.tabular.agents.base import Agent, PlanningAgent
from bayes_ucbdqn.tabular.model.counts import Counts, Transitions
from bayes_ucbdqn.tabular.model.planning import padded_expectation

_NEGLECTED_MASS = 1e-9
_TINY = np.finfo(float).tiny  # a Gamma of small shape can round to 0, and a row of zeros has no direction


def symmetric_dirichlet(
    concentration: float, states: int, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws from Dirichlet(α/S, ..., α/S), as states and their probabilities, both (*shape, K).

    This law is a Dirichlet process on uniform states, so Sethuraman's stick-breaking draws it from about 31α
    atoms however large S is. The last atom takes what remains of the stick: under 1e-9 on average.
    """
    # Each break leaves α/(α + 1) of the stick on average.
    atoms = 1 + math.ceil(-math.log(_NEGLECTED_MASS) / math.log1p(1 / concentration))
    if atoms >= states:
        weights = rng.standard_gamma(concentration / states, (*shape, states)) + _TINY
        return np.tile(np.arange(states, dtype=np.uint32), (*shape, 1)), weights / weights.sum(-1)[..., None]
    left = np.exp(-rng.standard_exponential((*shape, atoms - 1)).cumsum(-1) / concentration)
    return rng.integers(states, size=(*shape, atoms), dtype=np.uint32), -np.diff(left, prepend=1, append=0)


@dataclass
class SampledModel:
    """Each row of P is some mass on the next states seen, and the rest on K further ones."""

    data: Counts
    seen: np.ndarray  # (E,)
    successors: np.ndarray  # (L, S, A, K)
    probabilities: np.ndarray  # (L, S, A, K)

    def expectation(self, stage: int, values: np.ndarray) -> np.ndarray:
        """PV, (S, A)."""
        layer = self.data.layer(stage)
        further = padded_expectation(self.successors[layer], self.probabilities[layer], values)
        return self.data.expectation(stage, values, self.seen) + further


def sample_model(
    data: Counts, prior_count: float, inflation: float, rng: np.random.Generator
) -> SampledModel:
    """Each row from Dirichlet((counts + prior_count/S) / inflation)."""
    shape, concentration = data.visits.shape, prior_count / inflation
    seen = rng.standard_gamma(data.counts / inflation)
    prior = rng.standard_gamma(concentration, shape) + _TINY
    total = prior + data.total(seen)
    successors, probabilities = symmetric_dirichlet(concentration, shape[1], shape, rng)
    probabilities *= (prior / total)[..., None]
    return SampledModel(data, seen / total.take(data.pairs), successors, probabilities)


class PSRL(PlanningAgent):
    """One MDP per episode: rows from Dirichlet(1/S + counts), and learned rewards from a Beta(1, 1) prior."""

    def observe(self, episode: Transitions) -> None:
        if self.learns_rewards:
            # A coin with the reward as its bias has the same mean, and makes the Beta prior conjugate.
            coins = self.rng.random(len(episode.rewards)) < episode.rewards
            episode = episode._replace(rewards=coins.astype(float))
        super().observe(episode)

    def rewards(self) -> np.ndarray:
        if not self.learns_rewards:
            return self.problem.rewards
        return self.rng.beta(1 + self.data.reward_sums, 1 + self.data.visits - self.data.reward_sums)

    def prepare(self) -> None:
        self._model = sample_model(self.data, prior_count=1.0, inflation=1.0, rng=self.rng)

    def backup(self, stage: int, values: np.ndarray) -> np.ndarray:
        return self.r[stage] + self._model.expectation(stage, values)


class SOSOPSRL(PSRL):
    """The best of ψ models, after Agrawal and Jia (2017). A pair with under η visits is sampled simply."""

    class Settings(Agent.Settings):
        draws: int = Field(8, ge=1, le=4096)  # ψ
        prior_count: float = Field(1.0, ge=1e-3, le=1e9)  # ωS
        inflation: float = Field(1.0, ge=1, le=1e3)  # k
        threshold: float = Field(10.0, ge=0)  # η

    settings: Settings

    def prepare(self) -> None:
        data, log = self.data, math.log(4 * self.problem.states)
        n, frequencies = data.visits.take(data.pairs), data.frequencies()
        lowered = np.maximum(frequencies - np.sqrt(3 * frequencies * log / n) - 3 * log / n, 0)
        self._models = [self._sample(lowered) for _ in range(self.settings.draws)]

    def _sample(self, lowered: np.ndarray) -> SampledModel:
        """A posterior draw, in which each rare pair has P̂ lowered and the rest on one uniform state."""
        data, settings = self.data, self.settings
        model = sample_model(data, settings.prior_count, settings.inflation, self.rng)
        rare = data.visits < settings.threshold
        model.seen = np.where(rare.take(data.pairs), lowered, model.seen)
        model.probabilities[rare] = 0
        model.probabilities[rare, 0] = 1 - data.total(lowered)[rare]
        model.successors[rare, 0] = self.rng.integers(self.problem.states, size=rare.sum())
        return model

    def backup(self, stage: int, values: np.ndarray) -> np.ndarray:
        return self.r[stage] + np.max([model.expectation(stage, values) for model in self._models], axis=0)
