"""Resolves what the user asked for into a configuration and the code that it names."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.fingerprints import fingerprint, has_a_name
from bayes_ucbdqn.common.plugins import import_object, is_reference, reference_to
from bayes_ucbdqn.common.settings import merge, validate
from bayes_ucbdqn.deep.agents import AGENTS, Agent, find_agent, name_of
from bayes_ucbdqn.deep.devices import fastest_precision
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.networks.torsos import Torso, find_torso
from bayes_ucbdqn.deep.parts.assembly import replay_shape
from bayes_ucbdqn.deep.priors.own_keys import NoveltyKey
from bayes_ucbdqn.deep.replay.memory import ReplayShape
from bayes_ucbdqn.envs.kwargs import plain
from bayes_ucbdqn.envs.source import EnvSource
from bayes_ucbdqn.runs.config.releases import completed, is_written_out
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.store.folder import FREE_SETTINGS

DEFAULT_AGENT = "bayes-ucbdqn"
CODE_SETTINGS = ("agent", "torso")  # these may name the user's own code
_CODE_FOR_TRAINING = (*CODE_SETTINGS, "novelty_key", "wrappers", "eval_env")
_CODE_FLAGS = {
    "env": "--env MODULE:NAME",
    "agent": "--agent MODULE:NAME",
    "torso": "--set torso=MODULE:NAME",
    "novelty_key": "--set novelty_key=MODULE:NAME",
    "wrappers": "--set wrappers=MODULE:NAME,...",
    "eval_env": "--set eval_env=MODULE:NAME",
}
_SETTINGS_OF_NOVEL = {"novel_count", "novel_max_share", "novel_cells", "novel_levels", "pseudo_weight"}
_PRESETS = files("bayes_ucbdqn.runs.config") / "presets"


@dataclass(frozen=True)
class Plan:
    config: Config
    agent: Agent
    torso: Torso
    novelty_key: NoveltyKey | None = None  # only in a plan for training
    fingerprints: Mapping[str, str] = field(default_factory=dict)  # of code that has no name, by setting

    def network(self, spec: EnvSpec) -> QNetwork:
        return QNetwork(spec, self.config.frame_stack, self.config, self.torso, self.agent.head)

    def replay_shape(self, spec: EnvSpec) -> ReplayShape:
        config = self.config
        return replay_shape(self.agent, config, spec, envs=config.num_envs, frame_stack=config.frame_stack)


def preset_names() -> list[str]:
    return sorted(entry.name.removesuffix(".toml") for entry in _PRESETS.iterdir())


def read_preset(name: str, agent: Agent) -> dict[str, Any]:
    if name not in preset_names():
        raise unknown_name("preset", name, preset_names())
    values = tomllib.loads((_PRESETS / f"{name}.toml").read_text("utf-8"))
    tuning = values.pop("agents", {}).get(agent.tuned_as, {})
    if tuning and agent.defaults is not (usual := AGENTS[agent.tuned_as].defaults):
        # A variant with defaults of its own has decided about these, if only by leaving one out.
        tuning = {key: agent.defaults.get(key, value) for key, value in tuning.items() if key not in usual}
    return values | tuning


def new_plan(env: EnvSource, given: Mapping[str, Any]) -> Plan:
    """Each layer overrides the one before: defaults, the agent's defaults, the preset, `given`."""
    given = completed(given) if is_written_out(given) else given
    named = {"agent": DEFAULT_AGENT, "preset": env.usual_preset, **_named(given)}
    agent = _agent(named["agent"], given)
    preset = read_preset(named["preset"], agent)
    if preset.get("pseudo_targets") == "rare" and given.keys() & _SETTINGS_OF_NOVEL:
        del preset["pseudo_targets"]  # whoever tunes the agent's usual prior means to use it
    config = validate(Config, merge(agent.defaults, preset, env.usual_settings, named, {"env": env.name}))
    if config.precision == "auto":
        config = config.model_copy(update={"precision": fastest_precision(config.device)})
    if env.is_atari and config.env_kwargs:
        raise InputError("an Atari game takes no env_kwargs; see sticky_actions, noop_max and the like")
    return _for_training(Plan(config, agent, _torso(config, given)), given)


def require_a_stop_rule(env: EnvSource, config: Config, given: Mapping[str, Any]) -> None:
    asked = "stop_when_solved" in given and config.stop_when_solved and not is_written_out(given)
    if asked and env.stop_rule(config) is None:
        raise InputError(
            f"stop_when_solved would do nothing: {env.name} has no rule for when it is solved. "
            "In Python, a callback can stop a run"
        )


def stored_plan(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Plan:
    """A run's stored settings, with those changes from `given` that cannot affect learning."""
    stored = completed(stored)
    before = validate(Config, stored)
    resolved = {"precision": stored["precision"]} if given.get("precision") == "auto" else {}
    config = validate(Config, merge(stored, _named(given), resolved))
    old, new = before.to_dict(), config.to_dict()
    conflicts = [key for key in new if key not in FREE_SETTINGS and plain(old[key]) != plain(new[key])]
    if conflicts:
        changes = "; ".join(f"{key} is {old[key]!r}, not {new[key]!r}" for key in conflicts)
        raise InputError(
            f"the run has other settings: {changes}. "
            "For a new run, choose another folder, or overwrite this one"
        )
    plan = plan_with_code(config, given, _CODE_FOR_TRAINING)
    return _for_training(plan, given)


def _for_training(plan: Plan, given: Mapping[str, Any]) -> Plan:
    key = given.get("novelty_key")
    if not callable(key) and (name := plan.config.novelty_key):
        key = import_object(name) if is_reference(name) else None
        if not callable(key):
            raise InputError(f"novelty_key names a function as module:function, and {name} is none")
    objects = {name: given.get(name) for name in _CODE_FOR_TRAINING}
    return replace(plan, novelty_key=key or None, fingerprints=fingerprints_of(objects))


def fingerprints_of(objects: Mapping[str, Any]) -> dict[str, str]:
    def is_nameless(code: Any) -> bool:
        if isinstance(code, list | tuple):
            return any(map(is_nameless, code))
        if isinstance(code, Agent):
            return name_of(code) not in AGENTS
        return callable(code) and not has_a_name(code)

    return {name: fingerprint(code) for name, code in objects.items() if is_nameless(code)}


def plan_with_code(config: Config, given: Mapping[str, Any], needed: Iterable[str] = CODE_SETTINGS) -> Plan:
    """Finds the code for a stored configuration, which by itself never causes an import."""
    _require_named_again(config, given, needed)
    named = config.model_copy(update={k: v for k, v in _named(given).items() if k in CODE_SETTINGS})
    return Plan(config, _agent(named.agent, given), _torso(named, given))


def _require_named_again(config: Config, given: Mapping[str, Any], keys: Iterable[str]) -> None:
    """Refuses a stored configuration whose `keys` name the user's code, unless `given` does too."""
    names = config.to_dict()
    missing = [key for key in keys if key not in given and is_reference(str(names[key]))]
    if missing:
        stored = " and ".join(
            f"its {key} {'are' if key == 'wrappers' else 'is'} your own code ({names[key]})"
            for key in missing
        )
        flags = " ".join(_CODE_FLAGS[key] for key in missing)
        keywords = ", ".join(f"{key}=..." for key in missing)
        raise InputError(
            f"a run folder never imports code, and {stored}. Name it again: {flags}, or {keywords} in Python"
        )


def _named(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with names in place of the objects that Python callers may pass."""
    named = dict(given)
    if isinstance(agent := given.get("agent"), Agent):
        named["agent"] = name_of(agent)
    named |= {key: reference_to(given[key]) for key in ("torso", "novelty_key") if callable(given.get(key))}
    for key in named.keys() & {*CODE_SETTINGS, "preset"}:
        named[key] = str(named[key])
    return named


def _agent(name: str, given: Mapping[str, Any]) -> Agent:
    return given["agent"] if isinstance(given.get("agent"), Agent) else find_agent(name)


def _torso(config: Config, given: Mapping[str, Any]) -> Torso:
    return given["torso"] if callable(given.get("torso")) else find_torso(config)
