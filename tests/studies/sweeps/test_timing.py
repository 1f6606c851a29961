"""The estimate of a study's time, against a clock that the env advances."""

from pathlib import Path

import pytest

from bayes_ucbdqn.envs.adapter import Adapter
from bayes_ucbdqn.studies.sweeps import timing
from tests.studies.sweeping import write_study


def test_each_stage_of_a_run_counts_for_what_is_left_of_it():
    pace = timing.Pace(setup_seconds=5, playing=1, training=10, episode_frames=7)
    periods = {"frames": 100, "learning_starts_frames": 20, "eval_period_frames": 30}
    settings = periods | {"eval_episodes": 2, "final_eval_episodes": 4}
    assert pace.seconds_left(settings, 0) == 5 + 20 + 800 + (3 * 2 + 4) * 7
    assert pace.seconds_left(settings | {"eval_period_frames": 0}, 50) == 5 + 500 + 4 * 7


@pytest.mark.parametrize(("workers", "time"), [(1, "8.3 hours"), (2, "5.6 hours"), (3, "2.8 hours")])
def test_the_estimate_follows_the_envs_speed_and_the_runs_at_a_time(cli, monkeypatch, workers, time):
    steps, step = [], Adapter.step
    monkeypatch.setattr(Adapter, "step", lambda *arguments: (steps.append(1), step(*arguments))[1])
    monkeypatch.setattr(timing, "perf_counter", lambda: len(steps) / 100)
    monkeypatch.setattr(timing.subprocess, "run", lambda *_, **__: None)
    write_study(envs=["CartPole-v1"], seeds=3, frames=10**6, eval_period_frames=0)
    assert f"Time: about {time}" in cli("sweep", "study.toml", "--dry-run", "--workers", workers).out
    assert not Path("runs").exists()
