"""Datasets of arrays: what is read, and how what is wrong is named."""

import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

from bayes_ucbdqn import InputError
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline import arrays
from bayes_ucbdqn.offline.dataset import survey
from bayes_ucbdqn.offline.sources import open_dataset
from bayes_ucbdqn.offline.task import OfflineTask
from bayes_ucbdqn.runs.resources import claim_resources
from tests.support.logs import tiny_offline, walk


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE_VALUES", 28)  # seven steps, so that gaps are found across pieces


def checksum(data):
    dataset = open_dataset(data)
    return survey(dataset, dataset.describe(EnvSettings()), lambda: None).checksum


def changed(name, index, value):
    data = walk()
    data[name] = data[name].astype(type(value))
    data[name][index] = value
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            walk() | {"rewards": np.zeros(39)},
            "the lengths are unequal: observations 40, actions 40, rewards 39",
        ),
        (changed("rewards", 23, np.nan), "rewards[23] is nan"),
        (changed("observations", (17, 2), np.inf), "observations[17, 2] is inf"),
        (changed("observations", (17, 2), 1e300), "too large for float32"),
        (changed("next_observations", (19, 0), np.nan), "next_observations[19, 0] is nan"),
        (changed("actions", 30, -1), "actions[30] is -1, but it must be a whole number from 0"),
        (
            changed("actions", 30, 10**9),
            "actions[30] is 1000000000, but it must be a whole number from 0 to 65535",
        ),
        (changed("actions", 8, 0.5), "actions[8] is 0.5, but it must be a whole number"),
        (walk() | {"actions": np.full((40, 6), 0.1)}, "actions must hold one number a step, not (6,)"),
        (walk() | {"actions": np.eye(2)[np.zeros(40, int)]}, "actions must hold one number a step"),
        (walk() | {"actions": np.array(["left"] * 40)}, "cannot read actions: it must be a number"),
        (changed("terminations", 15, 2), "terminations[15] is 2"),
        (walk() | {"next_observations": np.zeros((40, 3))}, "but next_observations (40, 3)"),
        (walk() | {"observations": np.array([{}] * 40)}, "observations: Object arrays cannot be loaded"),
        (
            {"over" if key == "terminations" else key: each for key, each in walk().items()},
            "over, truncations",
        ),
        (walk() | {"action_masks": np.eye(2)[np.zeros(40, int)]}, "its mask forbids that action"),
        (walk() | {"action_masks": np.full((40, 2), 0.5)}, "1 for legal and 0 for illegal, not 0.5"),
        (walk(0), "is empty"),
    ],
)
def test_bad_data_is_named_before_anything_is_written(data, message, cli, tmp_path):
    np.savez(tmp_path / "log.npz", **data)
    result = cli("offline", tmp_path / "log.npz", "--out", tmp_path / "run")
    assert result.status == 2
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (changed("actions", 12, 2), r"actions\[12\] is 2, but it must be a whole number from 0 to 1"),
        (walk(shape=(5,)), r"shape \(5,\), not \(4,\)"),
        (walk() | {"observations": [[0.0], [0.0, 1.0]]}, "an array of numbers"),
        ([1, 2], "not a list"),
    ],
)
def test_a_dataset_must_fit_the_env(data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tiny_offline(data, tmp_path / "run", env="CartPole-v1")


@pytest.mark.parametrize("zeros", [[], [17]])
def test_actions_that_seem_to_count_from_one_get_a_warning(zeros, capsys, tmp_path):
    data = walk()
    data["actions"] += 1
    data["actions"][zeros] = 0
    tiny_offline(data, tmp_path)
    assert capsys.readouterr().err.count("never takes action 0") == (not zeros)


def test_files_that_are_no_dataset(cli, tmp_path):
    np.savez_compressed(tmp_path / "whole.npz", **walk())
    whole = (tmp_path / "whole.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:-100])
    (tmp_path / "flipped.npz").write_bytes(whole[:400] + bytes([whole[400] ^ 1]) + whole[401:])
    (tmp_path / "log.csv").write_text("action,reward\n1,0\n")
    for name in ("cut.npz", "flipped.npz", "log.csv", "missing.npz"):
        result = cli("offline", tmp_path / name, "--out", tmp_path / "run")
        assert (result.status, name in result.err) == (2, True), result.err


def test_a_dataset_beyond_memory_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for name, column in walk().items():
            with archive.open(f"{name}.npy", "w") as file:
                header = npy.header_data_from_array_1_0(column) | {"shape": (10**13, *column.shape[1:])}
                npy.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="does not fit in memory"):
        tiny_offline(tmp_path / "huge.npz", tmp_path / "run", env="CartPole-v1")


def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path):
    data = walk()
    blanks = np.where(data["terminations"][:, None], np.nan, data["next_observations"])
    loose = {
        "observations": np.asfortranarray(data["observations"], ">f8"),
        "next_observations": np.asfortranarray(blanks),
        "actions": data["actions"][:, None].astype(float),
        "rewards": data["rewards"][:, None],
        "terminations": data["terminations"].astype(int),
        "notes": np.array([{}]),
    }  # without truncations, which show as gaps
    np.savez_compressed(tmp_path / "loose.npz", **loose)
    assert checksum(tmp_path / "loose.npz") == checksum(loose) == checksum(data)
    assert checksum(data) == checksum({key: each.tolist() for key, each in data.items()})
    assert checksum(data) != checksum(changed("rewards", 39, 7.0))


@pytest.mark.parametrize(
    ("observations", "kind", "dtype", "scale"),
    [
        (np.arange(40), "discrete", "int32", 1),
        (np.arange(40.0), "vector", "float32", 1),
        (np.ones((40, 3), int), "vector", "float32", 1),
        (np.ones((40, 3), bool), "vector", "uint8", 1),
        (np.ones((40, 8, 8), np.uint8), "image", "uint8", 1 / 255),
        (np.ones((40, 8, 8), np.uint16), "image", "float32", 1),
    ],
)
def test_the_dtype_says_what_an_observation_is(observations, kind, dtype, scale, tmp_path):
    data = walk() | {"observations": observations, "next_observations": observations}
    agent = tiny_offline(data, tmp_path, updates=1)
    (component,) = agent.network.spec.components
    assert (component.kind, component.dtype, component.scale) == (kind, dtype, scale)
    assert agent.act(observations[-1]) in (0, 1)


def test_the_replay_buffer_holds_each_observation_once(monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE_VALUES", 2**16)
    data = walk(4000, (1000,))
    tracemalloc.start()
    task = OfflineTask(data)
    plan = task.plan({"device": "cpu"}, None)
    spec = task.spec(plan, None)
    with task.trainer(plan, spec, claim_resources(plan, spec)) as trainer:
        peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(trainer.replay) == 4000
    assert 1 < peak / data["observations"].nbytes < 1.4  # an eleventh row for each ten steps, and the pieces
