"""Makes one Gymnasium env from the user's code, with its wrappers and a time limit."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TimeLimit, TransformObservation

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.plugins import import_object, is_reference
from bayes_ucbdqn.envs.observations import chosen, describe, layers
from bayes_ucbdqn.envs.settings import DEFAULT_STEP_CAP, EnvSettings, listed

EnvFactory = Callable[..., gymnasium.Env]
Wrapper = Callable[[gymnasium.Env], gymnasium.Env]

OLD_GYM = (
    "It is written for the old Gym. Port it to Gymnasium, or `pip install shimmy` and wrap it in "
    "shimmy.GymV21CompatibilityV0(env=...), or in GymV26CompatibilityV0 if its step returns five values"
)


class StepCap(TimeLimit):
    """The limit of an env that has none, so that every episode ends."""


class Borrowed(gymnasium.Wrapper):
    """An env instance that the user passed, and will close."""

    def close(self) -> None:
        pass


def find_wrappers(given: Any) -> tuple[Wrapper, ...]:
    entries = listed(given)
    if not isinstance(entries, Sequence):
        raise InputError(f"wrappers takes a list, not {given!r:.60}")
    for entry in entries:
        if not (callable(entry) or (isinstance(entry, str) and is_reference(entry))):
            raise InputError(f"name a wrapper as module:Wrapper, or pass its class, not {entry!r:.60}")
    return tuple(entry if callable(entry) else import_object(entry) for entry in entries)


def make(
    name: str,
    factory: EnvFactory,
    wrappers: Sequence[Wrapper],
    settings: EnvSettings,
    render_mode: str | None,
) -> gymnasium.Env:
    kwargs: dict[str, Any] = dict(settings.env_kwargs)
    if render_mode:
        kwargs["render_mode"] = render_mode
    if settings.max_episode_frames and getattr(factory, "func", None) is gymnasium.make:
        kwargs["max_episode_steps"] = settings.max_episode_frames  # may exceed the registered limit
    env = wrapped(_env_from(f"the env {name}", lambda: factory(**kwargs)), wrappers, settings)
    if not settings.max_episode_frames and any(isinstance(layer, TimeLimit) for layer in layers(env)):
        return env
    limit = settings.max_episode_frames or (env.spec and env.spec.max_episode_steps)
    return TimeLimit(env, limit) if limit else StepCap(env, DEFAULT_STEP_CAP)


def wrapped(env: gymnasium.Env, wrappers: Sequence[Wrapper], settings: EnvSettings) -> gymnasium.Env:
    for name, wrapper in zip(settings.wrappers, wrappers, strict=True):
        env = _env_from(f"the wrapper {name}", wrapper, env)
    return env


def _env_from(what: str, function: Callable[..., Any], *arguments: Any) -> gymnasium.Env:
    try:
        env = function(*arguments)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot make {what}: {type(error).__name__}: {error}") from error
    if is_old_gym(env):
        raise InputError(f"cannot use {what}. {OLD_GYM}")
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{what} returned {type(env).__name__}, not a gymnasium.Env")
    if any(is_old_gym(getattr(env, name, None)) for name in ("observation_space", "action_space")):
        raise InputError(f"{what} has the old Gym's spaces. Take them from gymnasium.spaces")
    return env


def is_old_gym(value: Any) -> bool:
    return any(kind.__module__.startswith("gym.") for kind in type(value).__mro__)


def stacked(env: gymnasium.Env, settings: EnvSettings) -> gymnasium.Env:
    """With observations stacked as training stacks them."""
    if settings.frame_stack == 1:
        return env
    mask_key = describe(env.observation_space, env.action_space, settings).mask_key
    space = chosen(env.observation_space, settings.observation_keys, mask_key)
    if space != env.observation_space:  # not all that is left out can be stacked
        env = TransformObservation(env, lambda observation: _within(space, observation), space)
    stack = FrameStackObservation(env, settings.frame_stack, padding_type="zero")
    stack.padding_value = _blank(space)  # Gymnasium's own zero is clipped into the space
    return stack


def _within(space: spaces.Space, observation: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _within(child, observation[key]) for key, child in space.items()}
    return tuple(map(_within, space, observation)) if isinstance(space, spaces.Tuple) else observation


def _blank(space: spaces.Space) -> Any:
    """The observation that packs to zeros."""
    if isinstance(space, spaces.Dict):
        return {key: _blank(child) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space))
    return np.full(space.shape or (), getattr(space, "start", 0), space.dtype)
