"""Studies whose runs learn from logs."""

import json
from pathlib import Path

import numpy as np
import pytest

import bayes_ucbdqn
from tests.studies.reporting import report
from tests.studies.sweeping import swept_weights, weights

pytestmark = pytest.mark.usefixtures("runs_in_this_process")

SWEEP = "sweep", "study.toml", "--out", "out"
STUDY = 'agents = ["bc"]\nframes = 20\nhidden_units = 8\nfinal_eval_episodes = 1\n'


def write_log(name, seed):
    rng = np.random.default_rng(seed)
    seen = rng.normal(0, 0.05, (61, 4)).astype(np.float32)
    steps = {"actions": rng.integers(2, size=60), "rewards": np.ones(60), "terminations": np.arange(60) == 59}
    np.savez(name, observations=seen[:-1], next_observations=seen[1:], **steps)


def test_each_log_gets_its_runs_and_its_tables(cli):
    write_log("a.npz", 0)
    write_log("b.npz", 1)
    Path("study.toml").write_text(STUDY + 'data = ["a.npz", "b.npz"]\nenvs = "CartPole-v1"')
    assert cli(*SWEEP, "--scores", "scores.csv").status == 0
    settings = {"hidden_units": 8, "final_eval_episodes": 1, "threads": 1, "progress": False}
    bayes_ucbdqn.train_offline("a.npz", env="CartPole-v1", agent="bc", updates=20, out="alone", **settings)
    assert swept_weights()[:1] == weights(Path("alone/model.pt"))

    result = report("out")
    first, second = (each["protocol"] for each in result["comparisons"])
    assert first.startswith("default data=a") and second.startswith("default data=b")
    assert report("scores.csv") == result
    assert "2 already done" in cli(*SWEEP, "--scores", "scores.csv").err

    write_log("b.npz", 2)
    refused = cli(*SWEEP)
    assert refused.status == 2 and "holds other data" in refused.err
    assert "a new label" in refused.err and "--overwrite" not in refused.err  # a sweep has no such flag


def test_without_an_env_there_are_models_and_no_scores(cli):
    write_log("a.npz", 0)
    Path("study.toml").write_text(STUDY + 'data = "a.npz"')
    refused = cli(*SWEEP, "--scores", "scores.csv")
    assert refused.status == 2 and "has no env" in refused.err
    assert cli(*SWEEP).status == 0
    [run] = json.loads(cli("status", "out", "--json").out)["runs"]
    assert (run["data"], run["state"], run["frames"]) == ("a.npz", "done", 20)
    assert "no scores yet" in cli("report", "out").err
