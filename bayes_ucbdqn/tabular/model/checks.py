"""Refuses arrays that describe no MDP, and problems that are too large for memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.machine import available_memory, format_bytes

TOLERANCE = 1e-6  # of a row's sum: wide enough for probabilities saved as float32
_BYTES_PER_ENTRY = 80  # about ten arrays of one shape are in use at a time


def as_numbers(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(values).astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of real numbers") from None


def as_count(value: Any, name: str) -> int:
    number = as_numbers(value, name)
    if number.size != 1 or not (number.item() >= 1 and number.item().is_integer()):
        raise InputError(f"{name} must be a whole number of at least 1, not {value}")
    return int(number.item())


def require_all(valid: np.ndarray | np.bool_, values: np.ndarray, message: str) -> None:
    """Raises `message` for the first place that is not valid, filling in its `index` and its `value`."""
    if not valid.all():
        index = tuple(map(int, np.unravel_index(valid.argmin(), valid.shape)))
        raise InputError(message.format(index=index, value=values[index]))


def require_distributions(probabilities: np.ndarray, name: str) -> None:
    """Each row along the last axis must be one. `name` may hold the row's `{index}`."""
    sums, least = probabilities.sum(-1), probabilities.min(-1)
    valid = (abs(sums - 1) <= TOLERANCE) & (least >= 0)
    rule = " must sum to 1 and not be negative. They sum to {value[0]:.9g}, and the least is {value[1]:g}"
    require_all(valid, np.stack([sums, least], -1), name + rule)


def is_index(values: np.ndarray, size: int) -> np.ndarray:
    return (values >= 0) & (values < size) & (values == values.round())


def require_room(*shape: int) -> None:
    """Refuses a problem whose arrays of this shape would not fit in memory."""
    if _BYTES_PER_ENTRY * math.prod(shape) > (free := available_memory()):
        raise InputError(f"arrays of shape {shape} need more than the {format_bytes(free)} of free memory")
