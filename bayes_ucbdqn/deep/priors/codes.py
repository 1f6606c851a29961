"""Splits an observation into pieces, and gives each piece's code a slot in a table of counts.

A screen is nearly always new as a whole, but not tile by tile. So the pieces are counted apart.
"""

import math
from functools import cache

import numpy as np

from bayes_ucbdqn.common.env_spec import Component, EnvSpec

BLANK = 0  # the slot of a piece that says nothing
_MOST_PIECES = 256  # for each component; beyond it, neighbours share a piece
_PIECE_BITS, _WHOLE_BITS = 12, 19
_BLOCKS, _GREYS = 14, 8  # a screen is 14 × 14 block means in 8 greys, and a tile is 2 × 2 of them
_LEVELS = 20  # across the range of a real number
_CALIBRATION_ROWS = 1000


def _is_screen(component: Component) -> bool:
    return component.kind == "image" and min(_grid_shape(component)[:2]) > _BLOCKS


def _grid_shape(component: Component) -> tuple[int, int, int]:
    """(H, W, C) of the newest grid in a component."""
    shape = component.stored_shape
    if len(shape) == 2:
        return *shape, 1
    return (shape[-2], shape[-1], shape[-3]) if component.has_channels_first else shape[-3:]  # type: ignore[return-value]


def _pieces(component: Component) -> int:
    if _is_screen(component):
        return (_BLOCKS // 2) ** 2
    grid = component.kind in ("image", "symbols")
    return min(math.prod(_grid_shape(component)[:2] if grid else component.shape), _MOST_PIECES)


def _averaging(side: int) -> np.ndarray:
    """The matrix (14, side) that takes the means of 14 stretches."""
    members = np.arange(side) * _BLOCKS // side == np.arange(_BLOCKS)[:, None]
    return (members / members.sum(axis=1, keepdims=True)).astype(np.float32)


def _hash(groups: np.ndarray, bits: int) -> np.ndarray:
    """Whole numbers (..., G) as one number below 2^bits for each group."""
    mixed = (groups.astype(np.uint64) + np.uint64(1)) * _odd_numbers(groups.shape[-1])
    mixed ^= mixed >> np.uint64(29)
    return (mixed.sum(axis=-1) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)).astype(np.int64)


@cache
def _odd_numbers(count: int) -> np.ndarray:
    return np.cumprod(np.full(count, 0xD1342543DE82EF95, np.uint64))


class _Ruler:
    """Turns real numbers into levels. Nothing says what their units are, so it takes the range of the
    first thousand for its scale. Beyond that range its steps widen.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.low, self.high, self.rows = np.full(shape, np.inf), np.full(shape, -np.inf), 0

    @property
    def is_ready(self) -> bool:
        return self.rows >= _CALIBRATION_ROWS

    def positions(self, values: np.ndarray) -> np.ndarray:
        """From 0 to 1 within the range. values: (E, *shape)."""
        if not self.is_ready:
            self.low = np.minimum(self.low, values.min(axis=0))
            self.high = np.maximum(self.high, values.max(axis=0))
            self.rows += len(values)
        radius = np.where(self.high > self.low, self.high - self.low, 1) / 2
        return np.arcsinh((values - (self.high + self.low) / 2) / radius) / (2 * math.asinh(1)) + 0.5


class Coder:
    """The pieces are a screen's tiles, a grid's cells and a vector's entries.

    One more piece is all of the observation but its screens.
    """

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._rulers: dict[int, _Ruler] = {}
        self._averages = {
            number: (_averaging(_grid_shape(each)[0]), _averaging(_grid_shape(each)[1]).T)
            for number, each in enumerate(spec.components)
            if _is_screen(each)
        }
        pieces = sum(map(_pieces, spec.components))
        self._starts = 1 + (np.arange(pieces + 1) << _PIECE_BITS)
        self.slots = self._starts[-1].item() + 2**_WHOLE_BITS

    @staticmethod
    def pieces(spec: EnvSpec) -> int:
        return sum(map(_pieces, spec.components)) + 1

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The slots (E, pieces) of the rows (E, observation_bytes)."""
        codes, whole = [], []
        for number, values in enumerate(self._spec.arrays(rows)):
            fine, coarse = self._levels(number, values)
            codes.append(_hash(_grouped(fine), _PIECE_BITS))
            if number not in self._averages:
                whole.append(coarse.reshape(len(rows), -1))
        codes.append(_hash(np.hstack(whole)[:, None] if whole else codes[0][:, :1, None] * 0, _WHOLE_BITS))
        slots = np.hstack(codes) + self._starts
        return slots if all(ruler.is_ready for ruler in self._rulers.values()) else np.full_like(slots, BLANK)

    def _levels(self, number: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whole numbers (E, pieces, G), and coarser ones for the piece that holds them all."""
        component, count = self._spec.components[number], len(values)
        values = (
            self._split(number, values)
            if component.kind in ("image", "symbols")
            else values.reshape(count, -1, 1)
        )
        if component.kind in ("discrete", "symbols"):
            return values, values
        if component.kind == "image" and component.scale != 1:
            greys = (values * (_GREYS / 256)).astype(np.int64)
            return greys, greys
        if number not in self._rulers:
            self._rulers[number] = _Ruler(values.shape[1:])
        positions = self._rulers[number].positions(values)
        # The more entries there are, the fewer levels each may have before every combination is new.
        few = min(max(2, int(2 ** (_PIECE_BITS / values[0].size))), _LEVELS)
        many = _GREYS if component.kind == "image" else _LEVELS
        return np.floor(positions * many).astype(np.int64), np.floor(positions * few).astype(np.int64)

    def _split(self, number: int, grids: np.ndarray) -> np.ndarray:
        """(E, cells, channels) for a small grid, and (E, tiles, 4) for a screen."""
        component, count = self._spec.components[number], len(grids)
        grids = grids[:, -1] if len(component.shape) == 4 else grids
        if len(component.shape) > 2 and component.has_channels_first:
            grids = np.moveaxis(grids, 1, 3)
        grids = grids.reshape(count, *_grid_shape(component))
        if number not in self._averages:
            return grids.reshape(count, -1, grids.shape[3])
        down, across = self._averages[number]
        blocks = down @ grids.mean(axis=3, dtype=np.float32) @ across
        return blocks.reshape(count, -1, 2, _BLOCKS // 2, 2).swapaxes(2, 3).reshape(count, -1, 4)

    def state(self) -> dict[int, list]:
        return {number: [ruler.low, ruler.high, ruler.rows] for number, ruler in self._rulers.items()}

    def load_state(self, state: dict[int, list]) -> None:
        for number, (low, high, rows) in state.items():
            ruler = self._rulers[number] = _Ruler(low.shape)
            ruler.low, ruler.high, ruler.rows = np.asarray(low), np.asarray(high), rows


def _grouped(levels: np.ndarray) -> np.ndarray:
    count, pieces, _ = levels.shape
    if pieces <= _MOST_PIECES:
        return levels
    return np.pad(levels, ((0, 0), (0, -pieces % _MOST_PIECES), (0, 0))).reshape(count, _MOST_PIECES, -1)
