"""With no setting but its length, an agent learns the right answer, in whatever unit the env speaks."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_ucbdqn
from bayes_ucbdqn.deep import AGENTS
from bayes_ucbdqn.deep.scales import RewardScales
from tests.support.envs import Corridor, Cue
from tests.support.logs import walk
from tests.support.runs import trainer_for

OFFLINE = ("bayes-lcbdqn", "cql", "bc")
ONLINE = [name for name in AGENTS if name not in OFFLINE]


def train(env, out, frames, **others):
    return bayes_ucbdqn.train(env, out=out, frames=frames, progress=False, eval_period_frames=0, **others)


class Lottery(gymnasium.Env):
    """One action pays `sure`. The other pays `prize` one time in ten."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, sure, prize):
        self.sure, self.prize = sure, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = self.prize * (self.np_random.random() < 0.1) if action else self.sure
        return np.ones(1, np.float32), reward, True, False, {}


@pytest.mark.parametrize(
    ("sure", "prize", "others"),
    [
        (0.15, 1, {}),
        (500, 10_000, {"preset": "minigrid"}),
        (-500, -10_000, {"agent": "rainbow"}),
    ],
)
def test_a_rare_prize_counts_by_its_mean(tmp_path, sure, prize, others):
    agent = train(Lottery, tmp_path, 12_000, env_kwargs={"sure": sure, "prize": prize}, **others)
    assert agent.q_values([1]).mean(axis=0) == pytest.approx([sure, prize / 10], abs=0.03 * abs(prize))
    assert agent.act([1]) == int(prize / 10 > sure)


@pytest.mark.parametrize("agent", ["double-dqn", "cql"])
def test_offline_a_rare_large_loss_counts_by_its_mean(tmp_path, agent):
    states, actions = np.zeros(400, int), np.arange(400) % 2
    rewards = actions * np.where(np.arange(400) % 20 == 1, -1_000.0, 50.0)
    data = {"observations": states, "next_observations": states, "terminations": np.ones(400)}
    data |= {"actions": actions, "rewards": rewards}
    assert bayes_ucbdqn.train_offline(data, agent, updates=500, out=tmp_path, progress=False).act(0) == 0


def q_values_in(unit, env, folder, **others):
    """After a short run, and in the first unit again. A power of two changes no bit."""
    agent = train(
        lambda: TransformReward(env(), lambda reward: reward * unit), folder / str(unit), 640, **others
    )
    return agent.q_values(env().reset(seed=0)[0]) / unit


@pytest.mark.parametrize(
    "others",
    [
        *({"agent": name} for name in ONLINE),
        {"pseudo_targets": "novel", "prior_scale": 1, "loss": "huber", "self_imitation": True},
    ],
    ids=str,
)
def test_no_agent_depends_on_the_rewards_unit(tmp_path, others):
    def env():
        return gymnasium.make("CartPole-v1")

    small, large = (q_values_in(unit, env, tmp_path, **others) for unit in (2.0**-14, 2.0**14))
    np.testing.assert_array_equal(small, large)
    assert 1 < small.mean() < 100


@settings(max_examples=5, deadline=None, derandomize=True)
@given(
    exponent=st.integers(-30, 30).filter(bool),
    seed=st.integers(0, 9),
    prior=st.sampled_from(["rare", "novel"]),
)
def test_nor_does_it_when_the_first_reward_comes_after_learning_has_begun(
    tmp_path_factory, exponent, seed, prior
):
    folder, others = tmp_path_factory.mktemp("units"), {"seed": seed, "learning_starts_frames": 0}
    scaled, plain = (
        q_values_in(unit, Corridor, folder, pseudo_targets=prior, **others) for unit in (2.0**exponent, 1)
    )
    np.testing.assert_array_equal(scaled, plain)


@pytest.mark.parametrize("agent", [*OFFLINE, "double-dqn"])
def test_no_offline_agent_depends_on_the_rewards_unit(tmp_path, agent):
    def q_values(unit):
        data = walk()
        data["rewards"] = data["rewards"] * unit
        trained = bayes_ucbdqn.train_offline(
            data, agent, updates=30, out=tmp_path / str(unit), progress=False
        )
        return trained.q_values(data["observations"][0]) / (1 if agent == "bc" else unit)

    np.testing.assert_array_equal(q_values(2.0**-14), q_values(2.0**14))


def test_the_scales_worked_by_hand_and_in_pieces_of_any_length():
    rewards, discounts = np.array([[2.0], [-8], [1], [3], [1]]), np.array([[0.5], [0.5], [0], [0.5], [0.5]])
    for length in 1, 2, 5:
        scales = RewardScales(envs=1)
        for start in range(0, 5, length):
            scales.observe(rewards[start : start + length], discounts[start : start + length])
        sums = np.array([2, -7, -2.5, 3, 2.5])
        assert (scales.reward, scales.value) == pytest.approx((8, np.sqrt(np.mean(sums**2))))


@pytest.mark.parametrize("others", [{}, {"head_layout": "separate", "dueling": True, "prior_scale": 1}])
def test_a_new_scale_leaves_the_values_as_they_are(others):
    network, inputs = trainer_for("CartPole-v1", **others).network, [torch.randn(3, 4)]
    before = network(inputs)
    network.set_scales(reward=50, value=700, q_factor=1)
    torch.testing.assert_close(network(inputs), before)


def planes(shape, dtype, bright):
    """Noise, and one entry that shows the right action."""
    rng = np.random.default_rng(0)

    def show(cue):
        values = rng.random(shape) < 0.1
        values.flat[values.size // 2] = cue
        return (values * bright).astype(dtype)

    return lambda: Cue(spaces.Box(0, np.iinfo(dtype).max, shape, dtype), show)


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        (planes((5, 5, 4), np.uint8, 1), "classic"),
        (planes((5, 5, 4), np.uint16, 60_000), "classic"),
        (planes((100,), np.uint8, 1), "minigrid"),
    ],
)
def test_inputs_are_learnt_whatever_part_of_their_space_they_use(tmp_path, env, preset):
    agent = train(env, tmp_path, 2_000, preset=preset)
    assert bayes_ucbdqn.evaluate(agent, episodes=40).mean_return > 0.95


def test_a_warm_start_keeps_its_values_and_adapts_to_another_unit(tmp_path):
    def env(unit):
        space = spaces.Box(-np.inf, np.inf, (2,))
        return lambda: TransformObservation(
            Cue(space, lambda cue: np.float32([cue, -cue])), lambda x: (x + 5) * unit, space
        )

    train(env(1e4), tmp_path / "first", 1_000)
    for unit in 1e4, 1e-3:
        tuned = train(
            env(unit), tmp_path / str(unit), 160, init_from=tmp_path / "first", learning_starts_frames=128
        )
        assert tuned.q_values(np.float32([6, 4]) * unit).mean(axis=0) == pytest.approx([0, 1], abs=0.3)


class Jackpot(Lottery):
    """The prize needs the second action three times in a row, and no other step pays more than 1."""

    observation_space = spaces.Box(0, 3, (1,))

    def __init__(self):
        super().__init__(sure=1, prize=100)

    def reset(self, *, seed=None, options=None):
        self.streak = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.streak += action
        reward = self.prize * (self.streak == 3) if action else self.sure
        return np.float32([self.streak]), reward, not action or self.streak == 3, False, {}


@pytest.mark.parametrize("head_layout", ["linear", "offset"])
def test_a_warm_start_keeps_its_values_though_its_warm_up_misses_the_prize(tmp_path, head_layout):
    first = train(Jackpot, tmp_path / "first", 2_000, head_layout=head_layout, normalize_observations=False)
    short = {"num_envs": 1, "learning_starts_frames": 1, "update_period_frames": 1, "learning_rate": 1e-9}
    again = train(Jackpot, tmp_path / "again", 2, init_from=tmp_path / "first", **short)
    assert first.q_values([2]).mean(axis=0)[1] == pytest.approx(100, abs=10)
    assert again.q_values([2]) == pytest.approx(first.q_values([2]), abs=3)


@pytest.mark.parametrize("agent", ["bootstrap-dqn", "rlsvi-dqn"])
def test_heads_that_take_turns_start_with_different_policies(tmp_path, agent):
    fresh = train("CartPole-v1", tmp_path, 16, agent=agent, learning_rate=1e-9, final_eval_episodes=1)
    states = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    assert np.mean([len(set(fresh.q_values(each).argmax(axis=1))) > 1 for each in states]) > 0.8
