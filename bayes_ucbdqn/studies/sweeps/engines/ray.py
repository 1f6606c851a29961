"""A Ray task for each run. When a node is lost, Ray runs the task again elsewhere and the run resumes."""

import os
import re
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

import ray

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.runs.progress import tell
from bayes_ucbdqn.studies.status import status_of
from bayes_ucbdqn.studies.sweeps.job import Job
from bayes_ucbdqn.studies.sweeps.study import EngineSettings
from bayes_ucbdqn.studies.sweeps.worker import SAVE_SECONDS, note_failure, supervise

_RETRIES = 20  # after the loss of a node; a run that fails by itself is not retried
_POLL_SECONDS = 0.5
_LINGER_SECONDS = 15


class RayEngine:
    def __init__(self, jobs: Sequence[Job], workers: int | None, settings: EngineSettings) -> None:
        self._jobs = [job.on_gpu() for job in jobs] if settings.asks_for_gpus else jobs
        self.at_a_time = workers or len(jobs)
        self._runs_per_gpu = settings.runs_per_gpu
        _require_an_answer(os.environ.get("RAY_ADDRESS", ""))

    def run(self, attend: Callable[[], None]) -> Generator[Job, None, None]:
        _connect()
        waiting = deque(self._jobs)
        tasks: dict[Any, Job] = {}
        try:
            has_gpus = "GPU" in ray.cluster_resources()
            remote = ray.remote(max_retries=_RETRIES)(_task)
            while waiting or tasks:
                attend()
                while waiting and len(tasks) < self.at_a_time:
                    job, gpus = waiting.popleft(), 0.0
                    if job.settings["device"] == "cuda" or (has_gpus and job.can_use_cuda):
                        # Ray counts in steps of 1e-4. Rounding up would cost each GPU its last run.
                        job, gpus = job.on_gpu(self._runs_per_gpu), 10**4 // self._runs_per_gpu / 10**4
                    options = {"num_cpus": job.threads, "num_gpus": gpus, "memory": job.memory_bytes}
                    tasks[remote.options(name=job.member.folder, **options).remote(job)] = job
                for task in ray.wait(list(tasks), timeout=_POLL_SECONDS)[0]:
                    job = tasks.pop(task)
                    try:
                        ray.get(task)
                    except ray.exceptions.RayError as error:
                        note_failure(job.path, f"Ray: {getattr(error, 'cause', error)}")
                    yield job
        finally:
            for task in reversed(tasks):  # the queued ones first, or they would take the freed places
                ray.cancel(task)  # raises KeyboardInterrupt in `supervise`, which lets its run save
            if tasks:
                ray.wait(list(tasks), num_returns=len(tasks), timeout=SAVE_SECONDS)
            ray.shutdown()


def _task(job: Job) -> None:
    supervise(job)
    if status_of(job.run).state != "done":
        # A node that is going down may end the run first. Ray retries the task only if that is lost too.
        time.sleep(_LINGER_SECONDS)


def _require_an_answer(address: str) -> None:
    """Refuses an address at which nothing listens. Ray itself would keep trying it for minutes."""
    if match := re.fullmatch(r"(?:ray://)?([\w.-]+):(\d{1,5})", address):
        try:
            socket.create_connection((match[1], int(match[2])), timeout=10).close()
        except OSError as error:
            raise InputError(f"cannot reach Ray at RAY_ADDRESS={address}: {error}") from error


def _connect() -> None:
    """Joins the cluster in RAY_ADDRESS or the one on this machine. If there is none, Ray starts one."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ours = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(include_dashboard=False, logging_level="error")
    except ConnectionError as error:
        raise InputError(f"cannot reach Ray: {str(error).splitlines()[0]}") from error
    finally:
        signal.signal(signal.SIGTERM, ours)  # Ray's own handler exits at once
    tell("Running on Ray. Each run waits for a node with the cores, memory and GPU that it needs")
