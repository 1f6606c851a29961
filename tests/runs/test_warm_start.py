import shutil
from functools import partial

import pytest
import torch
from gymnasium import spaces

import bayes_ucbdqn
from bayes_ucbdqn import InputError
from tests.support.games import Sampled
from tests.support.runs import TINY, flags, tiny_run, weights


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("source"), frames=100, prior_scale=1, heads=3, seed=5).folder


def test_a_new_run_takes_the_weights_and_the_settings_that_shaped_them(source, tmp_path):
    bayes_ucbdqn.train("CartPole-v1", out=tmp_path, init_from=source, frames=8, final_eval_episodes=1)
    assert weights(tmp_path) == weights(source)
    learner = torch.load(max(tmp_path.glob("checkpoints/*")), weights_only=True)["trainer"]["learner"]
    assert all(torch.equal(learner["online"][name], each) for name, each in learner["target"].items())


def test_the_same_command_resumes_even_if_the_source_is_gone(cli, source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "copy")
    tiny_run(tmp_path / "straight", init_from=source / "model.pt", frames=120)
    command = ["train", "CartPole-v1", "--out", tmp_path / "run", "--init-from", copy, *flags(TINY)]
    assert cli(*command, "--frames=60").status == 0
    shutil.rmtree(copy)
    assert cli(*command, "--frames=120").status == 0
    assert weights(tmp_path / "run") == weights(tmp_path / "straight") != weights(source)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_units": 8}, "hidden_units is 16 there, not 8"),
        ({"prior_scale": 2}, "prior_scale is 1.0 there, not 2.0"),
        ({"agent": "dqn"}, "heads is 3 there, not 1"),
        ({"env": "Acrobot-v1"}, "other observations or actions"),
        ({"init_from": "nowhere"}, "nowhere does not exist"),
    ],
)
def test_weights_that_do_not_fit_are_refused_before_anything_is_written(source, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        tiny_run(tmp_path / "run", **{"init_from": source} | settings)
    assert not (tmp_path / "run").exists()


def test_a_run_that_started_otherwise_is_not_taken_for_the_one_asked_for(source, tmp_path):
    tiny_run(tmp_path, frames=10)
    with pytest.raises(InputError, match=r"did not start from.*--overwrite"):
        tiny_run(tmp_path, frames=10, init_from=source)


def keyed(*keys):
    return spaces.Dict([(key, spaces.Box(0, 1, (1,))) for key in keys])


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ((keyed("a", "b"),), (keyed("b", "a"),), r"\['b'\] as .*, not .*\['a'\]"),
        ((spaces.MultiDiscrete([2, 3]),), (spaces.MultiDiscrete([3, 2]),), r"\(3, 2\).*not .*\(2, 3\)"),
        ((keyed("a"), spaces.Discrete(3)), (keyed("a"), spaces.Discrete(3, start=-1)), "from -1"),
    ],
)
def test_spaces_of_the_same_size_and_another_meaning_are_refused(tmp_path, before, after, message):
    train = partial(bayes_ucbdqn.train, frames=8, final_eval_episodes=1)
    train(partial(Sampled, *before), out=tmp_path / "a")
    with pytest.raises(InputError, match=message):
        train(partial(Sampled, *after), out=tmp_path / "b", init_from=tmp_path / "a")


def test_the_new_envs_masks_are_obeyed(tmp_path):
    tiny_run(tmp_path / "a", partial(Sampled, keyed("a")), frames=8)
    masked = partial(Sampled, keyed("a"), mask_size=5)  # it refuses an illegal action
    assert tiny_run(tmp_path / "b", masked, frames=60, init_from=tmp_path / "a").network.spec.masked


@pytest.mark.parametrize(("before", "after"), [(0, 5), (5, 0)])
def test_masks_do_not_change_what_the_weights_say_of_a_board(tmp_path, before, after):
    board = spaces.Box(0, 1, (4, 4, 2), bool)
    train = partial(bayes_ucbdqn.train, frames=8, learning_starts_frames=1000, final_eval_episodes=1)
    first = train(partial(Sampled, board, mask_size=before), out=tmp_path / "a")
    second = train(partial(Sampled, board, mask_size=after), out=tmp_path / "b", init_from=tmp_path / "a")
    assert first._plan.config.gap_widening == (0 if before else 0.5)
    observation = board.sample()
    assert second.q_values(observation) == pytest.approx(first.q_values(observation))
