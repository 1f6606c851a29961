"""From a dataset to the replay buffer's transitions."""

import numpy as np
import pytest

from bayes_ucbdqn import InputError
from bayes_ucbdqn.offline import arrays
from bayes_ucbdqn.offline.sources import open_dataset
from bayes_ucbdqn.offline.task import OfflineTask
from bayes_ucbdqn.offline.trainer import OfflineTrainer
from bayes_ucbdqn.runs.resources import claim_resources
from bayes_ucbdqn.runs.trainers import new_trainer
from tests.support.logs import tiny_offline, walk


def transitions(log, fill, lives=False, **settings):
    """Sorted, each as (state, action, reward, discount, next state)."""
    task = OfflineTask(log)
    plan = task.plan({"device": "cpu", **settings}, None)
    spec = task.spec(plan, None)
    trainer = new_trainer(OfflineTrainer, plan, spec, claim_resources(plan, spec))
    pieces = open_dataset(log).read(spec)
    fill(trainer, (each._replace(life_lost=lives & (each.rewards > 1)) for each in pieces), lambda: None)
    batch = trainer.replay.gather(trainer.replay.slots())
    states, reached = (each.flatten(1).numpy().view(np.float32) for each in (batch.states, batch.next_states))
    columns = states, batch.actions[:, 0], batch.rewards[:, 0], batch.discounts[:, 0], reached
    return sorted(zip(*(each.tolist() for each in columns), strict=True))


@pytest.mark.parametrize("fill", [OfflineTrainer.fill_in_bulk, OfflineTrainer.fill_step_by_step])
@pytest.mark.parametrize("piece", [1, 3, 100])
def test_returns_stop_at_terminations_and_bootstrap_at_time_outs_and_gaps(fill, piece, monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE_VALUES", piece)
    log = {  # 1 2 ends | 3 4 times out, though 5 follows | 5 6 and a gap | 9, and the log ends
        "observations": [1.0, 2, 3, 4, 5, 6, 9],
        "next_observations": [2.0, 3, 4, 5, 6, 7, 10],
        "actions": [0, 1, 0, 1, 0, 1, 0],
        "rewards": [1, 2, 4, 8, 16, 32, 64],
        "terminations": [0, 1, 0, 0, 0, 0, 0],
        "truncations": [0, 0, 0, 1, 0, 0, 0],
    }
    assert transitions(log, fill, n_step=3, discount=0.5) == [
        ([1], 0, 1 + 1, 0, [0]),
        ([2], 1, 2, 0, [0]),
        ([3], 0, 4 + 4, 0.25, [5]),
        ([4], 1, 8, 0.5, [5]),
        ([5], 0, 16 + 16, 0.25, [7]),
        ([6], 1, 32, 0.5, [7]),
        ([9], 0, 64, 0.5, [10]),
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"n_step": 1},
        {"n_step": 4, "frame_stack": 3, "clip_rewards": True, "life_loss_zeroes_discount": True},
        {"n_step": 20, "frame_stack": 12},
    ],
)
def test_the_bulk_gives_the_transitions_that_single_steps_give(settings, monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE_VALUES", 28)
    log = {name: np.delete(column, [3, 24, 26], axis=0) for name, column in walk(55).items()}
    bulk = transitions(log, OfflineTrainer.fill_in_bulk, lives=True, **settings)
    assert len(bulk) == 52
    assert bulk == transitions(log, OfflineTrainer.fill_step_by_step, lives=True, **settings)


def test_an_online_prior_sees_every_step_and_never_pushes_one_out(tmp_path):
    prior = {"agent": "bayes-ucbdqn", "pseudo_targets": "uniform", "pseudo_probability": 1.0}
    assert len(transitions(walk(), OfflineTrainer.fill, **prior)) == 40 + 41
    with pytest.raises(InputError, match=r"--set replay_steps=\d+") as refusal:
        tiny_offline(walk(300), tmp_path, **prior)
    tiny_offline(walk(300), tmp_path, **prior, replay_steps=str(refusal.value).rpartition("=")[2], updates=1)
