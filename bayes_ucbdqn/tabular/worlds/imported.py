"""Worlds that come from outside: Gymnasium's toy-text envs, and `.npz` files."""

import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from pydantic import Field

from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.tabular.model.mdp import MDP, check_dense_shapes
from bayes_ucbdqn.tabular.worlds.builtin import Size, World

_HORIZON_WITHOUT_TIME_LIMIT = 100
_ARRAYS = ("transitions", "rewards", "horizon", "start", "terminal")


class ToyText(World):
    """An env that publishes its table `P`. Termination leads to one more state, which absorbs and pays 0."""

    source: str
    horizon: Size | None = None
    env: dict[str, Any] = Field(default_factory=dict)  # arguments of `gymnasium.make`

    def build(self) -> MDP:
        try:
            with warnings.catch_warnings(action="ignore"):  # of an old version, which the error names too
                env = gymnasium.make(self.source, **self.env)
        except Exception as error:
            reason = str(error).partition(" was raised from the environment creator")[0]
            raise InputError(f"cannot make {self.source}: {type(error).__name__}: {reason}") from error
        env.close()
        table, start = (getattr(env.unwrapped, name, None) for name in ("P", "initial_state_distrib"))
        if table is None or start is None:
            raise InputError(f"{self.source} is not tabular: it has no `P` and `initial_state_distrib`")
        if getattr(env.unwrapped, "fickle_passenger", False):
            raise InputError("Taxi's table leaves out the fickle passenger, so regret would not be exact")

        end, actions = len(table), len(table[0])
        pairs = list(np.ndindex(end, actions))
        shape = end + 1, actions, max(len(table[state][action]) for state, action in pairs)
        successors, probabilities, rewards = np.zeros((3, *shape))
        successors[end], probabilities[end, :, 0] = end, 1
        for state, action in pairs:
            for k, (probability, successor, reward, terminated) in enumerate(table[state][action]):
                at = state, action, k
                successors[at] = end if terminated else successor
                probabilities[at], rewards[at] = probability, reward
        time_limit = env.spec.max_episode_steps if env.spec else None
        horizon = self.horizon or time_limit or _HORIZON_WITHOUT_TIME_LIMIT
        return MDP(successors, probabilities, rewards, horizon, np.append(start, 0))


class NpzFile(World):
    """The arguments of `MDP.from_dense` as arrays, and optionally `terminal`: (S,) booleans."""

    source: str
    horizon: Size | None = None

    def build(self) -> MDP:
        try:
            arrays = _read(self.source)
            if "terminal" in arrays:
                _absorb(arrays["transitions"], arrays["rewards"], arrays.pop("terminal"))
            return MDP.from_dense(**arrays | ({"horizon": self.horizon} if self.horizon else {}))
        except InputError as error:
            raise InputError(f"{self.source}: {error}") from None


def _read(path: str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (OSError, zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"not a valid .npz file of numbers: {error}") from error
    if unknown := arrays.keys() - _ARRAYS:
        raise unknown_name("array", min(unknown), _ARRAYS)
    if missing := {"transitions", "rewards"} - arrays.keys():
        raise InputError(f"the array {min(missing)!r} is missing")
    return arrays


def _absorb(transitions: np.ndarray, rewards: np.ndarray, terminal: np.ndarray) -> None:
    """Makes the terminal states absorb and pay 0, whatever their rows held."""
    check_dense_shapes(transitions, rewards)
    states = transitions.shape[-1]
    if terminal.dtype != bool or terminal.shape != (states,):
        raise InputError(f"terminal must be {states} booleans, one for each state")
    transitions[..., terminal, :, :] = np.eye(states, dtype=bool)[terminal, None]
    rewards[..., terminal, :] = 0
