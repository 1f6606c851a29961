"""Action masks, and actions with several entries."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bayes_ucbdqn import InputError, RunError, evaluate, train
from bayes_ucbdqn.envs.faults import warn_once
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
def test_a_mask_ends_the_observation_and_is_no_input(env):
    spec, step = first_step(env)
    assert (spec.masked, len(spec.components)) == (True, 1)
    assert step.observations.tolist() == [[0, 0, 0, 0, 0, 1, 0]]


def offering(name, value):
    return type("Offering", (Fixed,), {name: value})()


def keyed(name, space, value, **more):
    return Fixed(spaces.Dict({"state": STATE, name: space}), {"state": 0, name: value}, **more)


@pytest.mark.parametrize(
    "env",
    [
        keyed("mask", spaces.MultiBinary(3), [1, 0, 1]),
        keyed("action_masks", spaces.Box(-9, 9, (3,)), [1, 0, 1]),
        keyed("legal_actions", spaces.Box(0, 1, (3,), bool), [True, False, True]),
        Fixed(info={"mask": [1, 0, 1]}),
        Fixed(info={"action_masks": [1, 0, 1]}),
        Fixed(info={"legal_actions": [1, 0, 1]}),
        Fixed(info={"legal_actions": [0, 2]}),
        Fixed(info={"legal_actions": {5, 7}}, actions=spaces.Discrete(3, start=5)),
        offering("legal_actions", lambda self: [2, 0]),
        offering("valid_action_mask", lambda self: [1, 0, 1]),
        offering("action_mask", np.int8([1, 0, 1])),
    ],
)
def test_a_mask_is_found_under_its_usual_names(env):
    assert first_step(env)[1].observations.tolist() == [[0, 0, 0, 0, 0, 1, 0]]
    assert not first_step(env, mask_key="action_mask")[0].masked  # as stored runs have it


@pytest.mark.parametrize(
    "env",
    [
        keyed("mask", spaces.Box(0, 1, (3, 3), np.uint8), np.eye(3)),
        keyed("mask", spaces.MultiBinary(4), [1, 0, 1, 0]),
        keyed("mask", spaces.Box(0, 9, (3,)), [1, 0, 1]),
        Fixed(info={"mask": np.eye(3)}),
        Fixed(info={"legal_actions": ["up", "down"]}),
        offering("valid_actions", [1, 2]),
        offering("legal_actions", lambda self, player: [0]),
    ],
)
def test_what_only_has_the_name_of_a_mask_is_none(env):
    assert not first_step(env)[0].masked


def test_an_explicit_mask_comes_before_a_guessed_one():
    spec, step = first_step(keyed("mask", spaces.MultiBinary(3), [0, 1, 1], info={"action_mask": [1, 0, 1]}))
    assert (len(spec.components), step.observations[0, -3:].tolist()) == (2, [0, 1, 0])


def test_the_setting_names_a_mask_or_turns_it_off():
    assert first_step(Fixed(info={"may": [1, 0, 1]}), mask_key="may")[0].masked
    assert not first_step(Method(), mask_key="none")[0].masked


def test_no_illegal_action_under_tianshous_spelling(tmp_path):
    class Board(Fixed):
        def __init__(self):
            space = spaces.Dict(obs=STATE, mask=spaces.MultiBinary(3))
            super().__init__(space, {"obs": 0, "mask": [0, 0, 1]}, terminated=True)

        def step(self, action):
            assert action == 2
            return super().step(action)

    agent = train(Board, frames=200, out=tmp_path, progress=False)
    assert agent.act_batch({"obs": [0, 0], "mask": np.eye(3)[:2]}).tolist() == [0, 1]


NESTED = spaces.Dict(go=spaces.Discrete(2, start=3), pair=spaces.Tuple([STATE, spaces.MultiBinary(2)]))


def test_dicts_and_tuples_of_actions_have_one_index_each():
    spec = describe(STATE, NESTED)
    actions = [spec.env_action(index) for index in range(16)]
    assert all(map(NESTED.contains, actions))
    assert list(map(spec.action_index, actions)) == list(range(spec.actions))
    assert spec.action_index(spec.env_action(np.arange(16))).tolist() == list(range(16))


def test_an_env_with_dict_actions_trains_and_is_masked(tmp_path):
    class Nested(Fixed):
        def __init__(self):
            mask = {"b": np.int8([0, 0, 1]), "a": np.int8([0, 1])}
            actions = spaces.Dict(a=STATE, b=spaces.Discrete(3))
            super().__init__(actions=actions, terminated=True, info={"action_mask": mask})

        def step(self, action):
            assert action == {"a": 1, "b": 2}
            return super().step(action)

    agent = train(Nested, frames=40, out=tmp_path, progress=False)
    assert agent.act(0, mask=[1, 0, 0, 1, 0]) == {"a": 0, "b": 1}


def test_a_stacked_mask_is_the_newest():
    env = Fixed(WITH_MASK, {"state": 0, "action_mask": np.int8([1, 0, 1])})
    _, step = first_step(gymnasium.wrappers.FrameStackObservation(env, 4, padding_type="zero"))
    assert step.observations[0, -3:].tolist() == [0, 1, 0]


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
    assert not step.observations[0, -3:].any()


def test_a_mask_that_reset_lacks_is_not_ignored_in_silence(capsys):
    warn_once.cache_clear()
    assert not first_step(Then([1, 0, 1], first=None))[0].masked
    assert "reset() does not" in capsys.readouterr().err


@pytest.mark.parametrize("env", [Method(), Fixed(WITH_MASK, {"state": 0, "action_mask": [1, 0, 1]})])
def test_a_run_without_masks_goes_on_without_them(env):
    stored = describe(env.observation_space, env.action_space, masks=False)
    spec, step = first_step(env, stored=stored)
    assert spec == stored
    assert step.observations.shape == (1, stored.observation_bytes)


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
        def legal_actions(self):
            return ["up"]

    short = {"frames": 4, "max_episode_frames": 3}
    agent = tiny_run(tmp_path, Misnamed, eval_env=Method, **short)
    warnings = capsys.readouterr().err
    assert "the env's legal_actions is no mask over its 3 actions" in warnings
    assert "eval_env: the run began without action masks" in warnings
    evaluate(agent, env=Then, env_kwargs={"later": [1, 0, 1]}, eval_env="")
    assert "the run began without action masks" in capsys.readouterr().err
