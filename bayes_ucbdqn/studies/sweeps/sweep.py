"""Takes a study's runs to their end: skips what is finished, and gives the rest to an engine."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from shutil import disk_usage

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.machine import format_bytes
from bayes_ucbdqn.runs.progress import tell
from bayes_ucbdqn.runs.signals import Stopped, StopSignals
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.runs.store.lock import holding
from bayes_ucbdqn.runs.store.reading import is_complete
from bayes_ucbdqn.studies.manifest import SWEEP_LOCK, write_study_manifest
from bayes_ucbdqn.studies.names import counted
from bayes_ucbdqn.studies.status import describe_states, status_of
from bayes_ucbdqn.studies.sweeps.engines import Engine
from bayes_ucbdqn.studies.sweeps.job import Job
from bayes_ucbdqn.studies.sweeps.score_file import ScoreFile
from bayes_ucbdqn.studies.sweeps.study import EngineSettings
from bayes_ucbdqn.studies.tables import Cell, Table, as_text

_SECONDS_BETWEEN_SUMMARIES = 60
_LITTLE_BYTES = 2**20


def sweep(
    jobs: Sequence[Job],
    engine_type: type[Engine],
    workers: int | None,
    settings: EngineSettings,
    signals: StopSignals,
    score_file: ScoreFile | None = None,
) -> None:
    """Trains the jobs. Raises `RunError` if one is not done at the end, and `Stopped` on a signal."""
    out, total = jobs[0].study_folder, len(jobs)
    complete = {job.member.folder for job in jobs if _is_complete(job)}
    # What another machine has finished is no part of this machine's folder.
    jobs = [job for job in jobs if job.member.folder in complete or not (score_file and score_file.has(job))]
    pending = [job for job in jobs if job.member.folder not in complete]
    engine = engine_type(pending, workers, settings) if pending else None

    def record(job: Job) -> None:
        if score_file and not score_file.has(job):
            score_file.add(job)

    with holding(out / SWEEP_LOCK, "another sweep is running in it"):
        write_study_manifest(out, [job.member for job in jobs])
        tell(f"{counted(total, 'run')} in {out}: {total - len(pending):,} already done")
        for job in jobs:
            if job.member.folder in complete:
                record(job)
        if held := sum(RunFolder(job.path).is_locked() for job in pending):
            tell(f"Another process is training {held:,} of them, and this sweep will wait for it")
        if engine:
            _drive(engine, jobs, len(complete), signals, record)
    statuses = [status_of(job.run) for job in jobs]
    if any(status.state != "done" for status in statuses):
        raise RunError(f"{describe_states(statuses)}. The same command tries the unfinished runs again")


def overview(jobs: Sequence[Job], score_file: ScoreFile | None) -> str:
    """The runs with their states, and the memory and disk that they need."""
    rows: list[list[Cell]] = []
    for job in jobs:
        run, sizes = job.member, map(format_bytes, (job.memory_bytes, job.disk_bytes))
        state = "done" if score_file and score_file.has(job) else status_of(job.run).state
        rows.append([run.data or run.env, run.label, str(run.seed), run.frames, *sizes, state])
    return (
        f"{as_text(Table(['env', 'agent', 'seed', 'frames', 'memory', 'disk', 'state'], rows))}\n\n"
        f"{counted(len(jobs), 'run')}, {sum(job.member.frames for job in jobs):,} frames in all\n"
        f"Memory: up to {format_bytes(max(job.memory_bytes for job in jobs))} for each run at a time\n"
        f"Disk: up to {format_bytes(sum(job.lasting_disk_bytes for job in jobs))} when all are done, "
        "counting replays as if they were not compressed and leaving out logs"
    )


def unfinished(jobs: Sequence[Job], score_file: ScoreFile | None) -> list[Job]:
    return [job for job in jobs if not (score_file and score_file.has(job)) and not _is_complete(job)]


def _drive(
    engine: Engine, jobs: Sequence[Job], ended: int, signals: StopSignals, record: Callable[[Job], None]
) -> None:
    summarised_at = time.monotonic()

    def attend() -> None:
        nonlocal summarised_at
        try:
            signals.check()
        except Stopped as stop:
            tell(f"Stopped by {stop.signal.name}. No work is lost, and the same command goes on")
            raise
        if time.monotonic() - summarised_at >= _SECONDS_BETWEEN_SUMMARIES:
            tell(_summary(jobs))
            summarised_at = time.monotonic()

    with closing(engine.run(attend)) as outcomes:
        for number, job in enumerate(outcomes, ended + 1):
            status = status_of(job.run)
            reason = f": {status.error}" if status.error else ""
            if status.state != "done" and not reason and disk_usage(job.study_folder).free < _LITTLE_BYTES:
                reason = ": the disk is full"  # which kept the run from saying so
            tell(f"[{number}/{len(jobs)}] {status.state}: {job.member}{reason}")
            if status.state == "done":
                record(job)


def _summary(jobs: Sequence[Job]) -> str:
    statuses = [status_of(job.run, check=False) for job in jobs]
    played = sum(
        job.member.frames if status.state == "done" else min(status.frames, job.member.frames)
        for status, job in zip(statuses, jobs, strict=True)
    )
    return f"{played / sum(job.member.frames for job in jobs):.1%} of all frames; {describe_states(statuses)}"


def _is_complete(job: Job) -> bool:
    """Done, with nothing left for a worker to restore or to remove."""
    folder = RunFolder(job.path)
    replay_to_drop = not job.settings["keep_replay"] and folder.replay.exists()
    try:
        return not replay_to_drop and is_complete(folder, folder.read_manifest(), job.settings)
    except (InputError, OSError):
        return False
