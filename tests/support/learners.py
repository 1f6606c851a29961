"""A learner and its parts, without a run around them."""

import numpy as np
import torch

from bayes_ucbdqn.deep import Batch, Setup
from bayes_ucbdqn.deep.learning.learner import Learner
from bayes_ucbdqn.deep.parts.assembly import Parts, replay_shape
from bayes_ucbdqn.deep.replay.memory import Replay

ALL_ON = {
    "pseudo_targets": "rare",
    "priority_exponent": 0.5,
    "epsilon_hold_steps": 20,
    "novelty_decay_frames": 2000,
    "self_imitation": True,
    "dueling": True,
    "layer_norm": True,
    "loss": "hl-gauss",
    "random_shift": 2,
    "target_rate": 0.1,
    "weight_decay": 0.1,
    "normalize_observations": True,
}


def learner_for(network, agent, settings, frame_stack=1):
    """Returns the learner, its parts and an empty replay, all on the network's device."""
    shape = replay_shape(agent, settings, network.spec, envs=2, frame_stack=frame_stack)
    replay, rng = Replay(shape, network.device), np.random.default_rng(0)
    setup = Setup(settings=settings, network=network, replay=replay, envs=2, rng=rng, warn=print)
    parts = Parts(agent, setup, lambda role: rng)
    return Learner(network, agent, parts, settings), parts, replay


def one_record(state, reward=1.0, discount=0.5, **others):
    """A batch in which `state` (observation_bytes,) leads to itself."""
    stacks, one = torch.as_tensor(state, dtype=torch.uint8).view(1, 1, -1), torch.ones(1, 1)
    slots = torch.zeros(1, dtype=torch.long)
    batch = Batch(stacks, stacks, one.long(), one * reward, one * discount, one * 0, one, slots, {})
    return batch._replace(**others)
