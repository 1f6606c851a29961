"""Heads: from the torso's features (N, F) to Q-values (N, B, A), or to logits (N, B, A, K)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bayes_ucbdqn.deep.equations import dueling
from bayes_ucbdqn.deep.networks.layers import BatchedLinear, WideLinear
from bayes_ucbdqn.deep.settings import AgentSettings

Head = Callable[[int, int, AgentSettings], nn.Module]  # takes F, A and the settings


def _share(features: Tensor, heads: int) -> Tensor:
    """Hands features to B heads: their summed gradient flows back scaled by 1/B."""
    if features.requires_grad and heads > 1:
        features = features.view_as(features)  # other losses reach the original at full strength
        features.register_hook(lambda gradient: gradient / heads)
    return features


def _hidden_layer(features: int, units: int, settings: AgentSettings, copies: int = 1) -> nn.Module:
    if not units:
        return nn.Identity()
    layers = nn.Sequential(WideLinear(features, copies * units))
    if settings.layer_norm:  # each copy is normalised by itself
        layers.append(nn.LayerNorm(units) if copies == 1 else nn.GroupNorm(copies, copies * units))
    return layers.append(nn.ReLU(inplace=True))


class LinearHeads(nn.Module):
    """One shared hidden layer, and on it a linear layer per head."""

    def __init__(self, features: int, outputs: int, settings: AgentSettings) -> None:
        super().__init__()
        self.heads, self.gain = settings.heads, settings.head_gain
        self.hidden = _hidden_layer(features, settings.hidden_units, settings)
        self.output = nn.Linear(settings.hidden_units or features, self.heads * outputs)

    def forward(self, features: Tensor) -> Tensor:
        hidden, layer = (
            _share(self.hidden(features), self.heads),
            map(self._drawn_together, self.last_layer()),
        )
        return nn.functional.linear(hidden, *layer).unflatten(1, (self.heads, -1))

    def _drawn_together(self, weights: Tensor) -> Tensor:
        """The heads' mean, and `gain` times each one's difference from it. They can still fit anything."""
        if self.gain == 1 or self.heads == 1:
            return weights
        apart = weights.unflatten(0, (self.heads, -1))
        return torch.lerp(apart.mean(0, keepdim=True).expand_as(apart), apart, self.gain).flatten(0, 1)

    def last_layer(self) -> tuple[Tensor, Tensor]:
        return self.output.weight, self.output.bias


class SeparateHeads(BatchedLinear):
    """The paper's heads, each with a hidden layer of its own. All of them are two products."""

    def __init__(self, features: int, outputs: int, settings: AgentSettings) -> None:
        super().__init__(settings.heads, settings.hidden_units, outputs)
        self.heads = settings.heads
        self.hidden = _hidden_layer(features, settings.hidden_units, settings, copies=self.heads)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.hidden(_share(features, self.heads)).unflatten(1, (self.heads, -1))
        return super().forward(hidden.transpose(0, 1)).transpose(0, 1)

    def last_layer(self) -> tuple[Tensor, Tensor]:
        return self.weight, self.bias


class Readout(nn.Module):
    """Reads each head's outputs as a value and advantages, as logits over K bins, or as both."""

    def __init__(self, layout: Head, features: int, actions: int, settings: AgentSettings) -> None:
        super().__init__()
        self.dueling = settings.dueling
        self.shape = (actions + settings.dueling, *settings.bins_shape)
        self.outputs = layout(features, math.prod(self.shape), settings)

    def forward(self, features: Tensor) -> Tensor:
        outputs = self.outputs(features).unflatten(2, self.shape)
        return dueling(outputs) if self.dueling else outputs


class OffsetHeads(nn.Module):
    """For each action one histogram of K bins, and each head's offset from its mean: (N, 1, A, B + K).

    A histogram trains better features than a squared error does, but one for each head would double the cost.
    """

    def __init__(self, features: int, actions: int, settings: AgentSettings) -> None:
        super().__init__()
        self.gain = settings.head_gain
        self.heads, self.dueling, self.outputs = settings.heads, settings.dueling, actions + settings.dueling
        self.hidden = _hidden_layer(features, settings.hidden_units, settings)
        self.offsets = nn.Linear(settings.hidden_units or features, self.outputs * settings.heads)
        self.logits = nn.Linear(settings.hidden_units or features, self.outputs * settings.value_bins)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.hidden(features)
        both = self.gain * self.offsets(_share(hidden, self.heads)), self.logits(hidden)
        outputs = torch.cat([each.unflatten(1, (1, self.outputs, -1)) for each in both], dim=3).float()
        return dueling(outputs) if self.dueling else outputs


def usual_heads(features: int, actions: int, settings: AgentSettings) -> nn.Module:
    if settings.head_layout == "offset" and not settings.bins_shape:
        return OffsetHeads(features, actions, settings)
    layout = SeparateHeads if settings.head_layout == "separate" else LinearHeads
    if settings.dueling or settings.bins_shape:
        return Readout(layout, features, actions, settings)
    return layout(features, actions, settings)
