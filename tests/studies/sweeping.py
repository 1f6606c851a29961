"""Tiny studies, and sweeps of them in real processes."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import tomli_w

from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.runs.store.model import read_model
from bayes_ucbdqn.studies.manifest import find_runs
from bayes_ucbdqn.studies.status import status_of
from tests.studies.gated_env import GATE

ENV = "gated_env:Gated"
SETTINGS = {
    "frames": 600,
    "num_envs": 1,
    "mlp_units": [8],
    "hidden_units": 8,
    "batch_size": 8,
    "replay_steps": 1000,
    "learning_starts_frames": 50,
    # These would follow `frames`, and an extended run would differ from a long one.
    "epsilon_decay_frames": 60,
    "learning_rate_decay_frames": 600,
    "novelty_decay_frames": 300,
    "update_period_frames": 8,
    "eval_period_frames": 100,
    "eval_episodes": 1,
    "final_eval_episodes": 1,
    "checkpoint_period_seconds": 0.5,
    "device": "cpu",
}
PATIENCE_SECONDS = 240  # only a failing test waits this long


def write_study(**changes):
    """Into the working folder, as `study.toml`."""
    shutil.copy(Path(__file__).with_name("gated_env.py"), ".")
    study = {"envs": [ENV], "agents": ["bayes-ucbdqn"], "seeds": 2, **SETTINGS, **changes}
    Path("study.toml").write_text(tomli_w.dumps({k: v for k, v in study.items() if v is not None}), "utf-8")


def start_sweep(*options):
    command = [sys.executable, "-m", "bayes_ucbdqn", "sweep", "study.toml", "--out", "out", *options]
    with Path("sweep.log").open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)


def finish(sweep):
    return sweep.wait(PATIENCE_SECONDS), Path("sweep.log").read_text()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, Path("sweep.log").read_text()
        time.sleep(0.1)


def held_workers(count):
    """Waits until `count` runs are held with a checkpoint from mid-run, and returns their processes."""

    def saved():
        return sum(manifest.frames > GATE for manifest in manifests("out") if manifest.status == "running")

    wait_until(lambda: len(list(Path().glob("held-*"))) >= count and saved() >= count)
    return [psutil.Process(int(path.name[5:])) for path in Path().glob("held-*")]


def have_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def manifests(folder):
    return [RunFolder(path.parent).read_manifest() for path in sorted(Path(folder).glob("*/*/*/run.json"))]


def states(folder="out"):
    return [status_of(run).state for run in find_runs(Path(folder))]


def weights(*models):
    return [{name: w.tolist() for name, w in read_model(path)["weights"].items()} for path in models]


def swept_weights(folder="out"):
    return weights(*sorted(Path(folder).glob("*/*/*/model.pt")))
