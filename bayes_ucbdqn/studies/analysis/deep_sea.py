"""Deep Sea in a report: how many episodes each run took to solve it, and bsuite's score."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from bayes_ucbdqn.envs.deep_sea.score import MOST_EPISODES, SCORED_SIZES
from bayes_ucbdqn.studies.names import counted, listed
from bayes_ucbdqn.studies.scores.results import Dive
from bayes_ucbdqn.studies.tables import Cell, Table


class Scaling:
    """The runs on one version of Deep Sea."""

    def __init__(self, dives: Sequence[Dive]) -> None:
        self.version = dives[0].version
        self.title = f"Deep Sea, {self.version}"
        self.agents: dict[str, dict[int, list[Dive]]] = {dive.agent: {} for dive in dives}
        self.dives = sorted(dives, key=lambda dive: (dive.sea.size, len(dive.seed), dive.seed))
        for dive in self.dives:
            self.agents[dive.agent].setdefault(dive.sea.size, []).append(dive)

    @property
    def notes(self) -> list[str]:
        notes = [
            f"Runs count as solved by bsuite's rule. An unsolved one counts as {MOST_EPISODES:,} episodes."
        ]
        if any(len(self._scored(agent)) < len(SCORED_SIZES) for agent in self.agents):
            notes.append(
                f"A score is bsuite's only if it covers all {len(SCORED_SIZES)} even sizes from 10 to 50."
            )
        if undecided := [str(dive) for dive in self.dives if dive.solved is None]:
            notes.append(
                "Still undecided and counted as unsolved, so that a score may yet rise: "
                f"{counted(len(undecided), 'run')} ({listed(undecided, separator='; ')})."
            )
        return notes

    @property
    def tables(self) -> dict[str, Table]:
        scores: list[list[Cell]] = [
            [agent, f"{len(shares)} of {len(SCORED_SIZES)}", fmean(shares)]
            for agent in self.agents
            if (shares := self._scored(agent))
        ]
        groups = [dives for sizes in self.agents.values() for dives in sizes.values()]
        sizes: list[list[Cell]] = [
            [
                dives[0].agent,
                dives[0].sea.size,
                f"{sum(bool(dive.solved) for dive in dives)} of {len(dives)}",
                median_episodes(dives),
            ]
            for dives in groups
        ]
        runs: list[list[Cell]] = [
            [d.agent, d.sea.size, d.seed, "undecided" if d.solved is None else d.solved_at]
            for dives in groups
            for d in dives
        ]
        tables = {
            "score": Table(
                ["agent", "sizes", "score"],
                scores,
                "The sizes that were run, and the share of them solved, as the mean over seeds",
            ),
            "sizes": Table(
                ["agent", "size", "seeds solved", "episodes"],
                sizes,
                "Episodes to solve, the median over seeds",
            ),
            "runs": Table(
                ["agent", "size", "seed", "solved at"], runs, "The episode at which each run solved it"
            ),
        }
        return {name: table for name, table in tables.items() if table.rows}

    def to_dict(self) -> dict[str, Any]:
        agents = {
            agent: {
                "score": fmean(shares) if (shares := self._scored(agent)) else None,
                "scored_sizes": len(shares),
                "undecided": sum(d.solved is None for dives in sizes.values() for d in dives),
                "solved_at": {size: {d.seed: d.solved_at for d in dives} for size, dives in sizes.items()},
            }
            for agent, sizes in self.agents.items()
        }
        return {"version": self.version, "agents": agents, "notes": self.notes}

    def _scored(self, agent: str) -> list[float]:
        """The share of seeds solved, for each of bsuite's sizes that the agent played."""
        sizes = self.agents[agent]
        return [fmean(bool(dive.solved) for dive in sizes[size]) for size in SCORED_SIZES if size in sizes]


def episodes_to_solve(dive: Dive) -> int:
    return dive.solved_at or MOST_EPISODES


def median_episodes(dives: Sequence[Dive]) -> int:
    return round(median(episodes_to_solve(dive) for dive in dives))


def make_scalings(dives: Sequence[Dive]) -> list[Scaling]:
    versions = defaultdict(list)
    for dive in dives:
        versions[dive.version].append(dive)
    return [Scaling(versions[version]) for version in sorted(versions)]
