"""A finite-horizon MDP, its optimal values, and the exact value of any policy."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.tabular.model.checks import (
    as_count,
    as_numbers,
    is_index,
    require_all,
    require_distributions,
    require_room,
)
from bayes_ucbdqn.tabular.model.counts import Transitions
from bayes_ucbdqn.tabular.model.planning import (
    backward_induction,
    padded_expectation,
    policy_values,
    sample_episode,
)

_POLICY = "the policy's probabilities at (h, s) = {index}"


class MDP:
    """Each (h, s, a) lists K outcomes: a next state, its probability and its reward.

    The three arrays broadcast to (S, A, K), or to (H, S, A, K) if they change with the stage. They are kept
    as (L, S, A, K), where L is 1 or H. `start` is a state, or a probability for each state. Rewards may have
    any range, and values are in their units.
    """

    def __init__(
        self,
        successors: ArrayLike,
        probabilities: ArrayLike,
        rewards: ArrayLike,
        horizon: int,
        start: ArrayLike = 0,
    ) -> None:
        self.horizon = as_count(horizon, "horizon")
        arrays = _layered(successors, probabilities, rewards, self.horizon)
        _, self.states, self.actions, _ = arrays[0].shape
        _check_outcomes(*arrays)
        self.start = _start_distribution(start, self.states)

        if all((array == array[:1]).all() for array in arrays):
            arrays = [array[:1] for array in arrays]
        possible = arrays[1] > 0
        kept = np.argsort(~possible, axis=-1, kind="stable")[..., : possible.sum(-1).max()]
        next_states, chances, paid = (np.ascontiguousarray(np.take_along_axis(a, kept, -1)) for a in arrays)
        self.successors = next_states.astype(np.uint32)
        self.probabilities = chances / chances.sum(-1, keepdims=True)
        self.rewards = paid
        self._reward_bounds = paid[chances > 0].min(), paid[chances > 0].max()
        # Summed as gaps from the first outcome, so that equal rewards keep their exact value and stay tied.
        self.mean_rewards = paid[..., 0] + (self.probabilities * (paid - paid[..., :1])).sum(-1)

    @classmethod
    def from_dense(
        cls, transitions: ArrayLike, rewards: ArrayLike, horizon: int | None = None, start: ArrayLike = 0
    ) -> Self:
        """From transitions (S, A, S) or (H, S, A, S), and rewards (S, A) or (H, S, A)."""
        p, r = as_numbers(transitions, "transitions"), as_numbers(rewards, "rewards")
        check_dense_shapes(p, r)
        stages = [*p.shape[:-3], *r.shape[:-2]]
        if horizon is None and not stages:
            raise InputError("the horizon is missing, and neither transitions nor rewards have a stage axis")
        return cls(np.arange(p.shape[-1]), p, r[..., None], stages[0] if horizon is None else horizon, start)

    @property
    def stationary(self) -> bool:
        return len(self.successors) == 1

    def to_unit(self, rewards: np.ndarray) -> np.ndarray:
        """Rewards as agents see them, in no unit: the world's least is 0 and its greatest is 1."""
        low, high = self._reward_bounds
        return (rewards - low) / ((high - low) or 1)

    def optimal_q(self) -> np.ndarray:
        """Q*, (H, S, A)."""
        require_room(self.horizon, self.states, self.actions)
        q, v = np.empty((self.horizon, self.states, self.actions)), np.zeros((self.horizon + 1, self.states))
        unbounded = np.full(self.horizon, np.inf)
        backward_induction(MDP._backup, self, q, v, -unbounded, unbounded)
        return q

    def _backup(self, stage: int, values: np.ndarray) -> np.ndarray:
        layer = stage % len(self.successors)
        future = padded_expectation(self.successors[layer], self.probabilities[layer], values)
        return self.mean_rewards[layer] + future

    @cached_property
    def optimal_value(self) -> float:
        """V*, averaged over the start states."""
        return float((self.start * self.optimal_q()[0].max(-1)).sum())

    def state_values(self, policy: ArrayLike) -> np.ndarray:
        """V^π, (H + 1, S), of a policy given as probabilities (H, S, A)."""
        policy = self._shaped(policy)
        values, valid = policy_values(self.successors, self.probabilities, self.mean_rewards, policy)
        if not valid:
            require_distributions(policy, _POLICY)
        return values

    def value(self, policy: ArrayLike) -> float:
        """V^π, averaged over the start states."""
        return float((self.start * self.state_values(policy)[0]).sum())

    def play(self, policy: ArrayLike, rng: np.random.Generator) -> Transitions:
        """One episode of H steps."""
        policy, uniforms = self._shaped(policy), rng.random(2 * self.horizon + 1)
        model = self.successors, self.probabilities, self.rewards, self.start
        states, actions, rewards, valid = sample_episode(*model, policy, uniforms)
        if not valid:
            require_distributions(policy, _POLICY)
        return Transitions(np.arange(self.horizon), states[:-1], actions, rewards, states[1:])

    def _shaped(self, policy: ArrayLike) -> np.ndarray:
        policy, shape = as_numbers(policy, "a policy"), (self.horizon, self.states, self.actions)
        if policy.shape != shape:
            raise InputError(f"a policy must have the shape (H, S, A) = {shape}, not {policy.shape}")
        return np.ascontiguousarray(policy)


def check_dense_shapes(transitions: np.ndarray, rewards: np.ndarray) -> None:
    p, r = transitions.shape, rewards.shape
    if len(p) not in (3, 4) or len(r) not in (2, 3) or p[-1] != p[-3] or r[-2:] != p[-3:-1]:
        shapes = "(S, A, S) or (H, S, A, S), and rewards (S, A) or (H, S, A)"
        raise InputError(f"transitions must have the shape {shapes}, not {p} and {r}")


def _layered(
    successors: ArrayLike, probabilities: ArrayLike, rewards: ArrayLike, horizon: int
) -> list[np.ndarray]:
    """The three arrays as views of one shape, (L, S, A, K)."""
    named = {"successors": successors, "probabilities": probabilities, "rewards": rewards}
    arrays = [as_numbers(values, name) for name, values in named.items()]
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shape = ()
    if len(shape) not in (3, 4) or 0 in shape:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in zip(named, arrays, strict=True))
        raise InputError(f"the shapes must broadcast to (S, A, K) or (H, S, A, K), but are: {shapes}")
    shape = (1, *shape)[-4:]
    if shape[0] not in (1, horizon):
        raise InputError(f"the arrays have {shape[0]} stages, but the horizon is {horizon}")
    require_room(*shape)
    return [np.broadcast_to(array, shape) for array in arrays]


def _check_outcomes(successors: np.ndarray, probabilities: np.ndarray, rewards: np.ndarray) -> None:
    pair, states = "(h, s, a) = {index}", successors.shape[1]
    require_distributions(probabilities, f"the transition probabilities at {pair}")
    require_all(np.isfinite(rewards).all(-1), rewards, f"the reward at {pair} is not finite")
    require_all(is_index(successors, states).all(-1), successors, f"{pair} leads to {{value}}, not to states")


def _start_distribution(start: ArrayLike, states: int) -> np.ndarray:
    """(S,), from one state or from a probability for each."""
    array = as_numbers(start, "start")
    if array.size == 1 and is_index(array, states):
        return np.eye(1, states, int(array.item()))[0]
    if array.shape != (states,):
        raise InputError(f"start must be a state from 0 to {states - 1}, or {states} probabilities")
    require_distributions(array, "the start probabilities")
    return array / array.sum()
