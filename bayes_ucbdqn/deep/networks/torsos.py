"""Torsos: the layers that all heads share. Each is a function from one input's shape to a module."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.components import SMALLEST_SCREEN
from bayes_ucbdqn.common.errors import unknown_name
from bayes_ucbdqn.common.plugins import import_object, is_reference
from bayes_ucbdqn.deep.networks.layers import LookupLinear
from bayes_ucbdqn.deep.settings import AgentSettings

Shape = tuple[int, ...]  # (channels, height, width) or (features,)
Torso = Callable[[Shape], nn.Module]

_SMALLEST_NATURE_IMAGE = 36
_MOTION_GAIN, _STILL_GAIN = 16.0, 2.0
_PATTERN_GAIN = 4.0
_USUAL_GREY = 0.35
_POOLED_SIDE = 14  # of its first layer's output


def _convolutions(channels: int, *layers: tuple[int, int, int]) -> nn.Sequential:
    """A convolution and a ReLU for each (channels, kernel, stride)."""
    modules = nn.Sequential()
    for width, kernel, stride in layers:
        modules += nn.Sequential(nn.Conv2d(channels, width, kernel, stride), nn.ReLU(inplace=True))
        channels = width
    return modules


def nature(shape: Shape) -> nn.Module:
    """The convolutions of Mnih et al. (2015)."""
    return _convolutions(shape[0], (32, 8, 4), (64, 4, 2), (64, 3, 1))


class _MotionConvolution(nn.Conv2d):
    """Convolves the newest frame and the amplified differences between successive frames.

    A plain convolution can express the same, but learns it far more slowly: in raw frames a ball is a
    few faint pixels on a bright, still background. The differences are taken on the small kernel, for free.
    """

    basis: Tensor

    def __init__(self, frames: int, width: int, kernel: int, stride: int) -> None:
        super().__init__(frames, width, kernel, stride)
        basis = _MOTION_GAIN * (torch.eye(frames).roll(1, dims=1) - torch.eye(frames))
        basis[-1] = _STILL_GAIN * torch.eye(frames)[-1]
        self.register_buffer("basis", basis)

    def forward(self, frames: Tensor) -> Tensor:
        kernel = (self.weight.movedim(1, 3) @ self.basis).movedim(3, 1)
        return nn.functional.conv2d(frames, kernel, self.bias, self.stride)


def small(shape: Shape) -> nn.Module:
    """For stacks of grey 42 × 42 frames, on a CPU."""
    first = nn.Sequential(_MotionConvolution(shape[0], 16, 6, 3), nn.ReLU(inplace=True))
    return first + _convolutions(16, (32, 3, 2))


class _Motion(nn.Module):
    """Turns a stack of grey frames into their amplified differences and the centred newest frame.

    In bfloat16 this must come before the convolution, whose rounding would swamp a faint ball.
    """

    own: Tensor
    following: Tensor
    shift: Tensor

    def __init__(self, shape: Shape, is_stack: bool) -> None:
        super().__init__()
        channels, _, width = shape
        # For each number in a line of pixels, whether it becomes its difference to the next.
        differs = (torch.arange(channels) < (channels - 1) * is_stack).repeat(width)
        self.register_buffer("own", torch.where(differs, -_MOTION_GAIN, _STILL_GAIN), persistent=False)
        self.register_buffer("following", _MOTION_GAIN * differs[:-1], persistent=False)
        self.register_buffer("shift", -_USUAL_GREY * _STILL_GAIN * ~differs, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 2, 3, 1)
        lines = pixels.flatten(2)
        motion = torch.addcmul(self.shift, lines, self.own)
        motion[:, :, :-1].addcmul_(lines[:, :, 1:], self.following)
        return motion.reshape(pixels.shape).permute(0, 3, 1, 2)


class Pooled(nn.Module):
    """For screens of any size: a coarse map of where things are, and the strongest patterns anywhere on it.

    The second sees how things lie relative to each other, which the map would have to learn for every place.
    """

    def __init__(self, shape: Shape, frame_stack: int) -> None:
        super().__init__()
        stride = max(1, round(min(shape[1:]) / _POOLED_SIDE))
        self.map = nn.Sequential(
            _Motion(shape, is_stack=shape[0] == frame_stack),
            *_convolutions(shape[0], (16, 2 * stride, stride)),
            nn.Conv2d(16, 32, 3),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
        )
        self.patterns = nn.Sequential(
            nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(32, 64, 3, padding=1)
        )

    def forward(self, images: Tensor) -> Tensor:
        coarse = self.map(images)
        patterns = self.patterns(coarse)
        anywhere = nn.functional.max_pool2d(patterns, patterns.shape[2:]).flatten(1).relu()
        return torch.cat([coarse.movedim(1, 3).flatten(1), _PATTERN_GAIN * anywhere], dim=1)


def pooled(shape: Shape, settings: AgentSettings) -> nn.Module:
    """An input that is too small to be a screen gets the torso of `auto`."""
    is_screen = len(shape) == 3 and min(shape[1:]) >= SMALLEST_SCREEN
    return Pooled(shape, getattr(settings, "frame_stack", 1)) if is_screen else auto(shape, settings)


def grid(shape: Shape) -> nn.Module:
    """For images in which a pixel is a cell of a board."""
    return nn.Sequential(nn.Conv2d(shape[0], 16, 3, padding=1), nn.ReLU(inplace=True))


def mlp(shape: Shape, settings: AgentSettings) -> nn.Module:
    modules, leak = nn.Sequential(nn.Flatten()), settings.mlp_leak
    for depth, (inputs, outputs) in enumerate(pairwise((math.prod(shape), *settings.mlp_units))):
        layer = nn.Linear if depth else LookupLinear
        rectifier = nn.LeakyReLU(leak, inplace=True) if leak else nn.ReLU(inplace=True)
        norm = [nn.LayerNorm(outputs)] if settings.layer_norm else []
        modules += nn.Sequential(layer(inputs, outputs), *norm, rectifier)
    return modules


def auto(shape: Shape, settings: AgentSettings) -> nn.Module:
    if len(shape) == 1:
        return mlp(shape, settings)
    return nature(shape) if min(shape[1:]) >= _SMALLEST_NATURE_IMAGE else grid(shape)


def find_torso(settings: AgentSettings) -> Torso:
    """A built-in torso, or the user's own as `module:name`."""
    if is_reference(settings.torso):
        return import_object(settings.torso)
    torsos: dict[str, Torso] = {
        "auto": partial(auto, settings=settings),
        "mlp": partial(mlp, settings=settings),
        "nature": nature,
        "pooled": partial(pooled, settings=settings),
        "small": small,
        "grid": grid,
    }
    if settings.torso not in torsos:
        raise unknown_name("torso", settings.torso, torsos)
    return torsos[settings.torso]
