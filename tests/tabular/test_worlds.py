import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from bayes_ucbdqn import InputError
from bayes_ucbdqn.envs.deep_sea import DeepSea
from bayes_ucbdqn.tabular import TabularEnv, make_world
from bayes_ucbdqn.tabular.env import ENV_IDS
from bayes_ucbdqn.tabular.model.planning import greedy
from bayes_ucbdqn.tabular.worlds import WORLDS


def row(mdp, state, action):
    dense = np.bincount(mdp.successors[0, state, action], mdp.probabilities[0, state, action])
    return {successor: pytest.approx(chance) for successor, chance in enumerate(dense) if chance}


def mean_return(env, policy, state_of, episodes):
    env.reset(seed=0)
    returns = np.zeros(episodes)
    for episode in range(episodes):
        observation, info = env.reset()
        for stage in range(len(policy)):
            action = int(policy[stage, state_of(observation, info)].argmax())
            observation, reward, terminated, truncated, info = env.step(action)
            returns[episode] += reward
            if terminated or truncated:
                break
    return pytest.approx(returns.mean(), abs=3.5 * returns.std() / episodes**0.5 + 1e-9)


def test_five_rooms_is_the_papers():
    mdp = make_world("five-rooms")
    assert (mdp.states, mdp.actions, mdp.horizon) == (129, 4, 30)
    assert mdp.optimal_value == pytest.approx(15.128077, abs=5e-7)


def test_grid_moves_by_hand():
    mdp = make_world("open-grid", size=3, slip=0.3)
    assert row(mdp, 0, 0) == {0: 1}
    assert row(mdp, 0, 1) == {1: 0.7, 3: 0.3}
    assert row(mdp, 4, 2) == {7: 0.7, 1: 0.1, 3: 0.1, 5: 0.1}
    assert row(mdp, 8, 0) == {8: 1}


def test_river_swim_by_hand():
    mdp = make_world("RiverSwim")
    assert [row(mdp, 0, 1), row(mdp, 2, 1), row(mdp, 5, 1), row(mdp, 2, 0)] == [
        {0: 0.4, 1: 0.6},
        {1: 0.05, 2: 0.6, 3: 0.35},
        {4: 0.4, 5: 0.6},
        {1: 1},
    ]
    assert make_world("river-swim", horizon=3).optimal_value == pytest.approx(0.015)


@pytest.mark.parametrize(("depth", "actions", "horizon"), [(1, 2, 3), (3, 2, 9), (3, 4, 14), (2, 3, 30)])
@pytest.mark.parametrize("world_seed", range(4))
def test_the_lower_bound_mdp_has_its_closed_form(depth, actions, horizon, world_seed):
    mdp = make_world(
        "lower-bound", depth=depth, actions=actions, horizon=horizon, gap=0.2, world_seed=world_seed
    )
    assert mdp.states == 3 + sum(actions**level for level in range(depth))
    assert mdp.optimal_value == pytest.approx((horizon - horizon // 3 - depth) * 0.7)


def test_dithering_finds_the_chains_end_once_in_two_to_the_s_minus_one():
    mdp = make_world("chain-8")
    assert (mdp.optimal_value, mdp.value(np.full((8, 8, 2), 0.5))) == (1, 2**-7)
    assert (mdp.successors != make_world("chain-8", world_seed=1).successors).any()


@pytest.mark.parametrize(("stochastic", "value"), [(False, 0.99), (True, 0.8**4 - 0.01)])
def test_deep_sea_is_the_game_that_the_deep_agents_play(stochastic, value):
    mdp = make_world("deep-sea-5", stochastic=stochastic)
    always_right = np.eye(2)[DeepSea(5).rules.right_action]
    assert mdp.value(always_right) == pytest.approx(value)
    policy = greedy(mdp.optimal_q())
    assert mdp.optimal_value == mean_return(DeepSea(5, stochastic), policy, lambda o, _: o.argmax() % 5, 1000)


@pytest.mark.parametrize("world", WORLDS)
def test_each_world_is_a_registered_env_that_plays_its_mdp(world):
    env = gymnasium.make(ENV_IDS[world])
    check_env(env.unwrapped, skip_render_check=True)
    mdp = env.unwrapped.mdp
    assert mdp.optimal_value == mean_return(env, greedy(mdp.optimal_q()), lambda _, info: info["state"], 150)


@pytest.mark.parametrize(("stationary", "ending"), [(True, (False, True)), (False, (True, False))])
def test_an_env_shows_the_stage_only_where_it_matters(stationary, ending):
    env = TabularEnv("random", horizon=2, stationary=stationary)
    env.reset(seed=0)
    assert env.step(0)[2:4] == (False, False)
    observation, _, *flags, info = env.step(0)
    assert (observation, tuple(flags)) == (info["state"] + (0 if stationary else 40), ending)


@pytest.mark.parametrize("name", ["FrozenLake", "CliffWalkingSlippery", "Taxi"])
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_toy_text_values_are_what_gymnasium_pays(name):
    mdp = make_world(name, horizon=40)
    assert mdp.optimal_value == mean_return(
        gymnasium.make(name), greedy(mdp.optimal_q()), lambda o, _: o, 400
    )


def test_the_absorbing_state_pays_zero_and_is_rescaled_with_the_rest():
    mdp = make_world("CliffWalking-v1", horizon=20)
    assert mdp.optimal_value == -13
    assert row(mdp, 48, 0) == {48: 1}
    assert mdp.to_unit(mdp.mean_rewards)[0, [48, 0, 36], 1] == pytest.approx([1, 0.99, 0])
    assert make_world("FrozenLake-v1", env={"is_slippery": False}).optimal_value == 1


def test_an_npz_file_with_terminal_states(tmp_path):
    path = tmp_path / "world.npz"
    moves = [[[1, 0], [0, 1]], [[0, 0], [0, 0]]]
    np.savez(path, transitions=moves, rewards=[[-1, -3], [9, 9]], horizon=2, terminal=[False, True])
    assert make_world(path).optimal_value == -2
    assert make_world(path, horizon=10).optimal_value == -3


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_loading_runs_no_code(tmp_path):
    np.savez(tmp_path / "world.npz", transitions=np.array([Trap(tmp_path / "ran")]), rewards=[[0]])
    with pytest.raises(InputError, match="not a valid"):
        make_world(tmp_path / "world.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"transitions": [[[0.9]]], "rewards": [[0]], "horizon": 1},
            r"world.npz: .*\(0, 0, 0\).* to 0.9",
        ),
        ({"transitions": [[[1]]]}, "'rewards' is missing"),
        ({"transitions": [[[1]]], "reward": [[0]]}, "Did you mean 'rewards'"),
        ({"transitions": [[[1]]], "rewards": [[0]], "terminal": [0]}, "1 booleans"),
    ],
)
def test_bad_npz_files_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "world.npz", **arrays)
    with pytest.raises(InputError, match=message):
        make_world(tmp_path / "world.npz")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("five-room", {}, "Did you mean 'five-rooms'"),
        ("missing.npz", {}, "No such file"),
        ("CartPole-v1", {}, "not tabular"),
        ("FrozenLake-v0", {}, "FrozenLake-v1"),
        ("Taxi", {"env": {"fickle_passenger": True}}, "fickle"),
        ("chain-5", {"size": 6}, "already gives the size"),
        ("lower-bound", {"horizon": 8}, "at least 3 × depth"),
        ("lower-bound", {"depth": 64, "actions": 10**9, "horizon": 192}, "of free memory"),
        ("open-grid", {"size": 10**6}, "of free memory"),
        ("random", {"states": 10**9, "actions": 1000}, "of free memory"),
    ],
)
def test_bad_worlds_are_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        make_world(name, **settings)
