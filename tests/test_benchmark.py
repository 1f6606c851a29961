import runpy
from pathlib import Path

import pytest

from bayes_ucbdqn.deep.networks.q_network import Ensemble

SCRIPT = Path(__file__).parents[1] / "scripts/benchmark.py"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


def test_the_loop_without_the_network_samples_but_runs_no_layer(script, monkeypatch):
    def timer(advance):
        monkeypatch.setattr(Ensemble, "features", None)
        return [advance() for _ in range(3)]

    def prepare(trainer):
        script["without_the_network"](trainer)
        trainers.append(trainer)

    trainers, settings = (
        [],
        script["CARTPOLE"] | {"learning_starts_frames": 8, "cpu_graphs": False, "replay_steps": 80},
    )
    with monkeypatch.context() as patched:
        patched.setattr("bayes_ucbdqn.runs.api.trained_agent", lambda *_: None)
        assert script["ours"](settings, timer, prepare) == [96, 104, 112]
    assert trainers[0].updates == 26
