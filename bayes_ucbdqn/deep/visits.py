"""What is new in an episode."""

import numpy as np

from bayes_ucbdqn.deep.codes import hash_groups
from bayes_ucbdqn.deep.host_arrays import HostArrays

_STATE_BITS = 16


class FirstVisits(HostArrays):
    """Keeps a table of fixed size for each env.

    A screen with a clock or a monster would always be new as a whole, so each of its pixels is judged alone.
    The other codes are new together or not at all.
    """

    def __init__(self, is_pixel: np.ndarray, code_count: int, envs: int) -> None:
        super().__init__()
        self._is_pixel = is_pixel
        self._seen = np.zeros((envs, 2**_STATE_BITS + code_count * is_pixel.any()), bool)

    def forward(self, codes: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Which of the codes (E, codes) that a step led to are new."""
        state = hash_groups(codes[:, ~self._is_pixel], _STATE_BITS)
        places = np.where(self._is_pixel, 2**_STATE_BITS + codes, state[:, None])
        places += np.arange(0, self._seen.size, self._seen.shape[1])[:, None]
        is_new = ~self._seen.take(places)
        self._seen.put(places[is_new], True)
        self.forget(ended)
        return is_new

    def forget(self, envs: np.ndarray | slice = slice(None)) -> None:
        self._seen[envs] = False
