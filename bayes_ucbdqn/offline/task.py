"""A run that learns from a dataset. Its clock counts updates."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, OtherRun
from bayes_ucbdqn.envs.atari import SCREEN_SHAPE
from bayes_ucbdqn.envs.observations import notes_on_shrinking, require_fit
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.source import EnvLike, EnvSource, find_env
from bayes_ucbdqn.offline.arrays import ArrayDataset
from bayes_ucbdqn.offline.dataset import Dataset, survey
from bayes_ucbdqn.offline.sources import Data, open_dataset
from bayes_ucbdqn.offline.trainer import OfflineTrainer
from bayes_ucbdqn.runs import migration
from bayes_ucbdqn.runs.config.plan import Plan, new_plan, stored_plan
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import Resources
from bayes_ucbdqn.runs.store.folder import Manifest
from bayes_ucbdqn.runs.trainers import new_trainer

DEFAULT_AGENT = "bayes-lcbdqn"
_ONE_UPDATE_A_FRAME = {"num_envs": 1, "update_period_frames": 1, "learning_starts_frames": 0}
_PSEUDO_ROOM = 0.125  # of the dataset's steps; the online agents' priors take less by default


def dataset_of_a_run(manifest: Manifest) -> Dataset:
    """The dataset that an offline run learnt from, if it is still where it was and unchanged."""
    name, _, checksum = manifest.config["data"].rpartition("#")
    try:
        dataset = open_dataset(name)
        if survey(dataset, EnvSpec(**manifest.interface), lambda: None).checksum != checksum:
            raise InputError("it has changed")
    except InputError as error:
        raise InputError(f"name the data, since the run's own ({name}) cannot be used: {error}") from None
    return dataset


def _no_env() -> NoReturn:
    raise InputError("the run has no env")


NO_ENV = EnvSource("", _no_env)

_OF_ONLINE_RUNS = (
    "eval_env",
    "stop_when_solved",
    "novelty_decay_frames",
    "novelty_decay_rewards",
    "retry_actions",
)


class OfflineTask:
    """`env` only evaluates. If there is one, its spaces decide how the dataset is read."""

    unit = "updates"

    def __init__(
        self, data: Data, env: EnvLike | None = None, check_stop: Callable[[], None] = lambda: None
    ) -> None:
        self._data = data
        self._open()
        self.name = self.dataset.name
        self._named = self._env = None if env is None or env == "" else find_env(env)
        self._check_stop = check_stop

    def _open(self, only: Collection[str] = ()) -> None:
        self.dataset = open_dataset(self._data, only)
        self._survey = cache(lambda spec: survey(self.dataset, spec, self._check_stop))
        self._specs: dict[str, EnvSpec] = {}

    def plan(self, given: Mapping[str, Any], stored: Mapping[str, Any] | None) -> Plan:
        given = {key: value for key, value in given.items() if key not in ("env", "data")}
        for key in filter(given.get, _OF_ONLINE_RUNS):
            raise InputError(f"an offline run plays no training episodes, so it takes no {key}")
        self._env = self._named and self._named.for_run(given, stored)
        plan = self._new_plan(given) if stored is None else self._stored_plan(given, stored)
        config = plan.config
        if stored is not None:
            self._require_the_same_data(config)
            return plan
        found = self._survey(self._describe(config))
        room = self.dataset.steps + found.episodes + config.n_step + 1
        if config.pseudo_targets != "none":
            room += int(_PSEUDO_ROOM * room) + 100
        room = max(room, config.replay_steps if "replay_steps" in given else 0)
        derived = {"data": f"{self.name}#{found.checksum}", "replay_steps": room}
        return replace(plan, config=config.model_copy(update=derived))

    def spec(self, plan: Plan, stored: EnvSpec | None) -> EnvSpec:
        found = self._describe(plan.config)
        require_fit(stored or found, found)
        return stored or found

    def trainer(
        self, plan: Plan, spec: EnvSpec, resources: Resources
    ) -> AbstractContextManager[OfflineTrainer]:
        actions_guessed = isinstance(self.dataset, ArrayDataset) and not self._env
        if actions_guessed and self._survey(self._describe(plan.config)).lowest_action:
            warn(
                f"{self.name} never takes action 0, but the agent has it among its "
                f"{spec.actions} actions. If it does not exist, number the dataset's actions from 0"
            )
        if isinstance(self.dataset, ArrayDataset) and self.dataset.has_masks and not spec.masked:
            warn(f"{self.name}: not read: its action masks, since the agent is to act without them")
        trainer = new_trainer(OfflineTrainer, plan, spec, resources)
        trainer.fill(self.dataset.read(spec), self._check_stop)
        if (needed := trainer.replay.steps.written) > len(trainer.replay):
            raise InputError(
                f"with the agent's pseudo-transitions, {self.name} does not fit in the replay buffer: "
                f"--set replay_steps={needed + plan.config.replay_steps}"
            )
        if plan.config.center_rewards:
            trainer.center_rewards()
        return nullcontext(trainer)

    def evaluation_env(self, plan: Plan) -> EnvSource | None:
        return self._env

    def stop_rule(self, plan: Plan) -> None:
        return None

    def _require_the_same_data(self, config: Config) -> None:
        def is_the_same() -> bool:
            return config.data.endswith(f"#{self._survey(self._describe(config)).checksum}")

        if is_the_same():
            return
        with suppress(InputError):
            self._open(only=migration.ARRAYS_READ)
            if is_the_same():
                return
        raise OtherRun(f"the run learnt from {config.data}, and {self.name} holds other data")

    def _new_plan(self, given: Mapping[str, Any]) -> Plan:
        env = self._env or NO_ENV
        usual = {"agent": DEFAULT_AGENT, "preset": "offline-atari" if env.is_atari else "offline"}
        plan = new_plan(env, usual | dict(given))
        for key, value in _ONE_UPDATE_A_FRAME.items():
            if (found := getattr(plan.config, key)) != value:
                raise InputError(
                    f"an offline run counts updates, so {key} must be {value}, not {found}. "
                    "The presets for datasets are offline and offline-atari"
                )
        return plan

    def _stored_plan(self, given: Mapping[str, Any], stored: Mapping[str, Any]) -> Plan:
        if not stored.get("data"):
            raise OtherRun("the folder holds an online run")
        kept = {"env": self._env.name if self._env else "", "replay_steps": stored["replay_steps"]}
        return stored_plan(stored, {**given, **kept})

    def _describe(self, config: Config) -> EnvSpec:
        key = config.model_dump_json(include=set(EnvSettings.model_fields))
        if key not in self._specs:
            if self._env:
                self._specs[key], notes = self._env.probe(config, several=False)
            else:
                self._specs[key] = self.dataset.describe(config).pooled(
                    config.screen_pooling, lambda each: (each.kind, each.shape) == ("image", SCREEN_SHAPE)
                )
                notes = list(notes_on_shrinking(self._specs[key]))
            for note in notes:
                warn(note)
        return self._specs[key]
