"""Reads the scores of run folders, which may still be training, and labels them by their settings."""

import csv
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.machine import usable_cores
from bayes_ucbdqn.envs.deep_sea import Sea, Tally, find_sea
from bayes_ucbdqn.envs.games import FRAME_CAP, FRAMES_PER_STEP, find_game
from bayes_ucbdqn.runs.store.folder import FREE_SETTINGS, RunFolder
from bayes_ucbdqn.runs.store.reading import read_log
from bayes_ucbdqn.studies.manifest import Found
from bayes_ucbdqn.studies.names import listed, setting_text
from bayes_ucbdqn.studies.scores.results import DeepSeaResult, Result, RunScores, grouped, training_curve
from bayes_ucbdqn.studies.status import status_of

Settings = dict[str, Any]

# Runs that differ only in these are the same agent.
INCIDENTAL_SETTINGS = FREE_SETTINGS - {"eval_epsilon", "eval_policy", "eval_env"} | {"env", "seed"}
# A preset fits all of these to a run's length, so one is usually enough to tell two runs apart.
_FITTED_SETTINGS = (
    "learning_rate_decay_frames",
    "epsilon_decay_frames",
    "learning_starts_frames",
    "update_period_frames",
    "replay_steps",
)


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    label: str
    config: dict[str, Any]
    finished: bool
    saved_frames: int


def read_run_folders(found: Sequence[Found], notes: list[str]) -> list[Result]:
    runs, unscored, troubled, cut = [], [], [], []
    for each in found:
        status, folder = status_of(each, check=False), RunFolder(each.path)
        if status.state == "failed":
            troubled.append(f"{each.path} ({status.error})")
        try:
            manifest = folder.read_manifest()
        except InputError:
            unscored += [] if status.error else [str(each.path)]
            continue
        label = status.agent or manifest.config["agent"]
        config = with_one_spelling(manifest.config)
        config["init_from"] = bool(manifest.init_from)  # a warm start is no seed of a run from scratch
        runs.append(_Run(folder, label, config, status.state == "done", manifest.frames))
    scores = []
    with ThreadPoolExecutor(usable_cores()) as pool:  # pandas parses without the GIL
        labels = distinct_labels([run.label for run in runs], [run.config for run in runs])
        readings = [pool.submit(_scores, run, label) for run, label in zip(runs, labels, strict=True)]
    for run, reading in zip(runs, readings, strict=True):
        try:
            own = reading.result()
        except ValueError as error:
            troubled.append(f"{run.folder.path} ({error})")
            continue
        if not any(isinstance(each, DeepSeaResult) or each.kind == "evaluation" for each in own):
            unscored.append(str(run.folder.path))
        elif _is_cut(run.folder):
            cut.append(str(run.folder.path))
        scores += own
    if unscored:
        notes.append(f"No evaluation in {len(unscored):,} of {len(found):,} runs: {listed(unscored)}.")
    if cut:
        notes.append(f"Not whole scores, since a cap cut episodes of the last evaluation: {listed(cut)}.")
    if troubled:
        notes.append(f"Failed or damaged: {listed(troubled, 10)}.")
    if retired := [str(each.path) for each in found if each.member and each.member.retired]:
        notes.append(f"Included, though no longer in the study file: {listed(retired)}.")
    return scores


def _scores(run: _Run, label: str) -> list[Result]:
    config = run.config
    seed, protocol, origin = str(config["seed"]), protocol_of(config), str(run.folder.path)
    results: list[Result] = []
    if not config["data"] and (sea := find_sea(config["env"], {})):  # an offline run plays no episodes
        tally = Tally(sea)
        tally.extend(_columns(run.folder, run.folder.episodes, "success")[1].astype(bool).tolist())
        solved = bool(tally.solved_at) if tally.is_decided else None
        results.append(DeepSeaResult(label, sea, seed, protocol, tally.episodes, solved, origin))
        if config["stop_when_solved"]:  # such runs end at frame counts that cannot be compared
            return results
    step = config["num_envs"] * (FRAMES_PER_STEP if find_game(config["env"]) else 1)
    envs = {"training": config["env"], "evaluation": find_game(config["eval_env"]) or config["env"]}
    curves = {"evaluation": _evaluations(run, step), "training": _training(run)}
    return results + [
        RunScores(label, envs[kind], seed, protocol, kind, frames, scores, origin, run.finished)
        for kind, (frames, scores) in curves.items()
        if len(frames)
    ]


def _evaluations(run: _Run, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames and scores. An evaluation is up to one step of all envs late, and counts where it was due."""
    frames, scores = _columns(run.folder, run.folder.evaluations, "mean_return")
    end, period = run.config["frames"], run.config["eval_period_frames"] or 1
    due = np.where((frames >= end) & (frames < end + step), end, frames - frames % period)
    frames = np.where(frames - due < step, due, frames)
    is_last = np.diff(frames, append=np.inf) > 0
    return frames[is_last], scores[is_last]


def _is_cut(folder: RunFolder) -> bool:
    evaluations = list(csv.DictReader(read_log(folder, folder.evaluations).decode().splitlines()))
    return bool(evaluations and int(evaluations[-1].get("cut") or 0))


def _training(run: _Run) -> tuple[np.ndarray, np.ndarray]:
    frames, returns = _columns(run.folder, run.folder.episodes, "return")
    if not len(frames):
        return frames, returns
    reached = run.saved_frames if run.finished else frames[-1] - 1  # or the last window is still filling
    return training_curve(frames, returns, end=run.config["frames"], reached=reached)


def _columns(folder: RunFolder, path: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    rows = read_log(folder, path) or f"frames,{name}".encode()
    table = pd.read_csv(io.BytesIO(rows), usecols=["frames", name], na_filter=False)
    frames, scores = table["frames"].to_numpy(int), table[name].to_numpy(float)
    if not np.isfinite(scores).all():
        raise ValueError(f"{path.name} holds a score that is not finite")
    return frames, scores


def with_one_spelling(config: Settings) -> Settings:
    """The settings with a Deep Sea named by its size, even if they name it by an id and arguments."""
    if not (sea := find_sea(config["env"], config["env_kwargs"])):
        return dict(config)
    others = {key: value for key, value in config["env_kwargs"].items() if key not in Sea._fields}
    return config | {"env": sea.name, "env_kwargs": others}


def protocol_of(config: Settings) -> str:
    """The protocol's name: `sticky`, `no-sticky` or `default`, and any setting that departs from it."""
    if find_game(config["env"]):
        name = "sticky" if config["sticky_actions"] else "no-sticky"
        usual = {
            "sticky_actions": (0, 0.25),
            "noop_max": (0,) if config["sticky_actions"] else (30,),
            "max_episode_frames": (0, FRAME_CAP),
        }
        departures = {key: config[key] for key, values in usual.items() if config[key] not in values}
    else:
        name, departures = "default", dict(sorted(config["env_kwargs"].items()))
        if config["max_episode_frames"]:
            departures["max_episode_frames"] = config["max_episode_frames"]
    departures |= {key: config[key] for key in ("wrappers", "eval_env", "data") if config.get(key)}
    return " ".join([name, *(setting_text(*item) for item in departures.items())])


def family_of(env: str) -> str:
    """The group of envs over which scores are aggregated. An agent has the same settings throughout one."""
    return "Atari" if find_game(env) else "Deep Sea" if find_sea(env, {}) else env


def distinct_labels(labels: Sequence[str], configs: Sequence[Settings]) -> list[str]:
    """The labels, with the settings that differ added where runs of one label are not seeds of one agent."""
    labels = list(labels)
    tasks = [(protocol_of(config), family_of(config["env"])) for config in configs]
    chosen = sorted({key for config in configs for key in config} - {*INCIDENTAL_SETTINGS, *_FITTED_SETTINGS})
    # Another preset, or a warm start with its inherited network, explains most other differences.
    for keys in (["agent", "preset", "init_from"], chosen, *([key] for key in _FITTED_SETTINGS)):
        for group in grouped(range(len(labels)), lambda index: (labels[index], tasks[index])).values():
            first = configs[group[0]]
            differing = [key for key in keys if any(configs[i].get(key) != first.get(key) for i in group)]
            for index in group:
                named = (setting_text(key, configs[index].get(key)) for key in differing)
                labels[index] = " ".join([labels[index], *named])
    return labels
