"""Files for people to read: replaced together, and with users' text kept as text."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


@contextmanager
def drawing(text: str, style: dict[Any, Any] | None = None) -> Iterator[None]:
    """Lets matplotlib show `text` as it is, in whichever installed fonts have its characters."""
    from matplotlib import rc_context, rcParams

    families = [*rcParams["font.family"], *_fallbacks(text)[0]]
    literal: dict[Any, Any] = {"font.family": families, "text.parse_math": False, "text.usetex": False}
    with rc_context(literal | (style or {})), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def without_a_font(text: str) -> str:
    """The characters that `drawing` can only show as boxes."""
    return "".join(sorted(_fallbacks(text)[1]))


def _fallbacks(text: str) -> tuple[list[str], set[str]]:
    """The font families that add to the usual one, and the characters that are still missing."""
    from matplotlib import font_manager

    def lacking(font: str, characters: set[str]) -> set[str]:
        return {each for each in characters if not font_manager.get_font(font).get_char_index(ord(each))}

    families, missing = [], lacking(font_manager.findfont(font_manager.FontProperties()), set(text))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        if missing and font.style == "normal" and "Last Resort" not in font.name:  # which has only boxes
            with suppress(OSError, RuntimeError):  # it is uninstalled, or cannot be scaled
                if (still := lacking(font.fname, missing)) != missing:
                    families.append(font.name)
                    missing = still
    return families, missing


def as_text_cell(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if as_text_cell(cell[1:]) == cell else cell
