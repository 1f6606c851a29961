import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support.runs import trainer_for

PATH = Path(__file__).parents[1] / "examples/bayes_ucbdqn_in_one_file.py"


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(PATH)))


def test_it_is_short_and_needs_nothing_of_the_package():
    text = PATH.read_text("utf-8")
    assert len(text.splitlines()) < 200
    assert "import bayes_ucbdqn" not in text and "from bayes_ucbdqn" not in text


def test_its_updates_are_the_packages(example):
    plain = {"normalize_observations": False, "priority_exponent": 0, "dueling": False, "layer_norm": False}
    prior = {"pseudo_targets": "uniform", "pseudo_probability": 0.2, "pseudo_weight": 1, "pseudo_value": 5}
    prior["pseudo_scale"] = "fixed"
    same = {
        "n_step": 1,
        "normalize_rewards": False,
        "loss": "squared",
        "learning_rate": 1e-3,
        "optimizer_epsilon": 1e-8,
        "learning_starts_frames": 10**6,
    }
    trainer = trainer_for("CartPole-v1", **plain | prior | same)
    for _ in range(40):
        trainer.step()
    agent = example.Agent(4, 2, example.Settings(units=16))
    weights = dict(zip(agent.online.state_dict(), trainer.network.parameters(), strict=True))
    agent.online.load_state_dict(weights)
    agent.target.load_state_dict(weights)

    rng = np.random.default_rng(0)
    for _ in range(20):
        batch = trainer.replay.gather(trainer.replay.sample(rng, 32))
        state, next_state = (trainer.network.unpack(each)[0] for each in batch[:2])
        action, reward, discount = (each[:, 0] for each in batch[2:5])
        loss = agent.update(example.Transitions(state, action, reward, discount, next_state, batch.weights))
        assert loss == pytest.approx(trainer.learner.update(batch)[0].item(), rel=1e-4)
    torch.testing.assert_close(list(agent.online.parameters()), list(trainer.network.parameters()))


@pytest.mark.slow
def test_it_learns_cartpole(example):
    assert np.mean(example.train("CartPole-v1", 12_000, 0, example.Settings())[-20:]) > 150
