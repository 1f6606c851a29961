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
        self._recent: deque[Tensor] = deque(maxlen=_MOST_UPDATES)

    @staticmethod
    def table(loss: Tensor, q: Tensor, pseudo: Tensor, rewards: Tensor) -> Tensor:
        """One update's results. loss: (); q: (N, B); pseudo: (N, 1); rewards: (N, B or 1)."""
        return torch.cat([loss.expand_as(pseudo), pseudo, q, rewards], dim=1)

    def add(self, tables: Tensor) -> None:
        """A stack of tables, which the caller may then overwrite."""
        self._recent.append(tables.clone())

    def summary(self) -> dict[str, float]:
        """Means over the latest updates since the last summary."""
        if not self._recent:
            return {}
        rows = torch.cat(list(self._recent))[-_MOST_UPDATES:].flatten(0, 1).cpu()
        self._recent.clear()
        losses, pseudo = rows[:, 0], rows[:, 1] > 0
        q, rewards = rows[:, 2:].tensor_split([self._settings.heads], dim=1)
        mean = q.mean(dim=1)
        values = {
            "learn/loss": losses,
            "learn/q_mean": mean,
            "learn/q_max": q.max(),
            "explore/head_spread": q.std(dim=1, correction=0),
            "explore/optimism": quantile(q, self._settings) - mean,
            "explore/pseudo_share": pseudo,
            "explore/pseudo_below_q": (rewards.mean(dim=1) < mean)[pseudo],
        }
        return {name: each.float().mean().item() for name, each in values.items() if each.numel()}
