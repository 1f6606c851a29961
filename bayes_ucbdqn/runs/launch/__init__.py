"""Starts, resumes or extends the run in a folder, and guards what is already there."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.machine import format_bytes
from bayes_ucbdqn.runs.agent import TrainedAgent, own_code
from bayes_ucbdqn.runs.config.plan import CODE_SETTINGS, Plan
from bayes_ucbdqn.runs.launch.existing import default_folder, find_manifest, plan_for
from bayes_ucbdqn.runs.launch.outcome import naming_write_errors, record_the_start, recording_the_outcome
from bayes_ucbdqn.runs.launch.warm_start import WarmStart, require_same_origin
from bayes_ucbdqn.runs.logs.progress import Display, warn
from bayes_ucbdqn.runs.logs.tables import Logs
from bayes_ucbdqn.runs.loop.callbacks import Callback, Callbacks
from bayes_ucbdqn.runs.loop.evaluating import Evaluating
from bayes_ucbdqn.runs.loop.run import Halted, Hook, Run
from bayes_ucbdqn.runs.loop.saving import Saving, restore
from bayes_ucbdqn.runs.loop.watching import Judging, Logging, Progress
from bayes_ucbdqn.runs.resources import Resources, naming_a_lack_of_memory
from bayes_ucbdqn.runs.seeds import TORCH_GENERATORS
from bayes_ucbdqn.runs.signals import StopSignals
from bayes_ucbdqn.runs.store.checkpoints import Checkpoints, drop_replay, erase_run
from bayes_ucbdqn.runs.store.folder import Manifest, RunFolder
from bayes_ucbdqn.runs.store.lock import FolderInUse
from bayes_ucbdqn.runs.store.model import load_model
from bayes_ucbdqn.runs.store.reading import is_complete
from bayes_ucbdqn.runs.task import Task
from bayes_ucbdqn.runs.torch_state import torch_configured


def launch(
    task: Task,
    given: Mapping[str, Any],
    out: Path | None,
    signals: StopSignals,
    quiet: bool = False,
    *,
    callbacks: Sequence[Callback] = (),
    init_from: Path | None = None,
    overwrite: bool = False,
) -> RunFolder:
    """Trains until the run in `out` is finished. `given` holds the settings that the user chose."""
    folder = RunFolder(out or default_folder(task, given))
    with closing(Display(quiet, task.unit)) as display:
        try:
            _launch(task, given, folder, signals, display, callbacks, init_from, overwrite)
            return folder
        except Halted as halted:
            error = halted.error
    raise error  # out here, so that nothing is chained to it


def trained_agent(task: Task, given: Mapping[str, Any], folder: RunFolder) -> TrainedAgent:
    """What a `launch` with these arguments has made."""
    agent, plan = load_model(
        folder.path, {key: given[key] for key in (*CODE_SETTINGS, "device") if key in given}
    )
    code = own_code(given) | {"env": task.evaluation_env(plan)}
    return TrainedAgent(agent.network, plan, agent.frames, folder.path, code)


def _launch(
    task: Task,
    given: Mapping[str, Any],
    folder: RunFolder,
    signals: StopSignals,
    display: Display,
    callbacks: Sequence[Callback],
    init_from: Path | None,
    overwrite: bool,
) -> None:
    # Everything that can be refused is checked before the folder is created, locked or erased.
    seen = find_manifest(folder, overwrite=overwrite)
    kept = None if overwrite or (seen and seen.failed_at_the_start) else seen
    resumes = bool(kept and Checkpoints(folder, kept.checkpoints).names)
    warm_start = WarmStart(init_from) if init_from and not resumes else None
    if kept and resumes and init_from:
        require_same_origin(kept, init_from)
    plan = plan_for(task, warm_start.with_its_network(task, given) if warm_start else given, kept)
    config, spec = plan.config, task.spec(plan, EnvSpec(**kept.interface) if kept else None)
    manifest = Manifest(config=config.to_dict(), interface=spec.model_dump(mode="json"))
    if kept:
        manifest = kept.model_copy(deep=True)
        if is_complete(folder, kept, config.to_dict(), warn):
            display.say(f"{folder.path} is already finished, at {kept.frames:,} {task.unit}")
            if not config.keep_replay and (folder.replay.exists() or not kept.replay_dropped):
                with folder.locked(), naming_write_errors(folder):
                    _require_unchanged(folder, seen, overwrite)
                    drop_replay(folder, manifest)
            return
    resources = task.claim(plan, spec)
    if warm_start:
        warm_start.require_fit(plan, spec)
    signals.check()

    with ExitStack() as cleanup:
        cleanup.enter_context(folder.locked())
        _require_unchanged(folder, seen, overwrite)
        cleanup.enter_context(
            torch_configured(resources.device, resources.threads, config.precision, config.deterministic)
        )
        with TORCH_GENERATORS, naming_a_lack_of_memory():
            trainer = cleanup.enter_context(task.trainer(plan, spec, resources))
        logs = cleanup.enter_context(closing(Logs(folder)))
        run = Run(trainer, plan, folder, manifest, logs, display, signals, resources.threads)
        display.say(_introduction(task, plan, spec, resources, folder))
        if not resumes:
            _begin(run, warm_start)
        if seen and not kept:
            display.say(f"Replacing the {seen.status} run that was there")
            with naming_write_errors(folder):
                erase_run(folder)
        checkpoints = Checkpoints(folder, manifest.checkpoints)
        if resumes:
            restore(run, checkpoints)
        with recording_the_outcome(run), naming_a_lack_of_memory():
            record_the_start(run, resources)
            run.hooks = _hooks(run, task, given, callbacks, checkpoints)
            run.train()
        if not config.keep_replay:
            with naming_write_errors(folder):
                drop_replay(folder, manifest)


def _require_unchanged(folder: RunFolder, seen: Manifest | None, overwrite: bool) -> None:
    if seen != find_manifest(folder, tell=False, overwrite=overwrite):
        raise FolderInUse(f"{folder.path} is in use: another process has just changed it")


def _begin(run: Run, warm_start: WarmStart | None) -> None:
    if run.manifest.starts:
        warn("the run was ended before its first checkpoint, so it starts again")
    run.manifest.init_from = warm_start.origin if warm_start else None
    if warm_start:
        run.trainer.set_weights(warm_start.weights)
        run.display.say(f"Starting from the weights in {warm_start.path}")
    run.trainer.start_episodes()


def _hooks(
    run: Run, task: Task, given: Mapping[str, Any], callbacks: Sequence[Callback], checkpoints: Checkpoints
) -> list[Hook]:
    """In the order of their turns."""
    env, rule = task.evaluation_env(run.plan), task.stop_rule(run.plan)
    # A callback that evaluates must not reset the one instance that is in training.
    code = own_code(given) | {"env": env if env and not env.is_instance else None}
    hooks = (
        Logging(run),
        Evaluating(run, env) if env else None,
        Judging(run, rule) if rule else None,
        Callbacks(run, callbacks, code) if callbacks else None,
        Progress(run),
        Saving(run, checkpoints),
    )
    return [hook for hook in hooks if hook]


def _introduction(task: Task, plan: Plan, spec: EnvSpec, resources: Resources, folder: RunFolder) -> str:
    config = plan.config
    return (
        f"{config.agent} on {task.name}: preset {config.preset}, seed {config.seed}, "
        f"{config.frames:,} {task.unit}, on {resources.device} with {resources.threads} thread(s)\n"
        f"Observations: {spec.in_words()}\n"
        f"Replay: {config.replay_steps:,} steps, {format_bytes(resources.replay.nbytes)} when full, "
        f"on {resources.replay_device}\nRun folder: {folder.path}"
    )
