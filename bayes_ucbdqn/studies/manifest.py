"""Which runs a folder holds: those that a study's manifest, `study.json`, lists, and those on disk.

All that studies know of older releases is here: a manifest without a checksum, and longer folder names.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import json_digest, read_file, write_atomically
from bayes_ucbdqn.common.folder_names import folder_name, unique_name
from bayes_ucbdqn.runs.store.folder import FORMAT, RunFolder, require_known_format

MANIFEST = "study.json"
SWEEP_LOCK = "sweep.lock"


class Member(BaseModel, frozen=True):
    """One run of a study."""

    folder: str = Field(pattern=r"^[^/.][^/]*(/[^/.][^/]*)*$")  # below the study's folder
    label: str
    env: str  # empty for an offline run without evaluations
    seed: int
    data: str = ""  # an offline run's dataset, as the study file names it
    frames: int = 0  # that the study asks for
    chosen: tuple[str, ...] = ()  # the settings that the study file gives it
    retired: bool = False  # the study file no longer lists it

    def __str__(self) -> str:
        return f"{self.label} on {self.data or self.env}, seed {self.seed}"


class _Manifest(BaseModel, extra="forbid"):
    format: int = FORMAT
    runs: list[dict[str, Any]]
    checksum: str | None = None  # of the runs. The first release kept none


def read_study_manifest(folder: Path) -> list[Member]:
    path = folder / MANIFEST
    if not path.exists():
        return []
    with suppress(ValidationError):
        manifest = _Manifest.model_validate_json(read_file(path))
        require_known_format(path, manifest.format)
        if manifest.checksum in (None, json_digest(manifest.runs)):
            return [Member.model_validate(run) for run in manifest.runs]
    raise InputError(f"{path} is damaged or of a newer release. Move it away, and sweep writes it again")


def write_study_manifest(folder: Path, members: Sequence[Member]) -> None:
    """Writes `study.json`. Runs that started and then left the study stay listed, and keep their labels."""
    current = {member.folder for member in members}
    retired = [
        old.model_copy(update={"retired": True})
        for old in read_study_manifest(folder)
        if old.folder not in current and (folder / old.folder).exists()
    ]
    runs = [member.model_dump() for member in (*members, *retired)]
    text = _Manifest(runs=runs, checksum=json_digest(runs)).model_dump_json(indent=1)
    write_atomically(folder / MANIFEST, f"{text}\n".encode())


def folder_of(names: Sequence[str], study: Path | None = None, *, unique: bool = False) -> str:
    """The folder for an env, a label and a grid point, named as by `train`.

    It has a longer name, with hashes, if it must be `unique`, or if the first release made it so in `study`.
    """
    short, longer = ("/".join(map(name, names)) for name in (folder_name, unique_name))
    return longer if unique or (study and (study / longer).exists()) else short


@dataclass(frozen=True)
class Found:
    """A run's folder, and its entry in a study's manifest."""

    path: Path
    member: Member | None  # None for a run that no sweep made


def find_runs(folder: Path) -> list[Found]:
    """The runs at or below `folder`, including those that a study lists and that have not started."""
    if folder.suffix == ".toml" and folder.is_file():
        raise InputError(f"{folder} holds no results. Name the study's folder, by default runs/{folder.stem}")
    root = folder.resolve()
    studies = [parent for parent in root.parents if os.access(parent / MANIFEST, os.R_OK)][:1]
    on_disk = []
    for path, names in _walk(root):
        if (path / MANIFEST).exists():
            studies.append(path)
        elif SWEEP_LOCK in names:
            raise InputError(f"{path / MANIFEST} is missing. sweep writes it again")
        if _is_a_run(path, names):
            on_disk.append(path)
    members: dict[Path, Member | None] = {
        study / member.folder: member for study in studies for member in read_study_manifest(study)
    }
    members |= {path: None for path in on_disk if path not in members}
    return [
        Found(folder / path.relative_to(root), member)
        for path, member in members.items()
        if path.is_relative_to(root) and not (member and member.retired and not path.exists())
    ]


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with its files. It follows links, and does not enter the folders within a run."""
    seen = set()
    for parent, folders, names in os.walk(root, followlinks=True):
        path = Path(parent)
        is_new = path.resolve() not in seen
        seen.add(path.resolve())
        folders[:] = sorted(folders) if is_new and not _is_a_run(path, names) else []
        if is_new:
            yield path, names


def _is_a_run(path: Path, names: list[str]) -> bool:
    """Whether these files are a run's, even without `run.json`, so that it can be named as damaged."""
    run = RunFolder(path)
    logs = {run.config.name, run.evaluations.name, run.metrics.name}
    return run.manifest.name in names or logs <= set(names)
