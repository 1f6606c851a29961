"""Makes an env repeatable even if it draws from `numpy.random` or `random`."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from bayes_ucbdqn.envs.observations import layers

# These use only generators of their own. Swapping the global ones takes longer than a step of MinAtar.
_WITHOUT_GLOBAL_DRAWS = (
    "bayes_ucbdqn.",
    "gymnasium.envs.",
    "gymnasium.wrappers.common",
    "minatar.",
    "minigrid.",
)


def may_draw_globally(env: gymnasium.Env) -> bool:
    return not all(type(each).__module__.startswith(_WITHOUT_GLOBAL_DRAWS) for each in layers(env))


class GlobalGenerators:
    """An env's own state of `numpy.random` and `random`, so that its draws follow from its seed alone."""

    def __init__(self, seed: int) -> None:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()

    def __enter__(self) -> None:
        set_bit_generator(self._numpy)
        random.setstate(self._python)

    def __exit__(self, *_: object) -> None:
        self._python = random.getstate()


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """Gives the caller's state back after any number of `GlobalGenerators`."""
    numpy, python = get_bit_generator(), random.getstate()
    try:
        yield
    finally:
        set_bit_generator(numpy)
        random.setstate(python)
