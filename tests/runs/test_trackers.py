"""The real libraries run offline and without telemetry. Stand-ins for them fail in every way."""

import json
import os
import struct

import pytest

import bayes_ucbdqn
from bayes_ucbdqn import InputError
from bayes_ucbdqn.runs import trackers
from bayes_ucbdqn.runs.store.folder import RunFolder
from tests.support.runs import tiny_run


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    variables = {
        **dict.fromkeys(["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], str(tmp_path / "home")),
        **dict.fromkeys(
            ["WANDB_X_DISABLE_STATS", "WANDB_X_DISABLE_META", "MLFLOW_DISABLE_TELEMETRY"], "true"
        ),
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def train_in_two_starts(tracker):
    def interrupt(event):
        if event.kind == "evaluation":
            raise SystemExit

    with pytest.raises(SystemExit):
        tiny_run("run", trackers=[tracker], callback=interrupt)
    for _ in range(2):  # the second has nothing to send
        tiny_run("run", trackers=[tracker], frames=500)
    return bayes_ucbdqn.read_run("run")


def curve(table, column):
    return [
        (frames, pytest.approx(value)) for frames, value in zip(table["frames"], table[column], strict=True)
    ]


@pytest.mark.slow
def test_mlflow_gets_one_run_with_its_settings_curves_and_score():
    client = pytest.importorskip("mlflow").MlflowClient
    run = train_in_two_starts("mlflow")
    [tracked] = client().search_runs(["0"])
    assert (tracked.info.status, tracked.data.params["num_envs"]) == ("FINISHED", "2")
    assert (tracked.data.params["frames"], tracked.data.tags["frames"]) == ("400", "500")
    assert tracked.data.params.keys() == run.config.keys()
    assert tracked.data.metrics["final/return"] == run.evaluations["mean_return"].iloc[-1]
    for tag, table, column in (
        ("learn/loss", run.metrics, "loss"),
        ("eval/return", run.evaluations, "mean_return"),
    ):
        history = client().get_metric_history(tracked.info.run_id, tag)
        assert sorted((each.step, each.value) for each in history) == curve(table, column)


def wandb_records(path):
    """An offline run's file is a LevelDB log: pieces behind 7-byte headers, in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while (at := at + (-at % 2**15) * (-at % 2**15 < 7)) < len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""


@pytest.mark.slow
def test_wandb_gets_one_run_with_its_settings_curves_and_score(tmp_path):
    pytest.importorskip("wandb")
    run = train_in_two_starts("wandb")
    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in files for record in wandb_records(path)]

    def values(items):
        return {each.key or each.nested_key[0]: json.loads(each.value_json) for each in items}

    assert (len(files), len({record.run.run_id for record in records} - {""})) == (2, 1)
    config = values(each for record in records for each in record.config.update if each.key)
    assert config.items() >= run.config.items()
    summary = values(each for record in records for each in record.summary.update)
    assert (summary["status"], summary["final/return"]) == (
        "finished",
        run.evaluations["mean_return"].iloc[-1],
    )
    rows = [values(record.history.item) for record in records]
    for tag, table, column in (
        ("learn/loss", run.metrics, "loss"),
        ("eval/return", run.evaluations, "mean_return"),
    ):
        assert [(row["frames"], row[tag]) for row in rows if tag in row] == curve(table, column)


def install_as_wandb(source, folder, monkeypatch):
    (folder / "wandb.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


RECORDING = """
from unittest.mock import Mock
def init(id, **_):
    log = lambda row: "eval/return" in row and print(id, row["frames"], file=open("sent", "a"))
    return Mock(id="first", log=log)
"""


@pytest.mark.parametrize("failure", ["raise OSError('no server')", "os._exit(3)", "time.sleep(600)"])
def test_a_failing_tracker_costs_no_run_and_catches_up_later(failure, tmp_path, monkeypatch, capfd):
    install_as_wandb(f"import os, time\n{failure}", tmp_path, monkeypatch)
    with monkeypatch.context() as impatient:
        impatient.setattr(trackers, "PATIENCE_SECONDS", 2)
        assert RunFolder(tiny_run("run", trackers="wandb").folder).read_manifest().status == "finished"
    assert "wandb may lack a part of this run" in capfd.readouterr().err
    install_as_wandb(RECORDING, tmp_path, monkeypatch)
    tiny_run("run", trackers="wandb")
    assert (tmp_path / "sent").read_text() == "None 150\nNone 300\nNone 400\n"


def test_a_run_is_tracked_only_where_that_is_asked_and_anew_once_replaced(tmp_path, monkeypatch):
    install_as_wandb(RECORDING, tmp_path, monkeypatch)
    tiny_run("run", frames=20, trackers="wandb")
    tiny_run("run", frames=40)
    assert (tmp_path / "sent").read_text() == "None 20\n"
    tiny_run("run", frames=60, trackers="wandb")
    tiny_run("run", frames=10, trackers="wandb", overwrite=True)
    assert (tmp_path / "sent").read_text() == "None 20\nfirst 40\nfirst 60\nNone 10\n"


def test_an_unknown_or_missing_tracker_is_refused_before_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(trackers, "find_spec", lambda name: None)
    for name, message in {"wand": "Did you mean 'wandb'", "mlflow": r"bayes-ucbdqn\[mlflow\]"}.items():
        with pytest.raises(InputError, match=message):
            tiny_run("run", trackers=[name])
    assert not (tmp_path / "run").exists()
