import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.runs.signals import StopSignals

if TYPE_CHECKING:
    from bayes_ucbdqn.studies.sweeps.job import Job
    from bayes_ucbdqn.studies.sweeps.score_file import ScoreFile

_OUT = "The study's folder. Default: runs/STUDY."
_WORKERS = "Runs at a time. Default: as many as the machine or the cluster takes."
_SCORES = "A score file that gets each finished run. Runs that it already has are skipped, on any machine."
_DRY_RUN = "Check and list the runs, with their memory and disk. Write nothing."


def sweep(
    file: Annotated[Path, Argument(metavar="STUDY.toml", help="Envs, agents, seeds and settings.")],
    out: Annotated[Path | None, Option(metavar="DIR", help=_OUT)] = None,
    engine: Annotated[str, Option(metavar="NAME", help="local, ray or slurm.")] = "local",
    workers: Annotated[int | None, Option(metavar="N", help=_WORKERS)] = None,
    scores: Annotated[Path | None, Option(metavar="FILE.csv", help=_SCORES)] = None,
    dry_run: Annotated[bool, Option("--dry-run", help=_DRY_RUN)] = False,
) -> None:
    """Train every run of a study. The same command again skips what is done and resumes the rest."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}")
    with StopSignals() as signals:
        import shlex

        from bayes_ucbdqn.common.folder_names import path_component
        from bayes_ucbdqn.studies.sweeps import sweep as sweeping
        from bayes_ucbdqn.studies.sweeps.engines import find_engine
        from bayes_ucbdqn.studies.sweeps.preflight import make_jobs
        from bayes_ucbdqn.studies.sweeps.score_file import ScoreFile
        from bayes_ucbdqn.studies.sweeps.study import read_study

        out = out or Path("runs", path_component(file.stem))
        study, engine_type = read_study(file, out), find_engine(engine)
        jobs = make_jobs(study, out, signals.check)
        score_file = ScoreFile(scores, jobs) if scores else None
        if not dry_run:
            sweeping.sweep(jobs, engine_type, workers, study.engine_settings, signals, score_file)
            print(f"Every run is done. Next: bayes-ucbdqn report {shlex.quote(str(scores or out))}")
            return
    _list(jobs, score_file)
    try:
        engine_type(jobs, workers, study.engine_settings)
    except InputError as error:  # a study is often drafted on another machine than it runs on
        print(f"warning: it would not start here: {error}", file=sys.stderr)


def _list(jobs: "list[Job]", score_file: "ScoreFile | None") -> None:
    from bayes_ucbdqn.common.machine import format_bytes
    from bayes_ucbdqn.studies.names import counted
    from bayes_ucbdqn.studies.status import status_of
    from bayes_ucbdqn.studies.tables import Cell, Table, as_text

    rows: list[list[Cell]] = [
        [
            job.member.data or job.member.env,
            job.member.label,
            str(job.member.seed),
            job.member.frames,
            format_bytes(job.memory_bytes),
            format_bytes(job.disk_bytes),
            "done" if score_file and score_file.has(job) else status_of(job.run).state,
        ]
        for job in jobs
    ]
    print(as_text(Table(["env", "agent", "seed", "frames", "memory", "disk", "state"], rows)))
    print(f"\n{counted(len(jobs), 'run')}, {sum(job.member.frames for job in jobs):,} frames in all")
    print(f"Memory: up to {format_bytes(max(job.memory_bytes for job in jobs))} for each run at a time")
    print(
        f"Disk: up to {format_bytes(sum(job.lasting_disk_bytes for job in jobs))} when all are done, "
        "counting replays as if they were not compressed and leaving out logs"
    )
