"""Copies of any Gymnasium env that are stepped together, in this process or each in its own."""

import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import CHECK_STOP, InputError, RunError
from bayes_ucbdqn.envs.adapter import Adapter, Outcome
from bayes_ucbdqn.envs.global_generators import keeping_global_generators
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.vector_env import IDLE, UNSEEDED, EnvFailure, Step, draw_seeds

_PATIENCE_SECONDS = 1  # for a step, once the run is told to stop
_CLOSING_SECONDS = 10
# Terminals and schedulers send these to every process of a job. The run needs its envs until it has saved.
_SIGNALS_FOR_THE_RUN = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)
_FOR_A_SECOND_COPY = (
    "That was a second copy of the env. If it can exist only once in a process, set env_processes = true. "
    "If only once on the machine, set num_envs = 1 and eval_period_frames = 0"
)


class GymnasiumEnvs:
    def __init__(
        self,
        makers: Sequence[Callable[[], gymnasium.Env]],
        settings: EnvSettings,
        seed: int,
        stored: EnvSpec | None = None,
        look: bool = False,
    ) -> None:
        """`look` checks what the envs return even though the spec is `stored`."""
        self.count = len(makers)
        self._workers: list[Worker] = []
        self._stepping: list[int] = []
        self._shares_generators = True
        new_worker = ProcessWorker if settings.env_processes else LocalWorker
        seeds = draw_seeds(np.random.default_rng(seed), self.count).tolist()
        with ExitStack() as cleanup:
            for make, own_seed in zip(makers, seeds, strict=True):
                self._workers.append(new_worker(Adapter(make, settings, own_seed)))
                cleanup.callback(self._workers[-1].close)
            first, *others = self._workers
            identities = self._ask([first], "open")
            [reading] = self._ask([first], "read", stored, look or not stored)
            try:
                identities += self._ask(others, "open")
                readings = [reading, *self._ask(others, "read", reading.spec, look)]
            except (InputError, EnvFailure) as error:
                raise InputError(f"{error}. {_FOR_A_SECOND_COPY}") from error
            if len(set(identities)) < self.count:
                raise InputError("the env function must return a new env each time that it is called")
            self._cleanup = cleanup.pop_all()
        self.spec, self.render_fps, self.notes, self.has_time_limit, _ = reading
        self._shares_generators = not settings.env_processes and any(
            each.may_draw_globally for each in readings
        )
        self._idle = Outcome(np.zeros(self.spec.observation_bytes, np.uint8), 0.0, False, False, False, None)

    def reset(self, which: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        workers = [self._workers[index] for index in np.flatnonzero(which)]
        for worker, seed in zip(workers, seeds.tolist(), strict=True):
            worker.call("reset", None if seed == UNSEEDED else seed)
        return np.array(self._results(workers))

    def send(self, actions: np.ndarray) -> None:
        self._stepping = []
        for index, action in enumerate(actions.tolist()):
            if action != IDLE:
                self._workers[index].call("step", action)
                self._stepping.append(index)

    def recv(self) -> Step:
        outcomes = self._results([self._workers[index] for index in self._stepping])
        if len(outcomes) < self.count:
            played = dict(zip(self._stepping, outcomes, strict=True))
            outcomes = [played.get(index, self._idle) for index in range(self.count)]
        *columns, successes = zip(*outcomes, strict=True)
        observations, rewards, terminated, truncated, life_lost = map(np.array, columns)
        told = {index: success for index, success in enumerate(successes) if success is not None}
        return Step(observations, rewards, terminated, truncated, life_lost, told)

    def render(self) -> np.ndarray:
        return self._ask(self._workers[:1], "render")[0]

    def close(self) -> None:
        self._cleanup.close()

    def _ask(self, workers: Sequence["Worker"], method: str, *arguments: Any) -> list[Any]:
        for worker in workers:
            worker.call(method, *arguments)
        return self._results(workers)

    def _results(self, workers: Sequence["Worker"]) -> list[Any]:
        with keeping_global_generators() if self._shares_generators else nullcontext():
            return [worker.result() for worker in workers]


class LocalWorker:
    """Calls an `Adapter` in this process, once the result is asked for."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def call(self, method: str, *arguments: Any) -> None:
        self._method, self._arguments = getattr(self._adapter, method), arguments

    def result(self) -> Any:
        return self._method(*self._arguments)

    def close(self) -> None:
        self._adapter.close()


class ProcessWorker:
    """Calls an `Adapter` in a process of its own, which works in the background until `result`.

    Gymnasium's `AsyncVectorEnv` would also make the env in this process, and cannot be left while it waits.
    """

    def __init__(self, adapter: Adapter) -> None:
        if multiprocessing.current_process().daemon:
            raise InputError(
                "env_processes cannot be used in a worker of multiprocessing.Pool, which may not start "
                "processes. Use concurrent.futures.ProcessPoolExecutor, or set env_processes = false"
            )
        self._pipe, other_end = multiprocessing.Pipe()
        arguments = CloudpickleWrapper(lambda: adapter), other_end, self._pipe  # type: ignore[type-var]
        # No daemon, because a simulator may start processes of its own.
        self._process = multiprocessing.Process(target=_serve, args=arguments, name="Worker", daemon=False)
        self._process.start()
        other_end.close()
        self._is_busy = False

    def call(self, method: str, *arguments: Any) -> None:
        self._is_busy = True
        with suppress(OSError):  # `result` reports a process that has died
            self._pipe.send((method, arguments))

    def result(self) -> Any:
        self._wait(math.inf)
        try:
            value, error = self._pipe.recv()
        except (EOFError, OSError):
            raise self._death() from None
        self._is_busy = False
        if error:
            raise error
        return value

    def close(self) -> None:
        try:
            with suppress(EnvFailure, SystemExit):  # it has died, or hangs while the run is told to stop
                if self._is_busy and self._wait(_CLOSING_SECONDS):
                    with suppress(InputError, EnvFailure):
                        self.result()
                if not self._is_busy:
                    self.call("close")
                    self._process.join(_CLOSING_SECONDS)
        finally:
            self._process.kill()
            self._process.join()
            self._pipe.close()

    def _wait(self, seconds: float) -> bool:
        """Whether an answer came in time. An env that hangs must not keep the run from stopping."""
        deadline = time.monotonic() + seconds
        while not self._pipe.poll(_PATIENCE_SECONDS):
            CHECK_STOP.get()()
            if not self._process.is_alive():  # and a process that it started holds the pipe open
                raise self._death()
            if time.monotonic() > deadline:
                return False
        return True

    def _death(self) -> EnvFailure:
        self._process.join(_CLOSING_SECONDS)
        status = self._process.exitcode
        how = f"was ended by signal {-status}" if status and status < 0 else f"exited with status {status}"
        return EnvFailure(f"the env's process {how}")


Worker = LocalWorker | ProcessWorker


def _serve(get_adapter: Callable[[], Adapter], pipe: Connection, other_end: Connection) -> None:
    """A worker's process. It ends here, whatever threads its env has left."""
    gc.freeze()  # what a fork has inherited is the run's to collect
    other_end.close()
    adapter = get_adapter()
    for number in _SIGNALS_FOR_THE_RUN:
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, not handed on to a simulator's program
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its pool of threads does not survive a fork
        torch.default_generator.manual_seed(adapter.seed)
    threading.Thread(target=_end_with_the_run, daemon=True).start()
    with suppress(EOFError, OSError):  # the run was killed
        while (request := pipe.recv())[0] != "close":
            method, arguments = request
            try:
                pipe.send((getattr(adapter, method)(*arguments), None))
            except (InputError, RunError) as error:
                error.add_note("In the env's process:\n" + "".join(traceback.format_exception(error)))
                pipe.send((None, error))
    try:
        adapter.close()
        for child in multiprocessing.active_children():
            child.terminate()
        sys.stdout.flush()
    finally:
        os._exit(0)


def _end_with_the_run() -> None:
    """An env that is stuck in a step must not outlive a killed run, whose lock it shares."""
    if run := multiprocessing.parent_process():
        run.join()
        time.sleep(1)  # an idle one closes itself
        os._exit(1)
