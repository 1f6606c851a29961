"""From Gymnasium's spaces to the interface that an agent sees."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from bayes_ucbdqn.common.env_spec import MASK_KEY, ActionProduct, Component, EnvSpec, in_a_line
from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.envs.settings import EnvSettings

MOST_COMBINATIONS = 4096  # every head has an output for each
_DEFAULTS = EnvSettings()

Keys = tuple[str | int, ...]


def describe(
    observations: spaces.Space, actions: spaces.Space, settings: EnvSettings = _DEFAULTS, masks: bool = True
) -> EnvSpec:
    """Without `masks`, a Dict's action mask is an input like any other, as it is in older runs."""
    masked = masks and isinstance(observations, spaces.Dict) and MASK_KEY in observations.spaces
    components = tuple(
        _component(space, path, settings)
        for path, space in leaves(chosen(observations, settings.observation_keys))
        if not (masked and path[0] == MASK_KEY)
    )
    if not components:
        raise InputError(f"nothing in the observations {observations} can be an input to a network")
    return EnvSpec(parts=components, masked=masked, mask_in_observation=masked, **_actions(actions))


def require_fit(stored: EnvSpec, found: EnvSpec) -> None:
    """Refuses an env whose observations or actions a run cannot take. How it reads them is its own choice."""
    if (before := _layout(stored)) != (now := _layout(found)):
        old, new = next(pair for pair in zip(before, now, strict=False) if pair[0] != pair[1])
        raise InputError(f"the env has other observations or actions than the run's: {new}, not {old}")
    if stored.masked and not found.masked:
        raise InputError("the run learnt with action masks, and this env gives none")


def chosen(space: spaces.Space, keys: Sequence[str] = ()) -> spaces.Space:
    """The space without the text in its Dicts, and with only `keys` and the action mask if keys are given."""
    if not isinstance(space, spaces.Dict):
        if keys:
            raise InputError(f"observation_keys needs Dict observations, and the env has {in_a_line(space)}")
        return spaces.Tuple(map(chosen, space)) if isinstance(space, spaces.Tuple) else space
    for key in keys:
        if key not in space.spaces:
            raise unknown_name("key in observation_keys", key, map(str, space.spaces))
    wanted = [key for key in space.spaces if key in (*keys, MASK_KEY) or not (keys or is_text(space[key]))]
    return spaces.Dict([(key, chosen(space[key])) for key in wanted])


def is_text(space: spaces.Space) -> bool:
    """MiniGrid's missions are text too, in a space of its own."""
    return isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind == "U")


def leaves(space: spaces.Space, path: Keys = ()) -> Iterator[tuple[Keys, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def _component(space: spaces.Space, path: Keys, settings: EnvSettings) -> Component:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Component(path=path, kind="discrete", dtype="int32", **_choices(space))
    if isinstance(space, spaces.MultiBinary):
        return Component(path=path, kind="vector", shape=space.shape, dtype="uint8")
    if not isinstance(space, spaces.Box):
        remedy = ", or leave it out with observation_keys" if path and isinstance(path[0], str) else ""
        raise InputError(
            f"observations in {space} are not supported; "
            f"use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple{remedy}"
        )
    pixels = space.dtype == np.uint8 and space.high.max() == 255
    has_channels = len(space.shape) in (3, 4)
    return Component(
        path=path,
        kind="image" if has_channels or (len(space.shape) == 2 and pixels) else "vector",
        shape=space.shape,
        dtype="uint8" if space.dtype in (np.uint8, np.bool_) else "float32",
        scale=1 / 255 if pixels else 1.0,
        channel_axis=_channel_axis(space.shape, settings) if has_channels else None,
    )


def _channel_axis(shape: tuple[int, ...], settings: EnvSettings) -> Literal["first", "last"]:
    """Unless it is given: the axis beside a square, or else the shorter outer one."""
    if settings.channel_axis != "auto":
        return settings.channel_axis
    first, middle, last = shape[-3:]
    if middle in (first, last):
        return "last" if middle == first else "first"
    return "first" if first < last else "last"


def _actions(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"actions": int(space.n), "first_action": int(space.start)}
    if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        kind = "continuous actions" if isinstance(space, spaces.Box) else "actions"
        raise InputError(
            f"the env has {kind} {space}; "
            "Q-learning needs a Discrete action space, or a MultiDiscrete or MultiBinary one"
        )
    choices = (
        spaces.MultiDiscrete(np.full(space.shape, 2)) if isinstance(space, spaces.MultiBinary) else space
    )
    product = ActionProduct(dtype=str(space.dtype), **_choices(choices))
    if (combinations := math.prod(product.counts)) > MOST_COMBINATIONS:
        raise InputError(
            f"the actions {space} have more than {MOST_COMBINATIONS:,} combinations, and Q-learning values "
            "each one. Wrap the env so that it offers those that matter"
        )
    return {"actions": combinations, "action_product": product}


def _choices(space: spaces.Discrete | spaces.MultiDiscrete) -> dict[str, Any]:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return {
        "shape": space.shape or (),
        "starts": np.ravel(space.start).tolist(),
        "counts": np.ravel(counts).tolist(),
    }


def _layout(spec: EnvSpec) -> list[str]:
    """In words, what an env decides of an interface."""
    product = spec.action_product
    words = [
        f"{spec.actions} actions from {spec.first_action}" + (f" ({product})" if product else ""),
        f"{len(spec.components)} array(s) in an observation",
    ]
    for each in spec.components:
        pixels = each.scale != 1 or each.kind == "symbols"
        values = f"{each.counts} values from {each.starts}" if each.kind == "discrete" else each.dtype
        words.append(f"{each.label} as {each.stored_shape} of {values}{' up to 255' * pixels}")
    return words
