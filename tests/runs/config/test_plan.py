from dataclasses import replace
from functools import partial

import pytest

import bayes_ucbdqn
from bayes_ucbdqn.common import machine
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.settings import given_settings
from bayes_ucbdqn.deep import AGENTS, mean
from bayes_ucbdqn.envs.source import find_env
from bayes_ucbdqn.runs.config.plan import new_plan
from bayes_ucbdqn.runs.config.presets import preset_names
from tests.support.runs import tiny_run


def config_for(env, **given):
    return new_plan(find_env(env), given).config


def test_the_default_preset_follows_the_env():
    assert [config_for(env).preset for env in ("Pong", "Acrobot-v1")] == ["quick", "classic"]


@pytest.mark.parametrize("preset", preset_names())
def test_only_bayes_ucbdqn_has_pseudo_targets_and_not_as_published(preset):
    with_prior = [a for a in AGENTS if config_for("pong", agent=a, preset=preset).pseudo_targets != "none"]
    assert with_prior == ([] if preset == "paper" else ["bayes-ucbdqn"])


def test_a_preset_may_treat_an_agent_apart():
    periods = [
        config_for("pong", preset="paper", agent=a).target_period_frames for a in ("dqn", "double-dqn")
    ]
    assert periods == [40_000, 120_000]


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "mine.toml").write_text('preset = "paper"\nheads = 5\nkappa = 0.5\nframes = "1M"\nseed = 1')
    config = config_for("pong", **given_settings(tmp_path / "mine.toml", {"heads": 7}, seed=2, frames=None))
    assert (config.loss, config.kappa, config.frames, config.heads, config.seed) == (
        "squared",
        0.5,
        10**6,
        7,
        2,
    )


def test_a_variant_keeps_its_agents_tuning_but_not_against_its_own_defaults():
    def tuning(agent):
        config = config_for("deep-sea-10", agent=agent)
        return config.learning_rate, config.prior_scale

    variant = replace(AGENTS["bootstrap-dqn"], evaluate=mean)
    assert tuning(variant) == tuning("bootstrap-dqn") == (1.5e-3, 3)
    assert tuning(replace(variant, defaults={"prior_scale": 1})) == (1.5e-3, 1)


def test_stop_when_solved_is_refused_where_nothing_can_be_solved(tmp_path):
    with pytest.raises(InputError, match="stop_when_solved would do nothing"):
        tiny_run(tmp_path, stop_when_solved=True)
    tiny_run(tmp_path, preset="deep-sea", frames=20)  # the preset sets it
    assert tiny_run(tmp_path, preset="deep-sea", frames=40, stop_when_solved=True).frames == 40


@pytest.mark.parametrize(("flags", "expected"), [("avx2 avx512f", "tf32"), ("avx2 avx512_bf16", "bfloat16")])
def test_auto_precision_is_resolved_once(tmp_path, monkeypatch, flags, expected):
    monkeypatch.setattr(machine, "_CPU_INFO", info := tmp_path / "cpuinfo")
    for frames, text in ((20, flags), (40, "amx_bf16"), (60, "")):
        info.write_text(f"flags : {text}")
        tiny_run(tmp_path / "run", precision="auto", frames=frames)
        assert f'precision = "{expected}"' in (tmp_path / "run/config.toml").read_text()


def test_a_preset_does_not_overrule_a_choice_of_prior():
    def prior(**given):
        return config_for("CartPole-v1", **given).pseudo_targets

    variant = partial(replace, AGENTS["bayes-ucbdqn"])
    assert prior() == prior(agent=variant(act=mean)) == "rare"
    assert prior(agent=variant(defaults={})) == "none"
    assert prior(agent=variant(defaults={"pseudo_targets": "novel"})) == "novel"
    assert prior(novel_count=2) == prior(pseudo_weight=0.1) == "rare"


@pytest.mark.parametrize("preset", preset_names())
def test_an_agent_is_what_its_name_says_under_every_preset(preset):
    dqn, double, rainbow, count, rnd = (
        config_for("pong", agent=agent, preset=preset)
        for agent in ("dqn", "double-dqn", "rainbow", "count-dqn", "rnd-dqn")
    )
    assert [each.double for each in (dqn, double, rainbow, count, rnd)] == [False, True, True, True, True]
    assert rainbow.dueling and rainbow.loss == "hl-gauss" and rainbow.priority_exponent and rainbow.n_step > 1


def schedules(env, **given):
    config = config_for(env, **given)
    names = "learning_starts_frames", "epsilon_decay_frames", "learning_rate_decay_frames", "replay_steps"
    return [getattr(config, name) for name in names]


def test_schedules_follow_the_length_unless_they_are_set_or_published():
    assert schedules("CartPole-v1", frames=5_000) == [500, 500, 5_000, 6_250]
    assert schedules("CartPole-v1", frames="1M") == [1_000, 100_000, 1_000_000, 250_000]
    assert schedules("CartPole-v1", frames=5_000, epsilon_decay_frames=7, replay_steps=999)[1::2] == [7, 999]
    assert [config_for("CartPole-v1", frames=n).update_period_frames for n in (100, 20_000, 10**6)] == [
        8,
        10,
        32,
    ]
    assert schedules("pong", preset="quick", frames=40_000) == [4_000, 2_800, 40_000, 12_500]
    for preset in "paper", "standard":
        assert schedules("pong", preset=preset, frames=40_000) == schedules("pong", preset=preset)


def test_a_short_run_ends_its_schedules_and_keeps_them_when_it_is_extended(tmp_path, capsys):
    bayes_ucbdqn.train("CartPole-v1", frames=400, out=tmp_path)
    first = bayes_ucbdqn.read_run(tmp_path)
    assert first.metrics["epsilon"].iloc[-1] == first.config["epsilon_end"] and first.metrics["loss"].iloc[-1]
    assert "warning" not in capsys.readouterr().err
    bayes_ucbdqn.train("CartPole-v1", frames=480, out=tmp_path)
    assert bayes_ucbdqn.read_run(tmp_path).config == first.config | {"frames": 480}
    assert (
        "keeps its schedules: ε falls until 80, the learning rate falls until 400" in capsys.readouterr().err
    )


def test_an_extended_run_without_a_falling_schedule_is_told_only_of_its_replay(tmp_path, capsys):
    flat = {"epsilon_start": 1, "epsilon_end": 1, "learning_rate_end_factor": 1, "replay_steps": 5000}
    for frames in 32, 64:
        bayes_ucbdqn.train("CartPole-v1", frames=frames, out=tmp_path, **flat)
    assert "keeps its schedules: the replay holds 5,000 steps." in capsys.readouterr().err


@pytest.mark.parametrize(("warm_up", "words"), [(80_000, "learns nothing"), (16, "too short for standard")])
def test_a_published_preset_says_when_a_run_is_too_short(tmp_path, capsys, warm_up, words):
    short = {"frames": 32, "replay_steps": 100, "max_episode_frames": 40, "final_eval_episodes": 1}
    bayes_ucbdqn.train("pong", preset="standard", out=tmp_path, learning_starts_frames=warm_up, **short)
    assert words in capsys.readouterr().err
