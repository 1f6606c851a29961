"""Any supported observation packed as a fixed number of bytes, and any supported action as an index.

Envs pack observations, the replay buffer stores the bytes as they are, and networks unpack them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from operator import getitem
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

MASK_KEY = "action_mask"
_SCREEN_VALUES = 32 * 32

Keys = tuple[str | int, ...]  # they lead to an array in a Dict or Tuple


def as_numbers(value: Any, what: str) -> np.ndarray:
    """A number, a nested list, an array or a tensor, as an array of its own dtype."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        array = np.asarray(value)
        if array.dtype == object:  # as from a table of floats and booleans
            array = np.array(array.tolist())
    except ValueError:  # lists of unequal lengths
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be a number or an array of numbers, not {in_a_line(value)}")
    return array


def in_a_line(value: Any) -> str:
    return f"{' '.join(repr(value).split()):.60}"


def labelled(name: str, path: Keys) -> str:
    return name + "".join(f"[{key!r}]" for key in path)


def _at(path: Keys, nested: Any, name: str) -> np.ndarray:
    label = labelled(name, path) if path else name
    try:
        return as_numbers(reduce(getitem, path, nested), label)
    except (LookupError, TypeError):
        raise ValueError(f"{label} is missing from {in_a_line(nested)}") from None


class Component(BaseModel, frozen=True):
    """One array of an observation.

    `symbols` is a grid (H, W, entries) whose cells hold categories, where an `image` holds amounts.
    Either may have one more axis in front, along which a wrapper has stacked several.
    """

    path: Keys
    kind: Literal["image", "symbols", "vector", "discrete"]
    shape: tuple[int, ...]
    dtype: Literal["uint8", "int32", "float32"]
    scale: float = 1.0  # brings pixels into [0, 1]
    pooling: int = 1  # grey images are stored as the means of square blocks this wide
    starts: tuple[int, ...] = ()  # discrete: each entry's lowest value
    counts: tuple[int, ...] = ()  # discrete and symbols: each entry's number of values
    channel_axis: Literal["first", "last"] | None = None  # for an image or a grid with three axes or more

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape if self.pooling == 1 else tuple(side // self.pooling for side in self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.stored_shape) * np.dtype(self.dtype).itemsize

    @property
    def has_channels_first(self) -> bool:
        """For an image with three axes or more: whether the last three are (C, H, W)."""
        return self.channel_axis == "first"

    @property
    def label(self) -> str:
        return labelled("the observation", self.path)

    def pick(self, observation: Any) -> np.ndarray:
        """This component of an observation, as the env gave it."""
        return _at(self.path, observation, "the observation")

    def pack(self, observation: Any) -> np.ndarray:
        """This component of one observation, or of a stack of k, as uint8 (k, nbytes)."""
        values = self.pick(observation)
        if self.kind == "discrete" and values.size == len(self.counts) == 1 and values.dtype.kind == "i":
            # The usual Discrete, on which NumPy's checks would take longer than a small env's step.
            number = values.item() - self.starts[0]
            if 0 <= number < self.counts[0]:
                return np.array([[number]], np.int32).view(np.uint8)
        values = self._cast(self._shaped(values))
        if self.pooling > 1:
            values = _block_means(values, self.pooling)
        if self.kind == "symbols" and (values >= self.counts).any():
            raise ValueError(f"{self.label} has a cell whose entries are not below {self.counts}")
        values = values.reshape(-1, math.prod(self.stored_shape))
        if self.kind == "discrete":
            values -= np.array(self.starts, np.int32)
            if ((values < 0) | (values >= self.counts)).any():
                raise ValueError(f"the observation {in_a_line(observation)} lies outside its space")
        return values.view(np.uint8)

    def unpack(self, raw: np.ndarray) -> np.ndarray:
        """uint8 (..., nbytes) as a new array (..., *shape). A pooled image stays pooled."""
        values = raw.copy().view(self.dtype)
        if self.kind == "discrete":
            values = values + np.array(self.starts, np.int64)
        return values.reshape((*raw.shape[:-1], *self.stored_shape))

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        if values.shape[max(0, values.ndim - len(self.shape)) :] == self.shape:
            return values
        if values.squeeze().shape == tuple(side for side in self.shape if side != 1):
            return values.reshape(self.shape)
        raise ValueError(f"{self.label} has shape {values.shape}, but its space has {self.shape}")

    def _cast(self, values: np.ndarray) -> np.ndarray:
        """A copy in the stored dtype. Floats are rounded to 32 bits, and nothing else is lost."""
        if values.dtype == self.dtype:
            cast = values.copy()
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                cast = values.astype(self.dtype, order="C")
            if self.dtype != "float32" and (lost := cast != values).any():
                declared = "uint8, whole numbers from 0 to 255" if self.dtype == "uint8" else "whole numbers"
                raise ValueError(
                    f"{self.label} holds the {values.dtype} value {values[lost][0]:g}, "
                    f"but its space declares {declared}"
                )
        if self.dtype == "float32" and not np.isfinite(cast).all():
            raise ValueError("an observation holds NaN or infinity, or a number too large for float32")
        return cast


def _block_means(images: np.ndarray, side: int) -> np.ndarray:
    wide = np.promote_types(images.dtype, np.uint16)
    strips = reduce(np.add, (images[..., i::side, :].astype(wide) for i in range(side)))
    blocks = reduce(np.add, (strips[..., i::side] for i in range(side)))
    return (blocks // side**2).astype(images.dtype)


class ActionLeaf(BaseModel, frozen=True):
    path: Keys
    shape: tuple[int, ...]
    dtype: str


class ActionProduct(BaseModel, frozen=True):
    """An action that is an array of choices. Its index counts the combinations, the last entry fastest."""

    shape: tuple[int, ...]
    dtype: str
    starts: tuple[int, ...]
    counts: tuple[int, ...]
    leaves: tuple[ActionLeaf, ...] = ()  # of a Dict or Tuple, whose entries the array joins

    def entries(self, action: Any) -> np.ndarray:
        """An action, or a batch of them, as the array."""
        if not self.leaves:
            return as_numbers(action, "an action")
        arrays = [_at(leaf.path, action, "the action") for leaf in self.leaves]
        batch = arrays[0].shape[: arrays[0].ndim - len(self.leaves[0].shape)]
        return np.concatenate([each.reshape(*batch, -1) for each in arrays], axis=-1)

    def action(self, entries: np.ndarray) -> Any:
        """The inverse of `entries`."""
        if not self.leaves:
            return entries
        ends = list(accumulate(math.prod(leaf.shape) for leaf in self.leaves))
        leaves = {}
        for leaf, values in zip(self.leaves, np.split(entries, ends[:-1], axis=-1), strict=True):
            values = values.astype(leaf.dtype).reshape((*entries.shape[:-1], *leaf.shape))
            leaves[leaf.path] = values if values.ndim else values.item()
        return _nested(leaves)


class EnvSpec(BaseModel, frozen=True):
    """All that an agent needs to know about an env."""

    components: tuple[Component, ...]
    actions: int
    first_action: int = 0
    action_product: ActionProduct | None = None  # for all actions but one Discrete
    frames_per_step: int = 1
    # If so, a packed observation ends in a byte for each action, 1 where it is illegal. Zeros allow all.
    masked: bool = False
    mask_in_observation: bool = False  # under `mask_key`, which is then no component
    mask_key: str = MASK_KEY

    @property
    def observation_bytes(self) -> int:
        return sum(component.nbytes for component in self.components) + self.masked * self.actions

    @property
    def inputs(self) -> int:
        """How many numbers a network gets for one observation, with categories as one-hot codes."""
        return sum(sum(each.counts) or math.prod(each.shape) for each in self.components)

    @property
    def has_screens(self) -> bool:
        """Images that are more than a game's board."""
        return any(
            each.kind == "image" and math.prod(each.shape) >= _SCREEN_VALUES for each in self.components
        )

    @property
    def is_discrete(self) -> bool:
        return all(component.kind == "discrete" for component in self.components)

    @property
    def mask_sizes(self) -> tuple[int, ...]:
        """A mask covers each entry's values in turn, or else each combination."""
        values = sum(self.action_product.counts) if self.action_product else self.actions
        return tuple(dict.fromkeys([values, self.actions]))

    def pooled(self, side: int, which: Callable[[Component], bool] = lambda _: True) -> "EnvSpec":
        """With those components stored as the means of square blocks this wide."""
        components = (
            each.model_copy(update={"pooling": side}) if which(each) else each for each in self.components
        )
        return self.model_copy(update={"components": tuple(components)})

    def in_words(self) -> str:
        inputs = ", ".join(f"{each.kind} {each.shape or ''}".strip() for each in self.components)
        return f"{inputs}; {self.actions} actions, {'with' if self.masked else 'without'} masks"

    def pack(self, observation: Any, mask: Any = None) -> np.ndarray:
        """A copy of one observation, or of a stack of k, as uint8 (k, observation_bytes).

        `mask` is an env's mask, 1 where an action is legal. A masked spec adds it to each observation.
        """
        columns = [component.pack(observation) for component in self.components]
        if len(columns) == 1 and not self.masked:
            return columns[0]
        count = len(columns[0])
        if any(len(each) != count for each in columns):
            raise ValueError("the entries of the observation are stacks of different lengths")
        if self.masked:
            illegal = np.zeros((count, self.actions), np.uint8)
            if mask is not None:
                illegal[:] = self.illegal(mask)
            elif self.mask_in_observation and self.mask_key in observation:
                masks = observation[self.mask_key] if count > 1 else [observation[self.mask_key]]
                illegal[:] = [self.illegal(each) for each in masks]
            columns.append(illegal)
        return np.concatenate(columns, axis=1)

    def arrays(self, packed: np.ndarray) -> list[np.ndarray]:
        """Each component's values in uint8 (..., observation_bytes), as (..., *shape)."""
        ends = accumulate(component.nbytes for component in self.components)
        return [
            component.unpack(packed[..., end - component.nbytes : end])
            for component, end in zip(self.components, ends, strict=True)
        ]

    def observation(self, packed: np.ndarray) -> Any:
        """The inverse of `pack`, for one observation or a stack. One Discrete is an int.

        It has the stored dtypes, and lacks what was never stored: entries left out, and detail pooled away.
        """
        leaves: dict[Keys, Any] = {
            component.path: values.item() if component.kind == "discrete" and not values.ndim else values
            for component, values in zip(self.components, self.arrays(packed), strict=True)
        }
        if self.mask_in_observation:
            leaves[self.mask_key,] = self.mask_in(packed)
        return _nested(leaves)

    def illegal(self, mask: Any) -> np.ndarray:
        """An env's mask as bool (actions,), true where an action is illegal."""
        counts = self.action_product.counts if self.action_product else (self.actions,)
        legal = (
            _joined(mask, self.action_product) if self.action_product else as_numbers(mask, "an action mask")
        )
        sizes = self.mask_sizes
        if legal.size not in sizes and legal.ndim == 2 and legal.shape[1] in sizes:
            legal = legal[-1]  # a wrapper has stacked it
        if legal.size not in sizes:
            expected = " or ".join(map(str, sizes))
            raise ValueError(f"an action mask has shape {legal.shape}, but needs {expected} entries")
        if odd := set(legal.ravel().tolist()) - {0, 1}:
            raise ValueError(f"an action mask holds 1 for legal and 0 for illegal, not {odd.pop()}")
        legal = legal.ravel() != 0
        if len(counts) > 1 and legal.size == sum(counts):
            legal = reduce(np.logical_and.outer, np.split(legal, np.cumsum(counts[:-1]))).ravel()
        return ~legal

    def mask_in(self, packed: np.ndarray) -> np.ndarray:
        """The masks that `illegal` would read back as those in `packed` (..., observation_bytes)."""
        legal = packed[..., -self.actions :] == 0
        counts = self.action_product.counts if self.action_product else ()
        if len(counts) > 1 and sum(counts) == self.actions:  # it would be taken for a mask of each entry
            grid, axes = legal.reshape(*legal.shape[:-1], *counts), set(range(-len(counts), 0))
            legal = np.concatenate([grid.any(axis=tuple(axes - {axis})) for axis in sorted(axes)], axis=-1)
        return legal.astype(np.int8)

    def illegal_in(self, packed: np.ndarray) -> np.ndarray:
        """The illegal actions in each of (E, observation_bytes), as bool (E, actions)."""
        return packed[:, -self.actions :] != 0 if self.masked else np.zeros((len(packed), self.actions), bool)

    def action_entries(self, index: Any) -> Any:
        """The numbers of the action with this index. For an array of indices, an array of those."""
        product = self.action_product
        if product is None:
            return (index if isinstance(index, np.ndarray) else int(index)) + self.first_action
        entries = np.stack(np.unravel_index(index, product.counts), axis=-1) + product.starts
        return entries.astype(product.dtype).reshape((*np.shape(index), *product.shape))

    def env_action(self, index: Any) -> Any:
        """What the env takes for an action's index. For an array of indices, what a vector env takes."""
        entries = self.action_entries(index)
        return self.action_product.action(entries) if self.action_product else entries

    def action_index(self, action: Any) -> Any:
        """The inverse of `env_action`."""
        product = self.action_product or ActionProduct(
            shape=(), dtype="int64", starts=(self.first_action,), counts=(self.actions,)
        )
        values = product.entries(action)
        batch = values.shape[: max(0, values.ndim - len(product.shape))]
        if values.shape != (*batch, *product.shape):
            raise ValueError(f"an action has shape {values.shape}, but its space has {product.shape}")
        entries = values.reshape(*batch, len(product.counts)) - np.array(product.starts)
        if not ((entries >= 0) & (entries < product.counts) & (entries % 1 == 0)).all():
            raise ValueError("an action lies outside its space")
        index = np.ravel_multi_index(tuple(np.moveaxis(entries.astype(np.int64), -1, 0)), product.counts)
        return index if batch else int(index)


def _joined(mask: Any, product: ActionProduct) -> np.ndarray:
    """Gymnasium nests a mask for each entry as the action is nested."""
    if isinstance(mask, Mapping):
        mask = [reduce(getitem, leaf.path, mask) for leaf in product.leaves]
    if isinstance(mask, Sequence) and not isinstance(mask, str):
        return np.concatenate([_joined(each, product).ravel() for each in mask])
    return as_numbers(mask, "an action mask")


def _nested(leaves: Mapping[Keys, Any]) -> Any:
    """The dicts and tuples that have these values at these paths."""
    if () in leaves:
        return leaves[()]
    branches = {
        key: _nested({path[1:]: value for path, value in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return tuple(branches.values()) if list(branches) == list(range(len(branches))) else branches
