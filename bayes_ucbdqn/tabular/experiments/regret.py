"""Plays agents for their exact regret, in this process or in several. A job's seed decides its result."""

import signal
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import loky
import numpy as np

from bayes_ucbdqn.common.errors import RunError
from bayes_ucbdqn.tabular.agents import make_agent
from bayes_ucbdqn.tabular.agents.base import Agent
from bayes_ucbdqn.tabular.model.mdp import MDP

_POLL_SECONDS = 0.2
_IDLE_SECONDS = 10  # after which a worker exits, so that a killed parent leaves none behind


def play(mdp: MDP, agent: Agent, rng: np.random.Generator) -> float:
    """Plays one episode, and returns V* − V^π of its policy in the world's own units."""
    policy = agent.plan()
    regret = mdp.optimal_value - mdp.value(policy)
    episode = mdp.play(policy, rng)
    agent.observe(episode._replace(rewards=mdp.to_unit(episode.rewards)))
    return max(regret, 0.0)  # rounding can put an optimal policy a hair above V*


def regrets(mdp: MDP, agent: str | type[Agent], episodes: int, seed: int, **settings: Any) -> Iterator[float]:
    """The regret of each episode of a new agent. The seed decides everything."""
    world_rng, agent_rng = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    learner = make_agent(agent, mdp, episodes, agent_rng, **settings)
    return (play(mdp, learner, world_rng) for _ in range(episodes))


class Job(NamedTuple):
    mdp: MDP
    agent: type[Agent]
    episodes: int
    seed: int
    settings: dict[str, Any]

    def run(self, advance: Callable[[int], None] = lambda episodes: None) -> np.ndarray:
        """The regret of each episode."""
        played = []
        for regret in regrets(self.mdp, self.agent, self.episodes, self.seed, **self.settings):
            played.append(regret)
            advance(1)
        return np.array(played)


def run_jobs(
    jobs: Mapping[int, Job],
    workers: int,
    advance: Callable[[int], None],
    finish: Callable[[int, np.ndarray], None],
) -> None:
    """`finish` gets each job's key and its regret per episode, as soon as it ends.

    `advance` is called often, with the episodes finished since its last call. It stops all jobs by raising.
    """
    if workers <= 1:
        for key, job in jobs.items():
            finish(key, job.run(advance))
        return
    pool = loky.ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS, initializer=_leave_ctrl_c_to_the_parent)
    try:
        pending = {pool.submit(job.run): key for key, job in jobs.items()}
        while pending:
            ended = loky.wait(pending, _POLL_SECONDS, loky.FIRST_COMPLETED).done
            for future in sorted(ended, key=lambda future: future.exception() is not None):
                finish(pending.pop(future), future.result())
            advance(sum(len(future.result()) for future in ended))
    except loky.BrokenProcessPool as error:
        advance(0)  # a signal to the whole process group is a stop, not a failure
        raise RunError("a worker died; if memory ran out, try fewer workers") from error
    finally:
        pool.shutdown(kill_workers=True)


def _leave_ctrl_c_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
