"""Finds the pieces of an observation that the agent cannot control. They look new, and lead nowhere."""

from typing import NamedTuple

import numpy as np

from bayes_ucbdqn.deep.codes import BLANK
from bayes_ucbdqn.deep.host_arrays import HostArrays
from bayes_ucbdqn.deep.part import Experience

_PLACE_BITS = 16
_CODE_BITS = 24  # the bits above are alike in all codes of a piece
_MIXER = 0x5851F42D4C957F2D  # Knuth's multiplier
_FEWEST_GUESSES = 400
_MOST_HITS = 0.65  # a coin is guessed half of the time
_LEAST_GAIN_OVER_NOTHING, _LEAST_GAIN_OVER_THE_CODE = 0.15, 0.1
_FEWEST_TICKS = 200
_TIMED_STEPS = 1_024


class Change(NamedTuple):
    """The codes (E, pieces) of three observations in a row. Those before an episode's start are blank."""

    earlier: np.ndarray
    before: np.ndarray
    after: np.ndarray
    actions: np.ndarray  # (E,), which led to `after`
    times: np.ndarray  # (E,), the episode's steps before that action
    is_new: np.ndarray  # (E,), whether `after` had never been seen as a whole


class Guesses(HostArrays):
    """Guesses that what followed a context the last time will follow it again."""

    def __init__(self) -> None:
        super().__init__()
        self._contexts, self._outcomes = np.zeros((2, 2**_PLACE_BITS), np.int64)

    def forward(self, contexts: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether there was a guess, and whether it hit."""
        places = (_MIXER * contexts >> 64 - _PLACE_BITS) % 2**_PLACE_BITS
        is_known = self._contexts[places] == contexts
        hits = is_known & (self._outcomes[places] == outcomes)
        self._contexts[places], self._outcomes[places] = contexts, outcomes
        return is_known, hits


class Chance(HostArrays):
    """Guesses each moving piece's next code from nothing, from its code, and from all of these: its last two
    codes and the action. It judges only pieces that are hard to guess, in observations that are mostly new.

    `noise` is guessed as well from nothing as from all. For a `wandering` piece, such as a monster, its code
    is enough. A slippery floor looks much the same, so those get a new trial whenever more noise is found.
    """

    def __init__(self, pieces: int) -> None:
        super().__init__()
        self.by_code, self.by_all = Guesses(), Guesses()
        self.noise, self.wandering = np.zeros((2, pieces), bool)
        self._latest = np.full(pieces, BLANK)
        self._tallies, self._before_the_trial = np.zeros((2, 5, pieces), int)

    def forward(self, change: Change) -> None:
        self._tally(change)
        is_judged, gain, _ = self._verdict(self._tallies)
        if np.count_nonzero(found := is_judged & (gain < _LEAST_GAIN_OVER_NOTHING) & ~self.noise):
            self.noise |= found
            self.wandering[:], self._before_the_trial[:] = False, self._tallies
        is_judged, _, gain = self._verdict(self._tallies - self._before_the_trial)
        self.wandering |= is_judged & (gain < _LEAST_GAIN_OVER_THE_CODE)

    def _tally(self, change: Change) -> None:
        envs, pieces = at = np.nonzero((change.earlier != change.before) & (change.earlier != BLANK))
        before, after = change.before[at], change.after[at]
        by_nothing = self._latest[pieces] == after
        self._latest[pieces] = after
        _, by_code = self.by_code(before, after)
        context = (change.actions[envs] << _CODE_BITS | change.earlier[at]) << _CODE_BITS | before
        is_known, by_all = self.by_all(context, after)
        events = np.stack([is_known, change.is_new[envs], by_nothing, by_code, by_all]) & is_known
        kinds, moves = np.nonzero(events)
        np.add.at(self._tallies.reshape(-1), kinds * len(self.noise) + pieces[moves], 1)

    @staticmethod
    def _verdict(tallies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which pieces can be judged, and how much more often the best guess hits than the other two."""
        new, by_nothing, by_code, by_all = tallies[1:] / np.maximum(tallies[0], 1)
        is_judged = (tallies[0] >= _FEWEST_GUESSES) & (new > 0.5) & (by_all < _MOST_HITS)
        return is_judged, by_all - by_nothing, by_all - by_code


class Clocks(HostArrays):
    """Watches for pieces that have changed alike in every episode so far."""

    def __init__(self, pieces: int) -> None:
        super().__init__()
        self._has_departed = np.zeros(pieces, bool)
        self._code_at = np.full((_TIMED_STEPS, pieces), BLANK)
        self._ticks = np.zeros(pieces, int)

    def forward(self, change: Change) -> None:
        if self._has_departed.all():
            return
        envs = np.flatnonzero(change.times < _TIMED_STEPS)
        times, before, after = change.times[envs], change.before[envs], change.after[envs]
        expected = self._code_at[times]
        self._code_at[times] = after
        differs = (expected != after) & (expected != BLANK) | (self._code_at[times] != after)
        self._has_departed |= differs.any(axis=0)
        self._ticks += np.count_nonzero((expected == after) & (before != after) & (before != BLANK), axis=0)

    @property
    def found(self) -> np.ndarray:
        return (self._ticks >= _FEWEST_TICKS) & ~self._has_departed


class Distractions(HostArrays):
    """Tells which codes among the `candidates` go `uncounted`, and which stay `apart` from the whole."""

    def __init__(self, candidates: np.ndarray, envs: int) -> None:
        super().__init__()
        self.uncounted, self.apart = np.zeros((2, len(candidates)), bool)
        self._candidates = np.flatnonzero(candidates)
        self.chance, self.clocks = Chance(len(self._candidates)), Clocks(len(self._candidates))
        self._earlier, self._before = np.full((2, envs, len(self._candidates)), BLANK)
        self._times = np.full(envs, _TIMED_STEPS)  # unknown, since a converted run may be in mid-episode

    def forward(self, codes: np.ndarray, is_new: np.ndarray, step: Experience) -> bool:
        """Takes the codes that a step led to. Returns whether the whole is now made of other pieces."""
        after = codes[:, self._candidates]
        change = Change(self._earlier, self._before, after, step.actions, self._times, is_new)
        self.chance(change)
        self.clocks(change)
        self._earlier, self._before, self._times = self._before, after, self._times + 1
        if np.count_nonzero(step.ended):
            self.forget_episodes(step.ended)
        uncounted = self.chance.noise | self.clocks.found
        apart = uncounted | self.chance.wandering
        has_changed = np.count_nonzero(self.apart[self._candidates] != apart)
        self.uncounted[self._candidates], self.apart[self._candidates] = uncounted, apart
        return bool(has_changed)

    def forget_episodes(self, envs: np.ndarray | slice = slice(None)) -> None:
        self._earlier[envs] = self._before[envs] = BLANK
        self._times[envs] = 0
