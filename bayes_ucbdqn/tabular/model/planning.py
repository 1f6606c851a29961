"""The compiled kernels: backward induction, expectations, a policy's exact values, and a sampled episode.

Stages count from 0 here: `v[h]` is the value with H − h steps to go, and `v[H]` is 0. The true model's arrays
are (L, S, A, K), as in `MDP`, and a policy is (H, S, A) probabilities.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.tabular.model.checks import TOLERANCE

Backup = Callable[[Any, int, np.ndarray], np.ndarray]


@register_jitable(inline="always")
def backward_induction(
    backup: Backup, model: Any, q: np.ndarray, v: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    """Fills q (H, S, A) and v (H + 1, S): Q_h = backup(model, h, V_{h+1}), V_h = max_a Q_h within bounds.

    `low` and `high` are (H,). It runs as Python around a Python backup, and compiles around a compiled one.
    """
    for stage in range(len(q) - 1, -1, -1):
        _store(backup(model, stage, v[stage + 1]), low[stage], high[stage], q[stage], v[stage])


@njit(cache=True)
def _store(backed_up: np.ndarray, low: float, high: float, q: np.ndarray, v: np.ndarray) -> None:
    if backed_up.shape != q.shape:  # compiled code would read past the end
        raise InputError("a backup must return an array of the shape (S, A)")
    for state in range(q.shape[0]):
        best = low
        for action in range(q.shape[1]):
            value = q[state, action] = backed_up[state, action]
            best = value if value > best else best
        v[state] = min(best, high)


@njit(cache=True, error_model="numpy")
def greedy(q: np.ndarray) -> np.ndarray:
    """The policy (H, S, A) that picks uniformly among the best actions of q (H, S, A)."""
    policy = np.empty(q.shape)
    for stage in range(q.shape[0]):
        for state in range(q.shape[1]):
            best, ties = -np.inf, 0
            for action in range(q.shape[2]):
                value = q[stage, state, action]
                best = value if value > best else best
            for action in range(q.shape[2]):
                ties += q[stage, state, action] == best
            share = 1 / ties
            for action in range(q.shape[2]):
                policy[stage, state, action] = share * (q[stage, state, action] == best)
    return policy


@njit(cache=True)
def padded_expectation(successors: np.ndarray, probabilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    """PV, (S, A), where each pair lists K outcomes: `successors` and `probabilities` are (S, A, K)."""
    expectation = np.empty(successors.shape[:2])
    for state in range(successors.shape[0]):
        for action in range(successors.shape[1]):
            total = 0.0
            for k in range(successors.shape[2]):
                total += probabilities[state, action, k] * values[successors[state, action, k]]
            expectation[state, action] = total
    return expectation


@njit(cache=True)
def sparse_expectation(
    starts: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    values: np.ndarray,
    unvisited: float,
) -> np.ndarray:
    """PV of each pair i, whose outcomes are the entries `starts[i]:starts[i + 1]`."""
    expectation = np.empty(len(starts) - 1)
    for pair in range(len(expectation)):
        entry, end = starts[pair], starts[pair + 1]
        total = unvisited if entry == end else 0.0
        while entry < end:
            total += probabilities[entry] * values[successors[entry]]
            entry += np.uint64(1)
        expectation[pair] = total
    return expectation


@njit(cache=True)
def _empirical_backup(model: tuple, stage: int, values: np.ndarray) -> np.ndarray:
    starts, successors, probabilities, uniform_prior, gain, ceiling = model
    _, states, actions = gain.shape
    unvisited = values.sum() / states if uniform_prior else 0.0
    q = sparse_expectation(starts[stage % len(starts)], successors, probabilities, values, unvisited)
    gains, ceilings = gain[stage].ravel(), ceiling[stage % len(ceiling)].ravel()
    for pair in range(len(q)):
        value = q[pair] + gains[pair]
        q[pair] = ceilings[pair] if ceilings[pair] < value else value
    return q.reshape(states, actions)


@njit(cache=True)
def plan_empirical(model: tuple, q: np.ndarray, v: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Backward induction on Q = min(gain + P̂V, ceiling), with no Python between the stages."""
    backward_induction(_empirical_backup, model, q, v, low, high)


@njit(cache=True)
def policy_values(
    successors: np.ndarray, probabilities: np.ndarray, mean_rewards: np.ndarray, policy: np.ndarray
) -> tuple[np.ndarray, bool]:
    """V^π, (H + 1, S), and whether every row of the policy was a distribution."""
    horizon, states, actions = policy.shape
    v = np.zeros((horizon + 1, states))
    valid = True
    for stage in range(horizon - 1, -1, -1):
        layer = stage % len(successors)
        for state in range(states):
            value = mass = 0.0
            for action in range(actions):
                chance = policy[stage, state, action]
                if chance != 0:
                    q = mean_rewards[layer, state, action]
                    for k in range(successors.shape[3]):
                        successor = successors[layer, state, action, k]
                        q += probabilities[layer, state, action, k] * v[stage + 1, successor]
                    value += chance * q
                    mass += chance
                    valid &= chance > 0
            v[stage, state] = value
            valid &= abs(mass - 1) <= TOLERANCE
    return v, valid


@njit(cache=True)
def _pick(probabilities: np.ndarray, uniform: float) -> int:
    """Inverts the distribution function. Rounding never picks an index of probability 0."""
    picked = 0
    for index in range(len(probabilities)):
        if probabilities[index] > 0:
            picked = index
            uniform -= probabilities[index]
            if uniform < 0:
                break
    return picked


@njit(cache=True)
def sample_episode(
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    start: np.ndarray,
    policy: np.ndarray,
    uniforms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """States (H + 1,), actions (H,) and rewards (H,) from 2H + 1 uniforms; and the policy's validity."""
    horizon = len(policy)
    states, actions, paid = np.empty(horizon + 1, np.int64), np.empty(horizon, np.int64), np.empty(horizon)
    states[0] = _pick(start, uniforms[-1])
    valid = True
    for stage in range(horizon):
        layer, state = stage % len(successors), states[stage]
        chances = policy[stage, state]
        valid &= chances.min() >= 0 and abs(chances.sum() - 1) <= TOLERANCE
        action = actions[stage] = _pick(chances, uniforms[2 * stage])
        outcome = _pick(probabilities[layer, state, action], uniforms[2 * stage + 1])
        states[stage + 1] = successors[layer, state, action, outcome]
        paid[stage] = rewards[layer, state, action, outcome]
    return states, actions, paid, valid
