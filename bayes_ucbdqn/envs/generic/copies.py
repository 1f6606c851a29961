"""A copy of an env, in this process or in one of its own."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import gymnasium
from gymnasium.vector import AsyncVectorEnv

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.envs.generic.adapter import Adapter
from bayes_ucbdqn.envs.vector_env import EnvFailure

_CLOSING_SECONDS = 10
# Terminals and schedulers send these to every process of a job. The run needs its envs until it has saved.
_SIGNALS_FOR_THE_RUN = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)


class Copy(Protocol):
    def call(self, method: str, *arguments: Any) -> None:
        """Starts a method of the copy's `Adapter`, which may run in the background until `result`."""

    def result(self) -> Any: ...

    def close(self) -> None: ...


class LocalCopy:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def call(self, method: str, *arguments: Any) -> None:
        self._method, self._arguments = getattr(self._adapter, method), arguments

    def result(self) -> Any:
        return self._method(*self._arguments)

    def close(self) -> None:
        self._adapter.close()


class ProcessCopy:
    """Each copy has a vector env to itself, so that it can be stepped and reset without the others."""

    def __init__(self, adapter: Adapter) -> None:
        # No daemon, because a simulator may start processes of its own.
        self._vector = AsyncVectorEnv([partial(_Host, adapter)], shared_memory=False, daemon=False)
        [self._process] = self._vector.processes
        self._is_busy = False
        self.call("settle")
        self.result()

    def call(self, method: str, *arguments: Any) -> None:
        self._is_busy = True
        with suppress(OSError):  # `result` reports a process that has died
            self._vector.call_async("serve", method, arguments)

    def result(self, timeout: float | None = None) -> Any:
        try:
            [(value, error)] = self._vector.call_wait(timeout)
        except (EOFError, OSError, gymnasium.error.NoAsyncCallError):
            raise EnvFailure(f"the env's process {self._fate()}") from None
        self._is_busy = False
        if error:
            raise error
        return value

    def close(self) -> None:
        try:
            with suppress(multiprocessing.TimeoutError, EnvFailure):  # it hangs, or has died
                if self._is_busy:
                    with suppress(InputError, EnvFailure):
                        self.result(_CLOSING_SECONDS)
                if not self._is_busy:
                    self.call("close")
                    self.result(_CLOSING_SECONDS)
                    self._vector.close()
        finally:
            self._process.kill()
            self._process.join()
            self._vector.closed = True  # or it would try again when it is collected

    def _fate(self) -> str:
        self._process.join(_CLOSING_SECONDS)
        status = self._process.exitcode
        if status is None:
            return "no longer answers"
        if status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"


class _Host(gymnasium.Env):
    """Stands in for the env, which Gymnasium would otherwise make in the run's process too."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)
    _is_in_worker = False

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def serve(self, method: str, arguments: tuple[Any, ...]) -> tuple[Any, Exception | None]:
        """Errors are returned, since Gymnasium would print their traceback and end the process."""
        function: Callable[..., Any] = self._settle if method == "settle" else getattr(self._adapter, method)
        try:
            return function(*arguments), None
        except (InputError, RunError) as error:
            error.add_note("In the env's process:\n" + "".join(traceback.format_exception(error)))
            return None, error

    def close(self) -> None:
        """A worker ends here, whatever threads its env has left, and quietly even if the run was killed."""
        if self._is_in_worker:
            try:
                self._adapter.close()
                for child in multiprocessing.active_children():
                    child.terminate()
                sys.stdout.flush()
            finally:
                os._exit(0)

    def _settle(self) -> None:
        self._is_in_worker = True
        gc.freeze()  # what a fork has inherited is the run's to collect
        for number in _SIGNALS_FOR_THE_RUN:
            signal.signal(number, lambda *_: None)  # unlike SIG_IGN, not handed on to a simulator's program
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # its pool of threads does not survive a fork
        threading.Thread(target=self._end_with_the_run, daemon=True).start()

    def _end_with_the_run(self) -> None:
        """An env that is stuck in a step must not outlive a killed run, whose lock it shares."""
        if run := multiprocessing.parent_process():
            run.join()
            time.sleep(1)  # an idle one closes itself
            os._exit(1)
