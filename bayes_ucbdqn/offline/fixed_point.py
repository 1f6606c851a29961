"""Solves fitted Q evaluation exactly in each member's last layer, as least-squares TD does.

Gradient steps alone leave errors that a long horizon multiplies, and that more data does not shrink.
T is the number of transitions, N a chunk of them, B the members, A the actions and K the features.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.deep.networks.members import BatchedLinear
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.replay import Replay

MOST_UNKNOWNS = 1024  # of a member. With many actions, each gets fewer features
_RIDGE, _RIDGE_OF_A_TABLE = 1e-3, 1e-7
_DAMPING = 0.05
_CHUNK = 512


class Pairs(NamedTuple):
    """States in a replay buffer, with an action for each."""

    states: np.ndarray  # (T, k): the indices of their observations
    actions: np.ndarray  # (T,)


class FixedPoint:
    """With φ the features of a pair, the equations are Σ φ (φ − γ φ′)ᵀ θ = Σ φ δ, for TD errors δ."""

    def __init__(
        self, network: QNetwork, replay: Replay, taken: Pairs, following: Pairs, discounts: np.ndarray
    ) -> None:
        self._network, self._replay, self._taken = network, replay, taken
        self._layer: BatchedLinear = network.get_submodule("trained.heads.output")  # type: ignore[assignment]
        members, units, actions = self._layer.weight.shape
        self._units = min(units, MOST_UNKNOWNS // actions)
        is_table = not list(network.get_submodule("trained.heads.hidden").children())
        self._shape = members, actions, self._units + 1

        ridge = (_RIDGE_OF_A_TABLE if is_table else _RIDGE) * torch.eye(self._units + 1, dtype=torch.float64)
        gram = ridge.repeat(members, actions, 1, 1)
        matrix = ridge.new_zeros(*self._shape, *self._shape[1:])
        for rows in _chunks(taken.actions * actions + following.actions):
            action, next_action = taken.actions[rows[0]], following.actions[rows[0]]
            features, next_features = (self._features(each.states[rows]) for each in (taken, following))
            gram[:, action] += features.mT @ features
            discounted = next_features * torch.from_numpy(discounts[rows, None])
            matrix[:, action, :, next_action] -= features.mT @ discounted
        matrix.diagonal(dim1=1, dim2=3).add_(gram.movedim(1, 3))
        self._inverse_gram = _one_by_one(torch.inverse, gram)
        square = matrix.flatten(3).flatten(1, 2)
        if is_table:
            self._inverse = _one_by_one(torch.inverse, square)
            return
        # Features can let a state that the data never leaves feed on its own value, and the equations are
        # then nearly singular. Tikhonov's damping leaves such directions as training left them.
        weighted = (self._inverse_gram @ matrix.flatten(3)).flatten(1, 2).mT
        normal = weighted @ square
        damping = _DAMPING * max(1 - discounts.mean(), 1e-4)
        normal.view(matrix.shape).diagonal(dim1=1, dim2=3).add_(damping**2 * gram.movedim(1, 3))
        self._inverse = _one_by_one(torch.linalg.solve, normal, weighted)

    def values(self, pairs: Pairs) -> np.ndarray:
        """Each member's Q-values, (B, T)."""
        values = np.empty((self._shape[0], len(pairs.actions)))
        for rows in _chunks(pairs.actions):
            values[:, rows] = self._q(pairs.states[rows])[:, :, pairs.actions[rows[0]]].T.cpu().numpy()
        return values

    def absorb(self, errors: np.ndarray) -> None:
        """Moves the last layers to where they would be if the rewards were larger by `errors` (B, T)."""
        change = (self._inverse @ self._sum(self._taken, errors)).view(self._shape).mT
        change = change.to(self._layer.weight) / self._network.value_scale
        self._layer.weight.data[:, : self._units] += change[:, :-1]
        self._layer.bias.data += change[:, -1:]

    def visits(self, first: Pairs) -> np.ndarray:
        """How much each transition's reward counts in the mean value of the `first` pairs, (T,).

        These are the policy's discounted visits, shared out among the transitions that stand for them.
        """
        start = self._sum(first, np.full((1, len(first.actions)), 1 / len(first.actions)))
        dual = (self._inverse.mT @ start).view(*self._shape, 1)
        visits = np.empty(len(self._taken.actions))
        for rows, action, features in self._all_features(self._taken):
            visits[rows] = (features @ dual[:, action]).mean(dim=(0, 2)).numpy()
        return visits

    def leverage(self, pairs: Pairs) -> np.ndarray:
        """φᵀ (Σ φ φᵀ)⁻¹ φ, (T,). In a table it is 1/n for a pair that the dataset holds n times."""
        leverage = np.empty(len(pairs.actions))
        for rows, action, features in self._all_features(pairs):
            each = (features @ self._inverse_gram[:, action] * features).sum(dim=2)
            leverage[rows] = each.median(dim=0).values.numpy()
        return leverage

    def _sum(self, pairs: Pairs, weights: np.ndarray) -> Tensor:
        """Σ weight · φ, as (B, A·K, 1)."""
        total = torch.zeros(*self._shape, 1, dtype=torch.float64)
        for rows, action, features in self._all_features(pairs):
            total[:, action] += features.mT @ torch.from_numpy(weights[:, rows, None])
        return total.flatten(1, 2)

    def _all_features(self, pairs: Pairs) -> Iterator[tuple[np.ndarray, int, Tensor]]:
        for rows in _chunks(pairs.actions):
            yield rows, pairs.actions[rows[0]], self._features(pairs.states[rows])

    def _features(self, states: np.ndarray) -> Tensor:
        """What the last layers read, and a 1 for their bias: (B, N, K), on the host."""
        seen = []
        with self._layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self._q(states)
        return torch.nn.functional.pad(seen[0][:, :, : self._units], (0, 1), value=1.0).cpu().double()

    @torch.no_grad()
    def _q(self, states: np.ndarray) -> Tensor:
        stacks = self._replay.observations.rows[torch.from_numpy(states)]
        return self._network(self._network.unpack(stacks.to(self._network.device)))


def _chunks(keys: np.ndarray) -> Iterator[np.ndarray]:
    """The indices of all keys, in chunks that each have one key."""
    order = np.argsort(keys, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield from np.split(group, range(_CHUNK, len(group), _CHUNK))


def _one_by_one(function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
    """For each matrix apart. On several threads, torch's batched LU decomposition fails for large ones."""
    matrices = zip(*(each.flatten(0, -3) for each in batches), strict=True)
    return torch.stack([function(*each) for each in matrices]).unflatten(0, batches[0].shape[:-2])
