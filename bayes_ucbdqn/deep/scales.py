"""Measures how large rewards and returns are, so that learning does not depend on their unit."""

import math
from typing import Any

import numpy as np

PEAK_RATIO = 4  # no return so far exceeds the value scale by more than this factor


def largest(values: np.ndarray) -> float:
    """`values.max()`, which takes several times as long for a small array."""
    return float(values.item(values.argmax()))


class RewardScales:
    """Both scales are proportional to the rewards."""

    def __init__(self, envs: int) -> None:
        # For each env, the discounted sum of its past rewards. It is about as large as a value.
        self._sums = np.zeros(envs)
        self._steps = 0
        self._squares = self._largest_sum = self._largest_reward = 0.0

    @property
    def has_seen_a_reward(self) -> bool:
        return self._largest_reward > 0

    @property
    def reward(self) -> float:
        """The size of the largest reward, or 1 while all have been 0."""
        return self._largest_reward or 1.0

    @property
    def value(self) -> float:
        """The root mean square of those sums. Where rewards are rare, a quarter of the largest is more."""
        if not self.has_seen_a_reward:
            return self.reward / PEAK_RATIO
        return max(math.sqrt(self._squares / self._steps), self._largest_sum / PEAK_RATIO)

    def observe(self, rewards: np.ndarray, discounts: np.ndarray) -> None:
        """T steps of E envs, (T, E) each."""
        sums = rewards.astype(float)
        sums[0] += self._sums
        carried, span = discounts[:-1], 1
        while span < len(sums):  # a scan: each pass doubles the number of steps that a sum covers
            sums[span:] += carried * sums[:-span]
            carried, span = carried[span:] * carried[:-span], 2 * span
        self._sums = sums[-1] * discounts[-1]
        self._steps += sums.size
        self._squares += np.vdot(sums, sums).item()
        self._largest_sum = max(self._largest_sum, largest(np.abs(sums)))
        self._largest_reward = max(self._largest_reward, largest(np.abs(rewards)))

    def raise_to(self, *, reward: float, value: float) -> None:
        """Takes over what an earlier run has seen of the same rewards."""
        self._largest_reward = max(self._largest_reward, reward)
        self._largest_sum = max(self._largest_sum, PEAK_RATIO * value)

    def state_dict(self) -> dict[str, Any]:
        numbers = [self._steps, self._squares, self._largest_sum, self._largest_reward]
        return {"sums": self._sums, "numbers": numbers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums = np.array(state["sums"].tolist())
        self._steps, self._squares, self._largest_sum, self._largest_reward = state["numbers"]
