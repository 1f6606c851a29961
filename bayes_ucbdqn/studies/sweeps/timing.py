"""Estimates a study's time from a few seconds of its training on this machine. Writes nothing."""

import heapq
import subprocess
import sys
from collections.abc import Callable, Sequence
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.deep.devices import find_device, synchronize
from bayes_ucbdqn.deep.trainer import Trainer
from bayes_ucbdqn.envs.games import find_game
from bayes_ucbdqn.runs.resources import claim_resources
from bayes_ucbdqn.runs.torch_state import torch_configured
from bayes_ucbdqn.studies.names import counted
from bayes_ucbdqn.studies.status import status_of
from bayes_ucbdqn.studies.sweeps.job import Job, make_task

_MOST_TRIALS = 6
_SECONDS = 1.0  # of each trial's training
_WARM_UP_STEPS = 40  # of all envs


class Pace(NamedTuple):
    """What a run's stages cost. For an offline run, a frame is an update."""

    setup_seconds: float
    playing: float  # seconds a frame, without updates
    training: float  # and with them
    episode_frames: float

    def seconds_left(self, settings: dict[str, Any], done: int) -> float:
        """For a run with these settings that has `done` frames."""
        frames, period = settings["frames"], settings["eval_period_frames"]
        left = max(0, frames - done)
        warm_up = min(left, max(0, settings["learning_starts_frames"] - done))
        episodes = settings["final_eval_episodes"] + settings["eval_episodes"] * (period and left // period)
        played = warm_up + episodes * self.episode_frames
        return self.setup_seconds + played * self.playing + (left - warm_up) * self.training


def describe_time(jobs: Sequence[Job], at_a_time: int, check_stop: Callable[[], None]) -> str:
    """How long the jobs will take, when each starts as soon as there is room."""
    kinds = list({_kind(job): job for job in reversed(jobs)}.values())[::-1]
    paces = {_kind(job): measure(job, check_stop) for job in _varied(kinds)}
    start_up = _seconds_to_import()
    seconds = [
        start_up + _nearest(paces, job).seconds_left(job.settings, status_of(job.run, check=False).frames)
        for job in jobs
    ]
    ends = [0.0] * min(at_a_time, len(jobs))
    for each in seconds:
        heapq.heapreplace(ends, ends[0] + each)
    device = _device_here(jobs[0])
    return (
        f"Time: about {duration(max(ends))} with {counted(len(ends), 'run')} at a time. "
        f"The longest run takes {duration(max(seconds))}, and all together {duration(sum(seconds))}\n"
        f"  That is by short trials of {counted(len(paces), 'run')}, each alone on this machine's {device}. "
        "Longer episodes in evaluation add to it, as does sharing a GPU"
    )


def measure(job: Job, check_stop: Callable[[], None]) -> Pace:
    """Trains as the job will once it is under way, with a small replay buffer and no folder."""
    task, settings = make_task(job.member.env, job.member.data), job.settings | {"device": _device_here(job)}
    start = perf_counter()
    plan = task.plan(settings, None)
    config, spec = plan.config, task.spec(plan, None)
    if not config.data:
        shorter = {
            "learning_starts_frames": _WARM_UP_STEPS * config.num_envs * spec.frames_per_step,
            "epsilon_start": config.epsilon_end,
            "replay_steps": min(config.replay_steps, max(config.least_replay_steps, 20_000)),
        }
        plan = task.plan(settings | shorter, None)
    resources, lengths = claim_resources(plan, spec), list[int]()

    def seconds_a_frame(trainer: Trainer, goes_on: Callable[[float], bool]) -> float:
        began, frames = perf_counter(), trainer.frames
        while trainer.frames == frames or goes_on(perf_counter() - began):
            check_stop()
            lengths.extend(episode.length for episode in trainer.step())
        synchronize(resources.device)
        return (perf_counter() - began) / (trainer.frames - frames)

    with (
        torch_configured(resources.device, resources.torch_threads, config.precision, config.deterministic),
        task.trainer(plan, spec, resources) as trainer,
    ):
        trainer.start_episodes()
        setup, warm_up = perf_counter() - start, plan.config.learning_starts_frames
        # The first calls of acting and of the update are slow, since they are recorded and checked.
        seconds_a_frame(trainer, lambda _: trainer.frames < warm_up / 2)
        playing = seconds_a_frame(trainer, lambda _: trainer.frames < warm_up)
        seconds_a_frame(trainer, lambda seconds: trainer.updates < 40 and seconds < _SECONDS)
        training = seconds_a_frame(trainer, lambda seconds: seconds < _SECONDS)
    episode = 0 if config.data else fmean(lengths or [trainer.frames / config.num_envs])
    return Pace(setup, playing, training, episode)


def duration(seconds: float) -> str:
    for unit, length in {"days": 86_400, "hours": 3_600, "minutes": 60}.items():
        if seconds >= 2 * length:
            return f"{seconds / length:,.{int(seconds < 10 * length)}f} {unit}"
    return f"{seconds:.0f} seconds"


def _kind(job: Job) -> tuple[str, str]:
    """Runs of one kind train equally fast: one agent, on one env or dataset or on any Atari game."""
    run = job.member
    return run.label, run.data or ("atari" if find_game(run.env) else run.env)


def _varied(jobs: Sequence[Job]) -> list[Job]:
    """A few of them, with as many different agents and envs as may be."""
    chosen: list[Job] = []
    for _ in jobs[:_MOST_TRIALS]:
        others = (job for job in jobs if job not in chosen)
        chosen.append(min(others, key=lambda job: sum(_likeness(_kind(each), job) for each in chosen)))
    return chosen


def _likeness(kind: tuple[str, str], job: Job) -> int:
    label, env = _kind(job)
    return 2 * (kind[0] == label) + (kind[1] == env)


def _nearest(paces: dict[tuple[str, str], Pace], job: Job) -> Pace:
    """The mean of the trials that are most like the job."""
    most = max(_likeness(kind, job) for kind in paces)
    alike = [pace for kind, pace in paces.items() if _likeness(kind, job) == most]
    return Pace(*map(fmean, zip(*alike, strict=True)))


def _device_here(job: Job) -> str:
    """A study is often drafted on another machine than it runs on."""
    try:
        return find_device(job.settings["device"]).type
    except InputError:
        return "cpu"


def _seconds_to_import() -> float:
    start = perf_counter()
    subprocess.run([sys.executable, "-P", "-c", "import bayes_ucbdqn.runs.launch"], check=False)
    return perf_counter() - start
