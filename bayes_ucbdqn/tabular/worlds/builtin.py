"""The built-in worlds. A world is some settings, and the MDP that they build."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.settings import Count
from bayes_ucbdqn.envs.deep_sea import DEFAULT_MAPPING_SEED, DeepSeaRules
from bayes_ucbdqn.tabular.model.checks import require_room
from bayes_ucbdqn.tabular.model.mdp import MDP

Size = Annotated[Count, Field(ge=1, le=10**9)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Cell = tuple[int, int]

_MOVES = np.array([(0, -1), (0, 1), (1, 0), (-1, 0)])


class World(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @abstractmethod
    def build(self) -> MDP: ...


def grid(
    is_open: np.ndarray, start: Cell, goal: Cell, pay: dict[Cell, float], slip: float, horizon: int
) -> MDP:
    """A move into a wall stays put. Any other slips to one of the other open neighbours, if there is one.

    The cell acted from pays. The goal is absorbing, and keeps paying 1.
    """
    cells = np.argwhere(is_open)
    states = np.arange(len(cells))
    state_at = np.full(is_open.shape, -1)
    state_at[is_open] = states
    rows, columns = (cells[:, None] + _MOVES + 1).transpose(2, 0, 1)
    neighbours = np.pad(state_at, 1, constant_values=-1)[rows, columns]  # (S, 4)
    neighbours[state_at[goal]] = -1
    free = neighbours >= 0

    intended = np.eye(4, dtype=bool)
    slips = free[:, :, None] & free[:, None, :] & ~intended  # (S, action, direction)
    probabilities = slip * slips / np.maximum(slips.sum(-1, keepdims=True), 1)
    probabilities += intended * (1 - slip * slips.any(-1, keepdims=True))
    rewards = np.zeros(len(cells))
    for cell, reward in (pay | {goal: 1.0}).items():
        rewards[state_at[cell]] = reward
    successors = np.where(free, neighbours, states[:, None])
    return MDP(successors[:, None, :], probabilities, rewards[:, None, None], horizon, state_at[start])


class FiveRooms(World):
    """Five rooms in a row. From the middle one, 0.1 lies two rooms to the left and 1 two to the right."""

    room_size: Size = 5
    slip: float = Field(0.1, ge=0, le=1)
    horizon: Size = 30

    def build(self) -> MDP:
        size, middle = self.room_size, self.room_size // 2
        require_room(1, 5 * size**2 + 4, 4, 4)
        is_open = np.ones((size, 5 * size + 4), bool)
        is_open[:, size :: size + 1] = False
        is_open[middle] = True
        left, _, start, _, goal = ((middle, room * (size + 1) + middle) for room in range(5))
        return grid(is_open, start, goal, {start: 0.01, left: 0.1}, self.slip, self.horizon)


class OpenGrid(World):
    """A square with no inner walls, from one corner to the opposite one."""

    size: Size = 10
    slip: float = Field(0.2, ge=0, le=1)
    horizon: Size = 50

    def build(self) -> MDP:
        require_room(1, self.size**2, 4, 4)
        goal = self.size - 1, self.size - 1
        return grid(np.ones((self.size, self.size), bool), (0, 0), goal, {}, self.slip, self.horizon)


class Chain(World):
    """One action moves on and the other returns to the start. Only the last state pays, and H = S."""

    size: Size = 20
    world_seed: Seed = 0

    def build(self) -> MDP:
        require_room(1, self.size, 2, 1)
        states = np.arange(self.size)
        moves_on = np.random.default_rng(self.world_seed).integers(2, size=self.size)
        successors = np.zeros((self.size, 2, 1))
        successors[states, moves_on, 0] = np.minimum(states + 1, self.size - 1)
        return MDP(successors, 1.0, (states == self.size - 1)[:, None, None], horizon=self.size)


class RiverSwim(World):
    """Action 0 drifts left to a small reward. Action 1 swims right, against the current, to a large one."""

    size: Size = Field(6, ge=2)
    horizon: Size = 20

    def build(self) -> MDP:
        require_room(1, self.size, 2, 3)
        # The outcomes are left, stay and right.
        successors = np.clip(np.arange(self.size)[:, None, None] + [-1, 0, 1], 0, self.size - 1)
        probabilities = np.tile([[1, 0, 0], [0.05, 0.6, 0.35]], (self.size, 1, 1))
        probabilities[0, 1], probabilities[-1, 1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
        rewards = np.zeros((self.size, 2, 1))
        rewards[0, 0], rewards[-1, 1] = 0.005, 1
        return MDP(successors, probabilities, rewards, self.horizon)


class DeepSea(World):
    """The row is the stage and the column is the state. Rewards are their means: noise has no bounds."""

    size: Size = 10
    stochastic: bool = False
    world_seed: Seed = DEFAULT_MAPPING_SEED

    def build(self) -> MDP:
        rules = DeepSeaRules(self.size, self.stochastic, self.world_seed)
        require_room(self.size, self.size, 2, 2)
        shape = self.size, self.size, 2
        successors, probabilities, rewards = np.zeros((3, *shape, 2))
        for at in np.ndindex(shape):
            row, column, action = at
            move = rules.move(row, column, action)
            successors[at] = move.column, column
            probabilities[at] = 1 - move.failure_probability, move.failure_probability
            rewards[at] = move.mean_reward
        return MDP(successors, probabilities, rewards, horizon=self.size)


class LowerBound(World):
    """Domingues et al. (2021): wait, descend a tree, then toss a coin for the good state or the bad one.

    One (stage, leaf, action) has a coin better by `gap`, so V* = (H − ⌊H/3⌋ − depth)(½ + gap).
    """

    depth: int = Field(3, ge=1, le=64)  # the tree's levels
    actions: Size = Field(2, ge=2)
    horizon: Size = 12
    gap: float = Field(0.1, ge=0, le=0.5)
    world_seed: Seed = 0

    def build(self) -> MDP:
        horizon, depth, actions = self.horizon, self.depth, self.actions
        if horizon < 3 * depth:
            raise InputError(f"horizon must be at least 3 × depth = {3 * depth}, not {horizon}")
        nodes = (actions**depth - 1) // (actions - 1)
        inner = nodes - actions ** (depth - 1)
        waiting, good, bad = nodes, nodes + 1, nodes + 2  # the tree comes first, level by level
        require_room(horizon, nodes + 3, actions, 2)
        longest_wait = horizon // 3

        # Every move is a fair coin between two outcomes, which differ only at the leaves.
        successors = np.zeros((horizon, nodes + 3, actions, 2))
        successors[: longest_wait - 1, waiting, 0] = waiting
        successors[:, :inner] = np.arange(1, nodes).reshape(inner, actions, 1)
        successors[:, inner:nodes] = good, bad
        successors[:, good], successors[:, bad] = good, bad
        probabilities = np.full(successors.shape, 0.5)
        rng = np.random.default_rng(self.world_seed)
        best = depth + rng.integers(longest_wait), rng.integers(inner, nodes), rng.integers(actions)
        probabilities[best] = 0.5 + self.gap, 0.5 - self.gap
        rewards = np.zeros((horizon, nodes + 3, 1, 1))
        rewards[longest_wait + depth :, good] = 1
        return MDP(successors, probabilities, rewards, horizon, start=waiting)


class RandomMDP(World):
    """Each pair has `branching` uniform next states, with flat Dirichlet chances, and a uniform reward."""

    states: Size = 20
    actions: Size = 4
    branching: Size = 3
    horizon: Size = 10
    stationary: bool = True
    world_seed: Seed = 0

    def build(self) -> MDP:
        shape = 1 if self.stationary else self.horizon, self.states, self.actions
        require_room(*shape, self.branching)
        rng = np.random.default_rng(self.world_seed)
        successors = rng.integers(self.states, size=(*shape, self.branching))
        probabilities = rng.dirichlet(np.ones(self.branching), shape)
        return MDP(successors, probabilities, rng.random((*shape, 1)), self.horizon)
