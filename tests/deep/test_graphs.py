"""A replayed update must be the eager one, bit for bit."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

import bayes_ucbdqn
from bayes_ucbdqn.deep import AGENTS, Agent, learner, mean
from bayes_ucbdqn.deep.cpu_graph import CpuGraph
from bayes_ucbdqn.deep.equations import td_target
from bayes_ucbdqn.deep.graphs import CannotRecord, checked
from bayes_ucbdqn.deep.trainer import OnlineTrainer
from bayes_ucbdqn.runs import trainers
from tests.support.learners import ALL_ON, RECIPE
from tests.support.runs import TINY, TINY_ATARI, trainer_for


def counted(function):
    def call(*inputs, **named):
        call.count += 1
        return function(*inputs, **named)

    call.count = 0
    return call


def trained(env, settings):
    trainer = trainer_for(env, **settings)
    while trainer.updates < 25:
        trainer.step()
    return trainer.learner.state_dict(), trainer.envs.stacks, trainer.metrics()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        *(("CartPole-v1", {"agent": name}) for name in AGENTS),
        ("CartPole-v1", ALL_ON | {"head_layout": "separate", "optimizer": "rmsprop", "prior_scale": 1}),
        ("CartPole-v1", {"precision": "bfloat16", "mlp_leak": 0.1}),
        ("CartPole-v1", {"mlp_units": [1024], "hidden_units": 1024}),  # wide enough for a path of its own
        ("Taxi-v4", {"self_imitation": True}),  # discrete, with masks
        ("minigrid:MiniGrid-Empty-5x5-v0", {}),
        ("deep-sea-6", {}),
        ("pong", TINY_ATARI | {"torso": "nature", "screen_pooling": 1, "hidden_units": 512}),
        ("CartPole-v1", {"num_envs": 14, "priority_exponent": 0.5}),  # three updates in a graph, and odd ones
        ("CartPole-v1", RECIPE | {"num_envs": 12, "update_period_frames": 4}),
        ("pong", TINY_ATARI | ALL_ON),
        ("pong", TINY_ATARI | RECIPE | {"precision": "bfloat16"}),
        ("CartPole-v1", RECIPE),
        ("Taxi-v4", RECIPE),
    ],
    ids=str,
)
def test_training_gives_the_same_bits_as_without_a_graph(env, settings, capsys):
    settings = {"epsilon_start": 0.3} | settings
    replayed = trained(env, settings)
    assert "cannot be replayed" not in capsys.readouterr().err
    torch.testing.assert_close(replayed, trained(env, settings | {"cpu_graphs": False}), atol=0, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"recurrent": True}], ids=str)
def test_the_ways_of_a_gpu_give_the_same_run(settings, monkeypatch):
    settings = RECIPE | settings | {"frame_stack": 3, "epsilon_start": 0.3, "max_episode_frames": 12}
    usual, start = trained("CartPole-v1", settings), OnlineTrainer.start_episodes

    def reading_from_the_replay(trainer):
        trainer.actor.read_from(trainer.replay, trainer.writer.states)
        start(trainer)

    def with_the_replay_on_the_host(trainer):
        updater = trainer.updater
        updater.has_the_replay, updater._together = False, 1
        updater._graphs = {1: checked(updater.update_from_the_host, CpuGraph, pytest.fail)}
        start(trainer)

    for way in reading_from_the_replay, with_the_replay_on_the_host:
        monkeypatch.setattr(OnlineTrainer, "start_episodes", way)
        torch.testing.assert_close(trained("CartPole-v1", settings), usual, atol=0, rtol=0)


def test_a_constant_that_is_written_over_starts_afresh_in_each_replay():
    graph = CpuGraph(lambda values: (torch.zeros_like(values).add_(values) + torch.ones(2),))
    assert [graph(torch.full((2,), 3.0))[0].tolist() for _ in range(3)] == [[4, 4]] * 3


def test_a_function_that_a_graph_cannot_record_runs_plainly():
    def graph(function):
        def refuse(*inputs):
            raise CannotRecord("operation not permitted")

        return refuse

    warnings, function = [], counted(lambda value: (value + 1,))
    function.__qualname__ = "add"
    call = checked(function, graph, warnings.append)
    assert [call(torch.tensor(number))[0].item() for number in range(9)] == list(range(1, 10))
    assert (function.count, len(warnings)) == (9, 1) and "not permitted" in warnings[0]


def test_a_replay_runs_no_python_and_follows_its_inputs_and_state():
    total = torch.zeros(())

    def function(values):
        total.add_(values.sum())
        doubled = (values * 2).unsqueeze_(0)
        return doubled[:, 1:] + total, *values.max(dim=0)

    graph = CpuGraph(function := counted(function))
    for _ in range(3):
        graph(torch.tensor([1.0, 0.0]))
    shifted, largest, place = graph(torch.tensor([2.0, 5.0]))
    assert (shifted.tolist(), largest.item(), place.item()) == ([[20.0]], 5.0, 1)
    assert function.count == 1


def test_a_large_function_stays_eager_so_that_its_memory_is_freed(monkeypatch):
    monkeypatch.setattr("bayes_ucbdqn.deep.cpu_graph._MOST_BYTES", 2**24)
    graph = CpuGraph(function := counted(lambda value: (value.repeat(2**23).sum(),)))
    assert [graph(torch.tensor([float(number)]))[0].item() for number in (0, 1, 2)] == [0, 2**23, 2**24]
    assert function.count == 3


class Schedule:
    calls = 0

    def counting(self, value):
        self.calls += 1
        return (value * (2 if self.calls > 10 else 1),)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda value, step: value * value.item(), "reads a tensor's value"),
        (lambda value, step: value * value.tolist(), "constants change"),
        (lambda value, step: value * 0.9**step, "constants change"),
        (lambda value, step: value * torch.tensor(0.9**step), "constants change"),
        (lambda value, step: value * torch.from_numpy(np.array(step)), "constants change"),
        (lambda value, step: value[value > 9].sum(), "value"),
    ],
)
def test_code_that_cannot_be_replayed_runs_plainly_and_is_named(function, reason):
    warnings, step = [], 0
    graph = checked(lambda value: (function(value, step),), CpuGraph, warnings.append)
    for step in range(20):
        assert graph(value := torch.tensor(float(step)))[0] == function(value, step)
    assert len(warnings) == 1 and reason in warnings[0]


def test_a_python_counter_is_noticed_before_it_matters():
    schedule, warnings = Schedule(), []
    graph = checked(schedule.counting, CpuGraph, warnings.append, owners=[schedule])
    assert [graph(torch.ones(()))[0].item() for _ in range(12)] == [1] * 10 + [2] * 2
    assert "Schedule.calls" in warnings[0]


def test_a_late_change_is_noticed_at_the_next_check():
    warnings, step = [], 0
    graph = checked(lambda value: (value * (1 + (step > 20)),), CpuGraph, warnings.append)
    for step in range(1, 33):  # noqa: B007
        (result,) = graph(torch.ones(()))
    assert result == 2 and "Up to 16 calls may have missed that" in warnings[0]


def test_a_schedule_that_is_edited_into_the_update_takes_effect(monkeypatch):
    def run(**settings):
        updates, plain = itertools.count(), td_target
        monkeypatch.setattr(learner, "td_target", lambda **given: plain(**given) * 0.9 ** next(updates))
        return trained("CartPole-v1", settings)

    torch.testing.assert_close(run(), run(cpu_graphs=False), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "recorded once and replayed"),
        ({"cpu_graphs": False}, "plain Python (cpu_graphs = false)"),
        ({"agent": "tests.support.plugins:optimist"}, "your own code"),
    ],
)
def test_the_first_lines_say_how_updates_run(tmp_path, capsys, settings, words):
    bayes_ucbdqn.train("CartPole-v1", out=tmp_path, **TINY | settings | {"frames": 8})
    assert words in capsys.readouterr().err


def test_the_source_that_is_replayed_by_default_is_the_tested_one():
    checksum = trainers.source_checksum()
    assert checksum == trainers.REPLAYABLE_SOURCE, (
        f"if deep/ can be replayed, put {checksum} into runs/trainers.py"
    )


def test_an_edited_source_is_not_replayed_unless_asked(monkeypatch):
    def calls(**settings):
        monkeypatch.setattr(learner, "td_target", spy := counted(td_target))
        trained("CartPole-v1", settings)
        return spy.count

    monkeypatch.setattr(trainers, "source_checksum", lambda: "edited")
    assert calls(cpu_graphs=True) < 10 < 25 == calls()


def test_a_users_view_and_torso_are_called_in_every_update():
    view = counted(lambda q, settings: mean(q, settings) + 0 * q.max().item())
    trained("CartPole-v1", {"agent": Agent(act=mean, target=view)})
    torso, hook = nn.Identity(), counted(lambda *_: None)
    torso.register_forward_hook(hook)
    trained("CartPole-v1", {"torso": lambda shape: torso})
    assert min(view.count, hook.count) > 25
