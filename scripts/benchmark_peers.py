"""Score against CPU time, for the default agent and for Stable-Baselines3's, on one core.

    python scripts/benchmark_peers.py run gym --agents ours ppo --seeds 25 26 27
    python scripts/benchmark_peers.py table gym

The suites and the peers' settings are in benchmark_peers.toml, which may name a study file. Rows go to
docs/results/peers-SUITE.csv, and runs that are there already are skipped. Time counts training alone. A run
is scored by its last weights. If the task has a goal, a peer is scored ten times, and stops on reaching it.
"""

import argparse
import itertools
import tempfile
import time
import tomllib
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import torch
from gymnasium import spaces, wrappers

import bayes_ucbdqn
from bayes_ucbdqn.common.settings import parse_assignments

ROOT = Path(__file__).parents[1]
SUITES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
PEERS = {
    "ppo": ("stable_baselines3", "PPO", "MlpPolicy"),
    "dqn": ("stable_baselines3", "DQN", "MlpPolicy"),
    "recurrent-ppo": ("sb3_contrib", "RecurrentPPO", "MlpLstmPolicy"),
}
EPISODES, EVALUATIONS = 40, 10
OF_THE_TASK = {"env_kwargs", "max_episode_frames"}  # our settings that a peer shares
Point = tuple[int, float, float]  # steps, CPU seconds, score


class MemoryLength(gymnasium.Env):
    """bsuite's memory_len: a bit is shown at first, and naming it after `length` steps pays 1, else -1."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length: int) -> None:
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.time = self.np_random.integers(2), 0
        return np.float32([1, 2 * self.bit - 1]), {}

    def step(self, action):
        self.time += 1
        ended = self.time > self.length
        seen = np.float32([max(0, 1 - self.time / self.length), 0])
        return seen, ended * (1.0 if action == self.bit else -1.0), ended, False, {}


for length in 30, 100:
    gymnasium.register(f"MemoryLength{length}-v0", MemoryLength, kwargs={"length": length})


def ours(env: str, seed: int, settings: dict) -> Iterator[Point]:
    clock = {}

    def note(event) -> None:
        clock[event.kind] = time.process_time()

    with tempfile.TemporaryDirectory() as out:
        settings = {"eval_period_frames": 0, "final_eval_episodes": EPISODES, "threads": 1} | settings
        agent = bayes_ucbdqn.train(env, seed=seed, out=out, progress=False, callback=note, **settings)
        score = bayes_ucbdqn.read_run(out).evaluations.mean_return.iloc[-1]
    yield agent.frames, clock["log"] - clock["start"], score  # the last log comes before the evaluation


def peer_env(name: str, task: dict) -> gymnasium.Env:
    """As our agent sees it: MiniGrid's cells as one-hot codes, and a large screen shrunk."""
    env = bayes_ucbdqn.make_env(name, **{key: task[key] for key in task.keys() & OF_THE_TASK})
    if "Vizdoom" in name:
        space = spaces.Box(0, 255, (60, 80, 3), np.uint8)
        return wrappers.TransformObservation(env, lambda seen: seen["screen"][::4, ::4], space)
    if "MiniGrid" in name:
        from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper

        env = ImgObsWrapper(OneHotPartialObsWrapper(env))
    return wrappers.DtypeObservation(wrappers.FlattenObservation(env), np.float32)


def peer(name: str, env: str, seed: int, settings: dict, task: dict) -> Iterator[Point]:
    from stable_baselines3.common.callbacks import ConvertCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.utils import LinearSchedule
    from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

    steps, goal = settings.pop("steps"), settings.pop("goal")
    make = partial(peer_env, env, task)
    count, scale = settings.pop("n_envs", 1), settings.pop("reward_scale", None)
    scaled = scale and partial(wrappers.TransformReward, func=lambda reward: reward * scale)
    envs = make_vec_env(make, count, seed + count, wrapper_class=scaled)
    tests = make_vec_env(make, 10, seed + 10)
    evaluations = EVALUATIONS if goal < np.inf else 1
    if settings.pop("normalize", False):
        envs, tests = VecNormalize(envs, gamma=settings.get("gamma", 0.99)), VecNormalize(tests, False)
    for key in settings.pop("falling", ()):
        settings[key] = LinearSchedule(settings[key], 0, 1)
    if settings.pop("relu", False):
        settings["policy_kwargs"] = settings["policy_kwargs"] | {"activation_fn": torch.nn.ReLU}
    package, kind, policy = PEERS[name]
    model = getattr(import_module(package), kind)(
        settings.pop("policy", policy), envs, seed=seed, device="cpu", **settings
    )
    points, began = [], time.process_time()

    def score(*_) -> bool:
        nonlocal began
        if model.num_timesteps < steps * (len(points) + 1) / evaluations:
            return True
        paused = time.process_time()
        sync_envs_normalization(envs, tests)
        points.append((model.num_timesteps, paused - began, evaluate_policy(model, tests, EPISODES)[0]))
        began += time.process_time() - paused
        return points[-1][2] < goal

    model.learn(steps, ConvertCallback(score))
    yield from points


def read_suite(name: str) -> dict:
    """With the tasks of its study, and their settings for our agent."""
    suite = SUITES[name]
    if "study" in suite:
        for env, settings in tomllib.loads((ROOT / suite["study"]).read_text("utf-8"))["envs"].items():
            suite["tasks"].setdefault(env, {})["ours"] = settings
    return suite


def run(suite: dict, path: Path, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    for seed, env, agent in itertools.product(options.seeds, options.envs or suite["tasks"], options.agents):
        key = {"env": env, "agent": " ".join([agent, *options.set]), "seed": seed}
        if path.exists() and (pd.read_csv(path)[list(key)] == pd.Series(key)).all(axis=1).any():
            continue
        task = suite["tasks"][env]
        settings = suite.get(agent, {}) | task.get(agent, {}) | parse_assignments(options.set)
        if agent == "ours":
            points = ours(env, seed, settings)
        else:
            points = peer(
                agent, env, seed, {"goal": task.get("goal", np.inf)} | settings, task.get("ours", {})
            )
        rows = pd.DataFrame(key | {"steps": n, "seconds": round(t, 1), "score": x} for n, t, x in points)
        rows.round(3).to_csv(path, mode="a", header=not path.exists(), index=False)
        print(rows.tail(1).to_string(header=False, index=False), flush=True)


def table(suite: dict, path: Path) -> None:
    """Each run's last point, which for a peer is the first that reached the goal."""
    last = pd.read_csv(path).groupby(["env", "agent", "seed"]).last()
    print("| task | goal | agent | steps | scores | CPU seconds |\n| --- | ---: | --- | ---: | --- | --- |")
    for env, task in suite["tasks"].items():
        for agent, runs in last[last.index.isin([env], "env")].groupby("agent"):
            scores, seconds = ", ".join(f"{x:.3g}" for x in runs.score), runs.seconds.round().astype(int)
            cells = env.split(":")[-1], task.get("goal", ""), agent, f"{runs.steps.median():,.0f}", scores
            print("|", " | ".join(map(str, [*cells, ", ".join(map(str, seconds))])), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("verb", choices=["run", "table"])
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--envs", nargs="+")
    parser.add_argument("--agents", nargs="+", choices=["ours", *PEERS], default=["ours"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[25, 26, 27])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for tuning")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    path = options.out or ROOT / f"docs/results/peers-{options.suite}.csv"
    suite = read_suite(options.suite)
    run(suite, path, options) if options.verb == "run" else table(suite, path)
