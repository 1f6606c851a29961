"""The run folder: where things are, who holds it, and `run.json`, which says how far it got.

Nothing here imports torch, so that looking at many folders is quick.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import TEMPORARY_SUFFIX, DamagedFile, json_digest, read_file, write_atomically
from bayes_ucbdqn.runs import migration
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.store.lock import holding, is_held

FORMAT = 2
_LOCK_WAIT_SECONDS = 2  # longer than `is_locked` holds the lock
# File managers, editors and disks leave these, and hidden files, in a folder that their user thinks is empty.
_LITTER = {"Thumbs.db", "desktop.ini", "lost+found", ".ipynb_checkpoints"}

_OF_THE_FINAL_EVALUATION = ("final_eval_episodes", "eval_epsilon", "eval_policy")
# A resumed run may change these, because what it learns does not depend on them.
FREE_SETTINGS = frozenset(
    {
        "frames",
        "stop_when_solved",
        "eval_period_frames",
        "eval_episodes",
        *_OF_THE_FINAL_EVALUATION,
        "log_period_frames",
        "checkpoint_period_seconds",
        "keep_models",
        "keep_best",
        "keep_replay",
        "callbacks",
        "trackers",
        "device",
        "threads",
        "env_processes",
        "replay_device",
        "cpu_graphs",
        "cuda_graphs",
        "deterministic",
    }
)


class FolderLost(RunError):
    pass


class Manifest(BaseModel):
    """The contents of `run.json`."""

    config: dict[str, Any]
    interface: dict[str, Any] = {}  # the env spec
    fingerprints: dict[str, str] = {}  # of the lambdas, closures and partials that it was given, by setting
    status: Literal["running", "stopped", "failed", "finished"] = "running"  # stays "running" if killed
    frames: int = 0  # at the newest checkpoint
    decided: bool = False  # the env's stop rule holds, such as that a Deep Sea is solved
    verdict: str | None = None  # that rule's own words
    called_off: int = 0  # if a callback ended the run: the frames that it was meant to reach
    error: str | None = None
    exact: bool = True  # false once a resume could not put the envs back
    replay_dropped: bool = False
    init_from: dict[str, Any] | None = None  # path, frames and checksum of the model that it started from
    checkpoints: list[str] = []
    logs: dict[str, str] = {}  # the checksum of each CSV file. A live run may have added rows since
    model: str | None = None  # the checksum of a finished run's `model.pt`
    starts: list[dict[str, Any]] = []  # time, frames, device, threads and library versions of each process

    def evaluates_otherwise(self, config: Mapping[str, Any]) -> bool:
        """Whether these settings ask for another final evaluation than the run's."""
        return any(config[key] != self.config[key] for key in _OF_THE_FINAL_EVALUATION)

    def has_reached_the_end(self, config: Mapping[str, Any], frames: int | None = None) -> bool:
        """Whether these settings ask for no training beyond `frames`, by default the newest checkpoint."""
        reached = max(self.frames if frames is None else frames, self.called_off)
        return reached >= config["frames"] or (self.decided and config["stop_when_solved"])


def conflicts(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The settings that affect learning and differ between two stored configurations."""
    changed = (key for key in new if key not in FREE_SETTINGS and old[key] != new[key])
    return [key for key in changed if migration.untyped(old[key]) != migration.untyped(new[key])]


def set_aside(path: Path) -> None:
    """Keeps a file of the run that someone has edited, before the run writes its own again."""
    warn(f"{path} is missing or changed. Writing the run's own again")
    if path.exists():
        path.replace(path.with_name(f"{path.name}.old"))


def require_known_format(path: Path, version: object) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has run-folder format {version}, and this version of bayes-ucbdqn reads formats up to "
            f"{FORMAT}. Upgrade bayes-ucbdqn"
        )


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run.json"
        self.config = path / "config.toml"
        self.model = path / "model.pt"
        self.best_model = path / "best.pt"
        self.models = path / "models"
        self.episodes = path / "episodes.csv"
        self.evaluations = path / "evaluations.csv"
        self.metrics = path / "metrics.csv"
        self.logs = self.episodes, self.evaluations, self.metrics
        self.tensorboard = path / "tensorboard"
        self.trackers = path / "trackers"
        self.checkpoints = path / "checkpoints"
        self.replay = path / "replay"
        self._lock_file = path / "run.lock"
        self._lock: os.stat_result | None = None  # of the lock file, while this process holds it

    def is_unused(self) -> bool:
        """Absent, empty but for litter, or left by a process that died before it wrote anything."""
        leftovers = {self._lock_file.name, self.manifest.name + TEMPORARY_SUFFIX, *_LITTER}
        if not self.path.is_dir():
            return not self.path.exists()
        entries = self.path.iterdir()
        return all(each.name in leftovers or (each.name[0] == "." and each.is_file()) for each in entries)

    def failed_without_results(self, manifest: Manifest) -> bool:
        """Whether the run failed before it saved a frame, logged or evaluated. A new run may replace it."""
        if manifest.status != "failed" or manifest.frames:
            return False
        if self.best_model.exists() or any(self.models.glob("*")):
            return False
        logs = (path.read_bytes() for path in (self.metrics, self.evaluations) if path.is_file())
        return all(len(text.splitlines()) <= 1 for text in logs)

    def read_manifest(self) -> Manifest:
        data = read_file(self.manifest)
        try:
            content = dict(json.loads(data))
        except (ValueError, TypeError):
            raise DamagedFile(self.manifest, "is damaged: it is not a JSON object") from None
        require_known_format(self.manifest, content.get("format"))
        if content.pop("checksum", None) != json_digest(content):
            raise DamagedFile(self.manifest)
        return Manifest.model_validate(migration.manifest(content, self.model))

    def write_manifest(self, manifest: Manifest, *, sync: bool = True) -> None:
        self.require_own()
        content = {"format": FORMAT, **manifest.model_dump()}
        text = json.dumps(content | {"checksum": json_digest(content)}, indent=2)
        write_atomically(self.manifest, f"{text}\n".encode(), sync=sync)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with holding(self._lock_file, "another process is training in it", _LOCK_WAIT_SECONDS) as self._lock:
            try:
                yield
            finally:
                self._lock = None

    def is_locked(self) -> bool:
        return is_held(self._lock_file)

    def require_own(self) -> None:
        """Comes before every write. Another run may have started in a new folder of the same name."""
        with suppress(OSError):
            if self._lock is None or os.path.samestat(self._lock, self._lock_file.stat()):
                return
        raise FolderLost(
            f"{self.path} is no longer this run's folder: it or its {self._lock_file.name} was deleted, "
            "moved or replaced during training. Nothing more was written to it"
        )
