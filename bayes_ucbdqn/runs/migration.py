"""Converts what earlier releases stored, as it is loaded. No other module knows of old formats.

Format 1 is that of versions 0.1 and 0.2. Nothing here imports torch until a model or a checkpoint needs it.
"""

import io
import zipfile
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import to_jsonable_python

from bayes_ucbdqn.common.files import digest
from bayes_ucbdqn.common.folder_names import path_component
from bayes_ucbdqn.envs.kwargs import decoded, encoded

if TYPE_CHECKING:
    from bayes_ucbdqn.deep.ring import Ring
    from bayes_ucbdqn.deep.trainer import Trainer

# Every setting that version 0.1 lacked, with the value that gives the behaviour from before it existed.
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
    "channel_axis": "auto",
    "wrappers": [],
    "eval_env": "",
    "env_processes": False,
    "mask_key": "action_mask",
    "normalize_rewards": False,
    "scale_images": False,
    "cpu_graphs": "auto",
    "callbacks": [],
    "trackers": [],
    "n_step_tolerance": 0.0,
    "priority_by": "error",
    "recurrent": False,
    "head_gain": 1.0,
    "first_visits_only": False,
    "center_rewards": False,
    "max_screen_side": 0,
    "retry_actions": False,
    "n_step_lambda": 1.0,
    "gap_widening": 0.0,
    "novelty_decay_rewards": 0.0,
}
# The only arrays of a dataset that version 0.2 read. Its runs know their dataset by a checksum of these.
ARRAYS_READ = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
_OFTEN_LEFT_OUT = {"env", "agent", "preset", "seed", "frames"}  # of a config.toml that is used again


def completed(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored configuration, with the settings that its release did not have."""
    return {**config, **{key: value for key, value in MEANT_WHEN_MISSING.items() if key not in config}}


def is_whole(given: Collection[str], settings: Collection[str]) -> bool:
    """Whether these are a run's config.toml: they name all of today's `settings` that version 0.1 had."""
    return set(settings) - MEANT_WHEN_MISSING.keys() - _OFTEN_LEFT_OUT <= set(given)


def untyped(setting: Any) -> Any:
    """A stored setting as version 0.1 stored it, with lists for tuples and text for paths. For comparing."""
    return to_jsonable_python(decoded(setting), fallback=encoded)


def default_folder(today: Path, env: str, agent: str) -> Path:
    """`today`, unless the run exists under the names of version 0.1, which had no hashes."""
    older = today.parents[2] / path_component(env) / path_component(agent) / today.name
    return older if older.exists() and not today.exists() else today


def manifest(content: Mapping[str, Any], model_file: Path) -> dict[str, Any]:
    """The content of a `run.json` as today's."""
    content = _with_todays_settings(content)
    if content["status"] == "finished" and not content.get("model"):
        # Version 0.1 kept no checksum of the model. It is a zip archive, which has checksums of its own.
        with suppress(Exception):  # a damaged archive fails in many ways
            data = model_file.read_bytes()
            content["model"] = None if zipfile.ZipFile(io.BytesIO(data)).testzip() else digest(data)
    return content


def model(content: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a model file as today's."""
    weights = _weights(content["weights"]) if content["format"] == 1 else content["weights"]
    return _with_todays_settings(content) | {"weights": weights}


def checkpoint(
    state: dict[str, Any], trainer: "Trainer | None", load_rings: Callable[[Mapping[str, "Ring"]], None]
) -> dict[str, Any]:
    """A checkpoint as today's. For format 1, it fills the trainer's rings from what `load_rings` reads."""
    state = state | {"record": _with_todays_settings(state["record"])}
    return _with_todays_trainer(state, trainer, load_rings) if trainer and state["format"] == 1 else state


def _with_todays_settings(content: Mapping[str, Any]) -> dict[str, Any]:
    """Converts the configuration and the env spec, which manifests and models hold alike."""
    spec = dict(content["interface"])
    if "parts" in spec:
        spec["components"] = [_component(each) for each in spec.pop("parts")]
    return {**content, "config": completed(content["config"]), "interface": spec}


def _component(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 0.1 took the shorter outer axis of an image for its channels."""
    shape = stored["shape"]
    if stored["kind"] == "image" and len(shape) > 2 and not stored.get("channel_axis"):
        return stored | {"channel_axis": "first" if shape[-3] < shape[-1] else "last"}
    return stored


def _weights(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The networks of format 1 worked in the env's unit."""
    import torch

    one = torch.ones(())
    return {"value_scale": one, "reward_scale": one, "value_offset": torch.zeros(()), **stored}


def _with_todays_trainer(
    state: dict[str, Any], trainer: "Trainer", load_rings: Callable[[Mapping[str, "Ring"]], None]
) -> dict[str, Any]:
    old, new = state["trainer"], trainer.state_dict()
    writer = old["recorder"]
    if trainer.rings and state["rings"]:
        _replay(old, trainer, load_rings)
    networks = {name: _weights(old["learner"][name]) for name in ("online", "target")}
    # The offline prior has since gained weights of its own, which come last and start afresh.
    optimizer = {
        name: [*tensors, *new["learner"]["optimizer"][name][len(tensors) :]]
        for name, tensors in old["learner"]["optimizer"].items()
    }
    if "envs" in old:
        new["envs"] = {"all_steps": 0, "unplayed": None} | old["envs"]
    new |= {name: old[name] for name in ("frames", "torch", "actor") if name in old} | {
        "updates": old["updates"]["count"],
        "replay": trainer.replay.state_dict(),
        "writer": new["writer"] | {"states": writer["stacks"]},
        "learner": networks | {"optimizer": optimizer},
        "parts": {role: _part(role, old, fresh) for role, fresh in new["parts"].items()},
    }
    # The observations' chunks stay in use. The others are kept for as long as this checkpoint is.
    rings = state["rings"] and state["rings"] | {"observations": state["rings"]["frames"]}
    return state | {"trainer": new, "rings": rings}


def _replay(
    old: dict[str, Any], trainer: "Trainer", load_rings: Callable[[Mapping[str, "Ring"]], None]
) -> None:
    """Each n-step record becomes a step without a link, at the same index."""
    from bayes_ucbdqn.deep.devices import CPU
    from bayes_ucbdqn.deep.ring import Ring

    replay, record = trainer.replay, _record_dtype(trainer)
    records, births = (Ring(replay.steps.capacity, size, CPU) for size in (record.itemsize, 8))
    load_rings({"frames": replay.observations, "records": records, "births": births})
    for start, stop in records.spans(records.oldest, records.written, 2**16):
        replay.steps.write(start, _as_steps(records.read(start, stop).view(record).ravel(), trainer))
        replay.rings["stamps"].write(start, births.read(start, stop).view("<i8").astype("<u4"))
    replay.steps.written = replay.rings["stamps"].written = records.written
    replay.load_state_dict(replay.state_dict() | old["replay"])  # it had no gaps
    window, is_open = (np.asarray(old["recorder"][name]) for name in ("window", "open"))
    trainer.writer.store(_as_steps(window.view(record)[is_open], trainer))  # of fewer than n steps so far


def _record_dtype(trainer: "Trainer") -> np.dtype:
    step, agent, heads = trainer.replay.step_dtype, trainer.learner.agent, trainer.settings.heads
    fields = [(name, step[name]) for name in ("states", "next_states", "actions", "rewards", "discounts")]
    fields += [("pseudo", np.dtype("<f4"))]
    fields += [
        (name, np.dtype(("<f4", (heads,)))) for name in ("weights", "reward_noise") if getattr(agent, name)
    ]
    for part in trainer.parts:
        for name in part.fields(trainer.settings, trainer.network.spec):
            # A record also kept the codes of its last step.
            is_codes = hasattr(part, "counts") and name in ("codes", "bonus_codes")
            fields += [(each, step[name]) for each in (name, f"next_{name}")[: 1 + is_codes]]
    return np.dtype(fields)


def _as_steps(records: np.ndarray, trainer: "Trainer") -> np.ndarray:
    from bayes_ucbdqn.deep.replay import FIRST, PSEUDO

    steps = np.zeros(len(records), trainer.replay.step_dtype)
    steps["previous step"] = np.where(records["pseudo"], PSEUDO, FIRST)
    for name in set(steps.dtype.names or ()) - {"previous step"}:
        steps[name] = records[name] if name in (records.dtype.names or ()) else 1  # no weights were stored
    return steps


def _part(role: str, old: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    if "parts" in old:
        part = old["parts"][role]
    else:  # version 0.1, where only the prior had a state
        part = fresh | {"own": old["recorder"]["prior"] if role == "prior" and fresh["own"] else {}}
    if fresh["module"].keys() & {"shares", "lowest"}:  # the offline prior and loss, whose state is all new
        return fresh
    gone = {"_target_on_device", "edges", "mass.weight", "scale.weight"} - fresh["module"].keys()
    since = "pseudo_target", "generators", "counts.distractions."
    module = {name: value for name, value in fresh["module"].items() if name.startswith(since)}
    module |= {name: value for name, value in part["module"].items() if name not in gone}
    match module.get("counts._extra_state"):
        case [table, steps, _, ranges, _]:
            counts = np.nan_to_num(np.asarray(table), posinf=0).astype(np.int64)
            module["counts._extra_state"] = [np.flatnonzero(counts), counts[counts > 0], steps, ranges]
    for name in module.keys() & {"mass._extra_state", "scale._extra_state"}:
        module[name] = fresh["module"][name] | {"frames": module[name]}
    return {"rng": part["rng"], "module": module, "own": fresh["own"] | part["own"]}
