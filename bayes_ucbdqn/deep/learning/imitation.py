"""The losses of the offline baselines. Both favour the action that the log took."""

import torch
from torch import Tensor

from bayes_ucbdqn.deep.learning.losses import Loss
from bayes_ucbdqn.deep.networks.q_network import Prediction
from bayes_ucbdqn.deep.replay.memory import Batch


def cross_entropy(prediction: Prediction, illegal: Tensor | None) -> Tensor:
    """The batch mean of Σ_b [log Σ_a exp Q_b(s, a) − Q_b(s, a_logged)], over the legal actions."""
    q = prediction.q if illegal is None else prediction.q.masked_fill(illegal.unsqueeze(1), -torch.inf)
    return (q.logsumexp(dim=2) - prediction.taken).sum() / len(q)


class Cloning(Loss):
    """Behaviour cloning. The network's outputs are then logits, not values."""

    needs_target = False

    def forward(self, batch: Batch, prediction: Prediction, target: Tensor) -> Tensor:
        return cross_entropy(prediction, self.setup.network.illegal(batch.states))


class Conservative(Loss):
    """CQL(H) of Kumar et al. (2020). For discrete actions, its penalty is the loss of cloning."""

    def forward(self, batch: Batch, prediction: Prediction, target: Tensor) -> Tensor:
        penalty = cross_entropy(prediction, self.setup.network.illegal(batch.states))
        return super().forward(batch, prediction, target) + self.settings.cql_weight * penalty
