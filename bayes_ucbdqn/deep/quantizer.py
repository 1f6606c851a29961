"""Coarsens observations, so that similar ones can be counted as the same."""

import math
from functools import cache
from typing import Any

import numpy as np

from bayes_ucbdqn.common.components import Component
from bayes_ucbdqn.common.env_spec import EnvSpec

_CALIBRATION_STEPS = 1000


def as_grids(values: np.ndarray, component: Component) -> np.ndarray:
    """The newest grid of each of E observations, as (E, H, W, C)."""
    values = values[:, -1] if len(component.shape) == 4 else values
    if len(component.shape) > 2 and component.has_channels_first:
        values = np.moveaxis(values, 1, 3)
    return values.reshape(len(values), *component.grid_shape)


def block_means(images: np.ndarray, side: int) -> np.ndarray:
    """Images (E, H, W, C) in grey, as the means (E, side, side) of blocks."""
    down, across = _averaging(images.shape[1], side), _averaging(images.shape[2], side)
    grey = (
        images[..., 0].astype(np.float32) if images.shape[3] == 1 else images.mean(axis=3, dtype=np.float32)
    )
    return down @ grey @ across.T


@cache
def _averaging(length: int, side: int) -> np.ndarray:
    """The matrix (side, length) that takes the means of `side` stretches."""
    members = np.arange(length) * side // length == np.arange(side)[:, None]
    return (members / members.sum(axis=1, keepdims=True)).astype(np.float32)


def positions(values: np.ndarray, low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
    """From 0 to 1 between `low` and `high`. Beyond them it grows as a logarithm."""
    return _positions(values, *_centre_and_radius(low, high))


def _centre_and_radius(low: np.ndarray | float, high: np.ndarray | float) -> tuple[Any, np.ndarray]:
    return (high + low) / 2, np.where(high > low, high - low, 1) / 2


def _positions(values: np.ndarray, centre: np.ndarray | float, radius: np.ndarray) -> np.ndarray:
    return np.arcsinh((values - centre) / radius) / (2 * math.asinh(1)) + 0.5


class Ranges:
    """Nothing says in what unit real numbers come, so the first thousand steps set each entry's range."""

    def __init__(self, spec: EnvSpec, scale_images: bool) -> None:
        self._components = spec.components
        self._scale_images = scale_images
        self._ranges: dict[int, list] = {}  # by component: lowest, highest, and the steps that showed them
        self._settled: dict[int, tuple] = {}  # the centre and radius of those that are known
        self._tables: dict[tuple[int, int], np.ndarray] = {}  # the level of each byte, for those of images

    @property
    def are_known(self) -> bool:
        return all(steps >= _CALIBRATION_STEPS for _, _, steps in self._ranges.values())

    def positions(self, number: int, values: np.ndarray) -> np.ndarray:
        """Where the values (E, ...) of that component lie in their ranges. An image's entries share one."""
        if number in self._settled:
            return _positions(values, *self._settled[number])
        component = self._components[number]
        is_image = component.kind == "image"
        if is_image and component.scale != 1 and not self._scale_images:
            return values / 256
        low, high, steps = self._ranges.get(number, (np.inf, -np.inf, 0))
        if steps < _CALIBRATION_STEPS:
            axis = None if is_image else 0
            low, high = (
                np.minimum(low, values.min(axis), dtype=float),
                np.maximum(high, values.max(axis), dtype=float),
            )
            self._ranges[number] = [np.asarray(low), np.asarray(high), steps + len(values)]
        else:
            self._settled[number] = _centre_and_radius(low, high)
        return positions(values, low, high)

    def greys(self, number: int, images: np.ndarray, count: int) -> np.ndarray:
        """`positions` of an image's entries as whole numbers, of which `count` lie within the range."""
        if images.dtype != np.uint8 or number not in self._settled:
            return np.floor(self.positions(number, images) * count).astype(np.int64)
        if (number, count) not in self._tables:
            self._tables[number, count] = self.greys(number, np.arange(256), count)
        return self._tables[number, count].take(images)

    def state(self) -> dict[int, list]:
        return self._ranges

    def load_state(self, state: dict[int, list]) -> None:
        self._settled, self._tables = {}, {}
        self._ranges = {
            key: [np.asarray(low), np.asarray(high), steps] for key, (low, high, steps) in state.items()
        }
