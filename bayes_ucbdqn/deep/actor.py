"""Chooses actions: the best by a view of the heads, such as their quantile, or with ε a random one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.deep.devices import upload
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.noise import GREEDY, epsilon_greedy
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.deep.views import View, legal_scores, require_defined


class Actor:
    """Acts for E envs. Each follows one head per episode, which matters if the view keeps heads apart."""

    def __init__(
        self,
        network: QNetwork,
        view: View,
        settings: AgentSettings,
        rng: np.random.Generator,
        *,
        envs: int,
        noise: Callable[[float, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._network = network
        self._view = view
        self._settings = settings
        self._rng = rng
        self._noise = noise or partial(epsilon_greedy, rng)
        self._device = network.device
        self.heads = rng.integers(settings.heads, size=envs)

    @torch.no_grad()
    def greedy(self, stacks: Tensor) -> tuple[Tensor, ...]:
        """Q-values, then the best score and its action for each env and head: (N, B or 1) each."""
        q = self._network(self._network.unpack(stacks))
        return q, *legal_scores(self._view, q, self._network.illegal(stacks), self._settings).max(dim=2)

    def act(self, stacks: np.ndarray, epsilon: float, envs: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Actions for `envs`, given everyone's `stacks` (E, k, observation_bytes)."""
        heads, stacks = self.heads[envs], stacks[envs]
        actions = self._noise(epsilon, self._network.spec.illegal_in(stacks[:, -1]))
        greedy = actions == GREEDY
        if not greedy.any():
            return actions
        q, scores, best = self.greedy(upload(torch.from_numpy(stacks), self._device))
        require_defined(self._view, q, scores)
        best_per_head = best.cpu().numpy()
        return np.where(greedy, best_per_head[np.arange(len(heads)), heads % best.shape[1]], actions)

    def begin_episodes(self, envs: np.ndarray) -> None:
        self.heads[envs] = self._rng.integers(self._settings.heads, size=len(self.heads[envs]))

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "heads": self.heads}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self.heads[:] = np.asarray(state["heads"])
