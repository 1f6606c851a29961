"""What a run trains on. The loop and the folder are the same for a live env and for a dataset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any, Protocol

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.plugins import reference_to
from bayes_ucbdqn.deep.trainer import Trainer
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.source import EnvSource, find_env, find_stored_env
from bayes_ucbdqn.envs.vector_env import StopRule
from bayes_ucbdqn.runs.config.plan import Plan, fingerprints_of, new_plan, stored_plan
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import Resources
from bayes_ucbdqn.runs.trainers import online_trainer


class Task(Protocol):
    name: str  # of the default folder
    unit: str  # what the run's clock counts, in messages: "frames" or "updates"

    def plan(self, given: Mapping[str, Any], stored: Mapping[str, Any] | None) -> Plan:
        """`given` is what the user chose, and `stored` the configuration of a run that goes on."""

    def spec(self, plan: Plan, stored: EnvSpec | None) -> EnvSpec:
        """It refuses what does not fit the `stored` one of a run that goes on."""

    def trainer(self, plan: Plan, spec: EnvSpec, resources: Resources) -> AbstractContextManager[Trainer]:
        """The first call that may take long or allocate much. All before it only check."""

    def evaluation_env(self, plan: Plan) -> EnvSource | None:
        """None for a run without evaluations."""

    def stop_rule(self, plan: Plan) -> StopRule | None: ...


class OnlineTask:
    """Learning by acting in an env."""

    unit = "frames"

    def __init__(self, env: EnvSource) -> None:
        self.name = env.name
        self._named = self._env = self._evaluation_env = env
        self._probed: dict[Any, tuple[EnvSpec, Sequence[str]]] = {}

    def plan(self, given: Mapping[str, Any], stored: Mapping[str, Any] | None) -> Plan:
        if data := (stored or given).get("data"):
            raise InputError(
                f"these are the settings of an offline run, on {data}. Resume it with `offline`, "
                "or go on online in another folder with --init-from"
            )
        self._env = env = self._named.for_run(given, stored)
        self.name = env.name
        if stored is None:
            plan = new_plan(env, given, probe=lambda config: self._probe(config, None)[0])
        else:
            plan = stored_plan(stored, {**given, "env": env.name})
        if env.factory and not env.is_instance and env.name == reference_to(env.factory):
            plan = replace(plan, fingerprints={**plan.fingerprints, **fingerprints_of({"env": env.factory})})
        self._evaluation_env = env
        if plan.config.eval_env:
            named = given.get("eval_env")
            other = find_env(named) if named else find_stored_env(plan.config.to_dict(), "eval_env")
            self._evaluation_env = other.for_run(given)
        return plan

    def spec(self, plan: Plan, stored: EnvSpec | None) -> EnvSpec:
        config = plan.config
        spec, notes = self._probe(config, stored)
        if config.eval_env:
            try:
                _, its_notes = self._evaluation_env.probe(config, spec, several=False)
            except InputError as error:
                raise InputError(f"eval_env: {error}") from error
            notes = [*notes, *(f"eval_env: {note}" for note in its_notes if note not in notes)]
        for note in notes:
            warn(note)
        return spec

    @contextmanager
    def trainer(self, plan: Plan, spec: EnvSpec, resources: Resources) -> Iterator[Trainer]:
        vector_env = self._env.vector_env(
            plan.config, plan.config.num_envs, resources.threads, stored=spec, seed=plan.config.seed
        )
        with closing(vector_env):
            yield online_trainer(plan, vector_env, resources)

    def evaluation_env(self, plan: Plan) -> EnvSource | None:
        return self._evaluation_env

    def stop_rule(self, plan: Plan) -> StopRule | None:
        return self._env.stop_rule(plan.config)

    def _probe(self, config: Config, stored: EnvSpec | None) -> tuple[EnvSpec, Sequence[str]]:
        """Only once for the same settings, since an env may be slow to make."""
        several = config.num_envs > 1 or (config.eval_period_frames > 0 and not config.eval_env)
        key = config.model_dump_json(include=set(EnvSettings.model_fields)), stored, several
        if key not in self._probed:
            self._probed[key] = self._env.probe(config, stored, several)
        return self._probed[key]
