"""Deep Sea (Osband et al.), with bsuite's dynamics and its rule for when a sea is solved."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from bayes_ucbdqn.common.errors import InputError

DEFAULT_MAPPING_SEED = 42
MAX_SIZE = 1000
MOST_EPISODES = 10_000
SCORED_SIZES = range(10, 51, 2)
_COST_OF_ALL_MOVES = 0.01


class Sea(NamedTuple):
    size: int
    stochastic: bool

    @property
    def name(self) -> str:
        return f"deep-sea-{'stochastic-' * self.stochastic}{self.size}"


_REGISTERED = {"bayes_ucbdqn/DeepSea-v0": Sea(10, False), "bayes_ucbdqn/DeepSeaStochastic-v0": Sea(10, True)}


def find_sea(env: str, env_kwargs: Mapping[str, Any]) -> Sea | None:
    """The Deep Sea that `env` names, if any: `deep-sea-N`, `deep-sea-stochastic-N` or a Gymnasium id."""
    match = re.fullmatch(r"deep-sea(-stochastic)?-(\d+)", env)
    sea = Sea(int(match[2]), bool(match[1])) if match else _REGISTERED.get(env.removeprefix(f"{__name__}:"))
    return sea and sea._replace(**{key: env_kwargs[key] for key in Sea._fields if key in env_kwargs})


class Move(NamedTuple):
    """What an action does in a cell. The diver sinks one row whatever happens."""

    column: int  # the next column, unless the move fails and the column stays
    failure_probability: float
    mean_reward: float
    noisy: bool  # N(0, 1) is added to the reward
    bad: bool  # it leaves the only path to the treasure


class DeepSeaRules:
    """An N × N grid, entered at the top left. Only going right N times in a row finds the treasure."""

    def __init__(self, size: int, stochastic: bool = False, mapping_seed: int = DEFAULT_MAPPING_SEED) -> None:
        if not 1 <= size <= MAX_SIZE:
            raise InputError(f"Deep Sea's size must lie between 1 and {MAX_SIZE}, not {size}")
        if not 0 <= mapping_seed < 2**32:
            raise InputError(f"Deep Sea's mapping_seed must lie in [0, 2**32), not {mapping_seed}")
        self.size = size
        self.stochastic = stochastic
        # The legacy generator, so that a seed gives the same grid as in bsuite.
        self.right_action = np.random.RandomState(mapping_seed).binomial(1, 0.5, (size, size))

    def move(self, row: int, column: int, action: int) -> Move:
        last = self.size - 1
        noisy = self.stochastic and row == last and column in (0, last)
        if action != self.right_action[row, column]:
            return Move(max(column - 1, 0), 0.0, 0.0, noisy, bad=row == column)
        reward = float(column == last) - _COST_OF_ALL_MOVES / self.size
        failure_probability = 1 / self.size if self.stochastic else 0.0
        return Move(min(column + 1, last), failure_probability, reward, noisy, bad=False)


class DeepSea(gymnasium.Env):
    """Observations are one-hot, (N, N) float32, and all zero after the N-th step, which terminates.

    `info["is_success"]` turns false once the episode chooses left on the diagonal: bsuite's bad episode.
    """

    def __init__(self, size: int, stochastic: bool = False, mapping_seed: int = DEFAULT_MAPPING_SEED) -> None:
        self.rules = DeepSeaRules(size, stochastic, mapping_seed)
        self.observation_space = gymnasium.spaces.Box(0, 1, (size, size), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)
        self._row = self._column = 0
        self._bad_episode = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        self._bad_episode = False
        return self._observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        move = self.rules.move(self._row, self._column, action)
        reward = move.mean_reward + (self.np_random.standard_normal() if move.noisy else 0.0)
        if not move.failure_probability or self.np_random.random() > move.failure_probability:
            self._column = move.column
        self._row += 1
        self._bad_episode |= move.bad
        terminated = self._row == self.rules.size
        return self._observation(), reward, terminated, False, {"is_success": not self._bad_episode}

    def _observation(self) -> Any:
        grid = np.zeros((self.rules.size, self.rules.size), np.float32)
        if self._row < self.rules.size:
            grid[self._row, self._column] = 1
        return grid


class NumberedDeepSea(DeepSea):
    """Observes the number of the cell, row · N + column, and N² at the end.

    A network sees the same one-hot code, but the replay stores 4 bytes for it and not 4 N².
    """

    def __init__(self, size: int, stochastic: bool = False, mapping_seed: int = DEFAULT_MAPPING_SEED) -> None:
        super().__init__(size, stochastic, mapping_seed)
        self.observation_space = gymnasium.spaces.Discrete(size**2 + 1)

    def _observation(self) -> int:
        return min(self._row * self.rules.size + self._column, self.rules.size**2)


class Tally:
    """Solved once under 90% of all episodes were bad; if stochastic, under 80%, from episode 100 on."""

    def __init__(self, sea: Sea) -> None:
        self.episodes = 0
        self.solved_at: int | None = None
        self._bad = 0
        self._bad_percent, self._first = (80, 100) if sea.stochastic else (90, 1)
        self._last = min(MOST_EPISODES, 2**sea.size + 99)  # after that, dithering would solve it too

    def __str__(self) -> str:
        if self.solved_at:
            return (
                f"Solved at episode {self.solved_at:,}, by bsuite's rule. "
                "It counts training's episodes, so an evaluation may still miss the treasure"
            )
        return f"Not solved {'in time' if self.is_decided else 'yet'}, after {self.episodes:,} episodes"

    @property
    def is_decided(self) -> bool:
        """Solved, or so many episodes were bad that no later ones could solve it in time."""
        return self.solved_at is not None or self.episodes >= self._last or not self._would_pass(self._last)

    def extend(self, successes: Iterable[bool]) -> None:
        """Counts episodes, up to the one that decides."""
        for success in successes:
            if self.is_decided:
                return
            self.episodes += 1
            self._bad += not success
            if self.episodes >= self._first and self._would_pass(self.episodes):
                self.solved_at = self.episodes

    def _would_pass(self, episodes: int) -> bool:
        return 100 * self._bad < self._bad_percent * episodes


for _id, _sea in _REGISTERED.items():
    gymnasium.register(_id, f"{__name__}:DeepSea", kwargs=_sea._asdict())
