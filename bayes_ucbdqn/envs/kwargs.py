"""Keyword arguments in a form that TOML and JSON can hold, and back, without running any code.

What they cannot hold becomes a table that names its type, such as `{python = "tuple", value = [8, 8]}`.
"""

import math
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

_TYPE = "python"
_READERS: dict[str, Callable[..., Any]] = {
    "none": lambda: None,
    "float": lambda value: float(value),
    "tuple": lambda value: tuple(value),
    "path": lambda value: Path(value),
    "dict": lambda keys, value: dict(zip(keys, value, strict=True)),
    "array": lambda value, dtype, shape: np.array(value, dtype).reshape(shape),
}


def encoded(value: Any) -> Any:
    if value is None:
        return {_TYPE: "none"}
    if isinstance(value, np.generic):
        return encoded(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {_TYPE: "float", "value": str(value)}
    if isinstance(value, PurePath):
        return {_TYPE: "path", "value": str(value)}
    if isinstance(value, np.ndarray):
        entries = encoded(value.ravel().tolist())
        return {_TYPE: "array", "value": entries, "dtype": str(value.dtype), "shape": list(value.shape)}
    if isinstance(value, tuple):
        return {_TYPE: "tuple", "value": encoded(list(value))}
    if isinstance(value, list):
        return [encoded(each) for each in value]
    if not isinstance(value, Mapping):
        return value
    if all(isinstance(key, str) for key in value) and not _is_typed(value):
        return {key: encoded(each) for key, each in value.items()}
    return {_TYPE: "dict", "keys": encoded(list(value)), "value": encoded(list(value.values()))}


def decoded(value: Any) -> Any:
    """NumPy's numbers become Python's, so that an env gets the same before and after it was stored."""
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (list, tuple):
        return type(value)(map(decoded, value))
    if type(value) is not dict:
        return value
    table = {key: decoded(each) for key, each in value.items()}
    if not _is_typed(table):
        return table
    try:
        return _READERS[table.pop(_TYPE)](**table)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"cannot read {value}: {error}") from None


def _is_typed(table: Mapping[Any, Any]) -> bool:
    return isinstance(name := table.get(_TYPE), str) and name in _READERS
