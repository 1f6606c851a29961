"""The weights, the quantile and the prior: for each, something that the agent does only with it."""

from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bayes_ucbdqn.deep import AGENTS, mean
from tests.support.envs import Cue
from tests.support.runs import store_step, trainer_for

AGENT = AGENTS["bayes-ucbdqn"]
SURE, UNSURE = (
    [0.5] * 20,
    [1, 1, 1, 1, 0, 0, 0, 0, 0],
)  # the second arm is worse on average, but may be better


def fitted_to_two_arms(agent):
    """Returns the heads' values (B, 2), and the arm that the agent then takes."""
    linear = {"mlp_units": [], "hidden_units": 0, "loss": "squared", "learning_rate": 0.03, "heads": 200}
    plain = {"pseudo_targets": "none", "priority_exponent": 0, "num_envs": 1}
    trainer = trainer_for(partial(Cue, spaces.Discrete(1), lambda _: 0), agent=agent, **linear | plain)
    for arm, rewards in enumerate([SURE, UNSURE]):
        for reward in rewards:
            store_step(trainer, arm, reward, terminated=True)
    batch = trainer.replay.gather(trainer.replay.slots())
    for _ in range(250):
        q = trainer.learner.update(batch)[1].taken.detach()
    return q[[0, -1]].T, trainer.actor.act(trainer.envs.stacks, 0).item()


def test_the_weights_spread_the_heads_as_the_posterior_does():
    (values, _), (without, _) = map(fitted_to_two_arms, (AGENT, replace(AGENT, weights=None)))
    assert values.std(dim=0).tolist() == pytest.approx(
        [0, np.sqrt(4 / 9 * 5 / 9 / 10)], abs=0.02
    )  # Beta(4, 5)
    assert without.std(dim=0).max() < 0.001


def test_the_quantile_prefers_the_arm_that_may_be_better():
    assert [fitted_to_two_arms(agent)[1] for agent in (AGENT, replace(AGENT, act=mean))] == [1, 0]


class Arms(gymnasium.Env):
    """Every arm pays more than an untrained network expects, and the last one pays most."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 9.0 if action == 5 else 5.0, True, False, {}


@pytest.mark.parametrize("placement", ["novel", "uniform"])
def test_the_prior_makes_it_try_what_nothing_else_would(placement):
    def rewards_found(pseudo_targets):
        greedy = {
            "epsilon_start": 0,
            "epsilon_end": 0,
            "learning_starts_frames": 0,
            "update_period_frames": 1,
        }
        prior = {"pseudo_value": 20, "pseudo_scale": "fixed", "novel_max_share": 1, "pseudo_probability": 0.2}
        linear = {"mlp_units": [], "hidden_units": 0, "learning_rate": 0.2, "num_envs": 1, "batch_size": 64}
        linear["normalize_rewards"] = False
        trainer = trainer_for(Arms, pseudo_targets=pseudo_targets, **greedy | prior | linear)
        return {episode.score for _ in range(300) for episode in trainer.step()}

    assert (rewards_found(placement), rewards_found("none")) == ({5, 9}, {5})
