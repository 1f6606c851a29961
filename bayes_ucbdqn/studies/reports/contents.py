"""Gathers the scores under some paths into a report: its comparisons, and one JSON object."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayes_ucbdqn.bootstrap import METHODS, Method
from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.settings import parse_count
from bayes_ucbdqn.studies.analysis import statistics
from bayes_ucbdqn.studies.analysis.caveats import caveats, kept_apart
from bayes_ucbdqn.studies.analysis.comparison import Comparison, PublishedRow, make_comparisons
from bayes_ucbdqn.studies.analysis.deep_sea import Scaling, make_scalings
from bayes_ucbdqn.studies.analysis.entry import Entry
from bayes_ucbdqn.studies.manifest import Found, find_runs
from bayes_ucbdqn.studies.names import counted, listed
from bayes_ucbdqn.studies.scores.files import read_score_files
from bayes_ucbdqn.studies.scores.leaving_out import envs_to_leave_out, published_without
from bayes_ucbdqn.studies.scores.published import published_at
from bayes_ucbdqn.studies.scores.results import DeepSeaResult, Result, RunScores
from bayes_ucbdqn.studies.scores.run_folders import read_run_folders

BASELINES = "DeepMind's human and random scores as in dqn_zoo (no-op starts, 108,000-frame cap)"

_MOST_AGENTS = 40  # beyond that a file's columns are most likely mixed up, and the pairs would take hours


@dataclass(frozen=True)
class Report:
    paths: Sequence[Path]
    files: Sequence[Path]  # the score files that were read
    method: Method
    comparisons: list[Comparison]
    scalings: list[Scaling]
    notes: list[str]  # on the inputs; each comparison has its own caveats
    without: list[str]  # the envs that the user left out

    @property
    def results(self) -> list[Result]:
        deep_sea = [run for scaling in self.scalings for run in scaling.runs]
        return [*(run for comparison in self.comparisons for run in comparison.runs), *deep_sea]

    @property
    def legend(self) -> str:
        entries = [entry for each in self.comparisons for entry in each.entries]
        normalised = f"Human-normalised scores are 0 for random play and 1 for a human, by {BASELINES}. "
        over_games = any(entry.raw.over == "games" for entry in entries)
        intervals = (
            f"Brackets and bands are {statistics.LEVEL:.0%} intervals from {self.method.title()}'s bootstrap "
            f"over seeds, stratified by env{', or over games where each has one seed' * over_games}."
        )
        over_seeds = any(len(runs) > 1 for entry in entries for runs in entry.runs.values())
        has_intervals = over_games or over_seeds or any(each.published_rows for each in self.comparisons)
        return (normalised * any(entry.games for entry in entries) + intervals * has_intervals).strip()

    def to_dict(self) -> dict[str, Any]:
        return {
            "baselines": BASELINES,
            "bootstrap": {"method": self.method, "level": statistics.LEVEL, "draws": statistics.DRAWS},
            "agents": self._headlines(),
            "comparisons": [_comparison_dict(comparison) for comparison in self.comparisons],
            "deep_sea": [scaling.to_dict() for scaling in self.scalings],
            "without": self.without,
            "notes": self.notes,
        }

    def _headlines(self) -> dict[str, Any]:
        """Each agent's preferred kind of score. One that ran under several protocols is listed for each."""
        found: dict[str, dict[str, tuple[Comparison, Entry]]] = defaultdict(dict)
        on_atari = {entry.name for comparison in self.comparisons for entry in comparison.atari_entries}
        for comparison in self.comparisons:
            for entry in comparison.entries:
                if entry.games or entry.name not in on_atari:
                    found[entry.name].setdefault(comparison.protocol, (comparison, entry))
        return {
            name if len(by_protocol) == 1 else f"{name} ({protocol})": _entry_dict(*place)
            for name, by_protocol in found.items()
            for protocol, place in by_protocol.items()
        }


def make_report(
    paths: Sequence[Path],
    *,
    agents: Sequence[str] = (),
    without: Sequence[str] = (),
    frames: int | str | None = None,
    method: str = "efron",
    score: str | None = None,
    published: Sequence[int | str] = (),
) -> Report:
    if method not in METHODS:
        raise unknown_name("bootstrap", method, METHODS)
    if not paths:
        raise InputError("a report needs at least one path")
    frames = None if frames is None else parse_count(frames)
    references = [
        each for count in dict.fromkeys(map(parse_count, published)) for each in published_at(count)
    ]
    folders, files = _find_inputs(paths)
    found, notes = _gather(folders, files, agents, score)
    if left_out := envs_to_leave_out(found, without):
        found = [run for run in found if run.env not in left_out]
        notes.insert(0, left_out_note(left_out))
        references = published_without(references, left_out, notes)
    runs = [run for run in found if isinstance(run, RunScores)]
    scalings = make_scalings([run for run in found if isinstance(run, DeepSeaResult)])
    if frames is not None and runs:
        runs = _reaching(runs, frames, notes)
    if (count := len({run.agent for run in runs})) > _MOST_AGENTS:
        raise InputError(f"a report holds at most {_MOST_AGENTS} agents, not {count:,}. Choose with --agent")
    notes += kept_apart(runs)
    comparisons = make_comparisons(runs, frames, METHODS[method], references)
    if references and not any(comparison.published_rows for comparison in comparisons):
        notes.append("No published result is shown, since none is on an Atari game that all agents played.")
    return Report(paths, files, METHODS[method], comparisons, scalings, notes, left_out)


def left_out_note(envs: Sequence[str]) -> str:
    return f"Left out on request: {', '.join(envs)}." if envs else ""


def _reaching(runs: Sequence[RunScores], frames: int, notes: list[str]) -> list[RunScores]:
    kept = [cut for run in runs if (cut := run.until(frames))]
    if not kept:
        raise InputError(f"no run has a score at {frames:,} frames")
    if short := list(dict.fromkeys(f"{run} ({run.kind})" for run in runs if not run.until(frames))):
        left_out = f"{counted(len(short), 'curve')} ({listed(short, separator='; ')})"
        notes.append(f"Left out for having no score at {frames:,} frames: {left_out}.")
    return kept


def _comparison_dict(comparison: Comparison) -> dict[str, Any]:
    shared = comparison.shared_games if comparison.compares_games else []
    return {
        "protocol": comparison.protocol,
        "kind": comparison.kind,
        "agents": {entry.name: _entry_dict(comparison, entry) for entry in comparison.entries},
        "shared_games": shared,
        "on_shared_games": {e.name: _aggregates(e, shared) for e in comparison.atari_entries if shared},
        "improvements": [
            each._asdict() | {"probability": each.probability.to_dict()} for each in comparison.improvements
        ],
        "published": [_published_dict(row) for row in comparison.published_rows],
        "notes": caveats(comparison),
    }


def _published_dict(row: PublishedRow) -> dict[str, Any]:
    facts = {name: value for name, value in row._asdict().items() if name != "aggregates"}
    return facts | {name: each.to_dict() for name, each in row.aggregates.items()}


def _entry_dict(comparison: Comparison, entry: Entry) -> dict[str, Any]:
    atari5 = entry.atari5()
    return {
        "protocol": comparison.protocol,
        "kind": comparison.kind,
        "frames": entry.game_frames,
        "games": len(entry.games),
        "missing_games": entry.missing_games,
        **_aggregates(entry, entry.games),
        "atari5": atari5 and atari5.to_dict(),
        "returns": {
            env: entry.returns[env].to_dict() | {"seeds": len(runs), "frames": entry.frames[env]}
            for env, runs in entry.runs.items()
        },
    }


def _aggregates(entry: Entry, games: Sequence[str]) -> dict[str, Any]:
    if not games:
        return {name: dict.fromkeys(("value", "low", "high")) for name in statistics.AGGREGATES}
    return {name: value.to_dict() for name, value in entry.aggregates(games).items()}


def _gather(
    folders: Sequence[Found], files: Sequence[Path], agents: Sequence[str], score: str | None
) -> tuple[list[Result], list[str]]:
    """The results of `agents` in their order, or of all, and notes on the inputs."""
    notes: list[str] = []
    from_files, in_files = read_score_files(files, notes, agents, score)
    found = [*read_run_folders(folders, notes), *from_files]
    notes = list(dict.fromkeys(notes))
    known = {run.agent for run in found} | in_files
    if not known:
        raise InputError(f"there are no scores yet. {' '.join(notes)}")
    if absent := [name for name in agents if name not in known]:
        raise unknown_name("agent", absent[0], sorted(known))
    if agents:
        found = sorted((run for run in found if run.agent in agents), key=lambda run: agents.index(run.agent))
    seen: dict[tuple, Result] = {}
    for run in found:
        if (first := seen.setdefault(run.identity, run)) is not run:
            raise InputError(f"{run} comes twice, in {first.origin} and in {run.origin}. Leave one out")
    return found, notes


def _find_inputs(paths: Sequence[Path]) -> tuple[list[Found], list[Path]]:
    """Runs and score files, each once. A folder without runs stands for the score files in it."""
    folders: dict[Path, Found] = {}
    files: list[Path] = []
    for path in paths:
        if not path.is_dir() and path.suffix != ".toml":
            files.append(path)
        elif runs := find_runs(path):
            folders |= {run.path.resolve(): run for run in runs}
        elif own := {*path.glob("[!.]*.csv"), *path.rglob("*monitor.csv")} or set(path.glob("[!.]*.json")):
            files += sorted(own)
        else:
            raise InputError(f"{path} holds no runs and no score files")
    return list(folders.values()), list({path.resolve(): path for path in files}.values())
