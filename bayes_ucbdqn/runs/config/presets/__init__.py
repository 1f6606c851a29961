"""The presets: named sets of settings, whose schedules follow the length of the run."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import unknown_name
from bayes_ucbdqn.common.settings import merge, validate
from bayes_ucbdqn.deep.agents import AGENTS, Agent
from bayes_ucbdqn.runs.config.schema import Config

FOR_SCREENS = ("images", "screens")
_FOR_BOARDS = ("images", "boards")
_TABLES = {*FOR_SCREENS, *_FOR_BOARDS, "masks", "recurrent"}
_LONGEST_WARM_UP = 0.1  # of the run
# A short run replays its few steps more often, until it makes that many updates or draws that many steps.
_FEWEST_UPDATES, _FEWEST_DRAWS, _MOST_SPEED_UP = 2_000, 500_000, 4
_REPLAY_SPARE = 1.25  # for pseudo-transitions, and the last observations of truncated episodes
_SMALLEST_REPLAY = 1_000  # steps


def preset_names() -> list[str]:
    names = (entry.name for entry in files(__name__).iterdir() if entry.name.endswith(".toml"))
    return sorted({name.removesuffix(".toml") for name in names} - {"recipe"})


def read_table(name: str) -> dict[str, Any]:
    """A preset's file, or the recipe's, as it stands."""
    return tomllib.loads((files(__name__) / f"{name}.toml").read_text("utf-8"))


def recipe_tables(spec: EnvSpec) -> list[str]:
    """The tables of the recipe and of its presets that apply to these observations."""
    has_grids = any(each.kind in ("image", "symbols") for each in spec.components)
    tables = FOR_SCREENS if spec.has_screens else _FOR_BOARDS if has_grids else ()
    return [*tables, "masks"] if spec.masked else [*tables]


def settings_by_observation() -> set[str]:
    """Those that the recipe chooses by the kind of observation."""
    return {key for table in FOR_SCREENS for key in read_table("recipe")[table]} - {"agents"}


def read_preset(name: str, agent: Agent, tables: Sequence[str] = ()) -> dict[str, Any]:
    """With these of its `tables` and its tuning for that agent. Likewise the recipe, if it builds on that.

    A value like "10%" is a share of the run's frames.
    """
    if name not in preset_names():
        raise unknown_name("preset", name, preset_names())
    own = read_table(name)
    sources = [read_table("recipe"), own] if own.get("recipe") else [own]
    values = merge(*(layer for each in sources for layer in (each, *(each.get(key, {}) for key in tables))))
    values = {key: value for key, value in values.items() if key not in _TABLES}
    tuning = values.pop("agents", {}).get(agent.tuned_as, {})
    if tuning and agent.defaults is not (usual := AGENTS[agent.tuned_as].defaults):
        # A variant with defaults of its own has decided about these, if only by leaving one out.
        tuning = {key: agent.defaults.get(key, value) for key, value in tuning.items() if key not in usual}
    return values | tuning


def fitted_to_length(
    preset: Mapping[str, Any], chosen: Mapping[str, Any], frames_per_step: int
) -> dict[str, Any]:
    """For a run of the `chosen` length: shares become frames, and a short run's periods and replay shrink."""
    values = dict(preset)
    if values.pop("published", False):
        return values
    most_speed_up = _MOST_SPEED_UP if values.pop("recipe", False) else 1
    shares = {key: float(v[:-1]) / 100 for key, v in values.items() if isinstance(v, str) and v.endswith("%")}
    asked = validate(Config, {key: v for key, v in values.items() if key not in shares} | dict(chosen))
    values |= {key: max(1, round(share * asked.frames)) for key, share in shares.items()}
    period, updates = asked.update_period_frames, min(_FEWEST_UPDATES, _FEWEST_DRAWS // asked.batch_size)
    needed = max(
        int(_REPLAY_SPARE * asked.frames / frames_per_step), _SMALLEST_REPLAY, asked.least_replay_steps
    )
    return values | {
        "learning_starts_frames": min(asked.learning_starts_frames, int(_LONGEST_WARM_UP * asked.frames)),
        "update_period_frames": min(period, max(asked.frames // updates, period // most_speed_up, 1)),
        "replay_steps": min(asked.replay_steps, needed),
    }


def note_on_length(config: Config, before: Mapping[str, Any] | None) -> str | None:
    """What a user should know of the schedules, for a new run or one that had the settings `before`."""
    if before and config.frames > before["frames"]:
        ends = {
            "ε": config.learning_starts_frames + config.epsilon_decay_frames
            if config.epsilon_start != config.epsilon_end and not config.data
            else 0,
            "the learning rate": config.learning_rate_decay_frames * (config.learning_rate_end_factor < 1),
            "the prior": config.novelty_decay_frames,
        }
        kept = [f"{name} falls until {end:,}" for name, end in ends.items() if end]
        kept.append(f"the replay holds {config.replay_steps:,} steps")
        return (
            f"the run is extended from {before['frames']:,} to {config.frames:,} and keeps "
            f"its schedules: {', '.join(kept)}. "
            "A new run in another folder would fit them to the new length"
        )
    if before:
        return None
    remedy = "Choose a preset that follows the run's length, such as quick, or set the schedules yourself"
    if config.frames < config.learning_starts_frames + config.update_period_frames:
        return (
            f"the run ends before its warm-up of {config.learning_starts_frames:,} frames does, so it learns "
            f"nothing and its score is that of an untrained network. {remedy}"
        )
    decay_ends = config.learning_starts_frames + config.epsilon_decay_frames
    if (
        config.preset in preset_names()
        and read_table(config.preset).get("published")
        and config.frames < decay_ends
    ):
        return f"the run is too short for {config.preset}, whose ε falls until frame {decay_ends:,}. {remedy}"
    return None
