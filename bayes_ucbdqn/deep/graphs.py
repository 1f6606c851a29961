"""Records the kernels of a function of tensors once, and replays them without running its Python.

That is only right for a function that launches the same kernels in every call: it keeps its shapes, reads
no tensor's value, and holds whatever changes in tensors. `checked` makes sure of that.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

TensorFunction = Callable[..., tuple[Tensor, ...]]
Graph = Callable[[TensorFunction], TensorFunction]  # its results hold only until the next call

_LONGEST_CHECK_PERIOD = 4096  # calls. A check costs as much as 40 replays
_LARGEST_CONSTANT = 2**16
_CUDA_WARM_UP_CALLS = 3  # cuDNN and cuBLAS set themselves up in the first calls, which must not be captured


class CannotRecord(Exception):
    """A graph has failed to record its function, which has had no effect."""


def checked(
    function: TensorFunction, graph: Graph | None, warn: Callable[[str], None], owners: Iterable[object] = ()
) -> TensorFunction:
    """`function` as a graph, for as long as plain calls show that replaying it is right.

    Calls 2, 3, 4, 8, 16, … and then every 4,096th are plain. Each must launch the kernels of the one
    before, and leave the Python attributes of `owners` as they were.
    """
    if graph is None:
        return function
    replay: TensorFunction | None = graph(function)
    calls, kernels = 0, None

    def give_up(problem: str) -> None:
        nonlocal replay
        replay = None
        warn(
            f"{function.__qualname__} cannot be replayed as a graph: {problem}. "
            "It runs as plain Python from now on, as with cpu_graphs = false and cuda_graphs = false"
        )

    def call(*inputs: Tensor) -> tuple[Tensor, ...]:
        nonlocal calls, kernels
        calls += 1
        if replay is None or calls == 1:  # the first call may set up state
            return function(*inputs)
        if calls > 3 and calls.bit_count() > 1 and calls % _LONGEST_CHECK_PERIOD:
            try:
                return replay(*inputs)
            except CannotRecord as error:
                give_up(str(error))
                return function(*inputs)
        before = _plain_attributes(owners)
        with _Trace(inputs) as trace:
            outputs = function(*inputs)
        problem = trace.problem or _change_in(before, _plain_attributes(owners))
        if not problem and kernels is not None and kernels != trace.kernels:
            problem = "its operations or their constants change between calls"
        if problem:
            late = f". Up to {min(calls // 2, _LONGEST_CHECK_PERIOD)} calls may have missed that"
            give_up(problem + late * (calls > 4))
        kernels = trace.kernels
        return outputs

    return call


def _plain_attributes(owners: Iterable[object]) -> dict[str, Any]:
    """Numbers and text by their value, and containers by their length."""
    return {
        f"{type(owner).__name__}.{name}": len(value) if isinstance(value, list | dict | set) else value
        for owner in owners
        for name, value in vars(owner).items()
        if isinstance(value, int | float | str | list | dict | set)
    }


def _change_in(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    return next((f"it changes {name}" for name in after if before.get(name) != after[name]), None)


def _leaves(values: Any) -> list[Any]:
    """As `tree_leaves` of torch, which would take half of a check's time."""
    values = tuple(values.values()) if isinstance(values, dict) else values
    return (
        [leaf for each in values for leaf in _leaves(each)] if isinstance(values, (list, tuple)) else [values]
    )


def memory_of(values: Any) -> set[int]:
    """The addresses of the storages of all tensors in a nested structure."""
    tensors = (each for each in _leaves(values) if isinstance(each, Tensor) and each.numel())
    return {each.untyped_storage().data_ptr() for each in tensors}


class OperatorHook(TorchDispatchMode):
    """Sees each of torch's operators as it runs, those of the backward pass too."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping the compiler would import it, which takes seconds


class _Trace(OperatorHook):
    """Lists the operators with their constants, their shapes and the lasting tensors that they use."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.kernels: list[Any] = []
        self.problem: str | None = None
        self._passing = memory_of(list(inputs))  # tensors that each call has anew

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        leaves = _leaves((args, kwargs))
        if (
            operator is torch.ops.aten.lift_fresh.default
        ):  # from Python or NumPy: a constant, or scratch memory
            self.kernels.append(result.tolist() if result.numel() <= _LARGEST_CONSTANT else result.shape)
            self._passing |= memory_of(result)
            return result
        selects = operator is not torch.ops.aten.index.Tensor or any(
            isinstance(each, Tensor) and each.dtype == torch.bool for each in leaves[1:]
        )
        if torch.Tag.data_dependent_output in operator.tags:
            self.problem = "it reads a tensor's value in Python"
        elif torch.Tag.dynamic_output_shape in operator.tags and selects:
            self.problem = f"the shape that {operator} gives depends on values"
        if operator not in (torch.ops.aten.empty_like.default, torch.ops.aten.detach.default):  # no work
            self.kernels.append((operator, *map(self._describe, leaves)))
        self._passing |= memory_of(result) - memory_of(leaves)
        return result

    def _describe(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return repr(value)  # NaN is not equal to itself
        return value.shape, value.data_ptr() if memory_of(value) - self._passing else None


class CudaGraph:
    """Calls `function` eagerly a few times, then captures it and replays the capture.

    Every call has its effect exactly once, so capturing changes no result. The function must keep its
    shapes and never read a tensor on the host.
    """

    def __init__(self, function: TensorFunction) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0
        self._inputs: list[Tensor] = []
        self._outputs: tuple[Tensor, ...] = ()

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        self._calls += 1
        if self._calls <= _CUDA_WARM_UP_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                self._outputs = self._function(*inputs)
            torch.cuda.synchronize()
        else:
            if not self._inputs:
                self._inputs = [torch.empty_like(each) for each in inputs]
                self._capture()
            for static, fresh in zip(self._inputs, inputs, strict=True):
                static.copy_(fresh)
            self._graph.replay()
        return self._outputs

    def _capture(self) -> None:
        try:
            # A capture that fails would leave its own stream as the current one.
            with torch.cuda.stream(self._stream), torch.cuda.graph(self._graph, stream=self._stream):
                self._outputs = self._function(*self._inputs)
        except RuntimeError as error:
            raise CannotRecord(str(error).splitlines()[0]) from error
