"""Linear layers that are faster than `nn.Linear` on a CPU, and compute the same."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_WIDE = 2**20  # weights; smaller layers stay in the cache, and gain nothing


class WideLinear(nn.Linear):
    """For millions of weights and a small batch. It avoids two costs that grow with the weights.

    A matrix product first repacks its right operand, so the batch goes there instead of the weights.
    And the weights' gradient reuses one buffer, where a fresh one would be paged in at every update.
    """

    _buffer: Tensor | None = None
    _loan: weakref.ref | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        on_cpu = inputs.is_cpu and torch.backends.mkldnn.is_available() and not torch.compiler.is_compiling()
        if not on_cpu or self.weight.numel() < _WIDE or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        return _Product.apply(inputs, self.weight, self._room_for_a_gradient) + self.bias

    def _room_for_a_gradient(self) -> Tensor:
        """The buffer, unless an earlier gradient still lives in it. Its tensor keeps the array alive."""
        if self._buffer is None or (self._loan and self._loan() is not None):
            self._buffer = torch.empty_like(self.weight)
        array = self._buffer.numpy()
        self._loan = weakref.ref(array)
        return torch.from_numpy(array)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, room: Callable[[], Tensor]) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.room = room
        # oneDNN's product, which reads its left operand in place; `torch.mm` would repack both.
        transposed = torch.ops.mkldnn._linear_pointwise(weight, inputs.contiguous(), None, "none", [], "")
        return transposed.T.contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (gradient,), (inputs, weight) = gradients, context.saved_tensors
        for_inputs = gradient @ weight if context.needs_input_grad[0] else None
        return for_inputs, torch.mm(gradient.T, inputs, out=context.room()), None


class BatchedLinear(nn.Module):
    """B linear layers in one product: (B, N, inputs) to (B, N, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5  # as nn.Linear draws its weights
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


class LookupLinear(nn.Linear):
    """Given floats it is `nn.Linear`. Given places (N, ones) it adds up those columns of its weights,
    at a cost that does not grow with the number of states.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.is_floating_point():
            return super().forward(inputs)
        return nn.functional.embedding(inputs, self.weight.T).sum(dim=1) + self.bias

    def lay_out_by_column(self) -> None:
        """Keeps the values and the shape, and puts each column in one piece in memory."""
        self.weight.data = self.weight.data.T.contiguous().T
