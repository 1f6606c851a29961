"""Decides how a run reads an env: its spaces, and what only the env itself can tell."""

import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from bayes_ucbdqn.common.env_spec import Component, EnvSpec
from bayes_ucbdqn.envs.observations import is_text, leaves
from bayes_ucbdqn.envs.settings import EnvSettings

_MOST_USUAL_CHANNELS = 4
_OTHER_NAMES_FOR_MASKS = ("action_mask", "get_action_mask", "valid_action_mask", "legal_actions")
_DIRECTIONS = 4  # in MiniGrid's full view, the state of the agent's cell


def with_symbols(spec: EnvSpec, env: gymnasium.Env, observation: Any) -> EnvSpec:
    """MiniGrid declares its cells, (object, colour, state), as pixels. A wrapper may have drawn real ones."""
    minigrid = sys.modules.get("minigrid")
    if minigrid is None or not isinstance(env.unwrapped, minigrid.minigrid_env.MiniGridEnv):
        return spec
    tables = minigrid.core.constants
    counts = len(tables.OBJECT_TO_IDX), len(tables.COLOR_TO_IDX), max(len(tables.STATE_TO_IDX), _DIRECTIONS)

    def read(component: Component) -> Component:
        like_pixels = component.channel_axis and component.scale != 1 and component.shape[-1] == len(counts)
        if not like_pixels or (component.pick(observation) >= counts).any():
            return component
        changes = {"kind": "symbols", "counts": counts, "scale": 1.0, "channel_axis": "last"}
        return component.model_copy(update=changes)

    return spec.model_copy(update={"components": tuple(map(read, spec.components))})


def notes_on(
    env: gymnasium.Env, spec: EnvSpec, settings: EnvSettings, first: Any, offers_masks: bool
) -> Iterator[str]:
    """What may surprise the user. `first` is an observation."""
    spaces = dict(leaves(env.observation_space))
    if not settings.observation_keys:
        for path in filter(lambda path: is_text(spaces[path]), spaces):
            yield f"the observation's entry {path[-1]!r} is text, and is left out"
    for component in spec.components:
        if settings.channel_axis == "auto" and _has_doubtful_channels(component):
            yield (
                f"{component.label} has shape {component.shape}, and is read with its channels "
                f"{component.channel_axis}. If that is wrong, set channel_axis"
            )
        space, values = spaces[component.path], component.pick(first)
        if isinstance(space, gymnasium.spaces.Box) and values.size == space.low.size:
            values = values.reshape(space.shape).astype(space.dtype)
            if (outside := (values < space.low) | (values > space.high)).any():
                yield f"{component.label} holds {values[outside][0]:g}, outside its Box. It is used as it is"
    for name in filter(env.has_wrapper_attr, () if offers_masks else _OTHER_NAMES_FOR_MASKS):
        yield f"the env's {name} is not read. To mask actions, give it a method action_masks()"
    layers = list(_layers(env))
    if any(isinstance(layer, NormalizeObservation) for layer in layers):
        yield (
            "NormalizeObservation's statistics are not saved, so evaluation and the trained agent get other "
            "inputs than training. Remove the wrapper and set normalize_observations = true"
        )
    if any(isinstance(layer, NormalizeReward) for layer in layers):
        yield (
            "NormalizeReward's statistics are not saved, so returns are logged in changing units. "
            "Name the env without the wrapper as eval_env"
        )
    if type(env.unwrapped).__module__.startswith("ale_py."):
        yield (
            "this Atari game runs as an ordinary Gymnasium env. For the Atari presets and normalised scores, "
            "name the game alone, such as pong, without env_kwargs"
        )


def _has_doubtful_channels(component: Component) -> bool:
    if component.kind != "image" or not component.channel_axis:
        return False
    first, middle, last = component.shape[-3:]
    if middle in (first, last):
        return first == last
    return (first <= _MOST_USUAL_CHANNELS) == (last <= _MOST_USUAL_CHANNELS)


def _layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)
