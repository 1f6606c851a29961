import numpy as np
import pytest
from scipy import stats

from bayes_ucbdqn.studies.analysis import statistics
from bayes_ucbdqn.studies.analysis.statistics import AGGREGATES, Sample
from bayes_ucbdqn.studies.suites import atari5_weights


def sample(scores, method="efron", seed=0):
    rng = np.random.default_rng(seed)
    arrays = {game: np.array(runs, float) for game, runs in scores.items()}
    weights = {game: statistics.draw_weights(len(runs), method, rng) for game, runs in arrays.items()}
    return Sample(arrays, weights, method)


def test_aggregates_worked_by_hand():
    # The games' means are 0.1, 1 and 6. Of six runs, one goes from each end, leaving 0.2, 0.5, 1.5 and 2.
    scores = sample({"a": [0, 0.2], "b": [0.5, 1.5], "c": [2, 10]})
    values = {name: aggregate(scores)[0] for name, aggregate in AGGREGATES.items()}
    assert values == pytest.approx({"median": 1, "iqm": 4.2 / 4, "mean": 7.1 / 3, "optimality_gap": 2.3 / 6})
    assert statistics.profile(scores, np.array([-1, 0, 1.5]))[0] == pytest.approx([1, 5 / 6, 2 / 6])


def test_efrons_weights_give_the_statistics_of_the_resample_itself():
    rng = np.random.default_rng(1)
    scores = sample({str(game): rng.normal(size=seeds) for game, seeds in enumerate([3, 3, 3, 3])})
    values = {name: aggregate(scores) for name, aggregate in AGGREGATES.items()}
    for draw in range(20):
        games = [np.repeat(runs, scores.weights[g][draw].astype(int)) for g, runs in scores.scores.items()]
        assert [len(runs) for runs in games] == [3, 3, 3, 3]
        means, pooled = [runs.mean() for runs in games], np.concatenate(games)
        expected = (
            np.median(means),
            stats.trim_mean(pooled, 0.25),
            np.mean(means),
            1 - pooled.clip(max=1).mean(),
        )
        assert [each[draw] for each in values.values()] == pytest.approx(expected)


def test_a_game_with_more_seeds_weighs_no_more():
    uneven, even = sample({"a": [0] * 6, "b": [1] * 2}), sample({"a": [0] * 4, "b": [1] * 4})
    for aggregate in AGGREGATES.values():
        assert aggregate(uneven) == pytest.approx(aggregate(even))
    assert statistics.profile(uneven, np.array([0.5]))[0] == pytest.approx([0.5])


def test_the_two_bootstraps_of_two_seeds():
    # Efron's mean of 0 and 1 is 0, ½ or 1. Rubin's is uniform.
    efron, rubin = (statistics.mean(sample({"a": [0, 1]}, method)) for method in ("efron", "rubin"))
    assert statistics.estimate(efron, "seeds") == (0.5, 0, 1)
    assert statistics.estimate(rubin, "seeds") == pytest.approx((0.5, 0.025, 0.975), abs=0.01)
    assert rubin[1:].var() == pytest.approx(1 / 12, rel=0.05)


def test_games_are_not_resampled():
    scores = sample({"a": [0, 0], "b": [1, 1], "c": [5, 5]})
    assert statistics.estimate(statistics.mean(scores), "seeds") == (2, 2, 2)


def test_improvement_worked_by_hand():
    # On a: of six pairs, three wins and two ties. On b: no win.
    first, second = sample({"a": [1, 2, 3], "b": [0]}), sample({"a": [1, 2], "b": [1]})
    assert statistics.improvement(first, second)[0] == pytest.approx((4 / 6 + 0) / 2)
    assert statistics.improvement(second, first)[0] == pytest.approx(2 / 3)


def test_atari5_worked_by_hand():
    # 99% on every game: log10(1 + 99) = 2, and the weights add up to 0.9653. A negative score counts as 0.
    scores = {game: [0.99] for game in atari5_weights()}
    assert statistics.atari5(sample(scores))[0] == pytest.approx((10**1.9306 - 1) / 100, rel=1e-4)
    without_qbert = (10 ** (2 * (0.9653 - 0.080485)) - 1) / 100
    assert statistics.atari5(sample(scores | {"qbert": [-3]}))[0] == pytest.approx(without_qbert, rel=1e-4)


@pytest.mark.parametrize("games", [7, 8])
def test_with_one_seed_a_game_the_draws_resample_the_games(games):
    values = np.random.default_rng(1).normal(size=games)
    scores = sample({str(game): [value] for game, value in enumerate(values)})
    drawn = [aggregate(scores) for aggregate in AGGREGATES.values()]
    assert scores.over == "games" and scores.game_weights[1:].std() > 0.5
    for draw in range(20):
        runs = np.repeat(values, scores.game_weights[draw].astype(int))
        expected = np.median(runs), stats.trim_mean(runs, 0.25), runs.mean(), 1 - runs.clip(max=1).mean()
        assert [each[draw] for each in drawn] == pytest.approx(expected)


def test_improvement_over_games_is_binomial():
    first = sample({str(game): [game] for game in range(40)})
    second = sample({str(game): [9.5] for game in range(40)})
    low, high = stats.binom(40, 0.75).ppf([0.025, 0.975]) / 40
    assert statistics.improvement(first, second) == pytest.approx((0.75, low, high), abs=0.026)
