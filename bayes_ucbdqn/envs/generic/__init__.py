"""Any Gymnasium env, in copies that are stepped together."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.generic.adapter import Adapter
from bayes_ucbdqn.envs.generic.copies import Copy, LocalCopy, ProcessCopy
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.vector_env import IDLE, UNSEEDED, EnvFailure, Step


class GymnasiumEnvs:
    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        settings: EnvSettings,
        count: int,
        stored: EnvSpec | None = None,
        look: bool = False,
    ) -> None:
        """`look` checks what the envs return even though the interface is `stored`."""
        self.count = count
        self._copies: list[Copy] = []
        self._stepping: list[int] = []
        with ExitStack() as cleanup:
            for _ in range(count):
                self._copies.append(
                    (ProcessCopy if settings.env_processes else LocalCopy)(Adapter(make, settings))
                )
                cleanup.callback(self._copies[-1].close)
            first, *others = self._copies
            identities = _ask([first], "open")
            [(self.spec, self.render_fps, self.notes)] = _ask([first], "read", stored, look or not stored)
            try:
                identities += _ask(others, "open")
                _ask(others, "read", self.spec, look)
            except (InputError, EnvFailure) as error:
                raise InputError(f"{error}. {_remedy(settings)}") from error
            if len(set(identities)) < count:
                raise InputError("the env function must return a new env each time that it is called")
            self._cleanup = cleanup.pop_all()
        self._observation_bytes = self.spec.observation_bytes

    def reset(self, which: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        copies = [self._copies[index] for index in np.flatnonzero(which)]
        for copy, seed in zip(copies, seeds.tolist(), strict=True):
            copy.call("reset", None if seed == UNSEEDED else seed)
        return np.array([copy.result() for copy in copies])

    def send(self, actions: np.ndarray) -> None:
        self._stepping = []
        for index, action in enumerate(actions.tolist()):
            if action != IDLE:
                self._copies[index].call("step", action)
                self._stepping.append(index)

    def recv(self) -> Step:
        rows = np.zeros((self.count, self._observation_bytes), np.uint8)
        rewards = np.zeros(self.count)
        terminated, truncated, life_lost = np.zeros((3, self.count), bool)
        successes = {}
        for i in self._stepping:
            rows[i], rewards[i], terminated[i], truncated[i], life_lost[i], success = self._copies[i].result()
            if success is not None:
                successes[i] = success
        return Step(rows, rewards, terminated, truncated, life_lost, successes)

    def render(self) -> np.ndarray:
        return _ask(self._copies[:1], "render")[0]

    def close(self) -> None:
        self._cleanup.close()


def _ask(copies: list[Copy], method: str, *arguments: Any) -> list[Any]:
    for copy in copies:
        copy.call(method, *arguments)
    return [copy.result() for copy in copies]


def _remedy(settings: EnvSettings) -> str:
    apart = "If it can exist only once in a process, set env_processes = true. " * (
        not settings.env_processes
    )
    alone = "If it can exist only once on the machine, set num_envs = 1 and eval_period_frames = 0"
    return f"That was a second copy of the env, and the first one works.\n{apart}{alone}"
