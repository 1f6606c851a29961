"""Deep Sea in a report: how many episodes each run took to solve it, and bsuite's score."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from bayes_ucbdqn.envs.deep_sea import MOST_EPISODES, SCORED_SIZES
from bayes_ucbdqn.studies.names import counted, listed
from bayes_ucbdqn.studies.scores.results import DeepSeaResult, grouped
from bayes_ucbdqn.studies.tables import Cell, Table


class Scaling:
    """The runs on one version of Deep Sea."""

    def __init__(self, runs: Sequence[DeepSeaResult]) -> None:
        self.version = runs[0].version
        self.title = f"Deep Sea, {self.version}"
        self.agents: dict[str, dict[int, list[DeepSeaResult]]] = {run.agent: {} for run in runs}
        self.runs = sorted(runs, key=lambda run: (run.sea.size, len(run.seed), run.seed))
        for run in self.runs:
            self.agents[run.agent].setdefault(run.sea.size, []).append(run)

    @property
    def notes(self) -> list[str]:
        notes = [f"Runs are judged by bsuite's rule. An unsolved one counts as {MOST_EPISODES:,} episodes."]
        if any(len(self._scored(agent)) < len(SCORED_SIZES) for agent in self.agents):
            notes.append(f"A score is bsuite's only on all {len(SCORED_SIZES)} even sizes from 10 to 50.")
        if undecided := [str(run) for run in self.runs if run.solved is None]:
            runs = f"{counted(len(undecided), 'run')} ({listed(undecided, separator='; ')})"
            notes.append(f"Still undecided and counted as unsolved, so that a score may yet rise: {runs}.")
        return notes

    @property
    def tables(self) -> dict[str, Table]:
        scores: list[list[Cell]] = []
        sizes: list[list[Cell]] = []
        each: list[list[Cell]] = []
        for agent, by_size in self.agents.items():
            if shares := self._scored(agent):
                scores.append([agent, f"{len(shares)} of {len(SCORED_SIZES)}", fmean(shares)])
            for size, runs in by_size.items():
                solved = f"{sum(bool(run.solved) for run in runs)} of {len(runs)}"
                sizes.append([agent, size, solved, median_episodes(runs)])
                for run in runs:
                    each.append([agent, size, run.seed, "undecided" if run.solved is None else run.solved_at])
        tables = {
            "score": Table(["agent", "sizes", "score"], scores, "Share of the played sizes that were solved"),
            "sizes": Table(["agent", "size", "seeds solved", "episodes"], sizes, "Median episodes to solve"),
            "runs": Table(["agent", "size", "seed", "solved at"], each, "Each run's episodes to solve"),
        }
        return {name: table for name, table in tables.items() if table.rows}

    def to_dict(self) -> dict[str, Any]:
        agents = {
            agent: {
                "score": fmean(shares) if (shares := self._scored(agent)) else None,
                "scored_sizes": len(shares),
                "undecided": sum(run.solved is None for runs in sizes.values() for run in runs),
                "solved_at": {
                    size: {run.seed: run.solved_at for run in runs} for size, runs in sizes.items()
                },
            }
            for agent, sizes in self.agents.items()
        }
        return {"version": self.version, "agents": agents, "notes": self.notes}

    def _scored(self, agent: str) -> list[float]:
        """The share of seeds solved, for each of bsuite's sizes that the agent played."""
        sizes = self.agents[agent]
        return [fmean(bool(run.solved) for run in sizes[size]) for size in SCORED_SIZES if size in sizes]


def episodes_to_solve(run: DeepSeaResult) -> int:
    return run.solved_at or MOST_EPISODES


def median_episodes(runs: Sequence[DeepSeaResult]) -> int:
    return round(median(episodes_to_solve(run) for run in runs))


def make_scalings(runs: Sequence[DeepSeaResult]) -> list[Scaling]:
    versions = grouped(runs, lambda run: run.version)
    return [Scaling(versions[version]) for version in sorted(versions)]
