"""Bayes-UCBDQN in one file, on torch and gymnasium alone.

This is Algorithm 3 of Tiapkin et al., "From Dirichlet to Rubin: Optimistic Exploration in RL without
Bonuses" (ICML 2022), with double Q-learning, for envs whose observation is a vector:

    python examples/bayes_ucbdqn_in_one_file.py [ENV] [STEPS] [SEED]

There is no bonus and no ε-greedy. Three things make it explore:

1. Each of B heads weights every transition by its own z ~ Exp(1). That is Rubin's Bayesian bootstrap, so
   the heads are a sample from a posterior over Q.
2. Optimistic pseudo-transitions are that posterior's prior.
3. Actions and targets follow an upper quantile of the heads.

Shapes: N is the batch, B the heads and A the actions.
"""

import copy
import math
import sys
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Settings:
    heads: int = 10  # B
    kappa: float = 0.85  # κ, the quantile's level
    pseudo_probability: float = 0.01  # the paper's ε: the chance of a pseudo-transition at each step
    pseudo_target: float = 100.0  # no value may lie above it. For CartPole that is 1 / (1 − γ)
    discount: float = 0.99
    units: int = 128
    batch_size: int = 64
    learning_rate: float = 1e-3
    warm_up_steps: int = 500
    update_period: int = 2  # in steps
    target_period: int = 100  # in steps


class Transitions(NamedTuple):
    """One transition, or a batch with a first axis of N."""

    state: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor  # γ, or 0 where nothing follows
    next_state: Tensor
    weights: Tensor  # (B,): drawn once, and kept for as long as the transition is


class Replay:
    """Holds every transition of the run."""

    def __init__(self, capacity: int, heads: int, features: int) -> None:
        shapes = (features,), (), (), (), (features,), (heads,)
        self.columns = Transitions(*(torch.zeros(capacity, *shape) for shape in shapes))
        self.heads = heads
        self.size = 0

    def add(self, state: Tensor, action: int, reward: float, discount: float, next_state: Tensor) -> None:
        weights = torch.empty(self.heads).exponential_()
        transition = state, action, reward, discount, next_state, weights
        for column, value in zip(self.columns, transition, strict=True):
            column[self.size] = value
        self.size += 1

    def sample(self, count: int) -> Transitions:
        chosen = torch.randint(self.size, (count,))
        return Transitions(*(column[chosen] for column in self.columns))


class QNetwork(nn.Module):
    """B linear heads on shared layers."""

    def __init__(self, features: int, actions: int, settings: Settings) -> None:
        super().__init__()
        units, self.heads = settings.units, settings.heads
        self.shared = nn.Sequential(nn.Linear(features, units), nn.ReLU(), nn.Linear(units, units), nn.ReLU())
        self.output = nn.Linear(units, settings.heads * actions)

    def forward(self, states: Tensor) -> Tensor:
        """Q-values (N, B, A)."""
        shared = self.shared(states)
        if shared.requires_grad:  # the shared layers learn from the heads' mean gradient, not their sum
            shared.register_hook(lambda gradient: gradient / self.heads)
        return self.output(shared).unflatten(1, (self.heads, -1))


def upper_quantile(q: Tensor, kappa: float) -> Tensor:
    """U(s, a), (N, A): the ⌈κB⌉-th smallest of the heads."""
    rank = math.ceil(round(kappa * q.shape[1], 9))  # 0.55 × 100 is a little over 55 in floating point
    return q.kthvalue(rank, dim=1).values


class Agent:
    def __init__(self, features: int, actions: int, settings: Settings) -> None:
        self.settings = settings
        self.online = QNetwork(features, actions, settings)
        self.target = copy.deepcopy(self.online)
        self.optimizer = torch.optim.Adam(self.online.parameters(), settings.learning_rate)

    @torch.no_grad()
    def act(self, state: Tensor) -> int:
        return int(upper_quantile(self.online(state[None]), self.settings.kappa).argmax())

    def update(self, batch: Transitions) -> float:
        """One step on the mean of Σ_b z_b (Q_b(s, a) − y)². All heads share y = r + γ U(s′, a*)."""
        kappa, rows = self.settings.kappa, torch.arange(len(batch.action))
        with torch.no_grad():
            best = upper_quantile(self.online(batch.next_state), kappa).argmax(dim=1)
            next_value = upper_quantile(self.target(batch.next_state), kappa)[rows, best]
            y = batch.reward + batch.discount * next_value
        q = self.online(batch.state)[rows, :, batch.action.long()]
        loss = (batch.weights * (q - y[:, None]).square()).sum(dim=1).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()


def train(env_id: str, steps: int, seed: int, settings: Settings) -> list[float]:
    """Returns the return of each episode."""
    torch.manual_seed(seed)
    env = gymnasium.make(env_id)
    features, actions = env.observation_space.shape[0], int(env.action_space.n)
    agent, replay = Agent(features, actions, settings), Replay(2 * steps, settings.heads, features)
    state, returns = torch.tensor(env.reset(seed=seed)[0]).float(), [0.0]
    for step in range(1, steps + 1):
        # The prior: now and then, pretend that some action ended the episode with the best reward there is.
        if torch.rand(()) < settings.pseudo_probability:
            replay.add(state, int(torch.randint(actions, ())), settings.pseudo_target, 0, state)

        action = agent.act(state)
        observation, reward, terminated, truncated, _ = env.step(action)
        next_state = torch.tensor(observation).float()
        # A time limit does not end the world, so only termination cuts the target off.
        replay.add(state, action, float(reward), 0 if terminated else settings.discount, next_state)
        state = next_state
        returns[-1] += float(reward)
        if terminated or truncated:
            state = torch.tensor(env.reset()[0]).float()
            returns.append(0.0)
            if len(returns) % 20 == 1:
                print(f"step {step}: mean return {sum(returns[-21:-1]) / 20:.1f} over the last 20 episodes")

        if step >= settings.warm_up_steps and step % settings.update_period == 0:
            agent.update(replay.sample(settings.batch_size))
        if step % settings.target_period == 0:
            agent.target.load_state_dict(agent.online.state_dict())
    return returns[:-1]


if __name__ == "__main__":
    given = sys.argv[1:]
    env_id, steps, seed = given + ["CartPole-v1", "12000", "0"][len(given) :]
    torch.set_num_threads(1)
    train(env_id, int(steps), int(seed), Settings())
