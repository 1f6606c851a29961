"""Data as other libraries lay it out reads like our own."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bayes_ucbdqn import InputError
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline.dataset import Steps
from bayes_ucbdqn.offline.sources import open_dataset
from tests.support.logs import tiny_offline, walk


def read(data):
    """The spec and all steps, but for what follows a termination."""
    dataset = open_dataset(data)
    spec = dataset.describe(EnvSettings())
    steps = Steps(*map(np.concatenate, zip(*dataset.read(spec), strict=True)))
    steps.truncated[steps.terminated] = False
    assert len(steps.actions) == dataset.steps
    return spec, [column.tolist() for column in steps]


def as_d4rl(data):
    names = {"terminations": "terminals", "truncations": "timeouts"}
    return {names.get(name, name): column for name, column in data.items()}


def test_d4rl_names_and_an_array_that_is_not_read(capsys):
    assert read(as_d4rl(walk()) | {"infos": np.zeros(40)}) == read(walk())
    assert capsys.readouterr().err == "warning: arrays: not read: infos\n"


def test_a_d4rl_file_without_next_observations_loses_only_the_steps_that_timed_out(tmp_path, capsys):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        file.update(as_d4rl(walk()) | {"infos/qpos": np.zeros(40)})
        del file["next_observations"]
    kept = {name: np.delete(column, [19, 39], axis=0) for name, column in walk().items()}
    assert read(tmp_path / "data.hdf5") == read(kept)
    assert "not read: infos" in capsys.readouterr().err


def as_a_buffer(data, envs, spare=0):
    """Each env has an equal part of the steps. `spare` rows have not been written."""
    data = data | {"dones": data["terminations"] | data["truncations"], "timeouts": data["truncations"]}
    arrays = {}
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        column = data[name]
        column = column[:, None] if column.dtype == np.int64 else column.astype(np.float32)
        column = np.stack(np.split(column, envs), axis=1)
        arrays[name] = np.concatenate([column, np.zeros_like(column[:spare])])
    return arrays


@pytest.mark.parametrize("envs", [1, 4])
@pytest.mark.parametrize("numbered", [False, True])
def test_a_replay_buffer_of_stable_baselines3(envs, numbered, capsys):
    data = walk() | {"rewards": np.arange(40.0)}
    if numbered:
        data |= {name: (9 * abs(data[name][:, 0])).astype(int) for name in data if "observations" in name}
    unfilled = as_a_buffer(data, envs, spare=3)
    wrapped = {name: np.roll(each, 7, axis=0) for name, each in as_a_buffer(data, envs).items()}
    buffers = (
        SimpleNamespace(**unfilled, pos=40 // envs, full=False),
        SimpleNamespace(**wrapped, pos=7, full=True),
    )
    assert [read(each) for each in (unfilled, *buffers)] == [read(data)] * 3
    assert not capsys.readouterr().err


def test_dict_observations():
    data = walk()
    for name in ("observations", "next_observations"):
        data[name] = {"place": data[name][:, :3], "side": (data[name][:, 3] > 0).astype(int)}
    spec, _ = read(data)
    assert [(each.path, each.kind) for each in spec.components] == [
        (("place",), "vector"),
        (("side",), "discrete"),
    ]


def test_tables_with_mixed_columns(tmp_path):
    data, tables = walk(), {}
    for name in ("observations", "next_observations"):
        wear, day = data[name][:, 0], data[name][:, 1] > 0
        tables[name] = pd.DataFrame({"wear": pd.array(wear, "Float32"), "day": day})
        data[name] = np.column_stack([wear, day])
    tables["next_observations"].loc[data["terminations"], "wear"] = pd.NA
    tables["next_observations"] = tables["next_observations"][["day", "wear"]]
    assert read(data | tables) == read(data)
    assert read(pd.DataFrame({name: list(column) for name, column in data.items()})) == read(data)

    agent, table = tiny_offline(data | tables, tmp_path), tables["observations"]
    assert agent.act_batch(table).tolist() == agent.act_batch(data["observations"]).tolist()
    assert agent.act(table.iloc[0]) == agent.act(data["observations"][0])
    with pytest.raises(InputError, match=r"column 'shift' holds no numbers.*get_dummies"):
        read(data | {"observations": table.assign(shift="day")})


def test_masks_among_the_arrays(tmp_path):
    data = walk()
    masks = np.column_stack([np.ones((40, 2)), np.arange(40) % 2])  # no step takes the third action
    spec, (observations, *_, truncated, _) = read(data | {"action_masks": masks})
    assert (spec.masked, spec.actions) == (True, 3)
    assert spec.mask_in(np.array(observations)).tolist() == masks.tolist()
    assert np.flatnonzero(truncated).tolist() == [19, 39]
    agent = tiny_offline(data | {"action_masks": masks}, tmp_path)
    assert agent.act(data["observations"][0], [0, 0, 1]) == 2


def test_a_run_that_began_without_reading_an_array_goes_on_without_it(tmp_path):
    tiny_offline(walk(), tmp_path, updates=10)
    assert tiny_offline(walk() | {"action_masks": np.ones((40, 2))}, tmp_path).frames == 30
