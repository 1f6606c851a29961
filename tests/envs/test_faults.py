"""Envs as people really write them."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from bayes_ucbdqn import InputError, RunError
from bayes_ucbdqn.envs.faults import warn_once
from bayes_ucbdqn.envs.results import as_frame
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.source import find_env
from tests.support.envs import Fixed, first_step

PIXELS = spaces.Box(0, 255, (2, 2, 3), np.uint8)
PAIR = spaces.Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("space", "observation", "meant"),
    [
        (PIXELS, np.full((2, 2, 3), 200.0), np.full((2, 2, 3), 200)),
        (PIXELS, np.full((2, 2, 3), 200, np.int64), np.full((2, 2, 3), 200)),
        (spaces.Box(0, 255, (2, 2, 1), np.uint8), np.eye(2), np.eye(2)[..., None]),
        (PAIR, [[0.5], [1]], [0.5, 1]),
        (PAIR, [[0.5, 1]], [0.5, 1]),
        (PAIR, [7, -7], [7, -7]),
        (PAIR, torch.ones(2, requires_grad=True), [1, 1]),
        (spaces.Box(0, 1, (1,)), 0.5, [0.5]),
        (spaces.Discrete(3), np.array([2.0]), 2),
    ],
)
def test_an_unambiguous_observation_is_taken(space, observation, meant):
    spec, step = first_step(Fixed(space, observation))
    np.testing.assert_array_equal(spec.observation(step.observations[0]), meant, strict=False)


@pytest.mark.parametrize(
    ("space", "observation", "cause"),
    [
        (PIXELS, np.full((2, 2, 3), 0.9, np.float32), "float32 value 0.9, but its space declares uint8"),
        (PIXELS, np.full((2, 2, 3), 256), "value 256"),
        (PIXELS, np.full((2, 2, 3), -1), "value -1"),
        (PIXELS, np.zeros((3, 2, 2)), r"shape \(3, 2, 2\)"),
        (PAIR, np.zeros((3, 2)), r"shape \(3, 2\)"),
        (PAIR, [1e300, 0], "too large"),
        (PAIR, [1j, 0], "array of numbers"),
        (PAIR, None, "not None"),
        (spaces.Discrete(3), 1.5, "value 1.5"),
        (spaces.Discrete(3), 2**32 + 1, "whole numbers"),
        (spaces.Dict(a=PAIR), {"b": [0, 0]}, r"\['a'\] is missing"),
    ],
)
def test_any_other_is_named(space, observation, cause):
    with pytest.raises(RunError, match=cause):
        first_step(Fixed(space, observation))


@pytest.mark.parametrize(
    "reward", [np.array([0.5]), [0.5], np.float32(0.5), torch.tensor([[0.5]], requires_grad=True)]
)
def test_a_reward_may_be_boxed(reward):
    _, step = first_step(Fixed(reward=reward, terminated=np.array([True]), info=None))
    assert (step.rewards.tolist(), step.terminated.tolist()) == ([0.5], [True])


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ({"reward": [1, 2]}, r"a reward must be one number, but has shape \(2,\)"),
        ({"reward": None}, "a reward must be a number"),
        ({"reward": "1"}, "a reward must be a number"),
        ({"terminated": [True, False]}, "terminated must be one number"),
        ({"info": [1]}, "info is list"),
    ],
)
def test_other_results_are_named(returned, cause):
    with pytest.raises(RunError, match=cause):
        first_step(Fixed(**returned))


RGB = np.arange(90, dtype=np.uint8).reshape(5, 6, 3)


@pytest.mark.parametrize(
    "frame", [RGB / 255, RGB * 1.0, RGB.astype(int), RGB.transpose(2, 0, 1), np.dstack([RGB, RGB[..., 0]])]
)
def test_a_frame_becomes_rgb(frame):
    np.testing.assert_array_equal(as_frame(frame), RGB, strict=True)


def test_a_grey_frame_stays_grey():
    np.testing.assert_array_equal(as_frame(RGB[..., 0]), RGB[..., [0, 0, 0]], strict=True)


@pytest.mark.parametrize("frame", [RGB - 1.0, [RGB, RGB], np.zeros((5, 6, 7)), np.zeros(5)])
def test_a_frame_that_could_mean_anything_is_refused(frame):
    with pytest.raises(ValueError, match="a frame must"):
        as_frame(frame)


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_an_env_that_exits_has_failed(method):
    exiting = type("Exiting", (Fixed,), {method: lambda *_, **__: sys.exit(0)})
    with pytest.raises((InputError, RunError), match="SystemExit: 0"):
        first_step(exiting)


def test_a_failure_to_close_is_one_warning_and_closes_the_rest(capsys):
    closed = []

    class Stuck(Fixed):
        def close(self):
            closed.append(self)
            raise OSError("the window is gone")

    warn_once.cache_clear()
    find_env(Stuck).vector_env(EnvSettings(), 3).close()
    assert len(closed) == 3
    assert capsys.readouterr().err.count("warning: the env failed in close(): OSError: the window") == 1


@pytest.mark.parametrize(
    ("make", "note"),
    [
        (lambda: gymnasium.wrappers.NormalizeObservation(Fixed()), "normalize_observations"),
        (lambda: gymnasium.wrappers.NormalizeReward(Fixed()), "eval_env"),
        (lambda: Fixed(spaces.Box(0, 1, (6, 7, 12)), np.zeros((6, 7, 12))), "channel_axis"),
        (lambda: Fixed(spaces.Dict(a=PAIR, b=spaces.Text(3)), {"a": [0, 0], "b": "go"}), "'b' is text"),
    ],
)
def test_what_may_surprise_gets_a_note(make, note):
    [said] = find_env(make).probe(EnvSettings())[1]
    assert note in said
