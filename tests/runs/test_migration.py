"""Runs as versions 0.1 (`format-1`) and 0.2 (the archive) stored them. They are never written again."""

import hashlib
import json
import shutil
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import pytest

import bayes_ucbdqn
from bayes_ucbdqn.common.files import DamagedFile, digest
from bayes_ucbdqn.deep.trainer import Trainer
from bayes_ucbdqn.deep.writer import ReplayWriter
from bayes_ucbdqn.envs.kwargs import encoded
from bayes_ucbdqn.envs.source import find_env
from bayes_ucbdqn.runs.config import plan
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.migration import MEANT_WHEN_MISSING
from bayes_ucbdqn.runs.store.folder import RunFolder, conflicts
from bayes_ucbdqn.runs.store.reading import check_results
from tests.support.runs import rows, weights

FORMAT_1 = Path(__file__).parent / "format-1"
ARCHIVE = Path(__file__).parent / "format-1-v0.2.tar.xz"
FIRST = tomllib.loads((FORMAT_1 / "config.toml").read_text("utf-8"))


def test_the_stored_run_is_frozen():
    checksum = hashlib.sha256(FORMAT_1.with_suffix(".json").read_bytes())
    for name in sorted(path.relative_to(FORMAT_1).as_posix() for path in FORMAT_1.rglob("*.*")):
        checksum.update(name.encode() + (FORMAT_1 / name).read_bytes())
    assert checksum.hexdigest() == "f18ed7106d01f12e3a396dbdd9872439e54bc30d0c91cfd536f8a61c7d0d41a3", (
        "add a migration instead"
    )


def test_it_reads_with_every_setting_of_today_and_resumes_without_a_complaint(tmp_path, capsys):
    run = bayes_ucbdqn.read_run(FORMAT_1)
    assert set(run.config) == set(Config.model_fields)
    assert (len(run.episodes), len(run.evaluations), len(run.metrics)) == (22, 1, 4)
    bayes_ucbdqn.train("FrozenLake-v1", out=shutil.copytree(FORMAT_1, tmp_path / "run"), device="cpu")
    assert "changed" not in capsys.readouterr().err


def test_a_model_without_a_checksum_in_the_manifest_is_checked_as_an_archive(tmp_path):
    folder = RunFolder(shutil.copytree(FORMAT_1, tmp_path / "run"))
    folder.write_manifest(folder.read_manifest().model_copy(update={"status": "finished"}))
    check_results(folder)
    folder.model.write_bytes(folder.model.read_bytes().replace(b"FrozenLake", b"FrozenCake"))
    with pytest.raises(DamagedFile, match=r"model\.pt"):
        check_results(folder)


def test_arguments_that_were_stored_without_their_types_still_match():
    stored = {"env_kwargs": {"size": [8, 8], "map": "a.txt", "cells": {"1": "wall"}}}
    given = {"size": (8, 8), "map": Path("a.txt"), "cells": {1: "wall"}}
    assert conflicts(stored, {"env_kwargs": encoded(given)}) == []
    assert conflicts(stored, {"env_kwargs": encoded(given | {"size": (8, 9)})}) == ["env_kwargs"]
    odd = {"env_kwargs": encoded({"x": np.nan, "y": np.float32([np.nan]), "z": {(0, 1): None}})}
    assert conflicts(odd, odd) == []


def test_every_setting_is_in_the_first_release_or_in_the_table():
    assert sorted([*FIRST, *MEANT_WHEN_MISSING]) == sorted(Config.model_fields)


def test_an_old_config_file_keeps_its_meaning_and_any_other_file_gets_the_preset():
    env = find_env(FIRST["env"])
    assert plan.new_plan(env, FIRST).config.to_dict() == FIRST | MEANT_WHEN_MISSING
    assert plan.new_plan(env, FIRST | {"dueling": True}).config.dueling
    many = {key: FIRST[key] for key in list(FIRST)[:60]}
    assert plan.new_plan(env, many).config.normalize_observations


def test_the_archive_is_frozen():
    assert hashlib.sha256(ARCHIVE.read_bytes()).hexdigest()[:32] == "d744f4ccfca0b6ab5178eedfed75bd75"


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def go_on(folder, more):
    config = bayes_ucbdqn.read_run(folder).config
    if config["data"]:
        return bayes_ucbdqn.train_offline(folder.parent / "data.npz", out=folder, updates=50 + more)
    return bayes_ucbdqn.train(
        config["env"], out=folder, frames=RunFolder(folder).read_manifest().frames + more
    )


@pytest.mark.parametrize("name", ["cartpole", "taxi", "pong", "rainbow", "rlsvi", "count", "offline"])
def test_a_run_of_0_2_has_its_q_values_settings_and_replay_and_goes_on(stored, name, monkeypatch):
    folder, expected = stored / name, json.loads((stored / "expected.json").read_text())[name]
    config = tomllib.loads((folder / "config.toml").read_text("utf-8"))
    if name == "offline":
        observations = np.load(stored / "data.npz")["observations"][:2]
    else:
        env = bayes_ucbdqn.make_env(config["env"], preset=config["preset"])
        observations = [env.reset(seed=seed)[0] for seed in (0, 1)]
    agent = bayes_ucbdqn.load(folder)
    np.testing.assert_allclose([agent.q_values(x) for x in observations], expected["q_values"], atol=1e-5)

    batches, load = [], Trainer.load_state_dict

    def load_and_look(trainer, state):
        load(trainer, state)
        batches.append(trainer.replay.gather(trainer.replay.slots()))

    monkeypatch.setattr(Trainer, "load_state_dict", load_and_look)
    before, episodes = weights(folder), rows(folder / "episodes.csv")
    go_on(folder, more=80)
    assert len(batches[0].slots) >= expected["transitions"]
    assert (
        weights(folder)["trained.torsos.0.1.weight" if name != "pong" else "trained.torsos.0.0.weight"]
        not in before.values()
    )
    assert rows(folder / "episodes.csv")[: len(episodes)] == episodes
    manifest = RunFolder(folder).read_manifest()
    assert manifest.exact and manifest.config == config | {"frames": manifest.frames} | {
        key: value for key, value in MEANT_WHEN_MISSING.items() if key not in config
    }
    go_on(folder, more=160)  # now from format 2
    assert not list(folder.glob("replay/records-*"))


@pytest.mark.parametrize("name", ["cartpole", "taxi", "pong", "rainbow", "rlsvi", "count"])
def test_each_record_of_0_2_becomes_the_same_transition(stored, name, monkeypatch):
    expected, batches = json.loads((stored / "expected.json").read_text())[name], []

    def look(writer, unfinished):  # the migration's last act is to store the records of fewer than n steps
        batches.append(writer._replay.gather(writer._replay.slots()))
        raise KeyboardInterrupt

    monkeypatch.setattr(ReplayWriter, "store", look)
    with pytest.raises(KeyboardInterrupt):
        go_on(stored / name, more=80)
    batch = batches[0]._replace(rewards=batches[0].rewards + batches[0].fields.get("reward_noise", 0))
    checksums = {
        key: digest(getattr(batch, key).contiguous().numpy().tobytes()) for key in expected["replay"]
    }
    assert (len(batch.slots), checksums) == (expected["transitions"], expected["replay"])


def test_the_old_checkpoint_still_serves_if_the_first_new_one_is_lost(stored, capsys):
    folder = stored / "cartpole"
    go_on(folder, more=80)
    after = weights(folder)
    max(folder.glob("checkpoints/*")).unlink()
    (folder / "model.pt").unlink()
    go_on(folder, more=0)
    assert "Falling back" in capsys.readouterr().err
    assert weights(folder) == after
