"""Offline agents against d3rlpy's, on logs of three qualities from three tasks.

benchmark_offline_logs.py makes the logs. `score` trains the named methods on every
log and appends their scores to a CSV file. `speed` times their updates, and `table` summarises the scores.
d3rlpy pins an old Gymnasium, so its methods run from a virtual environment of their own.
docs/results/offline.md has the commands.
"""

import argparse
import csv
import json
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from benchmark_offline_logs import DOOR_KEY, QUALITIES, TASKS, log_path, make

UPDATES, EPISODES = 2000, 20
UNITS, BATCH_SIZE, DISCOUNT = 128, 64, 0.99  # as in the `offline` preset
TARGET_PERIOD = 50
COLUMNS = ("agent", "env", "seed", "score", "frames", "protocol")
# What counts as 0 and as 1: about a uniform policy's score, and about the best possible.
SCALES = {"CartPole-v1": (22, 500), "Acrobot-v1": (-500, -80), DOOR_KEY: (0.04, 0.96)}
LOGGER = "logging-policy"
_ALL = {"learning_rate": 3e-3, "end_factor": 0.05, "normalize": True}
PEERS = {
    "DiscreteCQL": _ALL | {"n_step": 10, "alpha": 2.0, "target_update_interval": 20},
    "DiscreteBCQ": _ALL | {"n_step": 10, "action_flexibility": 0.9, "weight_decay": 0.5},
    "DiscreteBC": _ALL | {"beta": 0.05},
}


def fit_ours(method, task, path, seed, updates, settings):
    """Returns the policy, and the CPU seconds that the updates took, with the run's logs and saves."""
    import bayes_ucbdqn

    marks = []
    settings = {"eval_period_frames": 0, "final_eval_episodes": 1} | settings
    with tempfile.TemporaryDirectory() as out:
        agent = bayes_ucbdqn.train_offline(
            {name: array for name, array in np.load(path).items() if name != "score"},
            method,
            updates=updates,
            env=TASKS[task],
            seed=seed,
            out=out,
            progress=False,
            callback=lambda event: event.kind == "log" and marks.append((event.frames, time.process_time())),
            **settings,
        )
    return agent.act_batch, rate(marks)


def peer_dataset(log, actions, n_step):
    import d3rlpy

    episodes, ends = [], np.flatnonzero(log["terminations"] | log["truncations"]) + 1
    for rows in np.split(np.arange(ends[-1]), ends[:-1]):
        observations, terminated = log["observations"][rows], bool(log["terminations"][rows[-1]])
        if not terminated:  # d3rlpy bootstraps from a last row whose action and reward it never reads
            observations = np.concatenate([observations, log["next_observations"][rows[-1:]]])
            rows = np.append(rows, rows[-1])
        columns = observations, log["actions"][rows, None], log["rewards"][rows, None]
        episodes.append(d3rlpy.dataset.Episode(*(each.astype(np.float32) for each in columns), terminated))
    return d3rlpy.dataset.ReplayBuffer(
        d3rlpy.dataset.InfiniteBuffer(),
        transition_picker=d3rlpy.dataset.MultiStepTransitionPicker(n_step, DISCOUNT) if n_step > 1 else None,
        episodes=episodes,
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=actions,
    )


def quick_sampler(dataset, seed):
    """Uniform batches of the same transitions that d3rlpy would pick, but each is picked only once."""
    from d3rlpy.dataset import TransitionMiniBatch

    whole = TransitionMiniBatch.from_transitions(
        [dataset.transition_picker(*dataset.buffer[index]) for index in range(dataset.transition_count)]
    )
    columns = {name: column for name, column in vars(whole).items() if name != "transitions"}
    rng = np.random.default_rng(seed)

    def sample(size):
        rows = rng.integers(dataset.transition_count, size=size)
        return TransitionMiniBatch(**{name: each[rows] for name, each in columns.items()}, transitions=[])

    return sample


def standardizer(observations):
    """What `normalize_observations` does, so that every method gets the same inputs."""
    mean, deviation = observations.mean(axis=0), observations.std(axis=0) + 1e-6
    return lambda each: ((each - mean) / deviation).clip(-10, 10).astype(np.float32)


def fit_peer(method, task, path, seed, updates, settings):
    import d3rlpy

    d3rlpy.seed(seed)
    log, settings = dict(np.load(path)), PEERS[method] | settings
    inputs = standardizer(log["observations"]) if settings.pop("normalize") else np.float32
    log |= {name: inputs(log[name]) for name in ("observations", "next_observations")}
    dataset = peer_dataset(log, int(make(task).action_space.n), settings.pop("n_step", 1))
    sample = quick_sampler(dataset, seed)
    if method != "DiscreteBC":
        settings = {"gamma": DISCOUNT, "target_update_interval": TARGET_PERIOD} | settings
    last_rate = settings["learning_rate"] * settings.pop("end_factor")
    decay = d3rlpy.optimizers.CosineAnnealingLRFactory(updates, eta_min=last_rate)
    peer = getattr(d3rlpy.algos, f"{method}Config")(
        encoder_factory=d3rlpy.models.VectorEncoderFactory([UNITS, UNITS]),
        optim_factory=d3rlpy.optimizers.AdamWFactory(
            weight_decay=settings.pop("weight_decay", 0.0), lr_scheduler_factory=decay
        ),
        batch_size=BATCH_SIZE,
        **settings,
    ).create()
    peer.build_with_dataset(dataset)
    return lambda observations: peer.predict(inputs(observations)), update_peer(peer, sample, updates)


def update_peer(peer, sample, updates):
    """`fit`, without its logging. Returns the updates for each CPU second."""
    marks = []
    for update in range(1, updates + 1):
        peer.update(sample(peer.batch_size))
        if update % 100 == 0:
            marks.append((update, time.process_time()))
    return rate(marks)


def rate(marks):
    """Updates for each CPU second, from the first mark to the last."""
    (first, start), (last, end) = marks[0], marks[-1]
    return (last - first) / (end - start)


def mean_return(policy, task, seed):
    """Every method meets the same episodes."""
    envs = [make(task) for _ in range(EPISODES)]
    playing = {env: env.reset(seed=10_000 + 100 * seed + number)[0] for number, env in enumerate(envs)}
    total = 0.0
    while playing:
        for env, action in zip(list(playing), policy(np.stack(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(int(action))
            total += reward
            if terminated or truncated:
                del playing[env]
    return total / EPISODES


def score(arguments):
    """Skips what the file already holds, so the same command again goes on."""
    out, settings = arguments.out, json.loads(arguments.settings)
    if not out.exists():
        out.write_text(",".join(COLUMNS) + "\n")
    done = {(row[0], row[1], row[2], row[5]) for row in csv.reader(out.read_text().splitlines())}
    for seed, method, task, quality in product(arguments.seeds, arguments.methods, TASKS, QUALITIES):
        label = " ".join([method, *(f"{key}={value}" for key, value in settings.items())])
        if (label, task, str(seed), quality) in done:
            continue
        path, updates, speed = log_path(task, quality, arguments.collection), arguments.updates, 0
        if method == LOGGER:
            result, updates = np.load(path)["score"], 0
        else:
            fit = fit_peer if method in PEERS else fit_ours
            policy, speed = fit(method, task, path, seed, updates, settings)
            result = mean_return(policy, task, seed)
        print(f"{label}, {task}, {quality}, seed {seed}: {result:.2f} ({speed:.0f} updates/s)", flush=True)
        with out.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(
                [label, task, seed, f"{result:.3f}", updates, quality]
            )


def speed(arguments):
    """Times the named methods at their own defaults, on one log of each size, in CPU time."""
    for task, method in product(("CartPole-v1", DOOR_KEY), arguments.methods):
        path = log_path(task, "mixed", arguments.collection)
        if method in PEERS:
            import d3rlpy

            dataset = peer_dataset(dict(np.load(path)), int(make(task).action_space.n), n_step=1)
            peer = getattr(d3rlpy.algos, f"{method}Config")().create()
            peer.build_with_dataset(dataset)
            updates_a_second = update_peer(peer, dataset.sample_transition_batch, UPDATES)
        else:
            _, updates_a_second = fit_ours(method, task, path, 0, UPDATES, {})
        print(f"{method}, {task}: {updates_a_second:.0f} updates/s", flush=True)


def table(arguments):
    """Mean scores, and their normalised mean over all logs with a 95% bootstrap interval over the seeds."""
    import pandas as pd

    rows, rng = pd.read_csv(arguments.out), np.random.default_rng(0)
    logs = list(product(TASKS, QUALITIES))
    print(rows.pivot_table("score", ["env", "protocol"], "agent").loc[logs].round(2).to_string())
    low, high = np.array([SCALES[task] for task in rows.env]).T
    for agent, own in rows.assign(score=(rows.score - low) / (high - low)).groupby("agent"):
        scores = own.pivot_table("score", ["env", "protocol"], "seed").to_numpy()  # (logs, seeds)
        drawn = np.mean([rng.choice(seeds, (10_000, len(seeds))).mean(axis=1) for seeds in scores], axis=0)
        print(f"{agent}: {scores.mean():.3f} {np.quantile(drawn, [0.025, 0.975]).round(3)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {"score": score, "speed": speed, "table": table}
    parser.add_argument("command", choices=commands)
    parser.add_argument("methods", nargs="*", help=f"our agents, {', '.join(PEERS)} or {LOGGER}")
    parser.add_argument("--collection", type=int, default=1, help="the logs' seed: 0 for tuning")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--updates", type=int, default=UPDATES)
    parser.add_argument("--settings", default="{}", help="JSON; for tuning")
    parser.add_argument("--out", type=Path, default=Path("docs/results/offline.csv"))
    arguments = parser.parse_args()
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
