"""What recent updates say about learning."""

from collections import deque

import torch
from torch import Tensor

from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.deep.views import quantile

_MOST_UPDATES = 256


class Diagnostics:
    """Holds the updates' results on their device, so that only `summary` waits for it."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._recent: deque[tuple[Tensor, ...]] = deque(maxlen=_MOST_UPDATES)

    def add(self, loss: Tensor, q: Tensor, pseudo: Tensor, rewards: Tensor) -> None:
        """loss: (); q: (N, B), of the batch's actions; pseudo: (N, 1); rewards: (N, B or 1)."""
        self._recent.append((loss.clone(), q.clone(), pseudo.clone(), rewards.clone()))

    def summary(self) -> dict[str, float]:
        """Means over the latest updates since the last summary."""
        if not self._recent:
            return {}
        losses, qs, flags, rewards = (torch.stack(each).cpu() for each in zip(*self._recent, strict=True))
        self._recent.clear()
        q, pseudo = qs.flatten(0, 1), flags.flatten() > 0
        mean = q.mean(dim=1)
        values = {
            "learn/loss": losses,
            "learn/q_mean": mean,
            "learn/q_max": q.max(),
            "explore/head_spread": q.std(dim=1, correction=0),
            "explore/optimism": quantile(q, self._settings) - mean,
            "explore/pseudo_share": pseudo,
            "explore/pseudo_below_q": (rewards.mean(dim=2).flatten() < mean)[pseudo],
        }
        return {name: each.float().mean().item() for name, each in values.items() if each.numel()}
