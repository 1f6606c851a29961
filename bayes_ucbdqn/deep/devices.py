"""Chooses a device, and moves data to it without waiting."""

import torch
from torch import Tensor

from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.machine import has_native_bfloat16

CPU = torch.device("cpu")


def find_device(name: str) -> torch.device:
    """`auto` is CUDA if there is one, else MPS, else the CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0  # it counts unusable ones too
    counts = {"cuda": gpus, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    if name == "auto":
        return torch.device(present[0])
    kind, colon, index = name.partition(":")
    if kind not in counts or (colon and not index.isdecimal()):
        raise unknown_name("device", name, ["auto", *counts])
    if int(index or 0) >= counts[kind]:
        raise InputError(f"the device {name} is not available; this machine has {', '.join(present)}")
    return CPU if kind == "cpu" else torch.device(name)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`. From pinned memory the copy is queued, and the host goes on."""
    if tensor.device == device:
        return tensor
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def synchronize(device: torch.device) -> None:
    """Waits until the device has done all that is queued."""
    torch.get_device_module(device).synchronize()


def fastest_precision(device: str) -> str:
    is_cpu = device == "cpu" or (device == "auto" and find_device(device) == CPU)
    return "bfloat16" if has_native_bfloat16() and is_cpu else "tf32"
