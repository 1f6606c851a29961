"""The prior for a log: an action that was not taken is presumed bad."""

import torch
from torch import Tensor

from bayes_ucbdqn.deep.learning.equations import weighted_loss
from bayes_ucbdqn.deep.networks.q_network import Prediction
from bayes_ucbdqn.deep.parts.part import Setup
from bayes_ucbdqn.deep.priors.prior import Prior
from bayes_ucbdqn.deep.replay.memory import Batch

_LONGEST_HORIZON = 10_000  # records; it matters only without discounting


class PessimisticPrior(Prior):
    """Every record comes with a pseudo-record for each other legal action of its state.

    Each weighs `pseudo_weight` records. Where the log takes an action often, its real targets
    outweigh them. Where it never does, they are all that the heads learn. They need no room in the replay,
    because the update has the Q-values of all actions anyway.
    """

    lowest_value: Tensor
    largest_reward: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("lowest_value", torch.zeros(()))
        self.register_buffer("largest_reward", torch.zeros(()))

    @property
    def target(self) -> Tensor:
        """Below every value that the records so far can add up to, so even the worst logged action wins."""
        return self.lowest_value - self.largest_reward

    def loss_term(self, batch: Batch, prediction: Prediction) -> Tensor:
        # No chain of records is worth less than the worst of them, repeated for ever.
        repeated = batch.rewards / (1 - batch.discounts).clamp_min(1 / _LONGEST_HORIZON)
        self.lowest_value.clamp_(max=repeated.min())
        self.largest_reward.clamp_(min=batch.rewards.abs().max())

        q = prediction.q
        others = batch.actions != torch.arange(q.shape[2], device=q.device)
        if (illegal := self.setup.network.illegal(batch.states)) is not None:
            others &= ~illegal
        # A head borrows its neighbour's draw, which is independent of its own weight on the real record.
        weights = batch.weights.roll(1, dims=1).unsqueeze(2) * others.unsqueeze(1)
        loss = weighted_loss(q=q, target=self.target, weights=weights, loss=self.settings.loss)
        return self.settings.pseudo_weight * loss

    def metrics(self) -> dict[str, float]:
        return {"explore/pseudo_target": self.target.item()}
