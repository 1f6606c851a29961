"""Builds a run's trainer: its network, its replay buffer, its random streams and its graphs."""

import zlib
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from bayes_ucbdqn import deep
from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.files import digest
from bayes_ucbdqn.common.plugins import is_reference, reference_to
from bayes_ucbdqn.deep.cpu_graph import CpuGraph
from bayes_ucbdqn.deep.graphs import CudaGraph, Graph
from bayes_ucbdqn.deep.part import Setup
from bayes_ucbdqn.deep.replay import Replay
from bayes_ucbdqn.deep.scales import RewardScales
from bayes_ucbdqn.deep.trainer import OnlineTrainer, Trainer
from bayes_ucbdqn.envs.batch import EnvBatch
from bayes_ucbdqn.envs.vector_env import VectorEnv
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import Resources
from bayes_ucbdqn.runs.seeds import stream

# The checksum of `deep` as it was last tested. No check could see every schedule that an edit may add.
REPLAYABLE_SOURCE = "f1e6dcaa22879087"

_GRAPHS: dict[str, Graph] = {"cpu": CpuGraph, "cuda": CudaGraph}

Kind = TypeVar("Kind", bound=Trainer)


def new_trainer(kind: type[Kind], plan: Plan, spec: EnvSpec, resources: Resources, **others: Any) -> Kind:
    config, streams = plan.config, partial(_stream, plan.config.seed)
    torch.manual_seed(stream(config.seed, "network").integers(2**63))
    setup = Setup(
        settings=config,
        network=plan.network(spec).to(resources.device),
        replay=Replay(resources.replay, config, resources.replay_device),
        scales=RewardScales(config.num_envs),
        envs=config.num_envs,
        rng=streams("writer"),
        warn=warn,
        novelty_key=plan.novelty_key,
    )
    return kind(plan.agent, setup, streams, choose_graph(plan, resources.device)[0], **others)


def online_trainer(plan: Plan, vector_env: VectorEnv, resources: Resources) -> OnlineTrainer:
    envs = EnvBatch(vector_env, plan.config.frame_stack, stream(plan.config.seed, "envs"))
    return new_trainer(OnlineTrainer, plan, vector_env.spec, resources, envs=envs)


def choose_graph(plan: Plan, device: torch.device) -> tuple[Graph | None, str]:
    """How updates and acting are replayed, if at all, and that choice in words."""
    if device.type not in _GRAPHS:
        return None, "plain Python"
    setting = f"{device.type}_graphs"
    choice = getattr(plan.config, setting)
    if not choice:
        return None, f"plain Python ({setting} = false)"
    if choice == "auto" and _has_own_code(plan):
        return None, f"plain Python, since they run your own code ({setting} = auto)"
    if choice == "auto" and source_checksum() != REPLAYABLE_SOURCE:
        return None, f"plain Python, since bayes_ucbdqn/deep has been edited ({setting} = auto)"
    limit = ", if they are small" if device.type == "cpu" else ""
    return _GRAPHS[device.type], f"recorded once and replayed{limit}. To debug, set {setting} = false"


def source_checksum() -> str:
    sources = sorted(Path(deep.__file__).parent.rglob("*.py"))
    return digest(*(path.read_text("utf-8").encode() for path in sources))


def _has_own_code(plan: Plan) -> bool:
    """A replay would skip its side effects, and not all of those can be detected."""
    code = filter(callable, [*vars(plan.agent).values(), *plan.agent.extras])
    is_ours = (reference_to(each).startswith("bayes_ucbdqn.") for each in code)
    return is_reference(plan.config.torso) or not all(is_ours)


def _stream(seed: int, role: str) -> np.random.Generator:
    return stream(seed, "parts", zlib.crc32(role.encode()))
