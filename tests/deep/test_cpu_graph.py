"""A replayed update must be the eager one, bit for bit."""

import pytest
import torch
from torch import nn

from bayes_ucbdqn.deep import AGENTS, Agent, mean
from bayes_ucbdqn.deep.cpu_graph import CpuGraph
from bayes_ucbdqn.deep.graphs import eager
from bayes_ucbdqn.runs import student
from tests.support.learners import ALL_ON
from tests.support.runs import TINY_ATARI, trainer_for


def counted(function):
    def call(*inputs):
        call.count += 1
        return function(*inputs)

    call.count = 0
    return call


def trained(env, settings):
    trainer = trainer_for(env, **settings)
    while trainer.updates.count < 25:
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
        ("pong", TINY_ATARI | ALL_ON),
    ],
    ids=str,
)
def test_training_gives_the_same_bits_as_without_a_graph(env, settings, monkeypatch):
    settings = {"epsilon_start": 0.3} | settings
    replayed = trained(env, settings)
    monkeypatch.setattr(student, "CpuGraph", eager)
    torch.testing.assert_close(replayed, trained(env, settings), atol=0, rtol=0)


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
    assert function.count == 2


def test_a_large_function_stays_eager_so_that_its_memory_is_freed():
    graph = CpuGraph(function := counted(lambda value: (value.repeat(2**23).sum(),)))
    assert [graph(torch.tensor([float(number)]))[0].item() for number in (0, 1, 2)] == [0, 2**23, 2**24]
    assert function.count == 3


def test_a_read_on_the_host_is_refused_rather_than_frozen():
    with pytest.raises(RuntimeError, match="reads a tensor's value"):
        CpuGraph(lambda value: (value * value.item(),))(torch.ones(()))


def test_a_users_view_and_torso_are_called_in_every_update():
    view = counted(lambda q, settings: mean(q, settings) + 0 * q.max().item())
    trained("CartPole-v1", {"agent": Agent(act=mean, target=view)})
    torso, hook = nn.Identity(), counted(lambda *_: None)
    torso.register_forward_hook(hook)
    trained("CartPole-v1", {"torso": lambda shape: torso})
    assert min(view.count, hook.count) > 25
