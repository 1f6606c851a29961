"""Sweeps on real Ray and Slurm clusters, which each test starts for itself."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.runs.signals import StopSignals
from bayes_ucbdqn.studies.sweeps.engines import find_engine
from bayes_ucbdqn.studies.sweeps.job import Job
from bayes_ucbdqn.studies.sweeps.preflight import make_jobs
from bayes_ucbdqn.studies.sweeps.study import EngineSettings, read_study
from bayes_ucbdqn.studies.sweeps.sweep import sweep as sweep_jobs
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
from tests.studies.sweeps.clusters import isolated, ray_cluster, slurm_cluster

pytestmark = pytest.mark.slow

on_ray = isolated(modules=["ray"])
on_slurm = isolated(modules=["submitit"], programs=["slurmctld", "slurmd", "sbatch", "munged", "mungekey"])


def resumed_in_mid_run():
    return [manifest.starts[-1]["frames"] > GATE for manifest in manifests("out")]


def queue():
    listing = subprocess.run(["squeue", "-hro", "%i"], capture_output=True, text=True, check=True)
    return sorted(listing.stdout.split())


@on_ray
def test_ray_gives_the_same_weights_after_a_node_is_killed(request):
    write_study()
    Path("hold").touch()
    with ray_cluster(nodes=2) as (cluster, nodes):
        sweep = request.getfixturevalue("start_sweep")("--engine", "ray")
        workers = held_workers(2)
        # The node's power goes: nothing on it gets to save.
        raylet = nodes[0].all_processes["raylet"][0].process.pid
        [lost] = [worker for worker in workers if raylet in [parent.pid for parent in worker.parents()]]
        lost.suspend()
        cluster.remove_node(nodes[0], allow_graceful=False)
        with suppress(psutil.NoSuchProcess):
            lost.kill()
        Path("hold").unlink()
        status, log = finish(sweep)
    assert status == 0, log
    assert sorted(resumed_in_mid_run()) == [False, True]
    assert swept_weights() == request.getfixturevalue("plain_weights")


@on_ray
def test_ray_saves_on_ctrl_c_and_leaves_no_orphans_when_killed(request):
    start_sweep = request.getfixturevalue("start_sweep")
    write_study()
    Path("hold").touch()
    with ray_cluster(nodes=1):
        sweep = start_sweep("--engine", "ray")
        workers = held_workers(1)
        os.killpg(sweep.pid, signal.SIGINT)
        assert finish(sweep)[0] == 130
        assert have_ended(workers)
        assert [manifest.status for manifest in manifests("out")] == ["stopped"]
        assert states() == ["stopped", "missing"]

        next(Path().glob("held-*")).unlink()
        sweep = start_sweep("--engine", "ray")
        workers = held_workers(1)
        sweep.kill()
        wait_until(lambda: have_ended(workers))
        assert "failed" not in states()


@on_slurm
def test_slurm_gives_the_same_weights_after_requeues(request):
    write_study()
    Path("hold").touch()
    with slurm_cluster():
        sweep = request.getfixturevalue("start_sweep")("--engine", "slurm")
        workers = held_workers(2)
        preempted, timed_out = queue()
        subprocess.run(["scontrol", "requeue", preempted], check=True)
        subprocess.run(["scancel", "--signal=USR2", timed_out], check=True)
        wait_until(lambda: have_ended(workers))
        Path("hold").unlink()
        status, log = finish(sweep)
    assert status == 0, log
    assert resumed_in_mid_run() == [True, True]
    assert swept_weights() == request.getfixturevalue("plain_weights")


@on_slurm
def test_slurm_runs_that_share_a_gpu_are_one_job_and_are_requeued_together(request):
    write_study(runs_per_gpu=2, device=None)
    Path("hold").touch()
    on_the_cpu = mock.patch.object(Job, "on_gpu", lambda job, runs: job)  # this node has no GPU
    with slurm_cluster(), on_the_cpu, ThreadPoolExecutor() as pool:
        study = read_study(Path("study.toml"))
        jobs = make_jobs(study, Path("out"), lambda: None)
        sweeping = pool.submit(
            sweep_jobs, jobs, find_engine("slurm"), None, study.engine_settings, StopSignals()
        )
        workers = held_workers(2)
        [job_id] = queue()
        subprocess.run(["scancel", "--signal=USR2", job_id], check=True)
        wait_until(lambda: have_ended(workers))
        Path("hold").unlink()
        sweeping.result()
    assert resumed_in_mid_run() == [True, True]
    assert swept_weights() == request.getfixturevalue("plain_weights")


@on_slurm
def test_slurm_jobs_are_adopted_noticed_when_killed_and_saved_on_ctrl_c(request):
    start_sweep = request.getfixturevalue("start_sweep")
    Path("hold").touch()
    with slurm_cluster():
        write_study(slurm={"partition": "nowhere"})
        status, log = finish(start_sweep("--engine", "slurm"))
        assert status == 2 and "Slurm refused the jobs" in log and "Traceback" not in log

        write_study(agents={"$(touch pwned); 100%j": {"agent": "dqn"}})
        sweep = start_sweep("--engine", "slurm")
        workers = held_workers(2)
        jobs = queue()
        for number in (signal.SIGKILL, signal.SIGHUP):
            sweep.send_signal(number)
            sweep.wait()
            sweep = start_sweep("--engine", "slurm")
            wait_until(lambda: "Running on Slurm" in Path("sweep.log").read_text())
            assert queue() == jobs

        Path("out/slurm/jobs.json").write_text("[")
        with pytest.raises(InputError, match=r"jobs\.json is missing or damaged"):
            unread = make_jobs(read_study(Path("study.toml")), Path("out"), lambda: None)
            next(find_engine("slurm")(unread, None, EngineSettings()).run(lambda: None))

        subprocess.run(["scancel", "--signal=KILL", jobs[0]], check=True)
        wait_until(lambda: "failed" in Path("sweep.log").read_text())
        os.killpg(sweep.pid, signal.SIGINT)
        assert finish(sweep)[0] == 130
        assert queue() == [] and have_ended(workers)
    assert states() == ["failed", "stopped"]
    assert manifests("out")[1].status == "stopped"
    assert not Path("pwned").exists()


@on_slurm
def test_slurm_requeues_a_job_that_saves_within_a_preemptions_grace_time(request):
    write_study(seeds=1)
    Path("hold").touch()
    with slurm_cluster():
        sweep = request.getfixturevalue("start_sweep")("--engine", "slurm")
        workers = held_workers(1)
        subprocess.run(["sbatch", "--partition=urgent", "--exclusive", "--wrap=touch urgent"], check=True)
        wait_until(lambda: have_ended(workers))
        Path("hold").unlink()
        status, log = finish(sweep)
    assert status == 0 and Path("urgent").exists(), log
    assert resumed_in_mid_run() == [True]
    assert swept_weights() == request.getfixturevalue("plain_weights")[:1]


@on_slurm
def test_slurm_takes_memory_per_core(request):
    write_study(seeds=1, frames=100, slurm={"additional_parameters": {"mem-per-cpu": "3G"}})
    with slurm_cluster():
        status, log = finish(request.getfixturevalue("start_sweep")("--engine", "slurm"))
    assert status == 0, log


@on_slurm
def test_slurm_jobs_inherit_nothing_from_the_allocation_that_the_sweep_runs_in(request):
    write_study(seeds=1, frames=100, slurm={"setup": ["env > variables"]})
    sweep = [sys.executable, "-m", "bayes_ucbdqn", "sweep", "study.toml", "--out", "out", "--engine", "slurm"]
    with slurm_cluster():
        allocation = ["salloc", "--ntasks=2", "--mem-per-cpu=1G", "srun", "--ntasks=1"]
        subprocess.run([*allocation, *sweep], check=True)
    assert states() == ["done"]
    assert not re.findall(r"(?m)^SLURM_(?:STEP_ID|MEM_PER_CPU|NTASKS)=.*", Path("variables").read_text())
