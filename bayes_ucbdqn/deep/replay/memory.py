"""The replay: each observation's row once, and records that point to rows."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.deep.devices import CPU
from bayes_ucbdqn.deep.replay.ring import Ring
from bayes_ucbdqn.deep.settings import AgentSettings


class Batch(NamedTuple):
    """N records. `batch._replace(rewards=...)` makes a changed copy."""

    states: Tensor  # uint8 (N, k, observation_bytes)
    next_states: Tensor  # uint8 (N, k, observation_bytes), up to n steps later
    actions: Tensor  # (N, 1)
    rewards: Tensor  # (N, B or 1): the discounted sum over those steps, or the pseudo-target
    discounts: Tensor  # (N, B or 1): the weight of the next state's value
    pseudo: Tensor  # (N, 1): 1 for a pseudo-record
    weights: Tensor  # (N, B or 1): each head's weight on the record in the loss
    slots: Tensor  # (N,): where the records lie in the replay
    fields: Mapping[str, Tensor]  # (N, size) each: what the agent's parts stored


class ReplayShape(NamedTuple):
    """What decides a replay's size, known before any of it is allocated."""

    record: np.dtype  # its states are the slots of their rows
    records: int
    rows: int
    observation_bytes: int

    @classmethod
    def of(
        cls,
        fields: Iterable[tuple[str, int]],
        settings: AgentSettings,
        *,
        envs: int,
        frame_stack: int,
        observation_bytes: int,
    ) -> "ReplayShape":
        """`fields` are the names and sizes of what a record holds besides its transition."""
        record = np.dtype(
            [
                ("states", "<i4", (frame_stack,)),
                ("next_states", "<i4", (frame_stack,)),
                ("actions", "<i4"),
                ("rewards", "<f4"),
                ("discounts", "<f4"),
                ("pseudo", "<f4"),
                *((name, "<f4", (size,)) for name, size in fields),
            ]
        )
        # How far back a new record can point: an env adds two rows on a step that truncates.
        reach = 2 * envs * (frame_stack + settings.n_step)
        return cls(record, settings.replay_steps, settings.replay_steps + reach, observation_bytes)

    @property
    def nbytes(self) -> int:
        return self.rows * self.observation_bytes + self.records * (self.record.itemsize + 8)


class Replay:
    def __init__(self, shape: ReplayShape, device: torch.device = CPU) -> None:
        self.record = shape.record
        self.device = device
        self.observations = Ring(shape.rows, shape.observation_bytes, device)
        self.records = Ring(shape.records, shape.record.itemsize, device)
        # For each record, how many rows had been written before it. This tells when its rows expire.
        self._births = Ring(shape.records, 8, CPU)
        self._birth_of_slot = self._births.rows.numpy().view("<i8").ravel()
        self._first = 0
        names = shape.record.names or ()
        self._frame_stack = shape.record["states"].shape[0]
        self._float_sizes = [shape.record[name].itemsize // 4 for name in names[names.index("rewards") :]]
        self._part_fields = names[names.index("reward_noise") + 1 :]

    def __len__(self) -> int:
        return self.records.written - self._first

    @property
    def rings(self) -> dict[str, Ring]:
        return {"frames": self.observations, "records": self.records, "births": self._births}

    def add(self, records: np.ndarray) -> None:
        """Stores records, and forgets those whose rows the next ones may overwrite."""
        self.records.append(records)
        self._births.append(np.full(len(records), self.observations.written, "<i8"))
        capacity, expired = self.records.capacity, self.observations.written - self.records.capacity
        self._first = max(self._first, self.records.oldest)
        while len(self) and self._birth_of_slot[self._first % capacity] < expired:
            self._first += 1

    def slots(self) -> Tensor:
        """The slots of all records, oldest first."""
        return torch.arange(self._first, self.records.written) % self.records.capacity

    def sample(self, rng: np.random.Generator, count: int, newest: int | None = None) -> Tensor:
        """The slots of records drawn uniformly, from all or from the `newest` so many."""
        first = self._first if newest is None else max(self._first, self.records.written - newest)
        drawn = rng.integers(first, self.records.written, count)
        return torch.from_numpy(drawn % self.records.capacity)

    def gather(self, slots: Tensor) -> Batch:
        """Runs on the replay's device, with static shapes and no read on the host."""
        return self.as_batch(*self.fetch(slots))

    def fetch(self, slots: Tensor) -> tuple[Tensor, ...]:
        """The first half of `gather`: the few tensors that have to travel to the learner's device."""
        words = self.records.rows.index_select(0, slots).view(torch.int32)
        stacks = words[:, : 2 * self._frame_stack].unflatten(1, (2, -1)).transpose(0, 1)
        both = self.observations.rows.index_select(0, stacks.flatten()).unflatten(0, stacks.shape)
        return slots, words, both

    def as_batch(self, slots: Tensor, words: Tensor, both_states: Tensor) -> Batch:
        actions = words[:, 2 * self._frame_stack, None].long()
        floats = words[:, 2 * self._frame_stack + 1 :].view(torch.float32)
        rewards, discounts, pseudo, weights, noise, *fields = floats.split(self._float_sizes, dim=1)
        states, next_states = both_states.unbind()
        return Batch(
            states=states,
            next_states=next_states,
            actions=actions,
            rewards=rewards + noise if noise.shape[1] else rewards,
            discounts=discounts,
            pseudo=pseudo,
            weights=weights if weights.shape[1] else torch.ones_like(rewards),
            slots=slots,
            fields=dict(zip(self._part_fields, fields, strict=True)),
        )

    def state_dict(self) -> dict[str, Any]:
        """All but the rings, which are too large to copy and are saved piece by piece."""
        return {"first": self._first}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._first = state["first"]
