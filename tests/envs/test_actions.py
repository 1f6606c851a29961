"""Action masks, and actions with several entries."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bayes_ucbdqn import InputError, RunError, evaluate
from bayes_ucbdqn.envs.generic.faults import warn_once
from bayes_ucbdqn.envs.observations import describe
from tests.support.envs import Fixed, first_step
from tests.support.runs import tiny_run

STATE = spaces.Discrete(2)
WITH_MASK = spaces.Dict(state=STATE, action_mask=spaces.MultiBinary(3))


class Method(Fixed):
    def action_masks(self):
        return [True, False, True]


class Then(Fixed):
    """After the first state the mask is `later`."""

    def __init__(self, later, first=(1, 1, 1), **results):
        super().__init__(info={"action_mask": later}, **results)
        self.first = first

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": self.first} if self.first else {}


@pytest.mark.parametrize(
    "env",
    [
        Fixed(info={"action_mask": np.int8([1, 0, 1])}),
        gymnasium.Wrapper(Method()),
        Fixed(WITH_MASK, {"state": 0, "action_mask": [1.0, 0.0, 1.0]}),
    ],
)
def test_a_mask_ends_the_row_and_is_no_input(env):
    spec, step = first_step(env)
    assert (spec.masked, len(spec.components)) == (True, 1)
    assert step.rows.tolist() == [[0, 0, 0, 0, 0, 1, 0]]


def test_a_stacked_mask_is_the_newest():
    env = Fixed(WITH_MASK, {"state": 0, "action_mask": np.int8([1, 0, 1])})
    _, step = first_step(gymnasium.wrappers.FrameStackObservation(env, 4, padding_type="zero"))
    assert step.rows[0, -3:].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ([0, 0, 0], "no legal action"),
        ([1, 1], "needs 3 entries"),
        ([0, 1, 2], "not 2"),
        (None, "not in this one"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_an_error(mask, cause):
    with pytest.raises(RunError, match=cause):
        first_step(Then(mask))


@pytest.mark.parametrize("mask", [[0, 0, 0], None])
@pytest.mark.parametrize("ending", [{"terminated": True}, {}])
def test_the_last_state_needs_no_legal_action(mask, ending):
    _, step = first_step(Then(mask, **ending), max_episode_frames=0 if ending else 1)
    assert step.ended[0]
    assert not step.rows[0, -3:].any()


def test_a_mask_that_reset_lacks_is_not_ignored_in_silence(capsys):
    warn_once.cache_clear()
    assert not first_step(Then([1, 0, 1], first=None))[0].masked
    assert "reset() does not" in capsys.readouterr().err


@pytest.mark.parametrize("env", [Method(), Fixed(WITH_MASK, {"state": 0, "action_mask": [1, 0, 1]})])
def test_a_run_without_masks_goes_on_without_them(env):
    stored = describe(env.observation_space, env.action_space, masks=False)
    spec, step = first_step(env, stored=stored)
    assert spec == stored
    assert step.rows.shape == (1, stored.observation_bytes)


def test_a_run_with_masks_needs_them():
    stored = first_step(Method())[0]
    with pytest.raises(RunError, match="not in this one"):
        first_step(Fixed(), stored=stored)


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiDiscrete([2, 3], start=[-1, 5]), 6),
        (spaces.MultiDiscrete([[2, 3], [1, 2]], np.int32), 12),
        (spaces.MultiBinary(3), 8),
    ],
)
def test_every_action_has_one_index(space, count):
    spec = describe(STATE, space)
    actions = [spec.env_action(index) for index in range(spec.actions)]
    assert len({str(action) for action in actions}) == spec.actions == count
    assert all(map(space.contains, actions))
    assert list(map(spec.action_index, actions)) == list(range(count))
    np.testing.assert_array_equal(spec.env_action(np.arange(count)), actions)
    assert spec.action_index(np.array(actions)).tolist() == list(range(count))
    with pytest.raises(ValueError, match="outside its space"):
        spec.action_index(actions[-1] + 1)


def test_the_env_gets_the_combination():
    env = Fixed(actions=spaces.MultiDiscrete([2, 3]))
    first_step(env, action=5)
    assert env.action.tolist() == [1, 2]


@pytest.mark.parametrize("mask", [[0, 1, 1, 0, 1], (np.int8([0, 1]), np.int8([1, 0, 1])), [0, 0, 0, 1, 0, 1]])
def test_a_mask_may_cover_each_entry_or_each_combination(mask):
    spec = describe(STATE, spaces.MultiDiscrete([2, 3]))
    assert spec.env_action(np.flatnonzero(~spec.illegal(mask))).tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize(
    "space", [spaces.MultiBinary(13), spaces.MultiBinary(64), spaces.MultiDiscrete([100] * 10)]
)
def test_too_many_combinations_are_refused(space):
    with pytest.raises(InputError, match="more than 4,096 combinations"):
        describe(STATE, space)


@pytest.mark.parametrize("actions", [spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]), spaces.Discrete(4)])
def test_a_mask_that_is_written_out_reads_back_the_same(actions):
    spec = describe(STATE, actions).model_copy(update={"masked": True})
    row = spec.pack(0, [0, 1, 1, 1, 1][: 5 if spec.actions == 6 else 4])
    assert row[:, 4:].any()
    assert (spec.pack(0, spec.mask_in(row)[0]) == row).all()


def test_masks_that_go_unused_are_pointed_out(tmp_path, capsys):
    class Misnamed(Fixed):
        def action_mask(self):
            return [1, 0, 1]

    short = {"frames": 4, "max_episode_frames": 3}
    agent = tiny_run(tmp_path, Misnamed, eval_env=Method, **short)
    warnings = capsys.readouterr().err
    assert "the env's action_mask is not read" in warnings
    assert "eval_env: the run began without action masks" in warnings
    evaluate(agent, env=Then, env_kwargs={"later": [1, 0, 1]}, eval_env="")
    assert "the run began without action masks" in capsys.readouterr().err


def test_an_agent_that_learnt_with_masks_avoids_forbidden_actions_without_them(tmp_path):
    costly = partial(Method, reward=-1.0)  # so an untrained value near 0 would look best
    agent = tiny_run(tmp_path, costly, learning_rate=0.01, max_episode_frames=5)
    assert agent.q_values(0).max() < -1
    assert agent.act(0) != 1
