"""Fitted Q evaluation under Rubin's bootstrap: the usual learner, with one legal action in each state.

T is the number of transitions, and B that of the members.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.deep import Agent, each_head, exponential, mean
from bayes_ucbdqn.deep.networks.members import Members
from bayes_ucbdqn.deep.pessimism import BoundedLoss
from bayes_ucbdqn.deep.priors import LONGEST_HORIZON
from bayes_ucbdqn.deep.scales import RewardScales
from bayes_ucbdqn.offline.fixed_point import MOST_UNKNOWNS, FixedPoint, Pairs
from bayes_ucbdqn.offline.task import NO_ENV
from bayes_ucbdqn.offline.trainer import OfflineTrainer, step_numbers
from bayes_ucbdqn.runs.config.plan import Plan, new_plan

_LONGEST_STRETCH = 32  # steps
_MOST_LEVERAGE = 2.0  # above it, the dataset holds less than half a transition like the pair
_ROUNDING = 1e-6  # of float32, which is all the error on noise-free data
_WIDE = 128  # inputs; the members share a first layer for more
_SETTINGS = {
    "preset": "offline",
    "hidden_units": 64,
    "prior_scale": 3.0,
    "double": False,
    "layer_norm": False,
    "weight_decay": 0.0,
    "n_step": 1,  # a stretch is stored as one step
    "normalize_rewards": False,
    "n_step_tolerance": 0.0,
    "learning_rate": 5e-3,
    "target_rate": 0.3,
    "replay_device": "cpu",
}


_EVALUATOR = Agent(act=mean, target=each_head, weights=exponential, head=Members, loss=BoundedLoss)


def evaluation_plan(spec: EnvSpec, steps: int, given: Mapping[str, Any]) -> Plan:
    """The estimator's settings for a dataset of that many steps."""
    fitted: dict[str, Any] = {
        "frames": min(max(steps // 4, 300), 1500),
        "batch_size": 64 if spec.has_screens else 128,
        "mlp_units": [64] if spec.inputs > _WIDE else [],
    }
    if _numbers_its_states(spec, given.get("frame_stack", 1)) and spec.inputs * spec.actions <= MOST_UNKNOWNS:
        # A table is solved exactly, and needs no training.
        fitted |= {"torso": "mlp", "mlp_units": [], "hidden_units": 0, "frames": 1}
    plan = new_plan(NO_ENV, {**_SETTINGS, **fitted, **given, "agent": _EVALUATOR})
    if plan.config.recurrent:
        raise InputError(
            "the estimator cannot have a memory. That of a recurrent policy is carried by itself"
        )
    if plan.config.heads < 2:
        raise InputError("an interval needs at least two heads")
    return plan


def _numbers_its_states(spec: EnvSpec, frame_stack: int) -> bool:
    return spec.is_discrete and frame_stack * sum(len(each.counts) for each in spec.components) == 1


class PolicyEvaluation:
    """Turns a trainer whose replay buffer holds a dataset into one that learns the values of a policy.

    A stretch is a step and the steps after it that the policy would have taken too. Their rewards are the
    policy's own, so a target sums them up to the stretch's end. Stretches are what the bootstrap weighs.
    """

    def __init__(self, trainer: OfflineTrainer, actions: np.ndarray, rng: np.random.Generator) -> None:
        """`actions` holds the policy's action at each observation."""
        self._trainer, self._rng = trainer, rng
        self._steps = steps = trainer.stored_steps()
        if (steps["discounts"] == 1).all():
            raise InputError("no episode of the dataset terminates, so its returns need a discount below 1")
        self._rewards_vary = np.ptp(steps["rewards"]) > 0
        self._set_the_scale()

        chosen = actions[steps["states"][:, -1]]
        self._is_first = step_numbers(steps) == 0
        ages = step_numbers(steps, restarts=steps["actions"] != chosen) % _LONGEST_STRETCH
        for age in range(ages.max(), 0, -1):
            later = np.flatnonzero(ages == age)
            steps["rewards"][later - 1] += steps["discounts"][later - 1] * steps["rewards"][later]
            steps["discounts"][later - 1] *= steps["discounts"][later]
            steps["next_states"][later - 1] = steps["next_states"][later]
        self._stretches = np.cumsum(ages == 0) - 1

        # One member never trains on a stretch. Its errors there are honest, even if the others memorise it.
        count, members = self._stretches[-1] + 1, trainer.settings.heads
        self._left_out_by = (rng.permutation(count) % members)[self._stretches]
        steps["weights"] = rng.standard_exponential((count, members))[self._stretches]
        steps["weights"][np.arange(len(steps)), self._left_out_by] = 0

        choices = trainer.network.spec.actions
        trainer.replay.observations.rows.numpy()[:, -choices:] = actions[:, None] != np.arange(choices)
        self._taken = Pairs(steps["states"], steps["actions"])
        self._following = Pairs(steps["next_states"], actions[steps["next_states"][:, -1]])
        self._first = Pairs(steps["states"][self._is_first], chosen[self._is_first])

    def finish(self, level: float) -> tuple[float, tuple[float, float], float]:
        """Follows training. Returns the value, its interval, and the chance of leaving the data.

        Each member of the trainer's network is then one draw from the posterior.
        """
        trainer, steps = self._trainer, self._steps
        solver = FixedPoint(trainer.network, trainer.replay, self._taken, self._following, steps["discounts"])

        def targets() -> np.ndarray:
            return steps["rewards"] + steps["discounts"] * solver.values(self._following)

        solver.absorb(targets() - solver.values(self._taken))
        returns, at_first = targets(), solver.values(self._first)
        errors = (returns - solver.values(self._taken))[self._left_out_by, np.arange(len(steps))]
        # A fit hides the share `leverage` of a transition's noise: all of it, for a pair that was seen once.
        hidden = np.sqrt(solver.leverage(self._taken) * np.mean(errors**2))
        visits = solver.visits(self._first)

        value = at_first.mean().item()
        reach = max(self._reach(level, at_first, visits * errors, visits * hidden), _ROUNDING * abs(value))
        leaves = visits * steps["discounts"] * self._lacks(self._following, solver)
        uncovered = np.clip(self._lacks(self._first, solver).mean() + leaves.sum(), 0, 1).item()
        # Beyond the data, the policy may do as well or as badly as anything in it. If every step pays the
        # same, it may also end its episode.
        reach += uncovered * max(np.ptp(returns.mean(axis=0)), 0 if self._rewards_vary else abs(value))

        solver.absorb((steps["weights"].T - 1) * errors + hidden * self._rng.standard_normal(returns.shape))
        return value, (float(value - reach), float(value + reach)), uncovered

    def _reach(self, level: float, at_first: np.ndarray, shown: np.ndarray, hidden: np.ndarray) -> float:
        """Half the interval, from the first states' values and each transition's part in its error.

        To first order, weights z move the value by Σ (z − 1) · influence, and Exp(1) has a variance of 1.
        That gives the bootstrap's variance without drawing. The members add what their fits disagree on.
        """
        values, count = at_first.mean(axis=1), at_first.shape[1]
        influence = np.bincount(self._stretches, shown)
        deviations = (at_first - values[:, None])[self._left_out_by[self._is_first], np.arange(count)]
        influence[self._stretches[self._is_first]] += deviations / count
        variance = np.sum(influence**2) + np.sum(hidden**2) + values.var(ddof=1)
        if not influence.any():
            return math.sqrt(variance) * stats.norm.ppf((1 + level) / 2)
        # Satterthwaite's degrees of freedom are few if a few stretches make up most of the variance.
        freedom = 2 / np.sum((influence**2 / variance) ** 2)
        return math.sqrt(variance) * stats.t.ppf((1 + level) / 2, freedom)

    def _lacks(self, pairs: Pairs, solver: FixedPoint) -> np.ndarray:
        """For each pair, whether the dataset has nothing like it. Numbered states are like no other."""
        spec = self._trainer.network.spec
        if not _numbers_its_states(spec, pairs.states.shape[1]):
            return solver.leverage(pairs) > _MOST_LEVERAGE
        (states,) = spec.arrays(self._trainer.replay.observations.rows.numpy())
        asked, held = (
            states[each.states].ravel() * spec.actions + each.actions for each in (pairs, self._taken)
        )
        return ~np.isin(asked, held)

    def _set_the_scale(self) -> None:
        """The members start from the best constant value, and work in units of how far that is off."""
        rewards, discounts = (self._steps[name].astype(float) for name in ("rewards", "discounts"))
        ends = np.maximum(1 - discounts, 1 / LONGEST_HORIZON)
        offset = rewards.sum() / ends.sum()
        scales, network = RewardScales(envs=1), self._trainer.network
        scales.observe((rewards - offset * ends)[:, None], discounts[:, None])
        network.value_offset.fill_(offset)
        network.value_scale.fill_(max(scales.value, 1e-3 * abs(offset) * (not self._rewards_vary)) or 1)
