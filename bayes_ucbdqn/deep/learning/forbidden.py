"""Keeps the values of forbidden actions low, although no record ever holds one."""

import torch
from torch import Tensor
from torch.nn import functional

from bayes_ucbdqn.deep.networks.q_network import Prediction
from bayes_ucbdqn.deep.parts.part import Part
from bayes_ucbdqn.deep.replay.memory import Batch

# Both are small, because what pushes on the shared layers drags the legal values down too.
_WEIGHT, _MARGIN = 0.1, 0.01


def forbidden_loss(*, q: Tensor, illegal: Tensor) -> Tensor:
    """How far forbidden actions lie above a ceiling: the mean of the legal values, less 1% of it.

    q: (N, B, A); forbidden: (N, A). Like the main loss it sums the heads and averages the batch.
    """
    illegal, values = illegal.unsqueeze(1), q.detach()
    legal = (values * ~illegal).sum(dim=2, keepdim=True) / (~illegal).sum(dim=2, keepdim=True)
    excess = (q - (legal - _MARGIN * legal.abs())).relu() * illegal
    return functional.huber_loss(excess, torch.zeros_like(excess), reduction="sum") / len(q)


class LowForbiddenValues(Part):
    """Left alone those values are arbitrary, and would win wherever the policy is used without its mask."""

    def loss_term(self, batch: Batch, prediction: Prediction) -> Tensor:
        illegal = self.setup.network.illegal(batch.states)
        assert illegal is not None
        return _WEIGHT * forbidden_loss(q=prediction.q, illegal=illegal)
