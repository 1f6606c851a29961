import numpy as np
import pytest
import torch

from tests.support.envs import Scripted
from tests.support.runs import trainer_for


def filled(**settings):
    """A trainer whose 20 records have the errors 16, 1, 1, 1, 16, 1, …"""
    collects = {"learning_starts_frames": 10**9, "pseudo_targets": "none", "n_step": 1, "replay_steps": 20}
    trainer = trainer_for(lambda: Scripted((5,)), agent="dqn", priority_exponent=0.5, **collects | settings)
    for _ in range(10):
        trainer.step()
    sampler, batch = trainer.parts.sampler, trainer.replay.gather(torch.arange(20))
    sampler(1)
    sampler.note_errors(batch, torch.tensor([-16.0, 1, 1, -1] * 5).unsqueeze(1))
    return trainer, sampler, batch


def shares(sampler):
    return np.bincount(torch.cat([sampler(32) for _ in range(500)]), minlength=20) / 16_000


def test_records_are_drawn_in_proportion_to_a_power_of_their_error():
    assert shares(filled()[1]) == pytest.approx(np.array([4, 1, 1, 1] * 5) / 35, rel=0.15)


def test_a_new_record_has_the_highest_priority_whatever_its_slot_held():
    trainer, sampler, _ = filled()
    trainer.step()
    assert shares(sampler)[:4] == pytest.approx(np.array([4, 4, 1, 1]) / 38, rel=0.15)


@pytest.mark.parametrize(
    ("correction", "expected"), [(0, [1, 1]), (0.5, [4 / 7, 8 / 7]), (1, [4 / 13, 16 / 13])]
)
def test_importance_weights_undo_the_draw_and_have_mean_one(correction, expected):
    _, sampler, batch = filled(priority_correction=correction)
    assert sampler.revise(batch).weights[:2, 0].tolist() == pytest.approx(expected, rel=1e-4)
