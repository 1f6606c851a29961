import random
import signal
import subprocess
import sys
import time

import pytest

from bayes_ucbdqn.common import files
from bayes_ucbdqn.deep import AGENTS
from bayes_ucbdqn.deep.trainer import OnlineTrainer
from bayes_ucbdqn.runs.signals import Stopped
from bayes_ucbdqn.runs.store.folder import RunFolder
from tests.support.envs import Signalling, Unseeded
from tests.support.runs import (
    TINY,
    TINY_ATARI,
    assert_same_run,
    curves,
    exit_code,
    flags,
    new_process,
    rows,
    snapshot,
    tiny_run,
    weights,
)

CHEAP = {"CartPole-v1": TINY, "breakout": TINY_ATARI}


def run_until_signal(out, env, frames_at_signal, number, **settings):
    step = OnlineTrainer.step

    def step_and_signal(trainer):
        if trainer.frames == frames_at_signal:
            signal.raise_signal(number)
        return step(trainer)

    OnlineTrainer.step = step_and_signal
    tiny_run(out, env, **settings)


def assert_one_clean_curve_per_tag(folder, reference):
    found, expected = curves(folder), curves(reference)
    for tag in ("train/return", "train/epsilon", "eval/return"):
        assert found[tag] == expected[tag]
    for points in found.values():
        steps = [step for step, _ in points]
        assert steps == sorted(set(steps))


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        pytest.param(
            agent,
            env,
            marks=[pytest.mark.slow] * (env == "breakout" and agent != "bayes-ucbdqn"),
        )
        for agent in AGENTS
        for env in CHEAP
    ],
)
def test_a_stopped_run_resumes_in_a_new_process_as_if_never_stopped(tmp_path, agent, env):
    settings = CHEAP[env] | {"agent": agent}
    number = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2)[list(AGENTS).index(agent) % 3]
    stop = 232 if env == "CartPole-v1" else 1000  # in mid-episode, after the ring has wrapped
    assert (
        exit_code(new_process(run_until_signal, tmp_path / "a", env, stop, number, **settings))
        == 128 + number
    )
    manifest = RunFolder(tmp_path / "a").read_manifest()
    assert (manifest.status, stop < manifest.frames < settings["frames"]) == ("stopped", True)
    assert exit_code(new_process(tiny_run, tmp_path / "a", env, **settings)) == 0
    tiny_run(tmp_path / "b", env, **settings)
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert_one_clean_curve_per_tag(tmp_path / "a", tmp_path / "b")
    manifest = RunFolder(tmp_path / "a").read_manifest()
    assert manifest.exact
    assert manifest.starts[1]["frames"] > stop


def test_a_larger_frames_extends_a_run_to_the_weights_of_a_straight_one(tmp_path):
    settings = {"optimizer": "rmsprop", "head_layout": "separate", "prior_scale": 1, "frame_stack": 2}
    for frames in (20, 171, 400):
        tiny_run(tmp_path / "a", frames=frames, **settings)
    tiny_run(tmp_path / "b", **settings)
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    assert rows(tmp_path / "a/episodes.csv") == rows(tmp_path / "b/episodes.csv")


def run_until_killed(out, env, rng_seed, **settings):
    """Dies by SIGKILL a few steps after the resume, or amid a save's writes, or at a random time."""
    rng = random.Random(rng_seed)

    def arm(owner, name, calls):
        original, countdown = getattr(owner, name), iter(range(calls, -1, -1))

        def counted(*args):
            if not next(countdown):
                signal.raise_signal(signal.SIGKILL)
            return original(*args)

        setattr(owner, name, counted)

    arm(OnlineTrainer, "step", rng.randrange(1, 12))
    if rng_seed % 3 == 1:
        arm(files.os, "fsync", rng.randrange(40))
    if rng_seed % 3 == 2:
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGKILL))
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.001, 0.5 if env == "CartPole-v1" else 2))
    tiny_run(out, env, **settings, checkpoint_period_seconds=1e-6)


@pytest.mark.parametrize(
    ("env", "kills"),
    [("CartPole-v1", 3), *(pytest.param(env, 50, marks=pytest.mark.slow) for env in CHEAP)],
)
def test_sigkills_change_nothing(tmp_path, env, kills):
    settings = CHEAP[env] | {"frames": 3 * CHEAP[env]["frames"]}
    for kill in range(kills):
        process = new_process(run_until_killed, tmp_path / "a", env, kill, **settings)
        assert exit_code(process) == -signal.SIGKILL
    tiny_run(tmp_path / "a", env, **settings)
    tiny_run(tmp_path / "b", env, **settings)
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert_one_clean_curve_per_tag(tmp_path / "a", tmp_path / "b")
    assert RunFolder(tmp_path / "a").read_manifest().starts[-1]["frames"] > 0
    assert not list((tmp_path / "a").rglob("*.partial"))


@pytest.fixture
def signal_at(monkeypatch):
    def arm(step, *signals):
        monkeypatch.setattr(Signalling, "countdown", step)
        monkeypatch.setattr(Signalling, "signals", signals)

    return arm


def test_signals_during_an_evaluation_and_during_the_resume(tmp_path, signal_at):
    signal_at(155, signal.SIGTERM, signal.SIGTERM)  # training takes 150 steps before it first evaluates
    with pytest.raises(Stopped):
        tiny_run(tmp_path / "a", Signalling)
    assert RunFolder(tmp_path / "a").read_manifest().frames == 150
    assert rows(tmp_path / "a/evaluations.csv") == []

    before = snapshot(tmp_path / "a")
    signal_at(20, signal.SIGUSR2)
    with pytest.raises(Stopped):
        tiny_run(tmp_path / "a", Signalling)
    assert snapshot(tmp_path / "a") == before

    tiny_run(tmp_path / "a", Signalling)
    tiny_run(tmp_path / "b", Signalling)
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_second_ctrl_c_leaves_at_once_and_the_last_checkpoint_stands(tmp_path, signal_at):
    signal_at(101, signal.SIGINT, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        tiny_run(tmp_path / "a", Signalling, checkpoint_period_seconds=1e-6)
    manifest = RunFolder(tmp_path / "a").read_manifest()
    assert (manifest.status, manifest.frames) == ("stopped", 100)
    tiny_run(tmp_path / "a", Signalling)
    tiny_run(tmp_path / "b", Signalling)
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_signal_during_start_up(tmp_path):
    (tmp_path / "early.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    command = [sys.executable, "-m", "bayes_ucbdqn", "train", "early:CartPole-v1", "--out=run"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "")
    assert not (tmp_path / "run").exists()


def test_a_closed_stderr_does_not_end_the_run(tmp_path):
    command = [
        sys.executable,
        "-m",
        "bayes_ucbdqn",
        "train",
        "CartPole-v1",
        f"--out={tmp_path}",
        *flags(TINY),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert (process.returncode, RunFolder(tmp_path).read_manifest().status) == (0, "finished")


def test_a_live_run_can_be_evaluated_but_not_trained_twice(cli, tmp_path):
    process = new_process(tiny_run, tmp_path, frames=10**9, checkpoint_period_seconds=0.05)
    try:
        while not (tmp_path / "model.pt").exists() and process.is_alive():
            time.sleep(0.05)
        assert [cli("evaluate", tmp_path).status for _ in range(5)] == [0] * 5
        second = cli("train", "CartPole-v1", "--out", tmp_path)
        assert (second.status, "is in use" in second.err) == (2, True)
        assert RunFolder(tmp_path).is_locked()
    finally:
        process.kill()
    assert exit_code(process) == -signal.SIGKILL
    frames = RunFolder(tmp_path).read_manifest().frames + 200
    assert cli("train", "CartPole-v1", "--out", tmp_path, *flags({"frames": frames})).status == 0


def test_an_env_that_is_not_deterministic_starts_new_episodes_and_marks_the_run(tmp_path, capsys):
    for frames in (100, 200):
        assert tiny_run(tmp_path, Unseeded, frames=frames).frames == frames
    assert "not deterministic" in capsys.readouterr().err
    assert not RunFolder(tmp_path).read_manifest().exact
