"""What a run needs from the machine, checked before anything is allocated or written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.machine import (
    available_memory,
    format_bytes,
    nvidia_gpu,
    usable_cores,
)
from bayes_ucbdqn.deep.devices import CPU, find_device
from bayes_ucbdqn.deep.replay.memory import ReplayShape
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.logs.progress import warn
from bayes_ucbdqn.runs.needs import Needs, network_too_large

_MOST_THREADS = 16
_HEADROOM_BYTES = 150_000_000  # for the envs and for saving; Python and torch are in memory already
_CUDA_RESERVE_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Resources:
    device: torch.device
    threads: int
    replay: ReplayShape
    replay_device: torch.device


def claim_resources(plan: Plan, spec: EnvSpec) -> Resources:
    config, needs = plan.config, Needs.of(plan, spec)
    device = choose_device(config.device)
    if config.replay_device == "cuda" and device.type != "cuda":
        raise InputError(f"replay_device = 'cuda' needs a CUDA device, but the run is on {device}")
    replay_device, room = CPU, available_memory() - _HEADROOM_BYTES - needs.network_bytes
    if room < 0:
        raise network_too_large(spec, _HEADROOM_BYTES + needs.network_bytes)
    if device.type == "cuda":
        room_on_device = torch.cuda.mem_get_info(device)[0] - needs.network_bytes
        room_on_device = _beside_the_batch(room_on_device, needs, config) - _CUDA_RESERVE_BYTES
        fits = needs.replay.nbytes <= room_on_device
        if config.replay_device == "cuda" or (config.replay_device == "auto" and fits):
            replay_device, room = device, max(0, room_on_device)
    else:
        room = _beside_the_batch(room, needs, config)
    if needs.replay.nbytes > room:
        fitting = int(config.replay_steps * 0.95 * room / needs.replay.nbytes)
        raise InputError(
            f"a replay of {config.replay_steps:,} steps needs {format_bytes(needs.replay.nbytes)}, but "
            f"{format_bytes(room)} is free for it. Lower replay_steps: --set replay_steps={fitting}"
        )
    return Resources(device, choose_threads(config, spec), needs.replay, replay_device)


def _beside_the_batch(room: int, needs: Needs, config: Config) -> int:
    if needs.batch_bytes > room:
        raise InputError(
            f"a batch of {config.batch_size:,} needs {format_bytes(needs.batch_bytes)}, but "
            f"{format_bytes(max(0, room))} is free for it. Lower batch_size, or make the network smaller"
        )
    return room - needs.batch_bytes


def choose_device(name: str) -> torch.device:
    """`find_device`, with the remedy if the machine has an NVIDIA GPU that torch cannot use."""
    wants_cuda = name == "auto" or name.startswith("cuda")
    if wants_cuda and not torch.cuda.is_available() and (gpu := nvidia_gpu()):
        cuda = torch.version.cuda
        reason = (
            f"needs a driver for CUDA {cuda}, and the driver is {gpu[1]}"
            if cuda
            else "was built without CUDA"
        )
        problem = (
            f"this machine has a GPU ({gpu[0]}), but torch {torch.__version__} cannot use it: it {reason}. "
            f"{'Update the driver, or install' if cuda else 'Install'} a torch for the CUDA version that "
            "nvidia-smi shows (https://pytorch.org/get-started/locally/)"
        )
        if name != "auto":
            raise InputError(problem)
        warn(f"{problem}. Training on the CPU; with --device cpu this is not repeated")
    return find_device(name)


@contextmanager
def naming_a_lack_of_memory() -> Iterator[None]:
    """The check beforehand is an estimate, and other programs take memory too."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(
            error
        ):
            raise
        raise RunError("out of memory. Lower batch_size, replay_steps or the network's size") from error


def choose_threads(config: Config, spec: EnvSpec) -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    most = min(usable_cores(), (limit.isdecimal() and int(limit)) or _MOST_THREADS)
    return config.threads or (most if spec.has_screens else 1)
