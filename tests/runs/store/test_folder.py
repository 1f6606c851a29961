"""Guards on the run folder, and damage to it."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import bayes_ucbdqn
from bayes_ucbdqn import InputError, RunError
from bayes_ucbdqn.common import files
from bayes_ucbdqn.deep.trainer import OnlineTrainer
from bayes_ucbdqn.runs import outcome
from bayes_ucbdqn.runs.config import plan
from bayes_ucbdqn.runs.store.folder import RunFolder
from tests.support.runs import rows, snapshot, tiny_run, weights

FORMAT_1 = Path(__file__).parents[1] / "format-1"


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGES = {
    "missing": Path.unlink,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:30]),
    "flipped": flip,
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    tiny_run(root / "straight")
    for frames in (200, 260):
        tiny_run(root / "partial", frames=frames)
    return root


@pytest.fixture
def run(originals, tmp_path):
    """A run with checkpoints at 200 and 260 frames."""
    return shutil.copytree(originals / "partial", tmp_path / "run")


@pytest.fixture
def finish(originals, run):
    """Extends `run`, checks it against a straight run, and returns the frame that it resumed from."""

    def extend():
        tiny_run(run)
        assert weights(run) == weights(originals / "straight")
        assert rows(run / "episodes.csv") == rows(originals / "straight/episodes.csv")
        return RunFolder(run).read_manifest().starts[-1]["frames"]

    return extend


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    ("pattern", "resumed_from"),
    [
        ("checkpoints/*", 200),
        ("replay/observations-*", 200),
        ("replay/steps-*", 200),
        ("run.json", 260),
        ("config.toml", 260),
        ("episodes.csv", 260),
        ("evaluations.csv", 260),
    ],
)
def test_a_damaged_file_is_named_and_the_run_recovers(run, finish, capsys, pattern, resumed_from, damage):
    victim = max(run.glob(pattern))
    DAMAGES[damage](victim)
    assert finish() == resumed_from
    assert victim.name in capsys.readouterr().err


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_model_is_refused_and_training_again_restores_it(run, damage):
    before = weights(run)
    DAMAGES[damage](run / "model.pt")
    with pytest.raises(InputError, match=r"model\.pt is"):
        bayes_ucbdqn.load(run)
    tiny_run(run, frames=260)
    assert weights(run) == before


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("what", ["a chunk that both checkpoints share", "both checkpoints"])
def test_without_a_usable_checkpoint_the_run_stops_and_changes_nothing(run, what, damage):
    victims = (
        sorted(run.glob("replay/observations-*"))[-3:-2]
        if "chunk" in what
        else list(run.glob("checkpoints/*"))
    )
    for victim in victims:
        DAMAGES[damage](victim)
    before = snapshot(run)
    with pytest.raises(InputError, match=f"no checkpoint is usable.*{victims[0].name}"):
        tiny_run(run)
    assert snapshot(run) == before


def test_a_save_writes_only_what_is_new_and_clean_up_spares_the_fallback(run, finish):
    before = {path: path.stat().st_mtime_ns for path in run.glob("replay/*")}
    tiny_run(run, frames=398)  # the whole ring is overwritten, so the two checkpoints share nothing
    kept = {path: path.stat().st_mtime_ns for path in run.glob("replay/*") if path in before}
    assert 0 < len(kept) < len(before)
    assert kept.items() <= before.items()
    assert len(list(run.glob("checkpoints/*"))) == 2
    max(run.glob("checkpoints/*")).unlink()
    assert finish() == 260


@pytest.mark.parametrize("good_writes", range(0, 22, 2))
def test_a_full_disk_leaves_a_usable_checkpoint(run, finish, monkeypatch, good_writes):
    writes = iter(range(good_writes))

    def fsync(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", fsync)
        with pytest.raises(RunError, match="No space left"):
            tiny_run(run, checkpoint_period_seconds=1e-6)
    assert not list(run.rglob("*.partial"))
    assert finish() >= 260


def test_nan_weights_never_replace_a_good_checkpoint(run, finish, monkeypatch):
    before, step = weights(run), OnlineTrainer.step

    def poisoned(trainer):
        episodes = step(trainer)
        next(trainer.network.parameters()).data[0, 0] = torch.nan
        return episodes

    with monkeypatch.context() as patch:
        patch.setattr(OnlineTrainer, "step", poisoned)
        with pytest.raises(RunError, match="weights are non-finite"):
            tiny_run(run, frames=262, log_period_frames=10**6)
    assert weights(run) == before
    assert finish() == 260


def test_another_ale_py_version_is_reported_and_recorded(run, finish, monkeypatch, capsys):
    version = outcome.version
    monkeypatch.setattr(outcome, "version", lambda name: "0.99" if name == "ale-py" else version(name))
    finish()
    assert f"ale-py {version('ale-py')}, and this is 0.99" in capsys.readouterr().err
    assert RunFolder(run).read_manifest().starts[-1]["versions"]["ale-py"] == "0.99"


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"kappa": 0.5}, "kappa is 0.85, not 0.5"),
        ({"seed": 1}, "seed is 0"),
        ({"env": "Acrobot-v1"}, "env is"),
    ],
)
def test_a_contradiction_is_refused_with_the_difference(run, change, shown):
    before = snapshot(run)
    with pytest.raises(InputError, match=shown):
        tiny_run(run, **change)
    assert snapshot(run) == before


def test_stored_settings_are_the_base_even_if_the_preset_has_changed(run, originals, monkeypatch):
    monkeypatch.setattr(plan, "read_preset", lambda *_: {"learning_rate": 1.0})
    bayes_ucbdqn.train("CartPole-v1", out=run, frames=400, eval_period_frames=10, log_period_frames=7)
    assert weights(run) == weights(originals / "straight")


@pytest.mark.parametrize("frames", [100, 260])
def test_a_finished_run_is_left_as_it_is(run, frames):
    before = snapshot(run)
    assert tiny_run(run, frames=frames).frames == 260
    assert snapshot(run) == before


@pytest.mark.parametrize("frames", [260, 300])
def test_a_run_without_its_replay_loads_but_cannot_be_extended(run, frames):
    tiny_run(run, frames=frames, keep_replay=False)
    assert not (run / "replay").exists()
    (run / "model.pt").unlink()
    (run / "run.json").unlink()
    assert tiny_run(run, frames=frames).frames == frames
    with pytest.raises(InputError, match="replay was dropped"):
        tiny_run(run)


def test_a_finished_runs_cut_log_is_written_again_and_kept(run, capsys):
    whole = (run / "evaluations.csv").read_bytes()
    (run / "evaluations.csv").write_bytes(whole[:-9])
    tiny_run(run, frames=260)
    assert "evaluations.csv" in capsys.readouterr().err
    assert [(run / f"evaluations.csv{end}").read_bytes() for end in ("", ".old")] == [whole, whole[:-9]]


def test_an_unreadable_checkpoint_falls_back_too(run):
    newest = max(run.glob("checkpoints/*"))
    newest.unlink()
    newest.symlink_to(newest)
    tiny_run(run)
    assert RunFolder(run).read_manifest().starts[-1]["frames"] == 200


def test_fewer_frames_cannot_finish_an_unfinished_run(tmp_path):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    with pytest.raises(InputError, match="already at 202 of 260"):
        bayes_ucbdqn.train("FrozenLake-v1", out=run, frames=100, keep_replay=False)


def test_a_newer_format_is_refused_by_name(run):
    (run / "run.json").write_text(json.dumps({"format": 3}))
    torch.save({"format": 3}, run / "model.pt")
    for attempt in (tiny_run, bayes_ucbdqn.load):
        with pytest.raises(InputError, match=r"format 3.*Upgrade"):
            attempt(run)


def test_a_pickled_payload_is_not_run(run):
    class Payload:
        def __reduce__(self):
            return Path.touch, (run / "ran",)

    torch.save({"format": 1, "weights": Payload()}, run / "model.pt")
    with pytest.raises(InputError, match="not a model"):
        bayes_ucbdqn.load(run / "model.pt")
    assert not (run / "ran").exists()


def test_a_folder_of_format_1_opens_and_resumes(tmp_path):
    """The folder is as a release wrote it. Never write it again: add a migration instead."""
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    expected = json.loads((FORMAT_1.parent / "format-1.json").read_text())
    episodes = rows(run / "episodes.csv")
    np.testing.assert_allclose(bayes_ucbdqn.load(run).q_values([0, 0]), expected["stored"], atol=1e-5)
    agent = bayes_ucbdqn.train("FrozenLake-v1", out=run, device="cpu")
    np.testing.assert_allclose(
        agent.q_values([0, 0]), expected["resumed"], atol=0.03
    )  # that release's result
    assert rows(run / "episodes.csv")[: len(episodes)] == episodes
    manifest = RunFolder(run).read_manifest()
    assert (manifest.exact, manifest.starts[-1]["frames"], manifest.frames) == (True, 202, 260)
