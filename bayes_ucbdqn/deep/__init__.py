"""The deep agents. These names are what a researcher's own agent is made of."""

from bayes_ucbdqn.deep.agents import AGENTS, Agent, bernoulli, exponential, gaussian
from bayes_ucbdqn.deep.losses import Loss
from bayes_ucbdqn.deep.networks.q_network import Prediction
from bayes_ucbdqn.deep.noise import Noise
from bayes_ucbdqn.deep.part import Experience, Part, Setup
from bayes_ucbdqn.deep.priors import Mixture, Prior, PseudoRecords
from bayes_ucbdqn.deep.replay import Batch
from bayes_ucbdqn.deep.samplers import Sampler
from bayes_ucbdqn.deep.views import each_head, mean, mean_plus_std, quantile, vote

__all__ = [
    "AGENTS",
    "Agent",
    "Batch",
    "Experience",
    "Loss",
    "Mixture",
    "Noise",
    "Part",
    "Prediction",
    "Prior",
    "PseudoRecords",
    "Sampler",
    "Setup",
    "bernoulli",
    "each_head",
    "exponential",
    "gaussian",
    "mean",
    "mean_plus_std",
    "quantile",
    "vote",
]
