import shutil
import signal

import pytest

from bayes_ucbdqn.runs import loop
from bayes_ucbdqn.runs.evaluation.background import BackgroundEvaluation
from bayes_ucbdqn.runs.signals import Stopped
from bayes_ucbdqn.runs.store.tensor_files import from_bytes
from tests.support.runs import TINY_ATARI, rows, tiny_run

SETTINGS = TINY_ATARI | {"frames": 600, "eval_period_frames": 200, "threads": 2, "keep_models": True}


def models(folder):
    return {path.name: from_bytes(path.read_bytes())["checksum"] for path in folder.glob("models/*")}


def test_an_evaluation_beside_training_gives_the_same_run_after_a_stop_or_its_failure(tmp_path, monkeypatch):
    waiting = tiny_run(tmp_path / "waiting", "asterix", **SETTINGS).folder
    monkeypatch.setattr(loop, "_TOLERATED_SECONDS", 0)
    with monkeypatch.context() as stopping, pytest.raises(Stopped):
        stopping.setattr(BackgroundEvaluation, "has_ended", lambda _: signal.raise_signal(signal.SIGTERM))
        tiny_run(tmp_path / "beside", "asterix", **SETTINGS)
    assert [row["frames"] for row in rows(tmp_path / "beside/evaluations.csv")] == ["200"]
    shutil.copytree(tmp_path / "beside", tmp_path / "failing")

    with monkeypatch.context() as working:
        working.setattr(loop, "load_model", None)
        tiny_run(tmp_path / "beside", "asterix", **SETTINGS)
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    tiny_run(tmp_path / "failing", "asterix", **SETTINGS)
    for name in "beside", "failing":
        assert rows(tmp_path / name / "evaluations.csv") == rows(waiting / "evaluations.csv")
        assert models(tmp_path / name) == models(waiting) != {}
