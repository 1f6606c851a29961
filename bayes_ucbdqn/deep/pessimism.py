"""The prior of offline learning: made-up data with a low target, which real data outweighs."""

import torch
from torch import Tensor

from bayes_ucbdqn.deep.equations import weighted_loss
from bayes_ucbdqn.deep.networks.q_network import Prediction
from bayes_ucbdqn.deep.part import Setup
from bayes_ucbdqn.deep.priors import Prior
from bayes_ucbdqn.deep.replay import Batch

_LONGEST_HORIZON = 10_000  # steps; it matters only without discounting


class PessimisticPrior(Prior):
    """For a fixed dataset: every transition comes with a pseudo-transition for each other legal action.

    Each weighs `pseudo_weight` transitions. Where the dataset takes an action often, its real targets
    outweigh them. Where it never does, they are all that the heads learn. They need no room in the replay
    buffer, because the update has the Q-values of all actions anyway.
    """

    lowest_value: Tensor
    largest_reward: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("lowest_value", torch.zeros(()))
        self.register_buffer("largest_reward", torch.zeros(()))

    @property
    def target(self) -> Tensor:
        """Below every value that the data so far can add up to, so even its worst action wins."""
        return self.lowest_value - self.largest_reward

    def loss_term(self, batch: Batch, prediction: Prediction) -> Tensor:
        # No chain of transitions is worth less than the worst of them, repeated for ever.
        repeated = batch.rewards / (1 - batch.discounts).clamp_min(1 / _LONGEST_HORIZON)
        self.lowest_value.clamp_(max=repeated.min())
        self.largest_reward.clamp_(min=batch.rewards.abs().max())

        network, q = self.setup.network, prediction.q
        others = batch.actions != torch.arange(q.shape[2], device=q.device)
        if (illegal := network.illegal(batch.states)) is not None:
            others &= ~illegal
        # A head borrows its neighbour's draw, which is independent of its own weight on the real transition.
        weights = batch.weights.roll(1, dims=1).unsqueeze(2) * others.unsqueeze(1)
        errors = (q - self.target) / network.value_scale
        return self.settings.pseudo_weight * weighted_loss(
            errors=errors, weights=weights, loss=self.settings.loss
        )

    def metrics(self) -> dict[str, float]:
        return {"explore/pseudo_target": self.target.item()}
