"""The aggregates of Agarwal et al. (2021), with intervals from a bootstrap over seeds or over games.

Every statistic is a function of weighted runs. Row 0 of the weights is all ones and gives the estimate;
each further row is a bootstrap draw. So Efron's and Rubin's bootstraps differ only in the weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bayes_ucbdqn.bootstrap import Method, quantile_rank
from bayes_ucbdqn.studies.suites import atari5_weights
from bayes_ucbdqn.studies.tables import Estimate, OverGames

LEVEL = 0.95
DRAWS = 4000
FEWEST_GAMES = 5  # for an interval over games

Over = Literal["seeds", "games"] | None  # what the draws reweight; None where no interval is given


def draw_weights(seeds: int, method: Method, rng: np.random.Generator) -> np.ndarray:
    """(1 + DRAWS, seeds); each row adds up to `seeds`."""
    if method == "efron":
        drawn = rng.multinomial(seeds, np.full(seeds, 1 / seeds), DRAWS).astype(float)
    else:
        drawn = seeds * rng.dirichlet(np.ones(seeds), DRAWS)
    return np.vstack([np.ones(seeds), drawn])


@dataclass(frozen=True)
class Sample:
    """One agent's runs, by game."""

    scores: Mapping[str, np.ndarray]  # (seeds,)
    weights: Mapping[str, np.ndarray]  # (1 + draws, seeds)
    method: Method

    @property
    def over(self) -> Over:
        """What an interval is over. Not seeds if a game has only one, since that would add no variance."""
        seeds = {len(scores) for scores in self.scores.values()}
        if 1 not in seeds:
            return "seeds"
        return "games" if seeds == {1} and len(self.scores) >= FEWEST_GAMES else None

    def on(self, games: Sequence[str]) -> "Sample":
        return Sample({game: self.scores[game] for game in games}, self.weights, self.method)

    @cached_property
    def game_weights(self) -> np.ndarray:
        """(1 + draws, games). All agents get the same draws of the same games."""
        if self.over != "games":
            return np.ones((1 + DRAWS, len(self.scores)))
        return draw_weights(len(self.scores), self.method, np.random.default_rng(0))

    @cached_property
    def game_means(self) -> np.ndarray:
        """(1 + draws, games)"""
        return np.stack([self.weights[game] @ runs / len(runs) for game, runs in self.scores.items()], axis=1)

    @cached_property
    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """All runs' scores in rising order, (runs,), and their weights, (1 + draws, runs).

        Every game weighs the same, however many seeds it has.
        """
        scores = np.concatenate(list(self.scores.values()))
        order, mean_seeds = scores.argsort(), len(scores) / len(self.scores)
        if self.over == "games":
            return scores[order], self.game_weights[:, order]
        weights = [self.weights[game] * (mean_seeds / len(runs)) for game, runs in self.scores.items()]
        return scores[order], np.hstack(weights)[:, order]


def median(sample: Sample) -> np.ndarray:
    if sample.over == "games":
        return weighted_median(sample.game_means[0], sample.game_weights)
    return np.median(sample.game_means, axis=1)


def mean(sample: Sample) -> np.ndarray:
    return (sample.game_weights * sample.game_means).mean(axis=1)


def iqm(sample: Sample) -> np.ndarray:
    """The mean of the pooled runs, without the lowest and the highest ⌊runs / 4⌋ of them."""
    scores, weights = sample.pooled
    return _trimmed_mean(scores, weights, cut=len(scores) // 4)


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of `values` (n,) under each row of `weights` (draws, n), which adds up to n."""
    order = values.argsort()
    return _trimmed_mean(values[order], weights[:, order], cut=(len(values) - 1) // 2)


def _trimmed_mean(rising: np.ndarray, weights: np.ndarray, cut: int) -> np.ndarray:
    kept = np.diff(weights.cumsum(axis=1).clip(cut, len(rising) - cut), axis=1, prepend=cut)
    return kept @ rising / (len(rising) - 2 * cut)


def optimality_gap(sample: Sample) -> np.ndarray:
    """How far the pooled runs fall short of human level, on average."""
    scores, weights = sample.pooled
    return weights @ np.maximum(1 - scores, 0) / len(scores)


AGGREGATES = {"median": median, "iqm": iqm, "mean": mean, "optimality_gap": optimality_gap}


def atari5(sample: Sample) -> np.ndarray:
    """Aitchison et al.'s estimate of the 57-game median, from a sample that includes their five games."""
    weights = atari5_weights()
    percent = 100 * sample.on(list(weights)).game_means.clip(min=0)
    return (10 ** (np.log10(1 + percent) @ list(weights.values())) - 1) / 100


def profile(sample: Sample, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold, (1 + draws, thresholds)."""
    scores, weights = sample.pooled
    return weights @ (scores[:, None] > thresholds) / len(scores)


def improvement(first: Sample, second: Sample) -> Estimate:
    """The chance that a run of `first` beats one of `second` on a random game. A tie counts half."""

    def on(game: str) -> np.ndarray:
        wins = (1 + np.sign(first.scores[game][:, None] - second.scores[game])) / 2
        return np.einsum("dj,dj->d", first.weights[game] @ wins, second.weights[game]) / wins.size

    chances = np.stack([on(game) for game in first.scores], axis=1)
    if one_seeded := [sample for sample in (first, second) if sample.over == "games"]:
        return estimate((one_seeded[0].game_weights * chances).mean(axis=1), "games")
    return estimate(chances.mean(axis=1), first.over and second.over)


def bounds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The percentile interval of the draws, which are the rows after the first."""
    draws = np.sort(values[1:], axis=0)
    low, high = (quantile_rank(tail, len(draws)) - 1 for tail in ((1 - LEVEL) / 2, (1 + LEVEL) / 2))
    return draws[low], draws[high]


def estimate(values: np.ndarray, over: Over) -> Estimate:
    kind = OverGames if over == "games" else Estimate
    return kind(float(values[0]), *(map(float, bounds(values)) if over else ()))
