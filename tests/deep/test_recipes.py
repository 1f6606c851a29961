"""The manual's recipes, as it prints them."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import bayes_ucbdqn
from bayes_ucbdqn.deep import AGENTS
from tests.support.runs import assert_same_run, curves, rows, tiny_run, trainer_for, weights

PAGE = Path(__file__).parents[2] / "docs/how-to/own-agent.md"
RECIPES = {
    name: text
    for name, text in re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE.read_text("utf-8"), re.S)
    if "\nagent = " in text
}


def agent_of(recipe):
    names = {"__name__": recipe}
    exec(RECIPES[recipe], names)
    return names["agent"]


@pytest.mark.parametrize("recipe", ["reward_model", "gated", "second_chance", "visits"])
def test_a_recipe_is_short_changes_what_is_learnt_and_resumes_bit_for_bit(tmp_path, recipe):
    assert len(RECIPES[recipe].splitlines()) <= 30
    agent = agent_of(recipe)
    tiny_run(tmp_path / "whole", agent=agent)
    for frames in (150, 400):
        tiny_run(tmp_path / "resumed", agent=agent_of(recipe), frames=frames)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")
    tiny_run(tmp_path / "plain", agent=agent.tuned_as)
    assert weights(tmp_path / "plain") != weights(tmp_path / "whole")


def test_a_loss_terms_parameters_learn_and_its_metric_is_logged(tmp_path):
    tiny_run(tmp_path, agent=agent_of("reward_model"), learning_rate=0.01)
    errors = [float(row["learn/reward_error"]) for row in rows(tmp_path / "metrics.csv")]
    assert errors[-1] < errors[0] / 4
    assert [value for _, value in curves(tmp_path)["learn/reward_error"]] == pytest.approx(errors)


def test_a_sampler_gets_the_errors_and_decides_the_batch():
    trainer = trainer_for("CartPole-v1", agent=agent_of("second_chance"), replay_steps=1000)
    while trainer.updates < 3:
        trainer.step()
    sampler, batch = trainer.parts.sampler, trainer.replay.gather(torch.arange(8))
    trainer.learner.update(
        batch._replace(rewards=100 * torch.tensor([0.0, 9, 0, 3, 0, 0, 2, 0]).unsqueeze(1))
    )
    assert sampler(8)[:2].tolist() == [3, 6]


def test_an_intrinsic_reward_is_learnt_but_no_score_or_evaluation_sees_it(tmp_path):
    agent = agent_of("visits")
    trainer = trainer_for("CartPole-v1", agent=agent, n_step=1)
    trainer.step()
    assert (trainer.replay.gather(trainer.replay.slots()).rewards > 1).all()

    tiny_run(tmp_path / "often", agent=agent, eval_period_frames=50)
    tiny_run(tmp_path / "once", agent=agent, eval_period_frames=0)
    assert weights(tmp_path / "often") == weights(tmp_path / "once")
    assert all(float(row["return"]) == int(row["length"]) for row in rows(tmp_path / "once/episodes.csv"))


def test_a_head_is_loaded_with_its_agent_and_refused_if_its_shape_is_wrong(tmp_path):
    agent = agent_of("gated")
    tiny_run(tmp_path / "a", agent=agent, frames=60)
    assert bayes_ucbdqn.load(tmp_path / "a", agent=agent).q_values([0.0] * 4).shape == (10, 2)
    flat = replace(AGENTS["dqn"], head=lambda features, actions, _: torch.nn.Linear(features, actions))
    with pytest.raises(bayes_ucbdqn.InputError, match=r"gave \(1, 2\), not \(batch, heads, actions\)"):
        tiny_run(tmp_path / "b", agent=flat)
