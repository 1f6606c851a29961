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

_MOST_BYTES = 96 * 2**20  # a replay keeps every tensor, and a larger function gains too little for that
_ARITHMETIC = {"add", "sub", "mul", "div"}
_UNFILLED = {"empty", "empty_like", "new_empty"}  # any content will do, so a replay skips them
_CONSTANTS = {"arange", "full", "new_zeros", "ones", "ones_like", "scalar_tensor", "zeros", "zeros_like"}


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
            self._kernels = None if recording.is_too_large else recording.kernels
        elif self._kernels is None:
            return self._function(*inputs)
        else:
            with torch._C._InferenceMode(True):  # `torch.inference_mode` takes as long as three kernels
                for static, fresh in zip(self._inputs, inputs, strict=True):
                    static.copy_(fresh)
                for kernel in self._kernels:
                    kernel()
        return self._outputs


class _Recording(OperatorHook):
    def __init__(self) -> None:
        super().__init__()
        self.is_too_large = False
        self._kernels: list[
            tuple[Kernel, set[int]]
        ] = []  # each with its result's memory, if that is constant
        self._overwritten: set[int] = set()
        self._bytes = 0

    @property
    def kernels(self) -> list[Kernel]:
        """Constants are left out, unless another kernel writes over them."""
        return [each for each, constant in self._kernels if not constant or constant & self._overwritten]

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Aliases keep their shapes when a later operator, such as `squeeze_`, changes the original's.
        given, named = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = operator(*args, **kwargs or {})
        if self.is_too_large or torch.Tag.inplace_view in operator.tags:
            return result
        name = operator.overloadpacket.__name__
        if name.rstrip("_") in _ARITHMETIC and _is_float32_and_number(*given[:2]):
            # Torch would make a tensor of the number in every call.
            given = given[0], torch.tensor(given[1], dtype=torch.float32), *given[2:]
        if name == "_foreach_add_" and all(_is_float32_and_number(each, given[1]) for each in given[0]):
            given, named = (given[0], torch.tensor(given[1], dtype=torch.float32)), {"alpha": 1}
        if operator._schema.is_mutable:
            self._overwritten |= memory_of((given, named))
            self._kernels.append((partial(_in_place(operator, name), *given, **named), set()))
        elif memory_of(result) - memory_of((given, named)):  # else it is a view
            results = tree_map_only(Tensor, Tensor.detach, result)
            constant = memory_of(result) if name in _CONSTANTS else set()
            if name not in _UNFILLED:
                self._kernels.append((_writing_to(results, operator, name, given, named), constant))
            self._bytes += sum(each.nbytes for each in tree_leaves(result) if each is not None)
        if self._bytes > _MOST_BYTES:
            self.is_too_large, self._kernels = True, []
        return result


def _is_float32_and_number(first: Any, second: Any) -> bool:
    return isinstance(first, Tensor) and first.dtype == torch.float32 and type(second) in (int, float)


def _in_place(operator: Any, name: str) -> Any:
    """Torch's methods and functions are quicker to call than its operators."""
    if name.startswith(("_foreach_", "_fused_adam")) and name.endswith("_"):
        return getattr(torch, name)
    return getattr(Tensor, name, operator) if name.endswith("_") else operator


def _writing_to(results: Any, operator: Any, name: str, args: Any, kwargs: Any) -> Kernel:
    """Through `out=` where torch has it for this operator, and else through a copy."""
    if name in ("_to_copy", "clone"):
        return partial(results.copy_, args[0])
    if name == "sum" and len(args) == 1 and not kwargs:
        args = args[0], None  # `out=` needs the dimensions to be named
    function = getattr(torch, name, None)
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
