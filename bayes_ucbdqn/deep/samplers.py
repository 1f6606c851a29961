"""Samplers: which steps an update learns from."""

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.deep.devices import upload
from bayes_ucbdqn.deep.losses import SIGMA_IN_BINS
from bayes_ucbdqn.deep.networks.q_network import Prediction
from bayes_ucbdqn.deep.part import Part, Setup
from bayes_ucbdqn.deep.replay import Batch

_CANDIDATES = 16  # for each transition of a batch
_OFFSETS = 2**24
_LEAST_ERROR = 1e-6
_LEAST_VARIANCE = 0.01  # in squared bins


class Sampler(Part):
    """Uniform, but for the `recent_share` of a batch that comes from the newest steps alone."""

    @property
    def is_ready(self) -> bool:
        """Whether there is anything to draw."""
        return len(self.setup.replay) > 0

    def forward(self, count: int) -> Tensor:
        """The indices (count,) of steps in `setup.replay`. This runs outside any graph."""
        replay, rng, settings = self.setup.replay, self.setup.rng, self.settings
        recent = round(settings.recent_share * count)
        slots = replay.sample(rng, count - recent)
        if not recent:
            return slots
        return torch.cat([slots, replay.sample(rng, recent, newest=settings.recent_steps)])

    def draw(self, count: int) -> Tensor:
        """The part of `forward` that needs the host."""
        return self.forward(count)

    def pick(self, drawn: Tensor) -> Tensor:
        """The rest of `forward`, which runs on the device and within the update's graph."""
        return drawn

    @property
    def can_draw_ahead(self) -> bool:
        """Whether `draw` may be called for several updates before the first of them runs."""
        return type(self).forward is Sampler.forward

    def note_errors(self, batch: Batch, errors: Tensor) -> None:
        """Called after each update with y − Q (N, B) for the transitions at `batch.slots`."""

    def note_prediction(self, batch: Batch, prediction: Prediction) -> None:
        """Likewise, with what the network had predicted."""


class PrioritizedSampler(Sampler):
    """Draws by priority from a pool of uniform candidates.

    A step's chance is in proportion to its priority within the pool. That needs no tree of sums.
    """

    can_draw_ahead = True
    priorities: Tensor  # by index; 0 for a step that has not been learnt from yet
    unknown: Tensor  # what such a step gets: the highest priority in the pool

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("priorities", torch.zeros(setup.replay.steps.capacity))
        self.register_buffer("unknown", torch.ones(()))
        self.written = 0

    def forward(self, count: int) -> Tensor:
        return self.pick(upload(self.draw(count), self.priorities.device))

    def draw(self, count: int) -> Tensor:
        """The pool, and after it a random number that places the evenly spaced picks."""
        ring = self.setup.replay.steps
        for start, stop in ring.spans(max(self.written, ring.oldest), ring.written, ring.capacity):
            self.priorities[start % ring.capacity :][: stop - start] = 0
        self.written = ring.written
        pool = super().forward(_CANDIDATES * count).numpy()
        return torch.from_numpy(np.append(pool, int(_OFFSETS * self.setup.rng.random())))

    def pick(self, drawn: Tensor) -> Tensor:
        pool, offset, count = drawn[:-1], drawn[-1] / _OFFSETS, (len(drawn) - 1) // _CANDIDATES
        known = self.priorities.index_select(0, pool)
        self.unknown.copy_(known.max().clamp_min(_LEAST_ERROR))
        ends = torch.where(known > 0, known, self.unknown).cumsum(0)
        points = (torch.arange(count, device=pool.device) + offset) * (ends[-1] / count)
        return pool.index_select(0, torch.searchsorted(ends, points).clamp_max_(len(pool) - 1))

    def set_priorities(self, slots: Tensor, sizes: Tensor) -> None:
        self.priorities[slots] = (sizes.nan_to_num(0) + _LEAST_ERROR).pow(self.settings.priority_exponent)


class ErrorSampler(PrioritizedSampler):
    """Prioritised replay by the TD error (Schaul et al. 2016)."""

    def revise(self, batch: Batch) -> Batch:
        """Importance weights undo the draw. Without them, a rare large reward would count too much."""
        if not self.settings.priority_correction:
            return batch
        known = self.priorities[batch.slots]
        weights = torch.where(known > 0, known, self.unknown).pow(-self.settings.priority_correction)
        return batch._replace(weights=batch.weights * (weights / weights.mean()).unsqueeze(1))

    def note_errors(self, batch: Batch, errors: Tensor) -> None:
        self.set_priorities(batch.slots, errors.abs().mean(dim=1) / self.setup.network.value_scale)


class SpreadSampler(PrioritizedSampler):
    """Prefers the steps whose targets are expected to vary.

    That depends on the state and the action, not on what followed. So the draw leaves means unbiased.
    """

    def note_prediction(self, batch: Batch, prediction: Prediction) -> None:
        assert prediction.logits is not None
        chances = prediction.logits.detach().softmax(dim=2).mean(dim=1)
        bins = torch.arange(chances.shape[1], dtype=chances.dtype, device=chances.device)
        variance = (chances * (bins - (chances @ bins).unsqueeze(1)).square()).sum(dim=1)
        of_a_sure_target = SIGMA_IN_BINS**2 + 1 / 12
        self.set_priorities(batch.slots, (variance - of_a_sure_target).clamp_min(_LEAST_VARIANCE).sqrt())
