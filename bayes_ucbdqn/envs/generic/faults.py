"""What envs really return, read where that is unambiguous, and their failures in a line."""

import math
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from bayes_ucbdqn.common.env_spec import as_numbers
from bayes_ucbdqn.envs.vector_env import EnvFailure

_CALLERS = ("bayes_ucbdqn", "contextlib", "gymnasium")
_RESULTS = {"reset": "(observation, info)", "step": "(observation, reward, terminated, truncated, info)"}


@cache
def warn_once(message: str) -> None:
    """For what every copy of an env would report."""
    with suppress(OSError):  # a closed terminal
        print(f"warning: {message}", file=sys.stderr)


@contextmanager
def blaming_the_env(method: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # an env's `sys.exit(0)` must not pass for success
        place = _place_of(error)
        cause = f"{type(error).__name__}: {error}{place}"
        if not place and "unpack" in cause and method in _RESULTS:  # written for the old Gym
            cause += f". It must return {_RESULTS[method]}"
        raise EnvFailure(f"the env failed in {method}(): {cause}") from error


def _place_of(error: BaseException) -> str:
    """The last line that ran in the env's own package: below the wrappers, above the libraries it calls."""
    calls = [
        (package, f" ({frame.f_code.co_filename}, line {line})")
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (package := frame.f_globals.get("__name__", "").partition(".")[0]) not in _CALLERS
    ]
    return dict(calls)[calls[0][0]] if calls else ""


def as_number(value: Any, what: str) -> float:
    if not isinstance(value, (float, int, np.bool_)):
        values = as_numbers(value, what)
        if values.size != 1:
            raise ValueError(f"{what} must be one number, but has shape {values.shape}")
        value = values.item()
    if not math.isfinite(value):
        raise ValueError(f"{what} is NaN or infinite: {value}")
    return float(value)


def as_flag(value: Any, what: str) -> bool:
    return value if isinstance(value, bool) else value is not None and bool(as_number(value, what))


def as_info(info: Any, method: str) -> Mapping[str, Any]:
    if info is not None and not isinstance(info, Mapping):
        raise ValueError(f"info is {type(info).__name__}, not a dict. It must return {_RESULTS[method]}")
    return info or {}


def as_picture(rendered: Any) -> np.ndarray:
    """uint8 (H, W, 3) from grey, RGB or RGBA, with channels first or last, and values up to 1 or 255."""
    picture = np.atleast_3d(values := as_numbers(rendered, "a picture"))
    if picture.shape[2] not in (1, 3, 4):
        picture = np.moveaxis(picture, 0, -1)
    if values.ndim not in (2, 3) or picture.shape[2] not in (1, 3, 4):
        raise ValueError(f"a picture must be (height, width, 3), not {values.shape}")
    if not ((picture >= 0) & (picture <= 255)).all():
        raise ValueError(f"a picture must lie in 0 to 255, not {picture.min():g} to {picture.max():g}")
    if picture.dtype.kind in "bf":
        picture = np.rint(picture * (255.0 if picture.max() <= 1 else 1.0))
    return np.broadcast_to(picture[..., :3], (*picture.shape[:2], 3)).astype(np.uint8, order="C")
