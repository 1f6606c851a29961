"""What Python users do with a trained agent and a run."""

import json
import pickle
import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import bayes_ucbdqn
from bayes_ucbdqn import InputError
from tests.support.envs import Scripted
from tests.support.games import Sampled, play
from tests.support.runs import rows, tiny_run

VECTOR = spaces.Box(-3, 3, (4,))


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("run"))


def test_evaluate_takes_an_agent_or_a_path_and_repeats_the_final_evaluation(agent, cli):
    final = bayes_ucbdqn.read_run(agent.folder).evaluations.iloc[-1]
    result = bayes_ucbdqn.evaluate(agent)
    assert (result.mean_return, result.frames, result.human_normalized) == (final.mean_return, 400, None)
    assert result == bayes_ucbdqn.evaluate(agent.folder) == bayes_ucbdqn.evaluate(agent.folder / "model.pt")
    other = bayes_ucbdqn.evaluate(agent, episodes=5, seed=1, eval_epsilon=1)
    flags = ("--episodes=5", "--seed=1", "--set=eval_epsilon=1", "--json")
    assert vars(other) == json.loads(cli("evaluate", agent.folder, *flags).out)
    shorter = partial(gymnasium.make, "CartPole-v1", max_episode_steps=3)
    assert bayes_ucbdqn.evaluate(agent, env=shorter).returns == [3, 3]


def test_an_agent_remembers_the_code_that_it_was_trained_with_and_a_folder_does_not(tmp_path):
    agent = tiny_run(tmp_path, lambda lengths=(2,): Scripted(lengths), env_kwargs={"lengths": [3]}, frames=20)
    assert bayes_ucbdqn.evaluate(agent).returns == [6, 6]
    assert bayes_ucbdqn.evaluate(agent, env_kwargs={}).returns == [3, 3]
    for forgetful in (tmp_path, pickle.loads(pickle.dumps(agent))):
        with pytest.raises(InputError, match=r"env=\.\.\. in Python"):
            bayes_ucbdqn.evaluate(forgetful)
    assert bayes_ucbdqn.evaluate(tmp_path, env=Scripted).returns == [6, 6]


def test_read_run_gives_the_settings_and_the_tables_without_torch(agent):
    run = bayes_ucbdqn.read_run(str(agent.folder))
    assert (run.config["env"], run.config["frames"]) == ("CartPole-v1", 400)
    assert run.evaluations["frames"].tolist() == [150, 300, 400]
    losses = [float(row["loss"]) for row in rows(agent.folder / "metrics.csv")]
    assert run.metrics["loss"].tolist() == pytest.approx(losses)
    assert len(run.episodes) == len(rows(agent.folder / "episodes.csv"))
    with pytest.raises(InputError, match="is not a run, but holds some"):
        bayes_ucbdqn.read_run(agent.folder.parent)
    code = "import sys, bayes_ucbdqn as b; b.read_run(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, agent.folder], check=True)


def test_human_normalized():
    assert bayes_ucbdqn.human_normalized("pong", 14.6) == pytest.approx(1)
    np.testing.assert_allclose(bayes_ucbdqn.human_normalized("ALE/Pong-v5", np.array([-20.7, 14.6])), [0, 1])
    for game, message in {"pnog": "Did you mean 'pong'", "tetris": "not one of the 57"}.items():
        with pytest.raises(InputError, match=message):
            bayes_ucbdqn.human_normalized(game, 1)


@pytest.mark.parametrize(
    "env",
    [
        partial(Sampled, VECTOR, spaces.Discrete(5, start=3), 5),
        partial(Sampled, spaces.Tuple([VECTOR, spaces.Discrete(9)]), spaces.MultiDiscrete([3, 4]), 7),
        partial(Sampled, spaces.Dict({"x": VECTOR, "action_mask": spaces.MultiBinary(5)}), None, 5),
    ],
)
def test_act_batch_is_act_for_a_list_or_a_vector_envs_batch(tmp_path, env):
    agent = tiny_run(tmp_path, env, frames=20, frame_stack=2)
    single = bayes_ucbdqn.make_env(env, frame_stack=2)
    observations, masks, actions = play(single, agent, 30)  # the env refuses a forbidden action
    batch = concatenate(
        single.observation_space, observations, create_empty_array(single.observation_space, 30)
    )
    masks = None if masks[0] is None else np.array(masks)
    for form in (observations, batch):
        np.testing.assert_array_equal(agent.act_batch(form, masks), actions)
    assert len(np.unique(actions, axis=0)) > 1


def test_a_mask_binds_any_agent_and_a_bad_one_is_named(agent):
    state = [0, 0, 0, 0]
    assert [agent.act(state, mask) for mask in ([1, 0], [False, True])] == [0, 1]
    assert type(agent.act(state)) is int
    for call, message in [
        (partial(agent.act, state, [0, 0]), "allows no action"),
        (partial(agent.act, state, [1, 1, 1]), "needs 2 entries"),
        (partial(agent.act, (state, {})), "must be a number or an array of numbers"),
        (partial(agent.act, [state, state]), "act_batch"),
        (partial(agent.act_batch, [state], [[1, 1], [1, 1]]), r"1 observation\(s\) came with 2 mask"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_masked_agent_does_not_act_without_its_mask(tmp_path):
    agent = tiny_run(tmp_path, partial(Sampled, VECTOR, None, 5), frames=20)
    with pytest.raises(InputError, match="learnt with action masks"):
        agent.act_batch(np.zeros((3, 4)))


def test_evaluation_and_its_video_obey_masks(tmp_path):
    class Rendered(Sampled):
        def __init__(self, render_mode=None):
            super().__init__(VECTOR, mask_size=5)
            self.render_mode = render_mode

        def render(self):
            return np.full((8, 8, 3), 20 * self.steps, np.uint8)

    agent = tiny_run(tmp_path, Rendered, frames=20)
    assert bayes_ucbdqn.evaluate(agent, 12, eval_epsilon=0.5, video=tmp_path / "a.gif").episodes == 12
    assert (tmp_path / "a.gif").exists()
