"""A dataset of arrays with one entry for each step, from a dict or an .npz file."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from gymnasium import spaces
from numpy.lib.npyio import NpzFile

from bayes_ucbdqn.common.env_spec import EnvSpec, as_numbers
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.observations import describe
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline.dataset import (
    Steps,
    action_indices,
    flags,
    naming,
    numbers,
    packed,
    require,
    whole_numbers,
)

_REQUIRED = ("observations", "actions", "rewards", "next_observations", "terminations")
_PIECE_VALUES = 2**20
MOST_NUMBERED = 2**16  # the actions, or the numbered states, of a dataset that comes without an env


class ArrayDataset:
    def __init__(self, name: str, arrays: Mapping[str, Any]) -> None:
        self.name = name
        with naming(name):
            columns = _columns(arrays)
            self.steps = len(columns["actions"])
            self._actions, self._rewards = columns["actions"], numbers("rewards", columns["rewards"])
            self._terminated = flags("terminations", columns["terminations"])
            self._truncated = flags("truncations", columns.get("truncations", np.zeros(self.steps)))
            self._before, self._after = before, after = columns["observations"], columns["next_observations"]
            if before.shape != after.shape:
                raise ValueError(
                    f"observations has shape {before.shape}, but next_observations {after.shape}"
                )
            # Nothing reads the observation after a termination, so a table may leave it blank.
            self._is_blank = self._terminated.reshape(-1, *[1] * (after.ndim - 1))
            if "f" in (before.dtype.kind, after.dtype.kind):
                require("observations", before, np.isfinite(before), "it must be finite")
                require("next_observations", after, np.isfinite(after) | self._is_blank, "it must be finite")

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
                return cls(str(path), arrays)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror or error}") from error
        except MemoryError as error:
            raise InputError(f"{path} does not fit in memory: {error}") from error
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{path} is damaged, or was not written by numpy.savez ({error})") from error

    def describe(self, settings: EnvSettings) -> EnvSpec:
        """A single integer is the number of a state, and integers in two or more dimensions may be pixels."""
        shape, dtype = self._before.shape[1:], self._before.dtype
        space: spaces.Space
        if not shape and dtype.kind in "iu":
            after = np.where(self._is_blank, 0, self._after)
            space = spaces.Discrete(self._count(observations=self._before, next_observations=after))
        elif len(shape) > 1 and dtype.kind in "iu":
            space = spaces.Box(np.iinfo(dtype.type).min, np.iinfo(dtype.type).max, shape, dtype.type)
        elif dtype in (np.uint8, np.bool_):
            space = spaces.Box(0, 1, shape, np.uint8)  # stored as bytes, and not scaled
        else:
            space = spaces.Box(-np.inf, np.inf, shape)
        return describe(space, spaces.Discrete(self._count(actions=self._actions)), settings)

    def read(self, spec: EnvSpec) -> Iterator[Steps]:
        """A step that does not lead to the next step's observation is a gap, and counts as a truncation."""
        for steps, following in pairwise(chain(self._pieces(spec), [None])):
            assert steps is not None
            reached = steps.next_observations
            steps.truncated[:-1] |= (reached[:-1] != steps.observations[1:]).any(axis=1)
            steps.truncated[-1] |= following is None or (reached[-1] != following.observations[0]).any()
            yield steps

    def _count(self, **columns: np.ndarray) -> int:
        """How many values these columns can take, if they count from 0."""
        with naming(self.name):
            return 1 + max(whole_numbers(*each, 0, MOST_NUMBERED - 1).max() for each in columns.items())

    def _pieces(self, spec: EnvSpec) -> Iterator[Steps]:
        """Packing copies the observations, so it takes a few at a time."""
        length = max(1, _PIECE_VALUES // self._before[0].size)
        with naming(self.name):
            actions = action_indices(self._actions, spec)
            for start in range(0, self.steps, length):
                piece = slice(start, start + length)
                after = np.where(self._is_blank[piece], self._before[piece], self._after[piece])
                yield Steps(
                    observations=packed("observations", self._before[piece], spec),
                    next_observations=packed("next_observations", after, spec),
                    actions=actions[piece],
                    rewards=self._rewards[piece],
                    terminated=self._terminated[piece],
                    truncated=self._truncated[piece].copy(),
                    life_lost=np.zeros(len(after), bool),
                )


def _columns(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The arrays that are used. They hold numbers, and have one length."""
    if missing := [name for name in _REQUIRED if name not in arrays]:
        found = ", ".join(map(str, arrays)) or "none"
        raise ValueError(f"{', '.join(missing)} missing. The arrays that are there: {found}")
    columns = {}
    for name in filter(arrays.__contains__, (*_REQUIRED, "truncations")):
        try:
            columns[name] = np.atleast_1d(as_numbers(arrays[name], "it"))
        except ValueError as error:  # also for a pickle in a file, which is never loaded
            raise ValueError(f"cannot read {name}: {error}") from error
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{name} {len(each):,}" for name, each in columns.items())
        raise ValueError(f"the lengths are unequal: {lengths}")
    if not columns["observations"].size:
        raise ValueError(f"it is empty: its observations have shape {columns['observations'].shape}")
    return columns
