"""What a reader has to know before trusting a comparison's numbers."""

from collections.abc import Iterator, Sequence

from bayes_ucbdqn.envs.games import baselines
from bayes_ucbdqn.studies.analysis.comparison import Comparison
from bayes_ucbdqn.studies.names import counted, listed
from bayes_ucbdqn.studies.scores.results import UNKNOWN, RunScores, grouped

_ATARI5_FITTED_ABOVE = 0.4
_ENOUGH_SEEDS = 5
_FEW_GAMES = 10


def caveats(comparison: Comparison) -> list[str]:
    return [note for topic in (_of_tasks, _of_frames, _of_seeds, _of_published) for note in topic(comparison)]


def kept_apart(runs: Sequence[RunScores]) -> Iterator[str]:
    """Why an agent stands in no table with the first one."""
    tasks = {
        agent: sorted({f"{run.env} (protocol {run.protocol}, kind {run.kind})" for run in own})
        for agent, own in grouped(runs, lambda run: run.agent).items()
    }
    for agent, own in tasks.items():
        if set(own).isdisjoint(tasks[first := runs[0].agent]):
            yield f"{agent} is not compared with {first}: it has {listed(own)}, not {listed(tasks[first])}."


def _of_tasks(comparison: Comparison) -> Iterator[str]:
    if comparison.kind == "training":
        yield "These are returns while exploring. Files and run folders may average them over other spans."
    if UNKNOWN in (comparison.kind, comparison.protocol) and len(comparison.entries) > 1:
        yield "The protocol or the kind of score is unknown, so these agents may not be comparable."
    by_missing = grouped(comparison.atari_entries, lambda entry: tuple(entry.missing_games))
    for missing, entries in by_missing.items():
        games, agents = entries[0].games, "; ".join(entry.name for entry in entries)
        if missing:
            which = ", ".join(missing) if len(games) > _FEW_GAMES else f"all but {', '.join(games)}"
            yield f"{agents}: {len(games)} of {len(baselines())} games. Missing: {which}."
    if len(by_missing) > 1:
        shared = counted(len(comparison.shared_games), "game")
        yield f"The agents played different games. Compare them only on those they share: {shared}."
    if any((value := entry.atari5()) and value.value < _ATARI5_FITTED_ABOVE for entry in comparison.entries):
        yield f"Atari-5 was fitted on agents above {_ATARI5_FITTED_ABOVE}. Below that it extrapolates."


def _of_frames(comparison: Comparison) -> Iterator[str]:
    read = [
        (run.frames, at)
        for entry in comparison.entries
        for env, runs in entry.runs.items()
        for run in runs
        if run.frames is not None and (at := entry.frames[env]) is not None
    ]
    if unfinished := [str(run) for run in comparison.runs if not run.finished]:
        yield f"Unfinished: {counted(len(unfinished), 'run')} ({listed(unfinished, separator='; ')})."
    if later := sum(counts[-1] > at for counts, at in read):
        yield f"{counted(later, 'run')} went past the common frame count. --frames chooses another."
    if between := sum(at not in counts for counts, at in read):
        yield f"Not measured at exactly that frame count, and interpolated: {counted(between, 'run')}."
    if comparison.unaligned_envs:
        yield "The runs have no frame count in common, so the scores are not comparable and are not tested."
    if read and (unknown := sorted({run.agent for run in comparison.runs if run.frames is None})):
        yield f"The frame count is unknown for {listed(unknown, 3, '; ')}, and may differ from the others'."


def _of_seeds(comparison: Comparison) -> Iterator[str]:
    entries = comparison.entries
    if over_games := [entry.name for entry in entries if entry.raw.over == "games"]:
        yield (
            f"With one seed a game, these agents' intervals are over games: {listed(over_games, 10, '; ')}. "
            "They do not show how far a result would move on the same games with another seed."
        )
    if single := [entry.name for entry in entries if not entry.raw.over]:
        yield f"No interval where an env has only one seed: {listed(single, 10, '; ')}."
    if any(1 < len(runs) < _ENOUGH_SEEDS for entry in entries for runs in entry.runs.values()):
        yield f"With fewer than {_ENOUGH_SEEDS} seeds, bootstrap intervals are too narrow."


def _of_published(comparison: Comparison) -> Iterator[str]:
    published = [row for row in comparison.published_rows if row.credit]
    for credit, rows in grouped(published, lambda row: row.credit).items():
        yield f"Published, not measured here: {', '.join(dict.fromkeys(r.agent for r in rows))}: {credit}."
    if published:
        yield "Published rows are comparable with others only where games, frames, protocol and kind agree."
