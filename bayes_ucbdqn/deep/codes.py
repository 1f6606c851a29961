"""Hashes observations: piece by piece for the counts of `rare`, and as a whole for `novel`."""

import math
from collections.abc import Callable
from enum import Enum
from functools import cache
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from bayes_ucbdqn.common.components import Component
from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import RunError
from bayes_ucbdqn.deep.quantizer import Ranges, as_grids, block_means, positions
from bayes_ucbdqn.deep.settings import AgentSettings

NoveltyKey = Callable[[Any], Any]  # the user's function from an observation to what is counted

BLANK = 0  # the code of a piece that says nothing
MOST_KEYS = 64
_KEY_CODES = 2**20
_MOST_PIECES = 256  # for each component; beyond it, neighbours share a piece
_PIECE_BITS, _WHOLE_BITS = 12, 19
_BLOCKS, _GREYS = 14, 8  # a screen is 14 × 14 block means in 8 greys, and a tile is 2 × 2 of them
_TILES = _BLOCKS // 2  # along a side
_MOST_TILE_SIDE, _PIXEL_GREYS = 6, 32  # a small, dim sprite changes no block's grey, but it changes a pixel's
_LEVELS = 20  # across the range of a real number


class PieceCoder:
    """A screen is nearly always new as a whole, but not tile by tile. So each piece gets a code of its own.

    The pieces are a screen's tiles, a grid's cells and a vector's entries. One more piece is all of the
    observation but its screens. With `first_visits_only` a tile has a code for each of its pixels.
    """

    def __init__(self, spec: EnvSpec, settings: AgentSettings) -> None:
        self._spec = spec
        self._ranges = Ranges(spec, settings.scale_images)
        self.state, self.load_state = self._ranges.state, self._ranges.load_state
        self._is_tiled = [_is_tiled(each) for each in spec.components]
        self._sides = [_tile_side(each) if settings.first_visits_only else 1 for each in spec.components]
        pieces, pixels = [_pieces(each) for each in spec.components], np.square(self._sides)
        self.codes_per_piece = np.append(np.repeat(pixels, pieces), 1)
        self._starts = np.repeat(
            1 + (np.arange(len(self.codes_per_piece)) << _PIECE_BITS), self.codes_per_piece
        )
        self.size = self._starts[-1].item() + 2**_WHOLE_BITS
        self.may_distract = np.append(np.repeat(np.logical_not(self._is_tiled), pieces * pixels), False)
        self._spans = [slice(*ends) for ends in pairwise([0, *accumulate(pieces * pixels)])]

    @staticmethod
    def pieces(spec: EnvSpec) -> int:
        return sum(map(_pieces, spec.components)) + 1

    def __call__(self, observations: np.ndarray, apart: np.ndarray | None = None) -> np.ndarray:
        """The codes (E, codes) of the observations (E, observation_bytes).

        Those that are `apart` (codes,) are no part of the last one.
        """
        apart = np.zeros_like(self.may_distract) if apart is None else apart
        codes, whole = [], []
        for number, values in enumerate(self._spec.arrays(observations)):
            if self._sides[number] > 1:  # a screen that is counted by pixel
                codes.append(self._pixels(number, values))
                continue
            left_out = apart[self._spans[number]]
            fine, coarse = self._levels(number, values, share=1 - np.count_nonzero(left_out) / len(left_out))
            codes.append(hash_groups(_grouped(fine), _PIECE_BITS))
            if not self._is_tiled[number]:
                kept = _grouped(coarse)[:, ~left_out] if np.count_nonzero(left_out) else coarse
                whole.append(kept.reshape(len(observations), 1, -1))
        together = np.concatenate(whole, axis=2) if whole else np.zeros((len(observations), 1, 1), int)
        placed = np.concatenate([*codes, hash_groups(together, _WHOLE_BITS)], axis=1) + self._starts
        if self.size > 2**24:  # the replay buffer's float32 rounds such codes, so they are counted rounded
            placed = placed.astype(np.float32).astype(np.int64)
        return placed if self._ranges.are_known else np.full_like(placed, BLANK)

    def _pixels(self, number: int, screens: np.ndarray) -> np.ndarray:
        """Each pixel's place in its tile and its grey as one number, (E, tiles × pixels)."""
        side, greys = self._sides[number], 2 * _PIXEL_GREYS  # half lie beyond the range that was measured
        tiles = _tiles(as_grids(screens, self._spec.components[number]), side)
        levels = (self._ranges.greys(number, tiles, _PIXEL_GREYS) + _PIXEL_GREYS // 2).clip(0, greys - 1)
        return (levels + greys * np.arange(side**2)).reshape(len(screens), -1)

    def _levels(self, number: int, values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Whole numbers (E, pieces, G), and coarser ones for the piece that holds that `share` of them."""
        component, count = self._spec.components[number], len(values)
        if self._is_tiled[number]:
            values = _tiles(as_grids(values, component), side=2)
        elif component.kind in ("image", "symbols"):
            values = as_grids(values, component).reshape(count, -1, component.grid_shape[2])
        else:
            values = values.reshape(count, -1, 1)
        if component.kind in ("discrete", "symbols"):
            return values, values
        if component.kind == "image":
            return (greys := self._ranges.greys(number, values, _GREYS)), greys
        within = self._ranges.positions(number, values)
        # The more entries there are, the fewer levels each may have before every combination is new.
        few = min(max(2, int(2 ** (_PIECE_BITS / max(1, share * values[0].size)))), _LEVELS)
        return np.floor(within * _LEVELS).astype(np.int64), np.floor(within * few).astype(np.int64)


class KeyCoder:
    """Like `PieceCoder`, for a `novelty_key`. A list or an array holds keys that are counted apart."""

    size = _KEY_CODES + 1
    codes_per_piece = np.ones(MOST_KEYS, int)
    may_distract = np.zeros(MOST_KEYS, bool)  # the user has said what counts

    def __init__(self, key: NoveltyKey, spec: EnvSpec) -> None:
        self._key = key
        self._spec = spec

    def __call__(self, observations: np.ndarray, apart: np.ndarray | None = None) -> np.ndarray:
        codes = np.full((len(observations), MOST_KEYS), BLANK)
        for own, observation in zip(codes, observations, strict=True):
            found = self._key(self._spec.observation(observation))
            found = found.tolist() if isinstance(found, np.ndarray) else found
            keys = found if isinstance(found, list) else [found]
            if len(keys) > MOST_KEYS:
                raise RunError(f"novelty_key returned {len(keys)} keys, and at most {MOST_KEYS} are counted")
            own[: len(keys)] = [1 + _hash_key(placed) % _KEY_CODES for placed in enumerate(keys)]
        return codes

    def state(self) -> dict[int, list]:
        return {}

    def load_state(self, state: dict[int, list]) -> None:
        pass


class StateKeys:
    """One 64-bit hash for each observation, by which `novel` tells a new state from one that it has seen."""

    def __init__(self, spec: EnvSpec, settings: AgentSettings, key: NoveltyKey | None = None) -> None:
        self._spec = spec
        self._settings = settings
        self._key = key
        self._is_discrete = spec.is_discrete
        self._ranges = Ranges(spec, settings.scale_images)
        self.state, self.load_state = self._ranges.state, self._ranges.load_state

    def __call__(self, observations: np.ndarray) -> list[int]:
        if self._key is not None:
            return [_hash_key(self._key(self._spec.observation(each))) for each in observations]
        if not self._is_discrete:
            levels = [self._levels(*numbered) for numbered in enumerate(self._spec.arrays(observations))]
            observations = np.concatenate([each.astype("<i4").reshape(len(each), -1) for each in levels], 1)
        return [_hash_bytes(each.tobytes()) for each in observations]

    def _levels(self, number: int, values: np.ndarray) -> np.ndarray:
        component, cells, levels = (
            self._spec.components[number],
            self._settings.novel_cells,
            self._settings.novel_levels,
        )
        if component.kind in ("discrete", "symbols"):
            return values
        if component.kind == "vector":
            return np.floor(positions(values.astype(float), -1, 1) * 2 * levels)
        images = as_grids(values, component)
        images = block_means(images, cells) if min(images.shape[1:3]) > cells else images
        return self._ranges.greys(number, images, levels)


def _is_tiled(component: Component) -> bool:
    return component.kind == "image" and min(component.grid_shape[:2]) > _BLOCKS


def _tile_side(component: Component) -> int:
    return min(_MOST_TILE_SIDE, min(component.grid_shape[:2]) // _TILES) if _is_tiled(component) else 1


def _tiles(screens: np.ndarray, side: int) -> np.ndarray:
    """Screens (E, H, W, C) as (E, tiles, side²) block means."""
    blocks = block_means(screens, _TILES * side).reshape(-1, _TILES, side, _TILES, side)
    return blocks.swapaxes(2, 3).reshape(len(screens), _TILES**2, -1)


def _pieces(component: Component) -> int:
    if _is_tiled(component):
        return _TILES**2
    is_grid = component.kind in ("image", "symbols")
    return min(math.prod(component.grid_shape[:2] if is_grid else component.shape), _MOST_PIECES)


def _grouped(levels: np.ndarray) -> np.ndarray:
    count, pieces, _ = levels.shape
    if pieces <= _MOST_PIECES:
        return levels
    return np.pad(levels, ((0, 0), (0, -pieces % _MOST_PIECES), (0, 0))).reshape(count, _MOST_PIECES, -1)


def hash_groups(groups: np.ndarray, bits: int) -> np.ndarray:
    """Whole numbers (E, ..., G) as one number below 2^bits for each group."""
    odd_numbers, golden_ratios = _multipliers(groups.shape[1:])
    mixed = groups.astype(np.uint64)
    mixed *= odd_numbers
    mixed += odd_numbers
    mixed ^= mixed >> 29
    return (mixed @ golden_ratios >> (64 - bits)).view(np.int64)


@cache
def _multipliers(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The first have the whole shape, since NumPy is slow to broadcast a short row."""
    odd_numbers = np.full(shape, 0xD1342543DE82EF95, np.uint64).cumprod(axis=-1)
    return odd_numbers, np.full(shape[-1], 0x9E3779B97F4A7C15, np.uint64)


def _hash_bytes(data: bytes) -> int:
    """64 bits that are the same in every process, which Python's own `hash` is not."""
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def _hash_key(key: Any) -> int:
    return _hash_bytes(repr(_plain(key)).encode())


def _plain(value: Any) -> Any:
    """Equal keys become the same Python values, whatever their types."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    if isinstance(value, frozenset):
        return sorted(repr(_plain(each)) for each in value)
    if isinstance(value, int | float):
        return int(value) if float(value).is_integer() else value
    if value is None or isinstance(value, str | bytes | Enum):
        return value
    raise RunError(
        f"novelty_key returned a {type(value).__name__}. A key is a number, text, bytes or a tuple of these"
    )
