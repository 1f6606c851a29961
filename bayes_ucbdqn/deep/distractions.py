"""Finds the pieces of an observation that the agent cannot control. They look new, and lead nowhere."""

from typing import Any, NamedTuple

import numpy as np
from torch import nn

from bayes_ucbdqn.deep.codes import BLANK
from bayes_ucbdqn.deep.part import Experience

_PLACE_BITS = 16
_MIXER = 0x5851F42D4C957F2D  # Knuth's multiplier
_FEWEST_GUESSES = 400
_MOST_HITS = 0.65  # a coin is guessed half of the time
_LEAST_GAIN = 0.1
_FEWEST_TICKS = 200
_SCRIPT_STEPS = 1_024


class Change(NamedTuple):
    """The codes (E, pieces) of three observations in a row. Those before an episode's start are blank."""

    earlier: np.ndarray
    before: np.ndarray
    after: np.ndarray
    actions: np.ndarray  # (E,), which led to `after`
    times: np.ndarray  # (E,), the episode's steps before that action
    is_new: np.ndarray  # (E,), whether `after` had never been seen as a whole


class Tables(nn.Module):
    """Its state is its arrays, which are mostly zeros."""

    def get_extra_state(self) -> dict[str, list[np.ndarray]]:
        return {name: [np.flatnonzero(each), each[each != 0]] for name, each in self._arrays().items()}

    def set_extra_state(self, state: Any) -> None:
        for name, array in self._arrays().items():
            array[:] = 0
            array.put(*map(np.asarray, state[name]))

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}


class Guesses(Tables):
    """Guesses that what followed a context the last time will follow it again."""

    def __init__(self) -> None:
        super().__init__()
        self._contexts, self._outcomes = np.zeros((2, 2**_PLACE_BITS), np.int64)

    def forward(self, contexts: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether there was a guess, and whether it hit."""
        places = (_MIXER * contexts >> 32) % 2**_PLACE_BITS
        is_known = self._contexts[places] == contexts
        hits = is_known & (self._outcomes[places] == outcomes)
        self._contexts[places], self._outcomes[places] = contexts, outcomes
        return is_known, hits


class RandomPieces(Tables):
    """Pieces whose next code, once they move, is hard to guess, and no easier with the action and their past.

    A slippery floor or a slow drift looks like that too. So a piece is noise only if most of the observations
    in which it moves are new as a whole.
    """

    def __init__(self, pieces: int) -> None:
        super().__init__()
        self.blind, self.informed = Guesses(), Guesses()
        self._found = np.zeros(pieces, bool)
        self._tallies = np.zeros((4, pieces), int)

    def forward(self, change: Change) -> np.ndarray:
        envs, pieces = at = np.nonzero((change.earlier != change.before) & (change.earlier != BLANK))
        before, after = change.before[at], change.after[at]
        _, blind_hits = self.blind(before, after)
        history = change.earlier[at] << 24 | before
        is_known, hits = self.informed(history << 12 | change.actions[envs], after)
        for tally, counts in zip(self._tallies, (True, hits, blind_hits, change.is_new[envs]), strict=True):
            np.add.at(tally, pieces[is_known & counts], 1)
        tried, informed, blind, new = self._tallies
        is_random = (informed < _MOST_HITS * tried) & (informed - blind < _LEAST_GAIN * tried)
        self._found |= (tried >= _FEWEST_GUESSES) & is_random & (2 * new > tried)
        return self._found


class Clocks(Tables):
    """Pieces that have changed alike in every episode so far. One that departs from that counts again."""

    def __init__(self, pieces: int) -> None:
        super().__init__()
        self._has_departed = np.zeros(pieces, bool)
        self._script = np.full((_SCRIPT_STEPS, pieces), BLANK)
        self._changes = np.zeros(pieces, int)

    def forward(self, change: Change) -> np.ndarray:
        if self._has_departed.all():
            return ~self._has_departed
        envs = np.flatnonzero(change.times < _SCRIPT_STEPS)
        times, before, after = change.times[envs], change.before[envs], change.after[envs]
        expected = self._script[times]
        self._script[times] = after
        self._has_departed |= ((expected != after) & (expected != BLANK)).any(axis=0)
        self._changes += np.count_nonzero((expected == after) & (before != after) & (before != BLANK), axis=0)
        return (self._changes >= _FEWEST_TICKS) & ~self._has_departed


class Distractions(Tables):
    """`found` holds the pieces that are noise or clocks, among the `candidates`."""

    def __init__(self, candidates: np.ndarray, envs: int) -> None:
        super().__init__()
        self.found, self._candidates = np.zeros_like(candidates), np.flatnonzero(candidates)
        self.tests = nn.ModuleList(test(len(self._candidates)) for test in (RandomPieces, Clocks))
        self._earlier, self._before = np.full((2, envs, len(self._candidates)), BLANK)
        self._times = np.zeros(envs, int)

    def forward(self, codes: np.ndarray, is_new: np.ndarray, step: Experience) -> bool:
        """Takes the codes (E, pieces) that a step led to. Returns whether `found` has changed."""
        after = codes[:, self._candidates]
        change = Change(self._earlier, self._before, after, step.actions, self._times, is_new)
        found = np.logical_or.reduce([test(change) for test in self.tests])
        self._earlier, self._before, self._times = self._before, after, self._times + 1
        if np.count_nonzero(step.ended):
            self.forget_episodes(step.ended)
        has_changed = np.count_nonzero(self.found[self._candidates] != found)
        self.found[self._candidates] = found
        return bool(has_changed)

    def forget_episodes(self, envs: np.ndarray | slice = slice(None)) -> None:
        self._earlier[envs] = self._before[envs] = BLANK
        self._times[envs] = 0
