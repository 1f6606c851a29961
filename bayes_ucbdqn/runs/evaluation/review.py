"""Evaluates a stored run or an agent. It only reads, so the run may still be training."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.source import find_evaluation_env
from bayes_ucbdqn.runs.agent import TrainedAgent
from bayes_ucbdqn.runs.config.plan import CODE_SETTINGS
from bayes_ucbdqn.runs.evaluation.episodes import evaluate
from bayes_ucbdqn.runs.evaluation.scores import EvaluationResult
from bayes_ucbdqn.runs.evaluation.video import open_video
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import choose_threads, torch_threads
from bayes_ucbdqn.runs.seeds import stream
from bayes_ucbdqn.runs.store.model import agent_from, find_model, model_content, read_model
from bayes_ucbdqn.runs.torch_state import torch_configured


def evaluate_run(
    run: Path | TrainedAgent, given: Mapping[str, Any], video: Path | None = None
) -> EvaluationResult:
    """Without other settings, this plays the same episodes as the run's final evaluation."""
    if "eval_episodes" in given:  # there is only one evaluation, so either name can mean it
        given = {"final_eval_episodes": given["eval_episodes"], **given}
    if isinstance(run, TrainedAgent):
        path, model = run.folder, model_content(run.network, run._plan.config, run.frames)
        remembered = {key: value for key, value in run._code.items() if value is not None}
        given = {"device": str(run.network.device), **remembered, **given}
    else:
        path = find_model(run)
        model = read_model(path)
    stored, needed = model["config"], [*CODE_SETTINGS, "wrappers"]
    if not given.get("env") and not given.get("eval_env"):
        needed.insert(0, "eval_env" if given.get("eval_env", stored["eval_env"]) else "env")
        if not stored[needed[0]]:
            raise InputError("the run learnt without an env, so name one: --env ENV, or env=... in Python")
    agent, plan = agent_from(model, path, given, needed)
    config, network = plan.config, agent.network
    env, threads = find_evaluation_env(given, stored), choose_threads(config, network.spec)
    if given.get("env") and env.name != stored["env"]:  # the run has had its own env's notes
        for note in env.probe(config, network.spec, several=False)[1]:
            warn(note)
    with ExitStack() as cleanup:
        cleanup.enter_context(
            torch_configured(network.device, torch_threads(config), config.precision, config.deterministic)
        )
        result = evaluate(
            network,
            plan,
            env,
            stream(config.seed, "evaluation", agent.frames),
            episodes=config.final_eval_episodes,
            threads=threads,
            video=cleanup.enter_context(closing(open_video(video))) if video else None,
        )
    return EvaluationResult(env.name, agent.frames, result.returns, **result.summary())
