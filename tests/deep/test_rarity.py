from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.deep.codes import BLANK, KeyCoder, PieceCoder
from bayes_ucbdqn.deep.equations import with_prior
from bayes_ucbdqn.deep.fading import Finds
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.envs.observations import describe
from tests.support.envs import Corridor, Cue
from tests.support.learners import one_transition
from tests.support.runs import curves, store_step, tiny_run, trainer_for

RARE = {"pseudo_targets": "rare", "learning_starts_frames": 10**9}


def coder_for(space, brightest=np.inf):
    """A function from an observation to its codes, after real numbers have shown their range."""
    spec = describe(space, spaces.Discrete(2))
    coder = PieceCoder(spec, AgentSettings())
    space.seed(0)
    bounds = (
        [space.low, np.minimum(space.high, brightest)]
        if isinstance(space, spaces.Box)
        else [space.sample()] * 2
    )
    coder(np.concatenate([spec.pack(each) for each in bounds] * 500))

    def codes(observation):
        (slots,) = coder(spec.pack(observation))
        assert len(slots) == PieceCoder.pieces(spec) and 0 < slots.min() <= slots.max() < coder.size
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


@pytest.mark.parametrize("bright", [1, 255])
def test_a_grids_cell_changes_its_own_code_and_the_whole(bright):
    codes, board = coder_for(spaces.Box(0, 255, (4, 4, 3), np.uint8), bright), np.zeros((4, 4, 3), np.uint8)
    other = board.copy()
    other[1, 2, 0] = bright
    assert np.flatnonzero(codes(board) != codes(other)).tolist() == [6, 16]


def test_a_board_of_bytes_has_the_codes_of_the_same_real_numbers():
    board = np.random.default_rng(0).integers(40, size=(4, 4, 3))  # also beyond the range seen
    of_bytes, of_reals = (coder_for(spaces.Box(0, 9, board.shape, each)) for each in (np.uint8, np.float32))
    assert [of_bytes(board).tolist() for _ in range(2)] == [of_reals(board).tolist()] * 2


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
def test_real_numbers_get_about_twenty_levels_whatever_their_unit_and_few_more_far_beyond(unit):
    codes = coder_for(spaces.Box(5 * unit, 6 * unit, (1,)))
    within, beyond = ({codes([x * unit])[0] for x in np.linspace(5, end, 300)} for end in (6, 1000))
    assert 20 <= len(within) <= 22 and len(beyond) < 80


def test_real_numbers_are_not_counted_before_their_range_is_known():
    spec = describe(spaces.Box(0, 1, (2,)), spaces.Discrete(2))
    assert (PieceCoder(spec, AgentSettings())(spec.pack([0.5, 0.5])) == BLANK).all()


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
    mixed = with_prior(target=tensor([[5.0]]), pseudo_target=tensor(9.0), weight=tensor([[0.0, 1, 3]]))
    assert mixed.tolist() == [[5, 7, 8]]


def test_a_records_prior_weight_worked_by_hand_and_fading_with_the_counts():
    # Both pieces have two codes in 8 steps, so the usual rarity is √(4/8). State 1's is √(1 + 1), or
    # twice that. Its novelty is 2 − 0.8, over 2 steps.
    prior, codes = counted(*[0] * 7, rare_mass=1 / 2.4, pseudo_value=10, **RARE)
    fields = {"codes": codes, "next_codes": codes, "prior_weights": tensor([[1.0, 3]])}
    batch = one_transition([0], reward=0, fields=fields, lengths=2)
    assert prior.mixture(batch).pseudo_target == 10
    assert prior.mixture(batch).weight.flatten().tolist() == pytest.approx([1, 3])
    ended = batch._replace(discounts=tensor([[0.0]]))
    assert prior.mixture(ended).weight.flatten().tolist() == pytest.approx([0.5, 1.5])
    prior.counts.add(np.ones((6, 1), np.int32).view(np.uint8))
    assert prior.mixture(batch).weight.flatten().tolist() == pytest.approx([1 / 6, 1 / 2])  # novelty 0.2
    prior.counts.add(np.ones((60, 1), np.int32).view(np.uint8))
    assert prior.mixture(batch).weight.tolist() == [[0, 0]]


def test_counts_go_on_where_float32_would_stop():
    prior, codes = counted(**RARE)
    state = prior.counts.get_extra_state()
    prior.counts.set_extra_state([state[0], state[1] * 2**24, *state[2:]])
    prior.counts.add(np.ones((2**12, 1), np.int32).view(np.uint8))
    assert prior.counts.rarity(codes).item() ** -2 == pytest.approx((2**24 + 2**12) / 2, rel=1e-5)


def test_a_step_that_ends_the_game_has_no_prior():
    trainer = trainer_for(partial(Cue, spaces.Discrete(2), int), **RARE)
    trainer.step()
    batch = trainer.replay.gather(trainer.replay.slots())
    assert torch.equal(trainer.learner.targets(batch), batch.rewards.expand(-1, 10))


def test_the_count_bonus_worked_by_hand():
    bonus, codes = counted(*[0] * 7, agent="count-dqn", bonus_scale=0.1)
    batch = bonus.revise(
        one_transition([0], fields={"bonus_codes": codes, "next_bonus_codes": codes}, lengths=2)
    )
    assert (batch.rewards.item(), batch.discounts.item()) == pytest.approx((1 + 0.1 * 2 * 1.2, 0.5))


def test_distillation_pays_more_for_a_state_that_it_has_not_learnt():
    trainer = trainer_for(partial(Cue, spaces.Discrete(2), int), agent="rnd-dqn", learning_rate=0.01)
    known, new = (one_transition([state, 0, 0, 0], reward=0) for state in (0, 1))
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
    slots = [KeyCoder(lambda _, k=key: k, spec)(spec.pack(0))[0, 0] for key in (3, np.int8(3), 3.0, 4)]
    assert slots[0] == slots[1] == slots[2] != slots[3]
    for key, message in ((object(), "returned a object"), (list(range(65)), "at most 64")):
        with pytest.raises(RunError, match=message):
            KeyCoder(lambda _, k=key: k, spec)(spec.pack(0))


def test_a_stored_novelty_key_must_be_named_again_to_resume(tmp_path):
    tiny_run(tmp_path, Corridor, pseudo_targets="rare", novelty_key="builtins:int", frames=100)
    assert {"explore/distinct_codes", "explore/prior_share"} < curves(tmp_path).keys()
    with pytest.raises(InputError, match="--set novelty_key=MODULE:NAME"):
        tiny_run(tmp_path, Corridor)


@pytest.mark.parametrize(
    ("agent", "name"), [("bayes-ucbdqn", "mass"), ("count-dqn", "scale"), ("rnd-dqn", "scale")]
)
def test_novelty_fades_to_a_tenth(agent, name):
    settings = {"rare_mass": 0.5, "bonus_scale": 0.5, "n_step": 2, "num_envs": 2, "novelty_decay_frames": 40}
    trainer = trainer_for(Corridor, agent=agent, **settings, **RARE)
    fading, weights = next(getattr(each, name) for each in trainer.parts if hasattr(each, name)), []
    for _ in range(4):
        weights.append(fading(tensor(1.0), one_transition([0], lengths=2)).item())
        for _ in range(8):
            trainer.step()
    assert weights == pytest.approx([1, 0.6, 0.2, 0.1])


@pytest.mark.parametrize(
    ("usual", "reward", "terminated", "is_a_find"),
    [
        (0, 1, False, True),
        (0, 0, True, False),
        (0, -1, True, False),
        (1, 1, True, False),
        (-1, -1, True, True),
        (-1, -1, False, False),
        (-1, -100, True, False),
    ],
)
def test_novelty_gives_way_to_what_is_better_than_usual(usual, reward, terminated, is_a_find):
    settings = {"rare_mass": 1, "num_envs": 3, "novelty_decay_frames": 0, "novelty_decay_rewards": 1}
    trainer = trainer_for(Corridor, **settings, **RARE)
    for _ in range(2):
        store_step(trainer, 0, usual)
    store_step(trainer, 0, reward, terminated=terminated)
    assert trainer.parts.prior.mass.weight == (0.5 if is_a_find else 1)


def test_the_search_begins_again_when_the_rewards_stop():
    finds, nothing = Finds(), np.zeros(30_000, bool)
    finds.count = 100
    finds.observe(SimpleNamespace(rewards=nothing * 0.0, terminated=nothing))
    assert finds.count == pytest.approx(100 / np.e)
