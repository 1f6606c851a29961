"""Resolves what the user asked for into a configuration and the code that it names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, OtherRun, must_be_named_again
from bayes_ucbdqn.common.fingerprints import fingerprint, has_a_name
from bayes_ucbdqn.common.plugins import import_object, is_reference, reference_to
from bayes_ucbdqn.common.settings import merge, validate
from bayes_ucbdqn.deep.agents import AGENTS, Agent, find_agent, name_of
from bayes_ucbdqn.deep.assembly import replay_shape
from bayes_ucbdqn.deep.codes import NoveltyKey
from bayes_ucbdqn.deep.devices import fastest_precision
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.networks.torsos import Torso, find_torso
from bayes_ucbdqn.deep.replay import ReplayShape
from bayes_ucbdqn.envs.source import EnvSource
from bayes_ucbdqn.runs import migration
from bayes_ucbdqn.runs.config.presets import (
    FOR_SCREENS,
    fitted_to_length,
    read_preset,
    read_table,
    recipe_tables,
)
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.store.folder import conflicts

DEFAULT_AGENT = "bayes-ucbdqn"
CODE_SETTINGS = ("agent", "torso")  # these may name the user's own code
_CODE_FOR_TRAINING = (*CODE_SETTINGS, "novelty_key", "wrappers", "eval_env")
_SIZES = ("replay_steps", "batch_size", "n_step")
_FLAGS = {"env": "--env ", "agent": "--agent "}  # other settings take --set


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


def new_plan(
    env: EnvSource, given: Mapping[str, Any], probe: Callable[[Config], EnvSpec] | None = None
) -> Plan:
    """Each layer overrides the one before: defaults, the agent's defaults, the preset, `given`.

    `probe` tells the env's observations, on which the recipe depends. Without it they count as vectors.
    """
    is_a_stored_config = migration.is_whole(given, Config.model_fields)
    given = migration.completed(given) if is_a_stored_config else given
    named = {"agent": DEFAULT_AGENT, "preset": env.usual_preset, **_named(given), "env": env.name}
    agent = _agent(named["agent"], given)
    chosen = merge(env.usual_settings, named)

    def resolved(tables: Sequence[str], chosen: Mapping[str, Any]) -> Config:
        preset = read_preset(named["preset"], agent, tables)
        preset = fitted_to_length(preset, chosen, frames_per_step=4 if env.is_atari else 1)
        return validate(Config, merge(agent.defaults, preset, chosen))

    # A draft tells which tables apply. Whether these sizes fit together depends on them.
    draft = resolved((), {key: value for key, value in chosen.items() if key not in _SIZES})
    tables = [*FOR_SCREENS] if env.is_atari else []
    if probe and not env.is_atari and read_table(draft.preset).get("recipe"):
        tables = recipe_tables(probe(draft))
    config = resolved([*tables, "recurrent"] if draft.recurrent else tables, chosen)
    if config.precision == "auto":
        config = config.model_copy(update={"precision": fastest_precision(config.device)})
    if env.is_atari and config.env_kwargs:
        raise InputError("an Atari game takes no env_kwargs; see sticky_actions, noop_max and the like")
    asks_to_stop = "stop_when_solved" in given and config.stop_when_solved and not is_a_stored_config
    if asks_to_stop and env.stop_rule(config) is None:
        raise InputError(
            f"stop_when_solved would do nothing: {env.name} has no rule for when it is solved. "
            "In Python, a callback can stop a run"
        )
    return _for_training(Plan(config, agent, _torso(config, given)), given)


def stored_plan(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Plan:
    """A run's stored settings, with those changes from `given` that cannot affect learning."""
    before = validate(Config, stored)
    resolved = {"precision": stored["precision"]} if given.get("precision") == "auto" else {}
    config = validate(Config, merge(stored, _named(given), resolved))
    old, new = before.to_dict(), config.to_dict()
    if changed := conflicts(old, new):
        changes = "; ".join(f"{key} is {old[key]!r}, not {new[key]!r}" for key in changed)
        raise OtherRun(f"the run has other settings: {changes}")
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
    missing = {key: names[key] for key in keys if key not in given and is_reference(str(names[key]))}
    if missing:
        flags = " ".join(_FLAGS.get(key, f"--set {key}=") + "MODULE:NAME" for key in missing)
        keywords = ", ".join(f"{key}=..." for key in missing)
        raise must_be_named_again(missing, f"{flags}, or {keywords} in Python")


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
