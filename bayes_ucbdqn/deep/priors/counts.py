"""How often each piece of an observation has been seen, and how rare that makes a state."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.deep.devices import upload
from bayes_ucbdqn.deep.parts.part import Experience, Setup
from bayes_ucbdqn.deep.priors.codes import BLANK, Coder
from bayes_ucbdqn.deep.priors.own_keys import MOST_KEYS, OwnCoder
from bayes_ucbdqn.deep.replay.memory import Batch
from bayes_ucbdqn.deep.settings import AgentSettings

# Below this share of the usual rarity a state earns nothing, so that merely staying alive pays little.
_FAMILIAR = 0.8
_JUDGED_AFTER = 5_000  # steps
_FEWEST_STATES = 4


class Counts(nn.Module):
    """Counting happens on the host. The buffers are what an update reads, on its own device."""

    table: Tensor
    usual_rarity: Tensor  # the root mean square over all steps

    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__()
        self._name = name
        key, spec = setup.novelty_key, setup.interface
        self._coder = Coder(spec) if key is None else OwnCoder(key, spec)
        self._warn = setup.warn
        self._first_codes: set[str] | None = set()  # None once they have been judged
        self._counts = np.zeros(self._coder.slots, np.float32)
        self._counts[BLANK] = np.inf
        self.register_buffer("table", torch.from_numpy(self._counts), persistent=False)
        self.register_buffer("usual_rarity", torch.ones(()))
        self.steps = self.distinct = 0

    @staticmethod
    def fields(name: str, settings: AgentSettings, spec: EnvSpec) -> dict[str, int]:
        """A record keeps the codes of the states that its first and its last step led to."""
        pieces = MOST_KEYS if settings.novelty_key else Coder.pieces(spec)
        return {name: pieces, f"next_{name}": pieces}

    def observe(self, step: Experience) -> dict[str, np.ndarray]:
        """The values of those fields. An ended game has nothing more to show, so it is never rare."""
        codes = np.where(step.terminated[:, None], BLANK, self.add(step.next_rows))
        return {self._name: codes, f"next_{self._name}": codes}

    def add(self, rows: np.ndarray) -> np.ndarray:
        """Counts the rows (E, observation_bytes), and returns their codes (E, pieces)."""
        codes = self._coder(rows)
        if (codes == BLANK).all():
            return codes
        self.distinct += len(set(codes[self._counts[codes] == 0].tolist()))
        self.steps += len(rows)
        np.add.at(self._counts, codes, np.float32(1))
        if not self.table.is_cpu:  # else it is the same memory
            slots, counts = (
                upload(torch.from_numpy(x), self.table.device) for x in (codes, self._counts[codes])
            )
            self.table[slots] = counts
        # Summed over all steps, each code adds count × 1/count to the squares.
        self.usual_rarity.fill_(math.sqrt(self.distinct / self.steps))
        self._judge(codes)
        return codes

    def rarity(self, codes: Tensor) -> Tensor:
        """√Σ 1/count over the pieces, (N, 1). One rare piece is enough."""
        return self.table[codes.long()].reciprocal_().sum(dim=1, keepdim=True).sqrt_()

    def novelty(self, batch: Batch) -> Tensor:
        """How much rarer than usual each record is, (N, 1). Its two ends stand for all of its steps."""
        first, last = (
            (self.rarity(batch.fields[name]) / self.usual_rarity - _FAMILIAR).relu_()
            for name in (self._name, f"next_{self._name}")
        )
        return (first + last * (batch.discounts[:, :1] > 0)) / 2

    def _judge(self, codes: np.ndarray) -> None:
        if self._first_codes is None:
            return
        self._first_codes.update(each.tobytes().hex() for each in codes)
        if len(self._first_codes) >= _FEWEST_STATES:
            self._first_codes = None
        elif self.steps >= _JUDGED_AFTER:
            self._warn(
                f"the counts have told only {len(self._first_codes)} state(s) apart, so they cannot guide "
                "exploration. Say what counts with novelty_key"
            )
            self._first_codes = None

    def get_extra_state(self) -> Any:
        first_codes = None if self._first_codes is None else sorted(self._first_codes)
        return [self._counts, self.steps, self.distinct, self._coder.state(), first_codes]

    def set_extra_state(self, state: Any) -> None:
        counts, self.steps, self.distinct, coder, first_codes = state
        self._counts[:] = np.asarray(counts)
        self.table.copy_(torch.from_numpy(self._counts))
        self._coder.load_state(coder)
        self._first_codes = None if first_codes is None else set(first_codes)
