"""A module whose whole state is NumPy arrays that are mostly zeros."""

from typing import Any

import numpy as np
from torch import nn


class HostArrays(nn.Module):
    """A checkpoint gets the nonzero entries of each attribute that is an array."""

    def get_extra_state(self) -> dict[str, list[np.ndarray]]:
        return {name: [np.flatnonzero(each), each[each != 0]] for name, each in self._arrays().items()}

    def set_extra_state(self, state: Any) -> None:
        for name, array in self._arrays().items():
            places, values = map(np.asarray, state[name])
            array[:] = 0
            array.put(places, values)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
