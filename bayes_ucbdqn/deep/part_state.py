"""Saves a part's attributes without being told which, so that none can be forgotten."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator
from enum import Enum
from functools import partial
from inspect import isclass, isroutine
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.deep.settings import AgentSettings

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_CONSTANTS = (AgentSettings, EnvSpec, partial, Enum, PurePath, torch.device, torch.dtype)
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}
_TABLES: dict[str, Any] = {kind.__name__: kind for kind in (dict, Counter, OrderedDict)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, set, dict, Counter)}


def attributes_of(part: nn.Module, but: Collection[str]) -> dict[str, Any]:
    """By their dotted names. Those of the user's own modules within the part count too."""
    state = {}
    for name, value in _attributes(part, but):
        try:
            state[name] = _encode(value)
        except TypeError as error:
            raise InputError(
                f"a checkpoint cannot hold {type(part).__name__}.{name}, because of its {error}. "
                "Use arrays, numbers, text, dicts and lists, or override `state` and `load_state`"
            ) from None
    return state


def restore_attributes(part: nn.Module, state: dict[str, Any], device: torch.device) -> None:
    for name, encoded in state.items():
        path, _, attribute = name.rpartition(".")
        setattr(part.get_submodule(path), attribute, _decode(encoded, device))


def _attributes(part: nn.Module, but: Collection[str]) -> Iterator[tuple[str, Any]]:
    for path, module in part.named_modules():
        if path and type(module).__module__.startswith(("torch.", "bayes_ucbdqn.")):
            continue  # all of their state is in `state_dict`
        for name, value in vars(module).items():
            is_constant = isroutine(value) or isclass(value) or isinstance(value, _CONSTANTS)
            if not (is_constant or name in _OF_EVERY_MODULE or name in but):
                yield f"{path}.{name}".lstrip("."), value


def _encode(value: Any) -> Any:
    """A checkpoint has only lists, dicts and tensors, so all else is stored as [its kind, its content].

    A subclass would come back as its base, so only the very types are taken.
    """
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ["array" if kind is np.ndarray else "scalar", np.asarray(value)]
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is Tensor:
        return ["tensor", value.detach(), value.is_cpu]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind is np.random.Generator and isinstance(value.bit_generator, np.random.PCG64):
        return ["generator", value.bit_generator.state]
    if kind is deque:
        return ["deque", _encode(list(value)), value.maxlen]
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return ["defaultdict", _encode(dict(value)), value.default_factory.__name__]
    if kind in _TABLES.values():
        return [kind.__name__, [[_encode(key), _encode(each)] for key, each in value.items()]]
    if kind in _SEQUENCES.values():
        return [kind.__name__, [_encode(each) for each in value]]
    raise TypeError(kind.__name__)


def _decode(encoded: Any, device: torch.device) -> Any:
    decode = partial(_decode, device=device)
    match encoded:
        case ["array", content]:
            return np.asarray(content).copy()
        case ["scalar", content]:
            return np.asarray(content)[()]
        case ["tensor", content, was_on_the_host]:
            return content if was_on_the_host else content.to(device)
        case ["bytes", content]:
            return bytes.fromhex(content)
        case ["generator", content]:
            generator = np.random.default_rng()
            generator.bit_generator.state = content
            return generator
        case ["deque", content, limit]:
            return deque(decode(content), limit)
        case ["defaultdict", content, factory]:
            return defaultdict(_FACTORIES[factory], decode(content))
        case [kind, content] if kind in _TABLES:
            return _TABLES[kind]({decode(key): decode(each) for key, each in content})
        case [kind, content]:
            return _SEQUENCES[kind](map(decode, content))
    return encoded
