"""Priors: made-up data with an extreme target, which real data outweighs as a state becomes familiar."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.deep.codes import StateKeys
from bayes_ucbdqn.deep.counts import Counts
from bayes_ucbdqn.deep.fading import NoveltyWeight
from bayes_ucbdqn.deep.noise import uniform_actions
from bayes_ucbdqn.deep.part import Experience, Part, Setup
from bayes_ucbdqn.deep.replay import Batch
from bayes_ucbdqn.deep.scales import largest
from bayes_ucbdqn.deep.settings import AgentSettings

_NEGLIGIBLE_DISCOUNT = 1e-4
LONGEST_HORIZON = 10_000  # steps; it matters only without discounting
_MOST_SEEN = 2**17  # keys; about 25 MB


class PseudoRecords(NamedTuple):
    """Pseudo-transitions: terminal steps that no env played. Each starts where one of the envs is now."""

    envs: np.ndarray  # (M,)
    actions: np.ndarray  # (M,)
    target: float  # their reward


class Mixture(NamedTuple):
    """A batch's targets y become (y + weight · pseudo_target) / (1 + weight)."""

    weight: Tensor  # (N, B)
    pseudo_target: Tensor  # ()


class Prior(Part):
    """No optimism. A subclass adds some with pseudo-transitions, or by mixing it into a batch's targets."""

    def pseudo_records(self, rows: np.ndarray) -> PseudoRecords | None:
        """Gets the envs' current observations (E, observation_bytes). Its result is stored next."""
        return None

    def mixture(self, batch: Batch) -> Mixture | None:
        """What the update mixes into the batch's targets."""
        return None

    @classmethod
    def places_pseudo_transitions(cls) -> bool:
        return cls.pseudo_records is not Prior.pseudo_records


class LargestReturn:
    """The largest r₀ + γ r₁ + γ² r₂ + … over any run of steps, or 0.

    Only a termination ends a run. Q looks past a time limit, so the next episode stands in for the rest.
    """

    def __init__(self, discount: float, envs: int) -> None:
        steps = math.log(_NEGLIGIBLE_DISCOUNT, discount) if 0 < discount < 1 else discount * LONGEST_HORIZON
        self._horizon = min(int(steps) + 1, LONGEST_HORIZON)
        self._powers = np.tile(discount ** np.arange(self._horizon)[::-1], 2)
        # A ring: for each of an episode's latest steps, the discounted sum of the rewards since.
        self._returns = np.full((envs, self._horizon), -np.inf)
        self._turn = 0
        self.value = 0.0

    def observe(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        self._returns[:, self._turn] = 0
        if np.count_nonzero(rewards):
            start = self._horizon - 1 - self._turn
            self._returns += rewards[:, None] * self._powers[start : start + self._horizon]
            self.value = max(self.value, largest(self._returns))
        if np.count_nonzero(terminated):
            self.end(terminated)
        self._turn = (self._turn + 1) % self._horizon

    def end(self, envs: np.ndarray | slice) -> None:
        self._returns[envs] = -np.inf

    def state(self) -> dict[str, Any]:
        return {"returns": self._returns, "turn": self._turn, "largest_sum": self.value}

    def load_state(self, state: dict[str, Any]) -> None:
        self._returns[:], self._turn = np.asarray(state["returns"]), state["turn"]
        self.value = state["largest_sum"]


class OptimisticPrior(Prior):
    """Its pseudo-target y₀ is `pseudo_value` times the largest reward or discounted return so far.

    That scale comes from rewards and not from Q, which would rise with the target and lift it in turn.
    """

    pseudo_target: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._largest = LargestReturn(setup.settings.discount, setup.envs)
        self.register_buffer("pseudo_target", torch.tensor(self.target))

    @property
    def target(self) -> float:
        if self.settings.pseudo_scale == "fixed":
            return self.settings.pseudo_value
        least = self.setup.scales.reward if self.settings.normalize_rewards else 1
        return self.settings.pseudo_value * max(self._largest.value, least)

    def observe(self, step: Experience) -> dict[str, np.ndarray]:
        if self.settings.pseudo_scale == "returns":
            self._largest.observe(step.rewards, step.terminated)
        return {}

    def before_updates(self) -> None:
        if self.settings.pseudo_scale == "returns":
            self.pseudo_target.fill_(self.target)

    def revise(self, batch: Batch) -> Batch:
        """A stored pseudo-transition gets today's pseudo-target, since its own may have been overtaken."""
        if self.settings.pseudo_scale == "fixed" or not self.places_pseudo_transitions():
            return batch
        return batch._replace(rewards=torch.where(batch.pseudo > 0, self.pseudo_target, batch.rewards))

    def abandon_episodes(self) -> None:
        self._largest.end(slice(None))

    def state(self) -> dict[str, Any]:
        return self._largest.state()

    def load_state(self, state: dict[str, Any]) -> None:
        self._largest.load_state(state)


class UniformPrior(OptimisticPrior):
    """Algorithm 3 of the paper: with a small probability, a pseudo-transition with a uniform action."""

    def pseudo_records(self, rows: np.ndarray) -> PseudoRecords:
        rng = self.setup.rng
        envs = np.flatnonzero(rng.random(len(rows)) < self.settings.pseudo_probability)
        actions = uniform_actions(rng, self.setup.interface.illegal_in(rows[envs]))
        return PseudoRecords(envs, actions, self.target)


class NovelPrior(OptimisticPrior):
    """n₀ pseudo-transitions for every legal action of a state that has none in the replay buffer.

    They may take only a share of it. Common states ask most often, and would take all of that room from
    the new ones. So a state that found no room on its first visit may use only half of it.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._keys = StateKeys(setup.interface, setup.settings, setup.novelty_key)
        # Each key that has pseudo-transitions, oldest first, and how many steps had been stored after them.
        self._placed: OrderedDict[int, int] = OrderedDict()
        # Likewise each key that was seen, whether or not it found room.
        self._seen: OrderedDict[int, int] = OrderedDict()

    def pseudo_records(self, rows: np.ndarray) -> PseudoRecords | None:
        settings, replay, spec = self.settings, self.setup.replay, self.setup.interface
        self._forget(overwritten=replay.steps.written - len(replay))
        most_per_state, stored = spec.actions * settings.novel_count, len(replay)
        envs: list[int] = []
        for env, key in enumerate(self._keys(rows)):
            added = (len(envs) + 1) * most_per_state
            room = settings.novel_max_share * min(stored + added, replay.steps.capacity)
            if key in self._seen:
                room /= 2
            self._seen.setdefault(key, replay.steps.written + added)
            if key not in self._placed and (len(self._placed) + 1) * most_per_state <= room:
                self._placed[key] = replay.steps.written + added
                envs.append(env)
        if not envs:
            return None
        which, actions = np.nonzero(~spec.illegal_in(rows[envs]))
        copies = settings.novel_count
        return PseudoRecords(np.array(envs)[which].repeat(copies), actions.repeat(copies), self.target)

    def _forget(self, overwritten: int) -> None:
        """A key is forgotten with its transitions, so the prior covers the same time as the data."""
        for keys in (self._placed, self._seen):
            while keys and next(iter(keys.values())) <= overwritten:
                keys.popitem(last=False)
        while len(self._seen) > _MOST_SEEN:
            self._seen.popitem(last=False)

    def state(self) -> dict[str, Any]:
        placed, seen = (
            np.array(list(keys.items()), np.int64).reshape(-1, 2) for keys in (self._placed, self._seen)
        )
        return super().state() | {"placed": placed, "seen": seen, "ranges": self._keys.state()}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._placed = OrderedDict(state["placed"].tolist())
        self._seen = OrderedDict(state["seen"].tolist())
        self._keys.load_state(state["ranges"])


class RarePrior(OptimisticPrior):
    """Mixes the pseudo-target into each sampled target, with a weight that grows with the state's rarity.

    It reads the counts at sampling. So an old step's optimism fades, and nothing stored is ever rewritten.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.counts = Counts("codes", setup)
        self.mass = NoveltyWeight(self.settings.rare_mass, setup)

    @classmethod
    def fields(cls, settings: AgentSettings, spec: EnvSpec) -> Mapping[str, int]:
        return Counts.fields("codes", settings, spec) | {"prior_weights": settings.heads}

    def observe(self, step: Experience) -> dict[str, np.ndarray]:
        super().observe(step)
        self.mass.observe(step)
        weights = self.setup.rng.standard_exponential((len(step.actions), self.settings.heads))
        return self.counts.observe(step) | {"prior_weights": weights}

    def abandon_episodes(self) -> None:
        super().abandon_episodes()
        self.counts.abandon_episodes()

    def mixture(self, batch: Batch) -> Mixture:
        weight = batch.fields["prior_weights"] * self.mass(self.counts.novelty(batch), batch)
        self.report("explore/prior_share", weight / (weight + 1 - batch.discounts).clamp_min(1e-9))
        return Mixture(weight, self.pseudo_target)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"explore/distinct_codes": self.counts.distinct}
