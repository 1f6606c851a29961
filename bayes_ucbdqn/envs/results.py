"""Reads what envs really return, where that is unambiguous. Anything else is a `ValueError`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_ucbdqn.common.nested_arrays import as_numbers

RESULTS = {"reset": "(observation, info)", "step": "(observation, reward, terminated, truncated, info)"}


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
    if info is not None and not isinstance(info, (dict, Mapping)):
        raise ValueError(f"info is {type(info).__name__}, not a dict. It must return {RESULTS[method]}")
    return info or {}


def as_frame(rendered: Any) -> np.ndarray:
    """uint8 (H, W, 3) from grey, RGB or RGBA, with channels first or last, and values up to 1 or 255."""
    frame = np.atleast_3d(values := as_numbers(rendered, "a frame"))
    if frame.shape[2] not in (1, 3, 4):
        frame = np.moveaxis(frame, 0, -1)
    if values.ndim not in (2, 3) or frame.shape[2] not in (1, 3, 4):
        raise ValueError(f"a frame must be (height, width, 3), not {values.shape}")
    if not ((frame >= 0) & (frame <= 255)).all():
        raise ValueError(f"a frame must lie in 0 to 255, not {frame.min():g} to {frame.max():g}")
    if frame.dtype.kind in "bf":
        frame = np.rint(frame * (255.0 if frame.max() <= 1 else 1.0))
    return np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3)).astype(np.uint8, order="C")
