"""The memory, device and threads of a run, checked before anything large is allocated or written."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.machine import (
    available_memory,
    format_bytes,
    nvidia_gpu,
    usable_cores,
)
from bayes_ucbdqn.deep.devices import CPU, find_device
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.replay import ReplayShape
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.seeds import keeping_torch_generators

_MOST_THREADS = 16
_HEADROOM_BYTES = 150_000_000  # for the envs and for saving; Python and torch are in memory already
_CUDA_RESERVE_BYTES = 2_000_000_000
_PROCESS_BYTES = 600_000_000  # Python, torch and the emulators
_WEIGHT_COPIES = 9  # both networks, two moments and the gradient, and four of them again during a save
_BATCH_COPIES = 2  # a state and the next one, or an activation and its gradient
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.arange)


@dataclass(frozen=True)
class Needs:
    """The memory that a run will take."""

    replay: ReplayShape
    weight_bytes: int
    batch_bytes: int = 0  # what an update holds besides the weights

    @classmethod
    def of(cls, plan: Plan, spec: EnvSpec) -> "Needs":
        config = plan.config
        try:
            # A generous limit, since a study may be sized on a smaller machine than it runs on.
            with keeping_torch_generators(), _Allowance(available_memory() // 4):
                network = plan.network(spec)
        except _Exceeded as exceeded:
            raise network_too_large(spec, _WEIGHT_COPIES * exceeded.args[0]) from None
        with keeping_torch_generators():
            state_bytes = _bytes_per_state(network, plan)
        weight_bytes = sum(each.nbytes for each in network.state_dict().values())
        batch_bytes = _BATCH_COPIES * max(config.batch_size, config.num_envs) * state_bytes
        return cls(plan.replay_shape(spec), weight_bytes, batch_bytes)

    @property
    def network_bytes(self) -> int:
        return _WEIGHT_COPIES * self.weight_bytes

    @property
    def bytes_without_replay(self) -> int:
        return _PROCESS_BYTES + self.network_bytes + self.batch_bytes

    @property
    def total_bytes(self) -> int:
        return self.bytes_without_replay + self.replay.nbytes


def network_too_large(spec: EnvSpec, least_bytes: int) -> InputError:
    values = sum(sum(each.counts) or math.prod(each.shape) for each in spec.components)
    return InputError(
        f"a network for {values:,} inputs and {spec.actions:,} actions needs at least "
        f"{format_bytes(least_bytes)} to train, but {format_bytes(available_memory())} of memory is free. "
        "Lower heads, hidden_units or mlp_units, or make the env's spaces smaller"
    )


class _Exceeded(BaseException):
    """A network is too large. As an `Exception` it would be taken for a fault of the user's torso."""


class _Allowance(TorchFunctionMode):
    """Raises `_Exceeded` just before the tensors that its block creates pass a limit.

    Torch's meta device would size a network too, but its first use imports the compiler, which takes seconds.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _FACTORIES and args:
            sizes = args[:1] if function is torch.arange else args
            shape = sizes[0] if isinstance(sizes[0], tuple | list) else sizes
            self._bytes += int(math.prod(shape)) * (kwargs.get("dtype") or torch.float32).itemsize
            if self._bytes > self._most_bytes:
                raise _Exceeded(self._bytes)
        return function(*args, **kwargs)


@torch.no_grad()
def _bytes_per_state(network: QNetwork, plan: Plan) -> int:
    """The bytes of one state with its activations in every layer. Refuses a torso that fails on a batch."""
    config, count = plan.config, 2
    stacks = torch.zeros(count, config.frame_stack, network.spec.observation_bytes, dtype=torch.uint8)
    inputs = network.unpack(stacks)
    held: list[Tensor] = [stacks, *inputs]

    def hold(module: nn.Module, arguments: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            held.append(output)

    for module in network.modules():
        module.register_forward_hook(hold)
    try:
        found = len(network(inputs))
    except Exception as error:
        raise InputError(
            f"the torso {config.torso} fails on a batch: {type(error).__name__}: {error}"
        ) from error
    if found != count:
        raise InputError(f"the torso {config.torso} must keep the batch's axis: it made {found} of {count}")
    return sum({each.data_ptr(): each.nbytes for each in held}.values()) // count


@dataclass(frozen=True)
class Resources:
    device: torch.device
    threads: int
    replay: ReplayShape
    replay_device: torch.device


def claim_resources(plan: Plan, spec: EnvSpec) -> Resources:
    """Chooses the device, the threads and the replay's place. Refuses a run that does not fit in memory."""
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
    """Makes a failed allocation a `RunError`. Our check is an estimate, and others take memory too."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_the_cpu = "can't allocate memory" in str(error)  # torch has no class for it
        if not on_the_cpu and not isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise
        raise RunError("out of memory. Lower batch_size, replay_steps or the network's size") from error


def choose_threads(config: Config, spec: EnvSpec) -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    most = min(usable_cores(), (limit.isdecimal() and int(limit)) or _MOST_THREADS)
    return config.threads or (most if spec.has_screens else 1)
