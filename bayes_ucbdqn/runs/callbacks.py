"""The hook that calls the user's functions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from torch import Tensor

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.runs.agent import TrainedAgent
from bayes_ucbdqn.runs.loop import Halted, Hook, Kind, Run
from bayes_ucbdqn.runs.seeds import keeping_torch_generators


@dataclass(frozen=True)
class Event:
    """What a callback is told."""

    kind: Kind
    frames: int
    values: dict[str, Any]  # the row of that kind's CSV file
    agent: TrainedAgent = field(repr=False)  # its network is the one in training, and goes on changing
    stop: Callable[[], None] = field(repr=False)  # the run saves, and ends as finished


Callback = Callable[[Event], object]


def as_callbacks(callback: Callback | Sequence[Callback] | None) -> Sequence[Callback]:
    callbacks = callback if isinstance(callback, list | tuple) else [] if callback is None else [callback]
    if not all(map(callable, callbacks)):
        raise InputError(f"callback takes a function of one event, or a list of them, not {callback!r:.60}")
    return cast(Sequence[Callback], callbacks)


@contextmanager
def _kept_in_place(weights: Sequence[tuple[Tensor, Tensor]]) -> Iterator[None]:
    """Graphs and the target's updates hold on to each weight's memory, which `weight.data = …` leaves."""
    try:
        yield
    finally:
        for weight, home in weights:
            if weight.data_ptr() != home.data_ptr():
                weight.data = home.copy_(weight.detach())


class Callbacks(Hook):
    """Events wait until the logs are complete, so that the run can be saved whatever a callback does."""

    def __init__(self, run: Run, callbacks: Sequence[Callback], code: Mapping[str, Any]) -> None:
        self._code = code
        self._run = run
        self._callbacks = callbacks
        self._weights = [(weight, weight.detach()) for weight in run.trainer.network.parameters()]
        self._waiting: list[tuple[Kind, dict[str, Any]]] = []

    def on_event(self, kind: Kind, values: dict[str, Any]) -> None:
        self._waiting.append((kind, values))

    def between_steps(self, is_last: bool) -> None:
        if not self._waiting:
            return
        run, frames = self._run, self._run.trainer.frames
        agent = TrainedAgent(run.trainer.network, run.plan, frames, run.folder.path, self._code)
        events, self._waiting = self._waiting, []
        try:
            with keeping_torch_generators(agent.network.device), _kept_in_place(self._weights):
                for kind, values in events:
                    for callback in self._callbacks:
                        callback(Event(kind, frames, dict(values), agent, self._stop))
        except BaseException as error:
            raise Halted(error) from error

    def _stop(self) -> None:
        self._run.manifest.called_off = self._run.plan.config.frames
