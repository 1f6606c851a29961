"""The score file that a sweep keeps up to date. It is all that another machine needs to finish the study."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import json_digest, write_atomically
from bayes_ucbdqn.common.outputs import as_text_cell
from bayes_ucbdqn.common.settings import read_text
from bayes_ucbdqn.runs.migration import MEANT_WHEN_MISSING
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.runs.store.lock import holding
from bayes_ucbdqn.studies.scores.files import read_score_files, score_table
from bayes_ucbdqn.studies.scores.run_folders import (
    INCIDENTAL_SETTINGS,
    Settings,
    family_of,
    protocol_of,
    read_run_folders,
    with_one_spelling,
)
from bayes_ucbdqn.studies.sweeps.job import Job
from bayes_ucbdqn.studies.tables import as_frame

_RUN = ["game", "protocol", "agent", "seed"]
_FREE = INCIDENTAL_SETTINGS | {"precision"}  # machines may differ in the number formats that they have
_COLUMNS = ["agent", "game", "seed", "frames", "score", "protocol", "kind", "settings"]
_LOCK_WAIT_SECONDS = 60


class ScoreFile:
    """Its column `settings` is a checksum, which keeps runs with other settings out of an agent's scores."""

    def __init__(self, path: Path, jobs: Sequence[Job]) -> None:
        self.path = path
        if len(self._load()):
            read_score_files([path], [])  # so that no run is trained for a file that `report` refuses
        for job in jobs:
            if not job.member.env:
                raise InputError(f"{job.member} has no env, so it gives no scores for {path}")
            self._require_same_settings(job, _checksum(job.settings))

    def has(self, job: Job) -> bool:
        return self._frames.get(_run(job), 0) >= job.member.frames

    def add(self, job: Job) -> None:
        """Puts a finished run's scores in place of those of a shorter one. Other rows stay as they are."""
        notes: list[str] = []
        if not (results := read_run_folders([job.run], notes)):
            raise RunError(f"{job.member} has no scores for {self.path}. {' '.join(notes)}")
        checksum = _checksum(RunFolder(job.path).read_manifest().config)
        own = as_frame(score_table(results)).assign(settings=checksum)
        path = self.path.resolve()  # so that all links to the file share one lock
        with holding(path.with_name(f".{path.name}.lock"), f"a sweep holds {path.name}", _LOCK_WAIT_SECONDS):
            table = self._load()  # again: another sweep may have added to it
            self._require_same_settings(job, checksum)
            if not self.has(job):
                others = table[(table[_RUN] != list(_run(job))).any(axis="columns")]
                # Sorted, so that two machines' additions seldom meet in a merge.
                table = pd.concat([others, own]).sort_values(_RUN, kind="stable")
                write_atomically(path, table.to_csv(index=False).encode())

    def _load(self) -> pd.DataFrame:
        """Returns the file's rows, and notes each agent's checksum and each run's last frame count."""
        text = read_text(self.path) if self.path.exists() else ",".join(_COLUMNS)
        try:
            table = pd.read_csv(io.StringIO(text), dtype=object, na_filter=False)
            table = table[[*_COLUMNS, *table.columns.drop(_COLUMNS)]]
        except (KeyError, ValueError):
            raise InputError(f"{self.path} is not a score file as sweep writes it. Name a new one") from None
        rows = table[["game", "protocol", "agent", "settings"]].drop_duplicates().to_numpy()
        self._checksums = {(family_of(game), protocol, agent): each for game, protocol, agent, each in rows}
        # A Deep Sea run that stopped when it was decided has an outcome, and no frame count.
        frames = pd.to_numeric(table["frames"], errors="coerce").groupby([table[key] for key in _RUN]).max()
        self._frames = frames.fillna(float("inf")).to_dict()
        return table

    def _require_same_settings(self, job: Job, checksum: str) -> None:
        game, protocol, agent, _ = _run(job)
        if self._checksums.setdefault((family_of(game), protocol, agent), checksum) != checksum:
            raise InputError(
                f"{self.path} would mix {job.member} with runs that have other settings or schedules. "
                "Undo the change to the study file or the preset, or give the agent a new label"
            )


def _run(job: Job) -> tuple[str, ...]:
    config = with_one_spelling(job.settings)
    cells = config["env"], protocol_of(config), job.member.label, str(job.member.seed)
    return tuple(map(as_text_cell, cells))


def _checksum(config: Settings) -> str:
    """A digest of the settings that affect scores, without those that keep the first release's behaviour."""
    telling = {
        key: value
        for key, value in with_one_spelling(config).items()
        if key not in _FREE and (key, value) not in MEANT_WHEN_MISSING.items()
    }
    return json_digest(telling)[:8]
