"""Tells the user's callbacks of a run's start and end, and of its episodes, logs and evaluations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.plugins import import_object, is_reference, reference_to
from bayes_ucbdqn.envs.settings import listed
from bayes_ucbdqn.runs.agent import TrainedAgent
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.seeds import keeping_torch_generators
from bayes_ucbdqn.runs.torch_state import torch_defaults

Kind = Literal["start", "episode", "log", "evaluation", "end"]


@dataclass(frozen=True)
class Event:
    """What a callback is told."""

    kind: Kind
    frames: int
    values: dict[
        str, Any
    ]  # the row of that kind's CSV file; the settings at the start; the outcome at the end
    agent: TrainedAgent = field(repr=False)  # its network is the one in training, and goes on changing
    stop: Callable[[], None] = field(repr=False)  # the run saves, and ends as finished


Callback = Callable[[Event], object]


class CallbackFailed(Exception):
    """Carries a callback's exception, which reaches the caller once the run is saved."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def find_callbacks(named: Any) -> list[Callback]:
    """One function or several, each as itself or as `module:function`."""
    callbacks = []
    for each in names if isinstance(names := listed(named), list | tuple) else [names]:
        callback = import_object(each) if isinstance(each, str) and is_reference(each) else each
        if not callable(callback):
            raise InputError(f"a callback is a function of one event, or module:function, not {each!r:.60}")
        callbacks.append(callback)
    return callbacks


class Callbacks:
    """Queues events until the logs are complete, so that the run can be saved whatever a callback does."""

    def __init__(self, callbacks: Sequence[Callback], agent_at: Callable[[int], TrainedAgent]) -> None:
        self._callbacks = callbacks
        self._agent_at = agent_at
        self._queue: list[tuple[Kind, dict[str, Any]]] = []

    def __len__(self) -> int:
        return len(self._callbacks)

    def queue(self, kind: Kind, values: dict[str, Any]) -> None:
        if self._callbacks:
            self._queue.append((kind, values))

    def call(self, frames: int, stop: Callable[[], None]) -> None:
        """Passes the queued events to each callback."""
        if not self._queue:
            return
        events, self._queue = self._queue, []
        try:
            with self._lending_the_agent(frames) as agent:
                for kind, values in events:
                    for callback in self._callbacks:
                        callback(Event(kind, frames, dict(values), agent, stop))
        except BaseException as error:
            raise CallbackFailed(error) from error

    def announce(self, kind: Kind, frames: int, values: dict[str, Any]) -> None:
        """Tells of the start or the end. Neither `stop` nor an exception changes the run's outcome then."""
        for callback in self._callbacks:
            try:
                with self._lending_the_agent(frames) as agent:
                    callback(Event(kind, frames, dict(values), agent, stop=lambda: None))
            except Exception as error:
                warn(f"the callback {reference_to(callback)} failed on the event {kind!r}: {error!r}")

    @contextmanager
    def _lending_the_agent(self, frames: int) -> Iterator[TrainedAgent]:
        agent = self._agent_at(frames)
        weights = [(weight, weight.detach()) for weight in agent.network.parameters()]
        try:
            with keeping_torch_generators(agent.network.device), torch_defaults():
                yield agent
        finally:
            # Graphs and the target's updates hold on to each weight's memory, which `weight.data = …` leaves.
            for weight, memory in weights:
                if weight.data_ptr() != memory.data_ptr():
                    weight.data = memory.copy_(weight.detach())
