"""How often each piece of an observation has been seen, and how novel that makes a transition."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.deep.codes import BLANK, MOST_KEYS, KeyCoder, PieceCoder
from bayes_ucbdqn.deep.devices import upload
from bayes_ucbdqn.deep.distractions import Distractions
from bayes_ucbdqn.deep.part import Experience, Setup
from bayes_ucbdqn.deep.replay import Batch
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.deep.visits import FirstVisits

# Below this share of the usual rarity a state earns nothing, so that merely staying alive pays little.
_FAMILIAR = 0.8


class Counts(nn.Module):
    """A hash table of counts. Counting happens on the host; the buffers are what an update reads."""

    reciprocals: Tensor  # 1 / count for each code, and 0 for the blank one
    usual_rarity: Tensor  # the root mean square over all steps

    def __init__(self, field: str, setup: Setup) -> None:
        super().__init__()
        self._field = field
        key, spec = setup.novelty_key, setup.interface
        self._coder = PieceCoder(spec, setup.settings) if key is None else KeyCoder(key, spec)
        self._counts = np.zeros(self._coder.size, np.int64)
        self.register_buffer("reciprocals", torch.zeros(self._coder.size), persistent=False)
        self.register_buffer("usual_rarity", torch.ones(()))
        self.steps = self.distinct = 0
        candidates, is_tile = self._coder.may_distract, self._coder.is_tile
        self.distractions = Distractions(candidates, setup.envs) if candidates.any() else None
        first_only = setup.settings.first_visits_only
        self.visits = FirstVisits(is_tile, self._coder.pixel_count, setup.envs) if first_only else None
        # First visits alone do not pay for staying alive, unless things move on a screen.
        self._familiar = 0 if first_only and not is_tile.any() else _FAMILIAR

    @staticmethod
    def fields(field: str, settings: AgentSettings, spec: EnvSpec) -> dict[str, int]:
        """A step keeps the codes of the observation that it led to."""
        return {field: MOST_KEYS if settings.novelty_key else PieceCoder.pieces(spec)}

    def observe(self, step: Experience) -> dict[str, np.ndarray]:
        """The value of that field. An ended game has nothing more to show, so it is never rare."""
        codes = self.add(step.next_rows)
        if self.distractions is not None:
            if self.distractions(codes, self._counts.take(codes[:, -1]) == 1, step):
                self._start_afresh()  # or the noise that was counted so far would stay rare for ever
            codes[:, self.distractions.uncounted] = BLANK
        if self.visits is not None:
            codes[~self.visits(codes, self._coder.pixels(step.next_rows), step.ended)] = BLANK
        if np.count_nonzero(step.terminated):
            codes[step.terminated] = BLANK
        return {self._field: codes}

    def abandon_episodes(self) -> None:
        if self.visits is not None:
            self.visits.forget()
        if self.distractions is not None:
            self.distractions.forget_episodes()

    def add(self, observations: np.ndarray) -> np.ndarray:
        """Counts the observations (E, observation_bytes) but for distractions. Returns all their codes."""
        if self.distractions is None:
            codes = counted = self._coder(observations)
        else:
            codes = self._coder(observations, self.distractions.apart)
            counted = codes[:, ~self.distractions.uncounted]
        counted = counted[counted != BLANK]
        if not counted.size:
            return codes
        if np.count_nonzero(before := self._counts.take(counted)) < counted.size:
            self.distinct += len(set(counted[before == 0].tolist()))
        self.steps += len(observations)
        np.add.at(self._counts, counted, 1)
        self._publish(counted)
        # Summed over all steps, each code adds count × 1/count to the squares.
        self.usual_rarity.fill_(math.sqrt(self.distinct / self.steps))
        return codes

    def rarity(self, codes: Tensor) -> Tensor:
        """√Σ 1/count over the pieces, (..., 1). One rare piece is enough."""
        return self.reciprocals.take(codes.long()).sum(dim=-1, keepdim=True).sqrt_()

    def novelty(self, batch: Batch) -> Tensor:
        """How much rarer than usual each transition is, (N, 1). Its two ends stand for all of its steps."""
        codes = torch.stack([batch.fields[self._field], batch.fields[f"next_{self._field}"]])
        first, last = (self.rarity(codes) / self.usual_rarity - self._familiar).relu_()
        return (first + last * (batch.discounts[:, :1] > 0)) / 2

    def get_extra_state(self) -> Any:
        codes = np.flatnonzero(self._counts)
        return [codes, self._counts[codes], self.steps, self._coder.state()]

    def set_extra_state(self, state: Any) -> None:
        codes, counts, self.steps, coder = state
        self._counts[:] = 0
        self._counts[np.asarray(codes)] = np.asarray(counts)
        self.distinct = len(codes)
        self._publish(np.asarray(codes))
        self._coder.load_state(coder)

    def _start_afresh(self) -> None:
        self._counts[:] = self.steps = self.distinct = 0
        self.reciprocals.zero_()

    def _publish(self, codes: np.ndarray) -> None:
        table, counts = self.reciprocals, self._counts.take(codes)
        if table.is_cpu:
            table.numpy()[codes] = 1 / counts
        else:
            places, on_device = upload(torch.from_numpy(np.stack([codes, counts])), table.device)
            table[places] = 1 / on_device
