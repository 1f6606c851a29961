import math

import numpy as np
import pytest
import torch
from torch import tensor

from bayes_ucbdqn.deep.self_imitation import self_imitation_loss
from tests.support.envs import Corridor
from tests.support.runs import store_step, trainer_for


def loss_of(q, returns, illegal=None):
    """For one record of action 0."""
    q = tensor([q])
    return self_imitation_loss(q=q, taken=q[:, :, 0], returns=tensor([[returns]]), illegal=illegal).item()


def test_the_loss_worked_by_hand():
    # The first head is 0.4 short of the return. The heads' means tie, so the soft maximum is 0.03 ln 2 above.
    q, value_loss = [[0.1, 0.4], [0.7, 0.4]], 0.4**2 / 2
    assert loss_of(q, 0.5) == pytest.approx(value_loss + 0.1 * 0.5 * 2 * 0.03 * math.log(2))
    assert loss_of(q, 0.5, illegal=tensor([[False, True]])) == pytest.approx(value_loss)


@pytest.mark.parametrize("returns", [0.0, -1.0])
def test_nothing_is_imitated_without_a_gain(returns):
    assert loss_of([[-5.0, 3]], returns) == 0


@pytest.mark.parametrize("lives_count", [False, True])
def test_every_record_has_the_return_that_followed_it_although_the_replay_wraps(lives_count):
    settings = {"num_envs": 2, "n_step": 3, "replay_steps": 41, "discount": 0.5, "pseudo_targets": "none"}
    trainer = trainer_for(Corridor, self_imitation=True, life_loss_zeroes_discount=lives_count, **settings)
    *_, part = trainer.parts
    rng, steps = np.random.default_rng(0), 200
    rewards = rng.choice([0.0, 0, 1, -2], (steps, 2))
    terminated, truncated, life_lost = rng.random((3, steps, 2)) < 0.05
    for t in range(steps):  # the action tells which step a transition begins with
        store_step(trainer, 2 * t + np.arange(2), rewards[t], terminated[t], truncated[t], life_lost[t])
    plain, goes_on = np.zeros((steps + 1, 2)), ~(terminated | truncated | (life_lost & lives_count))
    for t in reversed(range(steps)):
        plain[t] = rewards[t] + 0.5 * goes_on[t] * plain[t + 1]
    batch = trainer.replay.gather(trainer.replay.slots())
    assert len(batch.slots) > 30
    np.testing.assert_allclose(part.returns_of(batch), plain.ravel()[batch.actions], atol=1e-6)
    assert not part.returns_of(batch._replace(pseudo=torch.ones_like(batch.pseudo))).any()


def test_no_part_carries_an_abandoned_episode_into_the_next():
    settings = {"num_envs": 1, "n_step": 1, "discount": 0.5, "epsilon_hold_steps": 9}
    trainer = trainer_for(Corridor, self_imitation=True, pseudo_targets="rare", **settings)
    for _ in range(2):
        store_step(trainer, actions=0, rewards=4.0)
        trainer.parts.noise.steps_left[:] = 5
        trainer.start_episodes()
    *_, part = trainer.parts
    assert part.returns_of(trainer.replay.gather(trainer.replay.slots())).tolist() == [[4], [4]]
    assert (trainer.parts.prior.target, trainer.parts.noise.steps_left.item()) == (4, 0)
