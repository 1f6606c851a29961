"""The tables of a report."""

from collections.abc import Sequence

from bayes_ucbdqn.envs.games import baselines
from bayes_ucbdqn.studies.analysis.comparison import Comparison, entry_of
from bayes_ucbdqn.studies.analysis.entry import Entry
from bayes_ucbdqn.studies.names import counted
from bayes_ucbdqn.studies.scores.results import UNKNOWN
from bayes_ucbdqn.studies.tables import Cell, Table

AGGREGATE_NAMES = {"median": "median", "iqm": "IQM", "mean": "mean", "optimality_gap": "optimality gap"}


def tables_of(comparison: Comparison) -> dict[str, Table]:
    """By file name, the most telling first."""
    tables = {
        "shared": _shared(comparison),
        "summary": _summary(comparison),
        "published": _published(comparison),
        "returns": _returns(comparison),
        "improvement": _improvement(comparison),
        "games": _games(comparison),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _summary(comparison: Comparison) -> Table:
    entries = comparison.atari_entries
    columns = ["agent", "games", "seeds", "frames", *AGGREGATE_NAMES.values()]
    rows = [[e.name, f"{len(e.games)} of {len(baselines())}", *_scored(e, e.games)] for e in entries]
    if any(entry.atari5() for entry in entries):
        columns.append("Atari-5")
        rows = [[*row, entry.atari5()] for row, entry in zip(rows, entries, strict=True)]
    title = "Human-normalised scores" + ", each agent on its own games" * _differ(comparison)
    return Table(columns, rows, title)


def _shared(comparison: Comparison) -> Table:
    games, is_needed = comparison.shared_games, comparison.compares_games and _differ(comparison)
    rows = [[entry.name, *_scored(entry, games)] for entry in comparison.atari_entries if is_needed]
    title = f"Human-normalised scores on the {counted(len(games), 'game')} that all agents share"
    return Table(["agent", "seeds", "frames", *AGGREGATE_NAMES.values()], rows, title)


def _published(comparison: Comparison) -> Table:
    rows: list[list[Cell]] = [
        [
            row.agent + " (published)" * bool(row.credit),
            row.games,
            UNKNOWN if row.frames is None else row.frames,
            row.protocol,
            row.kind,
            *(row.aggregates[name] for name in AGGREGATE_NAMES),
        ]
        for row in comparison.published_rows
    ]
    columns = ["agent", "games", "frames", "protocol", "kind", *AGGREGATE_NAMES.values()]
    return Table(columns, rows, "Beside published results, on the games that they share")


def _returns(comparison: Comparison) -> Table:
    rows: list[list[Cell]] = [
        [env, entry.name, len(entry.runs[env]), _frames(entry, [env]), entry.returns[env]]
        for env in comparison.envs
        for entry in comparison.entries
        if env in entry.runs and env not in baselines()
    ]
    return Table(["env", "agent", "seeds", "frames", "return"], rows, "Raw returns, the mean over seeds")


def _improvement(comparison: Comparison) -> Table:
    title = "Probability that a run of one agent beats a run of another, on a random env that both played"
    return Table(["agent", "over", "envs", "probability"], comparison.improvements, title)


def _games(comparison: Comparison) -> Table:
    entries = comparison.atari_entries
    published = {
        f"{each.agent} (published, {each.frames:,} frames)": entry_of(each, comparison.method).returns
        for each in comparison.published
        if each.runs
    }
    rows = [
        [
            game,
            *baselines()[game],
            *(e.returns.get(game) for e in entries),
            *(float(e.normalized.scores[game].mean()) if game in e.runs else None for e in entries),
            *(returns.get(game) for returns in published.values()),
        ]
        for game in comparison.envs
        if game in baselines()
    ]
    names = [entry.name for entry in entries]
    columns = ["game", "random", "human", *names, *(f"{name} normalised" for name in names), *published]
    return Table(columns, rows, "Each game's score, the mean over seeds")


def _differ(comparison: Comparison) -> bool:
    return any(entry.games != comparison.shared_games for entry in comparison.atari_entries)


def _scored(entry: Entry, games: Sequence[str]) -> list[Cell]:
    counts = [len(entry.runs[game]) for game in games]
    seeds = min(counts) if len(set(counts)) == 1 else f"{min(counts)} to {max(counts)}"
    return [seeds, _frames(entry, games), *entry.aggregates(games).values()]


def _frames(entry: Entry, envs: Sequence[str]) -> Cell:
    if any(run.frames is None for env in envs for run in entry.runs[env]):
        return UNKNOWN
    frames = entry.frames[envs[0]]
    return "mixed" if frames is None else frames
