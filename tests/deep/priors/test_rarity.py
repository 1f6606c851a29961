from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.deep.learning.equations import mixed_with_prior
from bayes_ucbdqn.deep.priors.codes import BLANK, Coder
from bayes_ucbdqn.deep.priors.own_keys import OwnCoder
from bayes_ucbdqn.envs.observations import describe
from tests.support.envs import Corridor, Cue, Scripted
from tests.support.learners import one_record
from tests.support.runs import curves, tiny_run, trainer_for

RARE = {"pseudo_targets": "rare", "learning_starts_frames": 10**9}


def coder_for(space):
    """A function from an observation to its codes, after real numbers have shown their range."""
    spec = describe(space, spaces.Discrete(2))
    coder = Coder(spec)
    space.seed(0)
    coder(np.concatenate([spec.pack(space.sample()) for _ in range(50)] * 20))

    def codes(observation):
        (slots,) = coder(spec.pack(observation))
        assert len(slots) == Coder.pieces(spec) and 0 < slots.min() <= slots.max() < coder.slots
        return slots

    return codes


@pytest.mark.parametrize(
    ("shape", "dtype", "white"),
    [((42, 42), np.uint8, 255), ((42, 42, 3), np.uint8, 255), ((42, 42, 1), float, 9)],
)
def test_an_object_changes_its_own_tile_and_a_faint_speck_none(shape, dtype, white):
    codes, scene = coder_for(spaces.Box(0, white, shape, dtype)), np.full(shape, 0.43 * white, dtype)
    with_object, speckled = scene.copy(), scene.copy()
    with_object[6:9, 15:18] = white
    speckled[30, 30] += white // 50
    assert np.flatnonzero(codes(with_object) != codes(scene)).tolist() == [1 * 7 + 2]
    assert (codes(speckled) == codes(scene)).all()


def test_a_grids_cell_changes_its_own_code_and_the_whole():
    codes, board = coder_for(spaces.Box(0, 255, (4, 4, 3), np.uint8)), np.zeros((4, 4, 3), np.uint8)
    other = board.copy()
    other[1, 2, 0] = 255
    assert np.flatnonzero(codes(board) != codes(other)).tolist() == [6, 16]


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
def test_real_numbers_get_about_twenty_levels_whatever_their_unit_and_few_more_far_beyond(unit):
    codes = coder_for(spaces.Box(5 * unit, 6 * unit, (1,)))
    within, beyond = ({codes([x * unit])[0] for x in np.linspace(5, end, 300)} for end in (6, 1000))
    assert 20 <= len(within) <= 22 and len(beyond) < 80


def test_real_numbers_are_not_counted_before_their_range_is_known():
    spec = describe(spaces.Box(0, 1, (2,)), spaces.Discrete(2))
    assert (Coder(spec)(spec.pack([0.5, 0.5])) == BLANK).all()


def test_a_dict_has_the_pieces_of_its_entries_and_a_long_vector_a_bounded_number():
    codes = coder_for(spaces.Dict(a=spaces.Discrete(9), b=spaces.MultiDiscrete([2] * 1000)))
    seen = {"a": 1, "b": [0] * 1000}
    assert np.flatnonzero(codes(seen) != codes(seen | {"a": 2})).tolist() == [0, 257]
    assert (codes(seen) != codes(seen | {"b": [0] * 999 + [1]})).sum() == 2


def counted(*states, **settings):
    """A trainer that has seen these discrete states, and a batch of one record that leads to state 1."""
    trainer = trainer_for(partial(Cue, spaces.Discrete(3), int), n_step=2, heads=2, **settings)
    part = next(each for each in trainer.parts if hasattr(each, "counts"))
    codes = part.counts.add(np.array([*states, 1], np.int32).reshape(-1, 1).view(np.uint8))
    return part, tensor(codes[-1:]).float()


def test_the_prior_is_a_weighted_mean_of_the_target_and_the_pseudo_target():
    reward, discount, _ = mixed_with_prior(
        reward=tensor([[1.0]]), discount=tensor([[0.5]]), weight=tensor([[0.0, 1, 3]]), target=tensor(9.0)
    )
    assert (reward + discount * 8).tolist() == [[5, 7, 8]]


def test_a_records_prior_weight_worked_by_hand_and_fading_with_the_counts():
    # Both pieces have two codes in 8 steps, so the usual rarity is √(4/8). State 1's is √(1 + 1), or
    # twice that. Its novelty is 2 − 0.8, over 2 steps.
    prior, codes = counted(*[0] * 7, rare_mass=1 / 2.4, pseudo_value=10, **RARE)
    fields = {"codes": codes, "next_codes": codes, "prior_weights": tensor([[1.0, 3]])}
    batch = one_record([0], reward=0, fields=fields)
    assert prior.revise(batch).rewards.flatten().tolist() == pytest.approx([10 * 1 / 2, 10 * 3 / 4])
    halved = pytest.approx([10 * 0.5 / 1.5, 10 * 1.5 / 2.5])
    assert prior.revise(batch._replace(discounts=tensor([[0.0]]))).rewards.flatten().tolist() == halved
    prior.counts.add(np.ones((6, 1), np.int32).view(np.uint8))
    assert prior.revise(batch).rewards.flatten().tolist() == pytest.approx([10 / 7, 10 / 3])  # novelty 0.2
    prior.counts.add(np.ones((60, 1), np.int32).view(np.uint8))
    assert prior.revise(batch).rewards.tolist() == [[0, 0]]


def test_a_step_that_ends_the_game_has_no_prior():
    trainer = trainer_for(partial(Cue, spaces.Discrete(2), int), **RARE)
    trainer.step()
    batch = trainer.replay.gather(trainer.replay.slots())
    assert torch.equal(trainer.parts.prior.revise(batch).rewards, batch.rewards.expand(-1, 10))


def test_the_count_bonus_worked_by_hand():
    bonus, codes = counted(*[0] * 7, agent="count-dqn", bonus_scale=0.1)
    batch = bonus.revise(one_record([0], fields={"bonus_codes": codes, "next_bonus_codes": codes}))
    assert (batch.rewards.item(), batch.discounts.item()) == pytest.approx((1 + 0.1 * 2 * 1.2, 0.5))


def test_distillation_pays_more_for_a_state_that_it_has_not_learnt():
    trainer = trainer_for(partial(Cue, spaces.Discrete(2), int), agent="rnd-dqn", learning_rate=0.01)
    known, new = (one_record([state, 0, 0, 0], reward=0) for state in (0, 1))
    for _ in range(100):
        trainer.learner.update(known)
    *_, part = trainer.parts
    assert part.revise(new).rewards > 20 * part.revise(known).rewards > 0


@pytest.mark.parametrize(
    ("key", "distinct"),
    [(lambda cell: cell // 2, 3), (lambda cell: (cell, "a"), 5), (lambda cell: [cell // 2, cell % 2], 5)],
)
def test_a_novelty_key_says_what_is_counted(key, distinct):
    trainer = trainer_for(Corridor, novelty_key=key, **RARE)
    for _ in range(400):
        trainer.step()
    assert trainer.metrics()["explore/distinct_codes"] == distinct


def test_equal_keys_are_equal_whatever_their_types_and_odd_ones_are_refused():
    spec = describe(spaces.Discrete(2), spaces.Discrete(2))
    slots = [OwnCoder(lambda _, k=key: k, spec)(spec.pack(0))[0, 0] for key in (3, np.int8(3), 3.0, 4)]
    assert slots[0] == slots[1] == slots[2] != slots[3]
    for key, message in ((object(), "returned a object"), (list(range(65)), "at most 64")):
        with pytest.raises(RunError, match=message):
            OwnCoder(lambda _, k=key: k, spec)(spec.pack(0))


def test_a_stored_novelty_key_must_be_named_again_to_resume(tmp_path):
    tiny_run(tmp_path, Corridor, pseudo_targets="rare", novelty_key="builtins:int", frames=100)
    assert {"explore/distinct_codes", "explore/prior_share"} < curves(tmp_path).keys()
    with pytest.raises(InputError, match="--set novelty_key=MODULE:NAME"):
        tiny_run(tmp_path, Corridor)


@pytest.mark.parametrize(("key", "warnings"), [(lambda _: 0, 1), (lambda seen: seen[2], 0)])
def test_codes_that_tell_nothing_apart_are_pointed_out_once(capsys, key, warnings):
    counts = trainer_for(Scripted, novelty_key=key, **RARE).parts.prior.counts
    for _ in range(7):
        counts.add(torch.arange(3000.0).view(1000, 3).numpy().view(np.uint8))
    assert capsys.readouterr().err.count("told only 1 state(s) apart") == warnings


def test_a_resumed_run_does_not_take_its_first_step_for_all_that_it_has_seen(capsys):
    saved, resumed = (trainer_for(Scripted, novelty_key=lambda seen: seen[2], **RARE) for _ in range(2))
    rows = torch.arange(18000.0).view(6000, 3).numpy().view(np.uint8)
    saved.parts.prior.counts.add(rows)
    resumed.parts.load_state_dict(saved.parts.state_dict())
    resumed.parts.prior.counts.add(rows[:1])
    assert "state(s) apart" not in capsys.readouterr().err


def test_a_run_that_was_resumed_early_still_points_out_useless_codes(capsys):
    saved, resumed = (trainer_for(Scripted, novelty_key=lambda _: 0, **RARE) for _ in range(2))
    rows = torch.arange(9000.0).view(3000, 3).numpy().view(np.uint8)
    saved.parts.prior.counts.add(rows)
    resumed.parts.load_state_dict(saved.parts.state_dict())
    resumed.parts.prior.counts.add(rows)
    assert capsys.readouterr().err.count("told only 1 state(s) apart") == 1


@pytest.mark.parametrize(
    ("agent", "name"), [("bayes-ucbdqn", "mass"), ("count-dqn", "scale"), ("rnd-dqn", "scale")]
)
def test_novelty_fades_to_a_tenth(agent, name):
    settings = {"rare_mass": 0.5, "bonus_scale": 0.5, "n_step": 2, "num_envs": 2, "novelty_decay_frames": 40}
    trainer = trainer_for(Corridor, agent=agent, **settings, **RARE)
    fading, weights = next(getattr(each, name) for each in trainer.parts if hasattr(each, name)), []
    for _ in range(4):
        weights.append(fading(tensor(1.0)).item())
        for _ in range(8):
            trainer.step()
    assert weights == pytest.approx([1, 0.6, 0.2, 0.1])
