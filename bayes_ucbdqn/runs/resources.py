"""The memory, device and threads of a run, checked before anything large is allocated or written."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.machine import available_memory, format_bytes, usable_cores
from bayes_ucbdqn.deep.devices import CPU, find_device
from bayes_ucbdqn.deep.replay import ReplayShape
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.seeds import keeping_torch_generators
from bayes_ucbdqn.runs.store.lock import holding

_MOST_THREADS = 16
_HEADROOM_BYTES = 150_000_000  # for the envs and for saving; Python and torch are in memory already
_CUDA_RESERVE_BYTES = 2_000_000_000  # of each run: CUDA's context, the batches and the graphs
_PROCESS_BYTES = 600_000_000  # Python, torch and the emulators
_WEIGHT_COPIES = 9  # both networks, two moments and the gradient, and four of them again during a save
_SMALLER_NETWORK = "Lower heads, hidden_units or mlp_units, or make the env's spaces smaller"


@dataclass(frozen=True)
class Needs:
    """The memory that a run will take."""

    replay: ReplayShape
    weight_bytes: int

    @classmethod
    def of(cls, plan: Plan, spec: EnvSpec) -> "Needs":
        # The network is sized by building it. One weight for each input shows a space that is far too large.
        _require_room_for_a_network(spec, _WEIGHT_COPIES * torch.float32.itemsize * spec.inputs)
        with keeping_torch_generators(), naming_a_lack_of_memory(InputError):
            weights = plan.network(spec).state_dict()
        return cls(plan.replay_shape(spec), sum(each.nbytes for each in weights.values()))

    @property
    def network_bytes(self) -> int:
        return _WEIGHT_COPIES * self.weight_bytes

    @property
    def total_bytes(self) -> int:
        return _PROCESS_BYTES + self.network_bytes + self.replay.nbytes


@dataclass(frozen=True)
class Resources:
    device: torch.device
    threads: int  # for emulators and compression, whose results do not depend on them
    torch_threads: int
    replay: ReplayShape
    replay_device: torch.device


class SharedGpu(NamedTuple):
    runs: int  # that may be on it at once
    lock: Path  # by which they take its memory in turn


def claim_resources(plan: Plan, spec: EnvSpec, shared: SharedGpu | None = None) -> Resources:
    """Chooses the device, the threads and the replay's place. Refuses a run that does not fit in memory."""
    config, needs = plan.config, Needs.of(plan, spec)
    device = choose_device(config.device)
    if config.replay_device == "cuda" and device.type != "cuda":
        raise InputError(f"replay_device = 'cuda' needs a CUDA device, but the run is on {device}")
    _require_room_for_a_network(spec, _HEADROOM_BYTES + needs.network_bytes)
    replay_device, room = CPU, available_memory() - _HEADROOM_BYTES - needs.network_bytes
    if device.type == "cuda" and config.replay_device != "cpu":
        room_on_device = _reserve_for_the_replay(needs, device, shared)
        if config.replay_device == "cuda" or needs.replay.nbytes <= room_on_device:
            replay_device, room = device, room_on_device
    if needs.replay.nbytes > room:
        fitting = int(config.replay_steps * 0.95 * room / needs.replay.nbytes)
        remedy = "Use less of the dataset" if config.data else f"Lower it: --set replay_steps={fitting}"
        raise InputError(
            f"a replay buffer of {config.replay_steps:,} steps needs {format_bytes(needs.replay.nbytes)}, "
            f"but {format_bytes(room)} is free for it. {remedy}"
        )
    return Resources(device, choose_threads(config, spec), torch_threads(config), needs.replay, replay_device)


def _reserve_for_the_replay(needs: Needs, device: torch.device, shared: SharedGpu | None) -> int:
    """The bytes that are free for it on a GPU. If it fits, they are taken before another run sees them."""
    kept_free = (shared.runs if shared else 1) * (needs.network_bytes + _CUDA_RESERVE_BYTES)
    with holding(shared.lock, "another run is claiming a GPU", math.inf) if shared else nullcontext():
        room = max(0, torch.cuda.mem_get_info(device)[0] - kept_free)
        if shared and needs.replay.nbytes <= room:
            # Torch's allocator keeps the block, and hands it out to the network and then the replay.
            torch.empty(needs.network_bytes + needs.replay.nbytes, dtype=torch.uint8, device=device)
    return room


def _require_room_for_a_network(spec: EnvSpec, least_bytes: int) -> None:
    if least_bytes > (free := available_memory()):
        raise InputError(
            f"a network for this env ({spec.in_words()}) needs at least {format_bytes(least_bytes)} to "
            f"train, but {format_bytes(free)} of memory is free. {_SMALLER_NETWORK}"
        )


def choose_device(name: str) -> torch.device:
    """`find_device`, with a warning if `auto` passes over a GPU that torch cannot use."""
    device = find_device(name)
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if name == "auto" and device == CPU and shutil.which("nvidia-smi") and not is_hidden:
        warn(
            f"this machine has NVIDIA's driver, but torch {torch.__version__} finds no GPU, so the run is on "
            "the CPU. Install a torch for the CUDA version that nvidia-smi shows, or pass --device cpu"
        )
    return device


@contextmanager
def naming_a_lack_of_memory(kind: type[Exception] = RunError) -> Iterator[None]:
    """Turns a failed allocation into a plain error. The estimate leaves out a batch, and other programs."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_the_cpu = "can't allocate memory" in str(error)  # torch has no class for it
        if not on_the_cpu and not isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise
        raise kind(f"out of memory. {_SMALLER_NETWORK}. Or lower batch_size or replay_steps") from error


def torch_threads(config: Config) -> int:
    """Torch's threads wait for each other in every operation, so one that loses its core stalls them all.

    Their number changes rounding, so it cannot follow the machine's load either.
    """
    return config.threads or 1


def choose_threads(config: Config, spec: EnvSpec) -> int:
    """The threads that step emulators and compress the replay buffer."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    most = min(usable_cores(), (limit.isdecimal() and int(limit)) or _MOST_THREADS)
    return config.threads or (most if spec.has_screens else 1)
