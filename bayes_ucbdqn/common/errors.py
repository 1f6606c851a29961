"""The errors that users see."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from difflib import get_close_matches

_LONGEST_LIST = 16
# Raises `SystemExit` if the run has been told to stop. Whoever waits for an env calls it.
CHECK_STOP = ContextVar[Callable[[], None]]("CHECK_STOP", default=lambda: None)


class InputError(ValueError):
    """What was asked for is wrong, and nothing was started. The command line exits with 2."""


class OtherRun(InputError):
    """The folder holds another run than the one asked for. `train` and `sweep` each add their advice."""


class RunError(RuntimeError):
    """Work that had started cannot go on. The command line exits with 1."""


def must_be_named_again(modules: Mapping[str, str], how: str) -> InputError:
    """The error for stored settings that name the user's code. `modules` has each setting's value."""
    stored = " and ".join(f"its {key} comes from a module ({name})" for key, name in modules.items())
    return InputError(f"a run folder never imports code, and {stored}. Name it again: {how}")


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, which offers a valid one if it is near."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    message = f"unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {by_lower_case[nearest[0]]!r}?"
    if 1 < len(by_lower_case) <= _LONGEST_LIST:
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return InputError(message)
