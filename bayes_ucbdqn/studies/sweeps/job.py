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

    def on_shared_gpu(self, runs_per_gpu: int) -> "Job":
        """Runs that start together would each take the same free GPU memory for their replay."""
        if runs_per_gpu == 1 or self.settings["replay_device"] != "auto":
            return self
        return self.model_copy(update={"settings": self.settings | {"replay_device": "cpu"}})


def make_task(env: str, data: str) -> "Task":
    """It imports torch, which a process that only supervises can do without."""
    from bayes_ucbdqn.envs.source import find_env
    from bayes_ucbdqn.offline.task import OfflineTask
    from bayes_ucbdqn.runs.task import OnlineTask

    return OfflineTask(data, env) if data else OnlineTask(find_env(env))
