"""The finished seeds of a comparison, kept on disk so that it can go on after an interruption."""

import inspect
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from bayes_ucbdqn.common.files import DamagedFile, digest, read_sealed, write_sealed
from bayes_ucbdqn.tabular.agents.base import Agent
from bayes_ucbdqn.tabular.experiments.regret import Job

_SUFFIX = ".seed"
_PACKAGE = Path(__file__).parents[2]


class FinishedSeeds:
    """Each job's regrets in a file, named after all that decides them. Jobs are known by their index."""

    def __init__(self, folder: Path, jobs: Sequence[Job]) -> None:
        self._folder = folder
        code = {agent: _code_digest(agent) for agent in {job.agent for job in jobs}}
        self._keys = {index: _key(job, its) for index, job in enumerate(jobs) if (its := code[job.agent])}

    def save(self, index: int, regrets: np.ndarray) -> None:
        if index in self._keys:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_sealed(self._folder, self._keys[index], _SUFFIX, regrets.astype("<f8").tobytes())

    def load(self) -> dict[int, np.ndarray]:
        """The regrets of the jobs that were saved and are intact."""
        found = {}
        for index, path in self._files():
            with suppress(DamagedFile):
                found[index] = np.frombuffer(read_sealed(self._folder, path.name), "<f8")
        return found

    def remove(self) -> None:
        for _, path in self._files():
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it holds other seeds
            self._folder.rmdir()

    def _files(self) -> list[tuple[int, Path]]:
        return [(i, path) for i, key in self._keys.items() for path in self._folder.glob(f"{key}-*{_SUFFIX}")]


def _key(job: Job, code: str) -> str:
    mdp = job.mdp
    facts = job.agent.__qualname__, job.settings, job.episodes, job.seed, mdp.horizon, mdp.successors.shape
    arrays = mdp.successors, mdp.probabilities, mdp.rewards, mdp.start
    return digest(repr((facts, code)).encode(), *(np.ascontiguousarray(array).data for array in arrays))


def _code_digest(agent: type[Agent]) -> str | None:
    """Of the agent's files, and of the user's other modules. None if a class is in no file."""
    try:
        files = {Path(inspect.getfile(each)) for each in agent.__mro__[:-1]}
        if not all(path.is_relative_to(_PACKAGE) for path in files):
            files |= _modules_of_the_user()
        return digest(*(path.read_bytes() for path in sorted(files)))
    except (OSError, TypeError):
        return None


def _modules_of_the_user() -> set[Path]:
    """The files of the imported modules that belong to no installed library."""
    libraries = [_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]
    modules = list(sys.modules.values())
    paths = {Path(inspect.getattr_static(module, "__file__", None) or "") for module in modules}
    return {path for path in paths if not any(map(path.is_relative_to, libraries)) and path.is_file()}
