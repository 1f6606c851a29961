"""What a researcher might write."""

from torch import nn

from bayes_ucbdqn.deep import Agent, exponential


def best_head(q, settings):
    return settings.agent_kwargs.get("sign", 1) * q.amax(dim=1)


optimist = Agent(act=best_head, target=best_head, weights=exponential, defaults={"heads": 3})


def noisy_torso(shape):
    return nn.Sequential(nn.Linear(shape[0], 12), nn.BatchNorm1d(12), nn.Dropout(0.2), nn.Tanh())
