"""Logs as arrays: what is read, and how what is wrong is named."""

import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

from bayes_ucbdqn import InputError
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline import arrays
from bayes_ucbdqn.offline.dataset import survey
from bayes_ucbdqn.offline.task import OfflineTask, open_dataset
from tests.support.logs import tiny_offline, walk


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE_VALUES", 28)  # seven rows, so that rows are counted across pieces


def checksum(data):
    log = open_dataset(data)
    return survey(log, log.describe(EnvSettings()), lambda: None).checksum


def changed(name, index, value):
    log = walk()
    log[name] = log[name].astype(type(value))
    log[name][index] = value
    return log


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (walk() | {"rewards": np.zeros(39)}, "rewards has no row 39. The lengths are unequal"),
        (changed("rewards", 23, np.nan), "rewards[23] is nan"),
        (changed("observations", (17, 2), np.inf), "observations[17, 2] is inf"),
        (changed("observations", (17, 2), 1e300), "observations[17, 2] is 1e+300"),
        (changed("next_observations", (19, 0), np.nan), "next_observations[19, 0] is nan"),
        (changed("actions", 30, -1), "actions[30] is -1, but it must be from 0"),
        (changed("actions", 30, 10**9), "actions[30] is 1000000000, but it must be from 0 to 65535"),
        (changed("actions", 8, 0.5), "actions[8] is 0.5, but it must be a whole number. Q-learning cannot"),
        (walk() | {"actions": np.full((40, 6), 0.1)}, "continuous actions"),
        (walk() | {"actions": np.eye(2)[np.zeros(40, int)]}, "actions must hold one number a row"),
        (walk() | {"actions": np.array(["left"] * 40)}, "actions must hold numbers"),
        (changed("terminations", 15, 2), "terminations[15] is 2"),
        (walk() | {"next_observations": np.zeros((40, 3))}, "each of the next_observations has (3,)"),
        (walk() | {"observations": np.array([{}] * 40)}, "observations holds pickled objects"),
        ({"terminals" if key == "terminations" else key: each for key, each in walk().items()}, "terminals"),
        (walk(0), "is empty"),
    ],
)
def test_bad_data_is_named_before_anything_is_written(log, message, cli, tmp_path):
    np.savez(tmp_path / "log.npz", **log)
    result = cli("offline", tmp_path / "log.npz", "--out", tmp_path / "run")
    assert result.status == 2
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (changed("actions", 12, 2), r"actions\[12\] is 2, but it must be from 0 to 1"),
        (walk(shape=(5,)), r"shape \(5,\), not \(4,\)"),
        (walk() | {"observations": [[0.0], [0.0, 1.0]]}, "not an array of numbers"),
        ([1, 2], "not a list"),
    ],
)
def test_a_log_must_fit_the_env(log, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tiny_offline(log, tmp_path / "run", env="CartPole-v1")


@pytest.mark.parametrize("zeros", [[], [17]])
def test_actions_that_seem_to_count_from_one_get_a_warning(zeros, capsys, tmp_path):
    log = walk()
    log["actions"] += 1
    log["actions"][zeros] = 0
    tiny_offline(log, tmp_path)
    assert capsys.readouterr().err.count("never takes action 0") == (not zeros)


def test_files_that_are_no_log(cli, tmp_path):
    np.savez_compressed(tmp_path / "whole.npz", **walk())
    whole = (tmp_path / "whole.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:-100])
    (tmp_path / "flipped.npz").write_bytes(whole[:400] + bytes([whole[400] ^ 1]) + whole[401:])
    (tmp_path / "log.csv").write_text("action,reward\n1,0\n")
    for name in ("cut.npz", "flipped.npz", "log.csv", "missing.npz"):
        result = cli("offline", tmp_path / name, "--out", tmp_path / "run")
        assert (result.status, name in result.err) == (2, True), result.err


def test_a_log_beyond_memory_is_refused_from_its_headers(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for name, column in walk().items():
            with archive.open(f"{name}.npy", "w") as file:
                header = npy.header_data_from_array_1_0(column) | {"shape": (10**13, *column.shape[1:])}
                npy.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=r"does not fit in memory: its 10,000,000,000,000 steps .* near row"):
        tiny_offline(tmp_path / "huge.npz", tmp_path / "run", env="CartPole-v1")


def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path):
    log = walk()
    blanks = np.where(log["terminations"][:, None], np.nan, log["next_observations"])
    loose = {
        "observations": np.asfortranarray(log["observations"], ">f8"),
        "next_observations": np.asfortranarray(blanks),
        "actions": log["actions"][:, None].astype(float),
        "rewards": log["rewards"][:, None],
        "terminations": log["terminations"].astype(int),
        "notes": np.array([{}]),
    }  # without truncations, which show as gaps
    np.savez_compressed(tmp_path / "loose.npz", **loose)
    assert checksum(tmp_path / "loose.npz") == checksum(loose) == checksum(log)
    assert checksum(log) == checksum({key: each.tolist() for key, each in log.items()})
    assert checksum(log) != checksum(changed("rewards", 39, 7.0))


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
    log = walk() | {"observations": observations, "next_observations": observations}
    agent = tiny_offline(log, tmp_path, updates=1)
    (component,) = agent.network.spec.components
    assert (component.kind, component.dtype, component.scale) == (kind, dtype, scale)
    assert agent.act(observations[-1]) in (0, 1)


def test_memory_holds_each_observation_once(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE_VALUES", 2**16)
    np.savez(tmp_path / "log.npz", **(log := walk(4000, (1000,))))
    tracemalloc.start()
    task = OfflineTask(tmp_path / "log.npz")
    plan = task.plan({"device": "cpu"}, None)
    spec = task.spec(plan, None)
    with task.trainer(plan, spec, task.claim(plan, spec)) as trainer:
        peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(trainer.replay) == 4000
    assert 1 < peak / log["observations"].nbytes < 1.4  # an eleventh row for each ten steps, and the pieces
