"""The worlds, by name."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version

from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.plugins import import_user_module
from bayes_ucbdqn.common.settings import validate
from bayes_ucbdqn.tabular.model.mdp import MDP
from bayes_ucbdqn.tabular.worlds.builtin import (
    Chain,
    DeepSea,
    FiveRooms,
    LowerBound,
    OpenGrid,
    RandomMDP,
    RiverSwim,
    World,
)
from bayes_ucbdqn.tabular.worlds.imported import NpzFile, ToyText

WORLDS: dict[str, type[World]] = {
    "five-rooms": FiveRooms,
    "open-grid": OpenGrid,
    "chain": Chain,
    "river-swim": RiverSwim,
    "deep-sea": DeepSea,
    "lower-bound": LowerBound,
    "random": RandomMDP,
}
_TOY_TEXT = ("FrozenLake", "FrozenLake8x8", "CliffWalking", "Taxi")


def find_world(name: str) -> tuple[type[World], dict[str, Any]]:
    """The kind of world that a name means, and the settings that the name itself gives."""
    if name.lower().endswith(".npz"):
        return NpzFile, {"source": name}
    for known, kind in WORLDS.items():
        # Spelling is free, as in RiverSwim and river_swim, and deep-sea-20 gives a size.
        if match := re.fullmatch(known.replace("-", "[-_]?") + r"(?:-(\d{1,12}))?", name, re.IGNORECASE):
            return kind, {"size": match[1]} if match[1] else {}
    module, _, env_id = name.rpartition(":")
    if module:
        import_user_module(module)
    if (version := find_highest_version(None, env_id)) is not None:
        env_id = f"{env_id}-v{version}"
    # An outdated version goes on to Gymnasium, which names the current one.
    if env_id in gymnasium.registry or find_highest_version(None, env_id.rpartition("-v")[0]) is not None:
        return ToyText, {"source": env_id}
    raise unknown_name("world", name, [*WORLDS, *_TOY_TEXT])


def configure_world(name: str, settings: Mapping[str, Any]) -> World:
    kind, implied = find_world(name)
    if clashes := implied.keys() & settings.keys():
        raise InputError(f"the name {name!r} already gives the {min(clashes)}; do not set it too")
    return validate(kind, {**settings, **implied})


def make_world(name: str | Path, **settings: Any) -> MDP:
    """A built-in world, a Gymnasium toy-text id, or the path of an `.npz` file."""
    return configure_world(str(name), settings).build()
