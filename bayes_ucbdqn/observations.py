"""Any supported observation as one row of bytes, a *frame*.

Envs pack frames, the replay stores them without knowing what they mean, and networks unpack them.
"""

import math
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel

from bayes_ucbdqn.errors import InputError


class Part(BaseModel, frozen=True):
    """One array of an observation."""

    path: tuple[str | int, ...]  # the keys that lead to it in a Dict or Tuple
    kind: Literal["image", "vector", "discrete"]
    shape: tuple[int, ...]
    dtype: Literal["uint8", "int32", "float32"]
    scale: float = 1.0  # brings pixels into [0, 1]
    pooling: int = 1  # grey uint8 images are stored as the means of square blocks this wide
    starts: tuple[int, ...] = ()  # discrete: each entry's lowest value
    counts: tuple[int, ...] = ()  # discrete: each entry's number of values

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(side // self.pooling for side in self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.stored_shape) * np.dtype(self.dtype).itemsize

    def pack(self, observation: Any) -> np.ndarray:
        values = np.array(reduce(getitem, self.path, observation), dtype=self.dtype, order="C")
        if values.shape[max(0, values.ndim - len(self.shape)) :] != self.shape:
            raise ValueError(f"an observation has shape {values.shape}, but its space has {self.shape}")
        if self.pooling > 1:
            values = _block_means(values, self.pooling)
        values = values.reshape(-1, math.prod(self.stored_shape))
        if self.dtype == "float32" and not np.isfinite(values).all():
            raise ValueError("an observation holds NaN or infinity")
        if self.kind == "discrete":
            values -= np.array(self.starts, np.int32)
            if ((values < 0) | (values >= self.counts)).any():
                raise ValueError(f"the observation {observation!r} lies outside its space")
        return values.view(np.uint8)


def _block_means(images: np.ndarray, side: int) -> np.ndarray:
    rows = reduce(np.add, (images[..., i::side, :].astype(np.uint16) for i in range(side)))
    blocks = reduce(np.add, (rows[..., i::side] for i in range(side)))
    return (blocks // side**2).astype(np.uint8)


class Interface(BaseModel, frozen=True):
    """All that an agent needs to know about an env."""

    parts: tuple[Part, ...]
    actions: int
    first_action: int = 0
    frames_per_step: int = 1

    @property
    def frame_bytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.parts)

    @property
    def is_discrete(self) -> bool:
        return all(part.kind == "discrete" for part in self.parts)

    def pack(self, observation: Any) -> np.ndarray:
        """A copy of one observation, or of a stack of k, as uint8 (k, frame_bytes)."""
        return np.concatenate([part.pack(observation) for part in self.parts], axis=1)


def describe(observations: spaces.Space, actions: spaces.Space) -> Interface:
    if not isinstance(actions, spaces.Discrete):
        kind = "continuous actions" if isinstance(actions, spaces.Box) else "actions"
        raise InputError(f"the env has {kind} {actions}; Q-learning needs a Discrete action space")
    parts = tuple(_parts(observations, ()))
    return Interface(parts=parts, actions=int(actions.n), first_action=int(actions.start))


def _parts(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(child, (*path, key))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        yield Part(
            path=path,
            kind="discrete",
            shape=space.shape or (),
            dtype="int32",
            starts=tuple(np.ravel(space.start).tolist()),
            counts=tuple(np.ravel(counts).tolist()),
        )
    elif isinstance(space, spaces.MultiBinary):
        yield Part(path=path, kind="vector", shape=space.shape, dtype="uint8")
    elif isinstance(space, spaces.Box):
        pixels = space.dtype == np.uint8 and space.high.max() == 255
        image = len(space.shape) == 3 or (len(space.shape) == 2 and pixels)
        yield Part(
            path=path,
            kind="image" if image else "vector",
            shape=space.shape,
            dtype="uint8" if space.dtype in (np.uint8, np.bool_) else "float32",
            scale=1 / 255 if pixels else 1.0,
        )
    else:
        raise InputError(
            f"observations in {space} are not supported; "
            "use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
        )
