"""The trained agent that `train` and `load` return."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.settings import merge, nested
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.views import best_actions, per_head, require_defined
from bayes_ucbdqn.runs.config.plan import CODE_SETTINGS, Plan
from bayes_ucbdqn.runs.evaluation.episodes import evaluation_view
from bayes_ucbdqn.runs.torch_state import torch_defaults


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
        """(heads, actions): a sample from the posterior over this observation's Q-values."""
        return self._q(self._pack(observation)[None])[0].cpu().numpy()

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The greedy action, as the env takes it. `mask` is 1 where an action is legal.

        A policy that keeps the heads apart follows the first.
        """
        return self.network.spec.env_action(self._best([observation], [mask])[0])

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        """An action for each observation, from a list of them or a batch as a vector env gives it."""
        spec = self.network.spec
        observations = _one_by_one(observations, spec)
        masks = [None] * len(observations) if masks is None else masks
        if not observations or len(masks) != len(observations):
            raise InputError(f"a batch of {len(observations)} observation(s) came with {len(masks)} mask(s)")
        return spec.env_action(self._best(observations, masks))

    def export(self, path: str | PathLike[str]) -> None:
        """Writes the policy as an `.onnx` or `.pt2` file that runs without this package."""
        from bayes_ucbdqn.runs.export import export

        export(self.network, self._plan, Path(path))

    @torch_defaults()
    def _best(self, observations: Sequence[Any], masks: Sequence[Any]) -> np.ndarray:
        spec, view = self.network.spec, evaluation_view(self._plan)
        stacks = np.stack([self._pack(observation) for observation in observations])
        illegal = spec.illegal_in(stacks[:, -1]).copy()
        for index, mask in enumerate(masks):
            if mask is not None:
                with _as_bad_input():
                    illegal[index] = spec.illegal(mask)
            elif spec.masked and not spec.mask_in_observation:
                raise InputError(
                    "the agent learnt with action masks, so pass the current one, "
                    'as in act(observation, info["action_mask"])'
                )
        if illegal.all(axis=1).any():
            raise InputError("an action mask allows no action")
        q = self._q(stacks)
        ruled_out = torch.from_numpy(illegal).to(q.device) if illegal.any() else None
        require_defined(view, q, per_head(view, q, self._plan.config))
        return best_actions(view, q, ruled_out, self._plan.config)[:, 0].cpu().numpy()

    def _pack(self, observation: Any) -> np.ndarray:
        with _as_bad_input():
            stack, expected = self.network.spec.pack(observation), self._plan.config.frame_stack
        if len(stack) != expected:
            raise InputError(
                f"expected {expected} stacked observation(s), as make_env gives, not {len(stack)}. "
                "For a batch, there is act_batch"
            )
        return stack

    @torch_defaults()
    @torch.no_grad()
    def _q(self, stacks: np.ndarray) -> Tensor:
        return self.network(self.network.unpack(torch.from_numpy(stacks).to(self.network.device)))


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def _one_by_one(batch: Any, spec: EnvSpec) -> list[Any]:
    """The observations of a batch. A vector env batches a Dict or a Tuple entry by entry."""
    paths: list[Any] = [component.path for component in spec.components]
    if not paths[0] or not isinstance(batch, Mapping if isinstance(paths[0][0], str) else tuple):
        return list(batch)
    paths += [(spec.mask_key,)] if spec.mask_in_observation and spec.mask_key in batch else []
    entries = [reduce(getitem, path, batch) for path in paths]
    return [merge(*map(nested, paths, values)) for values in zip(*entries, strict=True)]
