"""What an agent is: it plans a policy before each episode, and observes the episode afterwards."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from bayes_ucbdqn.common.settings import validate
from bayes_ucbdqn.tabular.model.counts import Counts, Transitions
from bayes_ucbdqn.tabular.model.mdp import MDP
from bayes_ucbdqn.tabular.model.planning import backward_induction, greedy, plan_empirical


@dataclass(frozen=True)
class Problem:
    """All that an agent is told about its world."""

    horizon: int
    states: int
    actions: int
    stationary: bool
    rewards: np.ndarray  # means in [0, 1], (1 or H, S, A); not read where rewards are learned
    episodes: int  # the length of the run

    @classmethod
    def of(cls, mdp: MDP, episodes: int) -> Self:
        rewards = mdp.to_unit(mdp.mean_rewards)
        return cls(mdp.horizon, mdp.states, mdp.actions, mdp.stationary, rewards, episodes)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.horizon, self.states, self.actions


class Agent(ABC):
    """Subclasses write `plan`, and extend `Settings` with whatever `--set` may change."""

    class Settings(BaseModel):
        model_config = ConfigDict(frozen=True, allow_inf_nan=False)

        counts: Literal["auto", "pooled", "per-stage"] = "auto"
        rewards: Literal["known", "learned"] = "known"

        def layers(self, problem: Problem) -> int:
            pooled = self.counts == "pooled" or (self.counts == "auto" and problem.stationary)
            return 1 if pooled else problem.horizon

    # Whether a learned reward stays with its transition in `data`, besides entering the pair's mean.
    keeps_rewards: ClassVar[bool] = False

    def __init__(self, problem: Problem, rng: np.random.Generator, **settings: Any) -> None:
        self.problem, self.rng = problem, rng
        self.settings = validate(self.Settings, settings)
        self.learns_rewards = self.settings.rewards == "learned"
        by_reward = self.keeps_rewards and self.learns_rewards
        self.data = Counts(self.settings.layers(problem), problem.states, problem.actions, by_reward)
        self.remaining = np.arange(problem.horizon, 0, -1.0)[:, None, None]  # R = H − h + 1, (H, 1, 1)
        self.setup()

    def setup(self) -> None:  # noqa: B027 - optional
        """Creates the agent's own state, once."""

    @abstractmethod
    def plan(self) -> np.ndarray:
        """The policy for the next episode, as probabilities (H, S, A)."""

    def observe(self, episode: Transitions) -> None:
        """Learns from steps whose rewards lie in [0, 1]."""
        self.data.add(episode)

    def rewards(self) -> np.ndarray:
        """r, known or estimated: (1 or H, S, A)."""
        return self.data.mean_rewards() if self.learns_rewards else self.problem.rewards


class ValueAgent(Agent):
    """Acts greedily on `q` (H, S, A), which a backward induction fills together with `v` (H + 1, S)."""

    def __init__(self, problem: Problem, rng: np.random.Generator, **settings: Any) -> None:
        super().__init__(problem, rng, **settings)
        self.q = np.full(problem.shape, float(problem.horizon))
        self.v = np.zeros((problem.horizon + 1, problem.states))
        self._bounds = [np.full(problem.horizon, bound, float) for bound in self.value_bounds()]

    def value_bounds(self) -> tuple[Any, Any]:
        """The least and the most that V may be: numbers, or (H,)."""
        return -np.inf, np.inf


class PlanningAgent(ValueAgent):
    """Q_h is any function of V_{h+1}. Subclasses write `backup`."""

    def prepare(self) -> None:
        """Runs before each induction: the place for draws that all stages share."""

    @abstractmethod
    def backup(self, stage: int, values: np.ndarray) -> np.ndarray:
        """Q_h, (S, A), from V_{h+1}, (S,). `self.r` holds this episode's `rewards()` as (H, S, A)."""

    def plan(self) -> np.ndarray:
        self.r = np.broadcast_to(self.rewards(), self.problem.shape)
        self.prepare()
        backward_induction(type(self).backup, self, self.q, self.v, *self._bounds)
        return greedy(self.q)


class BonusAgent(ValueAgent):
    """Q = r + P̂V + bonus, in one compiled pass. Subclasses write `bonus`."""

    uniform_prior: ClassVar[bool] = False  # an unvisited pair has a uniform P̂, and not P̂V = 0
    never_rises: ClassVar[bool] = False  # Q starts at H, and can only fall

    @abstractmethod
    def bonus(self) -> np.ndarray | float:
        """Anything that broadcasts to (H, S, A)."""

    def plan(self) -> np.ndarray:
        data = self.data
        gain = np.add(self.rewards(), self.bonus(), out=np.empty(self.problem.shape))
        ceiling = self.q if self.never_rises else np.full(self.q[:1].shape, np.inf)
        model = data.starts, data.successors, data.frequencies(), self.uniform_prior, gain, ceiling
        plan_empirical(model, self.q, self.v, *self._bounds)
        return greedy(self.q)
