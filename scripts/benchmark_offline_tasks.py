"""Seeded tasks whose values are known, for the offline benchmarks. Each plays many episodes at once."""

import numpy as np

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")


class Task:
    """Subclasses give `start`, `step`, and the `policy` that is to be valued."""

    actions = 2
    discount = 0.99
    limit = 100  # steps, after which a logged episode is cut off
    epsilon = 0.5  # the logger follows the policy, but for this share of random actions

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def logger(self, states):
        explores = self.rng.random(len(states)) < self.epsilon
        return np.where(explores, self.rng.integers(self.actions, size=len(states)), self.policy(states))

    def play(self, policy, episodes, limit):
        """For each step: the numbers of the episodes that are still going, and their columns."""
        numbers, states = np.arange(episodes), self.start(episodes)
        for step in range(limit):
            actions = policy(states)
            reached, rewards, ends = self.step(states, actions)
            yield numbers, states, actions, rewards, reached, ends, ~ends & (step == limit - 1)
            numbers, states = numbers[~ends], reached[~ends]
            if not len(numbers):
                return

    def dataset(self, steps):
        """Whole episodes, until there are that many steps."""
        played = zip(*self.play(self.logger, 2 + steps // min(self.limit, 5), self.limit), strict=True)
        numbers, *columns = map(np.concatenate, played)
        order = np.argsort(numbers, kind="stable")
        order = order[numbers[order] <= numbers[order[steps - 1]]]
        return {name: column[order] for name, column in zip(COLUMNS, columns, strict=True)}

    def value(self, episodes=20_000):
        played = enumerate(self.play(self.policy, episodes, int(np.log(1e-4) / np.log(self.discount))))
        return sum(self.discount**step * columns[3].sum() for step, columns in played) / episodes


class Tabular(Task):
    """The last column of `moves` (S, A, S + 1) is the chance that the episode ends."""

    noise = 0.0

    def start(self, count):
        return self.rng.choice(len(self.first), count, p=self.first)

    def step(self, states, actions):
        reached = (self.moves[states, actions].cumsum(1) < self.rng.random((len(states), 1))).sum(1)
        ends = reached >= len(self.first)
        rewards = self.rewards[states, actions] + self.noise * self.rng.normal(size=len(states))
        return np.where(ends, 0, reached), rewards, ends

    def policy(self, states):
        return self.table[states]

    def values(self, table):
        pairs = np.arange(len(table)), table
        flow = np.eye(len(table)) - self.discount * self.moves[pairs][:, :-1]
        return np.linalg.solve(flow, self.rewards[pairs])

    def value(self, table=None):
        return self.first @ self.values(self.table if table is None else table)

    def best(self):
        """By policy iteration."""
        table = np.zeros(len(self.first), int)
        for _ in range(50):
            table = (self.rewards + self.discount * self.moves[:, :, :-1] @ self.values(table)).argmax(1)
        return table


class RandomMdp(Tabular):
    """It never ends. The logger has its own favourite actions, and takes some very seldom."""

    states, actions, discount, noise = 12, 3, 0.95, 0.3

    def __init__(self, seed):
        super().__init__(seed)
        rng, shape = self.rng, (self.states, self.actions)
        self.moves = np.pad(rng.dirichlet(np.full(self.states, 0.2), shape), ((0, 0), (0, 0), (0, 1)))
        self.rewards, self.first = rng.random(shape), rng.dirichlet(np.ones(self.states))
        self.habits = 0.06 / self.actions + 0.94 * rng.dirichlet(np.full(self.actions, 0.5), self.states)
        self.table = rng.integers(self.actions, size=self.states)

    def logger(self, states):
        return (self.habits[states].cumsum(1)[:, :-1] < self.rng.random((len(states), 1))).sum(1)


class FrozenLake(Tabular):
    """Gymnasium's slippery lake, and its best policy."""

    actions, epsilon, name = 4, 0.3, "FrozenLake-v1"

    def __init__(self, seed):
        import gymnasium

        super().__init__(seed)
        env = gymnasium.make(self.name).unwrapped
        self.first, count = env.initial_state_distrib, len(env.P)
        outcomes = np.array([[(3 * env.P[s][a])[:3] for a in range(self.actions)] for s in range(count)])
        _, self.reached, self.paid, self.ends = np.moveaxis(outcomes, 3, 0)  # three that are equally likely
        self.moves = np.eye(count + 1)[np.where(self.ends, count, self.reached).astype(int)].mean(axis=2)
        self.rewards = self.paid.mean(axis=2)
        self.table = self.best()

    def step(self, states, actions):
        drawn = states, actions, self.rng.integers(3, size=len(states))
        return self.reached[drawn].astype(int), self.paid[drawn], self.ends[drawn] > 0


class Bandit(Task):
    """One decision on eight features, with noise as large as the signal."""

    actions, limit, epsilon = 3, 1, 0.9

    def start(self, count):
        return self.rng.normal(size=(count, 8)).astype(np.float32)

    def step(self, states, actions):
        means = np.choose(actions, [np.sin(2 * states[:, 0]), states[:, 1] * states[:, 2], abs(states[:, 3])])
        return states, 100 + means + self.rng.normal(size=len(states)), np.ones(len(states), bool)

    def policy(self, states):
        return states[:, :3].argmax(axis=1)

    def value(self):
        return super().value(1_000_000)


class Machine(Task):
    """A machine that wears, earns less and less, and at last breaks, unless it is repaired."""

    discount, limit, epsilon = 0.95, 40, 0.6

    def start(self, count):
        return self.rng.uniform(0, 0.5, (count, 1)).astype(np.float32)

    def step(self, states, actions):
        worn = np.where(actions[:, None], 0, states + self.rng.uniform(0, 0.4, states.shape))
        rewards = np.where(actions, -0.5, 1 - states[:, 0]) + 0.2 * self.rng.normal(size=len(states))
        return worn.astype(np.float32), rewards, worn[:, 0] > 1

    def policy(self, states):
        return (states[:, 0] > 0.7).astype(int)


class Pole(Task):
    """CartPole's physics with noisy pushes, under a controller that drops the pole now and then."""

    limit, epsilon = 200, 0.3

    def start(self, count):
        return self.rng.uniform(-0.05, 0.05, (count, 4)).astype(np.float32)

    def step(self, states, actions):
        _, speed, angle, spin = states.T
        force = 20 * actions - 10 + 10 * self.rng.normal(size=len(states))
        push = (force + 0.05 * spin**2 * np.sin(angle)) / 1.1
        turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
        change = np.stack([speed, push - turn * np.cos(angle) / 22, spin, turn], axis=1)
        reached = (states + 0.02 * change).astype(np.float32)
        return reached, np.ones(len(states)), (abs(reached[:, 0]) > 2.4) | (abs(reached[:, 2]) > 0.21)

    def policy(self, states):
        return (states[:, 2] + 0.3 * states[:, 3] > 0).astype(int)
