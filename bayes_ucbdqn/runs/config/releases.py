"""What a setting meant before it existed. Nothing here imports torch."""

from collections.abc import Mapping
from typing import Any

# Every setting that the first release lacked, with the value that gives that release's behaviour.
# Defaults and presets may change. These values never do.
MEANT_WHEN_MISSING: dict[str, Any] = {
    "data": "",
    "cql_weight": 1.0,
    "keep_best": False,
    "deterministic": False,
    "normalize_observations": False,
    "rare_mass": 0.01,
    "novelty_key": "",
    "bonus_scale": 0.01,
    "novelty_decay_frames": 0,
    "self_imitation": False,
    "dueling": False,
    "layer_norm": False,
    "value_range": [-10.0, 10.0],
    "value_bins": 51,
    "random_shift": 0,
    "weight_decay": 0.0,
    "priority_exponent": 0.0,
    "priority_correction": 0.5,
    "target_rate": 1.0,
    "epsilon_hold_steps": 1,
    "observation_keys": [],
    "mask_key": "action_mask",
    "channel_axis": "auto",
    "wrappers": [],
    "eval_env": "",
    "env_processes": False,
}

_WRITTEN_OUT = 48  # the first release's config.toml has 69 settings, and no one types this many


def completed(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored configuration, with the settings that its release did not have."""
    return {**config, **{key: value for key, value in MEANT_WHEN_MISSING.items() if key not in config}}


def is_written_out(given: Mapping[str, Any]) -> bool:
    """Whether these are a run's whole `config.toml`, which leaves nothing to today's defaults and presets."""
    return len(given) >= _WRITTEN_OUT
