"""What is new in an episode."""

import numpy as np

from bayes_ucbdqn.deep.codes import PIXEL_GREYS, hash_groups
from bayes_ucbdqn.deep.host_arrays import HostArrays

_STATE_BITS = 16


class FirstVisits(HostArrays):
    """Keeps a table of fixed size for each env.

    With a clock or a monster, a screen would always be new as a whole. So its tiles are new only if some
    pixel shows a new grey. The other pieces are new if they have not been seen together.
    """

    def __init__(self, is_tile: np.ndarray, pixels: int, envs: int) -> None:
        super().__init__()
        self._is_tile = is_tile
        self._seen = np.zeros((envs, 2**_STATE_BITS + pixels * PIXEL_GREYS), bool)
        self._starts = np.append(0, 2**_STATE_BITS + PIXEL_GREYS * np.arange(pixels))

    def forward(self, codes: np.ndarray, greys: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Which of the codes (E, pieces) that a step led to are new, given its pixels' greys (E, pixels)."""
        state = hash_groups(codes[:, ~self._is_tile], _STATE_BITS)
        places = np.concatenate([state[:, None], greys], axis=1) + self._starts
        places += np.arange(0, self._seen.size, self._seen.shape[1])[:, None]
        is_new = ~self._seen.take(places)
        self._seen.put(places[is_new], True)
        self.forget(ended)
        return np.where(self._is_tile, is_new[:, 1:].any(axis=1, keepdims=True), is_new[:, :1])

    def forget(self, envs: np.ndarray | slice = slice(None)) -> None:
        self._seen[envs] = False
