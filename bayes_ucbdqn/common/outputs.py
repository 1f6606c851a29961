"""Files for people to read: replaced together, and with users' text kept as text."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

# Under these settings, matplotlib shows a label as it is, and never typesets it.
LITERAL_LABELS: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False}


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives a folder to write in. Its files move into `folder` only once all of them are written, so
    that a full disk leaves the earlier ones as they were.
    """
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        stage = Path(name)
        yield stage
        # The shallow ones first: an index there then lists whatever a crash leaves below.
        files = sorted((path for path in stage.rglob("*") if path.is_file()), key=lambda p: len(p.parts))
        moves = {path: folder / path.relative_to(stage) for path in files}
        for target in moves.values():
            target.parent.mkdir(parents=True, exist_ok=True)
        for path, target in moves.items():
            path.replace(target)


def as_text_cell(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet does not run as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if as_text_cell(cell[1:]) == cell else cell
