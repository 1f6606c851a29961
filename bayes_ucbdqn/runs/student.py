"""The side of a run that learns: replay → sampler → prior → target → loss. It needs no env."""

import zlib
from typing import Any

import numpy as np
import torch

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.plugins import is_reference
from bayes_ucbdqn.deep.agents import AGENTS, name_of
from bayes_ucbdqn.deep.cpu_graph import CpuGraph
from bayes_ucbdqn.deep.graphs import CudaGraph, Graph, eager
from bayes_ucbdqn.deep.learning.learner import Learner
from bayes_ucbdqn.deep.learning.updates import Updates
from bayes_ucbdqn.deep.parts.assembly import Parts
from bayes_ucbdqn.deep.parts.part import Setup
from bayes_ucbdqn.deep.replay.memory import Replay
from bayes_ucbdqn.deep.replay.recorder import Recorder
from bayes_ucbdqn.deep.replay.ring import Ring
from bayes_ucbdqn.deep.views import per_head, require_defined
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.progress import warn
from bayes_ucbdqn.runs.resources import Resources
from bayes_ucbdqn.runs.seeds import keeping_torch_generators, stream


def graph_for(plan: Plan, device: torch.device) -> Graph:
    """A user's own code may do what a graph cannot replay, so it is put into one only on request."""
    if device.type == "cuda" and plan.config.cuda_graphs:
        return CudaGraph
    is_built_in = name_of(plan.agent) in AGENTS and not is_reference(plan.config.torso)
    return CpuGraph if device.type == "cpu" and is_built_in else eager


class Student:
    """Whoever has steps gives them to `recorder`, and calls `updates.catch_up`."""

    _stateful: tuple[str, ...] = ("replay", "recorder", "learner", "updates", "parts")

    def __init__(self, plan: Plan, spec: EnvSpec, resources: Resources) -> None:
        self.config = config = plan.config
        self.frames = 0
        self._device = resources.device
        self._graph = graph_for(plan, self._device)
        # Each of these parts shares its generator with the station that it serves.
        self._rngs = {
            "noise": stream(config.seed, "actor"),
            "prior": stream(config.seed, "recorder"),
            "sampler": stream(config.seed, "sampling"),
        }

        torch.manual_seed(stream(config.seed, "network").integers(2**63))
        self.network = network = plan.network(spec).to(self._device)
        self._try_views(plan)
        self.replay = replay = Replay(resources.replay, resources.replay_device)
        envs, rng = config.num_envs, self._rngs["prior"]
        setup = Setup(
            settings=config,
            network=network,
            replay=replay,
            envs=envs,
            rng=rng,
            warn=warn,
            novelty_key=plan.novelty_key,
        )
        self.parts = parts = Parts(plan.agent, setup, self._rng_for)
        self.recorder = Recorder(replay, plan.agent, parts, config, rng, envs=envs)
        self.learner = Learner(network, plan.agent, parts, config)
        self.updates = Updates(self.learner, replay, parts.sampler, config, graph=self._graph)

    @property
    def rings(self) -> dict[str, Ring]:
        return self.replay.rings

    def close_envs(self) -> None:
        """It has none."""

    def metrics(self) -> dict[str, float]:
        """What has happened since the last call, by TensorBoard tag."""
        of_the_head: dict[str, float] = getattr(self.network.trained.heads, "metrics", dict)()
        return self.updates.diagnostics.summary() | of_the_head | self.parts.metrics()

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.network.load_state_dict(weights)
        self.learner.copy_to_target()

    def state_dict(self) -> dict[str, Any]:
        """Everything but the replay's rings."""
        generators = {"cpu": torch.get_rng_state()}
        if (kind := self._device.type) != "cpu":
            generators[kind] = torch.get_device_module(kind).get_rng_state(self._device)
        state = {name: getattr(self, name).state_dict() for name in self._stateful}
        return state | {"frames": self.frames, "torch": generators}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = state if "parts" in state else state | {"parts": self._parts_of_the_first_release(state)}
        for name in self._stateful:
            getattr(self, name).load_state_dict(state[name])
        self.frames = state["frames"]
        torch.set_rng_state(state["torch"]["cpu"])
        if (kind := self._device.type) != "cpu" and kind in state["torch"]:
            torch.get_device_module(kind).set_rng_state(state["torch"][kind], self._device)

    def _parts_of_the_first_release(self, state: dict[str, Any]) -> dict[str, Any]:
        """Its checkpoints kept the parts' state with the stations."""
        parts = self.parts.state_dict()
        for role, station in (("noise", "actor"), ("prior", "recorder"), ("sampler", "updates")):
            parts[role]["rng"] = state[station]["rng"]
        if parts["prior"]["own"]:
            parts["prior"]["own"] = state["recorder"]["prior"]
        return parts

    def _rng_for(self, role: str) -> np.random.Generator:
        return self._rngs.get(role) or stream(self.config.seed, "parts", zlib.crc32(role.encode()))

    @torch.no_grad()
    def _try_views(self, plan: Plan) -> None:
        """A faulty view should fail now and by its name, not as a diverged loss or in the last evaluation."""
        network, config = self.network, self.config
        shape = (1, config.frame_stack, network.spec.observation_bytes)
        with keeping_torch_generators(self._device):
            q = network(network.unpack(torch.zeros(shape, dtype=torch.uint8, device=self._device)))
            for view in (plan.agent.act, plan.agent.target, plan.agent.evaluate):
                require_defined(view, q, per_head(view, q, config))
