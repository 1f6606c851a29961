"""What the offline agents learn from logs whose answers are known."""

import math

import numpy as np
import pytest
import torch

from bayes_ucbdqn.deep.losses import cloning_loss
from tests.support.logs import tiny_offline

FIT = {
    "updates": 250,
    "batch_size": 64,
    "learning_rate": 0.02,
    "learning_rate_end_factor": 0.02,
    "learning_rate_decay_frames": 250,
    "log_period_frames": 1000,
}


def bandit(actions, rewards):
    """One state, and episodes of one step."""
    states = np.zeros(len(actions), int)
    columns = {"actions": actions, "rewards": rewards, "terminations": np.ones(len(actions))}
    return columns | {"observations": states, "next_observations": states}


def test_an_action_that_the_log_lacks_loses_even_if_every_reward_is_negative(tmp_path):
    log = bandit([1] * 50, [-5.0] * 50) | {"terminations": np.zeros(50)}  # worth −5 / (1 − ½) = −10
    cautious, plain = (
        tiny_offline(log, tmp_path / name, name, **FIT, discount=0.5, n_step=1)
        for name in ("bayes-lcbdqn", "double-dqn")
    )
    assert cautious.q_values(0).mean(axis=0) == pytest.approx([-15, -10], abs=0.2)
    assert (cautious.act(0), plain.act(0)) == (1, 0)


def test_the_heads_are_the_bayesian_bootstrap_with_the_prior_mixed_in(tmp_path):
    log = bandit([0] * 900 + [1] * 100, [1.0] * 1000)
    agent = tiny_offline(log, tmp_path, **FIT, pseudo_weight=0.1)
    # Pseudo-records of −1: 10 beside the 900 records of one action, and 90 beside the 100 of the other.
    assert agent.q_values(0).mean(axis=0) == pytest.approx([890 / 910, 10 / 190], abs=0.06)


def test_the_lower_quantile_passes_over_a_lucky_rare_action(tmp_path):
    log = bandit([0] * 58 + [1] * 6, [1.0] * 58 + [-3.0, 6.0] * 3)  # means of 1 and 1.5
    agent = tiny_offline(log, tmp_path, **FIT, pseudo_weight=1e-6, heads=100)
    assert agent.q_values(0).mean(axis=0).argmax() == 1
    assert agent.act(0) == 0


def test_cloning_follows_the_majority_and_cql_weighs_it_against_the_reward(tmp_path):
    log = bandit([0] * 80 + [1] * 20, [0.0] * 80 + [0.5] * 20)
    logits = torch.tensor(tiny_offline(log, tmp_path / "bc", "bc", **FIT).q_values(0)[0])
    assert logits.softmax(0).tolist() == pytest.approx([0.8, 0.2], abs=0.03)
    for weight, action in ((0.01, 1), (10, 0)):
        assert tiny_offline(log, tmp_path / str(weight), "cql", **FIT, cql_weight=weight).act(0) == action


def test_the_cross_entropy_leaves_out_forbidden_actions():
    q = torch.tensor([[[1.0, 3.0, 4.0]]]).log()
    assert cloning_loss(logits=q, taken=q[:, :, 0], illegal=None) == pytest.approx(math.log(8))
    assert cloning_loss(
        logits=q, taken=q[:, :, 0], illegal=torch.tensor([[False, False, True]])
    ) == pytest.approx(math.log(4))
