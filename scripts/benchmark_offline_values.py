"""Offline learning and evaluation on tasks whose true values are known.

`regret` compares `bayes-lcbdqn` with the tabular planner as the data grows. `estimate` appends estimates of
fresh datasets to a CSV file, by `estimate_value` or by d3rlpy's FQE, and `table` summarises that file.
docs/results/offline.md has the commands.
"""

import argparse
import csv
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from benchmark_offline import peer_dataset, quick_sampler, standardizer, update_peer
from benchmark_offline_tasks import Bandit, FrozenLake, Machine, Pole, RandomMdp, Tabular

# Each task's sizes, with the number of datasets of each size. Seeds from 1,000 on were used in development.
DATASETS = {
    RandomMdp: {2000: 100, 32_000: 50},
    FrozenLake: {2000: 100, 32_000: 50},
    Bandit: {1000: 35, 16_000: 5},
    Machine: {1000: 35, 16_000: 5},
    Pole: {4000: 25, 64_000: 3},
}
PEERS_DATASETS, PEERS_UPDATES = 8, 4000


def regret(arguments):
    from bayes_ucbdqn import train_offline
    from bayes_ucbdqn.tabular import Transitions, pessimistic_policy

    for steps in 500, 5000, 50_000:
        regrets = []
        for seed in range(10):
            task = RandomMdp(seed)
            task.noise = 0  # rewards are coin flips instead, since the planner needs them within [0, 1]
            data = task.dataset(steps)
            data["rewards"] = 1.0 * (task.rng.random(len(data["rewards"])) < data["rewards"])
            with tempfile.TemporaryDirectory() as out:
                agent = train_offline(data, updates=2000, discount=task.discount, out=out, progress=False)
            columns = {"states": data["observations"], "next_states": data["next_observations"]}
            columns |= {"stages": 0 * data["actions"], "actions": data["actions"], "rewards": data["rewards"]}
            plan = pessimistic_policy(
                Transitions(**columns), horizon=20, states=task.states, actions=task.actions
            )
            tables = agent.act_batch(np.arange(task.states)), plan[0].argmax(axis=1)
            regrets.append([task.value(task.best()) - task.value(table) for table in tables])
        ours, planners = np.transpose(regrets)
        print(f"{steps:,} steps: {ours.mean():.2f} against {planners.mean():.2f},", end=" ")
        print(f"and at most {(ours - planners).max():+.2f} on one MDP", flush=True)


def by_us(task, data):
    from bayes_ucbdqn import estimate_value

    estimate = estimate_value(task.policy, data, discount=task.discount, progress=False)
    return estimate.mean, *estimate.interval


def by_d3rlpy(task, data):
    """With standardised inputs, a decaying learning rate, and 400 target updates."""
    import d3rlpy
    import torch

    firsts = data["observations"][np.append(True, (data["terminations"] | data["truncations"])[:-1])]
    codes = np.eye(len(task.first)).__getitem__ if isinstance(task, Tabular) else np.asarray
    standard = standardizer(codes(data["observations"]))
    raw = np.concatenate([data["observations"], data["next_observations"]])
    keys = (each.tobytes() for each in standard(codes(raw)))
    choices = dict(zip(keys, task.policy(raw), strict=True))

    class Policy:  # all that FQE asks of an algorithm
        impl = property(lambda self: self)

        def predict_best_action(self, inputs):
            # After a termination d3rlpy passes zeros, whose action does not matter.
            return torch.tensor([choices.get(each.tobytes(), 0) for each in inputs.numpy()])

    offset = data["rewards"].mean() * data["terminations"].all()
    inputs = {name: standard(codes(data[name])) for name in ("observations", "next_observations")}
    dataset = peer_dataset(data | inputs | {"rewards": data["rewards"] - offset}, task.actions, n_step=1)
    decay = d3rlpy.optimizers.CosineAnnealingLRFactory(PEERS_UPDATES, eta_min=5e-5)
    config = d3rlpy.ope.FQEConfig(
        gamma=task.discount,
        learning_rate=1e-3,
        target_update_interval=10,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
        optim_factory=d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=decay),
    )
    peer = d3rlpy.ope.DiscreteFQE(Policy(), config)
    peer.build_with_dataset(dataset)
    update_peer(peer, quick_sampler(dataset, 0), PEERS_UPDATES)
    return offset + peer.predict_value(standard(codes(firsts)), task.policy(firsts)).mean(), np.nan, np.nan


@cache
def rolled_out(kind):
    return kind(10**6).value()


def estimate(arguments):
    if not arguments.out.exists():
        arguments.out.write_text("method,task,steps,seed,truth,mean,low,high,seconds\n")
    is_ours = arguments.method == "estimate_value"
    for kind, sizes in DATASETS.items():
        for steps, count in sizes.items() if is_ours else [(min(sizes), PEERS_DATASETS)]:
            for seed in range(count):
                task = kind(seed + 500 * (steps > min(sizes)))
                data, start = task.dataset(steps), time.process_time()
                found = *(by_us if is_ours else by_d3rlpy)(task, data), time.process_time() - start
                truth = task.value() if isinstance(task, Tabular) else rolled_out(kind)
                with arguments.out.open("a", newline="") as file:
                    numbers = (f"{each:.6g}" for each in (truth, *found))
                    csv.writer(file, lineterminator="\n").writerow(
                        [arguments.method, kind.__name__, steps, seed, *numbers]
                    )


def table(arguments):
    import pandas as pd

    rows = pd.read_csv(arguments.out).eval(
        "covers = low <= truth <= high\nwidth = high - low\nerror = mean - truth"
    )
    columns = {"datasets": ("seed", "size"), "covers": ("covers", "sum"), "width": ("width", "median")}
    columns |= {"rmse": ("error", lambda each: np.sqrt(np.mean(each**2))), "seconds": ("seconds", "median")}
    print(rows.groupby(["method", "task", "steps"], sort=False).agg(**columns).round(3).to_string())
    shared = rows[(rows.seed < PEERS_DATASETS) & (rows.steps == rows.groupby("task").steps.transform("min"))]
    print(shared.groupby(["task", "method"], sort=False).agg(**columns)[["rmse", "seconds"]].round(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {"regret": regret, "estimate": estimate, "table": table}
    parser.add_argument("command", choices=commands)
    parser.add_argument(
        "method", nargs="?", choices=["estimate_value", "DiscreteFQE"], default="estimate_value"
    )
    parser.add_argument("--out", type=Path, default=Path("docs/results/offline-estimates.csv"))
    arguments = parser.parse_args()
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
