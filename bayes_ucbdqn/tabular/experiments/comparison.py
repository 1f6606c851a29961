"""Several agents in one world, over several seeds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.settings import validate
from bayes_ucbdqn.tabular.agents import find_agent
from bayes_ucbdqn.tabular.agents.base import Agent
from bayes_ucbdqn.tabular.experiments.finished import FinishedSeeds
from bayes_ucbdqn.tabular.experiments.regret import Job, run_jobs
from bayes_ucbdqn.tabular.experiments.results import Results
from bayes_ucbdqn.tabular.model.checks import as_count, require_room
from bayes_ucbdqn.tabular.model.mdp import MDP
from bayes_ucbdqn.tabular.worlds import configure_world, find_world

FIGURE_1_AGENTS = ("ucbvi", "rlsvi", "bayes-ucbvi", "incr-bayes-ucbvi", "psrl")


class Comparison:
    """Compares agents in one world by exact regret. It checks everything when it is made.

    A setting goes to the world and to every agent that has it. A table under an agent's name, such as
    `{"opsrl": {"draws": 4}}`, goes to that agent alone. The seeds are `seed`, `seed` + 1, and so on.
    """

    def __init__(
        self,
        world: str | MDP,
        agents: Sequence[str | type[Agent]] = FIGURE_1_AGENTS,
        *,
        episodes: int = 5000,
        seeds: int = 4,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.episodes, seeds = as_count(episodes, "episodes"), as_count(seeds, "seeds")
        if seed < 0:
            raise InputError(f"seed must be at least 0, not {seed}")
        self.seeds = range(seed, seed + seeds)
        listed = [agents] if isinstance(agents, str | type) else agents
        self.agents = {getattr(agent, "__name__", str(agent)): find_agent(agent) for agent in listed}
        if not self.agents:
            raise InputError("there is no agent to compare")
        require_room(len(self.agents), seeds, self.episodes)
        self.total_episodes = len(self.agents) * seeds * self.episodes

        settings = settings or {}
        world_keys = [] if isinstance(world, MDP) else list(find_world(str(world))[0].model_fields)
        self.agent_settings = _agent_settings(self.agents, settings, world_keys)
        if isinstance(world, MDP):
            self.world, self.world_settings, self.mdp = "MDP", {}, world
        else:
            chosen = configure_world(str(world), _among(settings, world_keys))
            self.world, self.world_settings, self.mdp = str(world), chosen.model_dump(), chosen.build()
        self.optimal_value = self.mdp.optimal_value

    def run(
        self,
        workers: int = 1,
        advance: Callable[[int], None] = lambda episodes: None,
        *,
        out: str | Path | None = None,
    ) -> Results:
        """Plays every seed, in up to `workers` processes. `advance` is told of newly played episodes.

        With `out`, the results are saved there. Until then each finished seed is kept there too, so that
        the same comparison goes on from them after an interruption.
        """
        settings = {name: chosen.model_dump() for name, chosen in self.agent_settings.items()}
        jobs = [
            Job(self.mdp, kind, self.episodes, seed, settings[name])
            for name, kind in self.agents.items()
            for seed in self.seeds
        ]
        kept = None if out is None else FinishedSeeds(Path(out, "finished-seeds"), jobs)
        played = kept.load() if kept else {}
        left = {index: job for index, job in enumerate(jobs) if index not in played}
        advance(len(played) * self.episodes)

        def finish(index: int, regrets: np.ndarray) -> None:
            played[index] = regrets
            if kept:
                kept.save(index, regrets)

        run_jobs(left, min(as_count(workers, "workers"), len(left)), advance, finish)
        regrets = np.reshape([played[i] for i in range(len(jobs))], (len(self.agents), len(self.seeds), -1))
        results = Results(
            world=self.world,
            world_settings=self.world_settings | {"horizon": self.mdp.horizon},
            optimal_value=self.optimal_value,
            seeds=list(self.seeds),
            agent_settings=settings,
            regret=dict(zip(self.agents, regrets.cumsum(-1), strict=True)),
        )
        if kept and out is not None:
            results.save(out)
            kept.remove()
        return results


def _among(settings: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in keys}


def _agent_settings(
    agents: Mapping[str, type[Agent]], settings: Mapping[str, Any], world_keys: list[str]
) -> dict[str, Agent.Settings]:
    """Each agent's settings. A key that neither the world nor any agent has is refused."""
    keys = [*world_keys, *(key for kind in agents.values() for key in kind.Settings.model_fields)]
    for key, value in settings.items():
        if key in keys or (key in agents and isinstance(value, Mapping)):
            continue
        if isinstance(value, Mapping):
            raise InputError(f"{key!r} has settings, but is not among the agents: {', '.join(agents)}")
        raise unknown_name("setting", key, (key for key in keys if key != "source"))
    return {
        name: validate(kind.Settings, _among(settings, kind.Settings.model_fields) | settings.get(name, {}))
        for name, kind in agents.items()
    }
