import numpy as np
import pytest
import torch
from torch import tensor

from bayes_ucbdqn.deep import bernoulli, exponential, gaussian, views
from bayes_ucbdqn.deep.diagnostics import Diagnostics
from bayes_ucbdqn.deep.equations import n_step_return, td_target, weighted_loss
from bayes_ucbdqn.deep.noise import epsilon_at
from bayes_ucbdqn.deep.settings import AgentSettings


@pytest.mark.parametrize(
    ("kappa", "heads", "rank"), [(0.85, 10, 9), (0.85, 64, 55), (0.55, 100, 55), (1, 10, 10), (0.01, 10, 1)]
)
def test_the_quantile_is_an_order_statistic(kappa, heads, rank):
    q = (torch.randperm(heads) + 1.0).reshape(1, heads, 1)
    assert views.quantile(q, AgentSettings(kappa=kappa)).item() == rank


def test_the_quantile_is_taken_for_each_action_apart():
    q = tensor([[[1.0, 9], [2, 0], [3, 1]]])
    assert views.quantile(q, AgentSettings(kappa=0.6)).tolist() == [[2, 1]]


def test_the_ensemble_bound():
    q = tensor([[[1.0, 2], [5, 2]]])
    assert views.mean_plus_std(q, AgentSettings(std_weight=0.5)).tolist() == [[4, 2]]


def test_the_majority_beats_the_mean_which_only_breaks_ties():
    majority = tensor([[[1.0, 0], [1, 0], [0, 1000]]])
    tie = tensor([[[1.0, 0], [0, 2]]])
    assert [views.vote(q, AgentSettings()).argmax().item() for q in (majority, tie)] == [0, 1]


def test_one_network_picks_and_the_other_values():
    target = td_target(
        reward=tensor([[1.0]]),
        discount=tensor([[0.5]]),
        picks=tensor([[[0.0, 1], [1, 0]]]),
        values=tensor([[[8.0, 4], [2, 6]]]),
    )
    assert target.tolist() == [[3, 2]]


@pytest.mark.parametrize(
    ("loss", "expected"), [("squared", (2 * 0.25 + 3 * 9) / 2), ("huber", (0.25 + 7.5) / 2)]
)
def test_the_loss_sums_heads_and_averages_the_batch(loss, expected):
    q, target, weights = tensor([[1.5, 4], [0, 0]]), tensor([[1.0], [0]]), tensor([[2.0, 3], [1, 1]])
    assert weighted_loss(errors=q - target, weights=weights, loss=loss).item() == expected


@pytest.mark.parametrize(
    ("draw", "mean", "std"), [(exponential, 1, 1), (bernoulli, 0.2, 0.4), (gaussian, 0, 3)]
)
def test_draws_have_their_law(draw, mean, std):
    values = draw(np.random.default_rng(0), (20_000, 10), AgentSettings(mask_probability=0.2, noise_std=3))
    assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=0.02)


def test_epsilon_decays_after_the_warm_up():
    settings = AgentSettings(learning_starts_frames=100, epsilon_decay_frames=200, epsilon_end=0.2)
    assert [epsilon_at(f, settings) for f in (0, 100, 200, 300, 900)] == pytest.approx([1, 1, 0.6, 0.2, 0.2])


def test_diagnostics():
    diagnostics = Diagnostics(AgentSettings(kappa=1, heads=2))
    for loss, q, pseudo, reward in (1.0, [[0.0, 2], [6, 8]], 1.0, 5.0), (3.0, [[0.0, 0], [8, 8]], 0.0, 0.0):
        columns = tensor([[pseudo]] * 2), tensor([[reward]] * 2)
        diagnostics.add(diagnostics.table(tensor(loss), tensor(q), *columns).unsqueeze(0))
    assert diagnostics.summary() == {
        "learn/loss": 2,
        "learn/q_mean": 4,
        "learn/q_max": 8,
        "explore/head_spread": 0.5,
        "explore/optimism": 0.5,
        "explore/pseudo_share": 0.5,
        "explore/pseudo_below_q": 0.5,
    }
    assert diagnostics.summary() == {}


def test_heads_vote_among_the_legal_actions():
    q = tensor([[[9.0, 1, 0], [9, 1, 0], [0, 0, 50]]])
    illegal = tensor([[True, False, False]])
    assert views.best_actions(views.vote, q, illegal, AgentSettings()).tolist() == [[1]]


def test_an_n_step_return_stops_where_its_steps_do():
    rewards, discounts = n_step_return(
        rewards=tensor([[1.0, 2, 4]] * 3),
        discounts=tensor([[0.5, 0.5, 0.5], [0.5, 0.5, 0.5], [0.5, 0, 0.5]]),
        exists=tensor([[True, True, True], [True, False, False], [True, True, True]]),
    )
    assert (rewards.flatten().tolist(), discounts.flatten().tolist()) == ([3, 1, 2], [0.125, 0.5, 0])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_a_vote_does_not_depend_on_the_unit(unit):
    q, illegal = unit * tensor([[[1.0, 0, 1], [0, 2, 2]]]), tensor([[False, False, True]])
    assert views.best_actions(views.vote, q, illegal, AgentSettings()).tolist() == [[1]]
