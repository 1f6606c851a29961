"""From whatever a user passes as data to a dataset."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.offline.arrays import HDF5_SUFFIXES, ArrayDataset
from bayes_ucbdqn.offline.dataset import Dataset
from bayes_ucbdqn.offline.layouts import buffer_arrays

# A path or a Minari id, a dict of arrays, a DataFrame, a MinariDataset, or Stable-Baselines3's ReplayBuffer.
Data = Any


def open_dataset(data: Data, only: Collection[str] = ()) -> Dataset:
    """With `only`, a dataset of arrays is read without those of other names."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Mapping | pd.DataFrame):
        return ArrayDataset("arrays", data, only)
    if hasattr(data, "dones") and hasattr(data, "pos"):
        return ArrayDataset("the replay buffer", buffer_arrays(data))
    if isinstance(data, str | PathLike):
        if (path := Path(data)).is_file() or path.suffix.lower() in (".npz", *HDF5_SUFFIXES):
            return ArrayDataset.from_file(path, only)
    elif not hasattr(data, "episode_indices"):
        raise InputError(
            "a dataset is a path, a Minari dataset or its id, a dict of arrays, a DataFrame or a replay "
            f"buffer of Stable-Baselines3, not a {type(data).__name__}"
        )
    from bayes_ucbdqn.offline.minari_datasets import MinariDataset  # it needs an extra

    return MinariDataset(data)
