"""The training loop: between two steps it logs, evaluates, calls the user's callbacks and saves."""

import math
import time
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import write_atomically
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.trainer import Trainer
from bayes_ucbdqn.envs.games import human_normalized
from bayes_ucbdqn.envs.source import EnvSource
from bayes_ucbdqn.envs.vector_env import EnvFailure, StopRule
from bayes_ucbdqn.runs.callbacks import CallbackFailed, Callbacks
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.evaluation.background import BackgroundEvaluation, can_be_in_the_background
from bayes_ucbdqn.runs.evaluation.episodes import evaluate
from bayes_ucbdqn.runs.evaluation.scores import describe_score
from bayes_ucbdqn.runs.logs import Logs, metric_column
from bayes_ucbdqn.runs.progress import Display, warn
from bayes_ucbdqn.runs.seeds import stream
from bayes_ucbdqn.runs.signals import Stopped, StopSignals
from bayes_ucbdqn.runs.store.checkpoints import Checkpoints
from bayes_ucbdqn.runs.store.folder import Manifest, RunFolder, conflicts
from bayes_ucbdqn.runs.store.model import load_model, model_bytes, save_model
from bayes_ucbdqn.runs.store.tensor_files import tensors

_TOLERATED_SECONDS = 5  # after a longer evaluation, the next are worth starting a process for


@dataclass
class Run:
    """Steps a trainer to the end of a run. Its own state is mostly read back from the logs."""

    trainer: Trainer
    plan: Plan
    folder: RunFolder
    manifest: Manifest
    checkpoints: Checkpoints
    logs: Logs
    display: Display
    signals: StopSignals
    callbacks: Callbacks
    evaluation_env: EnvSource | None
    stop_rule: StopRule | None
    threads: int
    _background: BackgroundEvaluation | None = None  # the one evaluation that may be under way
    _evaluations_stall: bool = False

    def train(self) -> None:
        self.begin()
        try:
            while not self._is_at_the_end():
                self.advance()
            self._between_steps(is_last=True)
        except (Stopped, CallbackFailed, EnvFailure):  # each leaves the trainer's state whole
            self._save()
            raise

    def advance(self) -> None:
        self._between_steps()
        if not self._is_at_the_end():  # a callback may have ended it
            self._step()

    def begin(self) -> None:
        """Sets the loop's own state to where the logs have got."""
        logs = self.logs
        self._logged_at, self._evaluated_at = logs.metrics.last_frames(), logs.evaluations.last_frames()
        if self._background:
            self._evaluated_at = self._background.frames
        self._unlogged = [  # the episodes since the last row of metrics
            (float(row["return"]), int(row["length"]))
            for row in logs.episodes.rows()
            if int(row["frames"]) > self._logged_at
        ]
        evaluations = logs.evaluations.rows() if self.folder.best_model.exists() else ()
        self._best_score = max((float(row["mean_return"]) for row in evaluations), default=-math.inf)
        if self.stop_rule:
            self.stop_rule.extend(row["success"] == "1" for row in logs.episodes.rows() if row["success"])
            self.manifest.decided = self.stop_rule.is_decided
        self._saved_at = time.monotonic() if self.checkpoints.names else -math.inf
        self._restart_stopwatch()
        self.display.start(self.trainer.frames, self.plan.config.frames)

    def _restart_stopwatch(self) -> None:
        self._stopwatch = time.monotonic(), self.trainer.frames

    def _step(self) -> None:
        for episode in self.trainer.step():
            success = None if episode.success is None else int(episode.success)
            row = {
                "return": episode.score,
                "length": episode.length,
                "truncated": int(episode.truncated),
                "success": success,
            }
            self.logs.episodes.add(self.trainer.frames, row)
            self._unlogged.append((episode.score, episode.length))
            self.display.add_score(episode.score)
            self.callbacks.queue("episode", row)
            if self.stop_rule and success is not None:
                self.stop_rule.extend([bool(success)])
                self.manifest.decided = self.stop_rule.is_decided

    def _between_steps(self, is_last: bool = False) -> None:
        config, frames = self.plan.config, self.trainer.frames

        def is_due(last: int, period: int) -> bool:
            return frames > last if is_last else period > 0 and frames // period > last // period

        if is_due(self._logged_at, config.log_period_frames):
            self._log()
        evaluates = self.evaluation_env and is_due(self._evaluated_at, config.eval_period_frames)
        if self._background and (evaluates or is_last or self._background.has_ended()):
            self._await_the_background(self._background)
        if evaluates:
            self._evaluate(is_last)
        if self.stop_rule and is_last:
            self.manifest.verdict = str(self.stop_rule)
            self.display.say(self.manifest.verdict)
        self.callbacks.call(frames, self._call_off)
        self.display.show(frames)
        if not is_last:
            self.signals.check()
        # Saving comes last, so that a checkpoint has all that happened at its frame.
        if is_last or time.monotonic() - self._saved_at >= config.checkpoint_period_seconds:
            self._save()

    def _log(self) -> None:
        trainer, (then, frames_then) = self.trainer, self._stopwatch
        row: dict[str, Any] = {metric_column(tag): float(value) for tag, value in trainer.metrics().items()}
        if not math.isfinite(row.get("loss", 0)):
            raise self._diverged(f"the loss is non-finite ({row['loss']})")
        row["frames_per_second"] = round((trainer.frames - frames_then) / (time.monotonic() - then), 1)
        if self._unlogged:
            row["return"], row["length"] = map(fmean, zip(*self._unlogged, strict=True))
            row["human_normalized"] = human_normalized(self.plan.config.env, row["return"])
        self.logs.add(self.logs.metrics, trainer.frames, row)
        self.write_checksums()
        self._logged_at, self._unlogged = trainer.frames, []
        self._restart_stopwatch()
        self.callbacks.queue("log", row)

    def _evaluate(self, is_last: bool) -> None:
        config, frames, network = self.plan.config, self.trainer.frames, self.trainer.network
        self._require_finite_weights()
        write_atomically(self.folder.model, model := model_bytes(network, config, frames))
        if is_last:
            self.trainer.close_envs()
            self.display.say("Playing the final evaluation")
        if self._evaluations_stall and not is_last:
            self._background = BackgroundEvaluation(model, frames, config, network.device)
        else:
            began = time.monotonic()
            row = self._play(network, frames, config.final_eval_episodes if is_last else config.eval_episodes)
            self._record_evaluation(row, frames, model)
            # A callback must get an evaluation while the agent still has those weights.
            could_move = self.threads > 1 and not self.callbacks and can_be_in_the_background(config)
            self._evaluations_stall = could_move and time.monotonic() - began > _TOLERATED_SECONDS
        self._evaluated_at = frames

    def _await_the_background(self, background: BackgroundEvaluation) -> None:
        if not (row := background.wait(self.signals.check)):  # here it either works, or says why not
            agent, _ = load_model(background.path, {"device": str(self.trainer.network.device)})
            row = self._play(agent.network, background.frames, self.plan.config.eval_episodes)
        self._record_evaluation(row, background.frames, background.model)
        self.close()

    def _play(self, network: QNetwork, frames: int, episodes: int) -> dict[str, Any]:
        assert self.evaluation_env
        row = evaluate(
            network,
            self.plan,
            self.evaluation_env,
            stream(self.plan.config.seed, "evaluation", frames),
            episodes=episodes,
            threads=self.threads,
            check_stop=self.signals.check,
        ).summary()
        self._restart_stopwatch()  # the speed leaves out evaluations
        return row

    def _record_evaluation(self, row: dict[str, Any], frames: int, model: bytes) -> None:
        folder, config, kept = self.folder, self.plan.config, []
        self.logs.add(self.logs.evaluations, frames, row)
        self.write_checksums()
        score = describe_score(row["episodes"], row["mean_return"], row["human_normalized"], row["cut"])
        self.display.say(f"Evaluation at {frames:,} {self.display.unit}: {score}")
        self.callbacks.queue("evaluation", row)
        if config.keep_models:
            folder.models.mkdir(exist_ok=True)
            kept.append(folder.models / f"{frames:012d}.pt")
        if config.keep_best and row["mean_return"] >= self._best_score:
            self._best_score = row["mean_return"]
            kept.append(folder.best_model)
        for path in kept:
            write_atomically(path, model)
            self._saved_at = -math.inf  # a run that resumed from an earlier checkpoint would write over it

    def _save(self) -> None:
        trainer, manifest = self.trainer, self.manifest
        self._require_finite_weights()
        manifest.logs = self.logs.checksums()
        state: dict[str, Any] = {
            "record": manifest.model_dump(),
            "trainer": trainer.state_dict(),
            "logs": self.logs.state_dict(),
        }
        if background := self._background:
            state["evaluating"] = np.frombuffer(background.model, np.uint8).copy(), background.frames
        self.checkpoints.save(state, {} if manifest.replay_dropped else trainer.rings, self.threads)
        manifest.frames, manifest.checkpoints = trainer.frames, self.checkpoints.names
        self.folder.write_manifest(manifest)
        self.checkpoints.prune()
        manifest.model = save_model(self.folder.model, trainer.network, self.plan.config, trainer.frames)
        self._saved_at = time.monotonic()

    def restore(self) -> None:
        """Goes back to the newest intact checkpoint. Writes nothing into the folder."""
        trainer, manifest, check_stop = self.trainer, self.manifest, self.signals.check
        try:
            state = self.checkpoints.load(trainer, check_stop, warn, with_replay=not manifest.replay_dropped)
            then = Manifest.model_validate(state["record"])
            self._require_same_run(then)
            trainer.load_state_dict(state["trainer"])
        except InputError:
            raise
        except (RuntimeError, ValueError, KeyError) as error:  # the checksums held, so the code differs
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"the checkpoint does not fit this agent or torso: {reason}") from error
        self.logs.load_state_dict(state["logs"])
        manifest.exact, manifest.decided, manifest.called_off = then.exact, then.decided, then.called_off
        if manifest.replay_dropped and not self._is_at_the_end():
            raise RunError("the final checkpoint is lost, and without the replay no earlier one can go on")
        self.display.say(f"Resuming from {self._now()}")
        if self._is_at_the_end() and then.evaluates_otherwise(self.plan.config.to_dict()):
            self.logs.evaluations.remove_row_at(trainer.frames)  # so the final evaluation is due again
        if not trainer.restore_envs(state["trainer"], check_stop):
            warn(
                "the env has changed, or is not deterministic given its seed: "
                "new episodes begin, and the run is inexact"
            )
            manifest.exact = False
        if "evaluating" in state:
            (model, frames), device = state["evaluating"], trainer.network.device
            self._background = BackgroundEvaluation(
                np.asarray(model).tobytes(), frames, self.plan.config, device
            )

    def close(self) -> None:
        if self._background:
            self._background.close()
            self._background = None

    def last_evaluation(self) -> dict[str, float | None]:
        """The newest row of `evaluations.csv`, or nothing."""
        *_, row = {}, *self.logs.evaluations.rows()
        return {
            key: float(cell) if cell else None for key, cell in row.items() if key not in ("frames", "time")
        }

    def write_checksums(self) -> None:
        """Puts the logs' checksums into `run.json`. Readers take only the rows that these cover."""
        self.manifest.logs = self.logs.checksums()
        self.folder.write_manifest(self.manifest, sync=False)

    def _is_at_the_end(self) -> bool:
        return self.manifest.has_reached_the_end(vars(self.plan.config), self.trainer.frames)

    def _call_off(self) -> None:
        self.manifest.called_off = self.plan.config.frames

    def _now(self) -> str:
        return f"{self.trainer.frames:,} {self.display.unit}"

    def _require_same_run(self, checkpointed: Manifest) -> None:
        """Files that are each intact may still have been copied together from different runs."""
        if differing := conflicts(checkpointed.config, self.manifest.config):
            raise InputError(
                f"{self.folder.manifest} and the newest file in {self.folder.checkpoints} are of different "
                f"runs: they differ in {', '.join(differing)}. Move away the one that does not belong"
            )

    def _require_finite_weights(self) -> None:
        if not all(each.isfinite().all() for each in tensors(self.trainer.learner.state_dict())):
            raise self._diverged("the weights are non-finite (NaN or infinite)")

    def _diverged(self, what: str) -> RunError:
        return RunError(
            f"training diverged: {what} at {self._now()}. Start a new run with a lower learning_rate"
        )
