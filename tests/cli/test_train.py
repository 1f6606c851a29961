import json
import subprocess
import sys

import imageio_ffmpeg
import pytest
from PIL import Image

from bayes_ucbdqn.runs import progress
from tests.support.runs import TINY, TINY_ATARI, curves, flags, rows, tiny_run

BAD_INPUT = [
    ("brekout", "Did you mean 'breakout'?"),
    ("ALE/Seaquset-v5", "Did you mean 'seaquest'?"),
    ("Cartpole-v1", "Did you mean 'CartPole-v1'?"),
    ("nowhere:Env-v0", "cannot import 'nowhere'"),
    ("Pendulum-v1", "continuous actions"),
    ("pong --agent bayes-ucb", "Did you mean 'bayes-ucbdqn'?"),
    ("pong --agent json:loads", "not a bayes_ucbdqn.deep.Agent"),
    ("pong --preset quik", "Did you mean 'quick'?"),
    ("pong --set kapa=0.5", "Did you mean 'kappa'?"),
    ("pong --set gamma=0.9", "Did you mean 'discount'?"),
    ("pong --set buffer_size=100", "Did you mean 'replay_steps'?"),
    ("maze.py", "unknown env 'maze.py'. Your own env is named module:Class"),
    ("tests.support.envs:Coridor", "Did you mean 'Corridor'?"),
    ("pong --set loss=hubert", "Did you mean 'huber'?"),
    ("pong --set torso=natur", "Did you mean 'nature'?"),
    ("pong --heads 5", "A setting takes --set KEY=VALUE"),
    ("pong --config --absent.toml", "cannot read --absent.toml"),
    ("pong --frame=5", "Did you mean '--frames'?"),
    ("pong --set kappa", "KEY=VALUE"),
    ("pong --set kappa=0", "kappa = 0: should be greater than 0"),
    ("pong --set kappa=1.01", "kappa"),
    ("pong --set kappa=nan", "kappa"),
    ("pong --set heads=0", "heads"),
    ("pong --set env_kwargs.mode=1", "takes no env_kwargs"),
    ("pong --frames lots", "not a count"),
    ("pong --frames 0", "frames"),
    ("pong --seed -1", "seed"),
    ("pong --device cuda:99", "cuda:99 is not available"),
    ("pong --device gpu", "unknown device"),
    ("pong --set replay_steps=1000M", "--set replay_steps="),
    ("pong --set head_layout=separate --set heads=1000 --set hidden_units=60000", "Lower heads"),
    ("pong --config absent.toml", "cannot read absent.toml"),
    ("pong --config broken.toml", "not valid TOML"),
    ("CartPole-v1 --set torso=nature", "the torso nature fails"),
    ("CartPole-v1 --set env_kwargs.colour=red", "colour"),
    ("CartPole-v1 --set replay_steps=3", "replay_steps must be at least"),
    ("CartPole-v1 --out broken.toml/run", "cannot write to"),
    ("CartPole-v1 --out broken.toml", "holds something other than a run"),
    ("CartPole-v1 --out .", "holds something other than a run"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_INPUT)
def test_bad_input_exits_2_before_anything_is_written(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.toml").write_text("heads = = 3")
    result = cli("train", *arguments.split())
    assert result.status == 2
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["broken.toml"]


def test_train_then_evaluate(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained = cli("train", "CartPole-v1", "--agent=dqn", "--seed=4", "--frames=0.3k", *flags(TINY))
    folder = tmp_path / "runs/CartPole-v1/dqn/seed-4"
    final = float(rows(folder / "evaluations.csv")[-1]["mean_return"])
    assert trained.out == f"Final score after 300 frames: mean return {final:.2f} over 2 episodes\n"
    assert "Replay: 120 steps" in trained.err
    assert json.loads(cli("evaluate", folder, "--json").out)["mean_return"] == final

    result = json.loads(
        cli("evaluate", folder, "--episodes=13", "--seed=1", "--set=eval_epsilon=1", "--json").out
    )
    assert len(result["returns"]) == 13
    assert result["mean_return"] == pytest.approx(sum(result["returns"]) / 13)
    assert result["human_normalized"] is None
    assert "other observations" in cli("evaluate", folder, "--env=Acrobot-v1").err
    assert "does not exist" in cli("evaluate", folder / "elsewhere").err
    assert f"such as {folder}" in cli("evaluate", tmp_path / "runs").err
    assert "do not fit" in cli("evaluate", folder, "--set=heads=2").err
    assert cli("evaluate", tmp_path).status == 2


def test_an_env_from_a_module_must_be_named_again(cli, tmp_path):
    env = "tests.support.envs:TestCorridor-v0"
    assert cli("train", env, "--out", tmp_path, *flags(TINY)).status == 0
    refused = cli("evaluate", tmp_path)
    assert (refused.status, "--env" in refused.err) == (2, True)
    assert cli("evaluate", tmp_path, "--env", env).status == 0


def test_one_refusal_names_all_the_code_that_evaluate_needs(cli, tmp_path):
    env, agent = "tests.support.envs:TestCorridor-v0", "tests.support.plugins:optimist"
    assert cli("train", env, "--agent", agent, "--out", tmp_path, *flags(TINY)).status == 0
    assert "again: --env MODULE:NAME --agent MODULE:NAME" in cli("evaluate", tmp_path).err
    assert cli("evaluate", tmp_path, "--env", env, "--agent", agent).status == 0


def test_a_failing_env_exits_1(cli, tmp_path):
    result = cli("train", "tests.support.envs:Faulty", "--set=env_kwargs.fault=raise", "--out", tmp_path)
    assert result.status == 1
    assert "the sensor fell off" in result.err


def test_atari_scores_and_videos(cli, tmp_path):
    tiny_run(tmp_path, "pong", **TINY_ATARI | {"frames": 800})
    assert {"eval/human_normalized", "train/human_normalized"} <= set(curves(tmp_path))
    results = [cli("evaluate", tmp_path, "--video", tmp_path / name).out for name in ("a.gif", "-b.MP4")]
    assert results == [cli("evaluate", tmp_path).out] * 2
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.size, gif.n_frames > 30) == ((160, 210), True)
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "-b.MP4")[0] == 90
    assert cli("evaluate", tmp_path, "--video", tmp_path / "a.avi").status == 2
    assert cli("evaluate", tmp_path, "--video", tmp_path / "absent/a.gif").status == 2


def test_a_missing_extra_names_its_command(cli, tmp_path, monkeypatch):
    tiny_run(tmp_path)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert 'pip install "bayes-ucbdqn[video]"' in cli("evaluate", tmp_path, "--video", tmp_path / "a.mp4").err


def test_without_a_terminal_progress_is_plain_lines(capsys, monkeypatch):
    times = iter([0, 1, 20])
    monkeypatch.setattr(progress, "monotonic", lambda: next(times))
    display = progress.Display()
    display.start(1000, total=10_000)
    display.add_score(3)
    display.add_score(4)
    display.show(1100)
    display.show(3000)
    assert capsys.readouterr().err == "3,000/10,000 frames  100 frames/s  return 3.5  0:01:10 left\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bayes_ucbdqn", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "gymnasium", "pandas", "numba"}
