"""Standardises real vectors with running statistics, which are saved with the weights."""

import math

import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.env_spec import EnvSpec

_MOST_DEVIATIONS = 10.0
_LEAST_VARIANCE = 1e-12
_MOST_BATCHES = 2**20  # float32 stops counting at 2²⁴


class Normalizer(nn.Module):
    """Works on the flat input (N, D), and leaves its one-hot codes as they are."""

    is_real: Tensor
    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, spec: EnvSpec, frame_stack: int) -> None:
        super().__init__()
        is_real = [
            each.kind == "vector"
            for each in spec.components
            if each.kind in ("vector", "discrete")
            for _ in range(frame_stack * (sum(each.counts) or math.prod(each.shape)))
        ]
        self._all_are_real = all(is_real)
        self.register_buffer("is_real", torch.tensor(is_real), persistent=False)
        self.register_buffer("mean", torch.zeros(len(is_real)))
        self.register_buffer("variance", torch.ones(len(is_real)))
        self.register_buffer("batches", torch.zeros(()))

    def update(self, values: Tensor) -> None:
        """The statistics become those of all batches so far."""
        share = self.batches.add_(1).clamp_max_(_MOST_BATCHES).reciprocal()
        step = values.mean(dim=0) - self.mean
        self.mean.addcmul_(step, share)
        # The old values' spread about the new mean, mixed with that of the new ones.
        self.variance.add_((step * share).square()).lerp_((values - self.mean).square().mean(dim=0), share)

    def forward(self, values: Tensor) -> Tensor:
        standard = (values - self.mean) * (self.variance + _LEAST_VARIANCE).rsqrt()
        standard = standard.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return standard if self._all_are_real else torch.where(self.is_real, standard, values)
