"""The keys by which `novel` placement tells a new state from one that it has seen."""

from hashlib import blake2b

import numpy as np

from bayes_ucbdqn.common.env_spec import Component, EnvSpec
from bayes_ucbdqn.deep.settings import AgentSettings


def state_keys(rows: np.ndarray, spec: EnvSpec, settings: AgentSettings) -> list[int]:
    """For each of the rows (E, observation_bytes), a 64-bit hash of its coarse code."""
    codes = rows if spec.is_discrete else _codes(rows, spec, settings)
    return [int.from_bytes(blake2b(code.tobytes(), digest_size=8).digest(), signed=True) for code in codes]


def _codes(rows: np.ndarray, spec: EnvSpec, settings: AgentSettings) -> np.ndarray:
    components = spec.components
    columns = np.split(rows, np.cumsum([component.nbytes for component in components]), axis=1)
    return np.hstack([_code(raw, each, settings) for raw, each in zip(columns, components, strict=False)])


def _code(raw: np.ndarray, component: Component, settings: AgentSettings) -> np.ndarray:
    values = raw.copy().view(component.dtype)
    if component.kind in ("discrete", "symbols"):
        return values.astype("<i4")
    if component.kind == "image":
        values = _shrink(values.reshape(-1, *component.stored_shape), settings.novel_cells)
    values = values * np.float32(component.scale)
    # Equal steps within ±1. Beyond it they widen, since nothing says what a vector's units are.
    levels = np.sign(values) * np.log(np.maximum(np.abs(values), 1)) + values.clip(-1, 1)
    return np.floor(levels * settings.novel_levels).astype("<i4").reshape(len(raw), -1)


def _shrink(images: np.ndarray, cells: int) -> np.ndarray:
    """The means of blocks, at most `cells` of them along each axis of an image."""
    for axis, side in enumerate(images.shape[1:], start=1):
        if side > cells:
            edges = np.arange(cells + 1) * side // cells
            widths = np.diff(edges).reshape(-1, *[1] * (images.ndim - 1 - axis))
            images = np.add.reduceat(images, edges[:-1], axis, np.float64) / widths
    return images
