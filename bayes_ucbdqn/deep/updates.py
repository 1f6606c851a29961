"""Feeds the learner from the replay buffer, in as few graphs as the work between two updates allows."""

import torch
from torch import Tensor

from bayes_ucbdqn.deep.devices import upload
from bayes_ucbdqn.deep.diagnostics import Diagnostics
from bayes_ucbdqn.deep.equations import action_gaps
from bayes_ucbdqn.deep.graphs import Graph, checked
from bayes_ucbdqn.deep.learner import Learner
from bayes_ucbdqn.deep.part import Setup
from bayes_ucbdqn.deep.replay import Batch, Fetched

_MOST_IN_A_GRAPH = 8
_SMALL_BATCH_BYTES = 2**13  # on a CPU, several larger updates in a graph would only crowd the cache


class Updater:
    def __init__(self, learner: Learner, setup: Setup, graph: Graph | None) -> None:
        self._learner, self._sampler, self._replay = learner, learner.parts.sampler, setup.replay
        self._settings = settings = setup.settings
        self._device = setup.network.device
        self.diagnostics = Diagnostics(settings)
        self.has_the_replay = self._replay.device.type == self._device.type  # on the learner's device
        # If the target moves after every update, that is a part of the graph.
        is_always_due = settings.target_period_frames <= settings.update_period_frames
        self._target_follows = is_always_due and not setup.network.has_own_modules
        self._together = self._updates_in_a_graph(setup) if graph else 1
        update = self.update if self.has_the_replay else self.update_from_the_host
        owners = self, learner, *learner.parts
        self._graphs = {count: checked(update, graph, setup.warn, owners) for count in {1, self._together}}

    def run(self, done: int, due: int) -> None:
        """The updates after number `done` up to `due`, with the target's."""
        while done < due:
            count = self._together if self._is_uninterrupted(done, done + self._together, due) else 1
            self.diagnostics.add(self._on_the_device(count) if self.has_the_replay else self._from_the_host())
            done += count
            self._learner.optimizer.after_step(done)
            if self._target_is_due(done - 1, done):
                self._learner.update_target()

    def update(self, drawn: Tensor) -> tuple[Tensor]:
        """An update for each row that the sampler has drawn. Returns their tables of diagnostics."""
        tables = []
        for row in drawn:
            slots = self._sampler.pick(row)
            table, *gaps = self._learn_from(self._replay.gather(slots))
            if gaps:
                self._replay.gaps[slots] = gaps[0]
            tables.append(table)
        return (torch.stack(tables),)

    def update_from_the_host(self, *fetched: Tensor) -> tuple[Tensor, ...]:
        return self._learn_from(self._replay.as_batch(Fetched(*fetched)))

    def _learn_from(self, batch: Batch) -> tuple[Tensor, ...]:
        """One update. Returns its table of diagnostics, and the action gaps if returns end by them."""
        learner = self._learner
        loss, prediction, batch = learner.update(batch)
        if self._target_follows:
            learner.update_target()
        q, taken = prediction.q.detach(), prediction.taken.detach()
        table = self.diagnostics.table(loss, taken, batch.pseudo, batch.rewards)
        if not self._replay.tolerance:
            return (table,)
        gaps = action_gaps(q=q, taken=taken, illegal=learner.online.illegal(batch.states))
        return table, gaps / learner.online.value_scale

    def _on_the_device(self, count: int) -> Tensor:
        drawn = torch.stack([self._sampler.draw(self._settings.batch_size) for _ in range(count)])
        return self._graphs[count](upload(drawn, self._device))[0]

    def _from_the_host(self) -> Tensor:
        """The host gathers and sends a batch while the device still runs the previous update."""
        slots = self._sampler(self._settings.batch_size).cpu()
        table, *gaps = self._graphs[1](*(upload(each, self._device) for each in self._replay.fetch(slots)))
        if gaps:
            self._replay.gaps[slots] = gaps[0].cpu()
        return table.unsqueeze(0)

    def _updates_in_a_graph(self, setup: Setup) -> int:
        """Those of one step of the envs, where that is possible and pays."""
        settings, spec = self._settings, setup.interface
        pays = (
            self._device.type != "cpu" or settings.batch_size * spec.observation_bytes <= _SMALL_BATCH_BYTES
        )
        if not (pays and self.has_the_replay and self._sampler.can_draw_ahead):
            return 1
        return max(
            1, min(setup.envs * spec.frames_per_step // settings.update_period_frames, _MOST_IN_A_GRAPH)
        )

    def _is_uninterrupted(self, done: int, until: int, due: int) -> bool:
        """Whether these updates are all due, with nothing for the host to do between them."""
        period = self._learner.optimizer.period
        optimizer_waits = (until - 1) // period == done // period
        return until <= due and optimizer_waits and not self._target_is_due(done, until - 1)

    def _target_is_due(self, done: int, until: int) -> bool:
        """Whether the host has to update the target after one of these updates."""
        frames, period = self._settings.update_period_frames, self._settings.target_period_frames
        return not self._target_follows and until * frames // period > done * frames // period
