from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import bayes_ucbdqn
from bayes_ucbdqn.deep.codes import BLANK
from tests.support.runs import assert_same_run, trainer_for


class Maze(gymnasium.Env):
    """A winding way to the only reward, in the last row. The observation is the place, and a distraction."""

    action_space = spaces.Discrete(4)

    def __init__(self, distraction, last_row=4):
        self.distraction, self.last_row = distraction, last_row
        self.observation_space = spaces.Box(0, 1, self.reset(seed=0)[0].shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y, self.time, self.monsters = 3, 0, 0, np.full(20, 4)
        return self.shown(), {}

    def step(self, action):
        x, y = self.x + (1, -1, 0, 0)[action], self.y + (0, 0, 1, -1)[action]
        if 0 <= x <= 8 and 0 <= y <= self.last_row and (y % 2 == 0 or x == (8 if y % 4 == 1 else 0)):
            self.x, self.y = x, y
        if self.distraction is monsters:
            self.monsters = np.clip(self.monsters + self.np_random.integers(-1, 2, 20), 0, 8)
        self.time, is_there = self.time + 1, (self.x, self.y) == (8, self.last_row)
        return self.shown(), float(is_there), is_there, self.time == 150, {}

    def shown(self):
        return np.float32([self.x / 9, self.y / 9, *self.distraction(self)])


def television(maze):
    """It stands two steps from the start, the wrong way."""
    return maze.np_random.random(20) * (maze.x <= 1 and maze.y == 0)


def coins(maze):
    return television(maze).round()


def monsters(maze):
    return maze.monsters / 8


def clock(maze):
    return [maze.time / 150]


def played(env, steps=600):
    trainer = trainer_for(
        env, pseudo_targets="rare", learning_starts_frames=10**9, num_envs=16, max_episode_frames=0,
        replay_steps=1000,
    )  # fmt: skip
    for _ in range(steps):
        trainer.step()
    return trainer


def left_out(trainer):
    codes = trainer.replay.gather(trainer.replay.slots()).fields["codes"]
    return np.flatnonzero((codes == BLANK).all(dim=0)).tolist()


def apart(trainer):
    return np.flatnonzero(trainer.parts.prior.counts.distractions.apart).tolist()


def beside_noise(name, levels):
    """That env, with twenty more entries that show noise. A lake is shown by row and column."""
    env = gymnasium.make(name)

    def shown(observation):
        own = divmod(observation, 8) if name.startswith("FrozenLake") else observation
        return np.float32([*own, *env.np_random.integers(levels, size=20)])

    shape = shown(env.reset(seed=0)[0]).shape
    return gymnasium.wrappers.TransformObservation(env, shown, spaces.Box(-np.inf, np.inf, shape))


@pytest.mark.parametrize(
    "distraction",
    [coins, *(pytest.param(each, marks=pytest.mark.slow) for each in (television, monsters, clock))],
)
def test_the_defaults_walk_past_a_distraction(distraction, tmp_path):
    env = partial(Maze, distraction)
    agent = bayes_ucbdqn.train(env, frames=30_000, eval_period_frames=0, out=tmp_path, progress=False)
    assert bayes_ucbdqn.evaluate(agent, episodes=3).mean_return == 1


def test_the_defaults_walk_a_long_way_past_a_noisy_television(tmp_path):
    env = partial(Maze, television, last_row=8)
    agent = bayes_ucbdqn.train(env, eval_period_frames=0, out=tmp_path, progress=False)
    assert bayes_ucbdqn.evaluate(agent, episodes=1).mean_return == 1


@pytest.mark.parametrize(("distraction", "size"), [(television, 20), (coins, 20), (clock, 1)])
def test_a_distraction_is_left_out_and_the_place_is_not(distraction, size):
    assert left_out(played(partial(Maze, distraction))) == list(range(2, 2 + size))


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Acrobot-v1", "CartPole-v1", "Blackjack-v1"])
def test_slippery_floors_quick_swings_slow_drifts_and_cards_are_not_left_out(env):
    assert apart(played(env)) == []


@pytest.mark.parametrize("levels", [2, 100])
@pytest.mark.parametrize(
    ("name", "size"), [("FrozenLake8x8-v1", 2), ("MountainCar-v0", 2), ("CartPole-v1", 4)]
)
def test_noise_takes_no_real_state_with_it(name, size, levels):
    trainer = played(partial(beside_noise, name, levels))
    assert left_out(trainer) == apart(trainer) == list(range(size, size + 20))


def test_monsters_are_counted_but_not_as_a_part_of_the_whole():
    trainer = played(partial(Maze, monsters))
    assert left_out(trainer) == [] and apart(trainer) == list(range(2, 22))


def test_what_looked_like_a_clock_counts_again_once_the_agent_changes_it():
    refills = []
    trainer = played(partial(Maze, lambda maze: [1 if refills else 1 - maze.time / 150]))
    assert left_out(trainer) == [2]
    refills.append(True)
    for _ in range(5):
        trainer.step()
    assert left_out(trainer) == []


@pytest.mark.parametrize("distraction", [coins, clock])
def test_a_resumed_run_finds_a_distraction_at_the_same_step(distraction, tmp_path):
    def stop_once(event):
        if event.kind == "log" and event.frames == 4000:
            raise KeyboardInterrupt

    train = partial(bayes_ucbdqn.train, partial(Maze, distraction), frames=8000, log_period_frames=800)
    train = partial(train, update_period_frames=64, epsilon_end=1, final_eval_episodes=1, progress=False)
    train(out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "halves", callback=stop_once)
    train(out=tmp_path / "halves")
    assert_same_run(tmp_path / "halves", tmp_path / "whole")
    codes = np.genfromtxt(tmp_path / "whole/metrics.csv", delimiter=",", names=True)["exploredistinct_codes"]
    assert codes[-1] < codes[3] / 2
