"""Lets the rarest pixel of a tile stand for all of them, so that a step stores one code for each piece."""

import numpy as np

from bayes_ucbdqn.deep.codes import BLANK
from bayes_ucbdqn.deep.host_arrays import HostArrays

_CODE_BITS = 30  # this leaves 32 for the count


class RarestPixels(HostArrays):
    """It also remembers how often it chose each code, since only those make up the usual rarity."""

    def __init__(self, codes_per_piece: np.ndarray, code_count: int) -> None:
        super().__init__()
        self._starts = codes_per_piece.cumsum() - codes_per_piece
        self._chosen = np.zeros(code_count, np.float32)

    def forward(self, codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """One of the codes for each piece, (E, pieces). A piece is blank only if all of its codes are."""
        ranks = np.where(codes == BLANK, 1 << 62, counts.take(codes) << _CODE_BITS | codes)
        rarest = np.minimum.reduceat(ranks, self._starts, axis=1) % 2**_CODE_BITS
        np.add.at(self._chosen, rarest[rarest != BLANK], 1)
        return rarest

    def squared_rarities(self, counts: np.ndarray) -> float:
        """Summed over all steps so far, by today's counts."""
        codes = np.flatnonzero(self._chosen > 0)  # NumPy is far quicker with booleans
        return float((self._chosen[codes] / counts[codes].clip(1)).sum())

    def forget(self) -> None:
        self._chosen[:] = 0
