"""The loop: it steps the trainer, and lets each hook have its turn in between."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bayes_ucbdqn.common.errors import RunError
from bayes_ucbdqn.envs.vector_env import EnvFailure
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.logs.progress import Display
from bayes_ucbdqn.runs.logs.tables import Logs
from bayes_ucbdqn.runs.signals import Stopped, StopSignals
from bayes_ucbdqn.runs.store.folder import Manifest, RunFolder
from bayes_ucbdqn.runs.store.tensor_files import tensors
from bayes_ucbdqn.runs.task import Trainee

Kind = Literal["episode", "log", "evaluation"]


class Halted(Exception):
    """Raised where the run's state is whole: the run saves, and then its caller gets `error`."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Hook:
    """A hook keeps no state in checkpoints. What it needs after a resume, it reads from the logs."""

    def between_steps(self, is_last: bool) -> None:
        """Comes before every step, and once after the last."""

    def on_event(self, kind: Kind, values: dict[str, Any]) -> None:
        """`values` are a row of that kind's CSV file."""

    def on_stop(self) -> None:
        """The run is interrupted, with its state whole."""


@dataclass
class Run:
    """What the hooks share."""

    trainer: Trainee
    plan: Plan
    folder: RunFolder
    manifest: Manifest
    logs: Logs
    display: Display
    signals: StopSignals
    threads: int
    hooks: Sequence[Hook] = ()

    def train(self) -> None:
        try:
            while not self.is_at_the_end():
                for hook in self.hooks:
                    hook.between_steps(is_last=False)
                if not self.is_at_the_end():  # a hook may have ended it
                    self._step()
            for hook in self.hooks:
                hook.between_steps(is_last=True)
        except (Stopped, Halted, EnvFailure):
            for hook in self.hooks:
                hook.on_stop()
            raise

    def emit(self, kind: Kind, values: dict[str, Any]) -> None:
        for hook in self.hooks:
            hook.on_event(kind, values)

    def is_at_the_end(self) -> bool:
        return self.manifest.has_reached_the_end(vars(self.plan.config), self.trainer.frames)

    def is_due(self, last: int, period: int, is_last: bool) -> bool:
        """For what happens every `period` frames and at the end, and last happened at frame `last`."""
        frames = self.trainer.frames
        return frames > last if is_last else period > 0 and frames // period > last // period

    def now(self) -> str:
        return f"{self.trainer.frames:,} {self.display.unit}"

    def write_checksums(self) -> None:
        """Readers take only the rows whose checksum is in the manifest."""
        self.manifest.logs = self.logs.checksums()
        self.folder.write_manifest(self.manifest, sync=False)

    def require_finite_weights(self) -> None:
        if not all(each.isfinite().all() for each in tensors(self.trainer.learner.state_dict())):
            raise self.diverged("the weights are non-finite (NaN or infinite)")

    def diverged(self, what: str) -> RunError:
        return RunError(
            f"training diverged: {what} at {self.now()}. "
            "Start a new run with a lower learning_rate, loss = 'huber', or smaller rewards and observations"
        )

    def _step(self) -> None:
        for episode in self.trainer.step():
            success = None if episode.success is None else int(episode.success)
            row = {"return": episode.score, "length": episode.length, "truncated": int(episode.truncated)}
            self.emit("episode", row | {"success": success})
