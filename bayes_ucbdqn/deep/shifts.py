"""Random shifts (Kostrikov et al. 2021): an update sees each image moved by a few pixels."""

import torch
from torch import Tensor

from bayes_ucbdqn.deep.part import Part, Setup

_MULTIPLIER, _MODULUS = 48271, 2**31 - 1  # Park and Miller's


def shifted(images: Tensor, offsets: Tensor, most: int) -> Tensor:
    """Image n (N, C, H, W) as seen from `offsets[n] - most` pixels down and right. Its edges repeat."""
    count, channels, height, width = images.shape
    pixels = images.permute(0, 2, 3, 1)
    padded = pixels.new_empty(count, height, width + 2 * most, channels)
    padded[:, :, most : most + width] = pixels
    for column in range(most):
        padded[:, :, column], padded[:, :, -1 - column] = pixels[:, :, 0], pixels[:, :, -1]
    # Each line of the result lies in one piece in `padded`, so whole lines are copied.
    lines = (torch.arange(height, device=images.device) + offsets[:, :1] - most).clamp_(0, height - 1)
    lines += height * torch.arange(count, device=images.device).unsqueeze(1)
    starts = lines * (width + 2 * most) + offsets[:, 1:]
    windows = padded.flatten().unfold(0, width * channels, channels)
    return windows.index_select(0, starts.flatten()).view(pixels.shape).permute(0, 3, 1, 2)


class RandomShifts(Part):
    """Each image of a batch has a Lehmer generator of its own, whose state is a tensor.

    So a graph can replay it, every device draws the same, and no other thread or run disturbs it.
    """

    generators: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        seeds = setup.rng.integers(1, _MODULUS, (self.settings.batch_size, 2))
        self.register_buffer("generators", torch.from_numpy(seeds))

    def augment(self, inputs: list[Tensor]) -> list[Tensor]:
        return [self._shift(each) if each.dim() == 4 else each for each in inputs]

    def _shift(self, images: Tensor) -> Tensor:
        most, drawn = self.settings.random_shift, self.generators.mul_(_MULTIPLIER).remainder_(_MODULUS)
        return shifted(images, drawn[: len(images)] % (2 * most + 1), most)
