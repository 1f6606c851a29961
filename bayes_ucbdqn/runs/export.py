"""A policy as one file that runs without this package: ONNX, or torch's own format."""

import copy
import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.action_product import ActionProduct
from bayes_ucbdqn.common.components import Component
from bayes_ucbdqn.common.env_spec import MASK_KEY
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import write_atomically
from bayes_ucbdqn.common.plugins import import_extra
from bayes_ucbdqn.common.settings import nested
from bayes_ucbdqn.deep.networks.inputs import torso_inputs
from bayes_ucbdqn.deep.networks.memory import NO_ACTION, Carry, Memory
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.views import best_actions, legal_scores
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.evaluation.episodes import evaluation_view
from bayes_ucbdqn.runs.seeds import keeping_torch_generators
from bayes_ucbdqn.runs.torch_state import float32_precision, torch_defaults

OUTPUTS = ("action", "q_values")
# What a recurrent policy takes and gives besides. Its state is the memory's, and then 1 + the last action.
MEMORY_INPUTS, MEMORY_OUTPUT = ("reward", "state"), "next_state"
OPSET = 20
_DTYPES = {"uint8": np.uint8, "float32": np.float32, "int32": np.int64}  # of an input, by the stored one
_EXAMPLES = 8
_TOLERANCE = 1e-3  # of the largest value: far above float32's rounding


def output_names(plan: Plan) -> tuple[str, ...]:
    return (*OUTPUTS, MEMORY_OUTPUT) if plan.config.recurrent else OUTPUTS


class Policy(nn.Module):
    """What `Player.act_batch` does, in tensor operations alone, and in float32 on the CPU."""

    def __init__(self, network: QNetwork, plan: Plan) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu().requires_grad_(False)
        self.network.autocast = False
        self.spec, self.config = network.spec, plan.config
        self.view = evaluation_view(plan)
        indices = torch.arange(self.spec.actions).numpy()
        self.env_actions = nn.Buffer(torch.from_numpy(self.spec.action_entries(indices)).long())
        self.outputs = output_names(plan)
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        spec = self.spec
        arrays = [self._as_stored(*pair) for pair in zip(inputs, spec.components, strict=False)]
        q, state = self.network.step(torso_inputs(arrays, spec), self.carry(inputs))
        illegal = self._illegal(inputs[len(arrays)]) if spec.masked else None
        best = best_actions(self.view, q, illegal, self.config)[:, :1]
        outputs = [self.env_actions[best[:, 0]], q]
        if self.config.recurrent:
            outputs.append(torch.cat([state, best - NO_ACTION], dim=1))
        return tuple(each.detach() for each in outputs)  # torch 2.9 loads every weight with gradients on

    def carry(self, inputs: Sequence[Tensor]) -> Carry | None:
        """A state of zeros begins an episode, and no reward counts then."""
        if not self.config.recurrent:
            return None
        rewards, state = inputs[-2:]
        actions = state[:, -1].long() + NO_ACTION
        return Carry(state[:, :-1], actions, rewards * (actions != NO_ACTION))

    @property
    def takes_two_kinds_of_mask(self) -> bool:
        product = self.spec.action_product
        return self.spec.masked and product is not None and len(product.counts) > 1

    def _as_stored(self, values: Tensor, component: Component) -> Tensor:
        """(N, k, *stored_shape), as `Component.pack` makes it."""
        if self.config.frame_stack == 1:
            values = values.unsqueeze(1)
        if component.kind == "discrete":
            return values - torch.tensor(component.starts).view(component.shape)
        values = values.to(torch.float32, copy=True)  # what follows scales it in place
        if (side := component.pooling) > 1:
            sums = component.block_sums(values)
            values = ((sums + 0.5) / side**2).floor()  # the half keeps rounding from crossing a whole number
        return values

    def _illegal(self, mask: Tensor) -> Tensor:
        product = self.spec.action_product
        legal = (
            _legal_combinations(mask.float(), product)
            if product and self.takes_two_kinds_of_mask
            else mask.float()
        )
        return legal == 0


def _legal_combinations(mask: Tensor, product: ActionProduct) -> Tensor:
    """The mask over combinations, from one over them or over each entry's values. Its width tells which."""
    values, combinations = sum(product.counts), math.prod(product.counts)
    is_by_entry = torch.ones_like(mask).sum(dim=1, keepdim=True) == values
    padded = nn.functional.pad(mask, (0, values + combinations))
    combined, *others = padded[:, :values].split(product.counts, dim=1)
    for entry in others:
        combined = (combined.unsqueeze(2) * entry.unsqueeze(1)).flatten(1)
    return torch.where(is_by_entry, combined, padded[:, :combinations])


@torch_defaults()
def export(network: QNetwork, plan: Plan, path: Path) -> dict[str, str]:
    """Writes the policy, once it has agreed with the agent. Returns each input's dtype and shape by name."""
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise InputError(f"an exported policy's name must end in .onnx or .pt2, not {path.name!r}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
    if as_onnx := suffix == ".onnx":
        import_extra("onnxscript", extra="onnx")
        import_extra("onnxruntime", extra="onnx")
    policy = Policy(network, plan)
    inputs = dict(zip(_input_names(policy), _examples(policy), strict=True))
    with _quietly(), float32_precision(), keeping_torch_generators():
        try:
            data = _serialize(policy, inputs, as_onnx)
            outputs = _run(data, inputs, as_onnx)
        except Exception as error:
            while error.__cause__:
                error = error.__cause__  # type: ignore[assignment]
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.200}"
            raise RunError(
                f"torch cannot export this policy ({reason}). A torso, head or view must not branch on values"
            ) from error
        _require_agreement(policy, list(inputs.values()), *outputs)
    try:
        write_atomically(path, data)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error
    return {
        name: f"{each.dtype} ({', '.join(map(str, ['batch', *each.shape[1:]]))})"
        for name, each in inputs.items()
    }


def _input_names(policy: Policy) -> list[str]:
    """A name for each input, which no other input and no output has."""
    names: list[str] = []
    spec = policy.spec
    others = [MASK_KEY] * spec.masked + [*MEMORY_INPUTS] * policy.config.recurrent
    for path in (component.path for component in spec.components):
        is_a_name = path and path[0] and isinstance(path[0], str)
        name = ".".join(map(str, path if is_a_name else ("observation", *path)))
        while name in (*policy.outputs, *others, *names):
            name = f"observation.{name}"
        names.append(name)
    return names + others


def _examples(policy: Policy) -> list[np.ndarray]:
    """A batch of each input: random values, and real vectors at and near the normaliser's mean.

    An entry that never varied is divided by almost 0, so only its mean shows whether that goes well.
    """
    spec, stack, normalizer = policy.spec, policy.config.frame_stack, policy.network.normalizer
    rng, batch = np.random.default_rng(0), (_EXAMPLES, stack)
    inputs, start = [], 0  # in the normaliser's flat vector
    values: np.ndarray
    for each in spec.components:
        shape = (*batch, *each.shape)
        if each.kind == "discrete":
            values = (rng.integers(each.counts, size=(*batch, len(each.counts))) + each.starts).reshape(shape)
        elif each.kind == "symbols":
            values = rng.integers(each.counts, size=shape)
        else:
            values = rng.random(shape) * (2 if each.dtype == "uint8" and each.scale == 1 else 1 / each.scale)
            values[0] = 0
        if normalizer is not None and each.kind in ("vector", "discrete"):
            place = slice(start, start := start + stack * (sum(each.counts) or math.prod(each.shape)))
            if each.dtype == "float32":
                mean, spread = normalizer.mean[place].numpy(), normalizer.variance[place].sqrt().numpy()
                near = mean + spread * rng.normal(size=(4, len(mean))) * np.arange(4)[:, None]
                values[-4:] = near.reshape(4, *shape[1:]) / each.scale
        inputs.append((values if stack > 1 else values[:, 0]).astype(_DTYPES[each.dtype]))
    if spec.masked:
        illegal = rng.random((_EXAMPLES, spec.actions)) < 0.5  # as a packed observation ends
        illegal[np.arange(_EXAMPLES), rng.integers(spec.actions, size=_EXAMPLES)] = False
        inputs.append(spec.mask_in(illegal))
    if policy.config.recurrent:
        state = rng.normal(size=(_EXAMPLES, Memory.size + 1)).astype(np.float32)
        state[:, -1] = rng.integers(spec.actions + 1, size=_EXAMPLES)
        inputs += [rng.normal(size=_EXAMPLES).astype(np.float32), state]
    return inputs


def _serialize(policy: Policy, inputs: dict[str, np.ndarray], as_onnx: bool) -> bytes:
    batch = torch.export.Dim("batch")
    axes = [{0: batch} for _ in inputs]
    if policy.takes_two_kinds_of_mask:
        axes[len(policy.spec.components)][1] = torch.export.Dim("mask_width")
    shapes = (tuple(axes),)
    # Tracing takes other inputs than the check, and fewer, so that whatever it froze shows.
    examples = tuple(torch.tensor(each[:3]) for each in inputs.values())
    program = torch.export.export(policy, examples, dynamic_shapes=shapes, strict=False)
    program.example_inputs = None  # from these, torch 2.9 makes a check of several inputs that cannot run
    if as_onnx:
        return _to_onnx(program, shapes, [*inputs, *policy.outputs])
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it has this machine's paths
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()


def _to_onnx(program: torch.export.ExportedProgram, shapes: tuple, names: Sequence[str]) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
    from onnxscript.optimizer import fold_constants, remove_unused_nodes

    # The exporter's optimiser takes any constant below 1e-8 for 0, and so drops the ε of a division.
    # Runtimes optimise a model anyway when they load it.
    converted = torch.onnx.export(
        program, dynamic_shapes=shapes, opset_version=OPSET, dynamo=True, optimize=False, verbose=False
    )
    assert converted is not None
    fold_constants(converted.model)  # or ONNX Runtime warns of those that it cannot fold
    remove_unused_nodes(converted.model)
    graph = converted.model.graph
    for value, name in zip((*graph.inputs, *graph.outputs), names, strict=True):
        value.name = name
    NameFixPass()(converted.model)  # renames the inner values that have an input's name
    ClearMetadataAndDocStringPass()(converted.model)  # they have this machine's paths
    return converted.model_proto.SerializeToString()


def _run(data: bytes, inputs: dict[str, np.ndarray], as_onnx: bool) -> Sequence[np.ndarray]:
    """The outputs of an exported file, loaded as its user will load it."""
    if as_onnx:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3  # errors alone
        return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"]).run(None, inputs)
    module = torch.export.load(io.BytesIO(data)).module()
    return [each.numpy() for each in module(*map(torch.tensor, inputs.values()))]


def _require_agreement(
    policy: Policy, inputs: list[np.ndarray], actions: np.ndarray, q: np.ndarray, *state: np.ndarray
) -> None:
    """Compares a file's outputs with the agent's, which packs and unpacks observations in its own way."""
    spec, network, config = policy.spec, policy.network, policy.config
    columns = [
        each.pack(nested(each.path, values) if each.path else values).reshape(
            _EXAMPLES, config.frame_stack, -1
        )
        for each, values in zip(spec.components, inputs, strict=False)
    ]
    stacks = np.pad(np.concatenate(columns, axis=2), [(0, 0), (0, 0), (0, spec.masked * spec.actions)])
    carry = policy.carry([torch.from_numpy(each) for each in inputs])
    expected, remembered = (x.numpy() for x in network.step(network.unpack(torch.from_numpy(stacks)), carry))
    if state and not np.allclose(state[0][:, :-1], remembered, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise RunError("the export's memory differs from the agent's, so nothing was written")
    difference = np.abs(q - expected).max()
    if not difference <= _TOLERANCE * np.abs(expected).max():  # NaN fails too
        raise RunError(f"the export's Q-values are {difference:.3g} off the agent's, so nothing was written")

    masks = inputs[len(spec.components)] if spec.masked else None
    illegal = None if masks is None else torch.from_numpy(np.stack([spec.illegal(each) for each in masks]))
    scores, again = (
        legal_scores(policy.view, torch.tensor(q), illegal, config)[:, 0].numpy() for _ in range(2)
    )
    indices = spec.action_index(spec.action_product.action(actions) if spec.action_product else actions)
    chosen, best = scores[np.arange(_EXAMPLES), indices], scores.max(axis=1)
    is_random = (scores != again).any()  # a user's view may be
    if not is_random and not np.allclose(chosen, best, rtol=0, atol=_TOLERANCE * np.abs(best).max()):
        raise RunError("the export picks other actions than the agent, so nothing was written")


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the exporter, which warns of much that is beside the point, like a missing torchvision."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
