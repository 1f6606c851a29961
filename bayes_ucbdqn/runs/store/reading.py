"""Reads a run's results and checks them against its manifest, also while it trains. It needs no torch."""

import hashlib
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import CHECKSUM_DIGITS, DamagedFile, digest, read_file
from bayes_ucbdqn.runs.store.folder import Manifest, RunFolder

if TYPE_CHECKING:
    import pandas as pd

_MISMATCH = "is damaged: it does not match its checksum in run.json"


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
    checksum = folder.read_manifest().logs.get(path.name)  # first, since the file may grow in between
    rows = rows_with_checksum(read_file(path), checksum) if checksum else b""
    if rows is None:
        raise DamagedFile(path, _MISMATCH)
    return rows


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
    manifest = folder.read_manifest()
    if manifest.status == "finished":
        read_file(folder.config)
        for path in (folder.model, *folder.logs):
            check_finished_file(path, manifest)


def check_finished_file(path: Path, manifest: Manifest) -> None:
    """Compares a finished run's `model.pt` or CSV file with its checksum in the manifest."""
    if digest(read_file(path)) != manifest.logs.get(path.name, manifest.model):
        raise DamagedFile(path, _MISMATCH)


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
