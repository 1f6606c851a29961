"""Lets the rarest pixel of a tile stand for all of them, so that a step stores one code for each piece."""

from typing import Any

import numpy as np
from torch import nn

from bayes_ucbdqn.deep.codes import BLANK

_CODE_BITS = 24


class RarestPixels(nn.Module):
    """It also remembers how often it chose each code, since only those make up the usual rarity."""

    def __init__(self, widths: np.ndarray, code_count: int) -> None:
        super().__init__()
        self._firsts = widths.cumsum() - widths
        self._chosen = np.zeros(code_count, np.float32)

    def forward(self, codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The codes (E, C) as (E, pieces). A piece is blank only if all of its codes are."""
        ranks = np.where(codes == BLANK, 1 << 62, counts.take(codes) << _CODE_BITS | codes)
        rarest = np.minimum.reduceat(ranks, self._firsts, axis=1) % 2**_CODE_BITS
        np.add.at(self._chosen, rarest[rarest != BLANK], 1)
        return rarest

    def squared_rarities(self, counts: np.ndarray) -> float:
        """Summed over all steps so far, by today's counts."""
        codes = np.flatnonzero(self._chosen > 0)  # NumPy is far quicker with booleans
        return float((self._chosen[codes] / counts[codes].clip(1)).sum())

    def forget(self) -> None:
        self._chosen[:] = 0

    def get_extra_state(self) -> list[np.ndarray]:
        codes = np.flatnonzero(self._chosen)
        return [codes, self._chosen[codes]]

    def set_extra_state(self, state: Any) -> None:
        self.forget()
        self._chosen.put(*map(np.asarray, state))
