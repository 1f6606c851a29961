"""Keeps the two newest checkpoints, and the replay chunks that either needs."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import TEMPORARY_SUFFIX, DamagedFile, read_sealed, sync_folder, write_sealed
from bayes_ucbdqn.deep.ring import Ring
from bayes_ucbdqn.deep.trainer import Trainer
from bayes_ucbdqn.runs import migration
from bayes_ucbdqn.runs.store import chunks
from bayes_ucbdqn.runs.store.folder import FORMAT, Manifest, RunFolder, require_known_format
from bayes_ucbdqn.runs.store.tensor_files import from_bytes, to_bytes

_CHECKPOINT = re.compile(r"(\d{8})-[0-9a-f]{16}\.pt")
_CHUNK = re.compile(r"[a-z]+-\d{12}-[0-9a-f]{16}\.zst")
_MODEL = re.compile(r"\d{12}\.pt")


class Checkpoints:
    def __init__(self, folder: RunFolder, recorded: Iterable[str] = ()) -> None:
        """`recorded` are the names in `run.json`, by which a missing checkpoint is noticed."""
        self._folder = folder
        present = {path.name for path in folder.checkpoints.glob("*.pt")}
        self.names = sorted(filter(_CHECKPOINT.fullmatch, present | set(recorded)))
        self._number = int(self.names[-1][:8]) if self.names else 0
        self._indexes: dict[str, chunks.Index] = {}  # of the checkpoints known to be good, oldest first

    def load(
        self,
        trainer: Trainer | None = None,
        check_stop: Callable[[], None] = lambda: None,
        warn: Callable[[str], None] = lambda message: None,
        with_replay: bool = True,
    ) -> dict[str, Any]:
        """The newest state whose files are all intact. Fills the rings of `trainer` to match it."""
        problems: dict[str, None] = {}
        for name in reversed(self.names):
            try:
                state = from_bytes(read_sealed(self._folder.checkpoints, name))
                require_known_format(self._folder.checkpoints / name, state["format"])
                state["rings"] = index = state["rings"] if with_replay else {}
                load_rings = partial(
                    chunks.load_rings, self._folder.replay, index=index, check_stop=check_stop
                )
                if trainer and state["format"] < FORMAT:
                    state = migration.checkpoint(state, trainer, load_rings)
                elif trainer and with_replay:
                    load_rings(trainer.rings)
            except DamagedFile as problem:
                problems[str(problem)] = None
                continue
            if problems:
                warn(f"{'; '.join(problems)}. Falling back to the previous checkpoint, {name}")
            self._indexes = {name: state["rings"]}
            return state
        raise InputError(
            f"no checkpoint is usable: {'; '.join(problems)}. Restore it from a copy, or train elsewhere"
        )

    def save(self, state: dict[str, Any], rings: Mapping[str, Ring], threads: int) -> None:
        """The checkpoint exists from the moment its file is renamed, which comes last."""
        folder = self._folder
        folder.require_own()
        latest = dict(list(self._indexes.items())[-1:])
        chunks_before = {path.name for path in folder.replay.glob("*")}
        self._number += 1
        try:
            index = chunks.save_rings(folder.replay, rings, next(iter(latest.values()), {}), threads)
            folder.require_own()
            folder.checkpoints.mkdir(exist_ok=True)
            data = to_bytes({"format": FORMAT, "rings": index, **state})
            name = write_sealed(folder.checkpoints, f"{self._number:08d}", ".pt", data)
        except OSError:
            folder.require_own()
            _remove(folder.replay, _CHUNK, keep=chunks_before)  # a full disk needs the room
            raise
        sync_folder(folder.checkpoints)
        self._indexes = latest | {name: index}
        self.names = list(self._indexes)

    def prune(self) -> None:
        """Removes what the last `save` made obsolete, and what killed processes left half done."""
        needed = {name for index in self._indexes.values() for name in chunks.file_names(index)}
        _remove(self._folder.checkpoints, _CHECKPOINT, keep=set(self.names))
        _remove(self._folder.replay, _CHUNK, keep=needed)


def drop_replay(folder: RunFolder, manifest: Manifest) -> None:
    manifest.replay_dropped, manifest.config["keep_replay"] = True, False
    # First, so that a half-deleted replay is not taken for a damaged one. A full disk has room only later.
    with suppress(OSError):
        folder.write_manifest(manifest)
    _remove(folder.replay, _CHUNK, keep=set())
    with suppress(OSError):
        folder.replay.rmdir()
    folder.write_manifest(manifest)


def erase_run(folder: RunFolder) -> None:
    """Deletes what a run wrote and nothing else. The manifest stays, for the next run to replace."""
    for subfolder, ours in (
        (folder.checkpoints, _CHECKPOINT),
        (folder.replay, _CHUNK),
        (folder.models, _MODEL),
    ):
        _remove(subfolder, ours, keep=set())
        with suppress(OSError):
            subfolder.rmdir()
    for path in (folder.model, folder.best_model, folder.config, *folder.logs):
        path.unlink(missing_ok=True)


def _remove(folder: Path, ours: re.Pattern[str], keep: set[str]) -> None:
    for path in folder.glob("*"):
        if path.name not in keep and ours.fullmatch(path.name.removesuffix(TEMPORARY_SUFFIX)):
            path.unlink()
