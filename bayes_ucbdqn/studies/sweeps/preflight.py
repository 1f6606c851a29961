"""Checks every run of a study against its env and its folder, and sizes it. Writes nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.runs.callbacks import find_callbacks
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.config.presets import note_on_length, settings_by_observation
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.evaluation.background import can_be_in_the_background
from bayes_ucbdqn.runs.launch import find_manifest, plan_for
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import Needs, torch_threads
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.runs.task import Task
from bayes_ucbdqn.runs.trackers import require_installed
from bayes_ucbdqn.studies.manifest import Member, read_study_manifest
from bayes_ucbdqn.studies.sweeps.job import Job, make_task
from bayes_ucbdqn.studies.sweeps.study import Study

_DEVICES = ("auto", "cpu", "cuda", "mps")
_OF_ONE_RUN = {"env", "data", "seed", "device", "threads", "replay_device"}
_TRACKER_BYTES, _EVALUATION_BYTES = 400_000_000, 600_000_000
_WEIGHT_COPIES_ON_DISK = 9  # two checkpoints of both networks and two moments, and model.pt


class _Planned(NamedTuple):
    member: Member
    given: dict[str, Any]
    today: dict[str, Any]  # the settings that it would get if it were the first run of a new study
    plan: Plan
    stored: EnvSpec | None  # its env's, if it has started


def make_jobs(study: Study, out: Path, check_stop: Callable[[], None]) -> list[Job]:
    if out.is_file() or RunFolder(out).manifest.exists():
        raise InputError(f"{out} is a file, or the folder of one run. Choose another for the study")
    # Settings first: a mistake in them is found at once, while loading 57 games takes seconds.
    earlier = {member.folder: member.chosen for member in read_study_manifest(out)}
    task_of = lru_cache(maxsize=1)(make_task)  # a task may hold a whole dataset, so one at a time
    by_task = sorted(study.runs, key=lambda run: (run[0].data, run[0].env))
    planned = []
    for member, given in by_task:
        with _naming(member):
            task, folder = task_of(member.env, member.data), RunFolder(out / member.folder)
            planned.append(_plan(task, member, given, folder, earlier.get(member.folder, ())))
    started = [each for each in planned if each.stored]
    sizer, jobs, note = _Sizer(), {}, None
    for member, given, today, plan, stored in planned:
        check_stop()
        with _naming(member):
            task = task_of(member.env, member.data)
            if not stored and (kept := _as_the_study_began(member, given, today, started)):
                plan = task.plan(given | kept, None)
            needs, spec = sizer.measure(task, given, plan, stored)
        config = plan.config
        if not (note or stored) and (note := note_on_length(config, None)):
            warn(f"{member}, and any like it: {note}")
        settings = config.to_dict()
        settings["threads"] = torch_threads(config)  # for the emulators too, since other runs have the cores
        settings["stop_when_solved"] &= bool(task.stop_rule(plan))  # a preset may set it for any env
        weights, replay = _disk_bytes(config, needs, spec)
        jobs[member.folder] = Job(
            member=member.model_copy(update={"frames": config.frames, "chosen": tuple(given)}),
            study_folder=out.resolve(),
            working_folder=Path.cwd(),
            settings=settings,
            memory_bytes=needs.total_bytes + _bytes_of_other_processes(config),
            disk_bytes=weights + replay,
            lasting_disk_bytes=weights + replay * config.keep_replay,
        )
    return [jobs[member.folder] for member, _ in study.runs]


@contextmanager
def _naming(member: Member) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{member}: {error}") from error


def _plan(
    task: Task, member: Member, given: dict[str, Any], folder: RunFolder, chosen_before: tuple[str, ...]
) -> _Planned:
    plan = task.plan(given, None)
    if plan.config.device not in _DEVICES:
        raise InputError(f"device must be one of {', '.join(_DEVICES)}. CUDA_VISIBLE_DEVICES chooses GPUs")
    find_callbacks(plan.config.callbacks)
    require_installed(plan.config.trackers)
    manifest, today = find_manifest(folder, tell=False), plan.config.to_dict()
    if not manifest or folder.failed_without_results(manifest):
        return _Planned(member, given, today, plan, None)
    # The stored settings are the base, so that a changed preset strands no run. What the file
    # chooses, or once chose, is compared, so that a deleted setting is noticed too.
    compared = {*given, *chosen_before, "device", "replay_device"}  # an engine may have set the last two
    asked = {key: today[key] for key in compared}
    try:
        for key in ("eval_epsilon", "eval_policy"):  # `train` may change them, but the old scores would stay
            if asked.get(key, used := manifest.config[key]) != used:
                raise InputError(f"the run was evaluated with {key} = {used!r}, not {asked[key]!r}")
        plan = plan_for(task, asked, manifest)
    except InputError as error:
        advice = f"The study file no longer fits {folder.path}. Undo the edit, or give the agent a new label"
        raise InputError(f"{error}\n{advice}") from error
    return _Planned(member, given, today, plan, EnvSpec(**manifest.interface))


def _as_the_study_began(
    member: Member, given: dict[str, Any], today: dict[str, Any], started: list[_Planned]
) -> dict[str, Any]:
    """The settings that a new run takes from those that have started, where today it would get others.

    That is so after a preset or a default has changed, and for the schedules after `frames` was raised.
    """
    alike = [each for each in started if each.today["preset"] == today["preset"]]
    if not alike:
        return {}
    sibling = max(alike, key=lambda each: (each.member.label == member.label, each.member.env == member.env))
    then = sibling.plan.config.to_dict()
    changed = {key for key in then.keys() - _OF_ONE_RUN if today[key] == sibling.today[key] != then[key]}
    if changed & (by_kind := settings_by_observation()) - {"update_period_frames"}:  # which follows `frames`
        changed |= by_kind  # the learner was another then, so none of today's may be mixed into it
    return {key: then[key] for key in changed - given.keys()}


class _Sizer:
    """Makes each env once, and each network once for all its seeds."""

    def __init__(self) -> None:
        self._specs: dict[tuple[str, EnvSpec | None], EnvSpec] = {}
        self._needs: dict[tuple[str, EnvSpec], Needs] = {}

    def measure(
        self, task: Task, given: dict[str, Any], plan: Plan, stored: EnvSpec | None
    ) -> tuple[Needs, EnvSpec]:
        env = plan.config.model_dump_json(include={"env", "data", *EnvSettings.model_fields}), stored
        if env not in self._specs:
            task.plan(given, None)  # from which the task takes this run's wrappers
            self._specs[env] = task.spec(plan, stored)
        spec = self._specs[env]
        network = plan.config.model_dump_json(exclude={"env", "seed"}), spec
        if network not in self._needs:
            self._needs[network] = Needs.of(plan, spec)
        return self._needs[network], spec


def _bytes_of_other_processes(config: Config) -> int:
    evaluates_beside = config.threads > 1 and config.eval_period_frames and can_be_in_the_background(config)
    return _TRACKER_BYTES * len(config.trackers) + (_EVALUATION_BYTES if evaluates_beside else 0)


def _disk_bytes(config: Config, needs: Needs, spec: EnvSpec) -> tuple[int, int]:
    """The most that the weights and the replay take."""
    evaluations = 1 + (config.frames // config.eval_period_frames if config.eval_period_frames else 0)
    copies = _WEIGHT_COPIES_ON_DISK + evaluations * config.keep_models
    filled = min(1, config.frames / spec.frames_per_step / config.replay_steps)
    replay = 0 if config.data else round(filled * needs.replay.nbytes)  # a dataset is not saved
    return copies * needs.weight_bytes, replay
