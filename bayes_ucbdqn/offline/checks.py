"""Turns a log's columns into what the replay stores, or names the first entry that is wrong."""

from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from bayes_ucbdqn.common.env_spec import ActionProduct, Component, EnvSpec
from bayes_ucbdqn.common.errors import InputError

_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True)
class Checker:
    """Checks the columns of one piece of a log."""

    place: str  # the file, or the dataset and its episode
    first_row: int = 0

    def rows(self, name: str, observations: Any, spec: EnvSpec) -> np.ndarray:
        """T observations, stacked as Gymnasium stacks them, as (T, observation_bytes)."""
        for component in spec.components:
            label = name + "".join(f"[{key!r}]" for key in component.path)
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
        self.require_discrete(values)
        if (product := spec.action_product) is None:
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
