"""Exploration in finite MDPs, compared by exact regret. Nothing here needs torch.

Importing this package registers its worlds with Gymnasium.
"""

from bayes_ucbdqn.tabular.agents import AGENTS, make_agent
from bayes_ucbdqn.tabular.agents.base import Agent, BonusAgent, PlanningAgent
from bayes_ucbdqn.tabular.env import TabularEnv, register_envs
from bayes_ucbdqn.tabular.experiments.comparison import Comparison
from bayes_ucbdqn.tabular.model.counts import Transitions
from bayes_ucbdqn.tabular.model.mdp import MDP
from bayes_ucbdqn.tabular.offline import pessimistic_policy
from bayes_ucbdqn.tabular.worlds import make_world

__all__ = [
    "AGENTS",
    "MDP",
    "Agent",
    "BonusAgent",
    "Comparison",
    "PlanningAgent",
    "TabularEnv",
    "Transitions",
    "make_agent",
    "make_world",
    "pessimistic_policy",
]

register_envs()
