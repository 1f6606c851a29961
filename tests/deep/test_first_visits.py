from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

from bayes_ucbdqn.deep.codes import BLANK
from tests.support.envs import Cue
from tests.support.runs import store_step, trainer_for

FIRST_VISITS = {
    "pseudo_targets": "rare",
    "first_visits_only": True,
    "learning_starts_frames": 10**9,
    "num_envs": 1,
    "n_step": 1,
    "scale_images": False,
}
SCREEN = spaces.Box(0, 255, (42, 42), np.uint8)


def shown(space, steps, **settings):
    """The counts and all steps as a batch, after these pairs of an observation and whether it is the last."""
    trainer = trainer_for(partial(Cue, space, lambda _: space.sample()), **FIRST_VISITS | settings)
    for observation, truncated in steps:
        trainer.envs.stacks[0] = trainer.network.spec.pack(observation)
        store_step(trainer, 0, 0.0, truncated=truncated)
    return trainer.parts.prior.counts, trainer.replay.gather(trainer.replay.slots())


def screen(*dots):
    """Dim dots, which change no block's grey."""
    pixels = np.zeros(SCREEN.shape, np.uint8)
    for dot in dots:
        pixels[dot] = 10
    return pixels


def test_a_state_is_novel_only_on_its_first_visit_in_each_episode():
    steps = (1, False), (2, False), (1, False), (2, True), (1, False), (1, False)
    counts, batch = shown(spaces.Discrete(9), steps)
    # State 1 was seen four times and state 2 twice. Each is two pieces: its entry, and the whole.
    rarities = tensor([2 / 4, 2 / 2, 0, 0, 2 / 4, 0]).sqrt() / (4 / 6) ** 0.5
    torch.testing.assert_close(counts.novelty(batch).flatten(), rarities)


def test_a_tile_is_as_rare_as_its_rarest_new_pixel():
    a, b = (0, 0), (0, 1)
    screens = screen(), screen(a), screen(a), screen(), screen(a, b), screen(a)
    counts, batch = shown(SCREEN, zip(screens, [False] * 3 + [True, False, False], strict=True))
    # Each episode's first screen is new in all 49 tiles and as a whole. In 48 tiles and in the whole, the
    # count is 6. In the first tile, `a` is dark twice and bright four times, and `b` is bright once.
    squares = tensor([49 / 6 + 1 / 2, 1 / 4, 0, 0, 49 / 6 + 1, 1 / 5])
    torch.testing.assert_close(counts.novelty(batch).flatten(), (squares / squares.mean()).sqrt())


def test_a_television_on_a_screen_runs_out_within_an_episode_and_a_step_elsewhere_does_not():
    screens = np.zeros((500, *SCREEN.shape), np.uint8)
    screens[:, :12, :12] = np.random.default_rng(0).integers(256, size=(500, 12, 12))
    screens[-1, 40, 40] = 10
    counts, batch = shown(SCREEN, [(each, False) for each in screens])
    novelty = counts.novelty(batch).flatten()
    assert novelty[400:-1].sum() < 0.1 and novelty[-1] > 1


@pytest.mark.parametrize("shape", [(15, 15), (42, 42), (64, 80, 3)])
def test_a_screen_and_a_vector_are_new_apart(shape):
    space = spaces.Dict(screen=spaces.Box(0, 255, shape, np.uint8), stock=spaces.Discrete(2))
    dark, lit = np.zeros((2, *shape), np.uint8)
    lit[-2:, -2:] = 255
    steps = [({"screen": each, "stock": stock}, False) for each, stock in [(dark, 0), (lit, 0), (lit, 1)]]
    codes = shown(space, steps)[1].fields["codes"]
    assert [np.flatnonzero(each != BLANK).tolist() for each in codes[1:]] == [[48], [49, 50]]


def test_a_screen_behind_thousands_of_other_pieces_is_as_rare_as_alone():
    space = spaces.Tuple(
        [*[spaces.MultiDiscrete([2] * 256)] * 17, SCREEN]
    )  # its codes take more than 24 bits
    screens = screen(), screen((0, 0)) * 4, screen((0, 0), (0, 1)) * 4
    counts, batch = shown(space, [((*np.zeros((17, 256), int), each), False) for each in screens])
    # After the first step only one pixel is new each time. The first was bright twice, the second once.
    torch.testing.assert_close(counts.rarity(batch.fields["codes"][1:]).flatten(), tensor([1 / 2, 1]).sqrt())


def test_each_of_thousands_of_pieces_adds_to_the_rarity():
    space = spaces.Tuple([spaces.MultiDiscrete([2] * 256)] * 17)
    counts, batch = shown(space, [(space.sample(), False)], first_visits_only=False)
    torch.testing.assert_close(counts.rarity(batch.fields["codes"]).square(), tensor([[17 * 256 + 1.0]]))


def test_a_sprite_far_brighter_than_the_first_screens_is_seen():
    dim, sprites = screen((0, 0)) * 4, np.zeros((4, *SCREEN.shape), np.uint8)
    sprites[:, [40, 40, 40, 40], [36, 37, 38, 39]] = np.diag([100, 164, 200, 255])
    _, batch = shown(
        SCREEN, [(each, False) for each in [*[dim] * 1001, *sprites]], scale_images=True, replay_steps=2000
    )
    assert (batch.fields["codes"][-4:, 48] != BLANK).all()


def test_a_restored_run_knows_the_pixels_of_its_episode():
    steps = [(screen((row, 0)), False) for row in (0, 1, 2, 1, 3)]
    (whole, _), (stopped, _), (restored, _) = (shown(SCREEN, steps[:end]) for end in (5, 3, 0))
    restored.load_state_dict(stopped.state_dict())
    for each, _ in steps[3:]:
        ended = np.zeros(1, bool)
        restored.observe(SimpleNamespace(next_rows=each.reshape(1, -1), ended=ended, terminated=ended))
    assert restored.usual_rarity == whole.usual_rarity != stopped.usual_rarity
