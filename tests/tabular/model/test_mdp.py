import itertools

import numpy as np
import pytest

from bayes_ucbdqn import InputError
from bayes_ucbdqn.tabular import MDP, make_world


def two_states():
    """In state 0, action 0 stays for 0.3 and action 1 gambles on state 1, which pays 1."""
    return np.array([[[1, 0], [0.5, 0.5]], [[0, 1], [0, 1]]]), np.array([[0.3, 0], [1, 1]])


def test_values_worked_by_hand():
    mdp = MDP.from_dense(*two_states(), horizon=3, start=[0.75, 0.25])
    assert mdp.optimal_q()[:, 0] == pytest.approx(np.array([[0.95, 1.325], [0.6, 0.65], [0.3, 0]]))
    assert mdp.optimal_value == pytest.approx(0.75 * 1.325 + 0.25 * 3)
    assert mdp.state_values(np.full((3, 2, 2), 0.5))[:, 0] == pytest.approx([1.034375, 0.5125, 0.15, 0])


def test_the_optimal_value_is_that_of_the_best_policy_when_stages_differ():
    mdp = make_world("random", states=2, actions=2, horizon=3, stationary=False)
    policies = (np.eye(2)[np.reshape(choice, (3, 2))] for choice in itertools.product((0, 1), repeat=6))
    assert not mdp.stationary
    assert mdp.optimal_value == pytest.approx(max(map(mdp.value, policies)))


def test_sampled_returns_average_to_the_exact_value():
    rng = np.random.default_rng(0)
    mdp = MDP.from_dense(rng.dirichlet([0.3] * 3, (4, 3, 2)), rng.normal(size=(4, 3, 2)), start=[0.2, 0, 0.8])
    policy = rng.dirichlet([1, 1], (4, 3))
    returns = np.array([mdp.play(policy, rng).rewards.sum() for _ in range(10_000)])
    assert returns.mean() == pytest.approx(mdp.value(policy), abs=3 * returns.std() / 100)


def test_equal_stages_count_as_stationary():
    p, r = two_states()
    assert MDP.from_dense([p, p], r).stationary
    assert not MDP.from_dense(p, [r, 2 * r]).stationary


@pytest.mark.parametrize(
    ("rewards", "seen"), [([2e-4, 4e-4], [0, 1]), ([-10, 30], [0, 1]), ([5, 7], [0, 1]), ([-1, -1], [0, 0])]
)
def test_agents_see_rewards_in_the_unit_interval(rewards, seen):
    mdp = MDP.from_dense([[[1], [1]]], [rewards], horizon=2)
    assert mdp.to_unit(np.array(rewards)).tolist() == seen
    assert mdp.optimal_value == 2 * max(rewards)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.5, 0.4], "sum to 0.9,"),
        ([1.5, -0.5], "the least is -0.5"),
        ([np.nan, 1], "sum to nan"),
        ([np.inf, 0], "inf"),
    ],
)
def test_the_first_bad_row_is_named(row, message):
    p, r = two_states()
    p = np.stack([p] * 3)
    p[1, 1, 0], p[2, 0, 0] = row, [-1, 0]
    with pytest.raises(InputError, match=rf"\(h, s, a\) = \(1, 1, 0\) .*{message}"):
        MDP.from_dense(p, r)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [[0, 0], [0, np.nan]]}, r"reward at \(h, s, a\) = \(0, 1, 1\) is not finite"),
        ({"rewards": np.zeros((2, 3))}, r"not \(2, 2, 2\) and \(2, 3\)"),
        ({"rewards": np.zeros((4, 2, 2))}, "4 stages, but the horizon is 3"),
        ({"rewards": [["a", "b"]] * 2}, "real numbers"),
        ({"transitions": np.ones((2, 2, 1))}, r"not \(2, 2, 1\)"),
        ({"transitions": [[1], [1, 2]]}, "rectangular"),
        ({"horizon": None}, "horizon is missing"),
        ({"horizon": 2.5}, "whole number"),
        ({"start": 2}, "from 0 to 1"),
        ({"start": [0.5, 0.6]}, "sum to 1.1"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    p, r = two_states()
    with pytest.raises(InputError, match=message):
        MDP.from_dense(**{"transitions": p, "rewards": r, "horizon": 3} | change)


def test_a_successor_out_of_range_is_refused():
    with pytest.raises(InputError, match=r"\(0, 1, 0\) leads to \[2"):
        MDP([[[0]], [[2]]], 1, 0, horizon=1)


@pytest.mark.parametrize("row", [[0.5, 0.4], [1.5, -0.5], [np.nan, 1]])
def test_a_bad_policy_is_refused(row):
    mdp, policy = MDP.from_dense(*two_states(), horizon=3), np.full((3, 2, 2), 0.5)
    policy[2, 1] = row
    with pytest.raises(InputError, match=r"\(h, s\) = \(2, 1\)"):
        mdp.value(policy)
    with pytest.raises(InputError, match="shape"):
        mdp.value(policy[:2])
    with pytest.raises(InputError, match=r"\(h, s\) = \(0, 0\)"):
        mdp.play(np.tile(row, (3, 2, 1)), np.random.default_rng(0))
