"""What the offline agents learn from logs whose answers are known."""

import math

import numpy as np
import pytest
import torch

import bayes_ucbdqn
from bayes_ucbdqn.deep.losses import cloning_loss
from tests.support.logs import bandit, tiny_offline

FIT = {
    "updates": 250,
    "batch_size": 64,
    "learning_rate": 0.02,
    "learning_rate_end_factor": 0.02,
    "learning_rate_decay_frames": 250,
    "log_period_frames": 1000,
}


def train(data, out, updates=400, **settings):
    """With the shipped defaults."""
    return bayes_ucbdqn.train_offline(data, out=out, updates=updates, progress=False, **settings)


def in_states(states, data):
    return data | {"observations": states, "next_observations": states}


def as_arrays(steps):
    names = "observations", "actions", "rewards", "next_observations", "terminations"
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


STATES = np.random.default_rng(0).normal(size=(20_000, 2))


@pytest.mark.parametrize(("share", "offset", "outlier"), [(0.2, 100, 0), (0.01, -1e4, 0), (0.2, 0, -1000)])
def test_the_better_action_wins_however_seldom_it_was_taken(share, offset, outlier, tmp_path):
    actions = np.random.default_rng(1).random(len(STATES)) < share
    rewards = offset + 10.0 * actions
    rewards[actions.argmin()] += outlier
    agent = train(in_states(STATES, bandit(actions, rewards)), tmp_path)
    assert agent.act_batch(STATES[:200]).all()
    assert offset + 5 < agent.q_values([0, 0])[:, 1].mean() < offset + 11


def test_an_action_is_shunned_where_it_was_never_tried_however_large_the_dataset(tmp_path):
    states = np.random.default_rng(0).normal(size=(200_000, 2))
    actions = states[:, 0] > 0
    agent = train(in_states(states, bandit(actions, 10.0 * actions)), tmp_path, updates=800)
    assert agent.act_batch([[x, 0] for x in (-2, -1, -0.5, 0.5, 2)]).tolist() == [0, 0, 0, 1, 1]


def test_an_action_that_the_data_lacks_loses_even_if_every_reward_is_negative(tmp_path):
    data = bandit([1] * 50, [-5.0] * 50) | {"terminations": np.zeros(50)}  # worth −5 / (1 − ½) = −10
    cautious, plain = (
        train(data, tmp_path / name, agent=name, discount=0.5) for name in ("bayes-lcbdqn", "double-dqn")
    )
    assert cautious.q_values(0)[:, 1].mean() == pytest.approx(-10, abs=0.2)
    assert (cautious.act(0), plain.act(0)) == (1, 0)


def chain(episodes, offset):
    """Eight states in a row. Action 1 pays 1 more than action 0, and the logger takes it one time in five."""
    actions = np.random.default_rng(0).random((episodes, 8)) < 0.2
    return as_arrays(
        (at, each[at], offset + each[at], (at + 1) % 8, at == 7) for each in actions for at in range(8)
    )


def test_in_episodes_of_one_length_the_rewards_offset_changes_nothing(tmp_path):
    agents = [train(chain(200, offset), tmp_path / str(offset), discount=1.0) for offset in (0.0, -1000.0)]
    for agent in agents:
        assert agent.act_batch(np.arange(8)).all()
    assert (agents[0].q_values(0) - agents[1].q_values(0)).mean() == pytest.approx(8000, abs=0.5)


def test_where_an_episode_can_be_ended_the_offset_counts(tmp_path):
    """Action 1 ends the episode, and every step pays about the same."""
    actions = np.random.default_rng(0).integers(2, size=1000)
    for reward, best in (10, 0), (-10, 1):
        data = bandit(actions, reward + 0.1 * actions) | {"terminations": actions}
        assert train(data, tmp_path / str(reward), discount=0.9).act(0) == best


@pytest.mark.parametrize(
    ("agent", "episodes"), [("bayes-lcbdqn", 1000), ("bayes-lcbdqn", 100_000), ("double-dqn", 1000)]
)
def test_returns_are_those_of_the_learnt_policy(agent, episodes, tmp_path):
    """Action 1 leads to a choice of +1 or −1, which the logger makes at random. Action 0 ends with 0.5."""
    steps = []
    for first, second in np.random.default_rng(0).integers(2, size=(episodes, 2)).tolist():
        steps += (
            [(0, 1, 0, 1, False), (1, second, 2 * second - 1, 1, True)] if first else [(0, 0, 0.5, 0, True)]
        )
    trained = train(as_arrays(steps), tmp_path, agent=agent)
    assert trained.q_values(0)[:, 1].mean() == pytest.approx(0.99, abs=0.1)
    assert trained.act(0) == 1


def test_targets_stay_within_what_the_rewards_can_add_up_to(tmp_path):
    """Each step leads far beyond the data, where a network's values grow with those in it."""
    states = np.random.default_rng(0).uniform(0, 1, (500, 1))
    ends = states[:, 0] < 0.2
    data = bandit([0] * 500, [1.0] * 500) | {"observations": states, "next_observations": 3 * states}
    assert train(data | {"terminations": ends}, tmp_path, discount=0.9).q_values([1.0]).max() < 12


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
