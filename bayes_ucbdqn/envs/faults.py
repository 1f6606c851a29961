"""Reports an env's fault in one line, which names the env's own code."""

import sys
import traceback
from contextlib import suppress
from functools import cache

from bayes_ucbdqn.envs.making import OLD_GYM
from bayes_ucbdqn.envs.results import RESULTS
from bayes_ucbdqn.envs.vector_env import EnvFailure

_CALLERS = ("bayes_ucbdqn", "contextlib", "gymnasium")


@cache
def warn_once(message: str) -> None:
    """For what every copy of an env would report."""
    with suppress(OSError):  # a closed terminal
        print(f"warning: {message}", file=sys.stderr)


class blaming_the_env:  # a class, since a generator would cost a tenth of a small env's step
    def __init__(self, method: str) -> None:
        self._method = method

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or not isinstance(error, Exception | SystemExit):  # `sys.exit(0)` is no success
            return
        method, place = self._method, _place_of(error)
        cause = f"{type(error).__name__}: {error}{place}"
        if method in RESULTS and not place and ("unpack" in cause or "keyword argument" in cause):
            cause += f". It must return {RESULTS[method]}. {OLD_GYM}"
        raise EnvFailure(f"the env failed in {method}(): {cause}") from error


def _place_of(error: BaseException) -> str:
    """The last line that ran in the env's own package: below the wrappers, above the libraries it calls."""
    calls = [
        (package, f" ({frame.f_code.co_filename}, line {line})")
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (package := frame.f_globals.get("__name__", "").partition(".")[0]) not in _CALLERS
    ]
    return dict(calls)[calls[0][0]] if calls else ""
