"""An offline run is an ordinary run."""

import json
import signal

import numpy as np
import pytest

import bayes_ucbdqn
from bayes_ucbdqn import InputError
from bayes_ucbdqn.deep import AGENTS
from tests.support.logs import tiny_offline, walk
from tests.support.runs import curves, rows, snapshot, tiny_run, weights


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_resumes_bit_for_bit(agent, tmp_path):
    def stop_halfway(event):
        if event.frames == 10:
            signal.raise_signal(signal.SIGTERM)

    tiny_offline(walk(), tmp_path / "whole", agent)
    with pytest.raises(SystemExit):
        tiny_offline(walk(), tmp_path / "halves", agent, callback=stop_halfway)
    assert weights(tmp_path / "halves") != weights(tmp_path / "whole")
    tiny_offline(walk(), tmp_path / "halves", agent)
    assert weights(tmp_path / "halves") == weights(tmp_path / "whole")


def test_an_env_evaluates_and_changes_nothing_that_is_learnt(tmp_path):
    tiny_offline(walk(), tmp_path / "with", env="CartPole-v1", updates=20)
    tiny_offline(walk(), tmp_path / "with", env="CartPole-v1")
    tiny_offline(walk(), tmp_path / "without")
    assert weights(tmp_path / "with") == weights(tmp_path / "without")
    assert [row["frames"] for row in rows(tmp_path / "with/evaluations.csv")] == ["10", "20", "30"]
    assert rows(tmp_path / "without/evaluations.csv") == []
    assert [step for step, _ in curves(tmp_path / "without")["learn/loss"]] == [10, 20, 30]
    assert not list((tmp_path / "with").glob("replay/*"))


def test_the_commands_read_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("log.npz", **walk())
    finished, estimated = cli("offline", "log.npz", "--updates", 5).out.splitlines()
    assert finished == "Finished after 5 updates, without an evaluation"
    assert estimated.startswith("Estimated return") and "90% interval" in estimated
    run = tmp_path / "runs/log.npz/bayes-lcbdqn/seed-0"
    assert "--env" in cli("evaluate", run).err
    result = json.loads(cli("evaluate", run, "--env", "CartPole-v1", "--episodes", 2, "--json").out)
    assert len(result["returns"]) == 2
    assert "offline run" in cli("train", "CartPole-v1", "--out", run).err
    assert cli("offline", "log.npz", "--config", run / "config.toml", "--out", "again").status == 0
    assert weights(tmp_path / "again") == weights(run)


def test_it_goes_on_online(tmp_path):
    tiny_offline(walk(), tmp_path / "offline")
    within_the_warm_up = {"frames": 10, "normalize_observations": True}
    tiny_run(tmp_path / "online", init_from=tmp_path / "offline", **within_the_warm_up)
    assert weights(tmp_path / "online") == weights(tmp_path / "offline")


def test_a_run_knows_its_log_by_the_content(tmp_path):
    for name, seed in (("log", 0), ("moved", 0), ("other", 1)):
        np.savez(tmp_path / f"{name}.npz", **walk(seed=seed))
    tiny_offline(tmp_path / "log.npz", tmp_path / "run", updates=10)
    assert tiny_offline(tmp_path / "moved.npz", tmp_path / "run").frames == 30
    before = snapshot(tmp_path / "run")
    (tmp_path / "other.npz").replace(tmp_path / "log.npz")
    with pytest.raises(InputError, match=r"holds other data.*--overwrite"):
        tiny_offline(tmp_path / "log.npz", tmp_path / "run")
    assert snapshot(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "classic"}, "counts updates"),
        ({"eval_env": "CartPole-v1"}, "no eval_env"),
        ({"loss": "hl-gauss"}, "needs loss"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tiny_offline(walk(), tmp_path, **settings)


def test_arrays_need_a_folder_and_leave_an_online_run_alone(tmp_path):
    with pytest.raises(InputError, match="pass `out`"):
        bayes_ucbdqn.train_offline(walk())
    tiny_run(tmp_path, frames=10)
    with pytest.raises(InputError, match="online run"):
        tiny_offline(walk(), tmp_path, env="CartPole-v1")
