"""Logs the play of a trained agent as a Minari dataset."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from bayes_ucbdqn.common.env_spec import MASK_KEY, EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.deep.actor import Actor
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.envs.batch import push_rows
from bayes_ucbdqn.envs.observations import chosen
from bayes_ucbdqn.envs.source import find_evaluation_env
from bayes_ucbdqn.envs.vector_env import Step, VectorEnv, draw_seeds
from bayes_ucbdqn.offline.minari_datasets import new_dataset_path, write_dataset
from bayes_ucbdqn.runs.config.plan import CODE_SETTINGS, Plan
from bayes_ucbdqn.runs.evaluation.episodes import evaluation_view
from bayes_ucbdqn.runs.seeds import stream
from bayes_ucbdqn.runs.store.model import load_model
from bayes_ucbdqn.runs.torch_state import torch_configured


class Collected(NamedTuple):
    path: Path
    returns: list[float]  # of the episodes that were played to their end


def collect(
    run: Path,
    given: Mapping[str, Any],
    *,
    steps: int,
    dataset_id: str,
    check_stop: Callable[[], None] = lambda: None,
) -> Collected:
    """Plays the run's evaluation policy for exactly `steps` steps. `given` overrides the run's settings."""
    if steps < 1:
        raise InputError(f"a dataset needs at least one step, not {steps}")
    new_dataset_path(dataset_id)
    agent, plan = load_model(run, given, needed=(*CODE_SETTINGS, "wrappers"))
    config, network = plan.config, agent.network
    if not (given.get("env") or config.env):
        raise InputError("the run learnt without an env, so name one: --env ENV")
    source = find_evaluation_env(
        given, {"env": config.env}
    )  # the env of training, even if it has an eval_env
    # A dataset holds whole, single screens. Whoever learns from it shrinks and stacks them again.
    plain = config.model_copy(update={"frame_stack": 1, "screen_pooling": 1})
    with closing(source.single(plain)) as env:
        space, actions = chosen(env.observation_space, config.observation_keys), env.action_space
        registered = (
            env.spec if space == env.observation_space else None
        )  # it must give these very observations
    with (
        closing(source.vector_env(plain, 1, stored=_unpooled(network.spec))) as simulator,
        torch_configured(next(network.parameters()).device, config.threads or 1, config.precision),
    ):
        player = _Player(simulator, network, plan, check_stop)
        path = write_dataset(
            dataset_id,
            player.episodes(steps, space),
            spaces=(space, actions),
            registered=registered,
            spec=simulator.spec,
            description=f"{config.agent} on {source.name}, with epsilon {config.eval_epsilon:g}",
        )
    return Collected(path, player.returns)


def _unpooled(spec: EnvSpec) -> EnvSpec:
    components = tuple(each.model_copy(update={"pooling": 1}) for each in spec.components)
    return spec.model_copy(update={"components": components})


class _Player:
    def __init__(
        self, simulator: VectorEnv, network: QNetwork, plan: Plan, check_stop: Callable[[], None]
    ) -> None:
        self.returns: list[float] = []
        self._simulator, self._check_stop = simulator, check_stop
        self._config, self._seen_as = plan.config, network.spec
        self._rng = stream(plan.config.seed, "collection")
        self._actor = Actor(network, evaluation_view(plan), plan.config, self._rng, envs=1)

    def episodes(self, steps: int, space: spaces.Space) -> Iterator[dict[str, Any]]:
        """In Minari's form. The one in which the steps run out ends as truncated."""
        spec = self._simulator.spec
        while steps:
            seeds = draw_seeds(self._rng, 1)
            first = self._simulator.reset(np.array([True]), seeds)
            actions, played = zip(*self._play(first, steps), strict=True)
            rows = np.concatenate([first, *(step.rows for step in played)])
            rewards, terminated, truncated, life_lost = (
                np.concatenate([getattr(step, name) for step in played])
                for name in ("rewards", "terminated", "truncated", "life_lost")
            )
            if played[-1].ended.item():
                self.returns.append(rewards.sum().item())
            truncated[-1] |= not terminated[-1]
            infos = {"life_lost": np.append(False, life_lost)} if life_lost.any() else {}
            if spec.masked and not spec.mask_in_observation:
                infos[MASK_KEY] = spec.mask_in(rows)
            steps -= len(actions)
            yield {
                "seed": seeds.item(),
                "observations": _as_declared(spec.observation(rows), space),
                "actions": spec.env_action(np.concatenate(actions)),
                "rewards": rewards,
                "terminations": terminated,
                "truncations": truncated,
                "infos": infos,
            }

    def _play(self, row: np.ndarray, most_steps: int) -> Iterator[tuple[np.ndarray, Step]]:
        spec, seen_as = self._simulator.spec, self._seen_as
        stack = np.zeros((1, self._config.frame_stack, seen_as.observation_bytes), np.uint8)
        self._actor.begin_episodes(np.array([0]))
        for _ in range(most_steps):
            self._check_stop()
            is_pooled = seen_as.observation_bytes != spec.observation_bytes
            push_rows(stack, seen_as.pack(spec.observation(row)) if is_pooled else row)
            action = self._actor.act(stack, self._config.eval_epsilon)
            self._simulator.send(action)
            step = self._simulator.recv()
            yield action, step
            if step.ended.item():
                return
            row = step.rows


def _as_declared(observations: Any, space: spaces.Space) -> Any:
    """Stacked observations in the dtypes of their space."""
    if isinstance(space, spaces.Dict):
        return {key: _as_declared(observations[key], child) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_as_declared, observations, space))
    return observations.astype(space.dtype, copy=False)
