"""The prior whose mass lies where states are rare."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.deep.learning.equations import mixed_with_prior
from bayes_ucbdqn.deep.parts.part import Experience, Setup
from bayes_ucbdqn.deep.priors.counts import Counts
from bayes_ucbdqn.deep.priors.fading import NoveltyWeight
from bayes_ucbdqn.deep.priors.pseudo_target import OptimisticPrior
from bayes_ucbdqn.deep.replay.memory import Batch
from bayes_ucbdqn.deep.settings import AgentSettings


class RarePrior(OptimisticPrior):
    """Mixes the pseudo-target into each sampled record's target, by the counts as they are then.

    So a record's optimism fades as its state becomes familiar, and the replay is never rewritten.
    """

    _target_on_device: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.counts = Counts("codes", setup)
        self.mass = NoveltyWeight(self.settings.rare_mass, setup)
        self.register_buffer("_target_on_device", torch.tensor(self.target))

    @classmethod
    def fields(cls, settings: AgentSettings, spec: EnvSpec) -> Mapping[str, int]:
        return Counts.fields("codes", settings, spec) | {"prior_weights": settings.heads}

    def observe(self, step: Experience) -> dict[str, np.ndarray]:
        super().observe(step)
        self.mass.observe(step)
        self._target_on_device.fill_(self.target)
        weights = self.setup.rng.standard_exponential((len(step.actions), self.settings.heads))
        return self.counts.observe(step) | {"prior_weights": weights}

    def revise(self, batch: Batch) -> Batch:
        weight = batch.fields["prior_weights"] * self.mass(self.counts.novelty(batch))
        rewards, discounts, share = mixed_with_prior(
            reward=batch.rewards, discount=batch.discounts, weight=weight, target=self._target_on_device
        )
        self.report("explore/prior_share", share / (1 - discounts).clamp_min(1e-9))
        return batch._replace(rewards=rewards, discounts=discounts)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"explore/distinct_codes": self.counts.distinct}
