"""Plays agents for their exact regret, in this process or in several. A job's seed decides its result."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bayes_ucbdqn.common.errors import RunError
from bayes_ucbdqn.tabular.agents import make_agent
from bayes_ucbdqn.tabular.agents.base import Agent
from bayes_ucbdqn.tabular.model.mdp import MDP

_SECONDS_BETWEEN_REPORTS = 0.2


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

    def run(self, after_episode: Callable[[], None]) -> np.ndarray:
        result = np.empty(self.episodes)
        for episode, regret in enumerate(
            regrets(self.mdp, self.agent, self.episodes, self.seed, **self.settings)
        ):
            result[episode] = regret
            after_episode()
        return result


def run_jobs(
    jobs: Sequence[Job],
    workers: int,
    advance: Callable[[int], None],
    finish: Callable[[int, np.ndarray], None],
) -> None:
    """`finish` gets each job's index and its regret per episode, as soon as it ends.

    `advance` is told of the episodes played since its last call, and stops all jobs by raising.
    """
    if workers <= 1:
        for index, job in enumerate(jobs):
            finish(index, job.run(lambda: advance(1)))
        return
    context = multiprocessing.get_context("spawn")
    played, stop = context.RawArray("q", len(jobs)), context.RawValue("b")
    with ProcessPoolExecutor(workers, context, _start_worker, (played, stop)) as pool:
        try:
            with _deaf_to_the_terminal():
                pending = {pool.submit(_run_in_worker, index, job): index for index, job in enumerate(jobs)}
            reported = 0
            while pending:
                ended = wait(pending, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION).done
                for future in sorted(ended, key=lambda future: future.exception() is not None):
                    finish(pending.pop(future), future.result())
                total = sum(played)
                advance(total - reported)
                reported = total
        except BrokenProcessPool as error:
            advance(0)  # a signal to the whole process group is a stop, not a failure
            raise RunError("a worker died; if memory ran out, try fewer workers") from error
        finally:
            stop.value = True
            pool.shutdown(cancel_futures=True)


@contextmanager
def _deaf_to_the_terminal() -> Iterator[None]:
    """Workers that start in here never hear Ctrl-C, not even while they import. The parent stops them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


_shared: dict[str, Any] = {}


def _start_worker(played: Any, stop: Any) -> None:
    _shared.update(played=played, stop=stop)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(index: int, job: Job) -> np.ndarray:
    def after_episode() -> None:
        if _shared["stop"].value:
            raise RunError("stopped")
        _shared["played"][index] += 1

    return job.run(after_episode)
