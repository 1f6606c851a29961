"""The hook that evaluates, and keeps the models that were evaluated."""

import math

from bayes_ucbdqn.envs.source import EnvSource
from bayes_ucbdqn.runs.evaluation.episodes import evaluate
from bayes_ucbdqn.runs.evaluation.scores import describe_score
from bayes_ucbdqn.runs.loop.run import Hook, Run
from bayes_ucbdqn.runs.seeds import stream
from bayes_ucbdqn.runs.store.model import save_model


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
        score = describe_score(episodes, row["mean_return"], row["human_normalized"])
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
