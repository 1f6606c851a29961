import os
import signal
from contextlib import suppress

import pytest

from tests.studies import sweeping
from tests.studies.gated_env import Gated


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def start_sweep():
    """Starts `sweep` in a process, and ends it even if the test fails."""
    started = []

    def start(*options):
        started.append(sweeping.start_sweep(*options))
        return started[-1]

    yield start
    for sweep in started:
        if sweep.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(sweep.pid, signal.SIGKILL)
            sweep.wait()


@pytest.fixture(scope="session")
def plain_weights(tmp_path_factory):
    """What `train` gives for the two runs of the tiny study, with no engine and no interruption."""
    import bayes_ucbdqn

    folder = tmp_path_factory.mktemp("plain")
    for seed in (0, 1):
        bayes_ucbdqn.train(Gated, seed=seed, out=folder / str(seed), progress=False, **sweeping.SETTINGS)
    first, second = sweeping.weights(folder / "0/model.pt", folder / "1/model.pt")
    assert first != second
    return [first, second]


@pytest.fixture
def runs_in_this_process(monkeypatch):
    """The local engine without its processes, each of which takes seconds to import torch."""
    from bayes_ucbdqn.runs.signals import StopSignals
    from bayes_ucbdqn.studies.sweeps import worker
    from bayes_ucbdqn.studies.sweeps.engines.local import LocalEngine

    def run(engine, attend):
        for job in engine._jobs:
            worker.train(job, StopSignals())
            yield job

    monkeypatch.setattr(LocalEngine, "run", run)


@pytest.fixture
def untimed(monkeypatch):
    """A dry run without its seconds of training."""
    monkeypatch.setattr("bayes_ucbdqn.studies.sweeps.timing.describe_time", lambda *_: "")
