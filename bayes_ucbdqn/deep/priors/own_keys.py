"""The user's `novelty_key`, which says what counts as a new state."""

from collections.abc import Callable
from enum import Enum
from hashlib import blake2b
from typing import Any

import numpy as np

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import RunError
from bayes_ucbdqn.deep.priors.codes import BLANK

NoveltyKey = Callable[[Any], Any]

MOST_KEYS = 64
_SLOTS = 2**20


def hash_of(value: Any) -> int:
    """64 bits that are the same in every process, which Python's own `hash` is not."""
    return int.from_bytes(blake2b(repr(_plain(value)).encode(), digest_size=8).digest(), signed=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    if isinstance(value, frozenset):
        return sorted(repr(_plain(each)) for each in value)
    if isinstance(value, int | float):
        return int(value) if float(value).is_integer() else value
    if value is None or isinstance(value, str | bytes | Enum):
        return value
    raise RunError(
        f"novelty_key returned a {type(value).__name__}. A key is a number, text, bytes or a tuple of these"
    )


class OwnCoder:
    """Like `Coder`. A list or an array holds keys that are counted apart; anything else is one key."""

    slots = _SLOTS + 1

    def __init__(self, key: NoveltyKey, spec: EnvSpec) -> None:
        self._key = key
        self._spec = spec

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        slots = np.full((len(rows), MOST_KEYS), BLANK)
        for own, row in zip(slots, rows, strict=True):
            found = self._key(self._spec.observation(row))
            found = found.tolist() if isinstance(found, np.ndarray) else found
            keys = found if isinstance(found, list) else [found]
            if len(keys) > MOST_KEYS:
                raise RunError(f"novelty_key returned {len(keys)} keys, and at most {MOST_KEYS} are counted")
            own[: len(keys)] = [1 + hash_of(placed) % _SLOTS for placed in enumerate(keys)]
        return slots

    def state(self) -> dict[int, list]:
        return {}

    def load_state(self, state: dict[int, list]) -> None:
        pass
