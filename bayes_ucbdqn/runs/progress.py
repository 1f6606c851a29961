"""Progress on stderr: a bar in a terminal, and plain lines elsewhere."""

import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from statistics import fmean
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from bayes_ucbdqn.common.scores_text import format_score

_BAR_SECONDS, _LINE_SECONDS = 0.5, 10.0  # between two showings
_RECENT_EPISODES = 20
_RATE_WINDOW = 60  # showings over which frames/s is measured


@contextmanager
def _surviving_a_closed_stderr() -> Iterator[None]:
    try:
        yield
    except OSError:  # a closed pipe or terminal must not cost the run, nor its exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def tell(message: str) -> None:
    with _surviving_a_closed_stderr():
        print(message, file=sys.stderr, flush=True)  # rich keeps this above the bar


def warn(message: str) -> None:
    tell(f"warning: {message}")


class Display:
    def __init__(self, quiet: bool = False, unit: str = "frames") -> None:
        self.unit = unit
        self._quiet = quiet
        self._bar: Progress | None = None
        self._scores: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._marks: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW)

    def say(self, message: str) -> None:
        if not self._quiet:
            tell(message)

    def start(self, frames: int, total: int) -> None:
        self._total = total
        self._marks.append((monotonic(), frames))
        # Runs in several threads would draw over each other.
        if sys.stderr.isatty() and threading.current_thread() is threading.main_thread() and not self._quiet:
            columns = BarColumn(bar_width=None), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
            self._task = self._bar.add_task("starting", total=total, completed=frames)
            with _surviving_a_closed_stderr():
                self._bar.start()

    def add_score(self, score: float) -> None:
        self._scores.append(score)

    def show(self, frames: int) -> None:
        now, period = monotonic(), _BAR_SECONDS if self._bar else _LINE_SECONDS
        if now - self._marks[-1][0] < period or frames == self._marks[-1][1]:
            return
        then, frames_then = self._marks[0]
        self._marks.append((now, frames))
        rate = (frames - frames_then) / (now - then)
        left = timedelta(seconds=round(max(0, self._total - frames) / rate))
        recent = f"return {format_score(fmean(self._scores), 1)}  " if self._scores else ""
        text = f"{frames:,}/{self._total:,} {self.unit}  {rate:,.0f} {self.unit}/s  {recent}{left} left"
        if self._bar:
            with _surviving_a_closed_stderr():
                self._bar.update(self._task, completed=frames, description=text, refresh=True)
        else:
            self.say(text)

    def close(self) -> None:
        if self._bar:
            with _surviving_a_closed_stderr():
                self._bar.stop()
