"""Hashes observations: piece by piece for the counts of `rare`, and as a whole for `novel`."""

import math
from collections.abc import Callable
from enum import Enum
from functools import cache
from hashlib import blake2b
from itertools import accumulate, compress, pairwise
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
PIXEL_GREYS = 64  # half lie beyond the range that was measured
_KEY_CODES = 2**20
_MOST_PIECES = 256  # for each component; beyond it, neighbours share a piece
_PIECE_BITS, _WHOLE_BITS = 12, 19
_BLOCKS, _GREYS = 14, 8  # a screen is 14 × 14 block means in 8 greys, and a tile is 2 × 2 of them
_TILES = _BLOCKS // 2  # along a side
_MOST_PIXELS = 42  # along a side
_LEVELS = 20  # across the range of a real number


class PieceCoder:
    """A screen is nearly always new as a whole, but not tile by tile. So each piece gets a code of its own.

    The pieces are a screen's tiles, a grid's cells and a vector's entries. One more piece is all of the
    observation but its screens.
    """

    def __init__(self, spec: EnvSpec, settings: AgentSettings) -> None:
        self._spec = spec
        self._ranges = Ranges(spec, settings.scale_images)
        self.state, self.load_state = self._ranges.state, self._ranges.load_state
        self._is_tiled = [_is_tiled(each) for each in spec.components]
        pieces = [_pieces(each) for each in spec.components]
        self._starts = 1 + (np.arange(self.pieces(spec)) << _PIECE_BITS)
        self.size = self._starts[-1].item() + 2**_WHOLE_BITS
        self.is_tile = np.append(np.repeat(self._is_tiled, pieces), False)
        self.may_distract = np.append(~self.is_tile[:-1], False)
        self.pixel_count = sum(_pixel_side(each) ** 2 for each in spec.components if _is_tiled(each))
        self._spans = [slice(*ends) for ends in pairwise([0, *accumulate(pieces)])]

    @staticmethod
    def pieces(spec: EnvSpec) -> int:
        return sum(map(_pieces, spec.components)) + 1

    def __call__(self, observations: np.ndarray, apart: np.ndarray | None = None) -> np.ndarray:
        """The codes (E, pieces) of the observations (E, observation_bytes).

        Those that are `apart` (pieces,) are no part of the last one.
        """
        apart = np.zeros_like(self.may_distract) if apart is None else apart
        codes, whole = [], []
        for number, values in enumerate(self._spec.arrays(observations)):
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

    def pixels(self, observations: np.ndarray) -> np.ndarray:
        """The greys (E, pixels) of all screens, from 0 to `PIXEL_GREYS` - 1."""
        greys = [np.zeros((len(observations), 0), np.int64)]
        # Numbered from the end, a screen gets a range for its pixels beside that of its blocks.
        for number in compress(range(-len(self._is_tiled), 0), self._is_tiled):
            component = self._spec.components[number]
            screens = as_grids(self._spec.arrays(observations)[number], component)
            screens = block_means(screens, _pixel_side(component)).reshape(len(screens), -1)
            greys.append(self._ranges.greys(number, screens, PIXEL_GREYS // 2))
        return (np.concatenate(greys, axis=1) + PIXEL_GREYS // 4).clip(0, PIXEL_GREYS - 1)

    def _levels(self, number: int, values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Whole numbers (E, pieces, G), and coarser ones for the piece that holds that `share` of them."""
        component, count = self._spec.components[number], len(values)
        if self._is_tiled[number]:
            blocks = block_means(as_grids(values, component), _BLOCKS)
            values = blocks.reshape(count, _TILES, 2, _TILES, 2).swapaxes(2, 3).reshape(count, -1, 4)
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
    is_tile = np.zeros(MOST_KEYS, bool)
    pixel_count = 0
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

    def pixels(self, observations: np.ndarray) -> np.ndarray:
        return np.zeros((len(observations), 0), np.int64)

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


def _pixel_side(component: Component) -> int:
    return min(_MOST_PIXELS, *component.grid_shape[:2])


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
