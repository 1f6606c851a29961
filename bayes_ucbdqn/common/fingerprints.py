"""Tells apart lambdas, closures, partials and other code whose name does not say what it is."""

import dataclasses
import dis
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import blake2b
from inspect import isbuiltin, isclass, isfunction, ismethod, ismodule
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import numpy as np

# Bytecode differs between versions of Python, and so do the fingerprints.
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_OPAQUE = "?"  # some object could not be read


def has_a_name(code: Any) -> bool:
    """Whether it is a function or class at the top of a module, which is known by its name alone."""
    is_bound = ismethod(code) and not isclass(code.__self__)
    return "<" not in getattr(code, "__qualname__", "<") and not is_bound


def fingerprint(code: Any) -> str:
    """Python's version, a hash of the code with all that it has captured, and a mark if some is opaque."""
    doubts: set[str] = set()
    checksum = blake2b(repr(_describe(code, doubts)).encode(), digest_size=8).hexdigest()
    return ":".join([_PYTHON, checksum, *doubts])


def are_the_same(first: str | None, second: str) -> bool | None:
    """Whether two fingerprints are of the same code, or None if that cannot be told."""
    python, checksum, *doubts = second.split(":")
    if first is None or not first.startswith(f"{python}:"):
        return None
    if first.split(":")[1] != checksum:
        return False
    return None if doubts else True


def _describe(value: Any, doubts: set[str], within: tuple[int, ...] = ()) -> Any:
    """`value` as nested lists whose text is the same in every process. Adds to `doubts`."""
    if id(value) in within:
        return "itself"
    describe = partial(_describe, doubts=doubts, within=(*within, id(value)))
    if value is None or isinstance(value, int | float | complex | str | bytes | Enum | PurePath | range):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return [value.dtype.str, value.shape, blake2b(value.tobytes()).hexdigest()]
    if isinstance(value, Mapping | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(repr(describe(each)) for each in items)
    if isinstance(value, list | tuple):
        return [describe(each) for each in value]
    if ismodule(value):
        return value.__name__
    if has_a_name(value) or isbuiltin(value):
        return [getattr(value, "__module__", None), value.__qualname__]
    parts: Any
    if isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif ismethod(value):
        parts = value.__func__, value.__self__
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_names, value.co_consts
    elif isfunction(value):
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, list(_captured(value))
    elif isclass(value):
        parts = (
            value.__bases__,
            {k: each for k, each in vars(value).items() if isfunction(each) or k[0] != "_"},
        )
    elif dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        doubts.add(_OPAQUE)
        return type(value).__qualname__
    return [type(value).__qualname__, describe(parts)]


def _captured(function: FunctionType) -> Iterator[Any]:
    """The values of its closure, and of the globals that it reads, such as a script's loop variable."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not assigned yet
            yield cell.cell_contents
    for name in _names(function.__code__):
        yield function.__globals__.get(name)


def _names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
