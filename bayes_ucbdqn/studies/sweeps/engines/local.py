"""A pool of processes on this machine."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import accumulate

import torch

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.machine import available_memory, format_bytes, usable_cores
from bayes_ucbdqn.deep.devices import find_device
from bayes_ucbdqn.runs.progress import tell
from bayes_ucbdqn.studies.sweeps.job import Job
from bayes_ucbdqn.studies.sweeps.study import EngineSettings
from bayes_ucbdqn.studies.sweeps.worker import POLL_SECONDS, Worker, note_failure, stop_all


class LocalEngine:
    def __init__(self, jobs: Sequence[Job], workers: int | None, settings: EngineSettings) -> None:
        for device in {job.settings["device"] for job in jobs}:
            if find_device(device).type == "cpu" and device == "auto" and settings.asks_for_gpus:
                raise InputError(
                    'the study sets runs_per_gpu, but torch sees no GPU. For the CPU, set device = "cpu"'
                )
        gpus = _visible_gpus() if any(job.can_use_cuda for job in jobs) else []
        self._slots = share_out(
            jobs,
            workers,
            cores=usable_cores(),
            memory_bytes=available_memory(),
            gpus=gpus,
            runs_per_gpu=settings.runs_per_gpu,
        )
        self.at_a_time = len(self._slots)
        self._jobs = [job.on_gpu(self._slots.count(gpus[0])) for job in jobs] if gpus else jobs

    def run(self, attend: Callable[[], None]) -> Generator[Job, None, None]:
        tell(f"Running {self.at_a_time} at a time on this machine")
        waiting = deque(self._jobs)
        running: dict[int, Worker] = {}
        try:
            while waiting or running:
                attend()
                for slot, gpu in enumerate(self._slots):
                    if slot in running and running[slot].has_ended():
                        yield running.pop(slot).job
                    elif slot not in running and waiting:
                        job = waiting.popleft()
                        try:
                            running[slot] = Worker(job, {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
                        except OSError as error:
                            note_failure(job.path, f"cannot start: {error}")
                            yield job
                time.sleep(POLL_SECONDS)
        finally:
            stop_all(running.values())


def share_out(
    jobs: Sequence[Job],
    workers: int | None,
    *,
    cores: int,
    memory_bytes: int,
    gpus: Sequence[str],
    runs_per_gpu: int,
) -> list[str | None]:
    """One slot for each run at a time, holding its GPU. Any of the jobs fit in the slots together."""
    totals = list(accumulate(sorted((job.memory_bytes for job in jobs), reverse=True)))
    fitting = sum(total <= memory_bytes for total in totals)
    if workers is None:
        by_gpus = len(gpus) * runs_per_gpu or cores
        workers = max(1, min(fitting, cores // max(job.threads for job in jobs), by_gpus))
    workers = min(workers, len(jobs))
    if workers > fitting:
        needed, free = format_bytes(totals[workers - 1]), format_bytes(memory_bytes)
        advice = f"Use --workers {fitting}" if fitting else "Lower replay_steps"
        raise InputError(f"{workers} run(s) at once need {needed}, but {free} of memory is free. {advice}")
    return [gpus[slot % len(gpus)] if gpus else None for slot in range(workers)]


def _visible_gpus() -> list[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0  # it counts unusable ones too
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[:count] if chosen else [str(index) for index in range(count)]
