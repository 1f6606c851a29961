"""Pessimism from the same posterior: a policy from logged transitions, by a lower quantile."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.tabular.agents.base import Problem
from bayes_ucbdqn.tabular.agents.bayes import BayesUCBVI
from bayes_ucbdqn.tabular.model.checks import as_count, as_numbers, is_index, require_all
from bayes_ucbdqn.tabular.model.counts import Transitions


class _Pessimist(BayesUCBVI):
    """Bayes-UCBVI for a dataset. If `after_the_end` is set, the last state ends episodes and pays that."""

    after_the_end: float | None = None

    def backup(self, stage: int, values: np.ndarray) -> np.ndarray:
        q = super().backup(stage, values)
        if self.after_the_end is not None:
            q[-1] = self.after_the_end * (self.problem.horizon - stage)
        return q


def pessimistic_policy(
    log: Transitions,
    *,
    horizon: int,
    states: int,
    actions: int,
    terminations: ArrayLike | None = None,
    kappa: float = 0.15,
    draws: int = 64,
    prior_count: float = 1.0,
    pooled: bool = True,
    reward_range: tuple[float, float] = (0.0, 1.0),
    seed: int = 0,
) -> np.ndarray:
    """Bayes-UCBVI's plan, (H, S, A), with a lower quantile and a pseudo-state that pays the least reward.

    What the log has not shown is taken to be worthless, so the policy keeps to what is well supported.
    `terminations` is true at the steps that ended an episode: nothing is paid after them.
    Pass `pooled=False` if the world changes with the stage.
    """
    horizon, states, actions = map(as_count, (horizon, states, actions), ("horizon", "states", "actions"))
    log, ends = _checked(log, terminations, horizon, states, actions, reward_range)
    low, high = reward_range
    if has_ends := bool(ends.any()):  # the 0 that is paid afterwards is a possible reward too
        low, high = min(low, 0), max(high, 0)
    log = log._replace(rewards=(log.rewards - low) / (high - low))
    log = log._replace(next_states=np.where(ends, states, log.next_states))
    problem = Problem(horizon, states + has_ends, actions, pooled, rewards=np.zeros((1, 1, 1)), episodes=1)
    settings: dict[str, Any] = {"kappa": kappa, "draws": draws, "prior_count": prior_count}
    planner = _Pessimist(problem, np.random.default_rng(seed), rewards="learned", prior_reward=0, **settings)
    planner.after_the_end = -low / (high - low) if has_ends else None
    planner.observe(log)
    return planner.plan()[:, :states]


def _checked(
    log: Transitions,
    terminations: ArrayLike | None,
    horizon: int,
    states: int,
    actions: int,
    reward_range: tuple[float, float],
) -> tuple[Transitions, np.ndarray]:
    """The log with integer indices, and whether each step ended its episode."""
    low, high = reward_range
    if not -np.inf < low < high < np.inf:
        raise InputError(f"reward_range must be two finite numbers, the lower first, not {reward_range}")
    columns = {name: as_numbers(column, name) for name, column in zip(Transitions._fields, log, strict=True)}
    ends = np.zeros_like(columns["states"]) if terminations is None else terminations
    columns["terminations"] = as_numbers(ends, "terminations")
    if any(column.shape != (columns["states"].size,) for column in columns.values()):
        shapes = ", ".join(f"{name} {column.shape}" for name, column in columns.items())
        raise InputError(f"the log's arrays must be flat and of one length, but are: {shapes}")
    rewards = columns.pop("rewards")
    message = f"rewards[{{index[0]}}] = {{value:g}} lies outside reward_range = {reward_range}"
    require_all((rewards >= low) & (rewards <= high), rewards, message)
    for (name, column), size in zip(columns.items(), (horizon, states, actions, states, 2), strict=True):
        message = f"{name}[{{index[0]}}] = {{value:g}} is not a whole number from 0 to {size - 1}"
        require_all(is_index(column, size), column, message)
    indices = {name: column.astype(np.int64) for name, column in columns.items()}
    ended = indices.pop("terminations").astype(bool)
    return Transitions(**indices, rewards=rewards), ended
