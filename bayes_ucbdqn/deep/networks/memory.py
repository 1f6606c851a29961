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
_CHANNELS = 32
_CHUNK = 32  # steps that a scan treats at once
_FORGOTTEN = -30.0  # a log decay that counts as no memory at all


class Carry(NamedTuple):
    """What E envs bring along from their previous step."""

    state: Tensor  # (E, G·C), zeros at an episode's first step
    actions: Tensor  # (E,)
    rewards: Tensor  # (E,)


class Tape(NamedTuple):
    """Stretches of episodes, laid end to end as T rows."""

    states: Tensor  # uint8 (T, k, observation_bytes)
    actions: Tensor  # (T,): the one before each state
    rewards: Tensor  # (T,): likewise
    follows: Tensor  # (T,): whether a row continues the row above
    rows: Tensor  # (N,): those whose Q-values are wanted


class Memory(nn.Module):
    """Adds to a step's features what it remembers of the episode's features, actions and rewards."""

    size = len(_LIFETIMES) * _CHANNELS
    angles: Tensor
    decay_bias: Tensor

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.actions = actions
        self.write = nn.Linear(features + actions + 2, 2 * self.size + len(_LIFETIMES))
        lifetimes = torch.tensor(_LIFETIMES).unsqueeze(1)
        # Angles spread up to π tell recent steps apart. Slow ones keep what was seen long ago.
        angles = math.pi * torch.arange(0, 1, 2 / _CHANNELS) * (8 / lifetimes).clamp_max(1) ** 2
        self.register_buffer("angles", angles, persistent=False)
        self.register_buffer("decay_bias", lifetimes.log().flatten(), persistent=False)

    def forward(self, features: Tensor, history: Carry | Tape, rewards: Tensor) -> tuple[Tensor, Tensor]:
        """The longer features and the state h, for each row. `rewards` are the history's, of about 1."""
        actions = history.actions.unsqueeze(1) == torch.arange(NO_ACTION, self.actions, device=rewards.device)
        written = self.write(torch.cat([features, actions, rewards.unsqueeze(1)], dim=1)).float()
        with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):  # long sums need float32
            values, gates, keeps = written.split([self.size, self.size, len(_LIFETIMES)], dim=1)
            x = (values * gates.sigmoid()).unflatten(1, (-1, _CHANNELS))
            log_decays = functional.logsigmoid(keeps + self.decay_bias)
            if isinstance(history, Carry):
                h = log_decays.exp().unsqueeze(2) * _turned(history.state.reshape(x.shape), self.angles) + x
            else:
                h = self._unrolled(x, log_decays.where(history.follows.unsqueeze(1), 2 * _FORGOTTEN))
            bounded = h * (1 + h.square().mean(dim=2, keepdim=True)).rsqrt()
        return torch.cat([features, bounded.flatten(1)], dim=1), h.flatten(1)

    def _unrolled(self, x: Tensor, log_decays: Tensor) -> Tensor:
        """hₜ = Rᵗ Σⱼ (aⱼ₊₁ ⋯ aₜ) R⁻ʲ xⱼ"""
        angles = torch.arange(len(x), device=x.device).view(-1, 1, 1) * self.angles
        summed = linear_scan(_turned(x, -angles).transpose(0, 1), log_decays.T)
        return _turned(summed.transpose(0, 1), angles)


def _turned(pairs: Tensor, angles: Tensor) -> Tensor:
    real, imaginary = pairs.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)


def linear_scan(x: Tensor, log_decays: Tensor) -> Tensor:
    """hₜ = aₜ hₜ₋₁ + xₜ for x (G, T, C) and log a (G, T): first within chunks, and then across them."""
    steps, spare = x.shape[1], -x.shape[1] % _CHUNK
    x = functional.pad(x, (0, 0, 0, spare)).unflatten(1, (-1, _CHUNK))
    totals = functional.pad(log_decays, (0, spare)).unflatten(1, (-1, _CHUNK)).cumsum(dim=2)
    within = _decayed_sums(x, totals)
    ends = _decayed_sums(within[:, :, -1], totals[:, :, -1].clamp_min(2 * _FORGOTTEN).cumsum(dim=1))
    carried = functional.pad(ends[:, :-1], (0, 0, 1, 0)).unsqueeze(2)
    return torch.addcmul(within, _decay(totals).unsqueeze(3), carried).flatten(1, 2)[:, :steps]


def _decayed_sums(x: Tensor, totals: Tensor) -> Tensor:
    return _decay((totals.unsqueeze(-1) - totals.unsqueeze(-2)).tril()).tril() @ x


def _decay(logs: Tensor) -> Tensor:
    return logs.clamp_min(_FORGOTTEN).exp() * (logs > _FORGOTTEN)
