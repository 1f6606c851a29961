"""Measures speed, and prints a Markdown table. All suites but the first time training after its warm-up.

    interfaces  every command and call, on a small input and a large one
    pong        against Stable-Baselines3 (pip install ".[benchmark]"): the Nature torso, batch 32
    cartpole    against it and SBX with a small MLP, where Python takes most of the time
    host        the loop without the network's work, against the bare emulator
    threads     the default against one thread and against all cores, alone and beside a busy program
    growth      against the replay's size, the heads and the envs
    gpu         graphs, precisions and several runs on one GPU. `--set device=cpu` tries it without one

Each measurement has a process of its own. The contenders take turns, so that all meet the same machine.
"""

import argparse
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, chdir
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest import mock

import numpy as np

import bayes_ucbdqn
from bayes_ucbdqn.common.machine import usable_cores
from bayes_ucbdqn.common.settings import parse_assignments

Timer = Callable[
    [Callable[[], int]], "Speed"
]  # times a function that advances, and returns the frames so far


class Speed(NamedTuple):
    per_second: float
    per_cpu_second: float
    peak_bytes: float


def timed(advance: Callable[[], int], *, seconds: float, wait_for_the_others: Callable[[], object]) -> Speed:
    import torch

    def clocks() -> np.ndarray:
        frames = advance()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return np.array([frames, time.perf_counter(), time.process_time()])

    def advance_for(seconds: float) -> None:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            advance()

    wait_for_the_others()
    advance_for(seconds / 4)  # to warm up
    start = clocks()
    advance_for(seconds)
    frames, wall, cpu = clocks() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Speed(frames / wall, frames / cpu, peak)


def ours(settings: dict, timer: Timer, prepare: Callable = lambda trainer: None) -> Speed:
    """A real run, with its logs."""
    from bayes_ucbdqn.runs.loop import Run

    speeds = []

    def train(run: Run) -> None:
        prepare(run.trainer)
        run.begin()
        while run.trainer.updates < 20:
            run.advance()
        speeds.append(timer(lambda: (run.advance(), run.trainer.frames)[1]))

    with mock.patch.object(Run, "train", train), tempfile.TemporaryDirectory() as out:
        bayes_ucbdqn.train(out=out, progress=False, **settings)
    return speeds[0]


def with_a_full_replay(trainer) -> None:
    """Stores the current screens over and over, which spares the emulator."""
    from bayes_ucbdqn.deep import Experience

    screens, never = trainer.envs.stacks[:, -1], np.zeros(trainer.envs.count, bool)
    flags = {"terminated": never, "truncated": never, "stops": never}
    while trainer.replay.steps.written < trainer.replay.steps.capacity:
        step = Experience(actions=never * 0, rewards=never * 0.0, next_rows=screens, **flags)
        trainer.writer.add(step, screens)


def without_the_network(trainer) -> None:
    """Leaves the choice of actions, storing, counting, sampling, gathering, the prior and the priorities."""
    import torch

    from bayes_ucbdqn.deep.networks.q_network import Prediction

    with_a_full_replay(trainer)
    network, learner, parts, settings = trainer.network, trainer.learner, trainer.parts, trainer.settings
    q = torch.rand(settings.num_envs, settings.heads, network.spec.actions, device=network.device)
    errors = torch.rand(settings.batch_size, settings.heads, device=network.device)
    prediction = Prediction(torch.rand(*errors.shape, q.shape[2], device=q.device), errors, errors, None)

    def update(batch):
        for part in parts:
            batch = part.revise(batch)
        parts.prior.mixture(batch)
        parts.sampler.note_errors(batch, errors)
        return errors[0, 0], prediction, batch

    network.unpack, network.forward, learner.update = lambda stacks: [], lambda *inputs: q, update
    network.calibrate = learner.update_target = learner.optimizer.after_step = lambda *_: None


def _config(settings: dict):
    from bayes_ucbdqn.envs.source import find_env
    from bayes_ucbdqn.runs.config.plan import new_plan

    return new_plan(find_env(settings["env"]), settings).config


def emulator(settings: dict, timer: Timer) -> Speed:
    """ale-py's vector env, with random actions."""
    from ale_py.vector_env import AtariVectorEnv

    config, frames = _config(settings), 0
    protocol = {"stack_num": 1, "repeat_action_probability": config.sticky_actions, "use_fire_reset": False}
    threads = min(config.threads or usable_cores(), config.num_envs)
    envs = AtariVectorEnv(config.env, config.num_envs, num_threads=threads, **protocol)
    script = np.random.default_rng(0).integers(envs.single_action_space.n, size=(50, config.num_envs))
    envs.reset(seed=0)

    def advance() -> int:
        nonlocal frames
        for actions in script:
            envs.step(actions)
        return (frames := frames + 4 * script.size)

    return timer(advance)


def peer(library: str, settings: dict, timer: Timer) -> Speed:
    """DQN of Stable-Baselines3 or SBX, with our network, batch and rate of updates."""
    import torch  # before our package, which would change how its threads wait
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    config = _config(settings)
    torch.set_num_threads(config.threads or torch.get_num_threads())
    if config.env == "pong":
        protocol = {"noop_max": 0, "terminal_on_life_loss": False, "action_repeat_probability": 0.25}
        games = make_atari_env("ale_py:PongNoFrameskip-v4", config.num_envs, seed=0, wrapper_kwargs=protocol)
        policy, envs, network, frames_per_step = "CnnPolicy", VecFrameStack(games, config.frame_stack), {}, 4
    else:
        policy, envs, frames_per_step = "MlpPolicy", make_vec_env(config.env, config.num_envs, seed=0), 1
        network = {"net_arch": [*config.mlp_units, config.hidden_units]}
    steps_per_update = config.update_period_frames // frames_per_step
    model = import_module(library).DQN(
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
    model.learn(model.learning_starts + 20 * steps_per_update)
    steps = 64 if config.env == "pong" else 1024  # enough that starting a call costs next to nothing
    return timer(lambda: frames_per_step * model.learn(steps, reset_num_timesteps=False).num_timesteps)


class Row(NamedTuple):
    settings: dict
    measure: Callable[[dict, Timer], Speed] = ours
    is_reference: bool = False  # the ratios of the rows below are to this one
    runs: int = 1  # at once. Their speeds are added
    has_a_busy_neighbour: bool = False


# As after the warm-up, with a replay buffer that Stable-Baselines3 can hold too.
UNDER_WAY = {"learning_starts_frames": 1_000, "epsilon_start": 0.01, "replay_steps": 100_000}
PONG = UNDER_WAY | {"env": "pong", "preset": "standard"}
PRESETS = {"standard": PONG, "quick": PONG | {"preset": "quick", "eval_period_frames": 0}}
# Stable-Baselines3's own defaults for DQN: two layers of 64, Adam and a plain, uniform replay buffer.
CARTPOLE = UNDER_WAY | {
    **{"env": "CartPole-v1", "frames": 10**9, "eval_period_frames": 0, "log_period_frames": 20_000},
    **{"num_envs": 8, "mlp_units": [64], "hidden_units": 64, "layer_norm": False, "dueling": False},
    **{"batch_size": 32, "n_step": 1, "loss": "huber", "optimizer": "adam", "weight_decay": 0},
    **{"update_period_frames": 4, "target_rate": 1, "target_period_frames": 200, "threads": 1},
    **{"normalize_observations": False, "priority_exponent": 0, "n_step_tolerance": 0, "head_gain": 1},
}
CUDA, DQN, SB3 = PONG | {"device": "cuda"}, {"agent": "dqn"}, partial(peer, "stable_baselines3")
SHARING = max(2, min(8, usable_cores() // 2))
SUITES = {
    "pong": {
        "Stable-Baselines3's DQN": Row(PONG | DQN | {"threads": 1}, SB3),
        "dqn": Row(PONG | DQN | {"threads": 1}),
        'dqn, precision = "auto"': Row(PONG | DQN | {"threads": 1, "precision": "auto"}),
        "bayes-ucbdqn, 10 linear heads": Row(PONG | {"threads": 1}),
        "bayes-ucbdqn, the paper's heads": Row(PONG | {"threads": 1, "head_layout": "separate"}),
    },
    "cartpole": {
        "SBX's DQN": Row(CARTPOLE | DQN, partial(peer, "sbx")),
        "Stable-Baselines3's DQN": Row(CARTPOLE | DQN, SB3),
        "dqn": Row(CARTPOLE | DQN),
        "bayes-ucbdqn, with its prior": Row(CARTPOLE),
    },
    "host": {
        f"{preset}: {name}": row
        for preset, settings in PRESETS.items()
        for name, row in {
            "the bare emulator": Row(settings, emulator, is_reference=True),
            "the loop without the network": Row(
                settings | {"replay_steps": 20_000}, partial(ours, prepare=without_the_network)
            ),
        }.items()
    },
    "threads": {
        f"{preset}, {'beside a busy program' if is_busy else 'alone'}: threads = {threads}": Row(
            settings | {"threads": threads}, is_reference=threads == 1, has_a_busy_neighbour=is_busy
        )
        for preset, settings in PRESETS.items()
        for is_busy in (False, True)
        for threads in (1, 0, usable_cores())
    },
    "growth": {
        **{
            f"a full replay of {steps:,} steps": Row(
                PONG | {"replay_steps": steps}, partial(ours, prepare=with_a_full_replay)
            )
            for steps in (10**5, 10**6)
        },
        **{f"heads = {heads}": Row(PONG | {"heads": heads}) for heads in (1, 100)},
        **{f"num_envs = {envs}": Row(PONG | {"num_envs": envs}) for envs in (1, 32)},
    },
    "gpu": {
        "Stable-Baselines3's DQN": Row(CUDA | DQN, SB3),
        "dqn": Row(CUDA | DQN),
        "bayes-ucbdqn": Row(CUDA),
        "without graphs": Row(CUDA | {"cuda_graphs": False}),
        "with the replay on the host": Row(CUDA | {"replay_device": "cpu"}),
        **{f"in {kind}": Row(CUDA | {"precision": kind}) for kind in ("float32", "bfloat16")},
        f"{SHARING} runs at once": Row(CUDA | {"threads": max(1, usable_cores() // SHARING)}, runs=SHARING),
    },
}


def speed_of(row: Row, overrides: dict, seconds: float) -> Speed:
    context = multiprocessing.get_context("spawn")
    with ExitStack() as cleanup:
        wait = cleanup.enter_context(context.Manager()).Barrier(row.runs, timeout=120).wait
        if row.has_a_busy_neighbour:
            busy = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            cleanup.callback(busy.kill)
        pool = cleanup.enter_context(ProcessPoolExecutor(row.runs, context))
        timer = partial(timed, seconds=seconds, wait_for_the_others=wait)
        runs = [pool.submit(row.measure, row.settings | overrides, timer) for _ in range(row.runs)]
        total = Speed(*np.sum([run.result() for run in runs], axis=0))
    return total._replace(per_cpu_second=total.per_cpu_second / row.runs)


def compare(rows: dict[str, Row], overrides: dict, rounds: int, seconds: float) -> None:
    """Medians over the rounds. Each ratio is taken within a round."""
    results = {name: [] for name in rows}
    for _ in range(rounds):
        for name, row in rows.items():
            results[name].append(speed := speed_of(row, overrides, seconds))
            print(f"{name}: {speed.per_second:,.0f} frames/s", file=sys.stderr)
    print("| | frames/s | ratio | frames per CPU second | ratio | peak memory |\n| --- |" + " ---: |" * 5)
    reference = None
    for name, speeds in results.items():
        reference = speeds if rows[name].is_reference or not reference else reference
        (wall, cpu, peak), ratios = np.median(speeds, axis=0), np.median(np.divide(speeds, reference), axis=0)
        print(
            f"| {name} | {wall:,.0f} | {ratios[0]:.2f} | {cpu:,.0f} | {ratios[1]:.2f} | {peak / 1e9:.2f} GB |"
        )


_RARELY = "--set update_period_frames=4000 --set epsilon_end=1"  # which fills a replay buffer quickly
_SHORT = "--set max_episode_frames=1000 --set final_eval_episodes=1"
# Each command on CartPole and on Atari. Later ones use the runs and datasets of earlier ones.
COMMANDS = {
    "start-up": ("--help", f"train seaquest --preset standard --frames 1 {_SHORT} --out started"),
    "train": (
        "train CartPole-v1 --frames 20k --out small",
        f"train seaquest --preset standard --frames 100k {_RARELY} {_SHORT} --out large",
    ),
    "resume": ("train CartPole-v1 --frames 20001 --out small", "train seaquest --frames 100001 --out large"),
    "evaluate": ("evaluate small", "evaluate large --episodes 10"),
    "export": ("export small --out small.onnx", "export large --out large.onnx"),
    "collect": ("collect small --steps 5k --out small-v0", "collect large --steps 2k --out large-v0"),
    "offline": (
        f"offline small-v0 --env CartPole-v1 --updates 1k {_SHORT}",
        f"offline large-v0 --env seaquest --updates 50 {_SHORT}",
    ),
    "estimate": (
        "estimate small --data small-v0 --set frames=1000",
        "estimate large --data large-v0 --set frames=50",
    ),
    "report": (
        "report small",
        f"report {Path(__file__).resolve().parents[1]}/docs/results/atari57-quick.csv",
    ),
}


def time_command(command: str) -> str:
    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), sum(os.times()[2:4])])

    start, variables = clocks(), os.environ | {"MINARI_DATASETS_PATH": str(Path.cwd())}
    arguments = [sys.executable, "-m", "bayes_ucbdqn", *command.split()]
    if (result := subprocess.run(arguments, env=variables, capture_output=True, text=True)).returncode:
        sys.exit(f"{command}\n{result.stderr}")
    return "{:.1f} s ({:.1f})".format(*clocks() - start)


def time_acting(run: str, env: str, **settings: str) -> str:
    agent, (observation, _) = bayes_ucbdqn.load(run), bayes_ucbdqn.make_env(env, **settings).reset(seed=0)
    return f"{1e4 * median(timeit.repeat(partial(agent.act, observation), number=100)):,.0f} µs"


def interfaces() -> None:
    print("| | small: time (CPU time) | large |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, commands in COMMANDS.items():
            print(f"| {name} | {' | '.join(map(time_command, commands))} |", flush=True)
        small, large = (
            time_acting("small", "CartPole-v1"),
            time_acting("large", "seaquest", preset="standard"),
        )
        print(f"| act | {small} | {large} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", nargs="?", choices=["interfaces", *SUITES], default="interfaces")
    parser.add_argument("--rounds", type=int, help="default: 3, and 1 for gpu")
    parser.add_argument("--seconds", type=float, default=4, help="of each measurement")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to measure")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every contender")
    arguments = parser.parse_args()
    if arguments.suite == "interfaces":
        return interfaces()
    rows = {name: row for name, row in SUITES[arguments.suite].items() if re.search(arguments.only, name)}
    for name, row in list(rows.items()):
        if getattr(row.measure, "func", None) is peer and not find_spec(row.measure.args[0]):
            print(f'Leaving out {name}. It needs pip install ".[benchmark]"', file=sys.stderr)
            del rows[name]
    rounds = arguments.rounds or (1 if arguments.suite == "gpu" else 3)
    compare(rows, parse_assignments(arguments.set), rounds, arguments.seconds)


if __name__ == "__main__":
    main()
