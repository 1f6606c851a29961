"""Real sweeps on the local engine."""

import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from bayes_ucbdqn.common.errors import RunError
from bayes_ucbdqn.runs.config import plan
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.studies.sweeps.engines.local import LocalEngine
from bayes_ucbdqn.studies.sweeps.preflight import make_jobs
from bayes_ucbdqn.studies.sweeps.study import read_study
from bayes_ucbdqn.studies.sweeps.worker import supervise
from tests.studies.gated_env import GATE
from tests.studies.sweeping import (
    finish,
    have_ended,
    held_workers,
    manifests,
    states,
    swept_weights,
    wait_until,
    write_study,
)
from tests.support.disks import files_limited_to

SWEEP = "sweep", "study.toml", "--out", "out"


def test_a_live_sweep_can_be_watched_and_ctrl_c_loses_nothing(cli, start_sweep, plain_weights):
    write_study()
    Path("hold").touch()
    sweep = start_sweep("--workers", "1")
    workers = held_workers(1)

    status = json.loads(cli("status", "out", "--json").out)
    assert status["counts"] == {"done": 0, "running": 1, "stopped": 0, "failed": 0, "missing": 1}
    assert status["runs"][0]["frames"] > GATE
    report = json.loads(cli("report", "out", "--json").out)
    assert report["agents"]["bayes-ucbdqn"]["returns"]["gated_env:Gated"]["frames"] == 100
    assert "No evaluation in 1 of 2 runs" in report["notes"][0]
    second = cli(*SWEEP)
    assert second.status == 2 and "another sweep is running" in second.err

    os.killpg(sweep.pid, signal.SIGINT)
    assert finish(sweep)[0] == 130
    assert have_ended(workers)
    assert states() == ["stopped", "missing"]
    assert manifests("out")[0].status == "stopped"

    Path("hold").unlink()
    assert cli(*SWEEP).status == 0
    assert manifests("out")[0].starts[1]["frames"] > GATE
    assert swept_weights() == plain_weights


@pytest.mark.slow
def test_a_sweep_killed_outright_leaves_no_orphans(start_sweep):
    write_study()
    Path("hold").touch()
    sweep = start_sweep("--workers", "2")
    workers = held_workers(2)
    sweep.kill()
    wait_until(lambda: have_ended(workers))
    assert [manifest.status for manifest in manifests("out")] == ["stopped", "stopped"]


@pytest.mark.slow
def test_a_worker_killed_for_memory_fails_alone_and_resumes(cli, start_sweep, plain_weights):
    write_study()
    Path("hold").touch()
    sweep = start_sweep("--workers", "1")
    held_workers(1)[0].kill()  # as the kernel does
    Path("hold").unlink()
    status, log = finish(sweep)
    assert status == 1 and "1 done, 1 failed" in log
    assert states() == ["failed", "done"]
    assert "seed-0 failed: killed by SIGKILL, most often for lack of memory" in cli("status", "out").out

    assert cli(*SWEEP).status == 0
    assert [len(manifest.starts) for manifest in manifests("out")] == [2, 1]
    assert swept_weights() == plain_weights


@pytest.mark.slow
def test_a_sweep_waits_for_a_run_that_another_process_holds(start_sweep):
    write_study(seeds=1)
    [(member, _)] = read_study(Path("study.toml")).runs
    with RunFolder(Path("out", member.folder)).locked():
        sweep = start_sweep()
        wait_until(Path("out", f"{member.folder}.log").exists)
        assert manifests("out") == []
    status, log = finish(sweep)
    assert status == 0 and "Another process is training 1 of them" in log


def test_a_node_without_the_studys_folder_trains_nothing():
    write_study(seeds=1)
    [job] = make_jobs(read_study(Path("study.toml")), Path("elsewhere"), lambda: None)
    with pytest.raises(RunError, match="must be a shared folder"):
        supervise(job)
    assert not Path("elsewhere").exists()


def test_a_failing_run_does_not_stop_the_others(cli):
    write_study(seeds=1, agents={"bad": {"agent": "dqn", "env_kwargs": {"broken": True}}, "dqn": {}})
    Path("broken").touch()
    result = cli(*SWEEP, "--workers", 1)
    assert result.status == 1 and "the cable is cut" in result.err
    bad, good = json.loads(cli("status", "out", "--json").out)["runs"]
    assert (bad["state"], good["state"], good["error"]) == ("failed", "done", None)
    assert "the cable is cut" in bad["error"]


@pytest.mark.slow
def test_a_changed_preset_strands_no_run(cli, plain_weights, monkeypatch):
    write_study(frames=300)
    assert cli(*SWEEP).status == 0
    read_preset = plan.read_preset
    monkeypatch.setattr(plan, "read_preset", lambda *names: read_preset(*names) | {"kappa": 0.5})
    write_study()
    assert cli(*SWEEP).status == 0
    assert swept_weights() == plain_weights


def test_a_seed_added_after_a_preset_changed_gets_the_settings_of_the_others(cli, monkeypatch):
    write_study(seeds=1, frames=20, agents=["dqn"])
    assert cli(*SWEEP, "--workers", 1).status == 0
    read_preset = plan.read_preset
    monkeypatch.setattr(plan, "read_preset", lambda *names: read_preset(*names) | {"kappa": 0.5})
    write_study(seeds=2, frames=20, agents={"dqn": {}, "double-dqn": {}, "bayes-ucbdqn": {"kappa": 0.7}})
    jobs = make_jobs(read_study(Path(SWEEP[1])), Path("out"), lambda: None)
    assert sorted(job.settings["kappa"] for job in jobs) == [0.7, 0.7, 0.85, 0.85, 0.85, 0.85]


def test_an_env_added_after_the_learner_changed_gets_none_of_todays_learner(cli, monkeypatch):
    study = 'agents = ["dqn"]\nseeds = 1\npreset = "classic"\nframes = 20\nfinal_eval_episodes = 1\nenvs = {}'
    Path("study.toml").write_text(study.format(["CartPole-v1"]))
    assert cli("sweep", "study.toml", "--out", "out", "--workers", 1).status == 0
    read_preset = plan.read_preset
    monkeypatch.setattr(plan, "read_preset", lambda *names: read_preset(*names) | {"hidden_units": 8})
    Path("study.toml").write_text(study.format(["CartPole-v1", "minigrid:MiniGrid-Empty-5x5-v0"]))
    _, board = make_jobs(read_study(Path("study.toml")), Path("out"), lambda: None)
    assert (board.settings["hidden_units"], board.settings["head_layout"]) == (128, "linear")


@pytest.mark.slow
def test_a_study_edited_between_sweeps(cli, plain_weights):
    write_study(seeds=1, frames=300, kappa=0.85, noise_std=0.3)
    assert cli(*SWEEP).status == 0

    before = Path("out/study.json").read_bytes()
    for edit, message in [
        ({"kappa": 0.5, "noise_std": 0.3}, "kappa is 0.85, not 0.5"),
        ({}, "noise_std is 0.3, not 0.1"),  # deleted, and so back at its default
    ]:
        write_study(**edit)
        refused = cli(*SWEEP)
        assert refused.status == 2 and message in refused.err
        assert Path("out/study.json").read_bytes() == before and len(manifests("out")) == 1

    write_study(noise_std=0.3)  # twice the frames, and another seed
    assert cli(*SWEEP).status == 0
    assert swept_weights() == plain_weights

    write_study(noise_std=0.3, seeds=[1])
    assert "1 already done" in cli(*SWEEP).err
    assert [len(manifest.starts) for manifest in manifests("out")] == [2, 1]
    assert "done (no longer in the study)" in cli("status", "out").out


def test_a_full_disk_is_named(cli):
    write_study()
    with files_limited_to(100):
        result = cli(*SWEEP)
    assert result.status == 1 and result.err.startswith("error: cannot write to") and "out" in result.err


def test_a_run_that_could_not_even_note_its_failure(cli, monkeypatch):
    write_study(seeds=1)
    monkeypatch.setattr(LocalEngine, "run", lambda engine, attend: (job for job in engine._jobs))
    monkeypatch.setattr("bayes_ucbdqn.studies.sweeps.sweep.disk_usage", lambda path: SimpleNamespace(free=0))
    result = cli(*SWEEP)
    assert result.status == 1 and "seed 0: the disk is full" in result.err
