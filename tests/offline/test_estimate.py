"""`estimate_value` on datasets whose answers are known, with the shipped defaults."""

import json

import numpy as np
import pytest
import torch

import bayes_ucbdqn
from bayes_ucbdqn import InputError, estimate_value
from bayes_ucbdqn.offline.dataset import Steps
from bayes_ucbdqn.offline.estimate import _filled, _open
from bayes_ucbdqn.offline.policies import policy_actions
from tests.support.envs import Corridor
from tests.support.logs import bandit, tiny_offline, walk
from tests.support.runs import rows, tiny_run


def always(action):
    return lambda observations: np.full(len(observations), action)


def ring(steps, rng):
    """Action 1 moves on around three states, and the last pays 1 plus noise. The logger plays at random."""
    actions = rng.integers(2, size=(steps // 50, 50))
    reached = actions.cumsum(axis=1) % 3
    states = (reached - actions) % 3
    columns = {"observations": states, "actions": actions, "next_observations": reached}
    columns |= {"rewards": (states == 2) + rng.normal(size=states.shape), "terminations": 0 * states}
    columns["truncations"] = 0 * states + (np.arange(50) == 49)
    return {name: each.ravel() for name, each in columns.items()}


def test_intervals_cover_the_policys_value_and_shrink_with_the_root_of_the_data():
    rng, truth = np.random.default_rng(0), 0.99**2 / (1 - 0.99**3)
    low, high = np.array([estimate_value(always(1), ring(500, rng)).interval for _ in range(50)]).T
    assert 0.8 <= np.mean((low < truth) & (truth < high)) <= 0.98
    large = estimate_value(always(1), ring(50_000, rng))
    assert np.mean(high - low) / np.ptp(large.interval) == pytest.approx(10, rel=0.15)
    assert large.covered


def test_a_mean_gets_its_usual_interval_in_any_unit_and_at_any_offset():
    rewards = np.random.default_rng(0).normal(size=2000)
    for unit, offset, level, z in (1, 0, 0.9, 1.645), (1e-6, 0, 0.5, 0.674), (1, -1e4, 0.99, 2.576):
        estimate = estimate_value(always(0), bandit([0] * 2000, unit * rewards + offset), level)
        expected = rewards.mean() + z * np.array([-1, 1]) * rewards.std() / 2000**0.5
        assert (np.array(estimate.interval) - offset) / unit == pytest.approx(expected, abs=2e-3)


def test_the_first_states_are_a_sample_too():
    states = np.arange(100) % 2
    data = bandit([0] * 100, 1.0 * states) | {"observations": states}
    assert estimate_value(always(0), data).interval == pytest.approx((0.417, 0.583), abs=0.002)


@pytest.fixture(scope="module")
def sine():
    """One decision at x in [-2, 2]. Action 1 pays sin x plus noise, and was tried only below 0."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 1000)
    actions = (x < 0) * rng.integers(2, size=1000)
    rewards = actions * np.sin(x) + 0.3 * rng.normal(size=1000)
    return bandit(actions, rewards) | {"observations": x[:, None], "next_observations": x[:, None]}


def test_members_agree_on_the_data_and_disagree_beyond_it(sine, capsys):
    before = torch.get_rng_state()
    estimate = estimate_value(lambda x: x[:, 0] < 0, sine)
    assert estimate.covered and not capsys.readouterr().err
    assert estimate.mean == pytest.approx((np.cos(2) - 1) / 4, abs=0.05)
    q = estimate.q_values([[-1.0], [2.0]])
    assert q.shape == (2, 10, 2)
    assert q[0].mean(axis=0) == pytest.approx([0, np.sin(-1)], abs=0.15)
    assert 0.01 < q[0, :, 1].std() < 0.1 and q[1, :, 1].std() > 0.3
    assert torch.equal(before, torch.get_rng_state())


def test_it_says_when_the_policy_leaves_the_data(sine, capsys):
    estimate = estimate_value(always(1), sine)
    assert not estimate.covered and 0.3 < estimate.uncovered < 0.55
    assert estimate.interval[0] < 0 < estimate.interval[1]
    assert "does not cover" in capsys.readouterr().err and "does not cover" in str(estimate)


def test_an_action_that_the_data_lacks_counts_by_its_discounted_chance():
    data = ring(500, np.random.default_rng(0))
    estimate = estimate_value(lambda states: np.where(states == 2, 5, 1), data, discount=0.5)
    assert estimate.uncovered == pytest.approx(0.25, abs=0.01)
    assert estimate.q_values([0]).shape == (1, 10, 6)


def test_endless_episodes_need_a_discount():
    with pytest.raises(InputError, match="a discount below 1"):
        estimate_value(always(1), ring(100, np.random.default_rng(0)), discount=1)


def test_shuffled_steps_get_a_warning_about_first_states(capsys):
    rng = np.random.default_rng(0)
    order = rng.permutation(500)
    estimate_value(always(1), {name: each[order] for name, each in ring(500, rng).items()})
    assert "keep their steps in order" in capsys.readouterr().err


def test_an_agent_acts_on_its_stacks_and_within_the_masks(tmp_path):
    data = walk() | {"action_masks": np.eye(2)[walk()["actions"]]}
    data["next_action_masks"] = np.roll(data["action_masks"], -1, axis=0)
    agent = tiny_offline(walk(), tmp_path, frame_stack=3)
    estimate = estimate_value(agent, data | {"terminations": np.arange(40) % 10 == 9}, discount=1.0)
    assert estimate.mean == pytest.approx(data["rewards"].sum() / 4, abs=0.2)  # it can only follow the data


def test_a_recurrent_agent_remembers_the_logged_episode(tmp_path):
    data = walk()
    agent = tiny_offline(data, tmp_path, recurrent=True, batch_size=64)
    torch.manual_seed(0)
    for weights in agent.network.parameters():  # so that the memory matters
        weights.data.normal_()
    trainer = _filled(_open(data, {}), agent.network.spec, {})[2]
    found = policy_actions(agent, trainer)[trainer.stored_steps()["states"][:, -1]]
    player, expected = agent.player(), []
    for row, observation in enumerate(data["observations"]):
        expected.append(
            player.act(observation, data["rewards"][row - 1]) if row % 10 else player.start(observation)
        )
        player.replace_action(data["actions"][row])
    assert found.tolist() == expected and len(set(expected)) == 2


def test_a_runs_replay_buffer_is_its_episodes_in_order(tmp_path):
    run = tiny_run(tmp_path, pseudo_targets="uniform", pseudo_probability=0.5, frames=300, replay_steps=300)
    dataset = _open(tmp_path, {})
    steps = Steps(*map(np.concatenate, zip(*dataset.read(run.network.spec), strict=True)))
    goes_on = ~(steps.terminated | steps.truncated)[:-1]
    assert np.array_equal(steps.next_observations[:-1][goes_on], steps.observations[1:][goes_on])
    assert np.abs(steps.observations[np.append(True, ~goes_on)].view(np.float32)).max() <= 0.05
    lengths = np.diff(np.flatnonzero(np.append(True, ~goes_on)), append=dataset.steps)
    whole = lengths[steps.terminated[lengths.cumsum() - 1]].tolist()
    assert whole and set(whole) <= {float(row["return"]) for row in rows(tmp_path / "episodes.csv")}


def test_the_command_takes_the_runs_own_data_and_discount(cli, tmp_path):
    np.savez(tmp_path / "data.npz", **bandit([0, 1] * 50, [3.0] * 100))
    tiny_offline(tmp_path / "data.npz", tmp_path / "run", discount=0.5)
    result = json.loads(cli("estimate", tmp_path / "run", "--level", 0.8, "--json").out)
    assert result.pop("interval") == pytest.approx([3, 3], abs=1e-3)
    assert result == {
        "mean": pytest.approx(3),
        "level": 0.8,
        "discount": 0.5,
        "uncovered": 0,
        "covered": True,
    }
    np.savez(tmp_path / "data.npz", **bandit([0, 1] * 50, [4.0] * 100))
    refusal = cli("estimate", tmp_path / "run")
    assert refusal.status == 2 and "it has changed" in refusal.err
    assert cli("estimate", tmp_path / "run", "--data", tmp_path / "data.npz").out.startswith(
        "Estimated return: 4.0000"
    )


def test_a_run_without_a_replay_buffer_is_no_data(tmp_path):
    tiny_run(tmp_path, Corridor, frames=20, keep_replay=False)
    with pytest.raises(InputError, match="kept no replay buffer"):
        estimate_value(bayes_ucbdqn.load(tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("policy", "others", "message"),
    [
        (always(0), {"level": 90}, "level lies between 0 and 1"),
        (always(0), {"discount": 1.5}, "discount"),
        (always(0), {"heads": 1}, "at least two heads"),
        (lambda observations: 0, {}, r"1 action\(s\) for a batch of"),
        (always(0.5), {}, r"the policy: actions\[0\] is 0.5"),
        (3, {}, "not a int"),
    ],
)
def test_bad_input_is_named(policy, others, message):
    with pytest.raises(InputError, match=message):
        estimate_value(policy, walk(), **others)


def test_several_threads_give_the_same_estimate():
    data = ring(500, np.random.default_rng(0))
    data |= {name: np.eye(3, dtype=np.float32)[data[name]] for name in ("observations", "next_observations")}
    one, two = (estimate_value(always(1), data, updates=20, threads=threads).mean for threads in (1, 2))
    assert two == pytest.approx(one, rel=0.01)
