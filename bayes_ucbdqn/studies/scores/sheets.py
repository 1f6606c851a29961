"""Reads a CSV or Markdown table as people save it: finds its header, its columns and its decimal mark."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise, product
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.studies.names import listed

_HEADER_WITHIN_ROWS = 50
_DELIMITERS = ",;\t|"
_MARKDOWN_RULE = re.compile(r"^(?=.*\|)(?=.*-)[-|: \t\r]+$", re.MULTILINE)  # as in |---|--:|
_LABELS = ("game", "agent", "seed", "frames", "protocol", "kind", "settings")
_COLUMNS = {name: name for name in (*_LABELS, "score")} | {"return": "score", "run": "seed"}
_STAND_INS = {  # read if the column itself is absent
    "game": ("env", "environment", "env id", "task"),
    "score": ("reward", "mean score", "mean return", "mean reward"),
    "agent": ("algorithm", "algo", "method", "exp name"),
}
_DEEP_SEA = ("episodes", "solved")  # together, they stand for a score
_STEPS = ("step", "steps", "timestep", "timesteps")
_SUMMARY_ROWS = {"total", "sum", "mean", "average", "median", "iqm"}
_BASELINES = ("random", "human")
_NOT_PLAYED = ("", "-", "–", "—", "n/a")
# A column with such a name is a measurement, not an agent.
_MEASURE = re.compile(
    r"/|(?<![a-z-])(score|return|reward|point|mean|median|avg|average|std|sd|min|max|best|final|loss|length"
    r"|episode|step|timestep|time|runtime|year|name|id|normali[sz]ed)s?(?![a-z])"
)

Line = tuple[int, list[str]]  # its number in a spreadsheet, and its cells
Row = dict[str, str]  # by the meaning of each column
_LARGEST = 1e15
_OTHER = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, other in _OTHER.items()
}


class Sheet(NamedTuple):
    rows: list[tuple[int, Row]]  # each with its number in a spreadsheet
    point_by_default: bool = True  # false where the delimiter hints at a decimal comma
    columns: tuple[str, ...] = ()  # in lower case


def read_sheet(path: Path, text: str, score: str | None, notes: list[str]) -> Sheet:
    """The table's rows, with one score each. `score` names the column of scores, if the file has it."""
    try:
        ((header_row, header), *body), point_by_default = _find_table(path, text, score)
    except csv.Error as error:
        raise InputError(f"{path} is not a valid table: {error}") from error
    names = _names(header)
    where = f"{path}, row {header_row}"
    columns = _columns(where, names, _meanings(names, score))
    others = {index: name for index, name in enumerate(header) if name and index not in columns.values()}
    lines = list(_data(path, body, names, columns["game"], notes))
    if not lines:
        raise InputError(f"{path} has a header and no scores")
    rows = [(number, {name: cells[index] for name, index in columns.items()}) for number, cells in lines]

    if "score" not in columns and "solved" not in columns:
        numeric = {i: name for i, name in others.items() if any(_is_number(cells[i]) for _, cells in lines)}
        agents = {index: name for index, name in numeric.items() if names[index] not in _BASELINES}
        if "agent" in columns or not agents or any(_MEASURE.search(names[index]) for index in others):
            choices = listed([repr(name) for name in (numeric or others).values()], 8)
            raise InputError(f"{where}: no column is called score. Name one with --score: {choices}")
        notes.append(f"{path.name} was read as a column for each agent: {', '.join(agents.values())}.")
        others = {index: name for index, name in others.items() if index not in agents}
        rows = [
            (number, row | {"agent": agent, "score": cells[index]})
            for (number, row), (_, cells) in zip(rows, lines, strict=True)
            for index, agent in agents.items()
            if cells[index].lower() not in _NOT_PLAYED
        ]
    if ignored := [name for name in others.values() if name.isprintable()]:
        notes.append(f"{path.name} has columns that were not read: {listed(ignored, 12)}.")
    return Sheet(rows, point_by_default, tuple(names))


def _find_table(path: Path, text: str, score: str | None) -> tuple[list[Line], bool]:
    """The lines from the header on, and whether a point marks decimals unless the numbers say otherwise."""
    tables = [table for lines in _markdown_tables(text) if (table := _from_header(lines, score, {"game"}, 1))]
    if len(tables) > 1:
        raise InputError(f"{path} has several tables of scores, at rows {[each[0][0] for each in tables]}")
    if tables:
        return tables[0], True
    for needed, delimiter in product(({"game", "score"}, {"game"}), _DELIMITERS):
        rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        if table := _from_header(enumerate(rows, 1), score, needed, _HEADER_WITHIN_ROWS):
            return table, delimiter == ","
    first_line = text.lstrip().partition("\n")[0]
    raise InputError(
        f"{path} has no header with a column game, and a column score or one for each agent. "
        f"It begins {first_line[:80]!r}"
    )


def _markdown_tables(text: str) -> Iterator[list[Line]]:
    """The tables of a Markdown page, without their markup."""
    tokens = MarkdownIt().enable("table").parse(text) if _MARKDOWN_RULE.search(text) else []
    for table in SyntaxTreeNode(tokens).walk():
        if table.type == "table":
            rows = (row for row in table.walk() if row.type == "tr")
            yield [(row.map[0] + 1, list(map(_plain, row.children))) for row in rows if row.map]


def _plain(cell: SyntaxTreeNode) -> str:
    return "".join(node.content for node in cell.walk() if node.type in ("text", "code_inline"))


def _from_header(lines: Iterable[Line], score: str | None, needed: set[str], within: int) -> list[Line]:
    """The lines from a header with the `needed` columns on, if one of the first lines is that."""
    trimmed = ((number, [" ".join(cell.split()) for cell in cells]) for number, cells in lines)
    filled = (line for line in trimmed if any(line[1]))
    first = list(islice(filled, within + 1))
    for index, ((number, cells), (_, below)) in enumerate(islice(pairwise([*first, (0, [])]), within)):
        named = set(_meanings(_names(cells), score).values())
        # pandas writes the games in a first column without a name.
        is_index = not cells[0] and any(map(_is_number, below[1:])) and below[0] and not _is_number(below[0])
        if is_index and needed == {"game"} and "game" not in named:
            cells, named = ["game", *cells[1:]], {"game"}
        if sum(map(bool, cells)) > 1 and needed <= named:
            return [(number, cells), *first[index + 1 :], *filled]
    return []


def _meanings(names: list[str], score: str | None) -> dict[str, str]:
    """The column that each name stands for, if any."""
    meanings = {name: _COLUMNS[name] for name in names if name in _COLUMNS}
    if score and score.lower() in names:
        meanings = {name: each for name, each in meanings.items() if each != "score"}
        meanings[score.lower()] = "score"
    elif set(_DEEP_SEA) <= set(names):
        meanings |= {name: name for name in _DEEP_SEA}
    absent = _STAND_INS.keys() - meanings.values()
    spaced = {name: name.replace("_", " ") for name in names}
    return {name: each for each in absent for name in names if spaced[name] in _STAND_INS[each]} | meanings


def _columns(where: str, names: list[str], meanings: dict[str, str]) -> dict[str, int]:
    columns = {meanings[name]: index for index, name in enumerate(names) if name in meanings}
    for index, name in enumerate(names):
        if name in meanings and columns[meanings[name]] != index:
            twin = names[columns[meanings[name]]]
            raise InputError(f"{where}: {name!r} and {twin!r} mean the same. Keep one, or use --score")
        if name in _STEPS and "frames" not in columns:
            raise InputError(f"{where}: {name!r} is ambiguous, since an Atari step is 4 frames. Give frames")
    return columns


def _data(path: Path, lines: list[Line], names: list[str], game: int, notes: list[str]) -> Iterator[Line]:
    """The lines that hold data, each as wide as the header."""
    width = max(index for index, name in enumerate(names, 1) if name)
    for number, cells in lines:
        if any(cells[width:]):
            raise InputError(f"{path}, row {number}: more cells than columns. Is there a comma in a number?")
        cells += [""] * (width - len(cells))
        if (heading := cells[game] or cells[0]).lower() in _SUMMARY_ROWS:
            notes.append(f"Row {number} of {path.name}, {heading!r}, is no game and was left out.")
        elif _names(cells)[:width] != names[:width]:  # joined files repeat the header
            yield number, cells


def _names(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells]


def _is_number(cell: str) -> bool:
    return bool(re.match(r"[-+−]?[.,]?\d", cell))


class NumberColumn:
    """Numbers in which `.` and `,` may each mark decimals or group thousands.

    `1,234` has two readings. It takes the one that another cell, such as `0,5`, shows for its mark.
    """

    def __init__(self, cells: Iterable[str], *, point_by_default: bool) -> None:
        self._readings = {cell: _readings(cell) for cell in set(cells)}
        self._decimal_marks: dict[str, set[str]] = {".": set(), ",": set()}  # of clear cells with that mark
        for cell, readings in self._readings.items():
            if len(readings) == 1:
                for mark in _OTHER.keys() & cell:
                    self._decimal_marks[mark] |= readings.keys()
        if point_by_default and not self._decimal_marks["."] and "," not in self._decimal_marks[","]:
            self._decimal_marks["."] = {"."}  # ordinary CSV

    def read(self, cell: str, *, whole: bool = False) -> float:
        """The cell's value. Nobody gives a `whole` number three decimals, so there `200,000` is 200000."""
        readings = self._readings[cell]
        if not readings:
            raise InputError(f"{cell[:40]!r} is not a number")
        number = next(iter(readings.values()))
        if len(set(readings.values())) > 1:
            shown = self._decimal_marks["." if "." in cell else ","]
            grouped, decimal = sorted(readings.values(), key=abs, reverse=True)
            if whole and not shown:
                return grouped
            if len(shown) != 1:
                raise InputError(f"{cell!r} is ambiguous: write it as {grouped:.0f} or as {decimal:.4f}")
            number = readings[next(iter(shown))]
        if abs(number) >= _LARGEST:
            raise InputError(f"{cell[:40]!r} is too large: the limit is {_LARGEST:.0e}")
        return number


def _readings(cell: str) -> dict[str, float]:
    """The cell's value for each decimal mark under which it is a number."""
    text = cell.replace("−", "-")
    return {
        mark: float(re.sub(rf"[{_OTHER[mark]}'’\s]", "", text).replace(mark, "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }
