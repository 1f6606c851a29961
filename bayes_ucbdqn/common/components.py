"""One array of an observation, and how it is packed as bytes."""

import math
from functools import cache, reduce
from operator import add
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from bayes_ucbdqn.common.nested_arrays import Keys, in_a_line, labelled, numbers_at

SMALLEST_SCREEN = 32  # pixels a side. A smaller image is taken for a board


class Component(BaseModel, frozen=True):
    """One array of an observation.

    `symbols` is a grid (H, W, entries) whose cells hold categories, where an `image` holds amounts.
    Either may have one more axis in front, along which a wrapper has stacked several.
    """

    path: Keys
    kind: Literal["image", "symbols", "vector", "discrete"]
    shape: tuple[int, ...]
    dtype: Literal["uint8", "int32", "float32"]
    scale: float = 1.0  # brings pixels into [0, 1]
    pooling: int = (
        1  # an image is stored as the means of square blocks this wide, without any rest at its edges
    )
    starts: tuple[int, ...] = ()  # discrete: each entry's lowest value
    counts: tuple[int, ...] = ()  # discrete and symbols: each entry's number of values
    channel_axis: Literal["first", "last"] | None = None  # for an image or a grid with three axes or more

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape if self.pooling == 1 else _shrunk(self.shape, self.screen_axes, self.pooling)

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """(H, W, C) of the newest stored grid, in an image or a grid of symbols."""
        shape = self.stored_shape
        if len(shape) == 2:
            return *shape, 1
        return (shape[-2], shape[-1], shape[-3]) if self.has_channels_first else shape[-3:]

    @property
    def is_screen(self) -> bool:
        return self.kind == "image" and (self.pooling > 1 or min(self.grid_shape[:2]) >= SMALLEST_SCREEN)

    @property
    def screen_axes(self) -> tuple[int, int]:
        """Those of an image's height and width, counted from the end."""
        return (-3, -2) if self.channel_axis == "last" else (-2, -1)

    @property
    def nbytes(self) -> int:
        return math.prod(self.stored_shape) * np.dtype(self.dtype).itemsize

    @property
    def has_channels_first(self) -> bool:
        """For an image with three axes or more: whether the last three are (C, H, W)."""
        return self.channel_axis == "first"

    @property
    def label(self) -> str:
        return labelled("the observation", self.path)

    def pick(self, observation: Any) -> np.ndarray:
        """This component of an observation, as the env gave it."""
        return numbers_at(self.path, observation, "the observation")

    def pack(self, observation: Any) -> np.ndarray:
        """This component of one observation, or of a stack of k, as uint8 (k, nbytes)."""
        values = self.pick(observation)
        if self.kind == "discrete" and values.size == len(self.counts) == 1 and values.dtype.kind == "i":
            # The usual Discrete, on which NumPy's checks would take longer than a small env's step.
            number = values.item() - self.starts[0]
            if 0 <= number < self.counts[0]:
                return np.array([[number]], np.int32).view(np.uint8)
        values = self.pooled(self._cast(self._shaped(values)))
        if self.kind == "symbols" and (values >= self.counts).any():
            raise ValueError(f"{self.label} has a cell whose entries are not below {self.counts}")
        values = values.reshape(-1, math.prod(self.stored_shape))
        if self.kind == "discrete":
            values -= np.array(self.starts, np.int32)
            if ((values < 0) | (values >= self.counts)).any():
                raise ValueError(f"the observation {in_a_line(observation)} lies outside its space")
        return values.view(np.uint8)

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """Values (..., *shape) in the stored dtype, as (..., *stored_shape)."""
        if self.pooling == 1:
            return values
        wide = np.min_scalar_type(255 * self.pooling**2)
        return (self.block_sums(values.astype(wide)) // self.pooling**2).astype(self.dtype, order="C")

    def block_sums(self, images: Any) -> Any:
        """Of an array or a tensor (..., *shape), as (..., *stored_shape)."""
        for axis in self.screen_axes:
            images = reduce(add, map(images.__getitem__, _strides(axis, self.shape[axis], self.pooling)))
        return images

    def unpack(self, raw: np.ndarray) -> np.ndarray:
        """uint8 (..., nbytes) as a new array (..., *shape). A pooled image stays pooled."""
        values = raw.copy().view(self.dtype)
        if self.kind == "discrete":
            values = values + np.array(self.starts, np.int64)
        return values.reshape((*raw.shape[:-1], *self.stored_shape))

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        if values.shape[max(0, values.ndim - len(self.shape)) :] == self.shape:
            return values
        if values.squeeze().shape == tuple(side for side in self.shape if side != 1):
            return values.reshape(self.shape)
        raise ValueError(f"{self.label} has shape {values.shape}, but its space has {self.shape}")

    def _cast(self, values: np.ndarray) -> np.ndarray:
        """A copy in the stored dtype. Floats are rounded to 32 bits, and nothing else is lost."""
        if values.dtype == self.dtype:
            cast = values.copy()
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                cast = values.astype(self.dtype, order="C")
            if self.dtype != "float32" and (lost := cast != values).any():
                declared = "uint8, whole numbers from 0 to 255" if self.dtype == "uint8" else "whole numbers"
                raise ValueError(
                    f"{self.label} holds the {values.dtype} value {values[lost][0]:g}, "
                    f"but its space declares {declared}"
                )
        if self.dtype == "float32" and not np.isfinite(cast).all():
            raise ValueError("an observation holds NaN or infinity, or a number too large for float32")
        return cast


@cache
def _shrunk(shape: tuple[int, ...], axes: tuple[int, int], factor: int) -> tuple[int, ...]:
    return tuple(side // factor if axis in axes else side for axis, side in enumerate(shape, -len(shape)))


@cache
def _strides(axis: int, length: int, width: int) -> list[tuple[Any, ...]]:
    """The indices of the first member of each whole block along a negative `axis`, the second, and so on."""
    stop, rest = length // width * width, [slice(None)] * (-1 - axis)
    return [(..., slice(first, stop, width), *rest) for first in range(width)]
