"""The Python interface: `train`, `evaluate`, `load` and `make_env`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium

from bayes_ucbdqn.common.settings import given_settings
from bayes_ucbdqn.deep.agents import Agent
from bayes_ucbdqn.envs.source import EnvLike, find_env
from bayes_ucbdqn.runs.agent import TrainedAgent
from bayes_ucbdqn.runs.callbacks import Callback
from bayes_ucbdqn.runs.config.plan import new_plan
from bayes_ucbdqn.runs.evaluation.review import evaluate_run
from bayes_ucbdqn.runs.evaluation.scores import EvaluationResult
from bayes_ucbdqn.runs.launch import StrPath, launch, trained_agent
from bayes_ucbdqn.runs.signals import StopSignals
from bayes_ucbdqn.runs.store.model import load_model
from bayes_ucbdqn.runs.task import OnlineTask


def train(
    env: EnvLike,
    agent: str | Agent | None = None,
    *,
    preset: str | None = None,
    config: StrPath | None = None,
    frames: int | str | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    device: str | None = None,
    progress: bool = True,
    callback: Callback | Sequence[Callback] | None = None,
    init_from: StrPath | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> TrainedAgent:
    """Trains an agent, or resumes the run in `out`, and returns the result.

    `env` is a name as on the command line, a function that returns a new env, or one env. `config` is a
    TOML file; it overrides the preset, and keyword arguments, which may be any setting, override it.
    `callback` is told of the start, of every episode, log and evaluation, and of the end.
    `init_from` is a run or a model file whose weights a new run starts from. `overwrite` replaces the run
    in `out`. On SIGINT, SIGTERM, SIGHUP or SIGUSR2 the run is saved and `SystemExit` is raised.
    """
    given = given_settings(
        config, settings, agent=agent, preset=preset, frames=frames, seed=seed, device=device
    )
    with StopSignals() as signals:
        task = OnlineTask(find_env(env))
        folder = launch(task, given, out, signals, not progress, callback, init_from, overwrite)
    return trained_agent(task, given, folder)


def evaluate(
    run: TrainedAgent | StrPath,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    env: EnvLike | None = None,
    video: StrPath | None = None,
    **settings: Any,
) -> EvaluationResult:
    """Plays whole episodes with an agent, a run's latest weights or a model file.

    By default they are the episodes of the run's final evaluation. `video` records the first, as .mp4 or
    .gif. Keyword arguments override settings, such as `eval_epsilon` or `env_kwargs`.
    """
    given = given_settings(None, settings, final_eval_episodes=episodes, seed=seed, env=env)
    agent = run if isinstance(run, TrainedAgent) else Path(run)
    return evaluate_run(agent, given, None if video is None else Path(video))


def load(run: StrPath, **settings: Any) -> TrainedAgent:
    """The agent in a run folder, or in one of its model files.

    Keyword arguments override settings, such as `device` or `eval_policy`. A run that used your own
    `agent` or `torso` needs it passed again, because loading never imports code.
    """
    return load_model(Path(run), settings)[0]


def make_env(env: EnvLike, *, render_mode: str | None = None, **settings: Any) -> gymnasium.Env:
    """One Gymnasium env with the observations that an agent trained on `env` expects.

    Keyword arguments are settings, such as `preset`, `env_kwargs` or `sticky_actions`.
    """
    source = find_env(env).for_run(settings)
    return source.single(new_plan(source, settings).config, render_mode)
