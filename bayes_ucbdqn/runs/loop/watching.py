"""The hooks that watch training: the logs, the progress display and the env's stop rule."""

import math
import time
from statistics import fmean
from typing import Any

from bayes_ucbdqn.envs.games import human_normalized
from bayes_ucbdqn.envs.vector_env import StopRule
from bayes_ucbdqn.runs.logs.tables import metric_column
from bayes_ucbdqn.runs.loop.run import Hook, Kind, Run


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
