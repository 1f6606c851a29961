"""From the name of an env to running copies of it."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import entry_points
from typing import Any

import gymnasium
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, must_be_named_again, unknown_name
from bayes_ucbdqn.common.plugins import import_extra, import_object, import_user_module, is_reference
from bayes_ucbdqn.envs.atari import AtariEnvs, AtariGame
from bayes_ucbdqn.envs.deep_sea import NumberedDeepSea, Tally, find_sea
from bayes_ucbdqn.envs.games import find_game, playable_games
from bayes_ucbdqn.envs.making import (
    OLD_GYM,
    Borrowed,
    EnvFactory,
    Wrapper,
    find_wrappers,
    is_old_gym,
    make,
    stacked,
    wrapped,
)
from bayes_ucbdqn.envs.observations import require_fit
from bayes_ucbdqn.envs.settings import EnvSettings, name_of
from bayes_ucbdqn.envs.vector_env import StopRule, VectorEnv
from bayes_ucbdqn.envs.workers import GymnasiumEnvs

EnvLike = str | EnvFactory | gymnasium.Env | gymnasium.vector.VectorEnv


@dataclass(frozen=True)
class EnvSource:
    name: str  # as run folders store it; it has a colon if it stands for the user's code
    factory: EnvFactory | None  # None for an Atari game
    usual_preset: str = "classic"
    is_instance: bool = False  # there is one copy, and no way to make another
    gymnasium_id: str | None = None  # for a game that was named like `ale_py:ALE/Pong-v5`
    wrappers: tuple[Wrapper, ...] = ()
    num_envs: int | None = None  # of a vector env that the user passed
    sub_envs: tuple[EnvFactory, ...] = ()  # its functions, which copies use in turn

    @property
    def is_atari(self) -> bool:
        return self.factory is None

    @property
    def usual_settings(self) -> dict[str, Any]:
        """They override the preset."""
        if self.is_instance:
            return {"num_envs": 1, "eval_period_frames": 0}
        return {"num_envs": self.num_envs} if self.num_envs else {}

    def for_run(self, given: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> "EnvSource":
        """With the wrappers that the user names in `given`. `stored` is an existing run's configuration."""
        source = self
        # Only Gymnasium's own Atari env takes arguments, and a run that began on it stays on it.
        if self.gymnasium_id and (given.get("env_kwargs") or self.gymnasium_id == (stored or {}).get("env")):
            source = _named(self.gymnasium_id)
        return replace(source, wrappers=find_wrappers(given.get("wrappers")))

    def vector_env(
        self,
        settings: EnvSettings,
        count: int,
        threads: int = 1,
        render: bool = False,
        stored: EnvSpec | None = None,
        seed: int = 0,
        first: int = 0,
    ) -> VectorEnv:
        """Running copies, numbered from `first`. With a run's `stored` spec they are read as that says.

        `seed` is for what they draw while they are made.
        """
        if self._is_native(settings):
            games = AtariEnvs(self.name, settings, count, threads, render)
            require_fit(stored or games.spec, games.spec)
            return games
        mode = "rgb_array" if render else None
        makers = [partial(self._make, settings, mode, first + number) for number in range(count)]
        return GymnasiumEnvs(makers, settings, seed, stored)

    def probe(
        self, settings: EnvSettings, stored: EnvSpec | None = None, several: bool = True
    ) -> tuple[EnvSpec, Sequence[str]]:
        """The spec for a run, and notes for its user. Refuses an env that the run could not use.

        `several` says that the run needs more than one copy at a time.
        """
        if self.is_instance and several:
            raise InputError(
                "an env instance is one env, which is enough only with num_envs = 1 and "
                "eval_period_frames = 0. For more, pass its class or a function that makes it"
            )
        if self._is_native(settings):
            vector_env = self.vector_env(settings, 1, stored=stored)
        else:
            makers = [partial(self._make, settings, None, number) for number in range(1 + several)]
            vector_env = GymnasiumEnvs(makers, settings, 0, stored, look=True)
        with closing(vector_env):
            notes = list(vector_env.notes)
        if stored and self.is_instance:
            notes.append(
                "env instances of one class cannot be told apart, so this is taken for the run's own"
            )
        return vector_env.spec, notes

    def stop_rule(self, settings: EnvSettings) -> StopRule | None:
        """A new one: Deep Sea's, or what `stop_rule(**env_kwargs)` of the env's class or function returns."""
        if sea := find_sea(self.name, settings.env_kwargs):
            return Tally(sea)
        offer = getattr(self.factory, "stop_rule", None)
        return offer(**settings.env_kwargs) if offer else None

    def single(self, settings: EnvSettings, render_mode: str | None = None) -> gymnasium.Env:
        """One Gymnasium env with the observations that a trained agent expects."""
        return stacked(self._make(settings, render_mode), settings)

    def _is_native(self, settings: EnvSettings) -> bool:
        """Whether the emulator's own vector env can serve."""
        return self.is_atari and not (settings.wrappers or settings.env_processes)

    def _make(self, settings: EnvSettings, render_mode: str | None, number: int = 0) -> gymnasium.Env:
        if self.factory is None:
            return wrapped(AtariGame(self.name, settings, render_mode), self.wrappers, settings)
        if (self.is_instance or self.sub_envs) and settings.env_kwargs:
            raise InputError(
                "an env instance is already made, so it takes no env_kwargs. "
                "In evaluate, env_kwargs={} removes the run's own"
            )
        factory = self.sub_envs[number % len(self.sub_envs)] if self.sub_envs else self.factory
        return make(self.name, factory, self.wrappers, settings, render_mode)


def find_env(env: EnvLike | EnvSource) -> EnvSource:
    """An Atari game, `deep-sea-N`, a Gymnasium id, `module:Id`, `module:function`, a function or an env."""
    if isinstance(env, EnvSource):
        return env
    if not isinstance(env, str):
        return _passed(env)
    if env not in _other_ids() and (game := find_game(env)):  # a user's own Tetris-v0 is not Atari's
        return EnvSource(game, None, "quick", gymnasium_id=env if is_reference(env) else None)
    return _named(env)


def find_stored_env(stored: Mapping[str, Any], key: str) -> EnvSource:
    """A run's `env` or `eval_env`, unless finding it would import code."""
    name = stored[key]
    if is_reference(name) or _registrar(name):
        again = "MODULE:NAME" if is_reference(name) else name
        flag = "--env " if key == "env" else "--set eval_env="
        raise must_be_named_again({key: name}, flag + again)
    return find_env(name)


def find_evaluation_env(given: Mapping[str, Any], stored: Mapping[str, Any]) -> EnvSource:
    """The env that the user names now, or else the run's own."""
    key = "eval_env" if given.get("eval_env", stored.get("eval_env")) else "env"
    env: Any = given.get("eval_env") or given.get("env")
    return (find_stored_env(stored, key) if env is None else find_env(env)).for_run(given, stored)


def _passed(env: Any) -> EnvSource:
    if isinstance(env, gymnasium.Env):
        preset = _preset_for_module(type(env.unwrapped).__module__)
        return EnvSource(name_of(env), lambda **_: Borrowed(env), preset, is_instance=True)
    if isinstance(env, gymnasium.vector.VectorEnv):
        return replace(_like_sub_envs(env), num_envs=env.num_envs)
    if callable(env):
        return EnvSource(name_of(env), env)
    if is_old_gym(env):
        raise InputError(f"cannot use the env {env!r:.60}. {OLD_GYM}")
    raise InputError(
        f"pass an env's name, its class, a function that makes it or a Gymnasium env, not {env!r:.60}"
    )


def _like_sub_envs(vector: gymnasium.vector.VectorEnv) -> EnvSource:
    """Resuming and evaluating need envs of their own, so they are made as the vector env made its."""
    while isinstance(vector, RecordEpisodeStatistics | DictInfoToList):  # they change only `info`
        vector = vector.env
    functions = list(getattr(vector, "env_fns", ()))  # Gymnasium 1.2 may hold a spent generator
    spec = vector.spec
    if vector is not vector.unwrapped or not (functions or (spec and spec.entry_point)):
        raise InputError(
            f"a run makes its own copies of an env, and cannot make those of {type(vector).__name__}. "
            "Pass a function that makes one env, with wrappers for one env"
        )
    if spec:
        own = ("num_envs", "vectorization_mode", "vector_kwargs")
        kwargs = {key: value for key, value in spec.kwargs.items() if key not in own}
        if registered := gymnasium.registry.get(spec.id):
            usual = {"max_episode_steps": registered.max_episode_steps, **registered.kwargs}
            if spec.entry_point == registered.entry_point and repr(usual | kwargs) == repr(usual):
                return find_env(spec.id)
        functions = functions or [partial(gymnasium.make, spec.id, **kwargs)]
    in_use = [env.unwrapped for env in getattr(vector, "envs", ())]

    def new(function: EnvFactory, **_: Any) -> gymnasium.Env:
        if (env := function()).unwrapped in in_use:
            raise ValueError("its functions must return a new env each time that they are called")
        return env

    sub_envs = tuple(partial(new, function) for function in functions)
    preset = _preset_for_module(str(spec and spec.entry_point))
    return EnvSource(name_of(vector), sub_envs[0], preset, sub_envs=sub_envs)


def _named(env: str) -> EnvSource:
    module_name, _, env_id = env.rpartition(":")
    sea = find_sea(env, {})
    if sea and env_id not in gymnasium.registry:
        return EnvSource(env, partial(NumberedDeepSea, **sea._asdict()), "deep-sea")
    if module_name == "minigrid":
        import_extra("minigrid", extra="minigrid")
    module = import_user_module(module_name) if module_name else None
    if registrar := _registrar(env_id):
        import_object(registrar)() if is_reference(registrar) else import_user_module(registrar)
    if spec := gymnasium.registry.get(env_id):
        preset = "deep-sea" if sea else _preset_for_module(str(spec.entry_point))
        return EnvSource(env, partial(gymnasium.make, spec), preset)
    if module and callable(factory := getattr(module, env_id, None)):
        return EnvSource(env, factory)
    if not module and env.startswith(("MiniGrid-", "BabyAI-")):
        raise InputError(f"unknown env {env!r}. Name its module too: minigrid:{env}")
    if module and env_id in getattr(sys.modules.get("gym.envs.registration"), "registry", ()):
        raise InputError(f"cannot use the env {env}. {OLD_GYM}")
    known = [*playable_games(), *_other_ids(), "deep-sea-10"]
    problem = unknown_name("env", env_id.removeprefix("ALE/"), [*known, *(vars(module) if module else ())])
    raise InputError(
        f"{problem} Your own env is named module:Class, module:function or module:Id, as is another package's"
    )


def _registrar(env_id: str) -> str | None:
    """The code that an installed package offers for registering an id like `MinAtar/Breakout-v1`."""
    namespace = env_id.rpartition("/")[0]
    if not namespace or env_id in gymnasium.registry:
        return None
    return next((each.value for each in entry_points(group="gymnasium.envs", name=namespace)), None)


def _preset_for_module(module: str) -> str:
    return "minigrid" if module.startswith("minigrid.") else "classic"


def _other_ids() -> list[str]:
    return [spec.id for spec in gymnasium.registry.values() if "ale_py" not in str(spec.entry_point)]
