"""What a reader has to know before trusting a comparison's numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bayes_ucbdqn.envs.games import baselines
from bayes_ucbdqn.studies.analysis.comparison import Comparison
from bayes_ucbdqn.studies.names import counted, listed
from bayes_ucbdqn.studies.scores.results import KINDS, UNKNOWN, RunScores, grouped
from bayes_ucbdqn.studies.suites import suites

_ATARI5_FITTED_ABOVE = 0.4
_ENOUGH_SEEDS = 5
_FEW_GAMES = 10


def caveats(comparison: Comparison) -> list[str]:
    topics = _of_kind, _of_games, _of_frames, _of_seeds, _of_published
    return [note for topic in topics for note in topic(comparison)]


def kept_apart(runs: Sequence[RunScores]) -> Iterator[str]:
    """Why an agent stands in no table with the first one."""
    if not runs:
        return
    (first, its_runs), *others = grouped(runs, lambda run: run.agent).items()
    tasks = {(run.env, run.protocol, run.kind) for run in its_runs}
    envs = sorted({run.env for run in its_runs})
    for agent, own in others:
        if any((run.env, run.protocol, run.kind) in tasks for run in own):
            continue
        apart = f"{agent} is not compared with {first}"
        if theirs := next((run for run in own if run.env in envs), None):
            ours = min(
                (run for run in its_runs if run.env == theirs.env), key=lambda run: KINDS.index(run.kind)
            )
            yield (
                f"{apart}: its protocol and kind are {theirs.protocol!r} and {theirs.kind!r}, against "
                f"{ours.protocol!r} and {ours.kind!r}. If a file's scores were measured in the same way, "
                "say so in its columns protocol and kind."
            )
        else:
            yield f"{apart}: it played {listed(sorted({run.env for run in own}))}, and not {listed(envs)}."


def _of_kind(comparison: Comparison) -> Iterator[str]:
    if comparison.kind == "best":
        yield "These are the best scores during training, which are higher than final ones."
    if comparison.kind == "training":
        yield (
            "These are returns while exploring, not evaluation scores. A run folder's are means over a "
            "twentieth of the run, at most 1M frames; a file's may be over another span."
        )
    if UNKNOWN in (comparison.kind, comparison.protocol) and len(comparison.entries) > 1:
        yield "The protocol or the kind of score is unknown, so these agents may not be comparable."


def _of_games(comparison: Comparison) -> Iterator[str]:
    agents_lacking = defaultdict(list)
    for entry in comparison.atari_entries:
        agents_lacking[tuple(entry.missing_games)].append(entry.name)
    for missing, agents in agents_lacking.items():
        games = set(baselines()) - set(missing)
        suite = "".join(f" (the {name} suite)" for name, own in suites().items() if set(own) == games)
        if missing:
            played = f"{len(games)} of {len(baselines())} games{suite}"
            which = ", ".join(missing) if len(games) > _FEW_GAMES else f"all but {', '.join(sorted(games))}"
            yield f"{'; '.join(agents)}: {played}. Missing: {which}."
    if len(agents_lacking) > 1:
        shared = counted(len(comparison.shared_games), "game")
        yield f"The agents played different games. Compare them only on those they share: {shared}."
    if raw := [env for env in comparison.envs if env not in baselines()]:
        yield f"No human baseline, so raw returns only: {listed(raw, 10)}."
    if any((value := entry.atari5()) and value.value < _ATARI5_FITTED_ABOVE for entry in comparison.entries):
        yield f"Atari-5 was fitted on agents above {_ATARI5_FITTED_ABOVE}. Below that it extrapolates."


def _of_frames(comparison: Comparison) -> Iterator[str]:
    read = [
        (run, run.frames, entry.frames[env])
        for entry in comparison.entries
        for env, runs in entry.runs.items()
        for run in runs
        if run.frames is not None
    ]
    if unfinished := [str(run) for run in comparison.runs if not run.finished]:
        yield f"Unfinished: {counted(len(unfinished), 'run')} ({listed(unfinished, separator='; ')})."
    if later := [counts[-1] for _, counts, at in read if at is not None and counts[-1] > at]:
        yield (
            f"Runs are compared at a common frame count, though {len(later):,} of them went further, up to "
            f"{max(later):,} frames. --frames chooses the count."
        )
    if between := sum(at is not None and at not in counts for _, counts, at in read):
        yield f"Not measured at exactly that frame count, and interpolated: {counted(between, 'run')}."
    if ends := [counts[-1] for run, counts, _ in read if run.env in comparison.unaligned_envs]:
        yield (
            f"These runs have no frame count in common: they end between {min(ends):,} and {max(ends):,} "
            "frames. The scores are not comparable, and no agent is tested against another."
        )
    if read and (unknown := sorted({run.agent for run in comparison.runs if run.frames is None})):
        yield f"The frame count is unknown for {listed(unknown, 3, '; ')}, and may differ from the others'."


def _of_seeds(comparison: Comparison) -> Iterator[str]:
    counts = {entry.name: entry.seed_counts(list(entry.runs)) for entry in comparison.entries}
    over_games = [entry.name for entry in comparison.entries if entry.raw.over == "games"]
    if over_games:
        yield (
            f"With one seed a game, these agents' intervals are over games: {listed(over_games, 10, '; ')}. "
            "They show how far the result could move on other games like these, each played once. "
            "They do not show how far it would move on the same games with another seed."
        )
    if single := [name for name, seeds in counts.items() if min(seeds) == 1 and name not in over_games]:
        yield f"No interval where a game has only one seed: {listed(single, 10, '; ')}."
    if any(1 < count < _ENOUGH_SEEDS for seeds in counts.values() for count in seeds):
        yield f"With fewer than {_ENOUGH_SEEDS} seeds, bootstrap intervals are too narrow."


def _of_published(comparison: Comparison) -> Iterator[str]:
    credited: dict[str, list[str]] = defaultdict(list)
    for row in comparison.published_rows:
        if row.credit and row.agent not in credited[row.credit]:
            credited[row.credit].append(row.agent)
    for credit, agents in credited.items():
        yield f"Published, not measured here: {', '.join(agents)}: {credit}."
    if credited:
        yield (
            "Published rows are comparable with others only where games, frames, protocol and kind agree. "
            "With one score a game, their intervals are over games."
        )
