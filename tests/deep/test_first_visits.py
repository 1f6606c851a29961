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


def test_a_screen_is_novel_only_when_some_pixel_is_new_in_its_episode():
    a, b = (0, 0), (0, 1)
    screens = screen(), screen(a), screen(a), screen(), screen(a, b), screen(a)
    counts, batch = shown(SCREEN, zip(screens, [False] * 3 + [True, False, False], strict=True))
    # Each of 49 tiles and the whole has one code, seen six times. The whole is new once in an episode.
    rarities = (tensor([50, 49, 0, 0, 50, 49]) / 50).sqrt()
    torch.testing.assert_close(counts.novelty(batch).flatten(), (rarities - 0.8).relu())


def test_each_step_through_a_new_room_is_novel():
    hall = [screen((row, 0)) for row in range(10)]
    room = [each + 100 for each in hall]
    walks = [*[hall] * 30, room]
    counts, batch = shown(
        SCREEN, [(each, each is walk[-1]) for walk in walks for each in walk], replay_steps=1000
    )
    novelty = counts.novelty(batch).flatten()
    assert novelty[-10:].min() > 3 and novelty[:-10].max() == 0


def test_a_television_on_a_screen_runs_out_within_an_episode_and_a_step_elsewhere_does_not():
    screens = np.zeros((500, *SCREEN.shape), np.uint8)
    screens[:, :12, :12] = np.random.default_rng(0).integers(256, size=(500, 12, 12))
    screens[-1, 40, 40] = 10
    counts, batch = shown(SCREEN, [(each, False) for each in screens], replay_steps=1000)
    novelty = counts.novelty(batch).flatten()
    assert novelty[400:-1].max() == 0 and novelty[-1] > 0


@pytest.mark.parametrize("shape", [(15, 15), (42, 42), (64, 80, 3)])
def test_a_screen_and_a_vector_are_new_apart(shape):
    space = spaces.Dict(screen=spaces.Box(0, 255, shape, np.uint8), stock=spaces.Discrete(2))
    dark, lit = np.zeros((2, *shape), np.uint8)
    lit[-2:, -2:] = 255
    steps = [({"screen": each, "stock": stock}, False) for each, stock in [(dark, 0), (lit, 0), (lit, 1)]]
    codes = shown(space, steps)[1].fields["codes"]
    assert [np.flatnonzero(each != BLANK).tolist() for each in codes[1:]] == [list(range(49)), [49, 50]]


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
    is_novel = (batch.fields["codes"][:, 48] != BLANK).tolist()
    assert is_novel[-5:] == [False, True, True, True, True]


def test_first_visits_leave_the_codes_of_a_scaled_screen_as_they_are():
    steps = [(screen((row % 42, row // 42)) * 20, True) for row in range(1010)]
    settings = {"scale_images": True, "replay_steps": 4000}
    first, every = (shown(SCREEN, steps, first_visits_only=each, **settings)[1] for each in (True, False))
    codes = first.fields["codes"][-5:]
    assert codes.all() and codes.equal(every.fields["codes"][-5:])


def test_a_restored_run_knows_the_pixels_of_its_episode():
    steps = [(screen((row, 0)), False) for row in (0, 1, 2, 1, 3)]
    (stopped, _), (restored, _) = (shown(SCREEN, steps[:end]) for end in (3, 0))
    restored.load_state_dict(stopped.state_dict())
    ended = np.zeros(1, bool)
    later = [
        SimpleNamespace(next_rows=each.reshape(1, -1), ended=ended, terminated=ended) for each, _ in steps[3:]
    ]
    assert [restored.observe(step)["codes"].any() for step in later] == [False, True]
