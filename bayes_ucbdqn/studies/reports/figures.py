"""The figures of a report: the aggregates, the median curve, each game's curves, profiles, and Deep Sea."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from matplotlib.transforms import Bbox

from bayes_ucbdqn.common.outputs import LITERAL_LABELS
from bayes_ucbdqn.envs.deep_sea import MOST_EPISODES
from bayes_ucbdqn.envs.games import baselines
from bayes_ucbdqn.studies.analysis.comparison import Comparison
from bayes_ucbdqn.studies.analysis.deep_sea import Scaling, episodes_to_solve, median_episodes
from bayes_ucbdqn.studies.analysis.entry import Curve
from bayes_ucbdqn.studies.reports.score_tables import AGGREGATE_NAMES

STYLE: dict[Any, Any] = {
    **LITERAL_LABELS,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}

DESCRIPTIONS = {
    "aggregates": "The aggregates of the human-normalised scores, with their intervals",
    "median": "The median human-normalised score against frames",
    "profile": "Performance profiles",
    "curves": "The mean return on each env against frames",
    "scaling": "Episodes to solve Deep Sea against its size",
}

_DASHES = ("-", "--", ":", "-.")
_MARKED_UP_TO_POINTS = 10
_LABEL_WIDTH = 36
_PANEL_INCHES = (2.5, 1.9)
_MOST_COLUMNS = 6


class Figures:
    """Draws under `STYLE`. An agent keeps its colour throughout a report."""

    def __init__(self, agents: Sequence[str]) -> None:
        self._styles: dict[str, dict[str, Any]] = {
            name: {"color": f"C{index % 10}", "linestyle": _DASHES[index // 10 % len(_DASHES)]}
            for index, name in enumerate(agents)
        }

    def of(self, comparison: Comparison) -> dict[str, Figure]:
        figures = {
            "aggregates": self._aggregates(comparison),
            "median": self._median(comparison),
            "profile": self._profile(comparison),
            "curves": self._curves(comparison),
        }
        return {name: figure for name, figure in figures.items() if figure}

    def of_deep_sea(self, scaling: Scaling) -> dict[str, Figure]:
        curves = {
            name: Curve(np.array(list(sizes)), np.array(list(map(median_episodes, sizes.values()))), None)
            for name, sizes in scaling.agents.items()
        }
        figure, axes = self._single(curves, f"{scaling.title}\nthe median, and each seed; × is unsolved")
        for run in scaling.runs:
            marker, colour = "." if run.solved else "x", self._styles[run.agent]["color"]
            axes.plot(run.sea.size, episodes_to_solve(run), marker, color=colour, alpha=0.5)
        axes.set(xlabel="size N", ylabel="episodes to solve", yscale="log")
        axes.set_ylim(top=1.3 * MOST_EPISODES)
        axes.yaxis.set_major_formatter("{x:,.0f}")  # a log axis's own labels need mathtext
        axes.yaxis.set_minor_formatter("")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return {"scaling": figure}

    def _aggregates(self, comparison: Comparison) -> Figure | None:
        """The interval plot of Agarwal et al.: a panel for each aggregate, and a bar for each agent."""
        if not comparison.compares_games:
            return None
        games, entries = comparison.shared_games, comparison.atari_entries
        labels = [textwrap.fill(entry.name, _LABEL_WIDTH) for entry in entries]
        row_inches = 0.2 + 0.17 * max(label.count("\n") + 1 for label in labels)
        figure = Figure(figsize=(11, 1.5 + row_inches * len(entries)), layout="constrained")
        panels = figure.subplots(1, len(AGGREGATE_NAMES), sharey=True)
        for axes, (key, title) in zip(panels, AGGREGATE_NAMES.items(), strict=True):
            axes.use_sticky_edges = False
            for row, entry in enumerate(entries):
                value, low, high = entry.aggregates(games)[key]
                colour = self._styles[entry.name]["color"]
                if low is not None and high is not None:
                    axes.barh(row, high - low, left=low, height=0.6, color=colour, alpha=0.7)
                axes.vlines(value, row - 0.3, row + 0.3, color="black")
            axes.set_title(title, fontsize=10)
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.grid(axis="y", visible=False)
        panels[0].set_yticks(range(len(entries)), labels)
        panels[0].set_ylim(len(entries) - 0.5, -0.5)
        over = " or ".join(sorted(filter(None, {entry.raw.on(games).over for entry in entries})))
        intervals = f", with 95% intervals over {over}" if over else ""
        figure.suptitle(f"{comparison.title}: {_coverage(games)}{intervals}", fontsize=11)
        figure.supxlabel("human-normalised score", fontsize=10)
        return figure

    def _median(self, comparison: Comparison) -> Figure | None:
        games = comparison.shared_games
        curves = {e.name: curve for e in comparison.atari_entries if (curve := e.median_curve(games))}
        if not _has_a_line(curves):
            return None
        figure, axes = self._single(curves, f"{comparison.title}\n{_coverage(games)}")
        axes.set(xlabel="frames", ylabel="median human-normalised score")
        _frames_axis(axes)
        return figure

    def _profile(self, comparison: Comparison) -> Figure | None:
        if not comparison.compares_games:
            return None
        games, entries = comparison.shared_games, comparison.atari_entries
        scores = np.concatenate([entry.normalized.scores[game] for entry in entries for game in games])
        # A few games score hundreds of times human level, and would squeeze the rest into a corner.
        low, high = max(min(scores.min(), 0), -1), np.clip(np.quantile(scores, 0.95), 0.1, 8)
        thresholds = np.linspace(low - 0.02 * (high - low), 1.1 * high, 300)
        curves = {entry.name: entry.profile(games, thresholds) for entry in entries}
        known = all(entry.game_frames is not None for entry in entries)
        where = f", at {entries[0].game_frames:,} frames" if known else ""
        figure, axes = self._single(curves, f"{comparison.title}\n{_coverage(games)}{where}")
        axes.set(xlabel="human-normalised score τ", ylabel="share of runs that score above τ")
        axes.set(xlim=thresholds[[0, -1]], ylim=(-0.01, 1.01))
        return figure

    def _curves(self, comparison: Comparison) -> Figure | None:
        panels = {}
        for env in comparison.envs:
            curves = {e.name: c for e in comparison.entries if env in e.runs and (c := e.return_curve(env))}
            if _has_a_line(curves):
                panels[env] = curves
        if not panels:
            return None
        columns = min(len(panels), _MOST_COLUMNS if len(panels) > 9 else 3)
        rows = math.ceil(len(panels) / columns)
        scale = {1: 2.4, 2: 1.7, 3: 1.4}.get(columns, 1)
        width, height = (inches * scale for inches in _PANEL_INCHES)
        # Laid out by hand: matplotlib's solver takes seconds for 57 panels.
        figure = Figure(figsize=(columns * width, rows * height))
        for index, (env, curves) in enumerate(panels.items()):
            row, column = divmod(index, columns)
            left, bottom = (column + 0.55 / width) / columns, (rows - row - 1 + 0.3 / height) / rows
            axes = figure.add_axes((left, bottom, (1 - 0.7 / width) / columns, (1 - 0.6 / height) / rows))
            self._draw(axes, curves)
            axes.set_title(env, fontsize=10, y=1)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_label_coords(0, 0)  # or each drawing measures every tick to place an empty label
            axes.yaxis.set_major_locator(MaxNLocator(4))
            if max(abs(curve.y).max() for curve in curves.values()) >= 1000:
                axes.yaxis.set_major_formatter(EngFormatter(sep=""))
            _frames_axis(axes, ticks=4)
        top = 1 + 0.1 / (rows * height)
        figure.suptitle(f"{comparison.title}: mean return against frames", y=top, va="bottom")
        names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
        self._legend(figure, names, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=max(columns, 2))
        return figure

    def _single(self, curves: Mapping[str, Curve], title: str) -> tuple[Figure, Axes]:
        figure = Figure(figsize=(7, 4.4))
        axes = figure.add_axes((0.12, 0.12, 0.86, 0.76))
        self._draw(axes, curves)
        figure.suptitle(title, fontsize=11, x=0.55, y=0.89, va="bottom")
        self._legend(figure, list(curves), loc="upper left", bbox_to_anchor=(0.99, 0.88))
        return figure, axes

    def _draw(self, axes: Axes, curves: Mapping[str, Curve]) -> None:
        for name, (x, y, band) in curves.items():
            style = self._styles[name]
            axes.plot(x, y, marker="o" if len(x) <= _MARKED_UP_TO_POINTS else None, markersize=3, **style)
            if band and len(x) > 1:
                axes.fill_between(x, *band, color=style["color"], alpha=0.2, linewidth=0)
            elif band:
                axes.vlines(x, *band, color=style["color"], alpha=0.4, linewidth=3)

    def _legend(self, figure: Figure, names: list[str], **place: Any) -> None:
        lines = [Line2D([], [], **self._styles[name]) for name in names]
        figure.legend(lines, [textwrap.fill(name, _LABEL_WIDTH) for name in names], **place)


def extent(figure: Figure) -> Bbox:
    """The figure with its title and legend, in inches. Much quicker than `bbox_inches="tight"`."""
    boxes = [figure.bbox, *(each.get_window_extent() for each in (*figure.texts, *figure.legends))]
    return Bbox.union(boxes).transformed(figure.dpi_scale_trans.inverted()).padded(0.05)


def _has_a_line(curves: Mapping[str, Curve]) -> bool:
    """Lone dots would only repeat the tables."""
    return any(len(curve.x) > 1 for curve in curves.values())


def _coverage(games: Sequence[str]) -> str:
    return f"{len(games)} of {len(baselines())} games"


def _frames_axis(axes: Axes, ticks: int = 8) -> None:
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
