"""One table as plain text, CSV, Markdown or LaTeX. In each of them, users' text stays text."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import rich.console
import rich.table
from pylatexenc.latexencode import RULE_REGEX, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from bayes_ucbdqn.common.outputs import as_text_cell
from bayes_ucbdqn.common.scores_text import format_score

_LATEX_RULES = [
    (re.compile(r"\|"), r"\\textbar{}"),
    (re.compile(r"^[\[*]"), r"{}\g<0>"),  # or it would extend the `\\` above
    (re.compile(r"[\u0400-\u052f]"), r"\g<0>"),  # Cyrillic's macros need another font encoding
]
_LATEX = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_REGEX, _LATEX_RULES), "defaults"],
    unknown_char_warning=False,
)


class Estimate(NamedTuple):
    """A value with its interval over seeds, if it has one."""

    value: float
    low: float | None = None
    high: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


class OverGames(Estimate):
    """An estimate whose interval is over games. Scripts must not take that for one over seeds."""

    def to_dict(self) -> dict[str, Any]:
        return Estimate(self.value).to_dict() | {"over_games": {"low": self.low, "high": self.high}}


Cell = str | int | float | Estimate | None


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""

    @property
    def shown(self) -> list[list[str]]:
        """The rows, as people read them."""
        return [[_show(cell) for cell in row] for row in self.rows]

    @property
    def numeric(self) -> list[bool]:
        columns = zip(*self.rows, strict=True)
        return [any(isinstance(cell, int | float | Estimate) for cell in column) for column in columns]


def as_text(table: Table) -> str:
    grid = rich.table.Table(box=None, pad_edge=False)
    for name, right in zip(table.columns, table.numeric, strict=True):
        grid.add_column(name, justify="right" if right else "left")
    for row in table.shown:
        grid.add_row(*row)
    text = io.StringIO()
    literal: dict[str, Any] = {"markup": False, "emoji": False, "color_system": None, "force_jupyter": False}
    rich.console.Console(file=text, width=10**6, **literal).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def as_frame(table: Table) -> pd.DataFrame:
    """For a spreadsheet: numbers in full, and an estimate as three columns."""
    columns = []
    for name, cells in zip(map(as_text_cell, table.columns), zip(*table.rows, strict=True), strict=True):
        suffixes = ["", " low", " high"] if any(isinstance(cell, Estimate) for cell in cells) else [""]
        safe = [as_text_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        rows = [cell if isinstance(cell, Estimate) else (cell, None, None)[: len(suffixes)] for cell in safe]
        columns.append(pd.DataFrame(rows, columns=[name + suffix for suffix in suffixes], dtype=object))
    return pd.concat(columns, axis="columns")


def as_csv(table: Table) -> str:
    return as_frame(table).to_csv(index=False)


def as_markdown(table: Table) -> str:
    header, *rows = ([_markdown(text) for text in line] for line in (table.columns, *table.shown))
    rule = ["---:" if right else "---" for right in table.numeric]
    lines = [f"| {' | '.join(line)} |" for line in (header, rule, *rows)]
    return "\n".join([_markdown(table.title), "", *lines, ""])


def as_latex(table: Table) -> str:
    """A `tabular` that needs the booktabs package."""
    header, *rows = (list(map(_LATEX.unicode_to_latex, line)) for line in (table.columns, *table.shown))
    alignment = "".join("r" if right else "l" for right in table.numeric)
    body = pd.DataFrame(rows, columns=header).to_latex(index=False, escape=False, column_format=alignment)
    needs = "" if body.isascii() else "% A label needs XeLaTeX or LuaLaTeX, with a font for its script.\n"
    return f"% {table.title}\n{needs}{body}"


def _show(cell: Cell) -> str:
    if cell is None:
        return "–"
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int):
        return f"{cell:,}"
    value, low, high = cell if isinstance(cell, Estimate) else Estimate(cell)
    decimals = min(3, max(0, 3 - math.floor(math.log10(abs(value) or 1))))

    def number(each: float) -> str:
        return re.sub("^-", "−", format_score(each, decimals, grouped=True))

    interval = "" if low is None or high is None else f" [{number(low)}, {number(high)}]"
    return number(value) + interval


def _markdown(text: str) -> str:
    # Brackets around numbers are an interval, and cannot become a link.
    return re.sub(r"[\\`*_<>|&$~#@]|\[(?![\d−])|(?<=\])[(\[:]|:(?=//)", r"\\\g<0>", text)
