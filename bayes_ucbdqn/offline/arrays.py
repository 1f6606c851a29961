"""A dataset of arrays with one entry for each step, from a dict, an .npz file or an HDF5 file."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from gymnasium import spaces
from numpy.lib.npyio import NpzFile

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.plugins import import_extra
from bayes_ucbdqn.envs.observations import describe
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline.dataset import (
    MOST_NUMBERED,
    Steps,
    action_indices,
    illegal_actions,
    naming,
    numbers,
    packed,
    require,
    require_legal,
    whole_numbers,
)
from bayes_ucbdqn.offline.layouts import columns_of
from bayes_ucbdqn.runs.progress import warn

HDF5_SUFFIXES = (".h5", ".hdf5")
_PIECE_VALUES = 2**20


class ArrayDataset:
    def __init__(self, name: str, arrays: Mapping[str, Any], only: Collection[str] = ()) -> None:
        """With `only`, arrays of other names are left out."""
        self.name = name
        with naming(name):
            columns, unread = columns_of({key: arrays[key] for key in only if key in arrays} or arrays)
            self._actions, self._rewards = columns["actions"], numbers("rewards", columns["rewards"])
            self._terminated, self._truncated = columns["terminations"], columns["truncations"]
            self._masks, self._next_masks = columns.get("action_masks"), columns.get("next_action_masks")
            # By "/KEY" for Dict observations, and else under "".
            self._before, self._after = (
                {key.removeprefix(name): each for key, each in columns.items() if key.startswith(name)}
                for name in ("observations", "next_observations")
            )
            self._rows = np.arange(len(self._actions))
            if not self._after:
                self._take_next_observations_from_the_next_rows()
            self._check_observations()
        self.steps = len(self._rows)
        if unread:
            warn(f"{name}: not read: {', '.join(unread)}")

    @classmethod
    def from_file(cls, path: Path, only: Collection[str] = ()) -> Self:
        try:
            with path.open("rb") as file:
                if path.suffix.lower() in HDF5_SUFFIXES:
                    opened = import_extra("h5py", extra="offline").File(file, "r")
                else:
                    opened = NpzFile(file, allow_pickle=False)
                with opened as arrays:
                    return cls(str(path), arrays, only)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror or error}") from error
        except MemoryError as error:
            raise InputError(f"{path} does not fit in memory: {error}") from error
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{path} is damaged, or was not written by numpy.savez ({error})") from error

    @property
    def has_masks(self) -> bool:
        return self._masks is not None

    def describe(self, settings: EnvSettings) -> EnvSpec:
        observations = _nested({key: self._space(key) for key in self._before})
        actions = self._count(actions=self._actions)
        if self._masks is not None:
            actions = max(actions, self._masks[0].size)
        space = spaces.Dict(observations) if isinstance(observations, dict) else observations
        spec = describe(space, spaces.Discrete(actions), settings)
        masked = spec.masked or (self.has_masks and settings.mask_key != "none")
        return spec.model_copy(update={"masked": masked})

    def read(self, spec: EnvSpec) -> Iterator[Steps]:
        """A step that does not lead to the next step's observation is a gap, and counts as a truncation."""
        seen = slice(sum(each.nbytes for each in spec.components))  # without a mask
        for steps, following in pairwise(chain(self._pieces(spec), [None])):
            assert steps is not None
            reached = steps.next_observations[:, seen]
            steps.truncated[:-1] |= (reached[:-1] != steps.observations[1:, seen]).any(axis=1)
            steps.truncated[-1] |= following is None or (reached[-1] != following.observations[0, seen]).any()
            yield steps

    def _take_next_observations_from_the_next_rows(self) -> None:
        """As in D4RL. A truncated episode's last step is left out, since what it led to is unknown."""
        self._after = {key: np.roll(each, -1, axis=0) for key, each in self._before.items()}
        self._next_masks = None if self._masks is None else np.roll(self._masks, -1, axis=0)
        unknown = ~self._terminated & np.append(self._truncated[:-1], True)
        if unknown.all():
            raise ValueError("next_observations missing, and no step is followed by another of its episode")
        self._truncated[:-1] |= unknown[1:]
        self._rows = np.flatnonzero(~unknown)

    def _check_observations(self) -> None:
        for key in self._before | self._after:
            before, after = (each.get(key, np.zeros(0)) for each in (self._before, self._after))
            name, next_name = f"observations{key}", f"next_observations{key}"
            if before.shape != after.shape:
                raise ValueError(f"{name} has shape {before.shape}, but {next_name} {after.shape}")
            if "f" in (before.dtype.kind, after.dtype.kind):
                require(name, before, np.isfinite(before), "it must be finite")
                require(next_name, after, (np.isfinite(after).T | self._terminated).T, "it must be finite")

    def _reached(self, key: str, rows: np.ndarray) -> np.ndarray:
        """Nothing reads the observation after a termination, so a table may leave it blank."""
        before, after = self._before[key][rows], self._after[key][rows]
        return np.where(self._terminated[rows].reshape(-1, *[1] * (after.ndim - 1)), before, after)

    def _space(self, key: str) -> spaces.Space:
        """A single integer is the number of a state, and integers in two or more dimensions may be pixels."""
        before = self._before[key]
        shape, dtype = before.shape[1:], before.dtype
        if not shape and dtype.kind in "iu":
            after = self._reached(key, self._rows)
            return spaces.Discrete(self._count(observations=before, next_observations=after))
        if len(shape) > 1 and dtype.kind in "iu":
            return spaces.Box(np.iinfo(dtype.type).min, np.iinfo(dtype.type).max, shape, dtype.type)
        if dtype in (np.uint8, np.bool_):
            return spaces.Box(0, 1, shape, np.uint8)  # stored as bytes, and not scaled
        return spaces.Box(-np.inf, np.inf, shape)

    def _count(self, **columns: np.ndarray) -> int:
        """How many values these columns can take, if they count from 0."""
        with naming(self.name):
            return 1 + max(whole_numbers(*each, 0, MOST_NUMBERED - 1).max() for each in columns.items())

    def _pieces(self, spec: EnvSpec) -> Iterator[Steps]:
        """Packing copies the observations, so it takes a few at a time."""
        length = max(1, _PIECE_VALUES // sum(each[0].size for each in self._before.values()))
        with naming(self.name):
            actions = action_indices(self._actions, spec)
            illegal, next_illegal = self._illegal(actions, spec)
            for rows in np.split(self._rows, range(length, self.steps, length)):
                before = _nested({key: each[rows] for key, each in self._before.items()})
                after = _nested({key: self._reached(key, rows) for key in self._before})
                steps = Steps(
                    observations=packed("observations", before, spec),
                    next_observations=packed("next_observations", after, spec),
                    actions=actions[rows],
                    rewards=self._rewards[rows],
                    terminated=self._terminated[rows],
                    truncated=self._truncated[rows],
                    life_lost=np.zeros(len(rows), bool),
                )
                for packed_rows, masks in (
                    (steps.observations, illegal),
                    (steps.next_observations, next_illegal),
                ):
                    if masks is not None:
                        packed_rows[:, -spec.actions :] = masks[rows]
                yield steps

    def _illegal(self, actions: np.ndarray, spec: EnvSpec) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The illegal actions before and after each step, where the dataset and `spec` both have masks."""
        if self._masks is None or not spec.masked:
            return None, None
        illegal = illegal_actions(self._masks, spec)
        require_legal(actions, illegal)
        if self._next_masks is None:
            return illegal, None
        return illegal, illegal_actions(np.where(self._terminated, 1, self._next_masks.T).T, spec)


def _nested(entries: dict[str, Any]) -> Any:
    return entries[""] if "" in entries else {key[1:]: each for key, each in entries.items()}
