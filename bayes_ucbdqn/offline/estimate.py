"""`estimate_value`: what a policy is worth, with an interval, from logged data alone."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.plugins import is_reference
from bayes_ucbdqn.common.settings import validate
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline.dataset import Dataset, survey
from bayes_ucbdqn.offline.evaluation import PolicyEvaluation, evaluation_plan
from bayes_ucbdqn.offline.policies import Policy, policy_actions
from bayes_ucbdqn.offline.replays import ReplayDataset
from bayes_ucbdqn.offline.sources import Data, open_dataset
from bayes_ucbdqn.offline.task import dataset_of_a_run
from bayes_ucbdqn.offline.trainer import OfflineTrainer, step_numbers
from bayes_ucbdqn.runs.agent import TrainedAgent
from bayes_ucbdqn.runs.config.plan import CODE_SETTINGS, Plan
from bayes_ucbdqn.runs.launch import StrPath
from bayes_ucbdqn.runs.progress import Display, warn
from bayes_ucbdqn.runs.resources import Resources, claim_resources, naming_a_lack_of_memory
from bayes_ucbdqn.runs.seeds import TORCH_GENERATORS, keeping_torch_generators, stream
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.runs.store.model import load_model
from bayes_ucbdqn.runs.torch_state import torch_configured, torch_defaults
from bayes_ucbdqn.runs.trainers import new_trainer

_MOST_UNCOVERED = 0.02


@dataclass(frozen=True)
class ValueEstimate:
    """A policy's expected discounted return from a dataset's first states."""

    mean: float
    interval: tuple[float, float]
    """(low, high): it holds the true value with a chance of about `level`."""
    level: float
    discount: float
    uncovered: float
    """The discounted chance that the policy takes an action where the dataset has nothing like it."""
    _members: TrainedAgent = field(repr=False, compare=False)

    @property
    def covered(self) -> bool:
        """Whether the dataset shows what the policy does. If not, the estimate is a guess."""
        return self.uncovered <= _MOST_UNCOVERED

    def q_values(self, observations: Any) -> np.ndarray:
        """(batch, members, actions): the return if the policy takes over after that action.

        Each member is one draw from the Bayesian bootstrap's posterior.
        """
        return self._members.q_values_batch(observations)

    def __str__(self) -> str:
        low, high = self.interval
        # Two digits of the interval's width, and none that float32 does not hold.
        digits = max(0, 1 - math.floor(math.log10(max(high - low, 1e-4 * abs(self.mean)) or 1)))
        mean, lowest, highest = (f"{each:z,.{digits}f}" for each in (self.mean, low, high))
        text = (
            f"{mean} ({100 * self.level:g}% interval {lowest} to {highest}), with discount {self.discount:g}"
        )
        return text if self.covered else f"{text}. The data does not cover this policy"


@torch_defaults()
def estimate_value(
    policy: Policy | StrPath,
    data: Data,
    level: float = 0.9,
    discount: float = 0.99,
    *,
    updates: int | str | None = None,
    progress: bool = True,
    **settings: Any,
) -> ValueEstimate:
    """Estimates a policy's discounted return from the first states of a dataset, without an env.

    `policy` is an agent, a run's path, or a function from a batch of observations to their actions.
    `data` is whatever `train_offline` takes, or a run's path: then it is that run's replay buffer, or its
    dataset. `updates` by default follows the dataset's size. Keyword arguments are settings of the
    estimator, such as `seed`, `device` or `heads`. `agent` and `torso` name a run's own code, as in `load`.
    """
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(f"level lies between 0 and 1, as 0.9 does. It cannot be {level!r}")
    code = {key: settings.pop(key) for key in CODE_SETTINGS if key in settings}
    if isinstance(policy, str | PathLike):
        policy = load_model(Path(policy), code | {"device": settings.get("device", "auto")})[0]
    if isinstance(policy, TrainedAgent):
        config, code = policy._plan.config, {**policy._code, **code}
        torso = code["torso"] if is_reference(config.torso) and "torso" in code else config.torso
        settings = {"torso": torso, **settings, "frame_stack": config.frame_stack}
        dataset, spec = _open(data, code), policy.network.spec
        if config.recurrent:
            warn(
                "the agent has a memory, but the estimator has none. If the env hides its state, it is biased"
            )
    elif callable(policy):
        reading = validate(
            EnvSettings, {key: settings[key] for key in settings.keys() & EnvSettings.model_fields}
        )
        dataset = _open(data, code)
        spec = dataset.describe(reading)
    else:
        raise InputError(f"a policy is an agent, a run's path or a function, not a {type(policy).__name__}")

    settings |= {"discount": discount} | ({} if updates is None else {"frames": updates})
    plan, resources, trainer = _filled(dataset, spec, settings)
    with torch_configured(resources.device, resources.torch_threads, "float32"), naming_a_lack_of_memory():
        actions = policy_actions(policy, trainer)
        if actions.max() >= spec.actions:  # the dataset did not know of them
            spec = spec.model_copy(update={"actions": actions.max().item() + 1})
            plan, resources, trainer = _filled(dataset, spec, settings)
        _warn_if_shuffled(dataset, trainer)
        evaluation = PolicyEvaluation(trainer, actions, stream(plan.config.seed, "sampling"))
        with closing(Display(not progress, "updates")) as display:
            display.start(0, plan.config.frames)
            while trainer.frames < plan.config.frames:
                trainer.step()
                display.show(trainer.frames)
        mean, interval, uncovered = evaluation.finish(level)
    members = TrainedAgent(trainer.network, plan, trainer.frames, Path(), {})
    estimate = ValueEstimate(mean, interval, level, plan.config.discount, uncovered, members)
    if not estimate.covered:
        warn(
            f"the data does not cover this policy: with a discounted chance of {uncovered:.0%}, it takes an "
            "action where the data has nothing like it. What follows is a guess, and the interval is widened"
        )
    return estimate


def _open(data: Data, code: Mapping[str, Any]) -> Dataset:
    if not (isinstance(data, str | PathLike) and (folder := RunFolder(Path(data))).manifest.is_file()):
        return open_dataset(data)
    manifest = folder.read_manifest()
    if manifest.config["data"]:
        return dataset_of_a_run(manifest)
    own = {key: code[key] for key in CODE_SETTINGS if key in code and is_reference(manifest.config[key])}
    return ReplayDataset(folder, manifest, own)


def _filled(
    dataset: Dataset, spec: EnvSpec, given: Mapping[str, Any]
) -> tuple[Plan, Resources, OfflineTrainer]:
    spec = spec.model_copy(update={"masked": True})
    room = dataset.steps + survey(dataset, spec, lambda: None).episodes + 2
    plan = evaluation_plan(spec, dataset.steps, {**given, "replay_steps": room})
    resources = claim_resources(plan, spec)
    with TORCH_GENERATORS, keeping_torch_generators(), naming_a_lack_of_memory():
        trainer = new_trainer(OfflineTrainer, plan, spec, resources)
    trainer.fill(dataset.read(spec), lambda: None)
    return plan, resources, trainer


def _warn_if_shuffled(dataset: Dataset, trainer: OfflineTrainer) -> None:
    steps = trainer.stored_steps()
    goes_on = steps["discounts"][:-1] > 0
    if np.sum(goes_on & (step_numbers(steps)[1:] == 0)) > goes_on.sum() / 2:
        warn(
            f"most steps of {dataset.name} are not followed by the next of their episode, so each "
            "counts as a first state. For the value of whole episodes, keep their steps in order"
        )
