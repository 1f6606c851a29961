"""Sets torch's global switches for our own work, and gives the caller's back afterwards."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from bayes_ucbdqn.common.machine import keep_freed_memory
from bayes_ucbdqn.runs.seeds import keeping_torch_generators

_BACKENDS: Any = torch.backends  # its flags have no type annotations


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Gradients on, autocast off, and new tensors in float32 on the CPU, whatever the caller has set."""
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            undo.enter_context(torch.autocast(device_type, enabled=False))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":  # the context slows every call of torch
            undo.enter_context(torch.device("cpu"))
        yield


@contextmanager
def torch_configured(
    device: torch.device, threads: int, precision: str, deterministic: bool = False
) -> Iterator[None]:
    """`torch_defaults`, with a run's threads, precision and choice of algorithms."""
    keep_freed_memory()
    on_cuda = device.type == "cuda"
    with ExitStack() as undo:
        undo.enter_context(torch_defaults())
        undo.enter_context(keeping_torch_generators())
        undo.enter_context(float32_precision(on_cuda and precision == "tf32", with_cudnn=on_cuda))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if deterministic and device.type != "cpu":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with this
            undo.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True)
        if on_cuda:
            undo.enter_context(torch.cuda.device(device))
            _set(
                undo, _BACKENDS.cudnn, enabled=True, benchmark=not deterministic, deterministic=deterministic
            )
        yield


@contextmanager
def float32_precision(tf32: bool = False, *, with_cudnn: bool = True) -> Iterator[None]:
    """Products and convolutions of float32 run in full precision, or in TF32.

    Torch has two sets of flags for this, and raises when the older one is read while they disagree.
    So only `fp32_precision` is read, and the older setters, which write both sets, make the change.
    """
    matmul, cudnn, mkldnn = _BACKENDS.cuda.matmul, _BACKENDS.cudnn, _BACKENDS.mkldnn
    with ExitStack() as undo:
        for operation in (matmul, mkldnn.matmul, *([cudnn.conv, cudnn.rnn] if with_cudnn else [])):
            undo.callback(_restore_precision, operation, operation.fp32_precision)
        # Outermost first, since a flag that is "none" reads as the one above it.
        for level in (_BACKENDS, cudnn, mkldnn, mkldnn.conv, mkldnn.rnn):
            _set(undo, level, fp32_precision="none")
        before = "high" if matmul.fp32_precision == "tf32" else "highest"
        before = "medium" if mkldnn.matmul.fp32_precision == "bf16" else before
        undo.callback(torch.set_float32_matmul_precision, before)
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        if with_cudnn:
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
            cudnn.allow_tf32 = tf32
        yield


def _restore_precision(operation: Any, precision: str) -> None:
    operation.fp32_precision = "none"  # it follows the flag above it again, if that gives the same
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


def _set(undo: ExitStack, backend: object, **flags: object) -> None:
    for name, value in flags.items():
        undo.callback(setattr, backend, name, getattr(backend, name))
        setattr(backend, name, value)
