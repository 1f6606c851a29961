"""What Atari and Gymnasium envs look like to the rest of the package."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import RunError

IDLE = -1  # the action for an env whose result will be ignored
UNSEEDED = -1


class EnvFailure(RunError):
    """The env raised, died or returned nonsense. Nothing of that step has reached the agent."""


class Step(NamedTuple):
    """One step of E envs."""

    observations: np.ndarray  # (E, observation_bytes); where an episode ended, its true last observation
    rewards: np.ndarray  # (E,) unclipped
    terminated: np.ndarray  # (E,)
    truncated: np.ndarray  # (E,)
    life_lost: np.ndarray  # (E,)
    successes: Mapping[int, bool] = {}  # by env, where `info` has "is_success"

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


class StopRule(Protocol):
    """An env's verdict on a run, from its training episodes. `str` words it for the user.

    It is not saved: a resumed run shows a new one all its episodes again.
    """

    def extend(self, successes: Iterable[bool]) -> None:
        """Counts further episodes, each by its last `info["is_success"]`."""

    @property
    def is_decided(self) -> bool:
        """Whether more training could not change the verdict."""


class VectorEnv(Protocol):
    """E copies of an env. None resets by itself. Actions count from 0."""

    count: int
    spec: EnvSpec
    render_fps: float
    has_time_limit: bool  # its own or the settings', and not only the default cap
    notes: Sequence[str]  # what a user should know of how the env is read

    def reset(self, which: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Resets the envs in the mask `which`, with a seed or `UNSEEDED` each; returns their observations."""

    def send(self, actions: np.ndarray) -> None:
        """Starts a step, which may run in the background until `recv`."""

    def recv(self) -> Step: ...

    def render(self) -> np.ndarray:
        """The first env's frame, uint8 (height, width, 3)."""

    def close(self) -> None: ...


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**31, size=count)  # the emulator takes 31 bits
