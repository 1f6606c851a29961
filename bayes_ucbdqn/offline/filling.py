"""Turns a log into the records that an env with the same steps would have left in the replay."""

from collections.abc import Callable, Iterable
from itertools import chain, pairwise

import numpy as np

from bayes_ucbdqn.deep.parts.part import Part
from bayes_ucbdqn.deep.priors.prior import Prior
from bayes_ucbdqn.offline.dataset import Steps
from bayes_ucbdqn.runs.student import Student

_RECORDS_AT_ONCE = 2**16


def fill(student: Student, log: Iterable[Steps], check_stop: Callable[[], None]) -> None:
    """A part that watches steps has to get them one by one, which is far slower."""
    watching = any(type(part).observe is not Part.observe for part in student.parts)
    placing = type(student.parts.prior).pseudo_records is not Prior.pseudo_records
    (step_by_step if watching or placing else in_bulk)(student, log, check_stop)


def step_by_step(student: Student, log: Iterable[Steps], check_stop: Callable[[], None]) -> None:
    """Plays the log to the recorder, as one env."""
    singles = (
        Steps(*(column[row : row + 1] for column in piece)) for piece in log for row in range(len(piece.rows))
    )
    for number, (step, following) in enumerate(pairwise(chain(singles, [None]))):
        assert step is not None
        check_stop()
        if number == 0:
            student.recorder.start(step.rows)
        student.recorder.add(
            actions=step.actions,
            rewards=step.rewards,
            terminated=step.terminated,
            truncated=step.truncated,
            life_lost=step.life_lost,
            last_rows=step.next_rows,
            rows=(following or step).rows,
        )


def in_bulk(student: Student, log: Iterable[Steps], check_stop: Callable[[], None]) -> None:
    """Stores all observations, and then makes the records from the log's small columns."""
    config, ring, columns = student.config, student.replay.observations, []
    for piece in log:
        check_stop()
        # Each step's row, and behind it the last row of an episode that was cut. So step → slot + 1.
        cut = piece.truncated & ~piece.terminated
        rows = np.insert(piece.rows, np.flatnonzero(cut) + 1, piece.next_rows[cut], axis=0)
        slots = ring.append(rows)[np.arange(len(cut)) + cut.cumsum() - cut]
        stops = piece.terminated | (piece.life_lost & config.life_loss_zeroes_discount)
        columns.append((slots, piece.actions, piece.rewards, stops, piece.terminated, cut))
    slots, actions, rewards, stops, terminated, cut = map(np.concatenate, zip(*columns, strict=True))
    rewards = rewards.clip(-1, 1) if config.clip_rewards else rewards
    ends = np.flatnonzero(terminated | cut)
    first_slots = slots[np.append(0, ends[:-1] + 1)]

    def stacks(newest: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        stacked = newest[:, None] + np.arange(1 - config.frame_stack, 1)
        return np.where(stacked >= first_slots[episodes, None], stacked, ring.blank)

    for start in range(0, len(slots), _RECORDS_AT_ONCE):
        check_stop()
        steps = np.arange(start, min(start + _RECORDS_AT_ONCE, len(slots)))
        episodes = ends.searchsorted(steps)
        last = np.minimum(steps + config.n_step - 1, ends[episodes])
        records = np.zeros(len(steps), student.replay.record)
        records["states"] = stacks(slots[steps], episodes)
        records["next_states"] = stacks(slots[last] + 1, episodes)
        records["next_states"][terminated[last], -1] = ring.blank
        records["actions"], records["discounts"] = actions[steps], 1
        for ahead in range(config.n_step):
            step, counts = np.minimum(steps + ahead, last), steps + ahead <= last
            records["rewards"] += records["discounts"] * rewards[step] * counts
            records["discounts"] *= np.where(counts, np.where(stops[step], 0, config.discount), 1)
        student.recorder.store(records)
