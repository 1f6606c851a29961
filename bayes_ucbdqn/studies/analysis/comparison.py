"""The agents that share a protocol and a kind of score, and the published results beside them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from bayes_ucbdqn.bootstrap import Method
from bayes_ucbdqn.envs.games import baselines
from bayes_ucbdqn.studies.analysis import statistics
from bayes_ucbdqn.studies.analysis.entry import Entry
from bayes_ucbdqn.studies.scores.published import Published
from bayes_ucbdqn.studies.scores.results import KINDS, RunScores, common_frames, grouped
from bayes_ucbdqn.studies.tables import Estimate

_ATARI = ""  # the games are read at one frame count, and every other env at its own
_KIND_TITLES = {
    "evaluation": "Evaluation scores",
    "training": "Training returns",
    "best": "Best scores during training",
    "unknown": "Scores of unknown kind",
}


class PublishedRow(NamedTuple):
    """One row of the table that sets published agents beside those of a comparison."""

    agent: str
    credit: str | None  # None for an agent of the comparison
    protocol: str
    kind: str
    frames: int | None
    games: int
    aggregates: dict[str, Estimate]


def published_rows(
    entries: Sequence[Entry], games: Sequence[str], published: Sequence[Published], method: Method
) -> list[PublishedRow]:
    """For each set of `games` that published agents played: the entries on it, and then those agents."""
    groups = defaultdict(list)
    for each in published:
        if shared := [game for game in each.games if game in games or not each.runs]:
            groups[tuple(shared)].append(each)
    rows = []
    for own_games, group in groups.items():
        for entry in entries if set(own_games) <= set(games) else ():
            run = entry.runs[own_games[0]][0]
            facts = run.protocol, run.kind, entry.game_frames, len(own_games)
            rows.append(PublishedRow(entry.name, None, *facts, entry.aggregates(own_games)))
        for each in group:
            aggregates = {name: Estimate(value) for name, value in each.aggregates.items()}
            aggregates = aggregates or entry_of(each, method).aggregates(own_games)
            facts = each.protocol, each.kind, each.frames, len(own_games)
            rows.append(PublishedRow(each.agent, each.credit, *facts, aggregates))
    return rows


def entry_of(published: Published, method: Method) -> Entry:
    return Entry(published.agent, published.runs, dict.fromkeys(published.games, published.frames), method)


class Improvement(NamedTuple):
    agent: str
    over: str
    envs: int
    probability: Estimate


class Comparison:
    """The runs with one protocol and one kind of score, by agent, and the frames at which they are read."""

    def __init__(
        self, runs: Sequence[RunScores], frames: int | None, method: Method, published: Sequence[Published]
    ) -> None:
        self.protocol, self.kind = runs[0].protocol, runs[0].kind
        self.title = f"{_KIND_TITLES[self.kind]} (protocol: {self.protocol})"
        self.runs = runs
        self.envs = sorted({run.env for run in runs})
        by_agent = grouped(runs, lambda run: run.agent)

        # Where runs have no frame count in common, each agent is read at its own, and none is compared.
        groups = grouped(runs, _group)
        self._frames = {group: frames or common_frames(own) for group, own in groups.items()}
        self.unaligned_envs = {
            run.env for run in runs if run.frames is not None and self._frames[_group(run)] is None
        }
        self.entries = [Entry(name, own, self._frames_by_env(own), method) for name, own in by_agent.items()]
        self.atari_entries = [entry for entry in self.entries if entry.games]
        self.shared_games = [
            game
            for game in self.envs
            if game in baselines() and all(game in entry.runs for entry in self.atari_entries)
        ]
        self.method, self.published = method, published if self.shared_games else []
        self.published_rows = published_rows(self.atari_entries, self.shared_games, self.published, method)

    @property
    def compares_games(self) -> bool:
        """Whether the Atari agents have games, and a frame count, in common."""
        return bool(self.shared_games) and not self.unaligned_envs & baselines().keys()

    @cached_property
    def improvements(self) -> list[Improvement]:
        """For each pair, on the envs that the two share."""
        results = []
        for one, other in combinations(self.entries, 2):
            if envs := [env for env in one.runs if env in other.runs and env not in self.unaligned_envs]:
                probability = statistics.improvement(one.raw.on(envs), other.raw.on(envs))
                results.append(Improvement(one.name, other.name, len(envs), probability))
        return results

    def _frames_by_env(self, runs: Sequence[RunScores]) -> dict[str, int | None]:
        frames = {g: self._frames[g] or common_frames(own) for g, own in grouped(runs, _group).items()}
        return {run.env: frames[_group(run)] for run in runs}


def make_comparisons(
    runs: Sequence[RunScores], frames: int | None, method: Method, published: Sequence[Published]
) -> list[Comparison]:
    groups = grouped(runs, lambda run: (KINDS.index(run.kind), run.protocol))
    return [Comparison(groups[key], frames, method, published) for key in sorted(groups)]


def _group(run: RunScores) -> str:
    return _ATARI if run.env in baselines() else run.env
