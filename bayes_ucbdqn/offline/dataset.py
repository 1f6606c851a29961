"""A dataset as the rest of the package sees it, and the checks that name its first wrong entry."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayes_ucbdqn.common.env_spec import ActionProduct, Component, EnvSpec, labelled
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import digest
from bayes_ucbdqn.envs.settings import EnvSettings

_LARGEST = np.finfo(np.float32).max


class Steps(NamedTuple):
    """T successive steps of a dataset."""

    rows: np.ndarray  # (T, observation_bytes)
    next_rows: np.ndarray  # (T, observation_bytes): what each step led to
    actions: np.ndarray  # (T,), counted from 0
    rewards: np.ndarray  # (T,)
    terminated: np.ndarray  # (T,)
    truncated: np.ndarray  # (T,): a time-out, a gap in the dataset, or its end
    life_lost: np.ndarray  # (T,)


class Dataset(Protocol):
    """Steps that can be read any number of times, a piece at a time, so that they are never all in memory."""

    name: str
    steps: int

    def describe(self, settings: EnvSettings) -> EnvSpec:
        """The observations and actions, as far as the dataset alone tells."""

    def read(self, spec: EnvSpec) -> Iterator[Steps]:
        """All steps in order. Raises an `InputError` that names the first bad entry."""


class Survey(NamedTuple):
    """What one reading of a dataset finds."""

    episodes: int  # each piece between two gaps counts as one
    checksum: str
    lowest_action: int


def survey(dataset: Dataset, spec: EnvSpec, check_stop: Callable[[], None]) -> Survey:
    episodes, lowest_action = 0, spec.actions
    checksums = [hashlib.sha256() for _ in Steps._fields]  # apart, so the pieces' size has no effect
    for steps in dataset.read(spec):
        check_stop()
        episodes += int((steps.terminated | steps.truncated).sum())
        lowest_action = int(steps.actions.min(initial=lowest_action))
        for checksum, column in zip(checksums, steps, strict=True):
            checksum.update(np.ascontiguousarray(column).data)
    return Survey(episodes, digest(*(each.digest() for each in checksums)), lowest_action)


@dataclass(frozen=True)
class Checker:
    """Checks the columns of one piece of a dataset."""

    place: str  # the file, or the dataset and its episode
    first_row: int = 0

    def rows(self, name: str, observations: Any, spec: EnvSpec) -> np.ndarray:
        """T observations, stacked as Gymnasium stacks them, as (T, observation_bytes)."""
        for component in spec.components:
            label = labelled(name, component.path)
            try:
                values = reduce(getitem, component.path, observations)
            except (KeyError, IndexError, TypeError):
                raise InputError(f"{self.place} has no {label}, which the env's observations have") from None
            self._check_component(label, np.asarray(values), component)
        try:
            return spec.pack(observations)
        except ValueError as error:
            raise InputError(f"{self.place}: {error}") from error

    def actions(self, values: np.ndarray, spec: EnvSpec) -> np.ndarray:
        """As indices."""
        if (product := spec.action_product) and product.leaves:
            try:
                return spec.action_index(values)
            except ValueError as error:
                raise InputError(f"{self.place}: {error}") from error
        self.require_discrete(values)
        if product is None:
            first = spec.first_action
            return self.whole_numbers("actions", values, first, first + spec.actions - 1) - first
        self._require_shape("actions", values, product.shape)
        self._require_choices("actions", values, product)
        return spec.action_index(values)

    def illegal(self, masks: np.ndarray, spec: EnvSpec) -> np.ndarray:
        """An env's masks as bool (T, actions)."""
        illegal = np.zeros((len(masks), spec.actions), bool)
        for row, mask in enumerate(masks):
            try:
                illegal[row] = spec.illegal(mask)
            except ValueError as error:
                raise InputError(f"{self.place}, row {self.first_row + row}: {error}") from error
        return illegal

    def rewards(self, values: np.ndarray) -> np.ndarray:
        values = self._one_per_row("rewards", values)
        self._require_finite("rewards", values)
        return values.astype(np.float64)

    def flags(self, name: str, values: np.ndarray) -> np.ndarray:
        values = self._one_per_row(name, values)
        self.require(name, values, (values == 0) | (values == 1), "it must be true or false, or 1 or 0")
        return values.astype(bool)

    def whole_numbers(self, name: str, values: np.ndarray, low: int, high: int) -> np.ndarray:
        values = self._one_per_row(name, values)
        self._require_whole(name, values, low, high)
        return values.astype(np.int64)

    def require(self, name: str, values: np.ndarray, good: np.ndarray, rule: str) -> None:
        if not good.all():
            row, *within = np.unravel_index(good.argmin(), good.shape)
            index = ", ".join(map(str, (self.first_row + row, *within)))
            raise InputError(f"{self.place}: {name}[{index}] is {values[row, *within]}, but {rule}")

    def require_discrete(self, actions: np.ndarray) -> None:
        self.require_numbers("actions", actions)
        self._require_finite("actions", actions)
        rule = "it must be a whole number. Q-learning cannot take continuous actions"
        self.require("actions", actions, actions % 1 == 0, rule)

    def _check_component(self, name: str, values: np.ndarray, component: Component) -> None:
        self.require_numbers(name, values)
        self._require_shape(name, values, component.shape)
        if component.kind == "discrete":
            self._require_choices(name, values, component)
        elif component.kind == "symbols":
            self._require_whole(name, values, 0, np.array(component.counts) - 1)
        elif component.dtype == "float32":
            self._require_finite(name, values)
        elif values.dtype != np.uint8:
            self._require_whole(name, values, 0, 255)

    def _require_shape(self, name: str, values: np.ndarray, shape: tuple[int, ...]) -> None:
        if values.shape[1:] != shape:
            raise InputError(f"{self.place}: each of the {name} has shape {values.shape[1:]}, not {shape}")

    def _require_choices(self, name: str, values: np.ndarray, space: Component | ActionProduct) -> None:
        low = np.reshape(space.starts, space.shape)
        self._require_whole(name, values, low, low + np.reshape(space.counts, space.shape) - 1)

    def _one_per_row(self, name: str, values: np.ndarray) -> np.ndarray:
        self.require_numbers(name, values)
        if values.size != len(values):
            raise InputError(f"{self.place}: {name} must hold one number a row, not {values.shape[1:]}")
        return values.reshape(-1)

    def require_numbers(self, name: str, values: np.ndarray) -> None:
        if values.dtype.kind not in "biuf":
            raise InputError(f"{self.place}: {name} must hold numbers, not {values.dtype.type.__name__}")

    def _require_finite(self, name: str, values: np.ndarray) -> None:
        self.require(name, values, np.abs(values) <= _LARGEST, "it must be finite, also as a float32")

    def _require_whole(self, name: str, values: np.ndarray, low: Any, high: Any) -> None:
        if values.dtype.kind == "f":
            self._require_finite(name, values)
            self.require(name, values, values == values.round(), "it must be a whole number")
        bounds = f"from {low} to {high}" if np.ndim(low) == 0 else "within its space"
        self.require(name, values, (values >= low) & (values <= high), f"it must be {bounds}")
