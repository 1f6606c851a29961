"""Trains on Montezuma's Revenge with the `explore` preset, and prints how much of the game was reached.

The figures come from the console's RAM, and owe nothing to the prior's own keys. The vector env hides its
RAM, so training logs its seeds and actions. Second emulators play them again, and are checked at every step.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms

from bayes_ucbdqn.common.machine import usable_cores
from bayes_ucbdqn.common.settings import parse_assignments
from bayes_ucbdqn.envs.atari import AtariEnvs
from bayes_ucbdqn.envs.games import FRAMES_PER_STEP
from bayes_ucbdqn.envs.source import find_env
from bayes_ucbdqn.envs.vector_env import UNSEEDED
from bayes_ucbdqn.runs.config.plan import new_plan
from bayes_ucbdqn.runs.evaluation.episodes import evaluate
from bayes_ucbdqn.runs.resources import claim_resources
from bayes_ucbdqn.runs.seeds import stream
from bayes_ucbdqn.runs.torch_state import torch_configured
from bayes_ucbdqn.runs.trainers import online_trainer

GAME = "montezuma_revenge"
ROOM, X, Y, INVENTORY = 3, 42, 43, 65  # addresses in RAM
KEY_BITS = 0b1110  # as in Go-Explore (Ecoffet et al. 2021)
STAGES = 10


class LoggedSimulators(AtariEnvs):
    def __init__(self, config, threads):
        super().__init__(GAME, config, config.num_envs, threads)
        self.resets, self.actions, self.outcomes = [], [], []

    def reset(self, which, seeds):
        self.resets += [(len(self.actions), *pair) for pair in zip(np.flatnonzero(which), seeds, strict=True)]
        return super().reset(which, seeds)

    def send(self, actions):
        super().send(actions)
        self.actions.append(actions.astype(np.uint8))

    def recv(self):
        step = super().recv()
        self.outcomes.append(np.array([step.rewards, step.life_lost, step.terminated], np.int16).T)
        return step


def train(settings: dict, log: Path) -> None:
    env = find_env(GAME)
    plan = new_plan(env, {"preset": "explore"} | settings)
    config = plan.config
    resources = claim_resources(plan, AtariEnvs(GAME, config, 1).spec)
    games = LoggedSimulators(config, resources.threads)
    print("| frames | mean training score | best | evaluation |\n| ---: | ---: | ---: | ---: |")
    with torch_configured(resources.device, resources.torch_threads, config.precision):
        trainer = online_trainer(plan, games, resources)
        trainer.start_episodes()
        for stage in range(1, STAGES + 1):
            scores = []
            while trainer.frames < config.frames * stage / STAGES:
                scores += [episode.score for episode in trainer.step()]
            rng, episodes = stream(config.seed, "evaluation", trainer.frames), config.final_eval_episodes
            evaluation = evaluate(
                trainer.network, plan, env, rng, episodes=episodes, threads=resources.threads
            )
            figures = (
                trainer.frames,
                np.mean(scores or 0),
                max(scores, default=0),
                np.mean(evaluation.returns),
            )
            print_row(*figures)
    arrays = {"resets": games.resets, "actions": games.actions, "outcomes": games.outcomes}
    with log.open("wb") as file:
        np.savez_compressed(file, sticky=config.sticky_actions, **arrays)


def visits(log: Path, env: int) -> list[tuple[set, int]]:
    """The positions that one env had reached after each stage, and the keys that it had collected."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    console, saved = ALEInterface(), np.load(log)
    console.setFloat("repeat_action_probability", saved["sticky"].item())
    seeds = {step: seed for step, which, seed in saved["resets"].tolist() if which == env}
    actions, outcomes = saved["actions"][:, env], saved["outcomes"][:, env].tolist()
    positions, keys, stages = set(), 0, []
    for steps in np.array_split(np.arange(len(actions)), STAGES):
        for step in steps.tolist():
            if step in seeds:
                restart(console, seeds[step])
            held = keys_held(console)
            if play(console, actions[step]) != outcomes[step]:
                raise RuntimeError("the second emulator has left the game that was played")
            positions.add(tuple(console.getRAM()[[ROOM, X, Y]].tolist()))
            keys += keys_held(console) > held
        stages.append((positions.copy(), keys))
    return stages


def restart(console, seed):
    if seed != UNSEEDED:
        console.setInt("random_seed", seed)
        console.loadROM(str(roms.get_rom_path(GAME)))
    console.reset_game()


def play(console, action):
    lives, reward = console.lives(), 0
    for _ in range(FRAMES_PER_STEP):
        if not console.game_over():
            reward += console.act(console.getMinimalActionSet()[action])
    return [reward, console.lives() < lives, console.game_over()]


def keys_held(console):
    return (int(console.getRAM()[INVENTORY]) & KEY_BITS).bit_count()


def count(log: Path) -> None:
    steps, envs = np.load(log)["actions"].shape
    with ProcessPoolExecutor(min(envs, usable_cores()), multiprocessing.get_context("spawn")) as pool:
        by_env = list(pool.map(partial(visits, log), range(envs)))
    print("| frames | positions | rooms | keys collected |\n| ---: | ---: | ---: | ---: |")
    for stage, found in enumerate(zip(*by_env, strict=True), start=1):
        positions = set().union(*(each for each, _ in found))
        frames, rooms = steps * envs * FRAMES_PER_STEP * stage / STAGES, {room for room, _, _ in positions}
        print_row(frames, len(positions), len(rooms), sum(keys for _, keys in found))


def print_row(*figures):
    print("|", " | ".join(f"{figure:,.0f}" for figure in figures), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    settings = parse_assignments(parser.parse_args().set)
    with TemporaryDirectory() as folder:
        log = Path(folder, "log.npz")
        train(settings, log)
        print()
        count(log)


if __name__ == "__main__":
    main()
