import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from bayes_ucbdqn import InputError, make_env
from bayes_ucbdqn.envs.deep_sea import DeepSea, Sea, Tally, find_sea


def dive(env, moves):
    """Plays moves such as "RRL". Returns the columns acted from, the rewards, and whether it was bad."""
    observation, _ = env.reset()
    columns, rewards = [], []
    for depth, move in enumerate(moves):
        ((row, column),) = np.argwhere(observation)
        assert row == depth
        right = env.rules.right_action[row, column]
        observation, reward, terminated, truncated, info = env.step(right if move == "R" else 1 - right)
        assert (terminated, truncated) == (depth == env.rules.size - 1, False)
        columns.append(column)
        rewards.append(reward)
    assert not observation.any()
    return columns, rewards, not info["is_success"]


@pytest.mark.parametrize(
    ("moves", "columns", "rewards", "bad"),
    [
        ("RRRR", [0, 1, 2, 3], [-0.0025, -0.0025, -0.0025, 0.9975], False),
        ("RRRL", [0, 1, 2, 3], [-0.0025, -0.0025, -0.0025, 0], True),
        ("LRRR", [0, 0, 1, 2], [0, -0.0025, -0.0025, -0.0025], True),
        ("RLLL", [0, 1, 0, 0], [-0.0025, 0, 0, 0], True),
    ],
)
def test_episodes_worked_by_hand(moves, columns, rewards, bad):
    env = DeepSea(4)
    dive(env, "LLLL")  # nothing of an earlier episode remains
    assert dive(env, moves) == (columns, pytest.approx(rewards), bad)


def test_the_mapping_is_fixed_by_its_own_seed():
    # The first uniforms of RandomState(42) are 0.37, 0.95, 0.73 and 0.60.
    assert DeepSea(2).rules.right_action.tolist() == [[0, 1], [1, 1]]
    assert (DeepSea(10).rules.right_action != DeepSea(10, mapping_seed=1).rules.right_action).any()


def test_stochastic_right_fails_once_in_n_and_only_the_bottom_corners_are_noisy():
    env = DeepSea(4, stochastic=True)
    env.reset(seed=0)
    columns, rewards, bad = map(np.array, zip(*(dive(env, "RRRR") for _ in range(2000)), strict=True))
    last = columns[:, -1]
    assert np.mean(last == 3) == pytest.approx(0.75**3, abs=0.03)
    assert not bad.any()
    assert (rewards[:, :-1] == -0.0025).all() and (rewards[(last == 1) | (last == 2), -1] == -0.0025).all()
    assert rewards[last == 3, -1].mean() == pytest.approx(1, abs=0.1)
    assert rewards[last == 3, -1].std() == pytest.approx(1, abs=0.1)
    assert np.std([dive(env, "LLLL")[1][-1] for _ in range(500)]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("stochastic", [False, True])
def test_it_is_a_valid_gymnasium_env(stochastic):
    check_env(DeepSea(5, stochastic), skip_render_check=True)


@pytest.mark.parametrize("size", [0, 1001])
def test_sizes_out_of_range_are_refused(size):
    with pytest.raises(InputError, match="between 1 and 1000"):
        DeepSea(size)


def test_it_imports_neither_torch_nor_numba():
    code = "import sys, bayes_ucbdqn.envs.deep_sea; sys.exit(bool({'torch', 'numba'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("stochastic", [False, True])
def test_names_and_ids_make_the_same_env(stochastic):
    env_id = f"bayes_ucbdqn/DeepSea{'Stochastic' * stochastic}-v0"
    sea = Sea(12, stochastic)
    assert find_sea(env_id, {"size": 12}) == find_sea(sea.name, {}) == sea
    assert find_sea(f"bayes_ucbdqn.envs.deep_sea:{env_id}", {"size": 12}) == sea
    for env in (gymnasium.make(env_id, size=12), make_env(sea.name)):
        assert (env.unwrapped.rules.size, env.unwrapped.rules.stochastic) == sea


def test_a_named_sea_observes_the_number_of_the_cell_that_the_grid_marks():
    envs = DeepSea(6, stochastic=True), make_env("deep-sea-stochastic-6")
    for seed in range(10):
        grid, number = (env.reset(seed=seed)[0] for env in envs)
        for action in np.random.default_rng(seed).integers(2, size=6):
            assert np.flatnonzero(grid).tolist() == [number]
            (grid, *outcome), (number, *same) = (env.step(action) for env in envs)
            assert outcome == same
        assert (grid.any(), number) == (False, 36)


@pytest.mark.parametrize(
    ("sea", "bad", "solved_at", "decided_at"),
    [
        (Sea(20, False), 90, 101, 101),  # 90 of 100 is not under 90%
        (Sea(20, False), 8999, 9999, 9999),
        (Sea(20, False), 9000, None, 9000),
        (Sea(10, False), 1010, 1123, 1123),
        (Sea(10, False), 1011, None, 1011),  # it would take until episode 2^10 + 100
        (Sea(20, True), 0, 100, 100),
        (Sea(20, True), 160, 201, 201),
    ],
)
def test_the_rule_for_solving(sea, bad, solved_at, decided_at):
    tally = Tally(sea)
    tally.extend([False] * bad + [True] * 10_000)
    assert (tally.solved_at, tally.episodes) == (solved_at, decided_at)
