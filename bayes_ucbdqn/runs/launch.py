"""Starts, resumes or extends the run in a folder, and guards what is already there."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, OtherRun
from bayes_ucbdqn.common.files import DamagedFile
from bayes_ucbdqn.common.fingerprints import are_the_same
from bayes_ucbdqn.common.folder_names import folder_name
from bayes_ucbdqn.common.machine import format_bytes
from bayes_ucbdqn.common.plugins import is_anonymous
from bayes_ucbdqn.runs import migration
from bayes_ucbdqn.runs.agent import TrainedAgent, own_code
from bayes_ucbdqn.runs.callbacks import Callback, Callbacks, find_callbacks
from bayes_ucbdqn.runs.config.plan import CODE_SETTINGS, Plan
from bayes_ucbdqn.runs.config.presets import note_on_length
from bayes_ucbdqn.runs.logs import Logs
from bayes_ucbdqn.runs.loop import Run
from bayes_ucbdqn.runs.outcome import naming_write_errors, train_and_record
from bayes_ucbdqn.runs.progress import Display, warn
from bayes_ucbdqn.runs.resources import Resources, SharedGpu, claim_resources, naming_a_lack_of_memory
from bayes_ucbdqn.runs.seeds import TORCH_GENERATORS
from bayes_ucbdqn.runs.signals import StopSignals
from bayes_ucbdqn.runs.store.checkpoints import Checkpoints, drop_replay, erase_run
from bayes_ucbdqn.runs.store.folder import Manifest, RunFolder
from bayes_ucbdqn.runs.store.lock import FolderInUse
from bayes_ucbdqn.runs.store.model import load_model
from bayes_ucbdqn.runs.store.reading import is_complete
from bayes_ucbdqn.runs.task import Task
from bayes_ucbdqn.runs.torch_state import torch_configured, torch_defaults
from bayes_ucbdqn.runs.trackers import require_installed, tracking
from bayes_ucbdqn.runs.trainers import choose_graph
from bayes_ucbdqn.runs.warm_start import WarmStart, require_same_origin

StrPath = str | PathLike[str]

_WHILE_TRAINING = ("eval_period_frames", "eval_episodes", "log_period_frames", "keep_models", "keep_best")
_FOR_A_NEW_RUN = "For a new run, choose another folder, or add --overwrite (overwrite=True in Python)"
_NAMED_AT_EACH_START = ("callbacks", "trackers")  # a run folder never imports code or sends data


@torch_defaults()
def launch(
    task: Task,
    given: Mapping[str, Any],
    out: StrPath | None,
    signals: StopSignals,
    quiet: bool = False,
    callback: Callback | Sequence[Callback] | None = None,
    init_from: StrPath | None = None,
    overwrite: bool = False,
    shared_gpu: SharedGpu | None = None,
) -> RunFolder:
    """Trains until the run in `out` is finished. `given` holds the settings that the user chose."""
    folder = RunFolder(default_folder(task, given) if out is None else Path(out))
    display = Display(quiet, task.unit)
    # Everything that can be refused is checked before the folder is created, locked or erased.
    seen = find_manifest(folder, overwrite=overwrite)
    kept = None if overwrite or (seen and folder.failed_without_results(seen)) else seen
    resumes = bool(kept and Checkpoints(folder, kept.checkpoints).names)
    warm_start = WarmStart(Path(init_from)) if init_from and not resumes else None
    try:
        if kept and resumes and init_from:
            require_same_origin(kept, Path(init_from))
        plan = plan_for(task, warm_start.with_its_network(task, given) if warm_start else given, kept)
    except OtherRun as error:
        raise InputError(f"{error}. {_FOR_A_NEW_RUN}") from None
    config, spec = plan.config, task.spec(plan, EnvSpec(**kept.interface) if kept else None)
    callbacks = find_callbacks(given.get("callbacks")) + find_callbacks(callback)
    require_installed(config.trackers)
    if warm_start:
        spec = warm_start.fitted_spec(spec)
    manifest = Manifest(config=config.to_dict(), interface=spec.model_dump(mode="json"))
    if kept:
        manifest = kept.model_copy(deep=True)
        if is_complete(folder, kept, config.to_dict(), warn):
            display.say(f"{folder.path} is already finished, at {kept.frames:,} {task.unit}")
            if unused := [key for key in _WHILE_TRAINING if getattr(config, key) != kept.config[key]]:
                warn(f"the run is finished, so it is too late to change {' and '.join(unused)}")
            if not config.keep_replay and (folder.replay.exists() or not kept.replay_dropped):
                with folder.locked(), naming_write_errors(folder):
                    _require_unchanged(folder, seen, overwrite)
                    drop_replay(folder, manifest)
            with tracking(folder, config.trackers):  # they get what they lack
                return folder
    resources = claim_resources(plan, spec, shared_gpu)
    if warm_start:
        warm_start.require_fit(plan, spec)
    signals.check()

    with ExitStack() as cleanup:
        cleanup.callback(display.close)
        cleanup.enter_context(folder.locked())
        _require_unchanged(folder, seen, overwrite)
        cleanup.enter_context(
            torch_configured(
                resources.device, resources.torch_threads, config.precision, config.deterministic
            )
        )
        with TORCH_GENERATORS, naming_a_lack_of_memory():
            trainer = cleanup.enter_context(task.trainer(plan, spec, resources))
        env = task.evaluation_env(plan)
        # A callback that evaluates must not reset the one env instance that is in training.
        code = own_code(given) | {"env": env if env and not env.is_instance else None}
        agent_at = partial(TrainedAgent, trainer.network, plan, folder=folder.path, code=code)
        run = Run(
            trainer=trainer,
            plan=plan,
            folder=folder,
            manifest=manifest,
            checkpoints=Checkpoints(folder, manifest.checkpoints),
            logs=cleanup.enter_context(closing(Logs(folder))),
            display=display,
            signals=signals,
            callbacks=Callbacks(callbacks, agent_at),
            evaluation_env=env,
            stop_rule=task.stop_rule(plan),
            threads=resources.threads,
        )
        cleanup.callback(run.close)
        display.say(_introduction(task, plan, spec, resources, folder))
        if note := note_on_length(config, kept.config if kept and resumes else None):
            warn(note)
        if resumes:
            run.restore()
        else:
            _begin(run, warm_start)
        if seen and not kept:  # only now that the new run's envs have started
            display.say(f"Replacing the {seen.status} run that was there")
            with naming_write_errors(folder):
                erase_run(folder)
            run.checkpoints = Checkpoints(folder)
        train_and_record(run, resources)
        if not config.keep_replay:
            with naming_write_errors(folder):
                drop_replay(folder, manifest)
    return folder


def trained_agent(task: Task, given: Mapping[str, Any], folder: RunFolder) -> TrainedAgent:
    """The agent that `launch` has trained with these arguments. It remembers the user's code."""
    agent, plan = load_model(
        folder.path, {key: given[key] for key in (*CODE_SETTINGS, "device") if key in given}
    )
    code = own_code(given) | {"env": task.evaluation_env(plan)}
    return TrainedAgent(agent.network, plan, agent.frames, folder.path, code)


def _require_unchanged(folder: RunFolder, seen: Manifest | None, overwrite: bool) -> None:
    if seen != find_manifest(folder, tell=False, overwrite=overwrite):
        raise FolderInUse(f"{folder.path} is in use: another process has just changed it")


def _begin(run: Run, warm_start: WarmStart | None) -> None:
    if run.manifest.starts:
        warn("the run was ended before its first checkpoint, so it starts again")
    run.manifest.init_from = warm_start.origin if warm_start else None
    if warm_start:
        run.trainer.set_weights(warm_start.weights)
        if warm_start.has_same_returns(run.plan.config):
            run.trainer.keep_reward_scales()
        run.display.say(f"Starting from the weights in {warm_start.path}")
    run.trainer.start_episodes()


def _introduction(task: Task, plan: Plan, spec: EnvSpec, resources: Resources, folder: RunFolder) -> str:
    config, cores = plan.config, resources.threads
    could_gain = resources.device.type == "cpu" and cores > resources.torch_threads
    hint = f". If the cores are idle, threads = {cores} may be faster" if could_gain else ""
    return (
        f"{config.agent} on {task.name}: preset {config.preset}, seed {config.seed}, "
        f"{config.frames:,} {task.unit}, on {resources.device} "
        f"with {resources.torch_threads} thread(s){hint}\n"
        f"Observations: {spec.in_words()}\n"
        f"Replay: {config.replay_steps:,} steps, {format_bytes(resources.replay.nbytes)} when full, "
        f"on {resources.replay_device}\n"
        f"Updates: {choose_graph(plan, resources.device)[1]}\n"
        f"Run folder: {folder.path}"
    )


def default_folder(task: Task, given: Mapping[str, Any]) -> Path:
    config = task.plan(given, None).config
    if any(map(is_anonymous, (task.name, config.agent, config.torso))):
        raise InputError(
            "a lambda, a partial, an env instance or an Agent has no name for a folder, so pass `out`"
        )
    path = Path("runs", folder_name(task.name), folder_name(config.agent), f"seed-{config.seed}")
    return migration.default_folder(path, task.name, config.agent)


def find_manifest(folder: RunFolder, tell: bool = True, overwrite: bool = False) -> Manifest | None:
    """The run in the folder, or None if it is unused. A folder that holds anything else is refused."""
    try:
        return None if folder.is_unused() else folder.read_manifest()
    except OSError as error:
        raise InputError(f"cannot use {folder.path}: {error.strerror}") from error
    except DamagedFile as problem:
        checkpoints = Checkpoints(folder)
        if not checkpoints.names:
            raise InputError(
                f"{folder.path} holds something other than a run ({problem}). Choose a new or empty folder"
            ) from None
        if overwrite:  # it is enough to know that this was a run
            return Manifest(config={}, status="failed")
        if tell:
            warn(f"{problem}. Restoring it from a checkpoint")
        state = checkpoints.load()
        manifest = Manifest.model_validate(state["record"] | {"frames": state["trainer"]["frames"]})
        manifest.checkpoints = checkpoints.names
        manifest.replay_dropped = manifest.has_reached_the_end(manifest.config) and not folder.replay.exists()
        return manifest


def plan_for(task: Task, given: Mapping[str, Any], manifest: Manifest | None) -> Plan:
    """The plan of a new run, or of going on with the run that `manifest` describes."""
    if manifest is None:
        return task.plan(given, None)
    for key in _NAMED_AT_EACH_START:
        if manifest.config[key] and key not in given:
            warn(f"the run had {key} = {manifest.config[key]}. They are off, since they are not named again")
    given = {**dict.fromkeys(_NAMED_AT_EACH_START, ()), **given}
    plan = task.plan(given, manifest.config)
    _require_the_same_code(plan, manifest)
    done, aim, asked = manifest.frames, manifest.config["frames"], plan.config.frames
    if manifest.replay_dropped and not manifest.has_reached_the_end(plan.config.to_dict()):
        raise InputError(f"the run cannot go past {done:,} {task.unit}, because its replay was dropped")
    if asked >= min(done, aim):
        return plan
    if manifest.status != "finished":
        raise InputError(
            f"the run is already at {done:,} of {aim:,} {task.unit}, so it cannot end at {asked:,}"
        )
    warn(
        f"you asked for {asked:,} {task.unit}, but the run is finished at {done:,}, and these are its "
        "results. For a shorter run, choose another folder"
    )
    return task.plan({**given, "frames": aim}, manifest.config)


def _require_the_same_code(plan: Plan, manifest: Manifest) -> None:
    for key, fingerprint in plan.fingerprints.items():
        if manifest.config[key] != plan.config.to_dict()[key]:
            continue  # a free setting, which has openly changed
        same = are_the_same(manifest.fingerprints.get(key), fingerprint)
        if same is None:
            warn(f"cannot tell whether this {key} is the one that the run began with, and takes it to be")
        elif not same:
            raise OtherRun(
                f"the run began with another {key} of the same name ({manifest.config[key]}): its code "
                "differs, or a value that it captured"
            )
