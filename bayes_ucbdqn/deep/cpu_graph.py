"""Replays a function of tensors as a plain list of kernels, as a CUDA graph does on a GPU.

For a small network, Python, autograd and allocation take longer than the arithmetic. A replay has none of
them: each kernel writes into the tensor that it returned when it was recorded, so views stay valid too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from bayes_ucbdqn.deep.graphs import OperatorHook, TensorFunction, memory_of

Kernel = Callable[[], object]

_MOST_BYTES = 24 * 2**20  # a larger function gains more from reusing memory that is still in the cache


class CpuGraph:
    """Records its first call, and then gives the same bits as `function`."""

    def __init__(self, function: TensorFunction) -> None:
        self._function = function
        self._is_recorded = False
        self._kernels: list[Kernel] | None = None
        self._inputs: list[Tensor] = []
        self._outputs: tuple[Tensor, ...] = ()

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if not self._is_recorded:
            self._is_recorded = True
            self._inputs = [each.clone() for each in inputs]
            with _Recording() as recording:
                self._outputs = self._function(*self._inputs)
            self._kernels = recording.kernels
        elif self._kernels is None:
            return self._function(*inputs)
        else:
            with torch.inference_mode():
                for static, fresh in zip(self._inputs, inputs, strict=True):
                    static.copy_(fresh)
                for kernel in self._kernels:
                    kernel()
        return self._outputs


class _Recording(OperatorHook):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] | None = []  # None for a function that is too large
        self._bytes = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Aliases keep their shapes when a later operator, such as `squeeze_`, changes the original's.
        given, named = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = operator(*args, **kwargs or {})
        if self.kernels is None or torch.Tag.inplace_view in operator.tags:
            return result
        if operator._schema.is_mutable:
            name = operator.overloadpacket.__name__  # a tensor's method is quicker to call than its operator
            method = getattr(Tensor, name, operator) if name.endswith("_") else operator
            self.kernels.append(partial(method, *given, **named))
        elif memory_of(result) - memory_of((given, named)):  # else it is a view
            results = tree_map_only(Tensor, Tensor.detach, result)
            self.kernels.append(_writing_to(results, operator, given, named))
            self._bytes += sum(each.nbytes for each in tree_leaves(result) if each is not None)
        if self._bytes > _MOST_BYTES:
            self.kernels = None
        return result


def _writing_to(results: Any, operator: Any, args: Any, kwargs: Any) -> Kernel:
    """Through `out=` where torch has it for this operator, and else through a copy."""
    function = getattr(torch, operator.overloadpacket.__name__, None)
    if function and torch.Tag.nondeterministic_seeded not in operator.tags:
        direct = partial(function, *args, **kwargs, out=results)
        try:
            direct()
        except TypeError:
            pass
        else:
            return direct
    compute = partial(operator, *args, **kwargs)
    if isinstance(results, Tensor):
        return lambda: results.copy_(compute())
    return lambda: [old.copy_(new) for old, new in zip(results, compute(), strict=True) if old is not None]
