"""Writes frames as an MP4 or a GIF."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.plugins import import_extra

LONGEST_GIF = 2_000  # frames; a GIF is built in memory


class Mp4:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._ffmpeg = import_extra("imageio_ffmpeg", extra="video")
        self._encoder: Generator[None, Any, None] | None = None

    def add(self, frame: np.ndarray, fps: float) -> None:
        if self._encoder is None:
            size = frame.shape[1], frame.shape[0]
            target = str(self._path.absolute())  # so that ffmpeg cannot take it for an option or a URL
            self._encoder = self._ffmpeg.write_frames(
                target, size, fps=fps, quality=8, macro_block_size=2, ffmpeg_log_level="error"
            )
            next(self._encoder)
        self._encoder.send(np.ascontiguousarray(frame))

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()


class Gif:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._images: list[Image.Image] = []

    def add(self, frame: np.ndarray, fps: float) -> None:
        self._milliseconds = max(20, round(1000 / fps))  # viewers slow down anything faster
        if len(self._images) < LONGEST_GIF:
            self._images.append(Image.fromarray(frame).quantize())

    def close(self) -> None:
        if self._images:
            first, *rest = self._images
            first.save(self._path, save_all=True, append_images=rest, duration=self._milliseconds, loop=0)


Video = Mp4 | Gif


def open_video(path: Path) -> Video:
    formats: dict[str, type[Video]] = {".mp4": Mp4, ".gif": Gif}
    if path.suffix.lower() not in formats:
        raise InputError(f"a video's name must end in .mp4 or .gif, not {path.name!r}")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write the video {path}: its folder must exist and be writable")
    return formats[path.suffix.lower()](path)
