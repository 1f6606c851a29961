import copy

import numpy as np
import pytest

from bayes_ucbdqn.envs import batch
from bayes_ucbdqn.envs.batch import EnvBatch, Episode
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.source import find_env
from tests.support.envs import Scripted, Unseeded


def new_batch(env, count, seed=0, threads=1, **settings):
    vector_env = find_env(env).vector_env(EnvSettings(**settings), count, threads)
    envs = EnvBatch(vector_env, 4, np.random.default_rng(seed))
    envs.start()
    return envs


def play(envs, steps, rng):
    seen = []
    for _ in range(steps):
        envs.send(rng.integers(envs.vector_env.spec.actions, size=envs.count))
        seen.append((envs.recv()[1], envs.stacks.tobytes()))
    return seen


def test_episodes_that_end_together_are_all_recorded():
    seen = play(new_batch(lambda: Scripted([2, -1]), 3), 3, np.random.default_rng(0))
    assert [episodes for episodes, _ in seen] == [[], [Episode(3, 2, False)] * 3, [Episode(1, 1, True)] * 3]


def test_neighbouring_seeds_share_no_env():
    ids = [new_batch(Scripted, 4, seed).stacks[:, -1].view(np.float32)[:, 0] for seed in (0, 1)]
    assert len(set(np.concatenate(ids))) == 8


@pytest.mark.parametrize(
    ("env", "cap", "length"),
    [("CliffWalking-v1", 0, 400), ("MountainCar-v0", 0, 200), ("MountainCar-v0", 300, 300)],
)
def test_an_episode_that_never_ends_is_truncated(env, cap, length, monkeypatch):
    monkeypatch.setattr("bayes_ucbdqn.envs.making.DEFAULT_STEP_CAP", 400)
    envs, episodes = new_batch(env, 1, max_episode_frames=cap), []
    while not episodes:
        envs.send(np.array([0]))
        episodes = envs.recv()[1]
    assert episodes == [Episode(-length, length, True)]


@pytest.mark.parametrize(
    ("env", "settings", "stops"),
    [
        ("CartPole-v1", {}, range(0, 150, 7)),
        ("CartPole-v1", {"env_processes": True}, [100]),
        ("breakout", {"sticky_actions": 0.25, "noop_max": 30}, [420]),
    ],
)
def test_restored_envs_go_on_as_the_originals_do(monkeypatch, env, settings, stops):
    monkeypatch.setattr(batch, "RESEED_AFTER_STEPS", 30 if env == "CartPole-v1" else 250)
    staggered = False
    for stop in stops:
        original = new_batch(env, 3, **settings)
        play(original, stop, np.random.default_rng(1))
        state = copy.deepcopy(original.state_dict())
        staggered |= len({len(log) for log in state["logs"]}) > 1
        restored = new_batch(env, 3, seed=99, threads=2, **settings)
        assert restored.restore(state, lambda: None)
        assert play(restored, 200, np.random.default_rng(2)) == play(original, 200, np.random.default_rng(2))
        original.vector_env.close()
        restored.vector_env.close()
    assert staggered


def test_atari_is_seeded_more_rarely_as_a_run_gets_long():
    envs, intervals = new_batch("pong", 1), []
    for steps in (0, 160_000, 10**7):
        assert envs.restore(envs.state_dict() | {"all_steps": steps}, lambda: None)
        intervals.append(envs._steps_between_seeds())
    assert intervals == [5_000, 20_000, 50_000]


def test_an_env_that_ignores_its_seed_is_noticed():
    state = new_batch(Unseeded, 2).state_dict()
    assert not new_batch(Unseeded, 2).restore(state, lambda: None)
