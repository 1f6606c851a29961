"""The training step: env → actor → recorder → replay. It knows nothing of logs or files."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayes_ucbdqn.deep.actor import Actor
from bayes_ucbdqn.deep.noise import epsilon_at
from bayes_ucbdqn.envs.batch import EnvBatch, Episode
from bayes_ucbdqn.envs.vector_env import VectorEnv
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.resources import Resources
from bayes_ucbdqn.runs.seeds import stream
from bayes_ucbdqn.runs.student import Student


class Trainer(Student):
    """A student with envs of its own."""

    _stateful = (*Student._stateful, "actor")

    def __init__(self, plan: Plan, vector_env: VectorEnv, resources: Resources) -> None:
        super().__init__(plan, vector_env.spec, resources)
        config = self.config
        self._frames_per_step = vector_env.count * vector_env.spec.frames_per_step
        self.envs = EnvBatch(vector_env, config.frame_stack, stream(config.seed, "envs"))
        self.actor = Actor(
            self.network,
            plan.agent.act,
            config,
            self._rngs["noise"],
            envs=vector_env.count,
            noise=self.parts.noise,
            graph=self._graph,
        )

    def start_episodes(self) -> None:
        self.envs.start()
        self.recorder.start(self.envs.stacks[:, -1])
        self.actor.begin_episodes(np.arange(self.envs.count))

    def step(self) -> list[Episode]:
        """One step of every env. Returns the episodes that it ended."""
        actions = self.envs.unplayed  # a run that was saved when an env failed plays that step again
        if actions is None:
            actions = self.actor.act(self.envs.stacks, epsilon_at(self.frames, self.config))
        self.envs.send(actions)
        self.updates.catch_up(self.frames + self._frames_per_step)  # meanwhile the envs play the step
        step, episodes = self.envs.recv()
        self.frames += self._frames_per_step
        self.recorder.add(
            actions=actions,
            rewards=step.rewards,
            terminated=step.terminated,
            truncated=step.truncated,
            life_lost=step.life_lost,
            last_rows=step.rows,
            rows=self.envs.stacks[:, -1],
        )
        if episodes:
            self.actor.begin_episodes(step.ended)
        return episodes

    def close_envs(self) -> None:
        self.envs.vector_env.close()

    def metrics(self) -> dict[str, float]:
        return {"train/epsilon": epsilon_at(self.frames, self.config)} | super().metrics()

    def state_dict(self) -> dict[str, Any]:
        """The envs' state goes back in through `restore_envs`."""
        return super().state_dict() | {"envs": self.envs.state_dict()}

    def restore_envs(self, state: dict[str, Any], check_stop: Callable[[], None]) -> bool:
        """Returns whether the envs are back where they were. If not, they start new episodes."""
        exact = self.envs.restore(state["envs"], check_stop)
        if not exact:
            self.start_episodes()
        return exact
