"""A Slurm array with a task for each run, or for the runs that share a GPU, through submitit.

The jobs belong to Slurm: they outlive a sweep that loses its terminal, and the next sweep adopts them.
"""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Generator, Sequence
from typing import Annotated, Any

import submitit
from pydantic import Field, TypeAdapter, create_model
from submitit.core.utils import FailedJobError

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import digest, write_atomically
from bayes_ucbdqn.common.settings import validate
from bayes_ucbdqn.runs.progress import tell
from bayes_ucbdqn.runs.signals import Stopped, StopSignals
from bayes_ucbdqn.studies.status import status_of
from bayes_ucbdqn.studies.sweeps.job import Job
from bayes_ucbdqn.studies.sweeps.study import EngineSettings
from bayes_ucbdqn.studies.sweeps.worker import POLL_SECONDS, SAVE_SECONDS, note_failure, supervise

_LARGEST_ARRAY = 1000  # Slurm's default limit
_MOST_TIMEOUTS = 1000
_MEMORY_MARGIN = 1.25
_LONGEST_PAUSE_SECONDS = 30
# The variables of an allocation, but not those that lead to Slurm.
_OF_AN_ALLOCATION = re.compile(r"SLURM_(?!CONF|JWT$|CLUSTERS$)|SLURMD_|SRUN_|SUBMITIT_")
_TEXT_KEYS = "account comment constraint exclude gres mem mem_per_cpu mem_per_gpu nodelist partition qos"
_KEYS: dict[str, Any] = {
    **dict.fromkeys(_TEXT_KEYS.split(), (str, "")),
    **dict.fromkeys(("cpus_per_task", "gpus_per_node", "signal_delay_s", "time"), (int, 0)),
    "setup": (list[str], []),
    "additional_parameters": (dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], Any], {}),
}
_SlurmTable = create_model("slurm", __config__={"strict": True}, **_KEYS)


class _Task(submitit.helpers.Checkpointable):
    """What runs on the node. Being `Checkpointable` is what makes submitit requeue it."""

    def __call__(self, jobs: Sequence[Job]) -> None:
        try:
            with StopSignals() as signals:
                supervise(*jobs, check_stop=signals.check)
                signals.check()  # the run may have heard the signal first
        except Stopped as stop:
            # Slurm warns of the time limit with SIGUSR2. The runs have saved, so submitit may hear it.
            is_done = all(status_of(job.run).state == "done" for job in jobs)
            if not is_done and (stop.signal == signal.SIGUSR2 or _is_still_running()):
                signal.raise_signal(signal.SIGUSR2)


def _is_still_running() -> bool:
    """After SIGTERM, whether this job has to requeue itself.

    A job that Slurm has cancelled or requeued is no longer running. One in a pre-emption's GraceTime is,
    and would count as completed if it just ended.
    """
    job_id = submitit.JobEnvironment().job_id
    command = ["squeue", "--noheader", "--all", "--states=all", "--format=%T", "--jobs", job_id]
    while (answer := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        time.sleep(1)  # either the controller comes back, or it ends the job
    return answer.stdout.strip() == "RUNNING"


class SlurmEngine:
    def __init__(self, jobs: Sequence[Job], workers: int | None, settings: EngineSettings) -> None:
        if isinstance(settings.slurm.get("time"), str):  # as sbatch takes it
            raise InputError("slurm.time must be a whole number of minutes")
        validate(_SlurmTable, settings.slurm)
        # Unless the study says that runs share a GPU, what [slurm] asks for is meant for one run.
        shares = settings.asks_for_gpus and any(job.can_use_cuda for job in jobs)
        self._per_task = min(settings.runs_per_gpu, workers or len(jobs), len(jobs)) if shares else 1
        tasks = min(_LARGEST_ARRAY, workers // self._per_task) if workers else _LARGEST_ARRAY
        self.at_a_time = tasks * self._per_task
        has_gpus = shares or _asks_for_gpus(settings.slurm)
        self._jobs = jobs = [job.on_gpu(self._per_task) for job in jobs] if has_gpus else jobs
        self._folder = jobs[0].study_folder / "slurm"
        self._ids_file = self._folder / "jobs.json"
        self._name = f"bayes-ucbdqn-{digest(bytes(self._folder))[:8]}"  # no label ever reaches a job script
        self._parameters = _parameters(jobs, self._per_task, settings.slurm)
        self._parameters |= {"job_name": self._name, "array_parallelism": tasks}
        if re.search(r"[%\\\n]", str(self._folder)):
            raise InputError(f"Slurm cannot write its logs to a path with % or \\ in it: {self._folder}")
        if not all(map(shutil.which, ("sbatch", "srun", "squeue", "scancel"))):
            raise InputError("the slurm engine needs Slurm's commands. Run the sweep on a login node")

    def run(self, attend: Callable[[], None]) -> Generator[Job, None, None]:
        queued = self._queued()
        if queued is None:
            raise RunError("Slurm does not answer: squeue failed")
        earlier = self._earlier_ids() if queued else {}
        ids = {folder: job_id for folder, job_id in earlier.items() if job_id in queued}
        try:
            self._submit([job for job in self._jobs if job.member.folder not in ids], ids)
            tell(f"Running on Slurm as {self._name}. Its logs: {self._folder}")
            yield from self._follow([(ids[job.member.folder], job) for job in self._jobs], attend)
        except (Stopped, KeyboardInterrupt) as stop:
            if isinstance(stop, Stopped) and stop.signal == signal.SIGHUP:
                tell("The jobs stay with Slurm, and the same command adopts them")
                raise
            subprocess.run(["scancel", "--name", self._name], check=False)  # SIGTERM: each run saves
            while self._queued():
                time.sleep(1)
            raise

    def _earlier_ids(self) -> dict[str, str]:
        try:
            return TypeAdapter(dict[str, str]).validate_json(self._ids_file.read_bytes())
        except (OSError, ValueError):
            raise InputError(
                f"{self._ids_file} is missing or damaged, so the jobs in the queue cannot be adopted. "
                f"Wait for them, or end them with: scancel --name {self._name}"
            ) from None

    def _submit(self, jobs: Sequence[Job], ids: dict[str, str]) -> None:
        if "SLURM_JOB_ID" in os.environ:  # the jobs would inherit the allocation in which the sweep runs
            for name in filter(_OF_AN_ALLOCATION.match, list(os.environ)):
                del os.environ[name]
        executor = submitit.SlurmExecutor(self._folder, max_num_timeout=_MOST_TIMEOUTS)
        executor.update_parameters(**self._parameters)
        for array in _batched(_batched(jobs, self._per_task), _LARGEST_ARRAY):
            try:
                tasks = executor.map_array(_Task(), array)
            except FailedJobError as error:
                raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
            for together, task in zip(array, tasks, strict=True):
                ids |= {job.member.folder: task.job_id for job in together}
            write_atomically(self._ids_file, json.dumps(ids, indent=1).encode())

    def _follow(self, jobs: list[tuple[str, Job]], attend: Callable[[], None]) -> Generator[Job, None, None]:
        """Yields each job as it leaves the queue. submitit misses a killed one if there is no accounting."""
        start = time.monotonic()
        while jobs:
            pause = min(_LONGEST_PAUSE_SECONDS, 1 + (time.monotonic() - start) / 30)
            for _ in range(round(pause / POLL_SECONDS)):
                attend()
                time.sleep(POLL_SECONDS)
            queued = self._queued()
            for job_id, job in [] if queued is None else [each for each in jobs if each[0] not in queued]:
                jobs.remove((job_id, job))
                if status_of(job.run).state in ("missing", "stopped"):
                    log = self._folder / f"{job_id}_0_log.out"
                    note_failure(job.path, f"Slurm job {job_id} ended before the run did. See {log}")
                yield job

    def _queued(self) -> set[str] | None:
        """The ids of this study's jobs that wait or run; None while the controller is away."""
        command = ["squeue", "--noheader", "--all", "--array", "--format=%i", "--name", self._name]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        return None if answer.returncode else set(answer.stdout.split())


def _batched(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _parameters(jobs: Sequence[Job], per_task: int, given: dict[str, Any]) -> dict[str, Any]:
    """submitit's parameters. All tasks of an array get the same, so they fit the largest runs."""
    parameters: dict[str, Any] = {
        "cpus_per_task": per_task * max(job.threads for job in jobs),
        "stderr_to_stdout": True,
        "time": 240,
        "signal_delay_s": SAVE_SECONDS,
    }
    if not any(re.fullmatch(r"mem(_per_\w+)?", name) for name in _options(given)):
        memory_bytes = _MEMORY_MARGIN * per_task * max(job.memory_bytes for job in jobs)
        parameters["mem"] = f"{math.ceil(memory_bytes / 2**20)}M"
    if not _asks_for_gpus(given) and any(job.settings["device"] == "cuda" for job in jobs):
        parameters["gpus_per_node"] = 1
    parameters |= _on_one_line(given)
    additional = _on_one_line(given.get("additional_parameters", {}))
    parameters["additional_parameters"] = {"requeue": True} | additional
    # Slurm may send its warning up to a minute early.
    if parameters["time"] * 60 <= parameters["signal_delay_s"] + 60:
        raise InputError("slurm.time, in minutes, must exceed slurm.signal_delay_s by more than a minute")
    return parameters


def _on_one_line(options: dict[str, Any]) -> dict[str, Any]:
    """The options with spaces for line breaks. A break would end the `#SBATCH` line and start a command."""
    texts = {key: " ".join(value.splitlines()) for key, value in options.items() if isinstance(value, str)}
    return options | texts


def _options(given: dict[str, Any]) -> dict[str, Any]:
    """Every option that the user gives sbatch, by `[slurm]` or by an `SBATCH_…` variable."""
    variables = {name[7:].lower(): value for name, value in os.environ.items() if name.startswith("SBATCH_")}
    options = variables | given | given.get("additional_parameters", {})
    return {name.replace("-", "_"): value for name, value in options.items()}


def _asks_for_gpus(given: dict[str, Any]) -> bool:
    options = _options(given)
    counts = [str(value) for name, value in options.items() if name.startswith("gpus")]
    return any(count != "0" for count in counts) or "gpu" in str(options.get("gres"))
