"""What any log looks like to the rest of the package."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.files import digest
from bayes_ucbdqn.envs.settings import EnvSettings


class Steps(NamedTuple):
    """T successive steps of a log."""

    rows: np.ndarray  # (T, observation_bytes)
    next_rows: np.ndarray  # (T, observation_bytes): what each step led to
    actions: np.ndarray  # (T,), counted from 0
    rewards: np.ndarray  # (T,)
    terminated: np.ndarray  # (T,)
    truncated: np.ndarray  # (T,): a time-out, a gap in the log, or its end
    life_lost: np.ndarray  # (T,)


class Log(Protocol):
    """Steps that can be read any number of times, a piece at a time, so that they are never all in memory."""

    name: str
    steps: int

    def describe(self, settings: EnvSettings) -> EnvSpec:
        """The observations and actions, as far as the log alone tells."""

    def read(self, spec: EnvSpec) -> Iterator[Steps]:
        """All steps in order. Raises an `InputError` that names the first bad entry."""


class Survey(NamedTuple):
    """What one reading of a log finds."""

    episodes: int  # each piece between two gaps counts as one
    checksum: str
    lowest_action: int


def survey(log: Log, spec: EnvSpec, check_stop: Callable[[], None]) -> Survey:
    episodes, lowest_action = 0, spec.actions
    checksums = [hashlib.sha256() for _ in Steps._fields]  # apart, so the pieces' size has no effect
    for steps in log.read(spec):
        check_stop()
        episodes += int((steps.terminated | steps.truncated).sum())
        lowest_action = int(steps.actions.min(initial=lowest_action))
        for checksum, column in zip(checksums, steps, strict=True):
            checksum.update(np.ascontiguousarray(column).data)
    return Survey(episodes, digest(*(each.digest() for each in checksums)), lowest_action)
