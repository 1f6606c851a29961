"""Records in `run.json` how a process started the run and how it ended, and describes the result."""

import csv
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import write_atomically
from bayes_ucbdqn.common.settings import read_toml
from bayes_ucbdqn.runs.callbacks import CallbackFailed
from bayes_ucbdqn.runs.evaluation.scores import describe_score
from bayes_ucbdqn.runs.loop import Run
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import Resources, naming_a_lack_of_memory
from bayes_ucbdqn.runs.signals import Stopped
from bayes_ucbdqn.runs.store.folder import FolderLost, Manifest, RunFolder, set_aside
from bayes_ucbdqn.runs.store.reading import read_log
from bayes_ucbdqn.runs.trackers import tracking

_LIBRARIES = ("bayes-ucbdqn", "torch", "numpy", "gymnasium", "ale-py")


def train_and_record(run: Run, resources: Resources) -> None:
    """Trains, and marks the run as finished, stopped or failed."""
    manifest, followers = run.manifest, ExitStack()
    try:
        with naming_write_errors(run.folder), naming_a_lack_of_memory():
            _record_the_start(run, resources)
            followers.enter_context(tracking(run.folder, run.plan.config.trackers))
            followers.callback(_announce_the_end, run)
            run.callbacks.announce("start", run.trainer.frames, run.plan.config.to_dict())
            run.train()
            manifest.status = "finished"
            run.folder.write_manifest(manifest)
            return
    except (Stopped, CallbackFailed, KeyboardInterrupt) as stop:
        manifest.status = "stopped"
        run.display.say(f"Stopped by {_cause(stop)}. {_what_is_left(run)}")
        cause = stop.error if isinstance(stop, CallbackFailed) else stop
    except BaseException as error:
        manifest.status = "failed"
        manifest.error = str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {error}"
        run.display.say(f"The run has failed. {_what_is_left(run)}")
        raise
    finally:
        if manifest.status != "finished":
            with suppress(OSError, FolderLost):  # neither may hide the first error
                if run.logs.is_open:
                    manifest.logs = run.logs.checksums()
                run.folder.write_manifest(manifest)
        followers.close()
    raise cause  # out here, so that nothing is chained to a callback's error


def _record_the_start(run: Run, resources: Resources) -> None:
    """Writes the settings, adds this process to the manifest, and opens the logs."""
    folder, manifest, config = run.folder, run.manifest, run.plan.config
    now = config.to_dict()
    versions = {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
    if manifest.starts:
        for name, old in manifest.starts[-1]["versions"].items():
            if versions.get(name) != old:
                warn(f"the run last used {name} {old}, and this is {versions.get(name)}: results may differ")
        if _config_is_edited(folder, manifest):
            set_aside(folder.config)
    manifest.starts.append(
        {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "frames": run.trainer.frames,
            "device": str(resources.device),
            "threads": resources.torch_threads,
            "versions": versions,
        }
    )
    # Code stays known by its first fingerprint, unless a free setting now names other code.
    same = {key: first for key, first in manifest.fingerprints.items() if manifest.config[key] == now[key]}
    manifest.fingerprints = {**run.plan.fingerprints, **same}
    manifest.config, manifest.status, manifest.error = now, "running", None
    manifest.frames = run.trainer.frames
    folder.write_manifest(manifest)
    write_atomically(folder.config, config.to_toml().encode())
    run.logs.open(config.to_toml(), manifest.logs)
    run.write_checksums()


def _announce_the_end(run: Run) -> None:
    outcome = {"status": run.manifest.status, "error": run.manifest.error, **run.last_evaluation()}
    run.callbacks.announce("end", run.trainer.frames, outcome)


def _config_is_edited(folder: RunFolder, manifest: Manifest) -> bool:
    with suppress(InputError):
        written = read_toml(folder.config) | {"keep_replay": manifest.config["keep_replay"]}
        return not written.items() <= manifest.config.items()
    return True


@contextmanager
def naming_write_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folder.require_own()
        path = error.filename2 or error.filename or folder.path
        raise RunError(f"cannot write to {path}: {error.strerror or error}") from error


def _cause(stop: BaseException) -> str:
    if isinstance(stop, CallbackFailed):
        return type(stop.error).__name__
    return stop.signal.name if isinstance(stop, Stopped) else "a second Ctrl-C"


def _what_is_left(run: Run) -> str:
    if not run.manifest.checkpoints:
        return "Nothing was saved yet"
    return f"The same command resumes from the checkpoint at {run.manifest.frames:,} {run.display.unit}"


def describe_result(folder: RunFolder, unit: str) -> str:
    """A finished run's result in one line.

    A stop rule ends a run the moment that it holds, when an evaluation says little, so its verdict counts.
    """
    manifest = folder.read_manifest()
    if manifest.verdict and manifest.decided and manifest.config["stop_when_solved"]:
        return f"Result after {manifest.frames:,} {unit}: {manifest.verdict}"
    rows = list(csv.DictReader(read_log(folder, folder.evaluations).decode().splitlines()))
    if not rows:
        return f"Finished after {manifest.frames:,} {unit}, without an evaluation"
    row = {name: float(cell) for name, cell in rows[-1].items() if cell}
    score = describe_score(
        int(row["episodes"]), row["mean_return"], row.get("human_normalized"), int(row.get("cut", 0))
    )
    return f"Final score after {row['frames']:,.0f} {unit}: {score}"
