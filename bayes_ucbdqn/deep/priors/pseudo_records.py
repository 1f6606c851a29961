"""Priors that put pseudo-records into the replay."""

from collections import OrderedDict
from typing import Any

import numpy as np

from bayes_ucbdqn.deep.noise import uniform_actions
from bayes_ucbdqn.deep.parts.part import Setup
from bayes_ucbdqn.deep.priors.novelty import state_keys
from bayes_ucbdqn.deep.priors.own_keys import hash_of
from bayes_ucbdqn.deep.priors.prior import PseudoRecords
from bayes_ucbdqn.deep.priors.pseudo_target import OptimisticPrior

_MOST_SEEN = 2**17  # keys; about 25 MB


class UniformPrior(OptimisticPrior):
    """Algorithm 3 of the paper: with a small probability, the state and a uniform action."""

    def pseudo_records(self, rows: np.ndarray) -> PseudoRecords:
        rng = self.setup.rng
        envs = np.flatnonzero(rng.random(len(rows)) < self.settings.pseudo_probability)
        actions = uniform_actions(rng, self.setup.interface.illegal_in(rows[envs]))
        return PseudoRecords(envs, actions, self.target)


class NovelPrior(OptimisticPrior):
    """n₀ records for every legal action of a state whose key has none in the replay.

    They may take only a share of the replay. Common states ask most often, and would take all of that
    room from the new ones. So a state that found no room on its first visit may use only half of it.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # Each key that has pseudo-records in the replay, oldest first, and where in its stream they end.
        self._placed: OrderedDict[int, int] = OrderedDict()
        # Likewise each key that was seen, whether or not it found room.
        self._seen: OrderedDict[int, int] = OrderedDict()

    def pseudo_records(self, rows: np.ndarray) -> PseudoRecords | None:
        settings, replay, spec = self.settings, self.setup.replay, self.setup.interface
        self._forget(overwritten=replay.records.written - len(replay))
        most_per_state = spec.actions * settings.novel_count
        envs: list[int] = []
        for env, key in enumerate(self._keys(rows)):
            added = (len(envs) + 1) * most_per_state
            room = settings.novel_max_share * min(len(replay) + added, replay.records.capacity)
            if key in self._seen:
                room /= 2
            self._seen.setdefault(key, replay.records.written + added)
            if key not in self._placed and (len(self._placed) + 1) * most_per_state <= room:
                self._placed[key] = replay.records.written + added
                envs.append(env)
        if not envs:
            return None
        which, actions = np.nonzero(~spec.illegal_in(rows[envs]))
        copies = settings.novel_count
        return PseudoRecords(np.array(envs)[which].repeat(copies), actions.repeat(copies), self.target)

    def _keys(self, rows: np.ndarray) -> list[int]:
        key, spec = self.setup.novelty_key, self.setup.interface
        if key is None:
            return state_keys(rows, spec, self.settings)
        return [hash_of(key(spec.observation(row))) for row in rows]

    def _forget(self, overwritten: int) -> None:
        """A key is forgotten with its records, so the prior covers the same stretch of time as the data."""
        for keys in (self._placed, self._seen):
            while keys and next(iter(keys.values())) <= overwritten:
                keys.popitem(last=False)
        while len(self._seen) > _MOST_SEEN:
            self._seen.popitem(last=False)

    def state(self) -> dict[str, Any]:
        placed, seen = (
            np.array(list(keys.items()), np.int64).reshape(-1, 2) for keys in (self._placed, self._seen)
        )
        return super().state() | {"placed": placed, "seen": seen}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._placed = OrderedDict(state["placed"].tolist())
        self._seen = OrderedDict(state["seen"].tolist())
