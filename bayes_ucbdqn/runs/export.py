"""A policy as one file that runs without this package: ONNX, or torch's own format."""

import copy
import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from bayes_ucbdqn.common.env_spec import MASK_KEY, ActionProduct, Component
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.files import write_atomically
from bayes_ucbdqn.common.plugins import import_extra
from bayes_ucbdqn.deep.networks.inputs import torso_inputs
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.views import best_actions
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.evaluation.episodes import evaluation_view

OUTPUTS = ("action", "q_values")
_EXAMPLE_BATCH = 3  # torch would take a batch of 1 for a constant
_DTYPES = {"uint8": torch.uint8, "float32": torch.float32, "int32": torch.int64}  # by the stored one


class Policy(nn.Module):
    """What `TrainedAgent.act_batch` does, in tensor operations alone, and in float32 on the CPU."""

    def __init__(self, network: QNetwork, plan: Plan) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu().requires_grad_(False)
        self.network.autocast = False
        self._spec, self._config = network.spec, plan.config
        self._view = evaluation_view(plan)
        indices = torch.arange(self._spec.actions).numpy()
        self.env_actions = nn.Buffer(torch.from_numpy(self._spec.action_entries(indices)).long())
        self.eval()

    def examples(self) -> dict[str, Tensor]:
        """An input of each name, in order."""
        spec, stack = self._spec, self._config.frame_stack
        batch = (_EXAMPLE_BATCH, stack) if stack > 1 else (_EXAMPLE_BATCH,)
        inputs = {
            _input_name(each): torch.zeros(*batch, *each.shape, dtype=_DTYPES[each.dtype])
            for each in spec.components
        }
        if spec.masked:
            inputs[MASK_KEY] = torch.ones(_EXAMPLE_BATCH, spec.actions, dtype=torch.int8)
        return inputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        spec = self._spec
        arrays = [self._as_stored(*pair) for pair in zip(inputs, spec.components, strict=False)]
        q = self.network(torso_inputs(arrays, spec))
        illegal = self._illegal(inputs[-1]) if spec.masked else None
        return self.env_actions[best_actions(self._view, q, illegal, self._config)[:, 0]], q

    @property
    def takes_two_kinds_of_mask(self) -> bool:
        product = self._spec.action_product
        return self._spec.masked and product is not None and len(product.counts) > 1

    def _as_stored(self, values: Tensor, component: Component) -> Tensor:
        """(N, k, *stored_shape), as `Component.pack` makes it."""
        if self._config.frame_stack == 1:
            values = values.unsqueeze(1)
        if component.kind == "discrete":
            return values - torch.tensor(component.starts).view(component.shape)
        values = values.to(torch.float32, copy=True)  # what follows scales it in place
        if (side := component.pooling) > 1:
            sums = values.unflatten(3, (-1, side)).unflatten(2, (-1, side)).sum(dim=(3, 5))
            values = ((sums + 0.5) / side**2).floor()  # the half keeps rounding from crossing a whole number
        return values

    def _illegal(self, mask: Tensor) -> Tensor:
        product = self._spec.action_product
        legal = (
            _legal_combinations(mask.float(), product)
            if product and self.takes_two_kinds_of_mask
            else mask.float()
        )
        return legal == 0


def _legal_combinations(mask: Tensor, product: ActionProduct) -> Tensor:
    """From a mask over each entry's values in turn, or over the combinations. Its width tells which."""
    values, combinations = sum(product.counts), math.prod(product.counts)
    is_by_entry = torch.ones_like(mask).sum(dim=1, keepdim=True) == values
    padded = nn.functional.pad(mask, (0, values + combinations))
    combined, *others = padded[:, :values].split(product.counts, dim=1)
    for entry in others:
        combined = (combined.unsqueeze(2) * entry.unsqueeze(1)).flatten(1)
    return torch.where(is_by_entry, combined, padded[:, :combinations])


def _input_name(component: Component) -> str:
    path = component.path
    is_free = path and isinstance(path[0], str) and path not in [(name,) for name in OUTPUTS]
    return ".".join(map(str, path if is_free else ("observation", *path)))


def export(network: QNetwork, plan: Plan, path: Path) -> dict[str, str]:
    """Returns each input's dtype and shape, by its name."""
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise InputError(f"an exported policy's name must end in .onnx or .pt2, not {path.name!r}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
    if suffix == ".onnx":
        import_extra("onnxscript", extra="onnx")
    policy = Policy(network, plan)
    examples = policy.examples()
    try:
        with _quietly():
            data = _serialized(policy, examples, as_onnx=suffix == ".onnx")
    except Exception as error:
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.200}"
        raise RunError(
            f"torch cannot export this policy ({reason}). A torso, head or view must not branch on values"
        ) from error
    try:
        write_atomically(path, data)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error
    return {
        name: f"{each.numpy().dtype} ({', '.join(map(str, ['batch', *each.shape[1:]]))})"
        for name, each in examples.items()
    }


def _serialized(policy: Policy, examples: dict[str, Tensor], as_onnx: bool) -> bytes:
    batch = torch.export.Dim("batch")
    axes = [{0: batch} for _ in examples]
    if policy.takes_two_kinds_of_mask:
        axes[-1][1] = torch.export.Dim("mask_width")
    shapes = (tuple(axes),)
    program = torch.export.export(policy, tuple(examples.values()), dynamic_shapes=shapes, strict=False)
    if not as_onnx:
        buffer = io.BytesIO()
        torch.export.save(program, buffer)
        return buffer.getvalue()
    converted = torch.onnx.export(
        program,
        input_names=list(examples),
        output_names=OUTPUTS,
        dynamic_shapes=shapes,
        dynamo=True,
        verbose=False,
    )
    assert converted is not None
    return converted.model_proto.SerializeToString()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of much that does not concern this policy, such as a missing torchvision."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
