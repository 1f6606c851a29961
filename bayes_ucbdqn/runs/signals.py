"""Turns signals into a request to stop, which the run honours where its state is whole."""

import signal
import sys
import threading
from types import FrameType
from typing import Any, Self

from bayes_ucbdqn.common.errors import CHECK_STOP

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2, signal.SIGHUP)


class Stopped(SystemExit):
    """A signal ended the work. Uncaught, it exits with 128 + the signal's number."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = signal.Signals(number)


def _is_interactive() -> bool:
    return hasattr(sys, "ps1")  # set by Python's prompt, IPython and Jupyter


class StopSignals:
    def __init__(self) -> None:
        self._received: list[int] = []
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may set handlers
            for number in STOP_SIGNALS:
                if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # as `nohup` has it
                    self._previous[number] = signal.signal(number, self._receive)
        self._token = CHECK_STOP.set(self.check)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        CHECK_STOP.reset(self._token)
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)  # None: not set by Python
        if self._received[:1] == [signal.SIGINT] and isinstance(error, Stopped | None) and _is_interactive():
            raise KeyboardInterrupt from None  # the stop button ends a cell, and not the session
        if error is None:
            self.check()  # a signal during the last save still has to end the program

    def check(self) -> None:
        if self._received:
            raise Stopped(self._received[0])

    def _receive(self, number: int, frame: FrameType | None) -> None:
        # Schedulers repeat their signals, so only a person's second Ctrl-C means "do not save".
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.append(number)
