"""Recurrent agents: the memory, the tapes that it learns from, and acting with a state."""

from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import bayes_ucbdqn
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.deep import AGENTS, Part
from bayes_ucbdqn.deep.networks.memory import linear_scan
from tests.support.runs import TINY, assert_same_run, store_step, trainer_for

RECURRENT = {"recurrent": True, "batch_size": 32}
COLLECTS = RECURRENT | {"learning_starts_frames": 10**9, "pseudo_targets": "none"}


class Clock(gymnasium.Env):
    """Shows its episode's number and its step, and pays the step. Episodes have random lengths and ends."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.now = np.array([self.np_random.integers(2**20), 0], np.float32)
        return self.now.copy(), {}

    def step(self, action):
        self.now[1] += 1
        terminated, truncated = self.np_random.random(2) < 0.04
        return self.now.copy(), self.now[1].item(), bool(terminated), bool(truncated), {}


class Recall(gymnasium.Env):
    """Shows a cue once, and after some steps pays for the action that names it."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=6, masked=False):
        self.delay, self.info = delay, {"action_mask": np.ones(2, np.int8)} if masked else {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = int(self.np_random.integers(2)), self.delay
        return self.cue, self.info

    def step(self, action):
        self.left -= 1
        ended = self.left < 0
        return 2 + (self.left == 0), float(ended and action == self.cue), ended, False, self.info


def test_the_scan_is_the_recurrence():
    torch.manual_seed(0)
    x, decays = torch.randn(2, 101, 3), torch.rand(2, 101) ** 0.05
    decays[:, [7, 32, 33, 90]] = 1e-26
    h, expected = torch.zeros(2, 3), []
    for t in range(101):
        expected.append(h := decays[:, t, None] * h + x[:, t])
    torch.testing.assert_close(linear_scan(x, decays.log()), torch.stack(expected, dim=1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("prior", ["none", "uniform"])
@pytest.mark.parametrize("seed", range(3))
def test_a_tape_follows_episodes_and_crosses_neither_their_ends_nor_the_rings_seam(seed, prior):
    settings = {"seed": seed, "num_envs": 3, "pseudo_targets": prior, "pseudo_probability": 0.1}
    trainer = trainer_for(Clock, **COLLECTS | settings)
    for _ in range(150):  # the ring wraps three times
        trainer.step()
        sampler = trainer.parts.sampler
        batch = sampler.revise(trainer.replay.gather(sampler(32)))
        tape, real = batch.tape, batch.pseudo[:, 0] == 0
        episodes, steps = tape.states.view(torch.float32)[:, -1].T
        assert torch.equal(tape.states[tape.rows], batch.states)
        goes_on = batch.discounts[:, 0] > 0
        assert torch.equal(tape.states[batch.next_tape.rows][goes_on], batch.next_states[goes_on])
        assert batch.tape.follows[tape.rows[real & goes_on] + 1].all()
        follows = tape.follows[1:] & (episodes[1:] > 0)  # the state after a termination is blank
        assert not tape.follows[0]
        assert (episodes.diff()[follows] == 0).all() and (steps.diff()[follows] == 1).all()
        assert torch.equal(tape.rewards[1:][follows], steps[1:][follows])
        # Each state has its history, as far as the replay buffer and a quarter of the tape hold it.
        starts = torch.arange(32).where(~tape.follows, 0).cummax(0).values[tape.rows]
        if trainer.replay.steps.written <= 120:
            assert (tape.rows - starts >= steps[tape.rows].clamp_max(8)).all()


def test_every_step_counts_the_same_in_short_and_long_episodes_and_so_does_a_pseudo_transition():
    settings = {"num_envs": 1, "n_step": 1, "batch_size": 128, "pseudo_targets": "uniform"}
    trainer = trainer_for(Clock, **COLLECTS | settings | {"pseudo_probability": 0.2})
    for length in 1, 2, 7, 70, 1:
        for step in range(length):
            store_step(trainer, 0, 0.0, terminated=step == length - 1)
    sampler, weights = trainer.parts.sampler, np.zeros(len(trainer.replay))
    for _ in range(1500):
        np.add.at(weights, sampler(128), sampler.weight.item())
    assert 90 < len(weights) < 120
    assert weights[:-1] / weights.mean() == pytest.approx(1, abs=0.25)


class Shaping(Part):
    def observe(self, step):
        step.rewards += 5


@pytest.mark.parametrize("others", [{}, {"prior_scale": 1, "clip_rewards": True, "head_layout": "offset"}])
def test_stepping_and_unrolling_agree_also_where_a_part_adds_to_the_rewards(others):
    agent = replace(AGENTS["bayes-ucbdqn"], extras=[Shaping])
    settings = {"agent": agent, "num_envs": 1, "batch_size": 256, "epsilon_start": 0.5} | others
    trainer = trainer_for(partial(Recall, 40), **COLLECTS | settings)
    stepped, greedy = [], trainer.actor.greedy

    def recording(*inputs):
        outputs = greedy(*inputs)
        stepped.append(outputs[0].clone())
        return outputs

    trainer.actor.greedy = recording
    for _ in range(110):
        trainer.step()
    slots = trainer.parts.sampler(256)
    tape, network = trainer.parts.sampler.tape, trainer.network
    unrolled = network(network.unpack(tape.states), tape)
    torch.testing.assert_close(unrolled, torch.cat(stepped)[slots], atol=1e-4, rtol=0)


def test_updates_wait_for_a_real_step():
    settings = {"pseudo_targets": "novel", "novel_max_share": 1, "learning_starts_frames": 0}
    trainer = trainer_for(Recall, **RECURRENT | settings | {"update_period_frames": 1})
    assert len(trainer.replay) > 0
    assert [(trainer.step(), trainer.updates)[1] for _ in range(2)] == [0, 4]


@pytest.fixture(scope="module")
def recalling(tmp_path_factory):
    out = tmp_path_factory.mktemp("recall") / "run"
    return bayes_ucbdqn.train(
        partial(Recall, masked=True), recurrent=True, frames=6000, out=out, progress=False
    )


def test_the_defaults_learn_to_remember(recalling):
    assert bayes_ucbdqn.evaluate(recalling, 50).mean_return == 1


def test_a_recurrent_agent_never_acts_without_its_memory(recalling):
    for call in recalling.act, recalling.q_values, lambda seen: recalling.act_batch([seen]):
        with pytest.raises(InputError, match=r"agent\.player\(\)"):
            call(0)
    with pytest.raises(InputError, match=r"player\.start"):
        recalling.player().act(2, 0.0, [1, 1])


def test_a_batch_plays_as_single_players_do_and_its_episodes_start_apart(recalling):
    seen, mask = np.array([[0, 2, 2, 1, 2], [1, 2, 0, 2, 3]]), [1, 1]
    batch, singles = recalling.player(), [recalling.player(), recalling.player()]
    for now in seen.T:
        actions = batch.act_batch(now, [0.5, -1], starts=now < 2, masks=[mask, mask])
        for env, (player, reward) in enumerate(zip(singles, [0.5, -1], strict=True)):
            action = player.start(now[env], mask) if now[env] < 2 else player.act(now[env], reward, mask)
            assert action == actions[env]
            np.testing.assert_allclose(player.q_values, batch.q_values[env], atol=1e-5)


def test_the_memory_sees_the_reward_and_the_action_that_was_really_taken(recalling):
    def values(action, reward):
        player = recalling.player()
        player.start(0, [1, 1])
        player.replace_action(action)
        player.act(2, reward, [1, 1])
        return player.q_values.tobytes()

    assert len({values(0, 0), values(0, 0), values(1, 0), values(0, 1)}) == 3


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_an_export_plays_whole_episodes_as_the_agent_does(recalling, tmp_path, cli, suffix):
    path = tmp_path / f"policy.{suffix}"
    assert cli("export", recalling.folder, "--out", path).out.endswith("action, q_values, next_state\n")
    if suffix == "onnx":
        session = onnxruntime.InferenceSession(path)
        names = "observation", "action_mask", "reward", "state"
        run = lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))  # noqa: E731
    else:
        module = torch.export.load(path).module()
        run = lambda *inputs: [each.numpy() for each in module(*map(torch.tensor, inputs))]  # noqa: E731
    agent = bayes_ucbdqn.load(recalling.folder)
    agent.network.autocast = False  # an export computes in float32
    env, player, mask = Recall(), agent.player(), np.ones((1, 2), np.int8)
    for seed in range(4):
        (seen, _), reward, ended = env.reset(seed=seed), 1.0, False
        state, expected = np.zeros((1, 129), np.float32), player.start(seen, mask[0])
        while not ended:
            action, q, state = run(np.array([seen]), mask, np.float32([reward]), state)
            np.testing.assert_allclose(q[0], player.q_values, atol=1e-4)
            assert action[0] == expected
            seen, reward, ended, _, _ = env.step(expected)
            expected = player.act(seen, reward, mask[0])
        assert reward == 1


@pytest.mark.parametrize("agent", ["bayes-ucbdqn", "bootstrap-dqn", "rnd-dqn"])
def test_a_recurrent_run_resumes_bit_for_bit(tmp_path, agent):
    def stop(event):
        if event.kind == "evaluation" and event.frames == 150:
            raise KeyboardInterrupt

    train = partial(bayes_ucbdqn.train, "CartPole-v1", agent, progress=False, **TINY | RECURRENT)
    train(out=tmp_path / "whole", cpu_graphs=False)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "halves", callback=stop)
    train(out=tmp_path / "halves")
    assert_same_run(tmp_path / "halves", tmp_path / "whole")
