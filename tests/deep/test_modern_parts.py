"""Dueling, HL-Gauss, shifts, the moving target, weight decay and normalisation, against worked numbers."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor
from torch.nn import functional

from bayes_ucbdqn.deep import AGENTS
from bayes_ucbdqn.deep.equations import dueling, gaussian_histogram
from bayes_ucbdqn.deep.networks.normalizer import Normalizer
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.networks.torsos import find_torso
from bayes_ucbdqn.deep.optimizers import OPTIMIZERS
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.deep.shifts import shifted
from bayes_ucbdqn.envs.observations import describe
from tests.support.learners import ALL_ON, learner_for, one_transition
from tests.support.runs import TINY_ATARI, assert_same_run, tiny_run


def learner_with(**overrides):
    settings = AgentSettings(**{"heads": 2, "hidden_units": 4, "replay_steps": 10} | overrides)
    spec = describe(spaces.Box(0, 255, (1,), np.uint8), spaces.Discrete(2))
    return learner_for(QNetwork(spec, 1, settings, find_torso(settings)), AGENTS["bayes-ucbdqn"], settings)


def test_dueling_adds_the_value_to_centred_advantages():
    assert dueling(tensor([[[10.0, 1, 2, 6]]])).tolist() == [[[8, 9, 13]]]


def test_a_gaussian_histogram_is_the_normal_mass_between_edges():
    histogram = gaussian_histogram(target=tensor([[0.0]]), edges=tensor([-1.0, 0, 1, 2]), sigma=1)
    assert histogram.flatten().tolist() == pytest.approx(
        np.array([0.3413, 0.3413, 0.1359]) / 0.8186, abs=2e-4
    )


def test_histogram_heads_give_their_means_and_a_weighted_cross_entropy():
    learner = learner_with(loss="hl-gauss", value_range=(0, 4), value_bins=2)
    output = learner.online.trained.heads.outputs.output
    with torch.no_grad():
        output.weight.zero_()
        output.bias.copy_(tensor([0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.2, 0.8]).log())
    # A target of 2 lies on the edge between the two bins, whose centres are 1 and 3.
    loss, (_, q, *_), _ = learner.update(
        one_transition([0], reward=2, discount=0, weights=tensor([[1.0, 3]]))
    )
    assert q.flatten().tolist() == pytest.approx([2, 2.6])
    assert loss.item() == pytest.approx(math.log(2) - 3 * math.log(0.2 * 0.8) / 2)


def test_the_share_of_targets_outside_a_range_of_the_users_is_logged():
    learner = learner_with(loss="hl-gauss", value_range=(0, 4))
    assert learner.update(one_transition([0], reward=500))[0].isfinite()
    assert learner.parts.metrics() == {"learn/clipped_targets": 1}


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_shift_is_a_crop_of_the_padded_image(channels_last):
    images, offsets = torch.rand(25, 3, 6, 7), torch.cartesian_prod(torch.arange(5), torch.arange(5))
    images = images.contiguous(memory_format=torch.channels_last) if channels_last else images
    padded = functional.pad(images, [2] * 4, mode="replicate")
    plain = torch.stack([each[:, y : y + 6, x : x + 7] for each, (y, x) in zip(padded, offsets, strict=True)])
    assert torch.equal(shifted(images, offsets, 2), plain)


def test_shifts_are_uniform_and_leave_torchs_generator_alone():
    *_, shifts = learner_with(random_shift=1, batch_size=90).parts
    images, before = torch.arange(9.0).view(1, 1, 3, 3).expand(90, -1, -1, -1), torch.get_rng_state()
    centres = torch.cat([shifts.augment([images])[0][:, 0, 1, 1] for _ in range(100)])
    assert centres.long().bincount().tolist() == pytest.approx([1000] * 9, rel=0.1)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_moving_target_goes_part_of_the_way():
    learner = learner_with(target_rate=0.25)
    with torch.no_grad():
        learner.online.trained.heads.output.bias.fill_(9)
        learner.target.trained.heads.output.bias.fill_(1)
    learner.update_target()
    assert learner.target.trained.heads.output.bias.tolist() == [3] * 4


@pytest.mark.parametrize("optimizer", OPTIMIZERS.values())
def test_weight_decay_shrinks_a_weight_that_has_no_gradient(optimizer):
    weight = tensor([2.0])
    optimizer([weight], AgentSettings(learning_rate=0.1, weight_decay=0.5)).step([tensor([0.0])])
    assert weight.item() == pytest.approx(1.9)


@pytest.mark.parametrize("layout", ["linear", "separate"])
def test_with_layer_norm_the_hidden_layers_scale_does_not_matter(layout):
    network, inputs = learner_with(layer_norm=True, head_layout=layout).online, [torch.rand(3, 1)]
    before = network(inputs)
    for weights in network.trained.heads.hidden[0].parameters():
        weights.data[:4] *= 7  # all of the shared layer, or the first head's own
    torch.testing.assert_close(network(inputs), before, atol=2e-3, rtol=0)


def test_the_normalizer_has_the_statistics_of_all_batches_and_spares_one_hot_codes():
    spec = describe(spaces.Tuple([spaces.Discrete(2), spaces.Box(-99, 99, (1,))]), spaces.Discrete(2))
    normalizer = Normalizer(spec, frame_stack=1)
    for values in ([1.0, 3], [5.0, 7], [9.0, 11]):
        normalizer.update(functional.pad(tensor(values).unsqueeze(1), (2, 0)))
    standard = normalizer(tensor([[1.0, 0, 6 + 2 * math.sqrt(70 / 6)], [0, 1, -99]]))
    assert standard.flatten().tolist() == pytest.approx([1, 0, 2, 0, 1, -10])


@pytest.mark.parametrize(
    ("env", "settings", "stop"),
    [
        ("pong", TINY_ATARI | ALL_ON | {"frames": 1200}, 600),
        ("CartPole-v1", ALL_ON | {"frames": 1300, "update_period_frames": 16}, 150),
        ("Taxi-v4", {"agent": "rnd-dqn"}, 150),
        ("Taxi-v4", {"agent": "count-dqn"}, 150),
    ],
)
def test_a_run_with_all_parts_on_resumes_bit_for_bit(tmp_path, env, settings, stop):
    settings = settings | {"eval_period_frames": stop}
    tiny_run(tmp_path / "whole", env, **settings)
    tiny_run(tmp_path / "resumed", env, **settings | {"frames": stop})
    tiny_run(tmp_path / "resumed", env, **{"frames": 400} | settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")
