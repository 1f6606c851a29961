"""The Python interface: `train_offline`."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.settings import given_settings
from bayes_ucbdqn.deep.agents import Agent
from bayes_ucbdqn.envs.source import EnvLike
from bayes_ucbdqn.offline.sources import Data
from bayes_ucbdqn.offline.task import OfflineTask
from bayes_ucbdqn.runs.agent import TrainedAgent
from bayes_ucbdqn.runs.callbacks import Callback
from bayes_ucbdqn.runs.launch import StrPath, launch, trained_agent
from bayes_ucbdqn.runs.signals import StopSignals


def train_offline(
    data: Data,
    agent: str | Agent | None = None,
    *,
    updates: int | str | None = None,
    env: EnvLike | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    device: str | None = None,
    progress: bool = True,
    callback: Callback | Sequence[Callback] | None = None,
    init_from: StrPath | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> TrainedAgent:
    """Trains an agent on a dataset, or resumes the run in `out`, and returns the result.

    `data` is a Minari dataset or its id or folder, an `.npz` or HDF5 file, a replay buffer of
    Stable-Baselines3, or a dict of arrays: `observations`, `actions`, `rewards`, `terminations`, and maybe
    `next_observations`, `truncations` and `action_masks`. D4RL's and Stable-Baselines3's names work too.
    `env` is only for evaluations, and a run without it has none. The rest is as in `train`, except that
    wherever a setting or a result speaks of frames, it counts updates.
    """
    if out is None and not isinstance(data, str | PathLike):
        raise InputError("data in memory has no name for a folder, so pass `out`")
    given = given_settings(
        config, settings, agent=agent, preset=preset, frames=updates, seed=seed, device=device
    )
    with StopSignals() as signals:
        task = OfflineTask(data, env, signals.check)
        folder = launch(task, given, out, signals, not progress, callback, init_from, overwrite)
    return trained_agent(task, given, folder)
