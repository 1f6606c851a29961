"""A run as an engine sees it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from bayes_ucbdqn.studies.manifest import Found, Member

if TYPE_CHECKING:
    from bayes_ucbdqn.runs.task import Task


class Job(BaseModel, frozen=True):
    member: Member
    study_folder: Path  # absolute, and the same on every node
    working_folder: Path  # where the user's own modules are found
    settings: dict[str, Any]  # every one, resolved
    memory_bytes: int
    disk_bytes: int  # with the replay uncompressed
    lasting_disk_bytes: int  # once it is finished
    runs_per_gpu: int = 1

    @property
    def path(self) -> Path:
        return self.study_folder / self.member.folder

    @property
    def run(self) -> Found:
        return Found(self.path, self.member)

    @property
    def threads(self) -> int:
        return self.settings["threads"]

    @property
    def can_use_cuda(self) -> bool:
        return self.settings["device"] in ("auto", "cuda")

    def on_gpu(self, runs_per_gpu: int = 1) -> "Job":
        """The job for a GPU that an engine gives it. It fails if torch sees none, and never uses the CPU."""
        if not self.can_use_cuda:
            return self
        settings = self.settings | {"device": "cuda"}
        return self.model_copy(update={"settings": settings, "runs_per_gpu": runs_per_gpu})


def make_task(env: str, data: str) -> "Task":
    """What a run trains on. Its imports are late, so that a process that only supervises needs no torch."""
    from bayes_ucbdqn.envs.source import find_env
    from bayes_ucbdqn.offline.task import OfflineTask
    from bayes_ucbdqn.runs.task import OnlineTask

    return OfflineTask(data, env) if data else OnlineTask(find_env(env))
