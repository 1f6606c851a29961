"""One run in a process of its own, as every engine runs it.

The job arrives on stdin, which then stays open as a lifeline. When it closes, because the supervisor
asks for a stop or has died, the run saves and exits.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.runs.signals import STOP_SIGNALS, StopSignals
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.runs.store.lock import FolderInUse
from bayes_ucbdqn.studies.manifest import MANIFEST
from bayes_ucbdqn.studies.status import error_file, log_file
from bayes_ucbdqn.studies.sweeps.job import Job, make_task

POLL_SECONDS = 0.1
SAVE_SECONDS = 120  # a run that has not saved by then is stuck, and keeps its last checkpoint

_STOPPED = {code for number in STOP_SIGNALS for code in (128 + number, -number)}


class Worker:
    """The supervisor's end."""

    def __init__(self, job: Job, environment: Mapping[str, str] | None = None) -> None:
        self.job = job
        if not (job.study_folder / MANIFEST).exists():
            raise RunError(f"this node does not see {job.study_folder}: it must be a shared folder")
        job.path.parent.mkdir(parents=True, exist_ok=True)
        error_file(job.path).unlink(missing_ok=True)
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(job.threads))
        with log_file(job.path).open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", __name__, str(job.path)],  # the path is there for `ps`
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=job.working_folder,
                env={**os.environ, **threads, **(environment or {})},
                start_new_session=True,  # Ctrl-C reaches the supervisor alone
            )
        assert self.process.stdin
        self._lifeline = self.process.stdin
        with suppress(BrokenPipeError):  # it has died already, as `has_ended` will tell
            self._lifeline.write(job.model_dump_json().encode() + b"\n")
            self._lifeline.flush()

    def has_ended(self) -> bool:
        code = self.process.poll()
        if code is None:
            return False
        self.kill()  # whatever the env started
        if code and code not in _STOPPED and not error_file(self.job.path).exists():
            note_failure(self.job.path, f"{_describe_exit(code)}. See {log_file(self.job.path)}")
        return True

    def ask_to_stop(self) -> None:
        with suppress(BrokenPipeError):
            self._lifeline.close()

    def kill(self) -> None:
        self.ask_to_stop()
        with suppress(ProcessLookupError, PermissionError):  # macOS answers the second for a dead group
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def stop_all(workers: Collection[Worker]) -> None:
    """Lets them save, unless a second Ctrl-C says not to."""
    try:
        for worker in workers:
            worker.ask_to_stop()
        for worker in workers:
            worker.process.wait()
    finally:
        for worker in workers:
            worker.kill()


def supervise(*jobs: Job, check_stop: Callable[[], None] = lambda: None) -> None:
    """Runs jobs side by side on this node, to their end or until an exception stops them."""
    workers: list[Worker] = []
    try:
        workers.extend(map(Worker, jobs))
        while workers := [worker for worker in workers if not worker.has_ended()]:
            check_stop()
            time.sleep(POLL_SECONDS)
    finally:
        stop_all(workers)


def note_failure(run: Path, reason: str) -> None:
    with suppress(OSError):  # a full disk must not end the other runs
        run.parent.mkdir(parents=True, exist_ok=True)
        error_file(run).write_text(f"{reason}\n", "utf-8")


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "killed by SIGKILL, most often for lack of memory"
    return f"killed by a signal: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"


def _stop_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SAVE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def train(job: Job, signals: StopSignals) -> None:
    from bayes_ucbdqn.runs.launch import launch
    from bayes_ucbdqn.runs.resources import SharedGpu

    shared = SharedGpu(job.runs_per_gpu, job.study_folder / "gpu.lock") if job.runs_per_gpu > 1 else None
    while True:
        while RunFolder(job.path).is_locked():  # by `train`, or by an earlier attempt that is still saving
            signals.check()
            time.sleep(1)
        with suppress(FolderInUse):
            task = make_task(job.member.env, job.member.data)
            launch(task, job.settings, job.path, signals, shared_gpu=shared)
            return


def _main() -> None:
    with StopSignals() as signals:
        job = Job.model_validate_json(sys.stdin.buffer.readline())
        threading.Thread(target=_stop_with_supervisor, daemon=True).start()
        try:
            train(job, signals)
        except Exception as error:
            is_ours = isinstance(error, InputError | RunError)
            note_failure(job.path, str(error) if is_ours else f"{type(error).__name__}: {error}")
            raise


if __name__ == "__main__":
    _main()
