import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from bayes_ucbdqn import InputError
from bayes_ucbdqn.bootstrap import bayes_ucb, bootstrap_interval, bootstrap_means, quantile, quantile_rank


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("kappa", "count", "rank"), [(0.85, 10, 9), (0.85, 64, 55), (0.55, 100, 55), (1, 8, 8), (1e-12, 8, 1)]
)
def test_the_quantile_is_the_value_of_rank_ceil_kappa_b(kappa, count, rank, rng):
    assert quantile_rank(kappa, count) == rank
    assert quantile(rng.permutation(count) + 1, kappa) == rank


def test_rubins_means_of_zeros_and_ones_are_beta_and_pseudo_observations_count(rng):
    means = bootstrap_means([0, 0, 0, 1], 5000, rng, pseudo_observations=[1])
    assert stats.kstest(means, stats.beta(2, 3).cdf).pvalue > 0.01


def test_efrons_means_of_zeros_and_ones_are_binomial(rng):
    ones = 5 * bootstrap_means([0, 0, 0, 1], 20_000, rng, method="efron", pseudo_observations=[1])
    shares = np.bincount(ones.round().astype(int)) / len(ones)
    assert shares == pytest.approx(stats.binom(5, 0.4).pmf(range(6)), abs=0.01)


def test_rubins_interval_is_the_beta_interval(rng):
    interval = bootstrap_interval([0] * 7 + [1] * 3, rng, level=0.9, draws=50_000)
    assert interval == pytest.approx(stats.beta(3, 7).ppf([0.05, 0.95]), abs=0.005)


@pytest.mark.parametrize("method", ["rubin", "efron"])
def test_on_a_large_sample_both_give_the_normal_interval(method, rng):
    sample = rng.normal(3, 2, 1000)  # more weights than are drawn at once
    normal = stats.norm(sample.mean(), sample.std() / 1000**0.5).interval(0.95)
    assert bootstrap_interval(sample, rng, method=method, draws=4000) == pytest.approx(normal, abs=0.01)


def test_bayes_ucb_by_hand(rng):
    # The untried arm's bound is 1 − 1/t. After n wins in n plays, the other's is its (n + 1)-th root.
    assert bayes_ucb([3, 0], [0, 0], rng) == 0
    # In round 5 that bound is 0.8, and Beta(3, 3) has 94% of its mass below.
    assert bayes_ucb([2, 0], [2, 0], rng) == 1
    assert {bayes_ucb([0, 0, 0], [0, 0, 0], rng) for _ in range(50)} == {0, 1, 2}


def test_bayes_ucb_settles_on_the_best_arm(rng):
    means, record = [0.4, 0.6, 0.2], np.zeros((2, 3))
    for _ in range(2000):
        arm = bayes_ucb(*record, rng)
        record[int(rng.random() > means[arm]), arm] += 1
    assert record[:, 1].sum() > 1750


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rng: bootstrap_means([], 10, rng), "at least one observation"),
        (lambda rng: bootstrap_means([1, np.nan], 10, rng), r"observations\[1\] is nan"),
        (lambda rng: bootstrap_means([[1]], 10, rng), "flat list"),
        (lambda rng: bootstrap_means(["a"], 10, rng), "flat list"),
        (lambda rng: bootstrap_means([1], 0, rng), "draws must"),
        (lambda rng: bootstrap_means([1], 1, rng, method="efrom"), "Did you mean 'efron'"),
        (lambda rng: bootstrap_interval([1], rng, level=95), "level must"),
        (lambda rng: quantile([1], 0), "kappa must"),
        (lambda rng: bayes_ucb([1], [1, 2], rng), "every arm"),
        (lambda rng: bayes_ucb([-1], [1], rng), "at least 0"),
    ],
)
def test_bad_input_is_refused(call, message, rng):
    with pytest.raises(InputError, match=message):
        call(rng)


def test_the_module_is_light():
    heavy = "{'torch', 'numba', 'scipy'} & set(sys.modules)"
    subprocess.run(
        [sys.executable, "-c", f"import sys, bayes_ucbdqn.bootstrap; assert not {heavy}"], check=True
    )
