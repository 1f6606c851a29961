"""The trainer whose replay buffer is filled once, from a dataset."""

from collections.abc import Callable, Iterable
from itertools import chain, pairwise
from typing import Any

import numpy as np

from bayes_ucbdqn.deep.part import Experience, Part
from bayes_ucbdqn.deep.replay import FIRST
from bayes_ucbdqn.deep.ring import Ring
from bayes_ucbdqn.deep.scales import RewardScales
from bayes_ucbdqn.deep.trainer import Trainer
from bayes_ucbdqn.offline.dataset import Steps

_FEWEST_EPISODES = 10  # fewer may have one length by chance


class OfflineTrainer(Trainer):
    """Its clock counts updates."""

    @property
    def rings(self) -> dict[str, Ring]:
        """None are saved: the dataset and the seed give the same replay buffer again."""
        return {}

    def step(self) -> list[Any]:
        self.frames += 1
        self.run_due_updates(self.frames)
        return []

    def fill(self, dataset: Iterable[Steps], check_stop: Callable[[], None]) -> None:
        """Stores what an env with the same steps would have. Parts that watch steps make that far slower."""
        watching = any(type(part).observe is not Part.observe for part in self.parts)
        one_by_one = watching or self.parts.prior.places_pseudo_transitions()
        (self.fill_step_by_step if one_by_one else self.fill_in_bulk)(dataset, check_stop)
        # In a large dataset many steps are never drawn. No return may trust an action that was not looked at.
        self.replay.gaps.fill_(np.inf)

    def center_rewards(self) -> None:
        """Takes the mean out of the stored rewards, if that cannot change which policy is best.

        The network gets it back as a constant: what the mean adds to an episode's return.
        """
        if self.settings.recurrent or self.network.has_histograms:
            return  # a memory reads the rewards, and a histogram has its own range
        steps = self.stored_steps()
        rewards, discount = steps["rewards"].astype(float), self.settings.discount
        length = _common_length(steps)
        if length is None or not np.ptp(rewards) or (length == np.inf and discount == 1):
            return
        mean = rewards.mean()
        offset = mean * (length if discount == 1 else (1 - discount**length) / (1 - discount))
        discounts = steps["discounts"].astype(float)
        # Each step pays the part of the constant that its discount takes away.
        steps["rewards"] = rewards - mean + offset * (1 - discounts)
        self.replay.steps.write(0, steps)
        scales = RewardScales(envs=1)
        scales.observe(rewards[:, None] - mean, discounts[:, None])
        self.scales.load_state_dict(scales.state_dict())
        self.network.value_offset.fill_(offset)

    def stored_steps(self) -> np.ndarray:
        """The replay buffer's entries, in the dataset's order."""
        return self.replay.steps.read(0, len(self.replay)).view(self.replay.step_dtype).ravel()

    def fill_step_by_step(self, dataset: Iterable[Steps], check_stop: Callable[[], None]) -> None:
        singles = (
            Steps(*(column[index : index + 1] for column in piece))
            for piece in dataset
            for index in range(len(piece.actions))
        )
        for number, (step, following) in enumerate(pairwise(chain(singles, [None]))):
            assert step is not None
            check_stop()
            if number == 0:
                self.writer.start(step.observations)
            self.writer.add(self._experience(step), observations=(following or step).observations)

    def fill_in_bulk(self, dataset: Iterable[Steps], check_stop: Callable[[], None]) -> None:
        ring, stack = self.replay.observations, self.replay.step_dtype["states"].shape[0]
        age = 0  # the steps of the episode under way
        for piece in dataset:
            check_stop()
            step = self._experience(piece)
            # A truncated episode's last observation follows its step's. So every step leads to index + 1.
            cut = step.truncated & ~step.terminated
            last = piece.next_observations[cut]
            stored = ring.append(np.insert(piece.observations, np.flatnonzero(cut) + 1, last, axis=0))
            numbers = np.arange(len(cut))
            indices = stored[numbers + cut.cumsum() - cut]
            starts = np.maximum.accumulate(np.append(-age, np.where(step.ended, numbers + 1, -age)))
            ages, age = numbers - starts[:-1], len(cut) - starts[-1]

            offsets = np.arange(1 - stack, 2)
            window = np.where(offsets >= -ages[:, None], indices[:, None] + offsets, ring.blank)
            window[step.terminated, -1] = ring.blank
            steps = np.zeros(len(cut), self.replay.step_dtype)
            steps["states"], steps["next_states"] = window[:, :-1], window[:, 1:]
            steps["actions"], steps["rewards"] = step.actions, step.rewards
            steps["discounts"] = discounts = step.discounts(self.settings)
            steps["previous step"] = np.where(ages, 1, FIRST)
            self.scales.observe(step.rewards[:, None], discounts[:, None])
            self.writer.store(steps)

    def _experience(self, steps: Steps) -> Experience:
        columns = {name: column for name, column in steps._asdict().items() if "observations" not in name}
        return Experience.of(self.settings, next_rows=steps.next_observations, **columns)


def step_numbers(steps: np.ndarray, restarts: np.ndarray | bool = False) -> np.ndarray:
    """Each stored step's number in its episode, from 0. It also starts again where `restarts` holds."""
    indices = np.arange(len(steps))
    return indices - np.maximum.accumulate(np.where((steps["previous step"] == FIRST) | restarts, indices, 0))


def _common_length(steps: np.ndarray) -> float | None:
    """After how many steps every episode terminates: infinity if none does, and None if they differ."""
    stops = steps["discounts"] == 0
    if not stops.any():
        return np.inf
    if stops.all():
        return 1
    ages = step_numbers(steps)
    is_common = stops.sum() >= _FEWEST_EPISODES and np.array_equal(stops, ages == ages.max())
    return ages.max().item() + 1 if is_common else None
