"""The sampler of a recurrent agent, which lays stretches of episodes end to end on a tape."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.deep.devices import upload
from bayes_ucbdqn.deep.networks.memory import NO_ACTION, Tape
from bayes_ucbdqn.deep.part import Setup
from bayes_ucbdqn.deep.replay import Batch
from bayes_ucbdqn.deep.samplers import Sampler

_NONE = -1  # in place of an index


class TapeSampler(Sampler):
    """A stretch has three parts: the steps to learn from, their history, and the n steps of their targets.

    The first two are each at most a quarter of the tape long. Every stored step is as likely to be learnt
    from, whatever followed it. So long episodes count for no more than their steps, and means are unbiased.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._reach = max(1, self.settings.batch_size // 4)
        rows = torch.zeros(self.settings.batch_size, dtype=torch.long)
        stack = setup.replay.step_dtype["states"].shape
        states = torch.zeros(len(rows), *stack, setup.interface.observation_bytes, dtype=torch.uint8)
        for name, blank in Tape(states, rows, rows.float(), rows.bool(), rows)._asdict().items():
            self.register_buffer(name, blank.clone(), persistent=False)

    @property
    def tape(self) -> Tape:
        """The latest. It stays in the same memory, where a graph finds it."""
        return Tape(*map(self.get_buffer, Tape._fields))

    def forward(self, count: int) -> Tensor:
        # For each row: its step, the step before its state, and whether that is the state after the step.
        steps: list[int] = []
        before: list[int] = []
        firsts, afters, learnt = [], [], list[int]()
        for start, length in self._stretches(count):
            if len(steps) >= count:
                break
            history = list(islice(self.setup.replay.earlier(start), self._reach + 1))[::-1]
            previous = history.pop(0) if len(history) > self._reach else _NONE
            ahead = self.setup.replay.later(start, length + self.settings.n_step)
            firsts.append(len(steps))
            learnt += range(len(steps) + len(history), len(steps) + len(history) + min(length, len(ahead)))
            steps += history + ahead
            before += [previous, *history, *ahead[:-1]]
            if len(ahead) < length + self.settings.n_step:  # no step begins at the last state
                afters.append(len(steps))
                steps.append(ahead[-1])
                before.append(ahead[-1])

        rows = np.array(learnt)
        rows = rows[rows < count - self.settings.n_step]
        rows = np.append(rows, self.setup.rng.choice(rows, count - len(rows)))  # the batch has a fixed size
        is_first, is_after = np.zeros((2, len(steps)), bool)
        is_first[firsts] = is_after[afters] = True
        self._fill(*(np.array(each[:count]) for each in (steps, before, is_after, ~is_first)), rows)
        return torch.from_numpy(np.array(steps)[rows])

    def revise(self, batch: Batch) -> Batch:
        return batch._replace(tape=self.tape)

    def _stretches(self, count: int) -> Iterator[tuple[int, int]]:
        """The first step to learn from, and how many at most.

        One step in `reach` begins a stretch of that length. An episode's first steps have fewer before
        them to begin one. A stretch of random length at each episode's start makes up for that exactly.
        """
        replay, rng, reach = self.setup.replay, self.setup.rng, self._reach
        while True:
            slots = rng.permutation(Sampler.forward(self, 2 * count).numpy())
            is_first = replay.distances[slots] <= 0
            chosen = is_first | (rng.random(len(slots)) * reach < 1)
            lengths = np.where(is_first[chosen], rng.integers(reach, size=chosen.sum()) + 1, reach)
            yield from zip(slots[chosen].tolist(), lengths.tolist(), strict=True)

    def _fill(
        self, steps: np.ndarray, before: np.ndarray, after: np.ndarray, follows: np.ndarray, rows: np.ndarray
    ) -> None:
        replay = self.setup.replay
        own, previous, is_after = (upload(torch.from_numpy(x), replay.device) for x in (steps, before, after))
        own, earlier, is_first = replay.columns(own), replay.columns(previous.clamp_min(0)), previous == _NONE
        rewards = earlier["rewards"].view(torch.float32) - earlier["shaping"].view(torch.float32)
        tape = Tape(
            states=replay.observations_at(own["next_states"].where(is_after.unsqueeze(1), own["states"])),
            actions=earlier["actions"][:, 0].masked_fill(is_first, NO_ACTION),
            rewards=rewards[:, 0].masked_fill(is_first, 0),
            follows=torch.from_numpy(follows),
            rows=torch.from_numpy(rows),
        )
        for kept, new in zip(self.tape, tape, strict=True):
            kept.copy_(upload(new, kept.device))
