"""Which run a folder gets, and how a process leaves it."""

import errno
import fcntl
import os
import shutil
import signal
import stat
from functools import partial

import pytest

import bayes_ucbdqn
from bayes_ucbdqn import InputError, RunError
from bayes_ucbdqn.common.folder_names import folder_name, path_component
from bayes_ucbdqn.deep.trainer import OnlineTrainer
from bayes_ucbdqn.runs.signals import Stopped
from bayes_ucbdqn.runs.store.checkpoints import Checkpoints
from bayes_ucbdqn.runs.store.folder import RunFolder
from tests.support.envs import Signalling
from tests.support.runs import TINY, assert_same_run, exit_code, flags, new_process, rows, snapshot, tiny_run


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("finished"), frames=100, keep_models=True, keep_best=True).folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_overwrite_replaces_the_run_and_spares_other_files(cli, run, tmp_path):
    (run / "notes.txt").write_text("mine")
    result = cli("train", "Acrobot-v1", "--overwrite", "--out", run, *flags(TINY | {"max_episode_frames": 9}))
    assert result.status == 0
    fresh = tiny_run(tmp_path / "fresh", "Acrobot-v1", max_episode_frames=9).folder
    assert_same_run(run, fresh)
    assert {path.name for path in run.iterdir()} == {"notes.txt", *(path.name for path in fresh.iterdir())}


def test_overwrite_touches_nothing_but_a_run_and_only_for_a_run_that_can_start(run, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/run.json").write_text('{"from": "another tool"}')
    before = snapshot(tmp_path)
    for out, settings in [
        (tmp_path, {}),
        (tmp_path / "other", {}),
        (run, {"torso": "nature"}),
        (run, {"kappa": 2}),
    ]:
        with pytest.raises(InputError):
            tiny_run(out, overwrite=True, **settings)
    assert snapshot(tmp_path) == before


def test_overwrite_keeps_the_old_run_if_the_new_envs_do_not_start(run, monkeypatch):
    before = snapshot(run)
    monkeypatch.setattr(OnlineTrainer, "start_episodes", failing(errno.ECONNREFUSED))
    with pytest.raises(ConnectionRefusedError):
        tiny_run(run, overwrite=True)
    assert snapshot(run) == before


def test_overwrite_replaces_a_run_that_is_beyond_repair(run):
    for path in (run / "run.json", *run.glob("checkpoints/*")):
        path.write_bytes(b"")
    assert tiny_run(run, frames=20, overwrite=True).frames == 20


def test_a_run_that_failed_before_it_saved_anything_gives_way_to_other_settings(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        tiny_run(tmp_path, learning_rate=1e30, loss="squared")
    assert tiny_run(tmp_path, frames=60).frames == 60
    assert bayes_ucbdqn.read_run(tmp_path).config["learning_rate"] < 1


@pytest.mark.parametrize("keep_best", [True, False])
def test_a_run_that_failed_after_an_evaluation_is_only_replaced_on_request(tmp_path, monkeypatch, keep_best):
    train, step = partial(bayes_ucbdqn.train, out=tmp_path, num_envs=8), OnlineTrainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(OnlineTrainer, "step", lambda trainer: step(trainer) if trainer.frames < 24 else 1 / 0)
        train("CartPole-v1", eval_period_frames=16, keep_best=keep_best)
    # A resume from before best.pt would write over it.
    assert RunFolder(tmp_path).read_manifest().frames == 16 * keep_best
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="overwrite"):
        train("FrozenLake-v1", frames=8)
    assert snapshot(tmp_path) == before
    assert train("FrozenLake-v1", frames=8, overwrite=True).frames == 8


@pytest.mark.parametrize("change", [{"final_eval_episodes": 3}, {"eval_epsilon": 1}, {"eval_policy": "mean"}])
def test_a_finished_run_is_evaluated_again_under_new_settings(tmp_path, change):
    train = partial(bayes_ucbdqn.train, "CartPole-v1", frames=32, eval_period_frames=16)
    train(out=tmp_path / "a", keep_replay=False)
    for out in "ab":
        train(out=tmp_path / out, **change)
    (_, again), (_, straight) = (rows(tmp_path / out / "evaluations.csv") for out in "ab")
    assert again == straight
    assert bayes_ucbdqn.read_run(tmp_path / "a").config.items() >= change.items()
    assert bayes_ucbdqn.evaluate(tmp_path / "a") == bayes_ucbdqn.evaluate(tmp_path / "b")


def test_a_finished_run_says_which_settings_come_too_late(run, capsys):
    tiny_run(run, frames=100, eval_episodes=9)
    assert "too late to change eval_episodes" in capsys.readouterr().err


@pytest.mark.parametrize("litter", [".DS_Store", "._run", "Thumbs.db"])
def test_a_file_managers_litter_is_not_foreign(tmp_path, litter):
    (tmp_path / litter).touch()
    assert tiny_run(tmp_path, frames=2).frames == 2


def test_fewer_frames_than_a_finished_run_has_are_warned_of_and_never_stored(run, capsys):
    (run / "model.pt").unlink()
    assert tiny_run(run, frames=50).frames == 100
    assert "you asked for 50 frames, but the run is finished at 100" in capsys.readouterr().err
    assert bayes_ucbdqn.read_run(run).config["frames"] == 100


def test_folder_names_are_readable_and_distinct_and_older_ones_are_found(tmp_path, monkeypatch):
    assert folder_name("minigrid:MiniGrid-Empty-5x5-v0") == "minigrid_MiniGrid-Empty-5x5-v0"
    assert len({folder_name(label) for label in ("κ=1", "λ=1", "=1")}) == 3
    monkeypatch.chdir(tmp_path)
    env = type("Größe", (Signalling,), {"__module__": "mine"})
    folder = tiny_run(None, env, frames=10).folder.parents[1]
    assert folder.name == folder_name("mine:Größe")
    older = folder.rename(folder.with_name(path_component("mine:Größe")))
    assert tiny_run(None, env, frames=20).folder.parents[1] == older != folder


@pytest.mark.parametrize("gone", [shutil.rmtree, lambda path: path.rename(path.with_name("moved"))])
def test_a_process_whose_folder_went_writes_nothing_into_its_successor(tmp_path, gone):
    run, successor = tmp_path / "run", {}

    def replace(event):
        if event.frames >= 100 and not successor:
            gone(run)
            tiny_run(run, seed=1, frames=20)
            successor.update(snapshot(run))

    with pytest.raises(RunError, match="no longer this run's folder"):
        tiny_run(run, callback=replace)
    assert snapshot(run) == successor


def run_and_die_without_locks(out):
    fcntl.flock = failing(errno.ENOSYS)
    tiny_run(out, callback=lambda event: signal.raise_signal(signal.SIGKILL))


def test_on_a_disk_without_locks_a_killed_run_resumes_and_two_processes_never_mix(
    tmp_path, monkeypatch, capsys
):
    assert exit_code(new_process(run_and_die_without_locks, tmp_path)) == -signal.SIGKILL
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    assert not RunFolder(tmp_path).is_locked()
    with pytest.raises(RunError, match="no longer this run's folder"):
        tiny_run(tmp_path, callback=lambda event: event.kind == "log" and tiny_run(tmp_path, frames=80))
    assert "a disk without locks" in capsys.readouterr().err
    assert bayes_ucbdqn.read_run(tmp_path).metrics["frames"].tolist() == [50, 80]


def test_a_disk_that_cannot_sync_folders_will_do(tmp_path, monkeypatch):
    refuse = failing(errno.EINVAL)
    monkeypatch.setattr(os, "fsync", lambda file: stat.S_ISDIR(os.fstat(file).st_mode) and refuse())
    assert tiny_run(tmp_path, frames=2).frames == 2


def test_a_disk_that_is_full_from_the_start_claims_no_checkpoint(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(RunError, match="No space left on device"):
        bayes_ucbdqn.train("CartPole-v1", out=tmp_path, **TINY)
    assert "Nothing was saved yet" in capsys.readouterr().err


def test_a_hangup_saves_unless_it_is_ignored_as_under_nohup(tmp_path, monkeypatch):
    monkeypatch.setattr(Signalling, "signals", [signal.SIGHUP])
    before = signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        monkeypatch.setattr(Signalling, "countdown", 60)
        with pytest.raises(Stopped) as stop:
            tiny_run(tmp_path, Signalling)
        assert (stop.value.code, RunFolder(tmp_path).read_manifest().frames) == (129, 60)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        Signalling.countdown = 80
        assert tiny_run(tmp_path, Signalling, frames=120).frames == 120
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_signal_during_the_final_save_ends_the_program_once_the_run_is_finished(cli, run, monkeypatch):
    prune = Checkpoints.prune
    monkeypatch.setattr(Checkpoints, "prune", lambda self: (signal.raise_signal(signal.SIGTERM), prune(self)))
    result = cli("train", "CartPole-v1", "--out", run, "--frames=110")
    assert (result.status, RunFolder(run).read_manifest().status) == (143, "finished")
    assert result.out.startswith("Final score after 110 frames")


def test_a_solved_deep_seas_result_is_its_verdict(cli, tmp_path):
    outputs = [cli("train", "deep-sea-3", "--out", tmp_path, "--set=batch_size=8").out for _ in range(2)]
    assert outputs[0] == outputs[1]
    assert ("Solved at episode" in outputs[0], "score" in outputs[0]) == (True, False)
