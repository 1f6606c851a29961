"""Reads a study file, and spells it out as runs: envs × agents × grid points × seeds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.folder_names import folder_name, unique_name
from bayes_ucbdqn.common.settings import merge, nested, read_toml, validate
from bayes_ucbdqn.envs.games import find_game
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.studies.manifest import Member
from bayes_ucbdqn.studies.names import require_label, setting_text
from bayes_ucbdqn.studies.suites import suites

MOST_RUNS = 10_000
_STUDY_KEYS = ("envs", "data", "agents", "seeds", "grid", "runs_per_gpu", "slurm")
_SETTINGS = [key for key in Config.model_fields if key not in ("env", "data", "seed")]

Grid = dict[tuple[str, ...], list[Any]]  # the values of each setting; a path reaches into `env_kwargs`


class EngineSettings(BaseModel, frozen=True, strict=True):
    runs_per_gpu: int = Field(default=3, ge=1, le=64)
    slurm: dict[str, Any] = {}

    @property
    def asks_for_gpus(self) -> bool:
        """Whether the study file says how its runs share GPUs."""
        return "runs_per_gpu" in self.model_fields_set


@dataclass(frozen=True)
class Study:
    runs: list[tuple[Member, dict[str, Any]]]  # each with the settings that the file gives it
    engine_settings: EngineSettings


@dataclass(frozen=True)
class _Variant:
    """An agent at one point of its grid."""

    label: str
    folders: tuple[str, ...]  # a level for the label, and one for each setting of the grid
    settings: dict[str, Any]


def read_study(path: Path, out: Path | None = None) -> Study:
    """The runs of a study file. `out` is the study's folder, in which some may already have their places."""
    content = read_toml(path)
    try:
        engine_settings = {key: content[key] for key in EngineSettings.model_fields if key in content}
        return Study(list(_runs(content, out)), validate(EngineSettings, engine_settings))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _runs(content: dict[str, Any], out: Path | None) -> Iterator[tuple[Member, dict[str, Any]]]:
    _require_known(content, [*_STUDY_KEYS, *(key for key in _SETTINGS if key != "agent")])
    tasks, seeds = _tasks(content), _seeds(content.get("seeds", 1))
    agents = _agents(content.get("agents"))
    variants = [each for label, own in agents.items() for each in _variants(label, own, content)]
    _require_few(len(tasks) * len(variants) * len(seeds))
    _require_distinct("agent", [variant.label for variant in variants])
    _require_distinct("folder", [_path(variant.folders, unique_name) for variant in variants])
    places = Counter(
        _path((task, *each.folders), folder_name).casefold() for task in tasks for each in variants
    )
    # Agents vary fastest and seeds slowest, so that a sweep that is under way can already be compared.
    for seed, task, variant in product(seeds, tasks, variants):
        # `train`'s name, unless two runs would share it, or the first release has used the longer one.
        place, longer = (_path((task, *variant.folders), name) for name in (folder_name, unique_name))
        if places[place.casefold()] > 1 or (out and (out / longer).exists()):
            place = longer
        member = Member(folder=f"{place}/seed-{seed}", label=variant.label, seed=seed, **tasks[task])
        yield member, variant.settings | {"seed": seed}


def _path(levels: Sequence[str], name: Callable[[str], str]) -> str:
    return "/".join(map(name, levels))


def _tasks(content: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """What the runs learn from, by name: each env, or each dataset with the env that evaluates it."""
    if "data" not in content:
        return {env: {"env": env} for env in _envs(content.get("envs"))}
    names = [content["data"]] if isinstance(content["data"], str) else content["data"]
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name for name in names)):
        raise InputError('data must name datasets, like data = ["mixed.npz"]')
    _require_distinct("dataset", names)
    env, *others = _envs(content["envs"]) if "envs" in content else [""]
    if others:
        raise InputError("with data, envs names the one env in which the runs are evaluated")
    return {name: {"env": env, "data": name} for name in names}


def _envs(value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise InputError(f'envs must name envs or suites ({", ".join(suites())}), like envs = ["pong"]')
    expanded = [
        env for name in names for env in suites().get(re.sub(r"(?<=atari)-", "", name.lower()), [name])
    ]
    envs = list(dict.fromkeys(find_game(env) or env for env in expanded))  # suites may overlap
    _require_distinct("env", envs)
    return envs


def _seeds(value: object) -> Sequence[int]:
    if type(value) is int and value >= 1:
        _require_few(value)
        return range(value)
    if not (isinstance(value, list) and value and all(type(seed) is int for seed in value)):
        raise InputError("seeds must be a count, like 3, or a list of whole numbers, like [0, 1, 2]")
    _require_distinct("seed", [str(seed) for seed in value])
    return value


def _agents(value: object) -> dict[str, dict[str, Any]]:
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        _require_distinct("agent", value)
        value = {name: {} for name in value}
    if not (isinstance(value, dict) and value and all(isinstance(own, dict) for own in value.values())):
        raise InputError('agents must be a list of names, like ["dqn"], or tables, like [agents."My label"]')
    return value


def _variants(label: str, own: dict[str, Any], study: dict[str, Any]) -> Iterator[_Variant]:
    require_label(label)
    if stray := [key for key in own if key in _STUDY_KEYS and key != "grid"]:
        raise InputError(f"{stray[0]} belongs at the top of the file, above [agents.{label}]")
    _require_known(own, ["grid", *_SETTINGS])
    # An agent that fixes a setting stays out of the study's grid over it.
    grid = {path: values for path, values in _grid(study).items() if not _holds(own, path)} | _grid(own)
    _require_few(math.prod(map(len, grid.values())))
    fixed = [{key: table[key] for key in table if key in _SETTINGS} for table in (study, own)]
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        names = [setting_text(".".join(path), value) for path, value in point.items()]
        yield _Variant(
            label=" ".join([label, *names]),
            # Sorted, so that a grid whose lines are reordered finds its runs again.
            folders=(label, *sorted(names)),
            settings=merge({"agent": label}, *fixed, *(nested(*item) for item in point.items())),
        )


def _grid(table: Mapping[str, Any]) -> Grid:
    grid = table.get("grid", {})
    if not isinstance(grid, dict):
        raise InputError("grid must be a table of lists, like grid.kappa = [0.5, 0.85]")
    _require_known(grid, _SETTINGS)
    axes = dict(_leaves(grid))
    for path, values in axes.items():
        name = ".".join(path)
        if not (isinstance(values, list) and values):
            raise InputError(f"grid.{name} must be a list of at least one value")
        if _holds(table, path):
            raise InputError(f"{name} is both fixed and in the grid. Remove one of the two")
    return axes


def _leaves(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        yield from _leaves(value, (*path, key)) if isinstance(value, dict) else [((*path, key), value)]


def _holds(table: Mapping[str, Any], path: tuple[str, ...]) -> bool:
    return path in dict(_leaves(table))


def _require_known(table: Mapping[str, Any], valid: list[str]) -> None:
    for key in table:
        if key not in valid:
            raise unknown_name("key", key, valid)


def _require_distinct(kind: str, names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.get(name.casefold())) == name:
            raise InputError(f"the {kind} {name!r} comes twice")
        if other:
            raise InputError(f"{other!r} and {name!r} would share a folder where case is ignored. Rename one")
        seen[name.casefold()] = name


def _require_few(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"that makes at least {runs:,} runs, and a study holds at most {MOST_RUNS:,}")
