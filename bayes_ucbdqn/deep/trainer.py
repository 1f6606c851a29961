"""The training step: act, step the envs, run the updates that are due, store the step.

Nothing here knows of logs or files. Time is counted in frames: one for a step of one env, or four on Atari.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from bayes_ucbdqn.deep.actor import actor_kind
from bayes_ucbdqn.deep.agents import Agent
from bayes_ucbdqn.deep.assembly import Parts
from bayes_ucbdqn.deep.graphs import Graph, checked
from bayes_ucbdqn.deep.learner import Learner
from bayes_ucbdqn.deep.networks.memory import Carry
from bayes_ucbdqn.deep.noise import epsilon_at
from bayes_ucbdqn.deep.optimizers import learning_rate_at
from bayes_ucbdqn.deep.part import Experience, Setup
from bayes_ucbdqn.deep.ring import Ring
from bayes_ucbdqn.deep.updates import Updater
from bayes_ucbdqn.deep.views import per_head, require_defined
from bayes_ucbdqn.deep.writer import ReplayWriter

Streams = Callable[[str], np.random.Generator]  # a generator for each name

_CALIBRATION_STEPS = 256
_SCALE_TOLERANCE = 0.02


class Trainer:
    """Learns from a replay buffer, whether envs or a dataset fill it."""

    def __init__(self, agent: Agent, setup: Setup, streams: Streams, graph: Graph | None = None) -> None:
        self.settings, self.network, self.replay = setup.settings, setup.network, setup.replay
        self.scales = setup.scales
        self.parts = Parts(agent, setup, streams)
        self.writer = ReplayWriter(agent, self.parts, setup)
        self.learner = Learner(self.network, agent, self.parts, self.settings)
        self.updater = Updater(self.learner, setup, graph)
        self.frames = self.updates = 0
        self._scaled_to: list[float] = []  # the network's scales, once they are this run's
        self._try_views(agent)

    def step(self) -> list[Any]:
        """Advances `frames`, and returns the episodes that ended. Between steps, the state can be saved."""
        raise NotImplementedError

    def run_due_updates(self, frames: int) -> None:
        """Update u is due at frame `learning_starts_frames + u · update_period_frames`."""
        settings, learner = self.settings, self.learner
        due = (frames - settings.learning_starts_frames) // settings.update_period_frames
        if self.updates >= due or not self.parts.sampler.is_ready:
            return
        if self.updates == 0:
            self._calibrate_inputs()
        if settings.normalize_rewards:
            self._follow_the_reward_scales()
        if settings.learning_rate_end_factor < 1:
            learner.optimizer.rate.fill_(learning_rate_at(frames, settings))
        for part in self.parts:
            part.before_updates()
        self.updater.run(self.updates, due)
        self.updates = due

    def start_episodes(self) -> None:
        """Comes before the first step of a new run."""

    def restore_envs(self, state: dict[str, Any], check_stop: Callable[[], None]) -> bool:
        """Follows `load_state_dict`. Returns whether the envs, if there are any, are back where they were."""
        return True

    def close_envs(self) -> None:
        """Comes after the last step, so that the final evaluation can have a simulator that exists once."""

    @property
    def rings(self) -> dict[str, Ring]:
        """What is too large for `state_dict`, and is saved piece by piece."""
        return self.replay.rings

    def metrics(self) -> dict[str, float]:
        """What has happened since the last call, by TensorBoard tag."""
        return self.updater.diagnostics.summary() | self.parts.metrics()

    def set_weights(self, weights: dict[str, Any]) -> None:
        """Starts from another run's weights. The first update fits their normalisers to this run's data."""
        self.network.load_state_dict(weights)
        self.learner.copy_to_target()

    def keep_reward_scales(self) -> None:
        """Follows `set_weights`, if the rewards are the same. A warm-up that misses the large ones would
        otherwise pass for a smaller unit, and shrink Q.
        """
        reward, value = self.network.reward_scale.item(), self.network.value_scale.item()
        if (reward, value) != (self.scales.reward, self.scales.value):  # or that run had seen no reward
            self.scales.raise_to(reward=reward, value=value)
            self._scaled_to = [reward, value]

    def state_dict(self) -> dict[str, Any]:
        generators = {"cpu": torch.get_rng_state()}  # a user's torso may have dropout
        if (device := self.network.device).type != "cpu":
            generators[device.type] = torch.get_device_module(device).get_rng_state(device)
        counters = {"frames": self.frames, "updates": self.updates, "scaled_to": self._scaled_to}
        return (
            {name: each.state_dict() for name, each in self._stateful().items()}
            | counters
            | {"torch": generators}
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, each in self._stateful().items():
            each.load_state_dict(state[name])
        self.frames, self.updates, self._scaled_to = state["frames"], state["updates"], state["scaled_to"]
        torch.set_rng_state(state["torch"]["cpu"])
        if (device := self.network.device).type != "cpu" and device.type in state["torch"]:
            torch.get_device_module(device).set_rng_state(state["torch"][device.type], device)

    def _stateful(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("replay", "scales", "writer", "learner", "parts")}

    def _calibrate_inputs(self) -> None:
        """Without this, the first targets would come from inputs in their raw unit."""
        slots = self.replay.slots()
        slots = slots[:: max(1, len(slots) // _CALIBRATION_STEPS)].to(self.replay.device)
        self.network.calibrate(self.network.unpack(self.replay.gather(slots).states.to(self.network.device)))
        self.learner.copy_to_target()

    def _follow_the_reward_scales(self) -> None:
        """Gives both networks the measured scales, whenever those have moved by more than a little."""
        scales = self.scales
        if self._scaled_to:
            reward, value = self._scaled_to
            if max(abs(scales.reward / reward - 1), abs(scales.value / value - 1)) <= _SCALE_TOLERANCE:
                return
            q_factor = 1.0  # Q is in the env's unit, and stays as it is
        else:
            if self.updates and not scales.has_seen_a_reward:
                return
            # Until the first reward the env's unit was unknown. What Q meant in rewards, it goes on meaning.
            q_factor = scales.reward / self.network.reward_scale.item()
        for network in self.learner.online, self.learner.target:
            network.set_scales(reward=scales.reward, value=scales.value, q_factor=q_factor)
        self._scaled_to = [scales.reward, scales.value] if scales.has_seen_a_reward else []

    @torch.no_grad()
    def _try_views(self, agent: Agent) -> None:
        """A faulty view should fail now and by its name, not as a diverged loss or in the last evaluation."""
        network = self.network
        shape = (1, *self.replay.step_dtype["states"].shape, network.spec.observation_bytes)
        inputs = network.unpack(torch.zeros(shape, dtype=torch.uint8, device=network.device))
        q, _ = network.step(inputs, Carry.first(1, network.device))
        for view in agent.act, agent.target, agent.evaluate:
            require_defined(view, q, per_head(view, q, self.settings))


class Envs(Protocol):
    """E envs that reset themselves. `envs.batch.EnvBatch` explains each member."""

    count: int
    stacks: np.ndarray
    unplayed: np.ndarray | None
    vector_env: Any

    def start(self) -> None: ...
    def send(self, actions: np.ndarray) -> None: ...
    def recv(self) -> tuple[Any, list[Any]]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def restore(self, state: dict[str, Any], check_stop: Callable[[], None]) -> bool: ...


class OnlineTrainer(Trainer):
    """Fills the replay buffer by acting in envs."""

    def __init__(
        self, agent: Agent, setup: Setup, streams: Streams, graph: Graph | None = None, *, envs: Envs
    ) -> None:
        super().__init__(agent, setup, streams, graph)
        self.envs = envs
        rng, noise = streams("actor"), self.parts.noise
        self.actor = actor_kind(self.settings)(
            self.network, agent.act, self.settings, rng, envs=envs.count, noise=noise
        )
        # On a GPU, the replay buffer already holds the frames, so only their indices have to be uploaded.
        if self.updater.has_the_replay and self.network.device.type != "cpu":
            self.actor.read_from(self.replay, self.writer.states)
        self.actor.greedy = checked(self.actor.greedy, graph, setup.warn, owners=(self.actor,))  # type: ignore[method-assign]

    def step(self) -> list[Any]:
        """One step of every env. Returns the episodes that it ended."""
        settings, envs = self.settings, self.envs
        frames = self.frames + envs.count * self.network.spec.frames_per_step

        actions = envs.unplayed  # a run that was saved when an env failed plays that step again
        if actions is None:
            actions = self.actor.act(envs.stacks, epsilon_at(self.frames, settings))
        envs.send(actions)
        self.run_due_updates(frames)  # meanwhile the envs play the step
        outcome, episodes = envs.recv()

        step = Experience.of(
            settings,
            actions=actions,
            rewards=outcome.rewards,
            next_rows=outcome.observations,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            life_lost=outcome.life_lost,
        )
        self.writer.add(step, observations=envs.stacks[:, -1])
        self.frames = frames
        self.actor.observe(actions, outcome.rewards)
        if episodes:
            self.actor.begin_episodes(outcome.ended)
        return episodes

    def start_episodes(self) -> None:
        self.envs.start()
        self.writer.start(self.envs.stacks[:, -1])
        self.actor.begin_episodes(np.arange(self.envs.count))

    def restore_envs(self, state: dict[str, Any], check_stop: Callable[[], None]) -> bool:
        """Envs that cannot be restored start new episodes."""
        exact = self.envs.restore(state["envs"], check_stop)
        if not exact:
            self.start_episodes()
        return exact

    def close_envs(self) -> None:
        self.envs.vector_env.close()

    def metrics(self) -> dict[str, float]:
        return {"train/epsilon": epsilon_at(self.frames, self.settings)} | super().metrics()

    def state_dict(self) -> dict[str, Any]:
        """The envs' state goes back in through `restore_envs`."""
        return super().state_dict() | {"envs": self.envs.state_dict()}

    def _stateful(self) -> dict[str, Any]:
        return super()._stateful() | {"actor": self.actor}
