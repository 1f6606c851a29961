"""The finished seeds of a comparison, kept on disk so that it can go on after an interruption."""

import inspect
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import numpy as np

from bayes_ucbdqn.common.files import DamagedFile, digest, read_sealed, write_sealed
from bayes_ucbdqn.tabular.agents.base import Agent
from bayes_ucbdqn.tabular.experiments.regret import Job

_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = [_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]


class FinishedSeeds:
    """Each job's regrets in a file, named after all that decides them. Jobs are known by their index."""

    def __init__(self, folder: Path, jobs: Sequence[Job]) -> None:
        self._folder = folder
        code = {agent: _code_digest(agent) for agent in {job.agent for job in jobs}}
        self._keys = [_key(job, code[job.agent]) for job in jobs]

    def save(self, index: int, regrets: np.ndarray) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_sealed(self._folder, self._keys[index], ".seed", regrets.astype("<f8").tobytes())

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
        return [(i, path) for i, key in enumerate(self._keys) for path in self._folder.glob(f"{key}-*.seed")]


def _key(job: Job, code: str) -> str:
    mdp = job.mdp
    facts = job.agent.__qualname__, job.settings, job.episodes, job.seed, mdp.horizon, mdp.successors.shape
    arrays = mdp.successors, mdp.probabilities, mdp.rewards, mdp.start
    return digest(repr((facts, code)).encode(), *(np.ascontiguousarray(array).data for array in arrays))


def _code_digest(agent: type[Agent]) -> str:
    """Of the agent's files and, for a user's agent, of every imported module outside the libraries."""
    try:
        files = {Path(inspect.getfile(each)) for each in agent.__mro__[:-1]}
        if not all(path.is_relative_to(_PACKAGE) for path in files):
            for module in list(sys.modules.values()):
                path = Path(inspect.getattr_static(module, "__file__", None) or "")
                if not any(map(path.is_relative_to, _LIBRARIES)) and path.is_file():
                    files.add(path)
        return digest(*(path.read_bytes() for path in sorted(files)))
    except (OSError, TypeError):  # a class in no file may have changed, so its seeds are never reused
        return uuid4().hex
