"""Refuses arrays that describe no MDP, naming the first wrong place, and problems too large for memory."""

import numpy as np
from numpy.typing import ArrayLike

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.machine import available_memory

TOLERANCE = 1e-6  # of a row's sum: wide enough for probabilities saved as float32
MAX_REWARD = 1e100


def as_numbers(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be a rectangular array") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array.astype(float, copy=False)


def as_count(value: ArrayLike, name: str) -> int:
    if isinstance(value, int) and value >= 1:  # of any size, so that the memory check gets to refuse it
        return value
    number = as_numbers(value, name)
    if number.size != 1 or not (number.item() >= 1 and number.item().is_integer()):
        shown = f"{number.item():g}" if number.size == 1 else f"an array of shape {number.shape}"
        raise InputError(f"{name} must be a whole number of at least 1, not {shown}")
    return int(number.item())


def check_dense_shapes(transitions: np.ndarray, rewards: np.ndarray) -> None:
    shape = transitions.shape
    if len(shape) not in (3, 4) or shape[-1] != shape[-3] or 0 in shape:
        raise InputError(f"transitions must have the shape (S, A, S) or (H, S, A, S), not {shape}")
    if rewards.ndim not in (2, 3) or rewards.shape[-2:] != shape[-3:-1]:
        sizes = f"{shape[-3]}, {shape[-2]}"
        raise InputError(f"rewards must have the shape ({sizes}) or (H, {sizes}), not {rewards.shape}")


def _flawed(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        return ~((probabilities >= 0).all(-1) & (abs(probabilities.sum(-1) - 1) <= TOLERANCE))


def _flaw(row: np.ndarray) -> str:
    if np.isnan(row).any():
        return "contain NaN"
    if row.min() < 0:
        return f"contain the negative number {row.min():g}"
    return f"sum to {row.sum():.9g}, not 1"


def _first(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def check_outcomes(successors: np.ndarray, probabilities: np.ndarray, rewards: np.ndarray) -> None:
    """All three are (L, S, A, K)."""
    states = probabilities.shape[1]
    bad_rows = _flawed(probabilities)
    bad_rewards = ~(abs(rewards) <= MAX_REWARD)
    bad_successors = ~((successors >= 0) & (successors < states) & (successors == successors.round()))
    if not (bad := bad_rows | bad_rewards.any(-1) | bad_successors.any(-1)).any():
        return
    at = _first(bad)
    if bad_rows[at]:
        raise InputError(f"the transition probabilities at (h, s, a) = {at} {_flaw(probabilities[at])}")
    if bad_rewards[at].any():
        reward = rewards[at][bad_rewards[at]][0]
        raise InputError(f"the reward at (h, s, a) = {at} is {reward:g}; it must lie within ±{MAX_REWARD:g}")
    successor = successors[at][bad_successors[at]][0]
    raise InputError(f"(h, s, a) = {at} leads to {successor:g}, but the states are 0 to {states - 1}")


def check_policy(policy: np.ndarray) -> None:
    if (bad := _flawed(policy)).any():
        raise InputError(f"the policy's probabilities at (h, s) = {_first(bad)} {_flaw(policy[_first(bad)])}")


def start_distribution(start: ArrayLike, states: int) -> np.ndarray:
    """(S,), from one state or from a probability for each."""
    array = as_numbers(start, "start")
    if array.shape == (states,) and (states > 1 or array[0] == 1):
        if _flawed(array):
            raise InputError(f"the start probabilities {_flaw(array)}")
        return array / array.sum()
    if array.size != 1 or not (0 <= array.item() < states and array.item().is_integer()):
        raise InputError(f"start must be a state from 0 to {states - 1}, or {states} probabilities")
    return (np.arange(states) == array.item()).astype(float)


def require_memory(size: int, what: str) -> int:
    """How many times `size` bytes fit in the memory that is free. At least once, or an `InputError`."""
    free = available_memory()
    if size > free:
        needed = f"about {size / 1e9:.3g}" if size < 1e24 else "over 1e15"
        raise InputError(f"{what} needs {needed} GB of memory, and {free / 1e9:.3g} GB are free")
    return free // max(size, 1)
