"""Reads and writes Minari datasets. Neither ever makes the env that a dataset names."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gymnasium
import numpy as np
from gymnasium.envs import registration
from pydantic import TypeAdapter

from bayes_ucbdqn.common.env_spec import MASK_KEY, EnvSpec
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.common.plugins import import_extra
from bayes_ucbdqn.envs.masks import USUAL_NAMES, mask_names
from bayes_ucbdqn.envs.observations import describe
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.offline.dataset import (
    Steps,
    action_indices,
    are_raw_screens,
    flags,
    illegal_actions,
    naming,
    numbers,
    packed,
    require_legal,
)

minari = import_extra("minari", extra="offline")
_Storage = minari.dataset.minari_storage.MinariStorage
_SYMBOLS = "bayes_ucbdqn_symbols"  # in the metadata: grids of categories, which a space declares as pixels
_KEYS = "bayes_ucbdqn_keys"  # and the keys of Dicts that are stored under another name, by that name


def _is_id(name: str) -> bool:
    try:
        minari.dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError):  # the second is for an id without a version
        return False
    return True


def _find(name: str) -> Path:
    roots = [Path(name), *([minari.storage.get_dataset_path(name)] if _is_id(name) else [])]
    for folder in (each for root in roots for each in (root / "data", root)):
        if (folder / "metadata.json").is_file():
            return folder
    places = " or ".join(map(str, roots))
    hint = (
        f"`minari download {name}` fetches a public one"
        if _is_id(name)
        else "A dataset of arrays ends in .npz or .hdf5"
    )
    raise InputError(f"there is no Minari dataset at {places}. {hint}")


class MinariDataset:
    def __init__(self, data: Any) -> None:
        """`data` is a dataset's folder, the id of one on this machine, or one that Minari has loaded."""
        is_loaded = isinstance(data, minari.MinariDataset)
        self.name = name = data.id if is_loaded else str(data)
        folder = data.storage.data_path if is_loaded else _find(name)
        with self._reading():
            metadata = _Storage.read_raw_metadata(folder)
            if not (is_loaded or {"observation_space", "action_space"} <= metadata.keys()):
                raise InputError(
                    f"{name} does not state its spaces. Minari would import the dataset's env to find them, "
                    "and a dataset must not run code"
                )
            self._storage = data.storage if is_loaded else _Storage.read(folder)
            # One that is loaded may have been filtered or split.
            self._episodes = data.episode_indices if is_loaded else range(int(metadata["total_episodes"]))
            self.steps = int(data.total_steps if is_loaded else metadata["total_steps"])
            self._symbols = TypeAdapter(dict[str, tuple[int, ...]]).validate_python(
                metadata.get(_SYMBOLS, {})
            )
            keys = TypeAdapter(dict[str, str | int]).validate_python(metadata.get(_KEYS, {}))
        self._with_own_keys = partial(_renamed, rename=lambda key: keys.get(key, key))
        if min(self.steps, len(self._episodes)) < 1:
            raise InputError(f"{name} is empty")

    def describe(self, settings: EnvSettings) -> EnvSpec:
        with naming(self.name):
            stored = self._storage.observation_space, self._storage.action_space
            observations, actions = self._with_own_keys(stored)
            spec = describe(observations, actions, settings)
        symbols = {"kind": "symbols", "scale": 1.0, "channel_axis": "last"}
        components = tuple(
            each.model_copy(update=symbols | {"counts": counts})
            if (counts := self._symbols.get(each.label))
            else each
            for each in spec.components
        )
        infos = next(self._read_episodes())["infos"] or {}
        if not spec.masked and (key := _mask_key(infos, spec, mask_names(settings.mask_key))):
            spec = spec.model_copy(update={"masked": True, "mask_key": key})
        return spec.model_copy(update={"components": components})

    def read(self, spec: EnvSpec) -> Iterator[Steps]:
        actions = self._storage.action_space
        if isinstance(actions, gymnasium.spaces.Discrete) and actions.n != spec.actions:
            raise InputError(f"{self.name} has {actions.n} actions, but the env has {spec.actions}")
        steps = 0
        for episode in self._read_episodes():
            with naming(f"{self.name}, episode {episode['id']}"):
                piece = _steps(episode, spec)
            if len(piece.actions):
                steps += len(piece.actions)
                yield piece
        if steps != self.steps:
            raise InputError(f"{self.name} is damaged: it holds {steps:,} steps, but says {self.steps:,}")

    def _read_episodes(self) -> Iterator[dict[str, Any]]:
        with self._reading():
            yield from map(self._with_own_keys, self._storage.get_episodes(self._episodes))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # a damaged dataset fails in many ways
            raise InputError(f"Minari cannot read {self.name}: {type(error).__name__}: {error}") from error


def _steps(episode: Mapping[str, Any], spec: EnvSpec) -> Steps:
    observations = packed("observations", episode["observations"], spec)
    infos = episode["infos"] or {}
    life_lost = infos.get("life_lost", np.zeros(len(observations)))[1:]
    if "lives" in infos and are_raw_screens(episode["observations"], spec):
        life_lost = np.diff(np.asarray(infos["lives"], int)) < 0
    steps = Steps(
        observations=observations[:-1],
        next_observations=observations[1:],
        actions=action_indices(episode["actions"], spec),
        rewards=numbers("rewards", episode["rewards"]),
        terminated=flags("terminations", episode["terminations"]),
        truncated=flags("truncations", episode["truncations"]),
        life_lost=flags("life_lost", life_lost),
    )
    if len(set(map(len, steps))) > 1:
        lengths = ", ".join(f"{name} {len(column)}" for name, column in steps._asdict().items())
        raise ValueError(f"the lengths are unequal: {lengths}")
    steps.truncated[-1:] |= ~steps.terminated[-1:]
    if spec.masked:
        illegal = observations[:, -spec.actions :]
        masks = infos.get(_mask_key(infos, spec, (spec.mask_key, *USUAL_NAMES)))
        if masks is not None and not spec.mask_in_observation:
            illegal[:] = illegal_actions(masks, spec)
        if illegal[-1].all():  # the last state of a truncated episode still gets a value
            illegal[-1] = 0
        require_legal(steps.actions, illegal)
    return steps


def _mask_key(infos: Mapping[str, Any], spec: EnvSpec, names: Iterable[str]) -> str | None:
    for name in filter(infos.__contains__, names):
        fits = np.shape(infos[name])[1:] in [(size,) for size in spec.mask_sizes]
        if name == MASK_KEY or (fits and np.isin(infos[name], (0, 1)).all()):
            return name
    return None


def _renamed(nested: Any, rename: Callable[[Any], Any]) -> Any:
    """Spaces or values, with other keys in their dicts."""
    if isinstance(nested, Mapping):
        entries = [(rename(key), _renamed(each, rename)) for key, each in nested.items()]
        return gymnasium.spaces.Dict(entries) if isinstance(nested, gymnasium.Space) else dict(entries)
    if isinstance(nested, tuple | gymnasium.spaces.Tuple):
        return type(nested)(_renamed(each, rename) for each in nested)
    return nested


def _can_be_stored(registered: registration.EnvSpec) -> bool:
    """Not if the env was registered by its class, or takes arguments that JSON cannot hold."""
    try:
        return bool(registered.to_json())
    except (TypeError, ValueError):
        return False


def new_dataset_path(dataset_id: str) -> Path:
    if not _is_id(dataset_id):
        raise InputError(f"{dataset_id!r} is not a Minari id. Write it like cartpole/expert-v0")
    if (path := minari.storage.get_dataset_path(dataset_id)).exists():
        raise InputError(f"the dataset {dataset_id} already exists, at {path}. Choose another id or version")
    return path.absolute()  # Minari measures a dataset's size wrongly under a relative path


def write_dataset(
    dataset_id: str,
    episodes: Iterable[Mapping[str, Any]],
    *,
    spaces: tuple[gymnasium.Space, gymnasium.Space],
    registered: registration.EnvSpec | None,
    spec: EnvSpec,
    description: str,
) -> Path:
    """Writes one episode at a time, with images as they are. The dataset appears only once it is whole."""
    symbols = {each.label: each.counts for each in spec.components if each.kind == "symbols"}
    metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__, "description": description}
    path, keys = new_dataset_path(dataset_id), dict[str, str | int]()

    def storable(key: str | int) -> str:
        """HDF5 takes only text as a name, and reads a slash or a lone dot as a path."""
        if isinstance(key, str) and key not in ("", ".") and "/" not in key and key.isprintable():
            return key
        keys[name := quote(repr(key), safe="")] = key
        return name

    spaces = _renamed(spaces, storable)
    if keys or not (registered and _can_be_stored(registered)):
        registered = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as hidden:
            draft = Path(hidden, path.name)
            draft.mkdir()
            storage = _Storage.new(draft / "data", *spaces, registered, jpeg_encoding=False)
            storage.update_episodes(
                minari.data_collector.EpisodeBuffer(**_renamed(episode, storable)) for episode in episodes
            )
            storage.update_metadata(metadata | {_SYMBOLS: symbols, _KEYS: keys})
            draft.rename(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from error
    return path
