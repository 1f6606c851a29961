import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bayes_ucbdqn import InputError, RunError, make_env
from bayes_ucbdqn.envs.batch import EnvBatch
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.source import find_env, find_evaluation_env
from tests.support.envs import Fixed, first_step

DOOR_KEY = "minigrid:MiniGrid-DoorKey-5x5-v0"


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("ale_py:ALE/Pong-v5", "quick"),
        ("deep-sea-4", "deep-sea"),
        ("bayes_ucbdqn/DeepSea-v0", "deep-sea"),
        (DOOR_KEY, "minigrid"),
        ("CartPole-v1", "classic"),
    ],
)
def test_an_env_brings_its_preset_and_stop_rule(env, preset):
    source = find_env(env)
    assert source.usual_preset == preset
    assert (source.stop_rule(EnvSettings()) is not None) == (preset == "deep-sea")


@pytest.mark.parametrize(
    ("given", "stored"), [({"env_kwargs": {"obs_type": "ram"}}, {}), ({}, {"env": "ale_py:ALE/Pong-v5"})]
)
def test_gymnasiums_own_atari_env_stays_within_reach(given, stored):
    source = find_env("ale_py:ALE/Pong-v5").for_run(given, stored)
    assert (source.name, source.usual_preset) == ("ale_py:ALE/Pong-v5", "classic")


@pytest.mark.parametrize(
    ("wrappers", "kind", "shape"),
    [
        ([], "symbols", (7, 7, 3)),
        (["minigrid.wrappers:FullyObsWrapper", "minigrid.wrappers:ImgObsWrapper"], "symbols", (5, 5, 3)),
        (["minigrid.wrappers:RGBImgPartialObsWrapper"], "image", (56, 56, 3)),
    ],
)
def test_minigrids_cells_are_symbols(wrappers, kind, shape):
    grid = first_step(DOOR_KEY, wrappers=wrappers)[0].components[-1]
    assert (grid.kind, grid.shape) == (kind, shape)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    with pytest.raises(InputError, match=r"bayes-ucbdqn\[minigrid\]"):
        find_env(DOOR_KEY)


def test_wrappers_apply_in_order():
    def doubled(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)

    def raised(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)

    assert first_step(Fixed(reward=3), wrappers=[raised, doubled])[1].rewards == [8]


@pytest.mark.parametrize(
    ("wrappers", "cause"),
    [
        ("Flatten", "module:Wrapper"),
        ("gymnasium.wrappers:TimeLimit", "cannot make the wrapper"),
        (id, "returned int"),
    ],
)
def test_a_bad_wrapper_is_named(wrappers, cause):
    with pytest.raises(InputError, match=cause):
        first_step(Fixed, wrappers=wrappers)


def test_a_wrapped_atari_game_keeps_its_protocol():
    native, _ = first_step("pong", screen_pooling=2)
    spec, step = first_step("pong", screen_pooling=2, wrappers="gymnasium:Wrapper")
    assert spec == native
    assert step.observations.any()


def odd_starts():
    space = spaces.Dict(
        box=spaces.Box(5, 9, (2,)),
        pair=spaces.Tuple([spaces.Discrete(3, start=4), spaces.MultiDiscrete([3, 3], start=[-1, 2])]),
        text=spaces.Text(3),
    )
    return Fixed(space, {"box": np.float32([5, 6]), "pair": (5, np.array([1, 3])), "text": "go"})


def test_make_env_pads_as_training_does():
    envs = EnvBatch(find_env(odd_starts).vector_env(EnvSettings(), 1), 3, np.random.default_rng(0))
    envs.start()
    observation, _ = make_env(odd_starts, frame_stack=3).reset()
    np.testing.assert_array_equal(envs.vector_env.spec.pack(observation), envs.stacks[0])


def test_an_id_that_is_registered_on_request_needs_the_user_to_name_it(tmp_path, monkeypatch):
    (tmp_path / "arcade-1.dist-info").mkdir()
    (tmp_path / "arcade-1.dist-info/METADATA").write_text("Name: arcade\nVersion: 1\n")
    (tmp_path / "arcade-1.dist-info/entry_points.txt").write_text(
        "[gymnasium.envs]\nArcade = arcade:register\n"
    )
    (tmp_path / "arcade.py").write_text(
        "from tests.support.envs import Scripted, gymnasium\n"
        "def register(): gymnasium.register('Arcade/Breakout-v1', Scripted)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"never imports code.*--env Arcade/Breakout-v1"):
        find_evaluation_env({}, {"env": "Arcade/Breakout-v1"})
    assert "arcade" not in sys.modules
    assert first_step("Arcade/Breakout-v1")[0].actions == 3
    del gymnasium.registry["Arcade/Breakout-v1"], sys.modules["arcade"]


OldEnv = type("Env", (), {"__module__": "gym.core"})


@pytest.mark.parametrize(
    "env",
    [
        OldEnv(),
        OldEnv,
        type("NoSeed", (Fixed,), {"reset": lambda self: 0}),
        type("FourValues", (Fixed,), {"step": lambda self, action: (0, 0, False, {})}),
    ],
)
def test_an_env_for_the_old_gym_is_told_the_remedy(env):
    with pytest.raises((InputError, RunError), match=r"old Gym.*shimmy"):
        first_step(env)
