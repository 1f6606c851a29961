import json

import gymnasium
import numpy as np
import pytest

import bayes_ucbdqn
from bayes_ucbdqn.envs.source import find_env
from bayes_ucbdqn.runs.config.plan import new_plan
from bayes_ucbdqn.runs.evaluation.episodes import evaluate
from tests.support.envs import Fixed, Scripted
from tests.support.runs import TINY_ATARI, exit_code, new_process, rows, tiny_run, trainer_for, weights


@pytest.mark.parametrize("episodes", [10, 26])
def test_episodes_that_end_first_are_not_favoured(episodes):
    begun = []

    class ShortOrLong(Scripted):
        def reset(self, **kwargs):
            self.lengths, self.rewards = ([100], [1] * 100) if len(begun) % 2 else ([1], [0])
            begun.append(self)
            return super().reset(**kwargs)

    env = find_env(ShortOrLong)
    network = trainer_for(Scripted).network
    result = evaluate(network, new_plan(env, {}), env, np.random.default_rng(0), episodes=episodes)
    assert result.returns == [0, 100] * (episodes // 2)
    assert result.summary()["mean_return"] == 50


def test_the_seed_alone_decides_the_weights_however_often_a_run_evaluates(tmp_path):
    runs = {"rarely": {"eval_period_frames": 0}, "often": {"eval_period_frames": 20}, "other": {"seed": 1}}
    for name, settings in runs.items():
        assert exit_code(new_process(tiny_run, tmp_path / name, **settings)) == 0
    assert weights(tmp_path / "rarely") == weights(tmp_path / "often") != weights(tmp_path / "other")
    assert rows(tmp_path / "rarely/episodes.csv") == rows(tmp_path / "often/episodes.csv")
    assert [len(rows(tmp_path / name / "evaluations.csv")) for name in ("rarely", "often")] == [1, 20]


def test_a_loaded_agent_sees_make_envs_screens_as_training_saw_them(tmp_path):
    """Without sticky actions the game is deterministic, so both ways of playing it must score alike."""
    protocol = {"preset": "quick", "sticky_actions": 0, "max_episode_frames": 900}
    tiny_run(tmp_path, "ms_pacman", **TINY_ATARI | protocol | {"frames": 400, "eval_epsilon": 0})
    agent, env = bayes_ucbdqn.load(tmp_path), bayes_ucbdqn.make_env("MsPacman", **protocol)
    (observation, _), score, truncated = env.reset(), 0, False
    while not truncated:
        observation, reward, _, truncated, _ = env.step(agent.act(observation))
        score += reward
    [evaluation] = rows(tmp_path / "evaluations.csv")
    assert float(evaluation["mean_return"]) == score > 0
    assert float(evaluation["human_normalized"]) == pytest.approx((score - 307.3) / (6951.6 - 307.3))
    assert evaluation["truncated"] == evaluation["cut"] == "1"
    assert agent.q_values(observation).shape == (10, 9)
    with pytest.raises(ValueError, match="4 stacked"):
        agent.act(observation[-1])


class Long(Fixed):
    def __init__(self, length=10_050):
        super().__init__()
        self.length = length

    def reset(self, **options):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 1.0, self.steps == self.length, False, {}


@pytest.mark.parametrize(
    "env", [Long, lambda: gymnasium.Wrapper(gymnasium.wrappers.TimeLimit(Long(0), 10_050))]
)
def test_a_long_episode_is_played_whole(env, tmp_path):
    # Random actions spare the network's time.
    bayes_ucbdqn.train(env, frames=8, final_eval_episodes=1, eval_epsilon=1, out=tmp_path, progress=False)
    [row] = rows(tmp_path / "evaluations.csv")
    assert (row["mean_return"], row["cut"]) == ("10050.0", "0")


@pytest.mark.parametrize(("limit", "score"), [(0, 20), (30, 30)])
def test_a_score_that_a_cap_has_cut_says_so_everywhere(limit, score, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("bayes_ucbdqn.runs.evaluation.episodes._ENDLESS_STEPS", 20)
    monkeypatch.setattr("bayes_ucbdqn.runs.evaluation.episodes.DEFAULT_STEP_CAP", 200)
    trained = cli(
        "train", "CliffWalking-v1", "--frames", 8, "--out", tmp_path, f"--set=max_episode_frames={limit}"
    )
    for text in trained.out, trained.err, cli("evaluate", tmp_path).out:
        assert "Not a whole score: 20 cut short" in text
    result = json.loads(cli("evaluate", tmp_path, "--json").out)
    assert result["cut"] == 20
    assert result["mean_return"] <= -score
