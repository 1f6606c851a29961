from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bayes_ucbdqn.cli.options import (
    Assignments,
    ConfigFile,
    Device,
    InitFrom,
    Overwrite,
    Seed,
    lasting_imports,
)
from bayes_ucbdqn.runs.signals import StopSignals

_ENV = "An Atari game (pong), a Gymnasium id (CartPole-v1, module:Id), module:function or deep-sea-N."
_AGENT = (
    "bayes-ucbdqn (default), bootstrap-dqn, rlsvi-dqn, ucb-ensemble, rainbow, count-dqn, rnd-dqn, "
    "double-dqn, dqn or module:name."
)
_PRESET = (
    "For Atari: quick (default), explore, atari100k, standard or paper. "
    "Otherwise classic, minigrid or deep-sea, by the env."
)
_OUT = "The run folder. Default: runs/ENV/AGENT/seed-N."


def train(
    env: Annotated[str, Argument(metavar="ENV", help=_ENV)],
    agent: Annotated[str | None, Option(metavar="NAME", help=_AGENT)] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help=_PRESET)] = None,
    config: ConfigFile = None,
    frames: Annotated[str | None, Option(metavar="N", help="The run's length, like 200k or 10M.")] = None,
    seed: Seed = None,
    out: Annotated[Path | None, Option(metavar="DIR", help=_OUT)] = None,
    init_from: InitFrom = None,
    overwrite: Overwrite = False,
    device: Device = None,
    assignments: Assignments = None,
) -> None:
    """Train an agent. The same command again resumes the run."""
    with StopSignals() as signals:  # before the slow imports, so that an early signal ends cleanly too
        with lasting_imports():
            from bayes_ucbdqn.common.settings import given_settings, parse_assignments
            from bayes_ucbdqn.envs.source import find_env
            from bayes_ucbdqn.runs.launch import launch
            from bayes_ucbdqn.runs.outcome import describe_result
            from bayes_ucbdqn.runs.task import OnlineTask

        settings = parse_assignments(assignments or [])
        given = given_settings(
            config, settings, agent=agent, preset=preset, frames=frames, seed=seed, device=device
        )
        task = OnlineTask(find_env(env))
        folder = launch(task, given, out, signals, init_from=init_from, overwrite=overwrite)
        print(describe_result(folder, task.unit))
