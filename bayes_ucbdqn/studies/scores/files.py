"""Score files: checks their rows and gathers them into runs, and writes runs as such rows."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import cache
from pathlib import Path

import numpy as np

from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.outputs import from_text_cell
from bayes_ucbdqn.common.settings import parse_count, read_text
from bayes_ucbdqn.envs.deep_sea import find_sea
from bayes_ucbdqn.envs.games import baselines, find_game
from bayes_ucbdqn.studies.names import require_label
from bayes_ucbdqn.studies.scores.other_tools import read_dopamine, read_monitor
from bayes_ucbdqn.studies.scores.results import KINDS, UNKNOWN, DeepSeaResult, RunScores
from bayes_ucbdqn.studies.scores.sheets import NumberColumn, Row, Sheet, read_sheet
from bayes_ucbdqn.studies.tables import Cell, Table

_LARGEST_FILE_BYTES = 100_000_000
_DEVIATION = re.compile(r"(?<=\d) ?(?:(?:±|\+/?-|\$?\\pm\$?) ?\d[\d.,]*|\(±? ?\d[\d.,]*\))$")
_SOLVED = {"1": True, "true": True, "0": False, "false": False, "": None}

Key = tuple[str, str, str, str, str]  # agent, env, seed, protocol, kind
Points = dict[int | None, tuple[float, int]]  # score and row, by frames


class ScoreFiles:
    """Reads the rows of `agents`, or of all. `score` names the column of scores, where a file has it."""

    def __init__(self, agents: Collection[str] = (), score: str | None = None) -> None:
        self._agents, self._score = agents, score
        self.notes: list[str] = []
        self.agents_seen: set[str] = set()
        self.columns_seen: set[str] = set()

    def read(self, path: Path) -> list[RunScores | DeepSeaResult]:
        sheet = self._sheet(path)
        self.columns_seen.update(sheet.columns)
        if any("score" in row and _DEVIATION.search(row["score"]) for _, row in sheet.rows):
            self.notes.append(f"{path.name} gives means with deviations, and the deviations were left out.")
        spellings: dict[str, str] = {}  # DQN and dqn are one agent
        for _, row in sheet.rows:
            agent = from_text_cell(row.get("agent", path.stem))
            row["agent"] = spellings.setdefault(unicodedata.normalize("NFKC", agent).casefold(), agent)
            row["score"] = _DEVIATION.sub("", row.get("score", ""))
        self.agents_seen.update(spellings.values())
        return _gathered(path, sheet, self._agents)

    def _sheet(self, path: Path) -> Sheet:
        if path.is_file() and path.stat().st_size > _LARGEST_FILE_BYTES:
            raise InputError(f"{path} is larger than the {_LARGEST_FILE_BYTES // 10**6} MB of a score file")
        text = read_text(path)
        if path.suffix.lower() == ".json":
            return read_dopamine(path, text, self.notes)
        if text.startswith("#{"):
            return read_monitor(path, text, self.notes)
        return read_sheet(path, text, self._score, self.notes)


def score_table(results: Iterable[RunScores | DeepSeaResult]) -> Table:
    """Every measurement, in the form that `ScoreFiles` reads."""
    columns = ["agent", "game", "seed", "frames", "score", "protocol", "kind"]
    rows: list[list[Cell]] = []
    deep_sea: list[list[Cell]] = []
    for run in results:
        if isinstance(run, DeepSeaResult):
            outcome = run.played, None if run.solved is None else int(run.solved)
            deep_sea.append([run.agent, run.sea.name, run.seed, None, None, run.protocol, None, *outcome])
            continue
        counts = [None] if run.frames is None else run.frames.tolist()
        for frames, score in zip(counts, run.scores.tolist(), strict=True):
            rows.append([run.agent, run.env, run.seed, frames, score, run.protocol, run.kind])
    if not deep_sea:
        return Table(columns, rows)
    return Table([*columns, "episodes", "solved"], [*([*row, None, None] for row in rows), *deep_sea])


def _gathered(path: Path, sheet: Sheet, agents: Collection[str]) -> list[RunScores | DeepSeaResult]:
    scores, counts = (
        NumberColumn((row.get(name, "") for _, row in sheet.rows), comma_separated=sheet.comma_separated)
        for name in ("score", "frames")
    )
    runs: dict[Key, Points] = defaultdict(dict)
    deep_sea = []
    for number, row in sheet.rows:
        if agents and row["agent"] not in agents:
            continue
        try:
            key = _key(row)
            if not row["score"]:
                deep_sea.append(_deep_sea_result(row, key, f"{path}, row {number}"))
                continue
            frames, points = _count(row.get("frames", ""), "frames", counts), runs[key]
            if frames in points:
                raise InputError(
                    f"a second score for {key[0]} on {key[1]}, after row {points[frames][1]}. "
                    "Remove one, or tell them apart by a column agent, seed or frames"
                )
            if points and (frames is None or None in points):
                raise InputError(f"{key[0]} on {key[1]} has rows with frames and rows without")
            points[frames] = scores.read(row["score"]), number
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from error
    return [*(_run(path, key, points) for key, points in runs.items()), *deep_sea]


def _key(row: Row) -> Key:
    if not row["agent"]:
        raise InputError("the agent is empty")
    require_label(row["agent"])
    kind = row.get("kind", "").lower() or UNKNOWN
    if kind not in KINDS:
        raise unknown_name("kind", kind[:40], KINDS)
    seed = row.get("seed", "")
    if whole := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", seed):
        seed = whole[1]
    protocol = row.get("protocol") or UNKNOWN
    if "=" not in protocol:  # in an env's arguments, case matters
        protocol = protocol.lower()
    return row["agent"], _env(row["game"]), seed and _label(seed), _label(protocol), kind


@cache
def _label(cell: str) -> str:
    require_label(cell)
    return from_text_cell(cell)


@cache
def _env(name: str) -> str:
    if not name:
        raise InputError("the game is empty")
    # EnvPool's ids are Gymnasium's without the namespace.
    if game := find_game(name) or (name.lower().endswith("-v5") and find_game(f"ALE/{name}")):
        return game
    words = re.sub(r"[\s-]+", "_", name.lower())
    shortened = [game for game in baselines() if len(words) > 3 and f"_{words}_" in f"_{game}_"]
    if nearest := shortened or get_close_matches(name.lower().replace(" ", "_"), baselines(), 1, 0.75):
        raise InputError(f"unknown game {name!r}. Did you mean {nearest[0]!r}?")
    return _label(name)


def _count(cell: str, name: str, column: NumberColumn) -> int | None:
    if not cell:
        return None
    try:
        count = parse_count(cell) if cell[-1] in "kKmM" else column.read(cell, whole=True)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if not 0 <= count < 2**53 or count != int(count):
        raise InputError(f"{name} must be a whole number, 0 or more, not {cell[:40]!r}")
    return int(count)


def _deep_sea_result(row: Row, key: Key, origin: str) -> DeepSeaResult:
    """A row without a score, which says how many episodes a run played on a Deep Sea, and if it solved it."""
    agent, env, seed, protocol, _ = key
    sea, cell = find_sea(env, {}), row.get("episodes", "")
    played = _count(cell, "episodes", NumberColumn([cell], comma_separated=False))
    if not sea or played is None:
        raise InputError("the score is empty")
    if row["solved"].lower() not in _SOLVED:
        raise InputError(f"solved must be 1, 0, or empty while undecided, not {row['solved'][:40]!r}")
    protocol = "default" if protocol == UNKNOWN else protocol
    return DeepSeaResult(agent, sea, seed, protocol, played, _SOLVED[row["solved"].lower()], origin)


def _run(path: Path, key: Key, points: Points) -> RunScores:
    order = sorted(points, key=lambda frames: frames or 0)
    first_row = min(number for _, number in points.values())
    return RunScores(
        *key,
        frames=None if None in points else np.array(order),
        scores=np.array([points[frames][0] for frames in order]),
        origin=f"{path}, row {first_row}",
    )
