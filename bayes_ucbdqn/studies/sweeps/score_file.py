"""The score file that a sweep keeps up to date. It is all that another machine needs to finish the study."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import json_digest, write_atomically
from bayes_ucbdqn.common.outputs import as_text_cell
from bayes_ucbdqn.common.settings import read_text
from bayes_ucbdqn.runs.config.releases import MEANT_WHEN_MISSING
from bayes_ucbdqn.studies.scores.files import ScoreFiles, score_table
from bayes_ucbdqn.studies.scores.run_folders import (
    INCIDENTAL_SETTINGS,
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


class ScoreFile:
    """Its column `settings` is a checksum, which keeps runs with other settings out of an agent's scores."""

    def __init__(self, path: Path, jobs: Sequence[Job]) -> None:
        self.path = path
        table = self._read()
        if len(table):
            ScoreFiles().read(path)  # so that no run is trained for a file that `report` refuses
        rows = table[["game", "protocol", "agent", "settings"]].drop_duplicates().itertuples(index=False)
        settings = {(family_of(game), protocol, agent): checksum for game, protocol, agent, checksum in rows}
        for job in jobs:
            game, protocol, agent, _ = _run(job)
            if not game:
                raise InputError(f"{job.member} has no env, so it gives no scores for {path}")
            if settings.setdefault((family_of(game), protocol, agent), _checksum(job)) != _checksum(job):
                raise InputError(
                    f"{path} would mix {job.member} with runs that have other settings. Undo the change to "
                    "the study file or the preset, or give the agent a new label"
                )
        # A Deep Sea run that stopped when it was decided has an outcome, and no frame count.
        frames = pd.to_numeric(table["frames"], errors="coerce").groupby([table[key] for key in _RUN]).max()
        self._frames = frames.fillna(float("inf")).to_dict()

    def has(self, job: Job) -> bool:
        return self._frames.get(_run(job), 0) >= job.member.frames

    def add(self, job: Job) -> None:
        """Puts a finished run's scores in place of any that it had. Other rows stay as they are."""
        notes: list[str] = []
        if not (results := read_run_folders([job.run], notes)):
            raise RunError(f"{job.member} has no scores for {self.path}. {' '.join(notes)}")
        own = as_frame(score_table(results)).assign(settings=_checksum(job))
        table = self._read()  # again: it may have been merged with another machine's meanwhile
        others = table[(table[_RUN] != list(_run(job))).any(axis="columns")]
        # Sorted, so that two machines' additions seldom meet in a merge.
        table = pd.concat([others, own]).sort_values(_RUN, kind="stable")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, table.to_csv(index=False).encode())

    def _read(self) -> pd.DataFrame:
        text = read_text(self.path) if self.path.exists() else ",".join(_COLUMNS)
        try:
            table = pd.read_csv(io.StringIO(text), dtype=object, na_filter=False)
            return table[[*_COLUMNS, *table.columns.drop(_COLUMNS)]]
        except (KeyError, ValueError):
            raise InputError(f"{self.path} is not a score file as sweep writes it. Name a new one") from None


def _run(job: Job) -> tuple[str, ...]:
    config = with_one_spelling(job.settings)
    cells = config["env"], protocol_of(config), job.member.label, str(job.member.seed)
    return tuple(map(as_text_cell, cells))


def _checksum(job: Job) -> str:
    """A new release's settings leave it as it was, as long as they keep the old behaviour."""
    telling = {
        key: value
        for key, value in with_one_spelling(job.settings).items()
        if key not in _FREE and (key, value) not in MEANT_WHEN_MISSING.items()
    }
    return json_digest(telling)[:8]
