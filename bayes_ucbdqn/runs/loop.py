"""The training loop: between steps it logs, evaluates, calls back and saves."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.envs.games import human_normalized
from bayes_ucbdqn.envs.kwargs import plain
from bayes_ucbdqn.envs.source import EnvSource
from bayes_ucbdqn.envs.vector_env import EnvFailure, StopRule
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.evaluation.episodes import evaluate
from bayes_ucbdqn.runs.evaluation.scores import describe_score
from bayes_ucbdqn.runs.logs import Logs, metric_column
from bayes_ucbdqn.runs.progress import Display, warn
from bayes_ucbdqn.runs.seeds import stream
from bayes_ucbdqn.runs.signals import Stopped, StopSignals
from bayes_ucbdqn.runs.store.checkpoints import Checkpoints
from bayes_ucbdqn.runs.store.folder import FREE_SETTINGS, Manifest, RunFolder
from bayes_ucbdqn.runs.store.model import save_model
from bayes_ucbdqn.runs.store.tensor_files import tensors
from bayes_ucbdqn.runs.task import TrainerLike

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

    trainer: TrainerLike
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


class Logging(Hook):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._logged_at = run.logs.metrics.last_frames()
        self._unlogged = [  # the episodes since the last row of metrics
            (float(row["return"]), int(row["length"]))
            for row in run.logs.episodes.rows()
            if int(row["frames"]) > self._logged_at
        ]
        self._restart_the_stopwatch()

    def on_event(self, kind: Kind, values: dict[str, Any]) -> None:
        if kind == "episode":
            self._run.logs.episodes.add(self._run.trainer.frames, values)
            self._unlogged.append((values["return"], values["length"]))
        else:  # the speed leaves out evaluations
            self._restart_the_stopwatch()

    def between_steps(self, is_last: bool) -> None:
        run = self._run
        if run.is_due(self._logged_at, run.plan.config.log_period_frames, is_last):
            row = self._row()
            if not math.isfinite(row.get("loss", 0)):
                raise run.diverged(f"the loss is non-finite ({row['loss']})")
            run.logs.add(run.logs.metrics, run.trainer.frames, row)
            run.write_checksums()
            self._logged_at, self._unlogged = run.trainer.frames, []
            run.emit("log", row)

    def _row(self) -> dict[str, Any]:
        trainer, (then, frames_then) = self._run.trainer, self._stopwatch
        row: dict[str, Any] = {metric_column(tag): float(value) for tag, value in trainer.metrics().items()}
        row["frames_per_second"] = round((trainer.frames - frames_then) / (time.monotonic() - then), 1)
        if self._unlogged:
            row["return"], row["length"] = map(fmean, zip(*self._unlogged, strict=True))
            row["human_normalized"] = human_normalized(self._run.plan.config.env, row["return"])
        return row

    def _restart_the_stopwatch(self) -> None:
        self._stopwatch = time.monotonic(), self._run.trainer.frames


class Progress(Hook):
    def __init__(self, run: Run) -> None:
        self._run = run
        run.display.start(run.trainer.frames, run.plan.config.frames)

    def on_event(self, kind: Kind, values: dict[str, Any]) -> None:
        if kind == "episode":
            self._run.display.add_score(values["return"])

    def between_steps(self, is_last: bool) -> None:
        self._run.display.show(self._run.trainer.frames)


class Judging(Hook):
    """Applies the env's stop rule. It ends the run if `stop_when_solved` is set."""

    def __init__(self, run: Run, rule: StopRule) -> None:
        self._run = run
        self._rule = rule
        rule.extend(row["success"] == "1" for row in run.logs.episodes.rows() if row["success"])
        run.manifest.decided = rule.is_decided

    def on_event(self, kind: Kind, values: dict[str, Any]) -> None:
        if kind == "episode" and values["success"] is not None:
            self._rule.extend([bool(values["success"])])
            self._run.manifest.decided = self._rule.is_decided

    def between_steps(self, is_last: bool) -> None:
        if is_last:
            self._run.manifest.verdict = str(self._rule)
            self._run.display.say(str(self._rule))


class Evaluating(Hook):
    def __init__(self, run: Run, env: EnvSource) -> None:
        self._run = run
        self._env = env
        self._evaluated_at = run.logs.evaluations.last_frames()
        earlier = run.logs.evaluations.rows() if run.folder.best_model.exists() else ()
        self._best = max((float(row["mean_return"]) for row in earlier), default=-math.inf)

    def between_steps(self, is_last: bool) -> None:
        run, config = self._run, self._run.plan.config
        if not run.is_due(self._evaluated_at, config.eval_period_frames, is_last):
            return
        run.require_finite_weights()
        if is_last:
            run.trainer.close_envs()
            run.display.say("Playing the final evaluation")
        frames, episodes = run.trainer.frames, config.final_eval_episodes if is_last else config.eval_episodes
        row = evaluate(
            run.trainer.network,
            run.plan,
            self._env,
            stream(config.seed, "evaluation", frames),
            episodes=episodes,
            threads=run.threads,
            check_stop=run.signals.check,
        ).summary()
        run.logs.add(run.logs.evaluations, frames, row)
        run.write_checksums()
        self._evaluated_at = frames
        score = describe_score(episodes, row["mean_return"], row["human_normalized"], row["cut"])
        run.display.say(f"Evaluation at {run.now()}: {score}")
        self._keep_models(row["mean_return"])
        run.emit("evaluation", row)

    def _keep_models(self, score: float) -> None:
        folder, config, trainer = self._run.folder, self._run.plan.config, self._run.trainer
        paths = [folder.model]
        if config.keep_models:
            folder.models.mkdir(exist_ok=True)
            paths.append(folder.models / f"{trainer.frames:012d}.pt")
        if config.keep_best and score >= self._best:
            self._best = score
            paths.append(folder.best_model)
        for path in paths:
            save_model(path, trainer.network, config, trainer.frames)


class Saving(Hook):
    """It comes last, so that a checkpoint has what the other hooks did at its frame."""

    def __init__(self, run: Run, checkpoints: Checkpoints) -> None:
        self._run = run
        self._checkpoints = checkpoints
        self._saved_at = time.monotonic() if checkpoints.names else -math.inf

    def between_steps(self, is_last: bool) -> None:
        if not is_last:
            self._run.signals.check()
        if is_last or time.monotonic() - self._saved_at >= self._run.plan.config.checkpoint_period_seconds:
            self._save()

    def on_stop(self) -> None:
        self._save()

    def _save(self) -> None:
        run, trainer, manifest = self._run, self._run.trainer, self._run.manifest
        run.require_finite_weights()
        run.folder.require_own()
        run.logs.mend()
        manifest.logs = run.logs.checksums()
        state = {
            "record": manifest.model_dump(),
            "trainer": trainer.state_dict(),
            "logs": run.logs.state_dict(),
        }
        self._checkpoints.save(state, {} if manifest.replay_dropped else trainer.rings, run.threads)
        manifest.frames, manifest.checkpoints = trainer.frames, self._checkpoints.names
        run.folder.write_manifest(manifest)
        self._checkpoints.prune()
        manifest.model = save_model(run.folder.model, trainer.network, run.plan.config, trainer.frames)
        self._saved_at = time.monotonic()


def restore(run: Run, checkpoints: Checkpoints) -> None:
    """Goes back to the newest intact checkpoint. Writes nothing."""
    trainer, manifest, check_stop = run.trainer, run.manifest, run.signals.check
    try:
        state = checkpoints.load({} if manifest.replay_dropped else trainer.rings, check_stop, warn)
        then = Manifest.model_validate(state["record"])
        _require_one_run(run, then)
        trainer.load_state_dict(state["trainer"])
    except InputError:
        raise
    except (RuntimeError, ValueError, KeyError) as error:  # the checksums held, so the code differs
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"the checkpoint does not fit this agent or torso: {reason}") from error
    run.logs.load_state_dict(state["logs"], manifest.logs, warn)
    manifest.exact, manifest.decided, manifest.called_off = then.exact, then.decided, then.called_off
    if manifest.replay_dropped and not run.is_at_the_end():
        raise RunError("the final checkpoint is lost, and without the replay no earlier one can go on")
    run.display.say(f"Resuming from {run.now()}")
    if not trainer.restore_envs(state["trainer"], check_stop):
        warn(
            "the env has changed, or is not deterministic given its seed: "
            "new episodes begin, and the run is inexact"
        )
        manifest.exact = False


def _require_one_run(run: Run, then: Manifest) -> None:
    """Files that are each intact may still have been copied together from different runs."""
    old, new = plain(then.config), plain(run.manifest.config)
    if differing := [key for key in old.keys() - FREE_SETTINGS if old[key] != new[key]]:
        raise InputError(
            f"{run.folder.manifest} and the newest file in {run.folder.checkpoints} are of different runs: "
            f"they differ in {', '.join(sorted(differing))}. Move away the one that does not belong"
        )
