"""The finished seeds of a comparison, kept on disk so that it can go on after an interruption."""

import inspect
from contextlib import suppress
from pathlib import Path

import numpy as np

from bayes_ucbdqn.common.files import DamagedFile, digest, read_sealed, write_sealed
from bayes_ucbdqn.tabular.experiments.regret import Job

_SUFFIX = ".seed"


def keep(folder: Path, job: Job, regrets: np.ndarray) -> None:
    if key := _key(job):
        folder.mkdir(parents=True, exist_ok=True)
        write_sealed(folder, key, _SUFFIX, regrets.astype("<f8").tobytes())


def recall(folder: Path, job: Job) -> np.ndarray | None:
    """The job's regrets, if they were kept and are intact."""
    for path in _files(folder, job):
        with suppress(DamagedFile):
            return np.frombuffer(read_sealed(folder, path.name), "<f8")
    return None


def forget(folder: Path, job: Job) -> None:
    for path in _files(folder, job):
        path.unlink()
    with suppress(OSError):  # it holds other seeds
        folder.rmdir()


def _files(folder: Path, job: Job) -> list[Path]:
    return list(folder.glob(f"{key}-*{_SUFFIX}")) if (key := _key(job)) else []


def _key(job: Job) -> str | None:
    """Stands for all that decides the result, the agent's code included. None if that is in no file."""
    try:
        code = [Path(inspect.getfile(each)).read_bytes() for each in job.agent.__mro__[:-1]]
    except (OSError, TypeError):
        return None
    mdp = job.mdp
    facts = job.agent.__qualname__, job.settings, job.episodes, job.seed, mdp.horizon, mdp.successors.shape
    arrays = mdp.successors, mdp.probabilities, mdp.rewards, mdp.start
    return digest(repr(facts).encode(), *code, *(np.ascontiguousarray(array).data for array in arrays))
