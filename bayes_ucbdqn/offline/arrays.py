"""A dataset of arrays with one row for each step, in memory or in an .npz file."""

import math
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count, pairwise
from pathlib import Path
from typing import IO, Any, Self
from zipfile import BadZipFile, ZipFile

import numpy as np
from gymnasium import spaces
from numpy.lib import format as npy

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.observations import describe
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline.dataset import Checker, Steps

_REQUIRED = ("observations", "actions", "rewards", "next_observations", "terminations")
_PIECE_VALUES = 2**20
MOST_NUMBERED = 2**16  # the actions, or the numbered states, of a dataset that comes without an env


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        hint = "" if path.suffix.lower() == ".npz" else ". To learn from a table, save its columns with that"
        raise InputError(f"{path} is damaged, or was not written by numpy.savez ({error}){hint}") from error


def array_names(path: Path) -> list[str]:
    with _opened(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


class StoredArray:
    """An array in an .npz file, read a piece at a time. `numpy.load` would read it whole."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        with _opened(path) as archive, archive.open(f"{name}.npy") as file:
            self.shape, self._by_column, self.dtype = _read_header(file)
        if self.dtype.hasobject:
            raise InputError(
                f"{path}: {name} holds pickled objects, which could run code and are never loaded. "
                "Save it as an array of numbers"
            )

    def pieces(self, rows: int) -> Iterator[np.ndarray]:
        with _opened(self._path) as archive, archive.open(f"{self._name}.npy") as file:
            if self._by_column:  # as pandas hands out tables: no row is complete before the file's end
                whole = npy.read_array(file, allow_pickle=False)
                yield from (whole[start : start + rows] for start in range(0, len(whole), rows))
                return
            _read_header(file)
            for start in range(0, self.shape[0], rows):
                shape = min(rows, self.shape[0] - start), *self.shape[1:]
                data = file.read(math.prod(shape) * self.dtype.itemsize)
                yield np.frombuffer(data, self.dtype).reshape(shape)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = npy.read_magic(file)
    return npy.read_array_header_1_0(file) if major == 1 else npy.read_array_header_2_0(file)


class ArrayDataset:
    def __init__(self, name: str, columns: Mapping[str, np.ndarray | StoredArray]) -> None:
        self.name = name
        self._columns = columns
        lengths = {key: column.shape[0] if column.shape else 0 for key, column in columns.items()}
        self.steps = min(lengths.values())
        if self.steps != max(lengths.values()):
            listed = ", ".join(f"{key} {length:,}" for key, length in lengths.items())
            shortest = min(lengths, key=lengths.__getitem__)
            raise InputError(f"{name}: {shortest} has no row {self.steps}. The lengths are unequal: {listed}")
        self._values_per_row = math.prod(columns["observations"].shape[1:])
        if not self.steps or not self._values_per_row:
            raise InputError(f"{name} is empty: its observations have shape {columns['observations'].shape}")

    @classmethod
    def from_file(cls, path: Path) -> Self:
        names = _used(str(path), array_names(path))
        return cls(str(path), {name: StoredArray(path, name) for name in names})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        columns = {}
        for name in _used("arrays", arrays):
            try:
                columns[name] = np.asarray(arrays[name])
            except ValueError as error:  # rows of different lengths, or a pickle in an open .npz file
                raise InputError(f"arrays: {name} is not an array of numbers: {error}") from error
        return cls("arrays", columns)

    def describe(self, settings: EnvSettings) -> EnvSpec:
        """A single integer is the number of a state, and integers in two or more dimensions may be pixels."""
        column = self._columns["observations"]
        space: spaces.Space
        if len(column.shape) == 1 and column.dtype.kind in "iu":
            space = spaces.Discrete(self._count("observations", "next_observations"))
        elif len(column.shape) > 2 and column.dtype.kind in "iu":
            limits = np.iinfo(column.dtype.type)
            space = spaces.Box(limits.min, limits.max, column.shape[1:], column.dtype.type)
        elif column.dtype in (np.uint8, np.bool_):
            space = spaces.Box(0, 1, column.shape[1:], np.uint8)  # stored as bytes, and not scaled
        else:
            space = spaces.Box(-np.inf, np.inf, column.shape[1:])
        return describe(space, spaces.Discrete(self._count("actions")), settings)

    def read(self, spec: EnvSpec) -> Iterator[Steps]:
        """A step that does not lead to the next row's observation is a gap, and counts as a time-out."""
        pieces = (_steps(check, piece, spec) for check, piece in self._pieces(*self._columns))
        for steps, following in pairwise(chain(pieces, [None])):
            assert steps is not None
            steps.truncated[:-1] |= (steps.next_rows[:-1] != steps.rows[1:]).any(axis=1)
            steps.truncated[-1] |= following is None or (steps.next_rows[-1] != following.rows[0]).any()
            yield steps

    def _count(self, *names: str) -> int:
        """How many values these columns can take, if they count from 0."""
        highest = 0
        for check, piece in self._pieces(*names):
            if "actions" in piece:
                check.require_discrete(piece["actions"])
            for name in names:
                highest = max(highest, check.whole_numbers(name, piece[name], 0, MOST_NUMBERED - 1).max())
        return highest + 1

    def _pieces(self, *names: str) -> Iterator[tuple[Checker, dict[str, np.ndarray]]]:
        rows = max(1, _PIECE_VALUES // self._values_per_row)
        streams = {name: _cut(self._columns[name], rows) for name in (*names, "terminations")}
        for start, values in zip(count(0, rows), zip(*streams.values(), strict=True)):
            check, piece = Checker(self.name, start), dict(zip(streams, values, strict=True))
            piece["terminations"] = ended = check.flags("terminations", piece["terminations"])
            if "next_observations" in piece:
                piece["next_observations"] = _filled_in(check, piece, ended)
            yield check, piece


def _used(place: str, present: Collection[str]) -> list[str]:
    if missing := [name for name in _REQUIRED if name not in present]:
        found = ", ".join(map(str, present)) or "none"
        raise InputError(f"{place}: {', '.join(missing)} missing. The arrays that are there: {found}")
    return [name for name in (*_REQUIRED, "truncations") if name in present]


def _cut(column: np.ndarray | StoredArray, rows: int) -> Iterator[np.ndarray]:
    if isinstance(column, StoredArray):
        return column.pieces(rows)
    return (column[start : start + rows] for start in range(0, len(column), rows))


def _filled_in(check: Checker, piece: Mapping[str, np.ndarray], ended: np.ndarray) -> np.ndarray:
    """Nothing reads the observation after a termination, so a table may leave it blank."""
    before, after = piece["observations"], piece["next_observations"]
    if before.shape != after.shape:
        raise InputError(
            f"{check.place}: each of the observations has shape {before.shape[1:]}, "
            f"but each of the next_observations has {after.shape[1:]}"
        )
    check.require_numbers("observations", before)
    check.require_numbers("next_observations", after)
    return np.where(ended.reshape(-1, *[1] * (after.ndim - 1)), before, after)


def _steps(check: Checker, piece: Mapping[str, np.ndarray], spec: EnvSpec) -> Steps:
    never = np.zeros_like(piece["terminations"])
    return Steps(
        rows=check.rows("observations", piece["observations"], spec),
        next_rows=check.rows("next_observations", piece["next_observations"], spec),
        actions=check.actions(piece["actions"], spec),
        rewards=check.rewards(piece["rewards"]),
        terminated=piece["terminations"],
        truncated=check.flags("truncations", piece.get("truncations", never)),
        life_lost=never,
    )
