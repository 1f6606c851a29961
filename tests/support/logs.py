"""Small logs, and tiny runs on them."""

import numpy as np

import bayes_ucbdqn

TINY = {
    "updates": 30,
    "learning_rate_decay_frames": 2_000,
    "device": "cpu",
    "mlp_units": [16],
    "hidden_units": 16,
    "batch_size": 8,
    "target_period_frames": 7,
    "eval_period_frames": 10,
    "eval_episodes": 1,
    "final_eval_episodes": 1,
    "log_period_frames": 10,
}


def walk(steps=40, shape=(4,), seed=0):
    """Episodes of random steps, which fit CartPole by default. They end at rows 9, 19 and so on, in turn by
    termination and by a time-out.
    """
    rng, rows = np.random.default_rng(seed), np.arange(steps)
    states = rng.normal(size=(steps + steps // 10 + 1, *shape)).astype(np.float32)
    return {
        "observations": states[rows + rows // 10],
        "actions": rng.integers(2, size=steps),
        "rewards": rng.normal(size=steps),
        "next_observations": states[rows + rows // 10 + 1],
        "terminations": rows % 20 == 9,
        "truncations": rows % 20 == 19,
    }


def bandit(actions, rewards):
    """One state, and episodes of one step."""
    states = np.zeros(len(actions), int)
    columns = {"actions": actions, "rewards": rewards, "terminations": np.ones(len(actions))}
    return columns | {"observations": states, "next_observations": states}


def tiny_offline(data, out, agent=None, **settings):
    return bayes_ucbdqn.train_offline(data, agent, out=out, progress=False, **TINY | settings)
