"""One agent's runs within a comparison: its samples, aggregates and curves."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayes_ucbdqn.bootstrap import Method
from bayes_ucbdqn.envs.games import baselines, normalize
from bayes_ucbdqn.studies.analysis import statistics
from bayes_ucbdqn.studies.analysis.statistics import Sample
from bayes_ucbdqn.studies.scores.results import RunScores, common_span, grouped
from bayes_ucbdqn.studies.suites import atari5_weights
from bayes_ucbdqn.studies.tables import Estimate

_CURVE_POINTS = 200
_CURVE_DRAWS = 1000


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None


class Entry:
    def __init__(
        self, name: str, runs: Sequence[RunScores], frames: Mapping[str, int | None], method: Method
    ) -> None:
        """`frames` says where the runs on each env are read; None for the last score of each."""
        self.name = name
        in_order = sorted(runs, key=lambda run: (run.env, len(run.seed), run.seed))
        self.runs = grouped(in_order, lambda run: run.env)
        self.frames = {
            env: frames[env] if all(run.frames is not None for run in own) else None
            for env, own in self.runs.items()
        }
        self.games = [env for env in self.runs if env in baselines()]
        # Seeded by the names, so that an interval does not depend on what else is in the report.
        weights = {
            env: statistics.draw_weights(len(own), method, np.random.default_rng(_seed(name, env)))
            for env, own in self.runs.items()
        }
        raw = {env: np.array([run.at(frames[env]) for run in own]) for env, own in self.runs.items()}
        self.raw = Sample(raw, weights, method)
        self.normalized = Sample({game: normalize(game, raw[game]) for game in self.games}, weights, method)
        samples = {env: self.raw.on([env]) for env in raw}
        self.returns = {env: statistics.estimate(statistics.mean(s), s.over) for env, s in samples.items()}
        self._aggregates: dict[tuple[str, ...], dict[str, Estimate]] = {}

    @property
    def missing_games(self) -> list[str]:
        return [game for game in baselines() if game not in self.runs]

    @property
    def game_frames(self) -> int | None:
        """Where the Atari games are read, if that is one known frame count."""
        counts = {self.frames[game] for game in self.games}
        return counts.pop() if len(counts) == 1 else None

    def aggregates(self, games: Sequence[str]) -> dict[str, Estimate]:
        if (key := tuple(games)) not in self._aggregates:
            sample = self.normalized.on(games)
            self._aggregates[key] = {
                name: statistics.estimate(aggregate(sample), sample.over)
                for name, aggregate in statistics.AGGREGATES.items()
            }
        return self._aggregates[key]

    def atari5(self) -> Estimate | None:
        if not atari5_weights().keys() <= self.runs.keys():
            return None
        sample = self.normalized.on(list(atari5_weights()))
        # Its five games are fixed, so it has no interval over games.
        return statistics.estimate(statistics.atari5(sample), "seeds" if sample.over == "seeds" else None)

    def profile(self, games: Sequence[str], thresholds: np.ndarray) -> Curve:
        sample = self.normalized.on(games)
        return _curve(thresholds, statistics.profile(sample, thresholds), bool(sample.over))

    def return_curve(self, env: str) -> Curve | None:
        """The mean return over seeds, against frames."""
        if (frames := self._grid([env])) is None:
            return None
        return _curve(frames, self._means(env, frames), len(self.runs[env]) > 1)

    def median_curve(self, games: Sequence[str]) -> Curve | None:
        """The median over games of the mean normalised score, against frames."""
        if (frames := self._grid(games)) is None:
            return None
        sample = self.raw.on(games)
        means = np.stack(
            [normalize(game, self._means(game, frames)).astype(np.float32) for game in games], -1
        )
        if sample.over == "games":
            weights = sample.game_weights[: 1 + _CURVE_DRAWS]
            return _curve(
                frames, np.stack([statistics.weighted_median(at, weights) for at in means[0]], 1), True
            )
        means.sort()  # several times faster than np.median on so many short rows
        medians = (means[..., (len(games) - 1) // 2] + means[..., len(games) // 2]) / 2
        return _curve(frames, medians, bool(sample.over))

    def _grid(self, envs: Sequence[str]) -> np.ndarray | None:
        """Frame counts that every run spans, so that a curve never changes its runs along the way."""
        runs = [run for env in envs for run in self.runs[env]]
        counts = [run.frames for run in runs if run.frames is not None]
        if not runs or len(counts) < len(runs):
            return None
        first, last = common_span(counts)
        grid = np.unique(np.concatenate(counts))
        grid = grid[(first <= grid) & (grid <= last)]
        kept = np.linspace(0, len(grid) - 1, min(len(grid), _CURVE_POINTS)).round().astype(int)
        return grid[kept] if len(grid) else None

    def _means(self, env: str, frames: np.ndarray) -> np.ndarray:
        """(1 + draws, frames)"""
        scores = [
            np.interp(frames, run.frames, run.scores) for run in self.runs[env] if run.frames is not None
        ]
        shares = self.raw.weights[env][: 1 + _CURVE_DRAWS] / len(scores)
        return np.einsum("ds,sf->df", shares, scores)  # `@` wakes BLAS's threads, which crawl beside a sweep


def _curve(x: np.ndarray, values: np.ndarray, has_interval: bool) -> Curve:
    return Curve(x, values[0], statistics.bounds(values) if has_interval else None)


def _seed(*names: str) -> list[int]:
    return [zlib.crc32(name.encode()) for name in names]
