import signal

import pytest

import bayes_ucbdqn
from bayes_ucbdqn import RunError
from bayes_ucbdqn.deep.trainer import OnlineTrainer
from tests.support.runs import curves, exit_code, new_process, tiny_run

RELEASED = (
    "frames,return,human_normalized,length,epsilon,frames_per_second,loss,q_mean,q_max,"
    "head_spread,optimism,pseudo_share,pseudo_below_q,time"
)


def with_a_late_metric(usual, tag="mine/late"):
    return lambda trainer: usual(trainer) | ({tag: trainer.frames / 2} if trainer.frames >= 200 else {})


def run_and_die_after_the_late_metric(out):
    OnlineTrainer.metrics = with_a_late_metric(OnlineTrainer.metrics)
    tiny_run(out, callback=lambda event: event.frames == 250 and signal.raise_signal(signal.SIGKILL))


def test_a_metric_that_appears_late_reaches_the_csv_and_tensorboard_also_across_a_kill(
    tmp_path, monkeypatch, capsys
):
    assert exit_code(new_process(run_and_die_after_the_late_metric, tmp_path)) == -signal.SIGKILL
    assert bayes_ucbdqn.read_run(tmp_path).metrics["mine/late"].fillna(0).tolist() == [0, 0, 0, 100, 125]
    monkeypatch.setattr(OnlineTrainer, "metrics", with_a_late_metric(OnlineTrainer.metrics))
    for frames in (300, 400):
        tiny_run(tmp_path, frames=frames)
    assert "changed" not in capsys.readouterr().err
    header, *lines = (tmp_path / "metrics.csv").read_text().splitlines()
    assert (header.startswith(RELEASED), header.endswith(",mine/late")) == (True, True)
    assert {line.count(",") for line in lines} == {header.count(",")}
    assert curves(tmp_path)["mine/late"] == [(frames, frames / 2) for frames in range(200, 401, 50)]


@pytest.mark.parametrize("tag", ["loss", "a,b", "=sum(1)", "two\nlines"])
def test_a_metric_that_would_spoil_the_csv_is_named(tmp_path, monkeypatch, tag):
    monkeypatch.setattr(OnlineTrainer, "metrics", lambda trainer: {tag: 1.0})
    with pytest.raises(RunError, match="a metric cannot be called"):
        tiny_run(tmp_path)


def test_a_log_that_is_changed_during_training_is_restored_by_the_same_command(tmp_path):
    log = tmp_path / "metrics.csv"
    tiny_run(tmp_path, frames=200, callback=lambda event: event.frames == 100 and log.write_text("x"))
    tiny_run(tmp_path, frames=200)
    assert bayes_ucbdqn.read_run(tmp_path).metrics["frames"].tolist() == [50, 100, 150, 200]
