"""The B-head Q-network."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.plugins import is_reference, reference_to
from bayes_ucbdqn.deep.equations import narrowing
from bayes_ucbdqn.deep.networks.heads import Head, LinearHeads, OffsetHeads, SeparateHeads, usual_heads
from bayes_ucbdqn.deep.networks.inputs import one_hot_offsets, one_hot_places, unpack
from bayes_ucbdqn.deep.networks.layers import LookupLinear
from bayes_ucbdqn.deep.networks.memory import Carry, Memory, Tape
from bayes_ucbdqn.deep.networks.normalizer import ImageScaler, Normalizer
from bayes_ucbdqn.deep.networks.torsos import Torso
from bayes_ucbdqn.deep.scales import PEAK_RATIO
from bayes_ucbdqn.deep.settings import AgentSettings

_HISTOGRAM_REACH = 1.5 * PEAK_RATIO  # in units of the value scale
_WIDEST_GAP = 0.25  # likewise. A larger one needs no widening, and might leave the histogram's range


class Prediction(NamedTuple):
    """What the online network makes of a batch's states. Gradients flow through all of it."""

    q: Tensor  # (N, B, A)
    taken: Tensor  # (N, B): the Q-values of the batch's actions
    features: Tensor  # (N, F): what the torso hands to the heads
    logits: Tensor | None  # (N, B or 1, K): the histograms behind `taken`, if there are any
    offsets: Tensor | None = None  # (N, B): for offset heads, what each adds to the histogram's mean
    lift: Tensor | float = 0.0  # (N, 1): what `gap_widening` adds to that


class _Pass(NamedTuple):
    features: Tensor
    outputs: Tensor
    state: Tensor  # of the memory. Without one, it is empty


class Ensemble(nn.Module):
    """A torso for each image, or for the vector if there is no image, then any memory, and the heads."""

    def __init__(
        self,
        example: list[Tensor],
        actions: int,
        settings: AgentSettings,
        torso: Torso,
        head: Head,
        recurrent: bool = False,
    ) -> None:
        super().__init__()
        shapes = [tuple(each.shape[1:]) for each in example]
        shaped = [shape for shape in shapes if len(shape) == 3] or shapes
        try:
            self.torsos = nn.ModuleList(map(torso, shaped)).eval()
            with torch.no_grad():
                features = self.features(example)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise InputError(f"the torso {settings.torso} fails on inputs {shaped}: {reason}") from error
        self.memory = Memory(features.shape[1], actions, settings.batch_size) if recurrent else None
        if self.memory is not None:
            features = features.new_zeros(1, self.memory.feature_count)
        self.feature_count = features.shape[1]
        self.heads = head(self.feature_count, actions, settings).eval()
        if head is not usual_heads:
            with torch.no_grad():
                found, expected = (
                    tuple(self.heads(features).shape),
                    (1, settings.heads, actions, *settings.bins_shape),
                )
            if found != expected:
                raise InputError(
                    f"the head {reference_to(head)} gave {found}, not (batch, heads, actions) = {expected}"
                )

    def features(self, inputs: list[Tensor]) -> Tensor:
        outputs = [torso(each) for torso, each in zip(self.torsos, inputs, strict=False)]
        # With the channels last, as they lie in memory, flattening copies nothing.
        flat = [each if each.dim() == 2 else each.movedim(1, -1).flatten(1) for each in outputs]
        flat += inputs[len(outputs) :]
        return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.heads(self.features(inputs))


class QNetwork(nn.Module):
    """Q-values (N, B, A): a trained ensemble, plus a frozen random one if `prior_scale` asks for it.

    The layers work with values of about 1. `value_scale` turns their outputs into the env's unit.
    """

    value_scale: Tensor  # how large values are
    value_offset: Tensor  # what an output of 0 is worth
    reward_scale: Tensor  # how large the largest reward is
    edges: Tensor  # of the bins, for heads that give histograms
    centres: Tensor

    def __init__(
        self,
        spec: EnvSpec,
        frame_stack: int,
        settings: AgentSettings,
        torso: Torso,
        head: Head | None = None,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.prior_scale = settings.prior_scale
        self._gap_widening = settings.gap_widening
        self.autocast = settings.precision == "bfloat16"
        example = unpack(torch.zeros(1, frame_stack, spec.observation_bytes, dtype=torch.uint8), spec)
        self._sibling = partial(Ensemble, example, torso=torso)
        ensemble = partial(Ensemble, example, spec.actions, settings, torso, head or usual_heads)
        self.trained = ensemble(recurrent=settings.recurrent)
        self._clips_rewards = settings.clip_rewards
        self.prior = ensemble().requires_grad_(False) if settings.prior_scale else None
        self.normalizer = None
        if settings.normalize_observations and any(each.kind == "vector" for each in spec.components):
            self.normalizer = Normalizer(spec, frame_stack)
        images = sum(each.kind == "image" for each in spec.components)
        self.image_scaler = ImageScaler(spec) if settings.scale_images and images else None
        self.register_buffer("value_scale", torch.ones(()))
        self.register_buffer("value_offset", torch.zeros(()))
        self.register_buffer("reward_scale", torch.ones(()))
        self.offset_heads = settings.heads if isinstance(self.trained.heads, OffsetHeads) else 0
        self.has_histograms = bool(settings.bins_shape or self.offset_heads)
        self._has_own_range = self.has_histograms and bool(settings.value_range)
        self.value_range = settings.value_range or (-_HISTOGRAM_REACH, _HISTOGRAM_REACH)
        edges = torch.linspace(*self.value_range, settings.value_bins + 1)
        self.register_buffer("edges", edges, persistent=False)
        self.register_buffer("centres", (edges[1:] + edges[:-1]) / 2, persistent=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval()
        # A user's modules may have dropout or batch statistics. Ours are spared the cost of switching modes.
        self.has_own_modules = head is not None or is_reference(settings.torso)
        self._one_hot_offsets = None
        lookups = [each for each in self.modules() if isinstance(each, LookupLinear)]
        if lookups and spec.is_discrete and not is_reference(settings.torso):
            self._one_hot_offsets = one_hot_offsets(spec, frame_stack)
            for layer in lookups:
                layer.lay_out_by_column()

    @property
    def device(self) -> torch.device:
        return self.value_scale.device

    @property
    def feature_count(self) -> int:
        return self.trained.feature_count

    @property
    def reward_to_value(self) -> Tensor:
        return self.reward_scale / self.value_scale

    @property
    def output_scale(self) -> Tensor | float:
        """A `value_range` that the user has set is in the env's unit already."""
        return 1.0 if self._has_own_range else self.value_scale

    @torch.no_grad()
    def set_scales(self, *, reward: float, value: float, q_factor: float) -> None:
        """Q changes only by `q_factor`: the last layer makes up for the rest, as in PopArt.

        Histograms and a user's own head have no such layer. They have to learn the change.
        """
        for module in () if self.has_histograms else self.modules():
            for weights in module.last_layer() if isinstance(module, LinearHeads | SeparateHeads) else ():
                weights.mul_(q_factor * self.value_scale.item() / value)
        self.reward_scale.fill_(reward)
        self.value_scale.fill_(value)

    def calibrate(self, inputs: list[Tensor]) -> None:
        """Fits the normalisers to a run's first data, whatever they have seen before."""
        if self.normalizer is not None:
            self.normalizer.calibrate(inputs[-1])
        if self.image_scaler is not None:
            self.image_scaler.calibrate(inputs)

    def sibling(self, outputs: int, settings: AgentSettings, head: Head) -> Ensemble:
        """A new network with a torso like this one's. It takes what `normalized` returns."""
        network = self._sibling(outputs, settings, head=head)
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def unpack(self, stacks: Tensor) -> list[Tensor]:
        """Apart from `forward`, so that the online and target networks can share its result."""
        if self._one_hot_offsets is not None and stacks.is_cpu:  # a GPU multiplies one-hot codes at no cost
            return [one_hot_places(stacks, self._one_hot_offsets)]
        return unpack(stacks, self.spec)

    def illegal(self, stacks: Tensor) -> Tensor | None:
        """The actions (N, A) that each state rules out, or None if the env has no masks."""
        return stacks[:, -1, -self.spec.actions :].bool() if self.spec.masked else None

    def normalized(self, inputs: list[Tensor]) -> list[Tensor]:
        if self.image_scaler is not None:
            inputs = self.image_scaler(inputs)
        return inputs if self.normalizer is None else [*inputs[:-1], self.normalizer(inputs[-1])]

    def forward(self, inputs: list[Tensor], tape: Tape | None = None) -> Tensor:
        """A recurrent network takes the inputs of a whole `tape`, and gives the values of its `rows`."""
        return self._q_values(self._pass(inputs, tape).outputs)[0]

    def step(self, inputs: list[Tensor], carry: Carry | None) -> tuple[Tensor, Tensor]:
        """Q-values at the next step of E episodes, and the memory's new state."""
        _, outputs, state = self._pass(inputs, carry)
        return self._q_values(outputs)[0], state.flatten(1)

    def predict(self, inputs: list[Tensor], actions: Tensor, tape: Tape | None = None) -> Prediction:
        """The pass that is differentiated, and the only one in training mode. actions: (N, 1)."""
        if self.normalizer is not None:
            self.normalizer.update(inputs[-1])
        if self.image_scaler is not None:
            self.image_scaler.update(inputs)
        if self.has_own_modules:
            self.trained.train()
        features, outputs, _ = self._pass(inputs, tape)
        if self.has_own_modules:
            self.trained.eval()
        (q, lifts), index = self._q_values(outputs), actions.unsqueeze(1)
        taken = q.gather(2, index.expand(-1, q.shape[1], 1)).squeeze(2)
        if not self.has_histograms:
            return Prediction(q, taken, features, None)
        chosen, heads = outputs.take_along_dim(index.unsqueeze(3), dim=2).squeeze(2), self.offset_heads
        offsets = self.output_scale * chosen[:, 0, :heads] if heads else None
        lift = 0.0 if lifts is None else self.output_scale * lifts.gather(2, index).squeeze(2)
        return Prediction(q, taken, features, chosen[:, :, heads:], offsets, lift)

    def _q_values(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Q, and what of it narrows the gaps, in the outputs' unit."""
        if heads := self.offset_heads:
            means = outputs[..., heads:].softmax(dim=3) @ self.centres
            outputs = means + outputs[:, 0, :, :heads].transpose(1, 2)
        elif self.has_histograms:
            outputs = outputs.softmax(dim=3) @ self.centres
        lifts = None
        if self._gap_widening:
            widest = _WIDEST_GAP * self.value_scale if self._has_own_range else _WIDEST_GAP
            lifts = narrowing(outputs=outputs, share=self._gap_widening, widest=widest)
            outputs = outputs + lifts
        return self.value_offset + self.output_scale * outputs, lifts

    def _pass(self, inputs: list[Tensor], history: Carry | Tape | None) -> _Pass:
        inputs = self.normalized(inputs)
        if not self.autocast:
            return self._layers(inputs, history)
        with torch.autocast(inputs[0].device.type, torch.bfloat16, cache_enabled=False):
            return _Pass(*(each.float() for each in self._layers(inputs, history)))

    def _layers(self, inputs: list[Tensor], history: Carry | Tape | None) -> _Pass:
        features = self.trained.features(inputs)
        state = features[:, :0]
        if (memory := self.trained.memory) is not None:
            if history is None:
                raise RunError("a recurrent network needs a history. In a part, that is `batch.tape`")
            rewards = history.rewards.clamp(-1, 1) if self._clips_rewards else history.rewards
            features, state = memory(features, history, (rewards / self.reward_scale).tanh())
        if isinstance(history, Tape):
            features = features.index_select(0, history.rows)
            inputs = [each.index_select(0, history.rows) for each in inputs if self.prior is not None]
        outputs = self.trained.heads(features)
        if self.prior is not None:
            outputs = outputs + self.prior_scale * self.prior(inputs)
        return _Pass(features, outputs, state)
