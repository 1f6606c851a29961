import sys
from dataclasses import replace

import gymnasium
import pytest
import torch
from gymnasium.envs.registration import EnvSpec

import bayes_ucbdqn
from bayes_ucbdqn import InputError, RunError
from bayes_ucbdqn.deep import Agent
from bayes_ucbdqn.runs.store.folder import RunFolder
from tests.support import plugins
from tests.support.envs import Corridor, Faulty, Scripted
from tests.support.runs import assert_same_run, curves, rows, tiny_run, weights

MINE = {"agent": "tests.support.plugins:optimist", "torso": "tests.support.plugins:noisy_torso"}


def test_a_runs_config_file_repeats_it(tmp_path):
    tiny_run(tmp_path / "a", agent="rlsvi-dqn", seed=3, env_kwargs={"sutton_barto_reward": True})
    bayes_ucbdqn.train("CartPole-v1", config=tmp_path / "a/config.toml", out=tmp_path / "b")
    assert_same_run(tmp_path / "b", tmp_path / "a")
    assert {row["return"] for row in rows(tmp_path / "b/episodes.csv")} == {"-1.0"}
    with pytest.raises(InputError, match="which dqn would inherit"):
        bayes_ucbdqn.train("CartPole-v1", "dqn", config=tmp_path / "a/config.toml", out=tmp_path / "c")


def test_tensorboard_has_every_curve_and_keeps_training_apart_from_evaluation(tmp_path):
    tiny_run(tmp_path, lambda: Scripted([5]), pseudo_targets="novel")
    found = curves(tmp_path)
    assert set(found) == {
        "config",
        "eval/return",
        *(f"train/{name}" for name in ("return", "length", "epsilon", "frames_per_second")),
        *(f"learn/{name}" for name in ("loss", "q_mean", "q_max")),
        *(f"explore/{name}" for name in ("head_spread", "optimism", "pseudo_share", "pseudo_below_q")),
    }
    assert found["train/return"] == [(frames, 15) for frames in range(50, 401, 50)]
    assert found["eval/return"] == [(150, 15), (300, 15), (400, 15)]
    assert "kappa = 0.85" in found["config"][0][1]


def test_earlier_models_can_be_kept(tmp_path):
    tiny_run(tmp_path, keep_models=True)
    kept = [bayes_ucbdqn.load(path).frames for path in sorted((tmp_path / "models").iterdir())]
    assert kept == [150, 300, 400]


def test_own_code_works_by_name_or_as_objects_and_resumes_exactly(tmp_path):
    objects = {"agent": plugins.optimist, "torso": plugins.noisy_torso}
    by_name = tiny_run(tmp_path / "a", **MINE)
    tiny_run(tmp_path / "b", **objects, frames=200)
    tiny_run(tmp_path / "b", **objects)
    tiny_run(tmp_path / "c", **MINE, agent_kwargs={"sign": -1})
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")
    assert by_name.q_values([0, 0, 0, 0]).shape == (3, 2)
    assert by_name.network.trained.torsos[0][1].num_batches_tracked == (400 - 40) // 4


def test_a_run_folder_never_causes_an_import(tmp_path, monkeypatch):
    tiny_run(tmp_path, **MINE)
    monkeypatch.delitem(sys.modules, "tests.support.plugins")
    with pytest.raises(InputError, match=r"agent comes from a module .*optimist"):
        bayes_ucbdqn.load(tmp_path)
    with pytest.raises(InputError, match="agent comes from a module"):
        bayes_ucbdqn.train("CartPole-v1", out=tmp_path, frames=500)
    assert "tests.support.plugins" not in sys.modules
    with pytest.raises(InputError, match="torso comes from a module"):
        bayes_ucbdqn.load(tmp_path, agent=MINE["agent"])
    assert bayes_ucbdqn.load(tmp_path, **MINE).frames == 400


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", r"step.*KeyError.*the sensor fell off.*support/envs.py, line \d+"),
        ("observation", "observation holds NaN"),
        ("reward", "reward is NaN"),
        ("huge", "diverged: the loss is non-finite"),
    ],
)
def test_a_fault_stops_the_run_with_its_cause(tmp_path, fault, cause):
    with pytest.raises(RunError, match=cause) as raised:
        tiny_run(tmp_path, Faulty, env_kwargs={"fault": fault}, loss="squared")
    manifest = RunFolder(tmp_path).read_manifest()
    assert (manifest.status, manifest.error) == ("failed", str(raised.value))


def test_objects_that_differ_never_share_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="pass `out`"):
        tiny_run(None, agent=plugins.optimist)
    tiny_run("run", lambda: Scripted(), agent=plugins.optimist)
    with pytest.raises(InputError, match="agent is"):
        tiny_run("run", lambda: Scripted(), agent=replace(plugins.optimist, weights=None))
    with pytest.raises(InputError, match="another env of the same name"):
        tiny_run("run", lambda: Corridor(), agent=plugins.optimist)


def test_an_env_or_a_torso_that_was_edited_is_refused(tmp_path, monkeypatch):
    code = {"env": "tests.support.envs:Scripted", "torso": MINE["torso"]}
    tiny_run(tmp_path, **code, frames=100)
    monkeypatch.setattr(plugins, "noisy_torso", lambda shape: torch.nn.Linear(3, 6))
    with pytest.raises(InputError, match="does not fit"):
        tiny_run(tmp_path, **code)
    monkeypatch.setattr(Scripted, "action_space", gymnasium.spaces.Discrete(4))
    with pytest.raises(InputError, match="other observations"):
        tiny_run(tmp_path, **code)


def test_a_function_must_make_a_new_env_each_time(tmp_path):
    env = Scripted()
    with pytest.raises(InputError, match="a new env each time"):
        tiny_run(tmp_path, lambda: env, num_envs=1)


def test_a_registered_env_wins_over_the_game_of_its_name(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Tetris-v0", EnvSpec("Tetris-v0", Corridor))
    assert isinstance(bayes_ucbdqn.make_env("Tetris-v0").unwrapped, Corridor)


def test_a_view_that_draws_random_numbers_is_not_disturbed_by_evaluation(tmp_path):
    agent = Agent(act=(noisy := lambda q, _: q.mean(1) + torch.randn(q.shape[2])), evaluate=noisy)
    for period in (0, 100):
        tiny_run(tmp_path / str(period), agent=agent, eval_period_frames=period)
    assert weights(tmp_path / "0") == weights(tmp_path / "100")


def test_training_leaves_torchs_global_state_alone(tmp_path):
    torch.set_num_threads(2)
    before = torch.get_rng_state()
    tiny_run(tmp_path)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"act": lambda q, settings: q.amax(2)}, r"must return a tensor of \(batch, actions\)"),
        ({"target": lambda q, settings: q.max(1)}, "the view .* returned max"),
        ({"weights": lambda rng, shape, settings: rng.random(shape[0])}, r"not \(steps, heads\)"),
    ],
)
def test_a_part_of_the_wrong_shape_is_named(tmp_path, part, message):
    with pytest.raises(RunError, match=message):
        tiny_run(tmp_path, agent=replace(plugins.optimist, **part), heads=5)


def test_an_env_for_the_old_gym_is_told_what_to_return(tmp_path):
    class Old(Corridor):
        def step(self, action):
            return super().step(action)[:4]

    with pytest.raises(RunError, match=r"must return \(observation, reward, terminated"):
        tiny_run(tmp_path, Old)
