"""Optimism without a bonus (Tiapkin et al. 2022): an upper quantile of the posterior of pV."""

import numpy as np
from pydantic import Field

from bayes_ucbdqn.bootstrap import quantile_rank
from bayes_ucbdqn.tabular.agents.base import Agent, PlanningAgent
from bayes_ucbdqn.tabular.agents.quantile import normalise, posterior_quantile, selection_network
from bayes_ucbdqn.tabular.model.counts import Transitions


class BayesUCBVI(PlanningAgent):
    """Q = r + the κ-quantile of pV over B fresh draws p ~ Dirichlet(counts, n0 on a pseudo-state).

    The pseudo-state is absorbing and pays r0 at each step. A learned reward is weighted with its transition.
    """

    class Settings(Agent.Settings):
        kappa: float = Field(0.85, gt=0, le=1)
        draws: int = Field(64, ge=1, le=4096)  # B
        prior_count: float = Field(1.0, gt=0, le=1e9)  # n0
        prior_reward: float = Field(1.0, ge=-1e6, le=1e6)  # r0

    settings: Settings
    keeps_rewards = True

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the entries, (E, B), and of the visited pairs' pseudo-state. Normalised Gammas are Dirichlet."""
        counts, draws = self.data.counts, self.settings.draws
        return (
            self.rng.standard_gamma(counts[:, None], (len(counts), draws)),
            self.rng.standard_gamma(self.settings.prior_count, (len(self.data.visited), draws)),
        )

    def prepare(self) -> None:
        self._shares = normalise(self.data.pairs, *self.weights())
        rank = quantile_rank(self.settings.kappa, self.settings.draws)
        self._selection = selection_network(self.settings.draws, rank), rank

    def backup(self, stage: int, values: np.ndarray) -> np.ndarray:
        data = self.data
        # The pseudo-target stands for the steps after this one, and this one too if its reward is learned.
        prior = self.settings.prior_reward * (self.problem.horizon - stage - 1 + self.learns_rewards)
        entries = data.starts[data.layer(stage)], data.successors, data.rewards, self._shares
        quantile = posterior_quantile(*entries, values, prior, *self._selection).reshape(self.q.shape[1:])
        return quantile if self.learns_rewards else self.r[stage] + quantile


class IncrementalBayesUCBVI(BayesUCBVI):
    """The same posterior by Rubin's bootstrap: each step gets B weights from Exp(1), never drawn again."""

    def setup(self) -> None:
        self._weights = self._prior_weights = np.zeros((0, self.settings.draws))

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        return self._weights, self._prior_weights

    def observe(self, episode: Transitions) -> None:
        shape = len(episode.states), self.settings.draws
        prior_weights = self.rng.standard_gamma(self.settings.prior_count, shape)
        self.observe_weighted(episode, self.rng.standard_exponential(shape), prior_weights)

    def observe_weighted(self, steps: Transitions, weights: np.ndarray, prior_weights: np.ndarray) -> None:
        """Learns from steps with given weights, both (steps, B).

        A step's `prior_weights` become those of its pair's pseudo-target if it is that pair's first visit.
        """
        data = self.data
        old_keys, old_pairs = data.keys, data.visited
        entries = data.add(steps)
        if len(data.keys) > len(old_keys):
            grown = np.zeros((len(data.keys), self.settings.draws))
            grown[data.keys.searchsorted(old_keys)] = self._weights
            self._weights = grown
        if len(data.visited) > len(old_pairs):
            pairs, first_steps = np.unique(data.pairs[entries], return_index=True)
            new = ~np.isin(pairs, old_pairs)
            places = old_pairs.searchsorted(pairs[new])
            self._prior_weights = np.insert(self._prior_weights, places, prior_weights[first_steps[new]], 0)
        np.add.at(self._weights, entries, weights)


class OPSRL(BayesUCBVI):
    """Optimistic posterior sampling: the largest of J = 8 draws from Bayes-UCBVI's posterior."""

    class Settings(BayesUCBVI.Settings):
        kappa: float = Field(1.0, gt=0, le=1)
        draws: int = Field(8, ge=1, le=4096)
