"""Reads a run's results and checks them against its manifest, also while it trains. It needs no torch."""

import hashlib
import io
import time
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import CHECKSUM_DIGITS, DamagedFile, digest, read_file
from bayes_ucbdqn.runs.store.folder import Manifest, RunFolder

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")

_MISMATCH = "is damaged: it does not match its checksum in run.json"
_ATTEMPTS = 20
_PAUSE_SECONDS = 0.05


@dataclass(frozen=True, eq=False)
class RunResults:
    folder: Path
    config: dict[str, Any] = field(repr=False)
    episodes: "pd.DataFrame" = field(repr=False)
    evaluations: "pd.DataFrame" = field(repr=False)
    metrics: "pd.DataFrame" = field(repr=False)


def read_run(run: str | PathLike[str]) -> RunResults:
    """The settings and the three CSV files of a run, which may still be training. Damage is an error."""
    import pandas as pd  # slow to import, and training does without it

    folder = RunFolder(Path(run))
    require_a_run(folder)
    logs = (read_log(folder, path) for path in folder.logs)
    tables = (pd.read_csv(io.BytesIO(data)) if data else pd.DataFrame() for data in logs)
    return RunResults(folder.path, folder.read_manifest().config, *tables)


def read_log(folder: RunFolder, path: Path) -> bytes:
    """The rows of a CSV file that its checksum in the manifest covers. Empty if it is not written yet."""

    def read(manifest: Manifest) -> bytes:
        if path.name not in manifest.logs:  # it is only just starting
            data = read_file(path) if path.exists() or manifest.status == "finished" else b""
            return data[: data.rfind(b"\n") + 1]
        rows = rows_with_checksum(read_file(path), manifest.logs[path.name])
        if rows is None:
            raise DamagedFile(path, _MISMATCH)
        return rows

    return _in_step_with_the_manifest(folder, read)


def rows_with_checksum(data: bytes, checksum: str) -> bytes | None:
    """The first lines of `data` that together have this checksum."""
    if digest(data) == checksum:
        return data
    so_far, size = hashlib.sha256(), 0
    for line in io.BytesIO(data):
        so_far.update(line)
        size += len(line)
        if so_far.hexdigest()[:CHECKSUM_DIGITS] == checksum:
            return data[:size]
    return None


def check_results(folder: RunFolder) -> None:
    """Raises `DamagedFile` unless a finished run's model, logs and settings are as it left them."""

    def check(manifest: Manifest) -> None:
        if manifest.status == "finished":
            _check_model_file(folder.model, manifest)
            read_file(folder.config)
            for path in folder.logs:
                if path.name in manifest.logs and digest(read_file(path)) != manifest.logs[path.name]:
                    raise DamagedFile(path, _MISMATCH)

    _in_step_with_the_manifest(folder, check)


def check_model(folder: RunFolder) -> None:
    """A model has a checksum of its own. This notices an intact one that is not the finished run's."""

    def check(manifest: Manifest) -> None:
        if manifest.status == "finished" and manifest.model:
            _check_model_file(folder.model, manifest)

    try:
        folder.read_manifest()
    except DamagedFile:
        return  # a model is of use without its manifest
    _in_step_with_the_manifest(folder, check)


def is_complete(
    folder: RunFolder,
    manifest: Manifest,
    config: Mapping[str, Any],
    warn: Callable[[str], None] = lambda message: None,
) -> bool:
    """Whether the run is trained and evaluated as `config` asks, and its results are intact."""
    if manifest.status != "finished" or not manifest.has_reached_the_end(config):
        return False
    if manifest.evaluates_otherwise(config):
        return False
    try:
        check_results(folder)
    except DamagedFile as problem:
        warn(f"{problem}. Restoring the run's results from its checkpoint")
        return False
    return True


def require_a_run(folder: RunFolder) -> None:
    """Explains a path that users may have taken for a run."""
    if not folder.path.exists():
        raise InputError(f"{folder.path} does not exist")
    if not folder.manifest.exists() and (inner := next(folder.path.rglob(folder.manifest.name), None)):
        raise InputError(f"{folder.path} is not a run, but holds some. Name one, such as {inner.parent}")


def _check_model_file(path: Path, manifest: Manifest) -> None:
    data = read_file(path)
    if not (digest(data) == manifest.model if manifest.model else _is_an_intact_archive(data)):
        raise DamagedFile(path, "is damaged, or is not a model that run.json records")


def _is_an_intact_archive(data: bytes) -> bool:
    """The first release kept no checksum of the file, but a model is a zip archive, which has its own."""
    try:
        return zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    except Exception:  # a damaged archive fails in many ways
        return False


def _in_step_with_the_manifest(folder: RunFolder, read: Callable[[Manifest], Result]) -> Result:
    """A live run replaces a file and the manifest one after the other, so a mismatch may pass."""
    for _ in range(_ATTEMPTS):
        manifest = folder.read_manifest()
        try:
            return read(manifest)
        except DamagedFile:
            if manifest.status != "running" and manifest == folder.read_manifest():
                raise
        time.sleep(_PAUSE_SECONDS)
    return read(folder.read_manifest())
