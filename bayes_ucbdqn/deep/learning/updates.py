"""Feeds the learner from the replay, on a schedule that is counted in frames."""

from typing import Any

from torch import Tensor

from bayes_ucbdqn.deep.devices import upload
from bayes_ucbdqn.deep.graphs import Graph, eager
from bayes_ucbdqn.deep.learning.diagnostics import Diagnostics
from bayes_ucbdqn.deep.learning.learner import Learner
from bayes_ucbdqn.deep.learning.optimizers import FLUSH_PERIOD, learning_rate_at
from bayes_ucbdqn.deep.replay.memory import Replay
from bayes_ucbdqn.deep.replay.samplers import Sampler
from bayes_ucbdqn.deep.settings import AgentSettings


class Updates:
    """Update u belongs to frame `learning_starts_frames + u · update_period_frames`, however many envs
    produce the frames, and target copies fall between the updates by the same clock.
    """

    def __init__(
        self,
        learner: Learner,
        replay: Replay,
        sampler: Sampler,
        settings: AgentSettings,
        *,
        graph: Graph = eager,
    ) -> None:
        self.count = 0
        self.target_copies = 0
        self.diagnostics = Diagnostics(settings)
        self._learner = learner
        self._replay = replay
        self._settings = settings
        self._sampler = sampler
        self._device = device = learner.online.device
        self._replay_is_on_device = replay.device.type == device.type
        self._update = graph(self.from_slots if self._replay_is_on_device else self.from_fetched)

    def catch_up(self, frames: int) -> None:
        """Runs what is due by `frames`."""
        settings = self._settings
        due = (frames - settings.learning_starts_frames) // settings.update_period_frames
        if settings.learning_rate_end_factor < 1:
            self._learner.optimizer.rate.fill_(learning_rate_at(frames, settings))
        while self.count < due and len(self._replay):
            slots = self._sampler(settings.batch_size)
            # A replay on the host is gathered and sent while the device still runs the previous update.
            inputs = (slots,) if self._replay_is_on_device else self._replay.fetch(slots.cpu())
            self.diagnostics.add(*self._update(*(upload(each, self._device) for each in inputs)))
            self.count += 1
            if self.count % FLUSH_PERIOD == 0:
                self._learner.optimizer.flush()
            copies_due = self.count * settings.update_period_frames // settings.target_period_frames
            if copies_due > self.target_copies:
                self._learner.move_target()
                self.target_copies = copies_due

    def from_slots(self, slots: Tensor) -> tuple[Tensor, ...]:
        return self.from_fetched(*self._replay.fetch(slots))

    def from_fetched(self, *fetched: Tensor) -> tuple[Tensor, ...]:
        batch = self._replay.as_batch(*fetched)
        return *self._learner.update(batch), batch.pseudo, batch.rewards

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "copies": self.target_copies}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.target_copies = state["count"], state["copies"]
