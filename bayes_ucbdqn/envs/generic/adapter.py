"""One Gymnasium env, which takes the indices of actions and gives rows."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from bayes_ucbdqn.common.env_spec import MASK_KEY, EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.atari import EMULATOR_SEED, AtariGame
from bayes_ucbdqn.envs.generic.faults import (
    as_flag,
    as_info,
    as_number,
    as_picture,
    blaming_the_env,
    warn_once,
)
from bayes_ucbdqn.envs.generic.reading import notes_on, with_symbols
from bayes_ucbdqn.envs.observations import describe, require_fit
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.vector_env import UNSEEDED, EnvFailure

_MASK_METHOD = "action_masks"


class Reading(NamedTuple):
    spec: EnvSpec
    render_fps: float
    notes: list[str]


class Outcome(NamedTuple):
    row: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool
    success: bool | None


class Adapter:
    """Until `open` it holds no env, so it can be sent to the process that shall make one."""

    env: gymnasium.Env
    spec: EnvSpec

    def __init__(self, make: Callable[[], gymnasium.Env], settings: EnvSettings) -> None:
        self._make = make
        self._settings = settings
        self._is_open = self._watching_for_masks = False

    def open(self) -> tuple[int, int]:
        """Makes the env. Returns what tells it from every other that is open."""
        self.env = env = self._make()
        self._is_open = True
        self._is_atari = isinstance(env.unwrapped, AtariGame)
        self._mask_method = env.get_wrapper_attr(_MASK_METHOD) if env.has_wrapper_attr(_MASK_METHOD) else None
        return os.getpid(), id(env.unwrapped)

    def read(self, stored: EnvSpec | None, look: bool) -> Reading:
        """Settles the interface: a run's stored one, if the env fits it.

        Masks and symbols show only in what the env returns. To `look` at that costs a reset.
        """
        env, notes = self.env, list[str]()
        with blaming_the_env("__init__"):
            spaces = env.observation_space, env.action_space
        found = describe(*spaces, self._settings, masks=stored is None or stored.masked)
        if isinstance(env.unwrapped, AtariGame):
            found = env.unwrapped.timed_and_pooled(found)
        masked = stored is not None and stored.masked
        if look:
            with blaming_the_env("reset"):
                observation, info = self._reset(seed=0)
                found.pack(observation)
                found = with_symbols(found, env, observation)
                masked = found.masked or self._mask(info) is not None
                notes += notes_on(env, stored or found, self._settings, observation, masked)
        found = found.model_copy(update={"masked": masked})
        if stored:
            require_fit(stored, found)
        if stored and masked and not stored.masked:
            notes.append("the run began without action masks, and goes on without them")
        self.spec = (stored or found).model_copy(update={"frames_per_step": found.frames_per_step})
        return Reading(self.spec, env.metadata.get("render_fps") or 30.0, notes)

    def reset(self, seed: int | None) -> np.ndarray:
        with blaming_the_env("reset"):
            observation, info = self._reset(seed)
            self._watching_for_masks = not self.spec.masked and MASK_KEY not in info
            return self._row(observation, info, ended=False)

    def step(self, action: int) -> Outcome:
        with blaming_the_env("step"):
            observation, reward, terminated, truncated, extra = self.env.step(self.spec.env_action(action))
            terminated, truncated = as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
            info = as_info(extra, "step")
            if self._watching_for_masks and MASK_KEY in info:
                warn_once(f"step() gives info[{MASK_KEY!r}] but reset() does not, so it is ignored")
            return Outcome(
                self._row(observation, info, ended=terminated or truncated),
                as_number(reward, "a reward"),
                terminated,
                truncated,
                life_lost=self._is_atari and info.get("life_lost", False),
                success=as_flag(info["is_success"], "is_success") if "is_success" in info else None,
            )

    def render(self) -> np.ndarray:
        try:
            with blaming_the_env("render"):
                picture = self.env.render()
        except EnvFailure as error:
            if isinstance(error.__cause__, gymnasium.error.DependencyNotInstalled | NotImplementedError):
                raise InputError(f"cannot record a video: {error}") from None
            raise
        if picture is None or isinstance(picture, str):
            raise InputError("cannot record a video: the env does not render in the mode 'rgb_array'")
        try:
            return as_picture(picture)
        except ValueError as error:
            raise InputError(f"cannot record a video: {error}") from None

    def close(self) -> None:
        """What was learnt or measured stands, so a failure here is only reported."""
        if not self._is_open:
            return
        self._is_open = False
        try:
            with blaming_the_env("close"):
                self.env.close()
        except EnvFailure as error:
            warn_once(str(error))

    def _reset(self, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        options = {"options": {EMULATOR_SEED: UNSEEDED if seed is None else seed}} if self._is_atari else {}
        observation, info = self.env.reset(seed=seed, **options)
        return observation, as_info(info, "reset")

    def _mask(self, info: Mapping[str, Any]) -> Any:
        mask = info.get(MASK_KEY)
        return self._mask_method() if mask is None and callable(self._mask_method) else mask

    def _row(self, observation: Any, info: Mapping[str, Any], ended: bool) -> np.ndarray:
        spec, mask = self.spec, None
        if spec.masked:
            mask = observation.get(MASK_KEY) if spec.mask_in_observation else self._mask(info)
            if mask is None and not ended:
                raise ValueError("the env gives an action mask in some states, but not in this one")
        rows = spec.pack(observation, mask)
        if len(rows) != 1:
            first = spec.components[0]
            shape = first.pick(observation).shape
            raise ValueError(f"{first.label} has shape {shape}, but its space has {first.shape}")
        if spec.masked and (illegal := rows[0, -spec.actions :]).all():
            if not ended:
                raise ValueError("the action mask leaves no legal action, but the episode has not ended")
            illegal[:] = 0  # the last state of a truncated episode still gets a value
        return rows[0]
