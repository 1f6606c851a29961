"""Keeps the two newest checkpoints, and the replay buffer as compressed chunks that are each written once."""

import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import TEMPORARY_SUFFIX, DamagedFile, read_sealed, sync_folder, write_sealed
from bayes_ucbdqn.deep.ring import Ring
from bayes_ucbdqn.deep.trainer import Trainer
from bayes_ucbdqn.runs import migration
from bayes_ucbdqn.runs.store.folder import FORMAT, Manifest, RunFolder, require_known_format
from bayes_ucbdqn.runs.store.tensor_files import from_bytes, to_bytes

_CHECKPOINT = re.compile(r"(\d{8})-[0-9a-f]{16}\.pt")
_CHUNK = re.compile(r"[a-z]+-\d{12}-[0-9a-f]{16}\.zst")
_MODEL = re.compile(r"\d{12}\.pt")
_CHUNK_BYTES = 16_000_000

# For each ring: {"written": entries ever appended, "chunks": [(start, stop, file name), ...]}.
Index = dict[str, dict[str, Any]]


class Checkpoints:
    def __init__(self, folder: RunFolder, recorded: Iterable[str] = ()) -> None:
        """`recorded` are the names in `run.json`, by which a missing checkpoint is noticed."""
        self._folder = folder
        present = {path.name for path in folder.checkpoints.glob("*.pt")}
        self.names = sorted(filter(_CHECKPOINT.fullmatch, present | set(recorded)))
        self._number = int(self.names[-1][:8]) if self.names else 0
        self._indexes: dict[str, Index] = {}  # of the checkpoints known to be good, oldest first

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
                load_rings = partial(_load_rings, self._folder.replay, index=index, check_stop=check_stop)
                if trainer and with_replay and state["format"] == FORMAT:
                    load_rings(trainer.rings)
                state = migration.checkpoint(state, trainer, load_rings)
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
        index = _save_rings(folder.replay, rings, next(iter(latest.values()), {}), threads)
        folder.require_own()  # the chunks may have taken long
        folder.checkpoints.mkdir(exist_ok=True)
        self._number += 1
        data = to_bytes({"format": FORMAT, "rings": index, **state})
        name = write_sealed(folder.checkpoints, f"{self._number:08d}", ".pt", data)
        sync_folder(folder.checkpoints)
        self._indexes = latest | {name: index}
        self.names = list(self._indexes)

    def prune(self) -> None:
        """Removes what the last `save` made obsolete, and what killed processes left half done."""
        rings = (ring for index in self._indexes.values() for ring in index.values())
        needed = {name for ring in rings for _, _, name in ring["chunks"]}
        _remove(self._folder.checkpoints, _CHECKPOINT, keep=set(self.names))
        _remove(self._folder.replay, _CHUNK, keep=needed)


def _save_rings(folder: Path, rings: Mapping[str, Ring], previous: Index, threads: int) -> Index:
    """Writes the entries that are newer than `previous`, straight from the rings' memory."""

    def write(name: str, start: int, stop: int) -> tuple[int, int, str]:
        data = zstandard.compress(rings[name].read(start, stop).data, level=3)
        return start, stop, write_sealed(folder, f"{name}-{start:012d}", ".zst", data)

    folder.mkdir(exist_ok=True)
    index = {}
    pool = ThreadPoolExecutor(threads)
    try:
        for name, ring in rings.items():
            saved = previous.get(name, {"written": 0, "chunks": []})
            per_chunk = max(1, _CHUNK_BYTES // ring.rows.shape[1])
            spans = ring.spans(max(saved["written"], ring.oldest), ring.written, per_chunk)
            writes = [pool.submit(write, name, *span) for span in spans]
            still_needed = [chunk for chunk in saved["chunks"] if chunk[1] > ring.oldest]
            index[name] = {"written": ring.written, "chunks": still_needed + [w.result() for w in writes]}
    finally:
        pool.shutdown(cancel_futures=True)
    sync_folder(folder)
    return index


def _load_rings(
    folder: Path, rings: Mapping[str, Ring], index: Index, check_stop: Callable[[], None]
) -> None:
    for name, ring in rings.items():
        for start, _, file_name in index[name]["chunks"]:  # oldest first, so that newer entries overwrite
            check_stop()
            data = bytearray(zstandard.decompress(read_sealed(folder, file_name)))
            ring.write(start, np.frombuffer(data, np.uint8))
        ring.written = index[name]["written"]


def drop_replay(folder: RunFolder, manifest: Manifest) -> None:
    manifest.replay_dropped, manifest.config["keep_replay"] = True, False
    folder.write_manifest(manifest)  # first, so that a half-deleted replay is not taken for a damaged one
    _empty(folder.replay, _CHUNK)


def erase_run(folder: RunFolder) -> None:
    """Deletes what a run wrote and nothing else. The manifest stays, for the next run to replace."""
    _empty(folder.checkpoints, _CHECKPOINT)
    _empty(folder.replay, _CHUNK)
    _empty(folder.models, _MODEL)
    _empty(folder.trackers, re.compile(r"\w+\.json"))
    for path in (folder.model, folder.best_model, folder.config, *folder.logs):
        path.unlink(missing_ok=True)


def _empty(folder: Path, ours: re.Pattern[str]) -> None:
    _remove(folder, ours, keep=set())
    with suppress(OSError):  # it holds the user's files too, or does not exist
        folder.rmdir()


def _remove(folder: Path, ours: re.Pattern[str], keep: set[str]) -> None:
    for path in folder.glob("*"):
        if path.name not in keep and ours.fullmatch(path.name.removesuffix(TEMPORARY_SUFFIX)):
            path.unlink()
