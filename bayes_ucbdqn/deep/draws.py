"""The random numbers that a record gets once, one per head, and keeps for as long as it is stored."""

from collections.abc import Callable

import numpy as np

from bayes_ucbdqn.deep.settings import AgentSettings

Draw = Callable[[np.random.Generator, tuple[int, int], AgentSettings], np.ndarray]


def exponential(rng: np.random.Generator, shape: tuple[int, int], settings: AgentSettings) -> np.ndarray:
    """z ~ Exp(1): the weights of Rubin's Bayesian bootstrap, not normalised."""
    return rng.standard_exponential(shape)


def bernoulli(rng: np.random.Generator, shape: tuple[int, int], settings: AgentSettings) -> np.ndarray:
    return rng.random(shape) < settings.mask_probability


def gaussian(rng: np.random.Generator, shape: tuple[int, int], settings: AgentSettings) -> np.ndarray:
    return rng.normal(0, settings.noise_std, shape)
