import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest
import torch

import bayes_ucbdqn
from bayes_ucbdqn import InputError
from bayes_ucbdqn.runs.store.folder import RunFolder
from tests.support.envs import Scripted, Signalling
from tests.support.plugins import noisy_torso
from tests.support.runs import TINY, assert_same_run, flags, rows, snapshot, tiny_run, weights


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("straight")).folder


def test_events_are_the_rows_of_the_logs_which_can_be_read_at_once(tmp_path):
    events = []

    def read(event):
        if event.kind in ("log", "evaluation"):
            table = getattr(
                bayes_ucbdqn.read_run(tmp_path), {"log": "metrics"}.get(event.kind, "evaluations")
            )
            assert table["frames"].iloc[-1] == event.frames == event.agent.frames

    tiny_run(tmp_path, callback=[events.append, read])
    run = bayes_ucbdqn.read_run(tmp_path)
    for kind, table, column in [
        ("episode", run.episodes, "return"),
        ("log", run.metrics, "loss"),
        ("evaluation", run.evaluations, "mean_return"),
    ]:
        told = [[event.frames, event.values[column]] for event in events if event.kind == kind]
        assert told == [pytest.approx(row) for row in table[["frames", column]].to_numpy().tolist()] != []


def test_what_a_callback_does_changes_nothing_that_is_learnt(tmp_path):
    def meddle(event):
        torch.rand(3)
        event.values.clear()
        if event.kind == "log":
            assert bayes_ucbdqn.evaluate(event.agent, 1).frames == event.frames

    for name, callback in {"watched": meddle, "alone": None}.items():
        tiny_run(tmp_path / name, lambda: Scripted(), torso=noisy_torso, callback=callback, frames=160)
    assert_same_run(tmp_path / "watched", tmp_path / "alone")


def test_training_goes_on_from_weights_that_a_callback_has_replaced(tmp_path):
    def replace(event):
        for weight in event.agent.network.parameters():
            weight.data = weight.data * 0.99

    def scale_in_place(event):
        for weight in event.agent.network.parameters():
            weight.data.mul_(0.99)

    for callback in (replace, scale_in_place):
        tiny_run(tmp_path / callback.__name__, callback=callback, target_rate=0.5)
    assert_same_run(tmp_path / "replace", tmp_path / "scale_in_place")


def test_stop_ends_the_run_as_finished_and_only_more_frames_go_on(tmp_path, straight, cli):
    agent = tiny_run(
        tmp_path, callback=lambda event: event.kind == "log" and event.frames == 100 and event.stop()
    )
    assert (agent.frames, RunFolder(tmp_path).read_manifest().status) == (100, "finished")
    assert [row["frames"] for row in rows(tmp_path / "evaluations.csv")] == ["100"]
    assert "1 done" in cli("status", tmp_path).out
    before = snapshot(tmp_path)
    assert tiny_run(tmp_path).frames == 100
    assert snapshot(tmp_path) == before
    frames = []
    tiny_run(tmp_path, frames=500, callback=lambda e: e.frames == 400 and (frames.append(e.frames), e.stop()))
    assert frames
    assert weights(tmp_path) == weights(straight)


@pytest.mark.parametrize(
    ("kind", "error"),
    [("episode", OSError("mine")), ("log", InputError("mine")), ("evaluation", SystemExit(3))],
)
def test_an_exception_saves_the_run_and_reaches_the_caller_unchanged(tmp_path, straight, kind, error):
    raised_at = []

    def fail(event):
        if event.kind == kind and event.frames > 120:
            raised_at.append(event.frames)
            raise error

    with pytest.raises(type(error)) as caught:
        tiny_run(tmp_path, callback=fail)
    assert (caught.value, error.__context__, error.__cause__) == (error, None, None)
    manifest = RunFolder(tmp_path).read_manifest()
    assert (manifest.status, [manifest.frames]) == ("stopped", raised_at)
    tiny_run(tmp_path)
    assert_same_run(tmp_path, straight)


def test_optuna_prunes_through_a_callback(tmp_path):
    def objective(trial):
        def tell_optuna(event):
            if event.kind == "evaluation":
                trial.report(event.values["mean_return"], event.frames)
                if trial.should_prune():
                    raise optuna.TrialPruned

        kwargs = {"lengths": [trial.suggest_int("length", 1, 5)]}
        agent = tiny_run(tmp_path / str(trial.number), Scripted, env_kwargs=kwargs, callback=tell_optuna)
        return bayes_ucbdqn.evaluate(agent).mean_return

    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    for length in (4, 2):
        study.enqueue_trial({"length": length})
    study.optimize(objective, n_trials=2)
    assert [(trial.state.name, trial.value) for trial in study.trials] == [("COMPLETE", 10), ("PRUNED", 3)]
    assert bayes_ucbdqn.load(tmp_path / "1").frames == 150


def test_start_and_end_enclose_each_start_of_a_run(tmp_path):
    def fail(event):
        if event.kind == "evaluation":
            raise OSError

    first, second = [], []
    with pytest.raises(OSError):
        tiny_run(tmp_path, callbacks=[first.append, fail])
    tiny_run(tmp_path, callbacks=[second.append])
    ends = [
        (each.kind, each.frames, each.values.get("status"))
        for each in first + second
        if each.kind in "start end"
    ]
    assert ends == [
        ("start", 0, None),
        ("end", 150, "stopped"),
        ("start", 150, None),
        ("end", 400, "finished"),
    ]
    assert second[0].values == bayes_ucbdqn.read_run(tmp_path).config
    assert second[-1].values == second[-2].values | {"status": "finished", "error": None}


def test_a_callback_that_knows_neither_start_nor_end_works(tmp_path, capsys):
    def stop_at_the_first_score(event):
        if event.kind not in ("episode", "log"):
            event.stop()
            assert event.values["mean_return"] > 0

    assert tiny_run(tmp_path, callback=stop_at_the_first_score).frames == 150
    assert "failed on the event 'start': KeyError('mean_return')" in capsys.readouterr().err


def test_the_command_imports_a_callback_only_where_it_is_named(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "watching.py").write_text("def tell(event):\n    print(event.kind, event.frames)")
    train = "train", "CartPole-v1", "--out=run", *flags(TINY)
    told = cli(*train, "--set=callbacks=[watching:tell]").out.splitlines()
    assert (told[0], told[-2]) == ("start 0", "end 400")
    del sys.modules["watching"]
    assert cli("evaluate", "run").status == 0
    extended = cli(*train, "--frames=420")
    assert (extended.status, "watching" in sys.modules) == (0, False)
    assert "the run had callbacks = ['watching:tell']. They are off" in extended.err
    assert cli(*train, "--set=callbacks=watching:nothing").status == 2


class Fading(Scripted):
    pay = 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, Fading.pay, *rest


def test_the_best_model_is_kept_across_a_resume(tmp_path):
    def set_pay(event):
        if event.kind == "evaluation":  # the one at 100 frames pays most
            Fading.pay = {50: 3, 100: 2, 150: 1}.get(event.frames, 0)

    for frames in (100, 200):
        tiny_run(tmp_path, Fading, frames=frames, eval_period_frames=50, keep_best=True, callback=set_pay)
    assert bayes_ucbdqn.load(tmp_path / "best.pt").frames == 100


def test_a_callback_must_be_a_function(tmp_path):
    with pytest.raises(InputError, match="a callback is a function"):
        tiny_run(tmp_path / "run", callback="watch")
    assert not (tmp_path / "run").exists()


def test_runs_in_several_threads_end_as_they_would_alone(tmp_path):
    together = threading.Barrier(2)

    def slow_torso(shape):
        first = torch.nn.Linear(*shape, 8)
        if threading.current_thread() is not threading.main_thread():
            try:
                together.wait(0.2)  # lets the other thread seed and draw, if nothing keeps it from that
            except threading.BrokenBarrierError:
                together.reset()
        return torch.nn.Sequential(first, torch.nn.Linear(8, 8))

    def train(name):
        return weights(tiny_run(tmp_path / name, torso=slow_torso, frames=60).folder)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, "ab")) == [train("alone")] * 2


def test_at_a_prompt_ctrl_c_saves_and_interrupts_without_ending_the_session(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    monkeypatch.setattr(Signalling, "countdown", 60)
    monkeypatch.setattr(Signalling, "signals", [2])
    with pytest.raises(KeyboardInterrupt):
        tiny_run(tmp_path, Signalling)
    assert bayes_ucbdqn.load(tmp_path).frames == 60
