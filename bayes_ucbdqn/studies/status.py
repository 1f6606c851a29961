"""How far each run is, from its folder alone."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.runs.store.folder import Manifest, RunFolder
from bayes_ucbdqn.runs.store.reading import check_results
from bayes_ucbdqn.studies.manifest import Found, Member

State = Literal["done", "running", "stopped", "failed", "missing"]

_TAIL_BYTES = 2048


@dataclass(frozen=True)
class Status:
    folder: str
    agent: str | None
    env: str | None
    data: str | None  # an offline run's dataset
    seed: int | None
    state: State
    frames: int
    target_frames: int | None
    error: str | None
    retired: bool  # the study file no longer lists the run


def log_file(run: Path) -> Path:
    """The file of what a sweep's worker printed. It lies beside the run folder, which starts empty."""
    return run.parent / f"{run.name}.log"


def error_file(run: Path) -> Path:
    """The file that says why a sweep's last attempt failed. A killed process cannot say so in `run.json`."""
    return run.parent / f"{run.name}.error"


def status_of(run: Found, *, check: bool = True) -> Status:
    """A run's state and progress. With `check`, a finished run with damaged results counts as failed."""
    folder, member = RunFolder(run.path), run.member
    running, manifest, error = False, None, None
    try:
        running = folder.is_locked()  # first: a run that ends in between has by then written its outcome
        manifest = None if folder.is_unused() else folder.read_manifest()
        if manifest and check:
            check_results(folder)
    except (InputError, OSError) as problem:
        error = str(problem)
    config = manifest.config if manifest else {}
    target = member.frames if member else config.get("frames")
    frames = manifest.frames if manifest else 0

    state: State
    if manifest and not error and _is_done(manifest, member):
        state = "done"
    elif running:
        state, frames = "running", max(frames, _logged_frames(folder))
    elif error := error or _failure(run.path, manifest):
        state = "failed"
    else:
        state = "stopped" if manifest else "missing"
    return Status(
        folder=str(run.path),
        agent=member.label if member else config.get("agent"),
        env=member.env if member else config.get("env"),
        data=(member.data if member else config.get("data")) or None,
        seed=member.seed if member else config.get("seed"),
        state=state,
        frames=frames,
        target_frames=target,
        error=error if state == "failed" else None,
        retired=bool(member and member.retired),
    )


def count_states(statuses: Iterable[Status]) -> dict[State, int]:
    counts = Counter(status.state for status in statuses)
    return {state: counts[state] for state in get_args(State)}


def describe_states(statuses: Iterable[Status]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in count_states(statuses).items() if count)


def _is_done(manifest: Manifest, member: Member | None) -> bool:
    asked = manifest.config | ({"frames": member.frames} if member else {})
    return manifest.status == "finished" and manifest.has_reached_the_end(asked)


def _failure(path: Path, manifest: Manifest | None) -> str | None:
    with suppress(OSError):
        # The note is stale if the run went on afterwards, under `train`.
        if not manifest or error_file(path).stat().st_mtime >= RunFolder(path).manifest.stat().st_mtime:
            return error_file(path).read_text("utf-8", "replace").strip()
    return manifest.error if manifest else None


def _logged_frames(folder: RunFolder) -> int:
    """The frames of the last whole row of metrics, which is newer than the last checkpoint."""
    with suppress(OSError, ValueError, IndexError), folder.metrics.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return int(file.read().split(b"\n")[-2].partition(b",")[0])
    return 0
