"""The outcome of a comparison, as a summary, a CSV and a plot."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bayes_ucbdqn.common.outputs import LITERAL_LABELS, as_text_cell, replacing

_PLOTTED_POINTS = 1000


@dataclass(frozen=True)
class Results:
    world: str
    world_settings: dict[str, Any]
    optimal_value: float
    seeds: list[int]
    agent_settings: dict[str, dict[str, Any]]
    regret: dict[str, np.ndarray]  # cumulative, (seeds, episodes), in the world's own units

    def summary(self) -> dict[str, Any]:
        agents = {}
        for name, curves in self.regret.items():
            final, episodes = curves[:, -1], curves.shape[1]
            last_tenth = np.diff(curves, prepend=0)[:, -max(episodes // 10, 1) :]
            agents[name] = {
                "regret": final.tolist(),
                "mean": float(final.mean()),
                "margin": float(_margin(final)) if len(final) > 1 else None,
                "late_regret_per_episode": float(last_tenth.mean()),
                "settings": self.agent_settings[name],
            }
        return {
            "world": self.world,
            "world_settings": self.world_settings,
            "optimal_value": self.optimal_value,
            "episodes": episodes,
            "seeds": self.seeds,
            "agents": agents,
        }

    def save(self, folder: str | Path) -> None:
        """Replaces `summary.json`, `regret.csv` and `regret.png`: all three, or none."""
        from matplotlib import rc_context

        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder) as stage, rc_context(LITERAL_LABELS):
            (stage / "summary.json").write_text(json.dumps(self.summary(), indent=2, default=str) + "\n")
            self._write_csv(stage / "regret.csv")
            self._plot(stage / "regret.png")

    def _write_csv(self, path: Path) -> None:
        import pandas as pd

        regret = np.stack(list(self.regret.values()))
        levels = [list(map(as_text_cell, self.regret)), self.seeds, range(1, regret.shape[-1] + 1)]
        index = pd.MultiIndex.from_product(levels, names=["agent", "seed", "episode"])
        pd.Series(regret.ravel(), index, name="regret").to_csv(path)

    def _plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        lines = []
        for index, curves in enumerate(self.regret.values()):
            episodes = np.unique(np.linspace(0, curves.shape[1], _PLOTTED_POINTS).round().astype(int))
            shown = np.pad(curves, ((0, 0), (1, 0)))[:, episodes]
            mean, colour = shown.mean(0), f"C{index % 10}"
            lines += axes.plot(episodes, mean, color=colour, linestyle="-" if index < 10 else "--")
            if len(shown) > 1:
                low, high = mean - _margin(shown), mean + _margin(shown)
                axes.fill_between(episodes, low, high, color=colour, alpha=0.2, linewidth=0)
        seeds = f"mean of {len(self.seeds)} seeds, 95% interval" if len(self.seeds) > 1 else "one seed"
        axes.set_title(f"{self.world}: {seeds}")
        axes.set(xlabel="episode", ylabel="cumulative regret", xlim=(0, episodes[-1]), ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(lines, list(self.regret), loc="outside right center", frameon=False)
        figure.savefig(path, dpi=130)


def _margin(samples: np.ndarray) -> np.ndarray:
    """Half the width of Student's 95% interval for the mean over the first axis."""
    from scipy.special import stdtrit

    return stdtrit(len(samples) - 1, 0.975) * samples.std(0, ddof=1) / np.sqrt(len(samples))
