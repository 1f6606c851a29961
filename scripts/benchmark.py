"""Training speed, on Pong unless named: Nature torso, batch 32, an update every 4 steps. Prints Markdown.

    python scripts/benchmark.py            against Stable-Baselines3 (pip install ".[benchmark]")
    python scripts/benchmark.py cartpole   the same with a small MLP, where Python takes most of the time
    python scripts/benchmark.py growth     against the replay's size, the heads and the envs
    python scripts/benchmark.py gpu        on CUDA: Stable-Baselines3, eager updates, graphs, precisions

Each measurement has a process of its own. The contenders take turns, so that all meet the same machine.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from statistics import median

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from bayes_ucbdqn.common.machine import usable_cores
from bayes_ucbdqn.common.settings import parse_assignments
from bayes_ucbdqn.deep import Experience
from bayes_ucbdqn.deep.trainer import OnlineTrainer
from bayes_ucbdqn.envs.source import find_env
from bayes_ucbdqn.runs.config.plan import new_plan
from bayes_ucbdqn.runs.resources import claim_resources
from bayes_ucbdqn.runs.torch_state import torch_configured
from bayes_ucbdqn.runs.trainers import online_trainer

PEER = "Stable-Baselines3 DQN"
PHASES = ("emulator", "acting", "sampling", "update")
# The `standard` preset as it runs after the warm-up, with a replay that Stable-Baselines3 can hold too.
COMMON = {"env": "pong", "learning_starts_frames": 4_000, "epsilon_start": 0.01, "replay_steps": 100_000}
# Stable-Baselines3's own defaults for DQN: one env, two layers of 64 and a plain, uniform replay.
CARTPOLE = {
    "env": "CartPole-v1",
    "num_envs": 1,
    "threads": 1,
    "mlp_units": [64],
    "hidden_units": 64,
    "batch_size": 32,
    "n_step": 1,
    "loss": "huber",
    "update_period_frames": 4,
    "normalize_observations": False,
    "priority_exponent": 0,
    "epsilon_hold_steps": 1,
}
CUDA = {"device": "cuda", "num_envs": 16, "cuda_graphs": True}
SUITES = {
    "peer": {
        PEER: {"agent": "dqn"},
        "dqn": {"agent": "dqn"},
        "dqn, precision auto": {"agent": "dqn", "precision": "auto"},
        "bayes-ucbdqn, 10 linear heads": {},
        "bayes-ucbdqn, the paper's heads": {"head_layout": "separate"},
    },
    "cartpole": {
        PEER: CARTPOLE | {"agent": "dqn"},
        "dqn": CARTPOLE | {"agent": "dqn"},
        "bayes-ucbdqn": CARTPOLE,
    },
    "growth": {
        "full replay of 100k steps": {"fill": True},
        "full replay of 1M steps": {"fill": True, "replay_steps": 1_000_000},
        **{f"heads = {heads}": {"heads": heads} for heads in (1, 100)},
        **{f"num_envs = {envs}": {"num_envs": envs} for envs in (1, 32)},
    },
    "gpu": {
        PEER: CUDA | {"agent": "dqn"},
        "dqn, with graphs": CUDA | {"agent": "dqn"},
        "bayes-ucbdqn, with graphs": CUDA,
        "without graphs": CUDA | {"cuda_graphs": False},
        "with the replay on the host": CUDA | {"replay_device": "cpu"},
        "in tf32": CUDA | {"precision": "tf32"},
        "in bfloat16": CUDA | {"precision": "bfloat16"},
    },
}


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def frames_per_second(advance, seconds: float) -> float:
    """`advance` trains a little and returns the frames so far."""
    first = advance()
    synchronize()
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        last = advance()
    synchronize()
    return (last - first) / (time.perf_counter() - start)


def clock(spent: Counter, phase: str, owner: object, *methods: str) -> None:
    """Adds the time that the main thread spends in these methods to `spent[phase]`."""

    def timed(method):
        def call(*args, **kwargs):
            start = time.perf_counter()
            result = method(*args, **kwargs)
            spent[phase] += time.perf_counter() - start
            return result

        return call

    for name in methods:
        setattr(owner, name, timed(getattr(owner, name)))


def fill_replay(trainer: OnlineTrainer) -> None:
    """Fills the replay by recording the current screens over and over, which spares the emulator."""
    screens, never = trainer.envs.stacks[:, -1], np.zeros(trainer.envs.count, bool)
    flags = {"terminated": never, "truncated": never, "stops": never}
    while trainer.replay.steps.written < trainer.replay.steps.capacity:
        trainer.writer.add(
            Experience(actions=never * 0, rewards=never * 0.0, next_rows=screens, **flags), screens
        )


def product_rate(device: torch.device) -> float:
    """Operations per second in the fastest of some large square matrix products."""
    side = 1536 if device.type == "cpu" else 8192
    matrix, best = torch.randn(side, side, device=device), np.inf
    for _ in range(8):
        synchronize()
        start = time.perf_counter()
        torch.mm(matrix, matrix)
        synchronize()
        best = min(best, time.perf_counter() - start)
    return 2 * side**3 / best


def operations_per_update(trainer: OnlineTrainer) -> int:
    """The products of the plain computation: every forward pass, and the gradients of one."""
    network, config = trainer.network.to("meta"), trainer.settings  # where no fast path hides a product
    network.autocast = False  # the `meta` device has none, and the count is the same
    stacks = torch.from_numpy(trainer.envs.stacks[:1]).to("meta")
    with torch.no_grad(), FlopCounterMode(display=False) as forward:
        network(inputs := network.unpack(stacks))
    with torch.no_grad(), FlopCounterMode(display=False) as first_layer:  # whose input needs no gradient
        next(each for each in network.trained.torsos[0] if hasattr(each, "weight"))(inputs[0])
    passes = 5 if config.double else 4
    return config.batch_size * (passes * forward.get_total_flops() - first_layer.get_total_flops())


def measure_ours(settings: dict, seconds: float) -> dict:
    fill, env = settings.pop("fill", False), find_env(settings.pop("env"))
    plan = new_plan(env, settings)
    config = plan.config
    resources = claim_resources(plan, env.vector_env(config, 1).spec)
    with torch_configured(resources.device, resources.threads, config.precision):
        trainer = online_trainer(plan, env.vector_env(config, config.num_envs, resources.threads), resources)
        trainer.start_episodes()
        if fill:
            fill_replay(trainer)
        while trainer.updates < 10:
            trainer.step()
        spent = Counter()
        clock(spent, "emulator", trainer.envs, "send", "recv")
        clock(spent, "acting", trainer.actor, "act")
        clock(spent, "sampling", trainer.replay, "sample", "fetch", "as_batch")  # in a graph, only the first
        clock(spent, "recording", trainer.writer, "add")
        clock(spent, "learning", trainer, "run_due_updates")
        speed = frames_per_second(lambda: (trainer.step(), trainer.frames)[1], seconds)
        spent["update"] = spent["learning"] - spent["sampling"]
        spent["sampling"] += spent["recording"]
        memory, rate = peak_memory(), product_rate(resources.device)
        limit = config.update_period_frames * rate / operations_per_update(trainer)
    shares = {phase: spent[phase] / sum(spent[each] for each in PHASES) for phase in PHASES}
    return {"speed": speed, "memory": memory, "rate": rate, "limit": limit, **shares}


def measure_peer(settings: dict, seconds: float) -> dict:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = find_env(settings.pop("env"))
    config = new_plan(env, settings).config
    torch.set_num_threads(config.threads or usable_cores())
    network = {"optimizer_kwargs": {"eps": config.optimizer_epsilon}}
    if env.is_atari:
        protocol = {"noop_max": 0, "terminal_on_life_loss": False, "action_repeat_probability": 0.25}
        games = make_atari_env("ale_py:PongNoFrameskip-v4", config.num_envs, seed=0, wrapper_kwargs=protocol)
        policy, envs, frames_per_step = "CnnPolicy", VecFrameStack(games, config.frame_stack), 4
    else:
        policy, envs, frames_per_step = "MlpPolicy", make_vec_env(env.name, config.num_envs, seed=0), 1
        network["net_arch"] = [*config.mlp_units, config.hidden_units]
    steps_per_update = config.update_period_frames // frames_per_step
    model = DQN(
        policy,
        envs,
        learning_rate=config.learning_rate,
        buffer_size=config.replay_steps,
        learning_starts=config.learning_starts_frames // frames_per_step,
        batch_size=config.batch_size,
        train_freq=max(1, steps_per_update // config.num_envs),
        gradient_steps=max(1, config.num_envs // steps_per_update),
        target_update_interval=config.target_period_frames // frames_per_step,
        exploration_initial_eps=config.epsilon_start,
        exploration_final_eps=config.epsilon_end,
        policy_kwargs=network,
        device=config.device,
    )
    model.learn(model.learning_starts + 10 * steps_per_update)
    steps = 64 if env.is_atari else 1024  # enough that starting a call costs next to nothing
    speed = frames_per_second(
        lambda: frames_per_step * model.learn(steps, reset_num_timesteps=False).num_timesteps, seconds
    )
    return {"speed": speed, "memory": peak_memory()}


def print_table(results: dict[str, list[dict]]) -> None:
    """Medians over the rounds. A ratio is taken within each round, to the first row."""
    reference = next(iter(results.values()))
    print(f"| | frames/s (range) | ratio | limit, frames/s | peak memory | {' | '.join(PHASES)} |")
    print("| --- " * (5 + len(PHASES)) + "|")
    for name, rounds in results.items():
        typical = {key: median(each[key] for each in rounds) for key in rounds[0]}
        speeds = [each["speed"] for each in rounds]
        cells = [
            name,
            f"{typical['speed']:,.0f} ({min(speeds):,.0f} to {max(speeds):,.0f})",
            f"{median(speed / other['speed'] for speed, other in zip(speeds, reference, strict=True)):.2f}",
            f"{typical['limit']:,.0f}" if "limit" in typical else "",
            f"{typical['memory'] / 1e9:.2f} GB",
            *(f"{typical[phase]:.0%}" if phase in typical else "" for phase in PHASES),
        ]
        print(f"| {' | '.join(cells)} |")
    rate = median(each["rate"] for rounds in results.values() for each in rounds if "rate" in each)
    print(
        f"\n{usable_cores()} cores, torch {torch.__version__}, matrix products at {rate / 1e9:,.0f} GFLOP/s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="peer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="of each measurement")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every contender")
    arguments = parser.parse_args()
    if PEER in SUITES[arguments.suite] and not find_spec("stable_baselines3"):
        parser.error('the comparison needs Stable-Baselines3: pip install ".[benchmark]"')
    results = {name: [] for name in SUITES[arguments.suite]}
    spin_count = os.environ["GOMP_SPINCOUNT"]
    for _ in range(arguments.rounds):
        for name, own in SUITES[arguments.suite].items():
            settings = COMMON | own | parse_assignments(arguments.set)
            os.environ["GOMP_SPINCOUNT"] = spin_count
            if name == PEER:  # it runs as it would without this package
                del os.environ["GOMP_SPINCOUNT"]
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                measure = measure_peer if name == PEER else measure_ours
                results[name].append(process.submit(measure, settings, arguments.seconds).result())
            print(f"{name}: {results[name][-1]['speed']:,.0f} frames/s", file=sys.stderr)
    print_table(results)


if __name__ == "__main__":
    main()
