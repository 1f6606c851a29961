"""Reads settings as users write them: counts, `KEY=VALUE` flags and TOML files."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ValidationError

from bayes_ucbdqn.common.errors import InputError, unknown_name

Model = TypeVar("Model", bound=BaseModel)

_COUNT = re.compile(r"(-?\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?)([km]?)", re.IGNORECASE)
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}
# Names from other libraries. The nearest spelling would mislead: gamma is not kappa.
_OUR_NAMES = {
    "gamma": "discount",
    "lr": "learning_rate",
    "buffer_size": "replay_steps",
    "total_timesteps": "frames",
    "steps": "frames",
    "tau": "target_rate",
    "n_steps": "n_step",
    "n_eval_episodes": "final_eval_episodes",
    "policy_kwargs": "mlp_units",
    "net_arch": "mlp_units",
    "n_envs": "num_envs",
    "train_freq": "update_period_frames",
    "train_frequency": "update_period_frames",
    "target_update_interval": "target_period_frames",
    "target_network_frequency": "target_period_frames",
    "exploration_initial_eps": "epsilon_start",
    "exploration_final_eps": "epsilon_end",
    "exploration_fraction": "epsilon_decay_frames",
}


def parse_count(value: object) -> int:
    """A whole number from `200000`, `200_000`, `2e5`, `200k` or `10M`."""
    if match := _COUNT.fullmatch(str(value).strip()):
        number = Decimal(match[1].replace("_", "")) * _MULTIPLIERS[match[2].lower()]
        if number == number.to_integral_value():
            return int(number)
    raise InputError(f"{value!r} is not a count; write it like 200000, 200_000, 2e5, 200k or 10M")


Count = Annotated[int, BeforeValidator(parse_count)]


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Tables are merged key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def nested(path: Sequence[Any], value: Any) -> dict[str, Any]:
    """The tables that hold `value` at a dotted key."""
    return {path[0]: nested(path[1:], value) if path[1:] else value}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` flags as a dict. A dotted key is a table; a value that is not TOML is text."""
    layers = []
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
        literal = text.lower() if text in ("True", "False") else text
        try:
            value = tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        layers.append(nested(key.split("."), value))
    return merge(*layers)


def read_text(path: Path) -> str:
    """A UTF-8 file, with or without a byte order mark."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def given_settings(
    file: str | PathLike[str] | None, settings: Mapping[str, Any], **flags: Any
) -> dict[str, Any]:
    """What the user chose: a TOML file, overridden by `settings`, and those by the flags that were used."""
    used = {name: value for name, value in flags.items() if value is not None}
    from_file, from_flags = read_toml(Path(file)) if file else {}, merge(settings, used)
    agent = from_file.get("agent")
    if (
        agent
        and "heads" in from_file
        and isinstance(other := from_flags.get("agent"), str)
        and other != agent
    ):
        raise InputError(
            f"{file} has the settings of the agent {agent}, heads among them, which {other} would "
            "inherit. Remove `agent` from the file if that is meant"
        )
    return merge(from_file, from_flags)


def validate(model: type[Model], values: Mapping[str, Any]) -> Model:
    """Builds `model`, or raises an `InputError` that names the first bad setting."""
    for key in values:
        if key not in model.model_fields:
            if (ours := _OUR_NAMES.get(key.lower(), "")) in model.model_fields:
                raise InputError(f"unknown setting {key!r}. Did you mean {ours!r}?")
            raise unknown_name("setting", key, model.model_fields)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
            raise unknown_name(key, str(problem["input"]), choices) from None
        if problem["type"] == "value_error":
            raise InputError(f"{key}: {problem['ctx']['error']}".removeprefix(": ")) from None
        if problem["type"] == "missing":
            raise InputError(f"the setting {key} is missing") from None
        reason = problem["msg"].removeprefix("Input ")
        raise InputError(f"{key} = {problem['input']!r}: {reason}") from None
