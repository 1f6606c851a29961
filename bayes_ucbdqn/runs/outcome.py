"""Records in `run.json` how a process started the run and how it ended, and words the result."""

import csv
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import write_atomically
from bayes_ucbdqn.common.settings import read_toml
from bayes_ucbdqn.envs.vector_env import EnvFailure
from bayes_ucbdqn.runs.callbacks import CallbackFailed
from bayes_ucbdqn.runs.evaluation.scores import describe_score
from bayes_ucbdqn.runs.loop import Run
from bayes_ucbdqn.runs.migration import completed
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import Resources
from bayes_ucbdqn.runs.signals import Stopped
from bayes_ucbdqn.runs.store.folder import FolderLost, Manifest, RunFolder
from bayes_ucbdqn.runs.store.reading import read_log

_LIBRARIES = ("bayes-ucbdqn", "torch", "numpy", "gymnasium", "ale-py")


def record_the_start(run: Run, resources: Resources) -> None:
    """Writes the settings, adds this process to the manifest, and opens the logs."""
    folder, manifest, config = run.folder, run.manifest, run.plan.config
    versions = {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
    if manifest.starts:
        for name, old in manifest.starts[-1]["versions"].items():
            if versions.get(name) != old:
                warn(f"the run last used {name} {old}, and this is {versions.get(name)}: results may differ")
        _keep_an_edited_config(folder, manifest)
    manifest.starts.append(
        {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "frames": run.trainer.frames,
            "device": str(resources.device),
            "threads": resources.threads,
            "versions": versions,
        }
    )
    manifest.fingerprints = _fingerprints(run)
    manifest.config, manifest.status, manifest.error = config.to_dict(), "running", None
    manifest.frames = run.trainer.frames
    folder.write_manifest(manifest)
    write_atomically(folder.config, config.to_toml().encode())
    run.logs.open(config.to_toml(), manifest.logs)
    run.write_checksums()


def _fingerprints(run: Run) -> dict[str, str]:
    """Code stays known by its first fingerprint, unless a free setting now names other code."""
    before, now = run.manifest.config, run.plan.config.to_dict()
    kept = {key: first for key, first in run.manifest.fingerprints.items() if before[key] == now[key]}
    return {**run.plan.fingerprints, **kept}


def _keep_an_edited_config(folder: RunFolder, manifest: Manifest) -> None:
    with suppress(InputError):
        if (
            completed(read_toml(folder.config)) | {"keep_replay": manifest.config["keep_replay"]}
            == manifest.config
        ):
            return
    warn(f"{folder.config} is missing or changed. Writing the run's own settings again")
    if folder.config.exists():
        folder.config.replace(folder.config.with_suffix(".toml.old"))


@contextmanager
def recording_the_outcome(run: Run) -> Iterator[None]:
    """Marks the run as finished, stopped or failed, by how the block ends."""
    manifest = run.manifest
    try:
        with naming_write_errors(run.folder):
            yield
            manifest.status = "finished"
            run.folder.write_manifest(manifest)
    except (Stopped, CallbackFailed, KeyboardInterrupt) as stop:
        manifest.status = "stopped"
        run.display.say(f"Stopped by {_cause(stop)}. {_what_is_left(run)}")
        raise
    except BaseException as error:
        manifest.status = "failed"
        manifest.error = str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {error}"
        if isinstance(error, EnvFailure):
            run.display.say(f"The env has failed. {_what_is_left(run)}")
        if isinstance(error, CannotWrite):
            raise RunError(f"{error}. {_what_is_left(run)}") from error.__cause__
        raise
    finally:
        if manifest.status != "finished":
            with suppress(OSError, FolderLost):  # neither may hide the first error
                if run.logs.is_open:
                    manifest.logs = run.logs.checksums()
                run.folder.write_manifest(manifest)


class CannotWrite(RunError):
    pass


@contextmanager
def naming_write_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folder.require_own()
        path = error.filename2 or error.filename or folder.path
        raise CannotWrite(f"cannot write to {path}: {error.strerror or error}") from error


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
    row = rows[-1]
    normalized = float(row["human_normalized"]) if row["human_normalized"] else None
    score = describe_score(
        int(row["episodes"]), float(row["mean_return"]), normalized, int(row.get("cut") or 0)
    )
    return f"Final score after {int(row['frames']):,} {unit}: {score}"
