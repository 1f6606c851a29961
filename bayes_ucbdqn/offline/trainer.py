"""A student whose replay is filled once, from a log."""

from collections.abc import Callable
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.deep.replay.ring import Ring
from bayes_ucbdqn.envs.batch import Episode
from bayes_ucbdqn.offline.dataset import Dataset
from bayes_ucbdqn.offline.filling import fill
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.resources import Resources
from bayes_ucbdqn.runs.student import Student


class LogTrainer(Student):
    def __init__(
        self, plan: Plan, spec: EnvSpec, resources: Resources, log: Dataset, check_stop: Callable[[], None]
    ) -> None:
        super().__init__(plan, spec, resources)
        fill(self, log.read(spec), check_stop)
        if (needed := self.replay.records.written) > len(self.replay):
            raise InputError(
                f"with the agent's pseudo-records, {log.name} does not fit in the replay: "
                f"--set replay_steps={needed + self.config.replay_steps}"
            )

    @property
    def rings(self) -> dict[str, Ring]:
        """None are saved: the log and the seed give the same replay again."""
        return {}

    def start_episodes(self) -> None:
        pass

    def step(self) -> list[Episode]:
        self.frames += 1
        self.updates.catch_up(self.frames)
        return []

    def restore_envs(self, state: dict[str, Any], check_stop: Callable[[], None]) -> bool:
        return True
