import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bayes_ucbdqn.cli.options import lasting_imports
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.folder_names import path_component
from bayes_ucbdqn.runs.signals import StopSignals

_OUT = "The study's folder. Default: runs/STUDY."
_WORKERS = "Runs at a time. Default: as many as the machine or the cluster takes."
_SCORES = "A score file that gets each finished run. Runs that it already has are skipped, on any machine."
_DRY_RUN = "Check and list the runs, with their memory and disk, and estimate the time. Write nothing."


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
        with lasting_imports():
            from bayes_ucbdqn.studies.sweeps import sweep as sweeping
            from bayes_ucbdqn.studies.sweeps.engines import find_engine
            from bayes_ucbdqn.studies.sweeps.preflight import make_jobs
            from bayes_ucbdqn.studies.sweeps.score_file import ScoreFile
            from bayes_ucbdqn.studies.sweeps.study import read_study
            from bayes_ucbdqn.studies.sweeps.timing import describe_time

        out = out or Path("runs", path_component(file.stem))
        study, engine_type = read_study(file, out), find_engine(engine)
        jobs = make_jobs(study, out, signals.check)
        score_file = ScoreFile(scores, jobs) if scores else None
        if dry_run:
            print(sweeping.overview(jobs, score_file), flush=True)
            left, at_a_time = sweeping.unfinished(jobs, score_file), workers or 1
            try:
                at_a_time = engine_type(left or jobs, workers, study.engine_settings).at_a_time
            except InputError as error:  # a study is often drafted on another machine than it runs on
                print(f"warning: it would not start here: {error}", file=sys.stderr)
            try:
                if left:
                    print(describe_time(left, at_a_time, signals.check))
            except (InputError, RunError) as error:
                print(f"warning: cannot estimate the time: {error}", file=sys.stderr)
            return
        try:
            sweeping.sweep(jobs, engine_type, workers, study.engine_settings, signals, score_file)
        except OSError as error:
            raise RunError(f"cannot write to {out}: {error}. The same command goes on from here") from error
    print(f"Every run is done. Next: bayes-ucbdqn report {shlex.quote(str(scores or out))}")
