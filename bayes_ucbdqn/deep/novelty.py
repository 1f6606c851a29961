"""The keys by which `novel` placement tells a new state from one that it has seen."""

from hashlib import blake2b

import numpy as np

from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.observations import Interface, Part


def state_keys(frames: np.ndarray, interface: Interface, settings: AgentSettings) -> list[int]:
    """For each of the frames (E, frame_bytes), a 64-bit hash of its coarse code."""
    codes = frames if interface.is_discrete else _codes(frames, interface.parts, settings)
    return [int.from_bytes(blake2b(code.tobytes(), digest_size=8).digest(), signed=True) for code in codes]


def _codes(frames: np.ndarray, parts: tuple[Part, ...], settings: AgentSettings) -> np.ndarray:
    columns = np.split(frames, np.cumsum([part.nbytes for part in parts[:-1]], dtype=int), axis=1)
    return np.hstack([_code(raw, part, settings) for raw, part in zip(columns, parts, strict=True)])


def _code(raw: np.ndarray, part: Part, settings: AgentSettings) -> np.ndarray:
    values = raw.copy().view(part.dtype)
    if part.kind == "discrete":
        return values.astype("<i4")
    if part.kind == "image":
        values = _shrink(values.reshape(-1, *part.stored_shape), settings.novel_cells)
    values = values * np.float32(part.scale)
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
