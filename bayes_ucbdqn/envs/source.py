"""From the name of an env to running copies of it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.plugins import import_extra, import_user_module, is_reference
from bayes_ucbdqn.envs.atari import AtariEnvs, AtariGame
from bayes_ucbdqn.envs.deep_sea import NumberedDeepSea, find_sea
from bayes_ucbdqn.envs.deep_sea.score import Tally
from bayes_ucbdqn.envs.games import find_game, playable_games
from bayes_ucbdqn.envs.generic import GymnasiumEnvs
from bayes_ucbdqn.envs.generic.making import Borrowed, EnvFactory, Wrapper, find_wrappers, make, wrapped
from bayes_ucbdqn.envs.generic.stacks import stacked
from bayes_ucbdqn.envs.observations import require_fit
from bayes_ucbdqn.envs.settings import EnvSettings, name_of
from bayes_ucbdqn.envs.vector_env import StopRule, VectorEnv

EnvLike = str | EnvFactory | gymnasium.Env


@dataclass(frozen=True)
class EnvSource:
    name: str  # as run folders store it; it has a colon if it stands for the user's code
    factory: EnvFactory | None  # None for an Atari game
    usual_preset: str = "classic"
    is_instance: bool = False  # there is one copy, and no way to make another
    gymnasium_id: str | None = None  # for a game that was named like `ale_py:ALE/Pong-v5`
    wrappers: tuple[Wrapper, ...] = ()

    @property
    def is_atari(self) -> bool:
        return self.factory is None

    @property
    def usual_settings(self) -> dict[str, Any]:
        """They override the preset."""
        return {"num_envs": 1, "eval_period_frames": 0} if self.is_instance else {}

    def for_run(self, given: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> "EnvSource":
        """With the wrappers that the user names in `given`. `stored` is an existing run's configuration."""
        source = self
        # Only Gymnasium's own Atari env takes arguments, and older runs under such a name were played on it.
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
    ) -> VectorEnv:
        """Running copies. With a run's `stored` interface they are read as that says, or refused."""
        if self._is_native(settings):
            games = AtariEnvs(self.name, settings, count, threads, render)
            require_fit(stored or games.spec, games.spec)
            return games
        return GymnasiumEnvs(
            partial(self._make, settings, "rgb_array" if render else None), settings, count, stored
        )

    def probe(
        self, settings: EnvSettings, stored: EnvSpec | None = None, several: bool = True
    ) -> tuple[EnvSpec, Sequence[str]]:
        """The interface for a run, and notes for its user. Refuses an env that the run could not use.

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
            vector_env = GymnasiumEnvs(
                partial(self._make, settings, None), settings, 1 + several, stored, look=True
            )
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

    def _make(self, settings: EnvSettings, render_mode: str | None) -> gymnasium.Env:
        if self.factory is None:
            return wrapped(AtariGame(self.name, settings, render_mode), self.wrappers, settings)
        if self.is_instance and settings.env_kwargs:
            raise InputError(
                "an env instance is already made, so it takes no env_kwargs. "
                "In evaluate, env_kwargs={} removes the run's own"
            )
        return make(self.name, self.factory, self.wrappers, settings, render_mode)


def find_env(env: EnvLike | EnvSource) -> EnvSource:
    """An Atari game, `deep-sea-N`, a Gymnasium id, `module:Id`, `module:function`, a function or an env."""
    if isinstance(env, EnvSource):
        return env
    if not isinstance(env, str):
        return _passed(env)
    if env not in _other_ids() and (game := find_game(env)):  # a user's own Tetris-v0 is not Atari's
        return EnvSource(game, None, "standard", gymnasium_id=env if is_reference(env) else None)
    return _named(env)


def find_evaluation_env(given: Mapping[str, Any], stored: Mapping[str, Any]) -> EnvSource:
    """The env that the user names now, or else the run's own, unless that would import code."""
    key = "eval_env" if given.get("eval_env", stored.get("eval_env")) else "env"
    env: Any = given.get("eval_env") or given.get("env")
    if env is None and is_reference(env := stored[key]):
        flag = "--env MODULE:NAME" if key == "env" else "--set eval_env=MODULE:NAME"
        raise InputError(
            f"a run folder never imports code, and its {key} is your own ({env}). Name it again: {flag}"
        )
    return find_env(env).for_run(given, stored)


def _passed(env: Any) -> EnvSource:
    if isinstance(env, gymnasium.Env):
        preset = _preset_for_module(type(env.unwrapped).__module__)
        return EnvSource(name_of(env), lambda **_: Borrowed(env), preset, is_instance=True)
    if callable(env):
        return EnvSource(name_of(env), env)
    hint = ". A run makes its own copies" if hasattr(env, "num_envs") else ""
    raise InputError(
        f"pass an env's name, its class, a function that makes it or one gymnasium.Env, not {env!r:.60}{hint}"
    )


def _named(env: str) -> EnvSource:
    module_name, _, env_id = env.rpartition(":")
    sea = find_sea(env, {})
    if sea and env_id not in gymnasium.registry:
        return EnvSource(env, partial(NumberedDeepSea, **sea._asdict()), "deep-sea")
    if module_name == "minigrid":
        import_extra("minigrid", extra="minigrid")
    module = import_user_module(module_name) if module_name else None
    if spec := gymnasium.registry.get(env_id):
        preset = "deep-sea" if sea else _preset_for_module(str(spec.entry_point))
        return EnvSource(env, partial(gymnasium.make, env_id), preset)
    if module and callable(factory := getattr(module, env_id, None)):
        return EnvSource(env, factory)
    if not module and env.startswith(("MiniGrid-", "BabyAI-")):
        raise InputError(f"unknown env {env!r}. Name its module too: minigrid:{env}")
    known = [*playable_games(), *_other_ids(), "deep-sea-10"]
    problem = unknown_name("env", env_id.removeprefix("ALE/"), [*known, *(vars(module) if module else ())])
    raise InputError(f"{problem} Your own env is named module:Class, module:function or module:Id")


def _preset_for_module(module: str) -> str:
    return "minigrid" if module.startswith("minigrid.") else "classic"


def _other_ids() -> list[str]:
    return [spec.id for spec in gymnasium.registry.values() if "ale_py" not in str(spec.entry_point)]
