import copy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from torch import tensor

from bayes_ucbdqn.deep import AGENTS
from bayes_ucbdqn.deep.actor import Actor
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.networks.torsos import find_torso
from bayes_ucbdqn.deep.optimizers import Adam, RMSProp
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.envs.observations import describe
from tests.support.envs import Cue, Scripted
from tests.support.learners import learner_for, one_transition
from tests.support.runs import trainer_for

ONLINE = [[1.0, 0], [2, 9], [3, 1]]  # (heads, actions); the medians are 2 and 1
TARGET = [[10.0, 40], [30, 50], [20, 0]]  # the medians are 20 and 40


def make_constant(network, q):
    with torch.no_grad():
        network.trained.heads.output.weight.zero_()
        network.trained.heads.output.bias.copy_(torch.as_tensor(q).flatten())


def small_network(masked=False, **overrides):
    settings = AgentSettings(**{"heads": 3, "kappa": 0.5, "hidden_units": 4} | overrides)
    spec = describe(spaces.Box(0, 255, (1,), np.uint8), spaces.Discrete(2))
    spec = spec.model_copy(update={"masked": masked})
    return QNetwork(spec, 1, settings, find_torso(settings)), settings


@pytest.mark.parametrize(
    ("agent", "double", "expected"),
    [
        ("bayes-ucbdqn", True, [11]),  # shared: 1 + U_target(argmax U_online) / 2
        ("bayes-ucbdqn", False, [21]),  # the quantile comes first, then the maximum
        ("bootstrap-dqn", True, [6, 26, 11]),
        ("ucb-ensemble", True, [6, 26, 11]),
        ("rlsvi-dqn", True, [7, 28, 14]),
        ("dqn", False, [21, 26, 11]),
    ],
)
def test_targets_worked_by_hand(agent, double, expected):
    network, settings = small_network(double=double)
    learner = learner_for(network, AGENTS[agent], settings)
    make_constant(learner.online, ONLINE)
    make_constant(learner.target, TARGET)
    assert learner.targets(one_transition([0], fields={"reward_noise": tensor([[1.0, 2, 3]])})).tolist() == [
        expected
    ]


@pytest.mark.parametrize(("double", "legal", "expected"), [(True, 1, 21), (False, 0, 11)])
def test_a_target_takes_its_maximum_over_the_legal_actions(double, legal, expected):
    network, settings = small_network(masked=True, double=double)
    learner = learner_for(network, AGENTS["bayes-ucbdqn"], settings)
    make_constant(learner.online, ONLINE)
    make_constant(learner.target, TARGET)
    assert learner.targets(one_transition([0, legal, 1 - legal])).tolist() == [[expected]]
    assert learner.targets(one_transition([0, 1, 1])).isfinite().all()  # a cut episode may end without a move


def test_each_heads_target_carries_its_own_noise_in_units_of_the_largest_reward():
    env = partial(Scripted, lengths=(1,), rewards=(-50,))
    trainer = trainer_for(env, agent="rlsvi-dqn", noise_std=2, replay_steps=999)
    for _ in range(100):
        trainer.step()
    targets = trainer.learner.targets(trainer.replay.gather(trainer.replay.slots()))
    assert targets.std(dim=1).mean() == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize(("length", "limit", "expected"), [(-1, 9, 10), (9, 1, 10), (1, 9, 1), (1, 1, 1)])
def test_only_termination_ends_the_bootstrap(length, limit, expected):
    trainer = trainer_for(lambda: TimeLimit(Scripted([length]), limit), agent="dqn", discount=0.9, n_step=1)
    trainer.step()
    make_constant(trainer.learner.target, [10.0] * 3)
    targets = trainer.learner.targets(trainer.replay.gather(trainer.replay.slots()))
    assert targets.flatten().tolist() == pytest.approx([expected] * 2)


def test_a_full_batch_fit_is_the_weighted_mean_of_real_and_pseudo_targets():
    trainer = trainer_for(
        partial(Cue, spaces.Discrete(2), int),
        mlp_units=[],
        hidden_units=0,
        loss="squared",
        learning_rate=0.02,
        learning_starts_frames=10**6,
        pseudo_targets="uniform",
        pseudo_probability=0.4,
        pseudo_weight=1,
        pseudo_value=3,
        pseudo_scale="fixed",
    )
    for _ in range(40):
        trainer.step()
    batch = trainer.replay.gather(trainer.replay.slots())
    for _ in range(900):
        q = trainer.learner.update(batch)[1].taken.detach()
    pairs = 2 * batch.states.view(torch.int32).flatten() + batch.actions.flatten()
    for pair in range(4):
        z, y = batch.weights[pairs == pair], batch.rewards[pairs == pair]
        assert len(y.unique()) == 2
        torch.testing.assert_close(q[pairs == pair][0], (z * y).sum(0) / z.sum(0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("layout", ["linear", "separate"])
def test_heads_match_a_loop_and_the_shared_gradient_is_divided_by_their_number(layout):
    network, _ = small_network(head_layout=layout)
    inputs, pull = [torch.rand(5, 1)], torch.randn(5, 3, 2)
    plain = copy.deepcopy(network.trained)
    (network(inputs) * pull).sum().backward()

    layer = plain.heads.hidden[0]
    hidden = torch.relu(plain.torsos[0](inputs[0]) @ layer.weight.T + layer.bias)
    if layout == "linear":
        output = plain.heads.output
        heads = [hidden @ w.T + b for w, b in zip(output.weight.split(2), output.bias.split(2), strict=True)]
    else:
        parts = zip(hidden.split(4, dim=1), plain.heads.weight, plain.heads.bias, strict=True)
        heads = [own @ w + b for own, w, b in parts]
    torch.testing.assert_close(network(inputs), torch.stack(heads, dim=1))
    (torch.stack(heads, dim=1) * pull).sum().backward()
    for (name, ours), theirs in zip(network.trained.named_parameters(), plain.parameters(), strict=True):
        shared = name.startswith("torsos") or (layout == "linear" and "hidden" in name)
        torch.testing.assert_close(ours.grad, theirs.grad / (3 if shared else 1))


@pytest.mark.parametrize("overrides", [{"head_layout": "separate"}, {"hidden_units": 0}])
def test_an_extra_loss_reaches_the_torso_at_full_strength(overrides):
    network, _ = small_network(**overrides)
    inputs, bias = [torch.rand(5, 1)], network.trained.torsos[0][1].bias
    features = network.predict(inputs, torch.zeros(5, 1, dtype=torch.long)).features
    (ours,), (plain,) = (
        torch.autograd.grad(x.sum(), bias) for x in (features, network.trained.features(inputs))
    )
    assert torch.equal(ours, plain) and plain.any()


def test_a_prior_network_is_frozen_and_counts_in_prediction_and_target():
    trainer = trainer_for("CartPole-v1", prior_scale=3, normalize_rewards=False)
    before = copy.deepcopy(trainer.network)
    for _ in range(50):
        trainer.step()
    inputs = [torch.randn(4, 4)]
    assert not torch.equal(trainer.network.trained(inputs), before.trained(inputs))
    for network in (trainer.learner.online, trainer.learner.target):
        torch.testing.assert_close(network(inputs) - network.trained(inputs), 3 * before.prior(inputs))


def test_a_leak_is_the_slope_of_the_mlp_below_zero():
    torso = find_torso(AgentSettings(mlp_units=(1,), mlp_leak=0.25))((1,))
    torso.load_state_dict({"1.weight": tensor([[1.0]]), "1.bias": tensor([0.0])})
    assert torso(tensor([[-2.0], [3.0]])).flatten().tolist() == [-0.5, 3]


def test_the_target_network_gets_the_weights_and_a_torsos_statistics():
    def torso(shape):
        return torch.nn.BatchNorm1d(shape[0])

    trainer = trainer_for("CartPole-v1", torso=torso, target_period_frames=4)
    for _ in range(30):
        trainer.step()
    copied = trainer.learner.target.state_dict()
    torch.testing.assert_close(copied, trainer.network.state_dict(), atol=0, rtol=0)
    assert copied["trained.torsos.0.running_mean"].any()


def test_the_target_network_gets_a_torsos_extra_state():
    class Shifted(torch.nn.Identity):
        shift = tensor(0)

        def get_extra_state(self):
            return self.shift

        def set_extra_state(self, state):
            self.shift = state

    settings = AgentSettings()
    network = QNetwork(describe(spaces.Discrete(2), spaces.Discrete(2)), 1, settings, Shifted)
    learner = learner_for(network, AGENTS["dqn"], settings)
    network.trained.torsos[0].shift = tensor(3)
    learner.copy_to_target()
    assert learner.target.trained.torsos[0].shift == 3


def test_adam_is_pytorchs_adam():
    ours = torch.randn(3, 4, 2, 2).contiguous(memory_format=torch.channels_last)
    theirs = ours.clone().requires_grad_()
    optimizer = Adam([ours], AgentSettings(learning_rate=0.1, optimizer_epsilon=0.01))
    reference = torch.optim.Adam([theirs], lr=0.1, eps=0.01, foreach=False)
    for _ in range(5):
        theirs.grad = torch.randn_like(ours)
        optimizer.step([theirs.grad])
        reference.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_the_means_of_a_dead_unit_vanish_without_becoming_subnormal():
    trainer = trainer_for("CartPole-v1", update_period_frames=1)
    with torch.no_grad():
        trainer.network.trained.torsos[0][1].bias[0] = -1e6
    means = trainer.learner.optimizer.state["mean"][1]
    means[0], seen = 1e-25, []
    while trainer.updates < 400:
        trainer.step()
        seen.append(means[0].item())
    assert min(filter(None, seen)) > torch.finfo(torch.float32).tiny
    assert means[0] == 0
    assert means.any()


def test_the_learning_rate_decays_with_the_frames():
    trainer = trainer_for(
        Scripted,
        learning_rate=1,
        learning_rate_end_factor=0.5,
        learning_rate_decay_frames=8,
        learning_starts_frames=0,
        update_period_frames=1,
    )
    rates = [(trainer.step(), trainer.learner.optimizer.rate.item())[1] for _ in range(5)]
    assert rates[1:] == [0.75, 0.625, 0.5, 0.5]


def test_rmsprop_is_centred_with_epsilon_inside_the_root():
    weight = tensor([1.0])
    RMSProp([weight], AgentSettings(learning_rate=0.1, optimizer_epsilon=0.06)).step([tensor([2.0])])
    assert weight.item() == pytest.approx(1 - 0.1 * 2 / (0.2 - 0.1**2 + 0.06) ** 0.5)


@pytest.mark.parametrize("envs", [1, 3, 4])
def test_periods_do_not_depend_on_the_number_of_envs(envs):
    periods = {"learning_starts_frames": 50, "update_period_frames": 5, "target_period_frames": 7}
    trainer = trainer_for(Scripted, cpu_graphs=False, num_envs=envs, **periods)
    calls, update, update_target = [], trainer.learner.update, trainer.learner.update_target
    trainer.learner.update = lambda batch: calls.append("u") or update(batch)
    trainer.learner.update_target = lambda: calls.append("c") or update_target()
    while trainer.frames < 120:
        trainer.step()
    assert "".join(calls) == "uucucuucucuc" * 2


def test_each_env_keeps_one_head_for_an_episode():
    network, settings = small_network()
    make_constant(network, ONLINE)
    actor = Actor(network, AGENTS["bootstrap-dqn"].act, settings, np.random.default_rng(0), envs=60)
    stacks = np.zeros((60, 1, 1), np.uint8)
    first = actor.act(stacks, 0)
    assert first.tolist() == (actor.heads == 1).tolist() == actor.act(stacks, 0).tolist()
    actor.begin_episodes(np.arange(60) < 30)
    changed = actor.act(stacks, 0) != first
    assert changed[:30].any()
    assert not changed[30:].any()


def test_epsilon_is_the_share_of_uniform_actions():
    network, settings = small_network()
    make_constant(network, ONLINE)
    actor = Actor(network, AGENTS["bayes-ucbdqn"].act, settings, np.random.default_rng(0), envs=4000)
    assert actor.act(np.zeros((4000, 1, 1), np.uint8), 0.5).mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("agent", ["bayes-ucbdqn", "bootstrap-dqn", "ucb-ensemble"])
@pytest.mark.parametrize("view", ["act", "evaluate"])
@pytest.mark.parametrize("epsilon", [0, 1])
def test_no_illegal_action_is_chosen(agent, view, epsilon):
    network, settings = small_network(masked=True)
    actor = Actor(network, getattr(AGENTS[agent], view), settings, np.random.default_rng(0), envs=40)
    stacks = np.array([[[0, 1, 0]], [[0, 0, 1]]] * 20, np.uint8)
    assert actor.act(stacks, epsilon).tolist() == [1, 0] * 20
