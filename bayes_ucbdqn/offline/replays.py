"""The replay buffer that an online run has saved, read as a dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.settings import validate
from bayes_ucbdqn.deep.replay import FIRST, PSEUDO
from bayes_ucbdqn.deep.trainer import Trainer
from bayes_ucbdqn.envs.observations import require_fit
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline.dataset import Steps
from bayes_ucbdqn.runs.config.plan import plan_with_code
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import claim_resources
from bayes_ucbdqn.runs.seeds import keeping_torch_generators
from bayes_ucbdqn.runs.store.checkpoints import Checkpoints
from bayes_ucbdqn.runs.store.folder import Manifest, RunFolder
from bayes_ucbdqn.runs.trainers import new_trainer

_PIECE_BYTES = 2**22
_CUT_OFF = -1  # in place of an episode's number: its first steps have been overwritten


class ReplayDataset:
    """Its episodes one after another, without pseudo-transitions."""

    def __init__(self, folder: RunFolder, manifest: Manifest, code: Mapping[str, Any]) -> None:
        """`code` names the run's agent and torso, if they are the user's own."""
        self.name = name = str(folder.path)
        if manifest.replay_dropped or not manifest.frames:
            raise InputError(f"{name} has kept no replay buffer, so name other data")
        config = validate(Config, manifest.config | {"device": "cpu", "replay_device": "cpu"})
        plan, self._spec = plan_with_code(config, code), EnvSpec(**manifest.interface)
        with keeping_torch_generators():
            resources = claim_resources(plan, self._spec)
            trainer = new_trainer(Trainer, plan, self._spec, resources)
        state = Checkpoints(folder, manifest.checkpoints).load(trainer, warn=warn)
        replay = trainer.replay
        replay.load_state_dict(state["trainer"]["replay"])

        steps = replay.steps.rows[replay.slots()].numpy().view(replay.step_dtype).ravel()
        steps = steps[steps["previous step"] > PSEUDO]
        if not np.isin(steps["discounts"], np.array([0, config.discount], np.float32)).all():
            raise InputError(
                f"the replay buffer of {name} holds sums of several steps. Record data with `collect`"
            )
        episodes = _episode_numbers(steps)
        order = np.argsort(episodes, kind="stable")[np.sum(episodes == _CUT_OFF) :]
        if not len(order):
            raise InputError(f"the replay buffer of {name} no longer holds the start of any episode")
        self._steps, self._is_last = steps[order], np.diff(episodes[order], append=_CUT_OFF) != 0
        self._observations = replay.observations
        self.steps = len(order)
        if config.clip_rewards:
            warn(f"{name} stored its rewards clipped to ±1, so values are sums of clipped rewards")

    def describe(self, settings: EnvSettings) -> EnvSpec:
        return self._spec

    def read(self, spec: EnvSpec) -> Iterator[Steps]:
        require_fit(spec.model_copy(update={"masked": False}), self._spec)
        length = max(1, _PIECE_BYTES // spec.observation_bytes)
        for start in range(0, self.steps, length):
            steps, is_last = (each[start : start + length] for each in (self._steps, self._is_last))
            at, reached = steps["states"][:, -1], steps["next_states"][:, -1]
            terminated = reached == self._observations.blank
            yield Steps(
                observations=self._packed(at, spec),
                next_observations=self._packed(np.where(terminated, at, reached), spec),
                actions=steps["actions"].astype(np.int64),
                rewards=steps["rewards"].astype(float),
                terminated=terminated,
                truncated=is_last & ~terminated,
                life_lost=(steps["discounts"] == 0) & ~terminated,
            )

    def _packed(self, indices: np.ndarray, spec: EnvSpec) -> np.ndarray:
        """With or without a mask at the end, as `spec` has it. One that was not stored allows all."""
        rows = self._observations.rows.numpy()[indices, : spec.observation_bytes]
        return np.pad(rows, ((0, 0), (0, spec.observation_bytes - rows.shape[1])))


def _episode_numbers(steps: np.ndarray) -> np.ndarray:
    """A step goes on with the episode that has reached its observation."""
    numbers, waiting = np.empty(len(steps), np.int64), dict[int, int]()
    columns = steps["states"][:, -1], steps["next_states"][:, -1], steps["previous step"]
    for index, (at, reached, previous) in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        numbers[index] = waiting[reached] = waiting.pop(at, index if previous == FIRST else _CUT_OFF)
    return numbers
