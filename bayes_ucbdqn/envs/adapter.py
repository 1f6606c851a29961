"""One Gymnasium env that takes the indices of actions and gives packed observations."""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from bayes_ucbdqn.common.env_spec import MASK_KEY, EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.atari import EMULATOR_SEED, AtariGame
from bayes_ucbdqn.envs.faults import blaming_the_env, warn_once
from bayes_ucbdqn.envs.global_generators import GlobalGenerators, may_draw_globally
from bayes_ucbdqn.envs.making import StepCap
from bayes_ucbdqn.envs.masks import MaskFinder
from bayes_ucbdqn.envs.observations import describe, notes_on, require_fit, with_symbols
from bayes_ucbdqn.envs.results import as_flag, as_frame, as_info, as_number
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.vector_env import UNSEEDED, EnvFailure

_SHORT_VECTOR = 128
_IN_STEP = blaming_the_env("step")


class Reading(NamedTuple):
    spec: EnvSpec
    render_fps: float
    notes: list[str]
    has_time_limit: bool
    may_draw_globally: bool


class Outcome(NamedTuple):
    observation: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool
    success: bool | None


class Adapter:
    """Until `open` it holds no env, so it can be sent to the process that shall make one."""

    env: gymnasium.Env
    spec: EnvSpec

    def __init__(self, make: Callable[[], gymnasium.Env], settings: EnvSettings, seed: int) -> None:
        """`seed` is for what the env draws while it is made."""
        self.seed = seed
        self._make = make
        self._settings = settings
        self._generators: GlobalGenerators | nullcontext = GlobalGenerators(seed)
        self._is_open = self._watching_for_masks = False

    def open(self) -> tuple[int, int]:
        """Makes the env. Returns what tells it from every other that is open."""
        with self._generators:
            self.env = env = self._make()
        self._is_open = True
        self._is_atari = isinstance(env.unwrapped, AtariGame)
        self._may_draw = may_draw_globally(env)
        if not self._may_draw:
            self._generators = nullcontext()
        return os.getpid(), id(env.unwrapped)

    def read(self, stored: EnvSpec | None, look: bool) -> Reading:
        """Settles the spec: a run's stored one, if the env fits it.

        Masks and symbols show only in what the env returns. To `look` at that costs a reset.
        """
        env, settings, notes = self.env, self._settings, list[str]()
        with blaming_the_env("__init__"):
            spaces = env.observation_space, env.action_space
        found = describe(*spaces, settings, masks=stored is None or stored.mask_in_observation)
        self._masks = MaskFinder(env, found, settings.mask_key)
        masked = stored is not None and stored.masked
        if look:
            self._seed_generators(0)
            with blaming_the_env("reset"), self._generators:
                observation, info = self._reset(seed=0)
                offered = self._masks.find(info) is not None
                if offered and not stored and found.mask_key == "mask" != settings.mask_key:
                    found = describe(*spaces, settings, masks=False)  # that entry is something else
                found.pack(observation)
                found = with_symbols(found, env, observation)
                masked = found.masked or offered
                notes += notes_on(env, stored or found, settings)
                for name, _ in () if masked else self._masks.offers(info):
                    notes.append(
                        f"the env's {name} is no mask over its {found.actions} actions, and is not read"
                    )
        if isinstance(env.unwrapped, AtariGame):
            found = env.unwrapped.timed_and_pooled(found)
        found = found.model_copy(update={"masked": masked})
        if stored:
            require_fit(stored, found)
        if stored and masked and not stored.masked:
            notes.append("the run began without action masks, and goes on without them")
        self.spec = (stored or found).model_copy(update={"frames_per_step": found.frames_per_step})
        self._env_action = (
            self.spec.env_action if self.spec.action_product else self.spec.first_action.__add__
        )
        self._plain_layouts = _plain_layouts(self.spec)
        fps = env.metadata.get("render_fps") or 30.0
        return Reading(self.spec, fps, notes, not isinstance(env, StepCap), self._may_draw)

    def reset(self, seed: int | None) -> np.ndarray:
        if seed is not None:
            self._seed_generators(seed)
        with blaming_the_env("reset"), self._generators:
            observation, info = self._reset(seed)
            self._watching_for_masks = not self.spec.masked and MASK_KEY not in info
            return self._pack(observation, info, ended=False)

    def step(self, action: int) -> Outcome:
        with _IN_STEP, self._generators:
            observation, reward, terminated, truncated, extra = self.env.step(self._env_action(action))
            terminated, truncated = as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
            info = as_info(extra, "step")
            if self._watching_for_masks and MASK_KEY in info:
                warn_once(f"step() gives info[{MASK_KEY!r}] but reset() does not, so it is ignored")
            return Outcome(
                self._pack(observation, info, terminated or truncated),
                as_number(reward, "a reward"),
                terminated,
                truncated,
                self._is_atari and bool(info.get("life_lost", False)),
                as_flag(info["is_success"], "is_success") if "is_success" in info else None,
            )

    def render(self) -> np.ndarray:
        try:
            with blaming_the_env("render"):
                return as_frame(self.env.render())
        except EnvFailure as error:
            raise InputError(f"cannot record a video in the render mode 'rgb_array': {error}") from error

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

    def _seed_generators(self, seed: int) -> None:
        if self._may_draw:
            self._generators = GlobalGenerators(seed)

    def _pack(self, observation: Any, info: Mapping[str, Any], ended: bool) -> np.ndarray:
        is_plain = (
            type(observation) is np.ndarray and (observation.shape, observation.dtype) in self._plain_layouts
        )
        if is_plain and (observation.itemsize == 1 or math.isfinite(sum(observation.tolist()))):
            return np.frombuffer(observation.tobytes(), np.uint8)  # the general checks outlast a small env
        spec, mask = self.spec, None
        if spec.masked:
            mask = observation.get(spec.mask_key) if spec.mask_in_observation else self._masks.find(info)
            if mask is None and not ended:
                raise ValueError("the env gives an action mask in some states, but not in this one")
        packed = spec.pack(observation, mask)
        if len(packed) != 1:
            first = spec.components[0]
            shape = first.pick(observation).shape
            raise ValueError(f"{first.label} has shape {shape}, but its space has {first.shape}")
        if spec.masked and (illegal := packed[0, -spec.actions :]).all():
            if not ended:
                raise ValueError("the action mask leaves no legal action, but the episode has not ended")
            illegal[:] = 0  # the last state of a truncated episode still gets a value
        return packed[0]


def _plain_layouts(spec: EnvSpec) -> list[tuple[tuple[int, ...], np.dtype]]:
    """The shapes and dtypes of an observation that is stored as it is: bytes, or a short row of float32."""
    first, *others = spec.components
    if others or spec.masked or first.path or first.pooling > 1 or first.kind not in ("vector", "image"):
        return []
    if first.dtype == "uint8":
        return [(first.shape, np.dtype(each)) for each in (np.uint8, np.bool_)]
    is_short_row = len(first.shape) == 1 and first.shape[0] <= _SHORT_VECTOR
    return [(first.shape, np.dtype(np.float32))] if is_short_row else []
