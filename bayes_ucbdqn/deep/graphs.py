"""Replays a function of tensors as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

TensorFunction = Callable[..., tuple[Tensor, ...]]
Graph = Callable[[TensorFunction], TensorFunction]  # its results hold only until the next call

_EAGER_CALLS = 3  # cuDNN and cuBLAS set themselves up in the first calls, which must not be captured


def eager(function: TensorFunction) -> TensorFunction:
    return function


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
        if self._calls <= _EAGER_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                self._outputs = self._function(*inputs)
            torch.cuda.synchronize()
        else:
            if not self._inputs:
                self._inputs = [torch.empty_like(each) for each in inputs]
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._outputs = self._function(*self._inputs)
            for static, fresh in zip(self._inputs, inputs, strict=True):
                static.copy_(fresh)
            self._graph.replay()
        return self._outputs
