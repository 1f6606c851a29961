"""Copies a run's settings, curves and final score to Weights & Biases or MLflow.

Each tracker has a process of its own, which only reads the run's files. So whether it raises, hangs or
crashes, the run goes on, and a later start sends what is missing.
"""

import csv
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import write_atomically
from bayes_ucbdqn.runs.logs import Logs
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.signals import STOP_SIGNALS
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.runs.store.reading import read_log

PATIENCE_SECONDS = 60  # for a tracker to finish, once the run has ended
_POLL_SECONDS = 10
_DEFAULT_VARIABLES = {
    "WANDB_PROJECT": "bayes-ucbdqn",
    "WANDB_QUIET": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",  # they would be those of the tracker's process
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


class Point(NamedTuple):
    frames: int
    time: float
    values: dict[str, float]  # by TensorBoard's tags


class Tracker(Protocol):
    """Made from the id of the tracked run to continue, or None; a name; and the run's settings."""

    id: str

    def log(self, points: Sequence[Point]) -> None: ...

    def finish(self, status: str, scores: dict[str, float]) -> None:
        """`status` is the manifest's, and `running` if the run was killed."""


class WandB:
    def __init__(self, run_id: str | None, name: str, config: dict[str, Any]) -> None:
        import wandb

        self._run = wandb.init(id=run_id, resume="allow", name=name, settings={"console": "off"})
        self._run.config.update(config, allow_val_change=True)
        self._run.define_metric("*", step_metric="frames")
        self.id = self._run.id

    def log(self, points: Sequence[Point]) -> None:
        for frames, time, values in points:
            self._run.log({"frames": frames, "_timestamp": time, **values})

    def finish(self, status: str, scores: dict[str, float]) -> None:
        self._run.summary.update({"status": status, **scores})
        self._run.finish(exit_code=int(status not in ("finished", "stopped")))


class MLflow:
    def __init__(self, run_id: str | None, name: str, config: dict[str, Any]) -> None:
        import mlflow

        run = mlflow.active_run() or mlflow.start_run(run_id, run_name=name)
        self._client, self.id, first = mlflow.MlflowClient(), run.info.run_id, run.data.params
        mlflow.log_params({key: value for key, value in config.items() if key not in first})
        # A parameter cannot change, as `frames` does when a run is extended.
        mlflow.set_tags({key: config[key] for key in first.keys() & config if str(config[key]) != first[key]})

    def log(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric("".join(c if c.isalnum() or c in "/.- " else "_" for c in tag), value, int(1e3 * time), at)
            for at, time, values in points
            for tag, value in values.items()
        ]
        self._client.log_batch(self.id, metrics)

    def finish(self, status: str, scores: dict[str, float]) -> None:
        import mlflow

        mlflow.log_metrics(scores)
        mlflow.end_run({"finished": "FINISHED", "failed": "FAILED"}.get(status, "KILLED"))


TRACKERS: dict[str, Callable[[str | None, str, dict[str, Any]], Tracker]] = {"wandb": WandB, "mlflow": MLflow}


def require_installed(names: Sequence[str]) -> None:
    for name in names:
        if not find_spec(name):
            raise InputError(f'this needs {name}. Run: pip install "bayes-ucbdqn[{name}]"')


@contextmanager
def tracking(folder: RunFolder, names: Sequence[str]) -> Iterator[None]:
    """The trackers follow the run until this ends."""
    processes = {}
    for name in dict.fromkeys(names):
        try:
            processes[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, name, folder.path.resolve(), str(PATIENCE_SECONDS)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                env=_DEFAULT_VARIABLES | os.environ,
                start_new_session=True,  # Ctrl-C reaches the run alone
            )
        except OSError as error:
            warn(f"cannot start {name}: {error}")
    try:
        yield
    finally:
        for process in processes.values():
            with suppress(BrokenPipeError), process.stdin as pipe:  # type: ignore[union-attr]
                pipe.write(b"\n")  # closing is not enough, since a forked env may hold the pipe too
        for name, process in processes.items():
            if process.wait():
                warn(f"{name} may lack a part of this run. The same command sends the rest")


class _Sent(BaseModel):
    """What a tracker has of a run."""

    id: str | None = None
    frames: dict[str, int] = {}  # of the last row, by CSV file
    finished: dict[str, str] | None = None  # the checksums of the logs, once it has all of a finished run


class _Follower:
    def __init__(self, name: str, folder: RunFolder) -> None:
        self._name, self._folder = name, folder
        self._file = folder.trackers / f"{name}.json"
        self._sent = _Sent.model_validate_json(self._file.read_bytes()) if self._file.exists() else _Sent()
        self._tracker: Tracker | None = None

    def catch_up(self, is_last: bool) -> None:
        folder, sent, manifest = self._folder, self._sent, self._folder.read_manifest()
        if not self._tracker:
            if manifest.logs == sent.finished:
                return
            self._tracker = TRACKERS[self._name](sent.id, "/".join(folder.path.parts[-3:]), manifest.config)
            sent.id, sent.finished = self._tracker.id, None
            self._remember()
        logs = Logs(folder)
        for table in logs.metrics, logs.evaluations:
            rows = csv.DictReader(read_log(folder, table.path).decode().splitlines())
            points = [Point(int(row["frames"]), float(row["time"]), table.scalars(row)) for row in rows]
            # A run that was killed repeats the rows since its last checkpoint.
            if new := [point for point in points if point.frames > sent.frames.get(table.path.name, -1)]:
                self._tracker.log(new)
                sent.frames[table.path.name] = new[-1].frames
                self._remember()
        if is_last:
            is_finished = manifest.status == "finished"
            final = points[-1].values if is_finished and points else {}
            self._tracker.finish(manifest.status, {tag.replace("eval", "final"): final[tag] for tag in final})
            sent.finished = manifest.logs if is_finished else None
            self._remember()

    def _remember(self) -> None:
        self._folder.trackers.mkdir(exist_ok=True)
        write_atomically(self._file, self._sent.model_dump_json().encode())


def _main(name: str, path: str, patience: str) -> None:
    """Follows the run until it says on stdin that it has ended, or is killed."""
    for number in STOP_SIGNALS:  # a scheduler sends them to every process of a job
        signal.signal(number, signal.SIG_IGN)
    ended = threading.Event()

    def await_the_end() -> None:
        os.read(sys.stdin.fileno(), 1)
        signal.alarm(int(patience))  # which ends this process wherever it hangs
        ended.set()

    threading.Thread(target=await_the_end, daemon=True).start()
    follower, problem = None, ""
    while True:
        is_last = ended.is_set()
        try:
            follower = follower or _Follower(name, RunFolder(Path(path)))
            follower.catch_up(is_last)
            problem = ""
        except Exception as error:
            if not problem:
                problem = f"{type(error).__name__}: {error}"
                warn(f"{name} failed, which does not affect the run: {problem}")
        if is_last:
            sys.exit(1 if problem else 0)
        ended.wait(_POLL_SECONDS)


if __name__ == "__main__":
    _main(*sys.argv[1:])
