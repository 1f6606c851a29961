"""The memory of a recurrent agent: hₜ = aₜ · R hₜ₋₁ + xₜ, where R turns each pair of channels.

It is linear in h, so a whole sequence is a few matrix products. G is the groups of channels, each with
a decay of its own, and C the channels of a group.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

NO_ACTION = -1  # the previous action at an episode's first step

_LIFETIMES = (2.0, 8.0, 64.0, 1024.0)  # in steps: how long each group remembers at first
_GROUPS, _CHANNELS = len(_LIFETIMES), 32
_CHUNK = 16  # steps that a scan treats at once
_FORGOTTEN = -30.0  # a log decay that counts as no memory at all


class Carry(NamedTuple):
    """What E envs bring along from their previous step."""

    state: Tensor  # (E, G·C), zeros at an episode's first step
    actions: Tensor  # (E,)
    rewards: Tensor  # (E,)

    @classmethod
    def first(cls, envs: int, device: torch.device) -> "Carry":
        """What comes before an episode's first step."""
        zeros = torch.zeros(envs, device=device)
        return cls(zeros.new_zeros(envs, Memory.size), zeros.long() + NO_ACTION, zeros)


class Tape(NamedTuple):
    """Stretches of episodes, laid end to end as T rows."""

    states: Tensor  # uint8 (T, k, observation_bytes)
    actions: Tensor  # (T,): the one before each state
    rewards: Tensor  # (T,): likewise
    follows: Tensor  # (T,): whether a row continues the row above
    rows: Tensor  # (N,): those whose Q-values are wanted


class Memory(nn.Module):
    """Adds to a step's features what it remembers of the episode's features, actions and rewards."""

    size = _GROUPS * _CHANNELS
    gate_bias: Tensor
    cosines: Tensor  # (G, T, C): Rᵗ for each row of a tape
    sines: Tensor

    def __init__(self, features: int, actions: int, tape_rows: int) -> None:
        super().__init__()
        self.actions = actions
        self.narrow = nn.Sequential()
        if features > 2 * self.size:  # those of an image
            self.narrow.extend([nn.Linear(features, self.size), nn.LayerNorm(self.size), nn.ReLU()])
            features = self.size
        self.feature_count = features + self.size
        self.values = nn.Linear(features + actions + 2, self.size, bias=False)
        self.gates = nn.Linear(features + actions + 2, 2 * _GROUPS)
        lifetimes = torch.tensor(_LIFETIMES, dtype=torch.float64).view(-1, 1, 1)
        # Angles spread up to π tell recent steps apart. Slow ones keep what was seen long ago.
        angles = math.pi * torch.arange(0, 1, 2 / _CHANNELS) * (8 / lifetimes).clamp_max(1) ** 2
        angles = torch.arange(tape_rows).unsqueeze(1) * torch.cat([-angles, angles], dim=2)
        gate_bias = functional.pad(lifetimes.log().flatten(), (0, _GROUPS))
        for name, value in {"cosines": angles.cos(), "sines": angles.sin(), "gate_bias": gate_bias}.items():
            self.register_buffer(name, value.float(), persistent=False)

    def forward(self, features: Tensor, history: Carry | Tape, rewards: Tensor) -> tuple[Tensor, Tensor]:
        """The longer features, and the state h as (rows, G, C). `rewards` are the history's, of about 1."""
        features = self.narrow(features)
        actions = history.actions.unsqueeze(1) == torch.arange(NO_ACTION, self.actions, device=rewards.device)
        seen = torch.cat([features, *(x.to(features.dtype) for x in (actions, rewards.unsqueeze(1)))], dim=1)
        values = self.values(seen).unflatten(1, (_GROUPS, -1)).transpose(0, 1)
        keeps, writes = (self.gates(seen) + self.gate_bias).T.chunk(2)
        with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):  # long sums need float32
            x, log_decays = writes.sigmoid().unsqueeze(2) * values, functional.logsigmoid(keeps)
            if isinstance(history, Carry):
                state = history.state.unflatten(1, (_GROUPS, -1)).transpose(0, 1)
                h = x + log_decays.exp().unsqueeze(2) * self._turned(state, slice(1, 2))
            else:  # hₜ = Rᵗ Σⱼ (aⱼ₊₁ ⋯ aₜ) R⁻ʲ xⱼ
                log_decays, rows = log_decays.where(history.follows, 2 * _FORGOTTEN), slice(len(features))
                h = self._turned(linear_scan(self._turned(x, rows, direction=-1), log_decays), rows)
            h = h.transpose(0, 1)
            bounded = functional.rms_norm(h, (_CHANNELS,), eps=1)
        return torch.cat([features, bounded.to(features.dtype).flatten(1)], dim=1), h

    def _turned(self, pairs: Tensor, rows: slice, direction: int = 1) -> Tensor:
        """A channel's partner lies half a group away."""
        partners = pairs.roll(_CHANNELS // 2, dims=2)
        return torch.addcmul(pairs * self.cosines[:, rows], partners, self.sines[:, rows], value=direction)


def linear_scan(x: Tensor, log_decays: Tensor) -> Tensor:
    """hₜ = aₜ hₜ₋₁ + xₜ for x (G, T, C) and log a (G, T): first within chunks, and then across them."""
    steps = x.shape[1]
    if spare := -steps % _CHUNK:
        x, log_decays = functional.pad(x, (0, 0, 0, spare)), functional.pad(log_decays, (0, spare))
    x, totals = x.unflatten(1, (-1, _CHUNK)), log_decays.unflatten(1, (-1, _CHUNK)).cumsum(dim=2)
    within = _decayed_sums(x, totals)
    ends = _decayed_sums(within[:, :, -1], totals[:, :, -1].clamp_min(2 * _FORGOTTEN).cumsum(dim=1))
    carried = functional.pad(ends[:, :-1], (0, 0, 1, 0)).unsqueeze(2)
    sums = torch.addcmul(within, _decay(totals).unsqueeze(3), carried).flatten(1, 2)
    return sums[:, :steps] if spare else sums


def _decayed_sums(x: Tensor, totals: Tensor) -> Tensor:
    return _decay(totals.unsqueeze(-1) - totals.unsqueeze(-2)).tril() @ x


def _decay(logs: Tensor) -> Tensor:
    return logs.clamp(_FORGOTTEN, 0).exp() * (logs > _FORGOTTEN)
