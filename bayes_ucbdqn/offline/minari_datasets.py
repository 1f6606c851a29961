"""Reads and writes Minari datasets. Neither ever makes the env that a dataset names."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
from bayes_ucbdqn.offline.dataset import Steps, action_indices, flags, naming, numbers, packed, require

minari = import_extra("minari", extra="offline")
_Storage = minari.dataset.minari_storage.MinariStorage
_SYMBOLS = "bayes_ucbdqn_symbols"  # in the metadata: grids of categories, which a space declares as pixels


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
        else "A dataset of arrays ends in .npz"
    )
    raise InputError(f"there is no Minari dataset at {places}. {hint}")


class MinariDataset:
    def __init__(self, name: str) -> None:
        """`name` is a dataset's folder, or the id of one on this machine."""
        self.name = name
        folder = _find(name)
        with self._reading():
            metadata = _Storage.read_raw_metadata(folder)
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise InputError(
                    f"{name} does not state its spaces. Minari would import the dataset's env to find them, "
                    "and a dataset must not run code"
                )
            self._storage = _Storage.read(folder)
            self.steps, self._episodes = int(metadata["total_steps"]), int(metadata["total_episodes"])
            self._symbols = TypeAdapter(dict[str, tuple[int, ...]]).validate_python(
                metadata.get(_SYMBOLS, {})
            )
        if min(self.steps, self._episodes) < 1:
            raise InputError(f"{name} is empty")

    def describe(self, settings: EnvSettings) -> EnvSpec:
        with naming(self.name):
            spec = describe(self._storage.observation_space, self._storage.action_space, settings)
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
            yield from self._storage.get_episodes(range(self._episodes))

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
    steps = Steps(
        observations=observations[:-1],
        next_observations=observations[1:],
        actions=action_indices(episode["actions"], spec),
        rewards=numbers("rewards", episode["rewards"]),
        terminated=flags("terminations", episode["terminations"]),
        truncated=flags("truncations", episode["truncations"]),
        life_lost=flags("life_lost", infos.get("life_lost", np.zeros(len(observations)))[1:]),
    )
    if len(set(map(len, steps))) > 1:
        lengths = ", ".join(f"{name} {len(column)}" for name, column in steps._asdict().items())
        raise ValueError(f"the lengths are unequal: {lengths}")
    steps.truncated[-1:] |= ~steps.terminated[-1:]
    if spec.masked:
        illegal = observations[:, -spec.actions :]
        masks = infos.get(_mask_key(infos, spec, (spec.mask_key, *USUAL_NAMES)))
        if masks is not None and not spec.mask_in_observation:
            for entry, mask in zip(illegal, masks, strict=True):
                entry[:] = spec.illegal(mask)
        if illegal[-1].all():  # the last state of a truncated episode still gets a value
            illegal[-1] = 0
        is_legal = illegal[np.arange(len(steps.actions)), steps.actions] == 0
        require("actions", steps.actions, is_legal, "its mask forbids that action")
    return steps


def _mask_key(infos: Mapping[str, Any], spec: EnvSpec, names: Iterable[str]) -> str | None:
    for name in filter(infos.__contains__, names):
        fits = np.shape(infos[name])[1:] in [(size,) for size in spec.mask_sizes]
        if name == MASK_KEY or (fits and np.isin(infos[name], (0, 1)).all()):
            return name
    return None


def new_dataset_path(dataset_id: str) -> Path:
    if not _is_id(dataset_id):
        raise InputError(f"{dataset_id!r} is not a Minari id. Write it like cartpole/expert-v0")
    if (path := minari.storage.get_dataset_path(dataset_id)).exists():
        raise InputError(f"the dataset {dataset_id} already exists, at {path}. Choose another id or version")
    return path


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
    path = new_dataset_path(dataset_id)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as hidden:
            draft = Path(hidden, path.name)
            draft.mkdir()
            storage = _Storage.new(draft / "data", *spaces, registered, jpeg_encoding=False)
            storage.update_episodes(minari.data_collector.EpisodeBuffer(**episode) for episode in episodes)
            storage.update_metadata(metadata | {_SYMBOLS: symbols})
            draft.rename(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from error
    return path
