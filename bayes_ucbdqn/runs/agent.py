"""The trained agent that `train` and `load` return."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.runs.config.plan import CODE_SETTINGS, Plan
from bayes_ucbdqn.runs.player import Player


def own_code(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that may name the user's code. An agent remembers them, for `evaluate`."""
    code = {key: given[key] for key in (*CODE_SETTINGS, "wrappers") if key in given}
    env = given.get("eval_env") or given.get("env")
    return code | {"env": env} if env else code


class TrainedAgent:
    """A run's network with its evaluation policy."""

    def __init__(
        self, network: QNetwork, plan: Plan, frames: int, folder: Path, code: Mapping[str, Any]
    ) -> None:
        self.network = network
        self.frames = frames
        self.folder = folder
        self._plan = plan
        self._code = code

    def __repr__(self) -> str:
        return f"<{self._plan.config.agent} after {self.frames:,} frames, from {self.folder}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_code": {}}  # an env or a lambda need not be picklable

    def q_values(self, observation: Any) -> np.ndarray:
        """(heads, actions). The heads' spread steers exploration, and is too narrow for error bars."""
        return self.q_values_batch([observation])[0]

    def q_values_batch(self, observations: Any) -> np.ndarray:
        """(batch, heads, actions), for a list of observations or a batch as a vector env gives it."""
        return self._stateless()._values(observations)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The greedy action, as the env takes it. `mask` is 1 where an action is legal.

        A policy that keeps the heads apart follows the first.
        """
        return self._stateless().start(observation, mask)

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        """An action for each observation, from a list of them or a batch as a vector env gives it."""
        return self._stateless().act_batch(observations, 0, starts=True, masks=masks)

    def player(self) -> Player:
        """A new player of whole episodes. A recurrent agent needs one, to carry its memory."""
        return Player(self.network, self._plan)

    def export(self, path: str | PathLike[str]) -> None:
        """Writes the policy as an `.onnx` or `.pt2` file that runs without this package."""
        from bayes_ucbdqn.runs.export import export

        export(self.network, self._plan, Path(path))

    def _stateless(self) -> Player:
        if self._plan.config.recurrent:
            raise InputError(
                "a recurrent agent needs the episode so far. Take player = agent.player(), "
                "then call player.start(observation) and after each step player.act(observation, reward)"
            )
        return self.player()
