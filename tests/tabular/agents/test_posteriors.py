"""The random draws have the laws that the mathematics gives them."""

import numpy as np
import pytest
from scipy import stats

from bayes_ucbdqn.tabular import MDP, Transitions, make_agent
from bayes_ucbdqn.tabular.agents.quantile import normalise, posterior_quantile, selection_network
from bayes_ucbdqn.tabular.agents.sampling import sample_model
from bayes_ucbdqn.tabular.model.counts import Counts


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def first_steps(next_states, rewards=0.0, actions=0):
    """Steps from state 0 at stage 0."""
    zeros = np.zeros(len(next_states), int)
    return Transitions(zeros, zeros, zeros + actions, zeros + np.array(rewards, float), np.array(next_states))


def coin_world(actions=1):
    """Two steps. State 1 pays 1, so Q at the start is the chance of reaching it, or the pseudo-state."""
    return MDP.from_dense(np.full((2, actions, 2), 0.5), np.outer([0, 1], np.ones(actions)), horizon=2)


@pytest.mark.parametrize("draws", [1, 2, 3, 7, 8, 10, 33, 64, 100])
def test_selection_agrees_with_sorting_at_every_rank(draws, rng):
    pairs = 70  # more than one tile
    shares = rng.integers(-20, 20, (pairs, draws)).astype(np.float32) / 4
    entries = np.arange(pairs + 1, dtype=np.uint64), np.zeros(pairs, np.uint32), np.zeros(pairs), shares
    for rank in range(1, draws + 1):
        found = posterior_quantile(*entries, np.ones(1), 0.0, selection_network(draws, rank), rank)
        assert (found == np.sort(shares)[:, rank - 1]).all()


@pytest.mark.parametrize("name", ["bayes-ucbvi", "incr-bayes-ucbvi"])
@pytest.mark.parametrize(("kappa", "prior_count"), [(0.85, 1), (0.15, 2.5)])
def test_with_two_outcomes_the_quantile_is_the_beta_quantile(name, kappa, prior_count, rng):
    actions = 50  # independent copies of one pair
    agent = make_agent(name, coin_world(actions), 1, rng, kappa=kappa, prior_count=prior_count, draws=1000)
    agent.observe(first_steps([0, 0, 0, 0, 0, 1, 1] * actions, actions=np.repeat(range(actions), 7)))
    agent.plan()
    assert agent.q[0, 0].mean() == pytest.approx(stats.beta(2 + prior_count, 5).ppf(kappa), abs=0.004)


@pytest.mark.parametrize("name", ["bayes-ucbvi", "incr-bayes-ucbvi"])
def test_a_learned_reward_is_weighted_with_its_transition(name, rng):
    agent = make_agent(name, coin_world(), 1, rng, rewards="learned", draws=1000)
    agent.observe(first_steps([0] * 7, rewards=[0, 0, 0, 0, 0, 1, 1]))
    agent.plan()
    assert agent.q[1, 0, 0] == pytest.approx(stats.beta(3, 5).ppf(0.85), abs=0.025)


def test_incremental_weights_have_the_dirichlet_law_and_are_never_redrawn(rng):
    mdp = MDP.from_dense(np.full((3, 1, 3), 1 / 3), np.zeros((3, 1)), horizon=2)
    agent = make_agent("incr-bayes-ucbvi", mdp, 9, rng, draws=1000, prior_count=2)
    for next_state in [2, 2, 0, 2, 1, 0, 2]:
        agent.observe(first_steps([next_state]))
    shares = normalise(agent.data.pairs, *agent.weights())
    assert (shares == normalise(agent.data.pairs, *agent.weights())).all()
    shares, alpha = np.vstack([shares, 1 - shares.sum(0)]), np.array([2, 1, 4, 2])
    # A vector is Dirichlet exactly when its stick-breaking fractions are independent and Beta.
    fractions = shares[:3] / shares[::-1].cumsum(0)[::-1][:3]
    for index, fraction in enumerate(fractions):
        assert stats.kstest(fraction, stats.beta(alpha[index], alpha[index + 1 :].sum()).cdf).pvalue > 0.001
    assert np.corrcoef(fractions) == pytest.approx(np.eye(3), abs=0.1)


@pytest.mark.parametrize(("states", "prior_count", "inflation"), [(4, 1, 1), (100, 1, 1), (100, 6, 3)])
def test_sampled_models_have_the_dirichlet_law(states, prior_count, inflation, rng):
    copies = 300
    data = Counts(1, states, copies)
    data.add(first_steps([0, 0, 3] * copies, actions=np.repeat(range(copies), 3)))
    models = [sample_model(data, prior_count, inflation, rng) for _ in range(3)]
    assert models[0].expectation(0, np.ones(states)) == pytest.approx(1)
    # The mass on a set of states is Beta. The even states hold two of the counts and half of the prior.
    even = 1.0 - np.arange(states) % 2
    masses = np.hstack([model.expectation(0, even) for model in models])
    for mass, counts in [(masses[0], [2, 1]), (masses[1], [0, 0])]:
        law = stats.beta(*(np.array(counts) + prior_count / 2) / inflation)
        assert stats.kstest(mass, law.cdf).pvalue > 0.001


def test_psrl_learns_rewards_as_coins_under_a_uniform_prior(rng):
    agent = make_agent("psrl", coin_world(2000), 1, rng, rewards="learned")
    agent.observe(first_steps([0] * 2000, rewards=0.8, actions=np.arange(2000)))
    seen, unseen = agent.rewards()[0]
    assert stats.kstest(seen, lambda x: 0.8 * x**2 + 0.2 * (1 - (1 - x) ** 2)).pvalue > 0.001
    assert stats.kstest(unseen, stats.uniform.cdf).pvalue > 0.001


def test_sos_opsrl_lowers_a_rare_row_and_puts_the_rest_on_one_state(rng):
    agent = make_agent("sos-opsrl", coin_world(40), 1, rng, draws=1, threshold=1000)
    agent.observe(first_steps([0, 1] * 4000, actions=np.repeat(range(40), 200)))
    agent.plan()
    lowered = 0.5 - (1.5 * np.log(8) / 200) ** 0.5 - 3 * np.log(8) / 200
    assert np.unique(agent.q[0, 0].round(9)) == pytest.approx([lowered, 1 - lowered])


@pytest.mark.parametrize("rewards", ["known", "learned"])
def test_boot_narl_agrees_with_halving_a_stored_buffer(rewards, rng):
    copies, seen = 2000, [0.5, 0.5, 0.5] if rewards == "known" else [0, 0.5, 1]
    mdp = MDP(np.zeros((1, copies, 2)), 0.5, [0, 1], horizon=1)  # a fair coin pays 0 or 1
    agent = make_agent("boot-narl", mdp, 1, rng, rewards=rewards, fakes=2)
    agent.observe(first_steps([0] * 3 * copies, seen * copies, np.repeat(range(copies), 3)))
    buffer = np.array(seen + [-1, 1] * 2 * 4)
    halves = rng.random((copies, 10, len(buffer))) < 0.5
    expected = (halves @ buffer / np.maximum(halves.sum(-1), 1)).max(-1)
    assert stats.ks_2samp(agent.rewards().ravel(), expected).pvalue > 0.001
