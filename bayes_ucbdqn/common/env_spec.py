"""Any supported observation packed as a fixed number of bytes, and any supported action as an index.

Envs pack observations, the replay buffer stores the bytes as they are, and networks unpack them.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from pydantic import BaseModel

from bayes_ucbdqn.common.action_product import ActionProduct, joined_mask
from bayes_ucbdqn.common.components import Component
from bayes_ucbdqn.common.nested_arrays import Keys, as_numbers, from_leaves

MASK_KEY = "action_mask"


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
        return any(each.is_screen for each in self.components)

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
        arrays, end = [], 0
        for component in self.components:
            start, end = end, end + component.nbytes
            arrays.append(component.unpack(packed[..., start:end]))
        return arrays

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
        return from_leaves(leaves)

    def illegal(self, mask: Any) -> np.ndarray:
        """An env's mask as bool (actions,), true where an action is illegal."""
        product = self.action_product
        counts = product.counts if product else (self.actions,)
        legal = joined_mask(mask, product) if product else as_numbers(mask, "an action mask")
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
