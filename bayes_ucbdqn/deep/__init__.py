"""The deep agents. These names are what a researcher's own agent is made of."""

from bayes_ucbdqn.deep.agents import AGENTS, Agent
from bayes_ucbdqn.deep.draws import bernoulli, exponential, gaussian
from bayes_ucbdqn.deep.views import each_head, mean, mean_plus_std, quantile, vote

__all__ = [
    "AGENTS",
    "Agent",
    "bernoulli",
    "each_head",
    "exponential",
    "gaussian",
    "mean",
    "mean_plus_std",
    "quantile",
    "vote",
]
