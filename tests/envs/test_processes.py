import json
import multiprocessing
import os
import signal
import time
from contextlib import closing

import numpy as np
import pytest

from bayes_ucbdqn import InputError, RunError, train
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.envs.source import find_env
from tests.support.envs import Fixed, first_step

APART = EnvSettings(env_processes=True)


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def test_envs_step_at_the_same_time():
    meeting = multiprocessing.Barrier(3)

    class Meets(Fixed):
        def step(self, action):
            meeting.wait(timeout=60)
            return 0, os.getpid(), False, False, {}

    with closing(find_env(Meets).vector_env(APART, 3)) as vector_env:
        vector_env.reset(np.ones(3, bool), np.arange(3))
        vector_env.send(np.zeros(3, int))
        assert len({*vector_env.recv().rewards, os.getpid()}) == 4


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (lambda: os._exit(0), "process exited with status 0"),
        (lambda: signal.raise_signal(signal.SIGKILL), "ended by signal 9"),
        (lambda: {}["sensor"], r"failed in step\(\): KeyError: 'sensor' \(.*test_processes.py"),
    ],
)
def test_a_failure_in_a_process_is_one_clear_error(end, cause, capfd):
    with pytest.raises(RunError, match=cause):
        first_step(type("Dying", (Fixed,), {"step": lambda *_: end()}), env_processes=True)
    assert capfd.readouterr().err == ""


def test_a_process_that_died_while_idle_is_named_too():
    with closing(find_env(Fixed).vector_env(APART, 2)) as vector_env:
        for process in multiprocessing.active_children():
            if process.name.startswith("Worker"):
                process.kill()
                process.join()
        vector_env.send(np.zeros(2, int))
        with pytest.raises(RunError, match="signal 9"):
            vector_env.recv()


def test_the_signals_that_stop_a_run_leave_its_envs_alive():
    class Interrupted(Fixed):
        def step(self, action):
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2:
                signal.raise_signal(number)
            return super().step(action)

    assert first_step(lambda: Interrupted(reward=3), env_processes=True)[1].rewards == [3]


def test_an_env_that_cannot_be_made_is_bad_input():
    with pytest.raises(InputError, match=r"cannot make the env .*colour"):
        first_step("CartPole-v1", env_processes=True, env_kwargs={"colour": 1})


def test_a_simulator_that_fills_its_process_needs_the_setting():
    class Single(Fixed):
        running = False

        def __init__(self):
            assert not Single.running
            Single.running = True
            super().__init__()

        def close(self):
            Single.running = False

    with pytest.raises(InputError, match="env_processes = true"):
        find_env(Single).probe(EnvSettings())
    assert find_env(Single).probe(APART)[0].actions == 3


@pytest.mark.parametrize("method", ["step", "reset"])
def test_an_env_that_hangs_does_not_keep_the_run_from_saving(tmp_path, method):
    class Hangs(Fixed):
        steps = 0

        def step(self, action):
            self.steps += 1
            self.hang_in("step")
            return 0, 1.0, True, False, {}

        def reset(self, **options):
            self.hang_in("reset")
            return 0, {}

        def hang_in(self, name):
            if name == method and self.steps == 5:
                os.kill(os.getppid(), signal.SIGTERM)
                time.sleep(600)

    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        train(Hangs, num_envs=1, env_processes=True, out=tmp_path, progress=False)
    assert json.loads((tmp_path / "run.json").read_text())["frames"] == 4


def test_a_pools_worker_is_told_why_it_cannot_start_processes():
    with multiprocessing.Pool(1) as pool, pytest.raises(InputError, match="ProcessPoolExecutor"):
        pool.apply(first_step, ["CartPole-v1"], {"env_processes": True})
