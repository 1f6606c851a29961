"""Tells the user's callbacks of episodes, logs and evaluations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.runs.agent import TrainedAgent
from bayes_ucbdqn.runs.seeds import keeping_torch_generators
from bayes_ucbdqn.runs.torch_state import torch_defaults

Kind = Literal["episode", "log", "evaluation"]


@dataclass(frozen=True)
class Event:
    """What a callback is told."""

    kind: Kind
    frames: int
    values: dict[str, Any]  # the row of that kind's CSV file
    agent: TrainedAgent = field(repr=False)  # its network is the one in training, and goes on changing
    stop: Callable[[], None] = field(repr=False)  # the run saves, and ends as finished


Callback = Callable[[Event], object]


class CallbackFailed(Exception):
    """Carries a callback's exception, which reaches the caller once the run is saved."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def as_callbacks(callback: Callback | Sequence[Callback] | None) -> Sequence[Callback]:
    callbacks = callback if isinstance(callback, list | tuple) else [] if callback is None else [callback]
    if not all(map(callable, callbacks)):
        raise InputError(f"callback takes a function of one event, or a list of them, not {callback!r:.60}")
    return cast(Sequence[Callback], callbacks)


class Callbacks:
    """Queues events until the logs are complete, so that the run can be saved whatever a callback does."""

    def __init__(self, callbacks: Sequence[Callback], agent_at: Callable[[int], TrainedAgent]) -> None:
        self._callbacks = callbacks
        self._agent_at = agent_at
        self._queue: list[tuple[Kind, dict[str, Any]]] = []

    def queue(self, kind: Kind, values: dict[str, Any]) -> None:
        if self._callbacks:
            self._queue.append((kind, values))

    def call(self, frames: int, stop: Callable[[], None]) -> None:
        """Passes the queued events to each callback."""
        if not self._queue:
            return
        agent, events, self._queue = self._agent_at(frames), self._queue, []
        weights = [(weight, weight.detach()) for weight in agent.network.parameters()]
        try:
            with keeping_torch_generators(agent.network.device), torch_defaults():
                for kind, values in events:
                    for callback in self._callbacks:
                        callback(Event(kind, frames, dict(values), agent, stop))
        except BaseException as error:
            raise CallbackFailed(error) from error
        finally:
            # Graphs and the target's updates hold on to each weight's memory, which `weight.data = …` leaves.
            for weight, memory in weights:
                if weight.data_ptr() != memory.data_ptr():
                    weight.data = memory.copy_(weight.detach())
