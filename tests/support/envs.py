"""Small envs with known answers."""

import os
import signal
from contextlib import closing

import gymnasium
import numpy as np
from gymnasium import spaces

from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.source import find_env


class Scripted(gymnasium.Env):
    """Shows (env, episode, step), counting from 1, in one array that it reuses. Step t pays t.

    Episodes take their lengths from `lengths` in turn. A negative length ends by truncation.
    """

    observation_space = spaces.Box(0, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, lengths=(3, -1, 7, 1, -4), rewards=None):
        self.lengths, self.rewards = lengths, rewards
        self.shown = np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.shown[:2] = 1 + seed % 100_000, 0
        self.shown[1:] = self.shown[1] + 1, 1
        return self.shown, {}

    def step(self, action):
        length = self.lengths[(int(self.shown[1]) - 1) % len(self.lengths)]
        step = int(self.shown[2])
        self.shown[2] += 1
        reward = self.rewards[step - 1] if self.rewards else step
        return self.shown, reward, step == length, step == -length, {}


class Corridor(gymnasium.Env):
    """Four cells, each with its own action that leads on. Any other ends the episode. The exit pays 1."""

    observation_space = spaces.Discrete(5, start=10)
    action_space = spaces.Discrete(2, start=-1)
    WAY = (0, -1, -1, 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return 10, {}

    def step(self, action):
        assert self.action_space.contains(action)
        right = action == self.WAY[self.cell]
        self.cell += right
        return 10 + self.cell, float(self.cell == 4), not right or self.cell == 4, False, {}


class Cue(gymnasium.Env):
    """One step, which pays 1 for the action that the observation shows."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, show):
        self.observation_space, self.show = space, show

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue), {}

    def step(self, action):
        return self.show(self.cue), float(action == self.cue), True, False, {}


class Faulty(Scripted):
    """Goes wrong at its 30th step."""

    def __init__(self, fault):
        super().__init__()
        self.fault, self.steps = fault, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == 30:
            if self.fault == "raise":
                raise KeyError("the sensor fell off")
            observation = observation * np.nan if self.fault == "observation" else observation
            reward = {"reward": np.nan, "huge": 1e38}.get(self.fault, reward)
        return observation, reward, *rest


class Unseeded(Scripted):
    """Ignores its seed."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(3)))


class Signalling(gymnasium.Wrapper):
    """CartPole, which sends `signals` to its own process on a chosen step, counted over all copies."""

    countdown, signals = -1, (signal.SIGTERM,)

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        Signalling.countdown -= 1
        for number in self.signals if Signalling.countdown == 0 else ():
            signal.raise_signal(number)
        return super().step(action)


gymnasium.register("TestCorridor-v0", Corridor)


class Fixed(gymnasium.Env):
    """Always returns what it was given."""

    def __init__(self, space=None, observation=0, reward=0, terminated=False, info=None, actions=None):
        self.observation_space = spaces.Discrete(2) if space is None else space
        self.action_space = actions or spaces.Discrete(3)
        self.observation, self.reward, self.terminated, self.info = observation, reward, terminated, info

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info

    def step(self, action):
        self.action = action
        return self.observation, self.reward, self.terminated, False, self.info


def first_step(env, action=0, stored=None, **settings):
    """The interface of an env, and what its first step gives."""
    config = EnvSettings(**settings)
    with closing(find_env(env).for_run(settings).vector_env(config, 1, stored=stored)) as vector_env:
        vector_env.reset(np.array([True]), np.array([0]))
        vector_env.send(np.array([action]))
        return vector_env.spec, vector_env.recv()
