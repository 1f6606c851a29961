"""A dataset as the rest of the package sees it, and the checks that name its first wrong entry."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import digest
from bayes_ucbdqn.common.nested_arrays import as_numbers, labelled
from bayes_ucbdqn.envs.atari import SCREEN_SHAPE
from bayes_ucbdqn.envs.settings import EnvSettings

MOST_NUMBERED = 2**16  # the actions, or the numbered states, of a dataset that comes without an env
_RAW_SCREEN = (210, 160)  # Atari's
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Steps(NamedTuple):
    """T successive steps of a dataset."""

    observations: np.ndarray  # (T, observation_bytes)
    next_observations: np.ndarray  # (T, observation_bytes): what each step led to
    actions: np.ndarray  # (T,), counted from 0
    rewards: np.ndarray  # (T,)
    terminated: np.ndarray  # (T,)
    truncated: np.ndarray  # (T,): a time-out, a gap in the dataset, or its end
    life_lost: np.ndarray  # (T,)


@runtime_checkable
class Dataset(Protocol):
    """Steps that can be read any number of times, a piece at a time."""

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


@contextmanager
def naming(place: str) -> Iterator[None]:
    """The checks below raise `ValueError`. This makes it bad input in a file, or in a dataset's episode."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{place}: {error}") from error


def require(name: str, values: np.ndarray, good: np.ndarray, rule: str) -> None:
    if not good.all():
        index = np.unravel_index(good.argmin(), good.shape)
        raise ValueError(f"{name}[{', '.join(map(str, index))}] is {values[index]}, but {rule}")


def numbers(name: str, values: np.ndarray) -> np.ndarray:
    """One finite number for each step, as float64."""
    if as_numbers(values, name).size != len(values):
        raise ValueError(f"{name} must hold one number a step, not {values.shape[1:]}")
    values = values.reshape(-1).astype(np.float64)
    require(name, values, np.abs(values) <= np.finfo(np.float32).max, "it must be finite, also as a float32")
    return values


def whole_numbers(name: str, values: np.ndarray, low: int, high: int) -> np.ndarray:
    found = numbers(name, values)
    good = (found % 1 == 0) & (found >= low) & (found <= high)
    require(name, values.reshape(-1), good, f"it must be a whole number from {low} to {high}")
    return found.astype(np.int64)


def flags(name: str, values: np.ndarray) -> np.ndarray:
    return whole_numbers(name, values, 0, 1).astype(bool)


def action_indices(actions: Any, spec: EnvSpec) -> np.ndarray:
    if spec.action_product:
        return spec.action_index(actions)
    first = spec.first_action
    return whole_numbers("actions", actions, first, first + spec.actions - 1) - first


def illegal_actions(masks: np.ndarray, spec: EnvSpec) -> np.ndarray:
    """Masks as an env gives them, one a row, as bool (T, actions).

    One that allows nothing is read as allowing all: the last state of a truncated episode needs a value.
    """
    distinct, which = np.unique(as_numbers(masks, "a mask"), axis=0, return_inverse=True)
    illegal = np.array([spec.illegal(mask) for mask in distinct])
    return (illegal & ~illegal.all(axis=1, keepdims=True))[which.ravel()]


def require_legal(actions: np.ndarray, illegal: np.ndarray) -> None:
    require(
        "actions", actions, illegal[np.arange(len(actions)), actions] == 0, "its mask forbids that action"
    )


def are_raw_screens(observations: Any, spec: EnvSpec) -> bool:
    """Whether these are an Atari game's screens at full size, and `spec` is for the small grey ones."""
    is_for_a_game = spec.frames_per_step > 1 and spec.components[0].shape == SCREEN_SHAPE
    return is_for_a_game and getattr(observations, "shape", ())[1:3] == _RAW_SCREEN


def _shrunk(screens: np.ndarray) -> np.ndarray:
    """In grey, and each pixel the mean of the area that it covers, as the emulator makes them."""
    down, across = map(_area_weights, _RAW_SCREEN, SCREEN_SHAPE)
    greys = (screen @ _LUMA if screen.ndim == 3 else screen for screen in screens)
    return np.array([(down @ grey @ across.T).round().astype(np.uint8) for grey in greys])


@cache
def _area_weights(length: int, side: int) -> np.ndarray:
    """(side, length): the share of each of `side` equal stretches that each pixel makes up."""
    return np.eye(length, dtype=np.float32).repeat(side, axis=0).reshape(side, length, length).mean(axis=1)


def packed(name: str, observations: Any, spec: EnvSpec) -> np.ndarray:
    """T observations, stacked as Gymnasium stacks them, as (T, observation_bytes)."""
    if are_raw_screens(observations, spec):
        observations = _shrunk(observations)
    for component in spec.components:
        if (shape := component.pick(observations).shape[1:]) != component.shape:
            label = labelled(name, component.path)
            raise ValueError(f"each of the {label} has shape {shape}, not {component.shape}")
    return spec.pack(observations)
