"""Brings observations in any unit to a size of about 1, by statistics that are saved with the weights."""

import math

import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.env_spec import EnvSpec

_MOST_DEVIATIONS = 10.0
_LEAST_VARIANCE = 1e-12
_MOST_BATCHES = 2**20  # float32 stops counting at 2²⁴
_INHERITED_BATCHES = 100  # what the statistics of another run count for


class Normalizer(nn.Module):
    """Standardises the flat input (N, D), and leaves its one-hot codes as they are."""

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

    def calibrate(self, values: Tensor) -> None:
        """Keeps another run's statistics for the entries that they fit, since its weights rely on them."""
        mean, variance = values.mean(dim=0), values.var(dim=0, correction=0)
        spread = (values - self.mean).square().mean(dim=0)
        limit = _MOST_DEVIATIONS**2
        fits = (spread <= limit * self.variance) & (self.variance <= limit * variance) & (self.batches > 0)
        self.mean.copy_(self.mean.where(fits, mean))
        self.variance.copy_(self.variance.where(fits, variance))
        self.batches.clamp_(1, _INHERITED_BATCHES)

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


class ImageScaler(nn.Module):
    """Divides each image by the largest value that it has shown. A space's bounds are often far too wide."""

    peaks: Tensor

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        grids = [each.kind for each in spec.components if each.kind in ("image", "symbols")]
        self._places = [place for place, kind in enumerate(grids) if kind == "image"]  # among the inputs
        self.register_buffer("peaks", torch.zeros(len(grids)))

    def calibrate(self, inputs: list[Tensor]) -> None:
        self.peaks.zero_()
        self.update(inputs)

    def update(self, inputs: list[Tensor]) -> None:
        for place in self._places:
            self.peaks[place].clamp_(min=inputs[place].abs().amax())

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        gains = torch.where(self.peaks > 0, self.peaks, 1.0).reciprocal()
        return [each * gains[place] if place in self._places else each for place, each in enumerate(inputs)]
