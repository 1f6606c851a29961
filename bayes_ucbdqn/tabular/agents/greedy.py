"""The baselines that do not explore on purpose."""

import numpy as np
from pydantic import Field

from bayes_ucbdqn.tabular.agents.base import Agent, BonusAgent


class LSVI(BonusAgent):
    """Q = r + P̂V, the least-squares fit of the observed targets."""

    def bonus(self) -> float:
        return 0.0


class EpsilonGreedy(LSVI):
    """LSVI, with a uniform action at a share ε of the steps."""

    class Settings(Agent.Settings):
        epsilon: float = Field(0.1, ge=0, le=1)

    settings: Settings

    def plan(self) -> np.ndarray:
        epsilon = self.settings.epsilon
        return (1 - epsilon) * super().plan() + epsilon / self.problem.actions
