"""Finds the pieces of an observation that show noise, which is always new and leads nowhere."""

from typing import Any

import numpy as np
from torch import nn

from bayes_ucbdqn.deep.codes import BLANK
from bayes_ucbdqn.deep.part import Experience

_GUESS_BITS = 18
_MIXER = 0x5851F42D4C957F2D  # Knuth's multiplier
_FEWEST_GUESSES = 200
_LEAST_HITS = 0.15  # a slippery floor has three outcomes and passes. Noise over twenty levels does not


class Static(nn.Module):
    """Guesses that a piece changes as it last did, from the same code and under the same action.

    A piece whose changes can hardly ever be guessed is noise. `noisy` holds those, and only grows.
    """

    def __init__(self, candidates: np.ndarray, envs: int) -> None:
        super().__init__()
        self.noisy, self._candidates = np.zeros_like(candidates), candidates
        self._before = np.full((envs, len(candidates)), BLANK)
        self._guesses = np.full(2**_GUESS_BITS, BLANK, np.int32)
        self._tried, self._hits = np.zeros((2, len(candidates)), int)

    def forward(self, codes: np.ndarray, step: Experience) -> bool:
        """Takes the codes (E, pieces) that a step led to. Returns whether it has found more noise."""
        before, self._before = self._before, np.where(step.ended[:, None], BLANK, codes * self._candidates)
        envs, pieces = np.nonzero((before != codes) & (before != BLANK))
        places = (_MIXER * (before[envs, pieces] << 12 | step.actions[envs]) >> 32) % 2**_GUESS_BITS
        guesses, outcomes = self._guesses[places], codes[envs, pieces]
        self._guesses[places] = outcomes
        self._tried += np.bincount(pieces[guesses != BLANK], minlength=len(self.noisy))
        self._hits += np.bincount(pieces[guesses == outcomes], minlength=len(self.noisy))
        found = (self._tried >= _FEWEST_GUESSES) & (self._hits < _LEAST_HITS * self._tried) & ~self.noisy
        self.noisy |= found
        return bool(np.count_nonzero(found))

    def forget_episodes(self) -> None:
        self._before[:] = BLANK

    def get_extra_state(self) -> list[np.ndarray]:
        places = np.flatnonzero(self._guesses)
        return [self.noisy, self._before, self._tried, self._hits, places, self._guesses[places]]

    def set_extra_state(self, state: Any) -> None:
        self._guesses[:] = BLANK
        self.noisy[:], self._before[:], self._tried[:], self._hits[:], places, guesses = map(
            np.asarray, state
        )
        self._guesses[places] = guesses
