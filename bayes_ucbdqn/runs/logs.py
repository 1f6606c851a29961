"""A run's CSV files and TensorBoard events. Checkpoints hold the CSV text, so a resume restores it."""

import csv
import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import FileIO
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np
import zstandard
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from bayes_ucbdqn.common.errors import RunError
from bayes_ucbdqn.common.files import CHECKSUM_DIGITS, DamagedFile, read_file, write_atomically
from bayes_ucbdqn.runs.store.folder import RunFolder, set_aside
from bayes_ucbdqn.runs.store.reading import rows_with_checksum

# Each file's first columns after `frames`, with the TensorBoard tag of those that are plotted.
# Any other metric gets a column when it first appears, named by its tag.
_EPISODES = {"return": None, "length": None, "truncated": None, "success": None}
_EVALUATIONS = {
    "episodes": None,
    "mean_return": "eval/return",
    "std_return": None,
    "human_normalized": "eval/human_normalized",
    "truncated": None,
    "cut": None,
}
_METRICS = {
    "return": "train/return",
    "human_normalized": "train/human_normalized",
    "length": "train/length",
    "epsilon": "train/epsilon",
    "frames_per_second": "train/frames_per_second",
    "loss": "learn/loss",
    "q_mean": "learn/q_mean",
    "q_max": "learn/q_max",
    "head_spread": "explore/head_spread",
    "optimism": "explore/optimism",
    "pseudo_share": "explore/pseudo_share",
    "pseudo_below_q": "explore/pseudo_below_q",
}
_COLUMN_OF_TAG = {tag: column for column, tag in _METRICS.items()}


def metric_column(tag: str) -> str:
    if tag in ("frames", "time", *_METRICS) or not re.fullmatch(r'\w[^,"]*', tag) or not tag.isprintable():
        raise RunError(f"a metric cannot be called {tag!r}. Name it like 'learn/my_loss', without commas")
    return _COLUMN_OF_TAG.get(tag, tag)


class Table:
    """One CSV file of numbers."""

    def __init__(self, path: Path, tags: Mapping[str, str | None]) -> None:
        self.path = path
        self._tags = {"frames": None, **tags, "time": None}
        self._file: FileIO | None = None
        self.set_text(",".join(self._tags).encode() + b"\n")

    def set_text(self, text: bytes | bytearray) -> None:
        self.text = bytearray(text)
        self._columns = text[: text.index(b"\n")].decode().split(",")
        self._hash = hashlib.sha256(text)

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()[:CHECKSUM_DIGITS]

    def rows(self) -> Iterator[dict[str, str]]:
        return csv.DictReader(self.text.decode().splitlines())

    def last_frames(self) -> int:
        """The frames of the newest row, or 0."""
        start = self._last_row_start()
        return start and int(self.text[start:].partition(b",")[0])

    def remove_row_at(self, frames: int) -> None:
        """Removes the newest row from the text, if it is of these frames."""
        if self.last_frames() == frames:
            self.set_text(self.text[: self._last_row_start()])

    def _last_row_start(self) -> int:
        return self.text.rfind(b"\n", 0, -1) + 1

    def is_on_disk(self, checksum: str) -> bool:
        """Whether the file is the run's own: this text, or the later one that has this checksum."""
        with suppress(DamagedFile):
            data = read_file(self.path)
            return data.startswith(self.text) or bool(rows_with_checksum(data, checksum))
        return False

    def write(self) -> None:
        """Replaces the file, and opens it for more rows."""
        write_atomically(self.path, self.text)
        self.close()
        self._file = FileIO(self.path, "ab")

    def add(self, frames: int, values: Mapping[str, float | None]) -> dict[str, str]:
        """Appends a row, and returns it as it was written."""
        numbers = {"frames": frames, **values, "time": round(time.time(), 2)}
        if new := [name for name in values if name not in self._columns]:
            header, *lines = self.text.splitlines()
            lines = [header + f",{','.join(new)}".encode(), *(line + b"," * len(new) for line in lines)]
            self.set_text(b"\n".join(lines) + b"\n")
            self.write()
        row = {name: "" if numbers.get(name) is None else str(numbers[name]) for name in self._columns}
        line = unwritten = ",".join(row.values()).encode() + b"\n"
        while unwritten and self._file:  # a full disk takes a part, and fails only on the rest
            unwritten = unwritten[self._file.write(unwritten) :]
        self.text += line
        self._hash.update(line)
        return row

    def scalars(self, row: Mapping[str, str]) -> dict[str, float]:
        """A row's numbers for TensorBoard, by tag."""
        return {
            tag: float(cell) for name, cell in row.items() if cell and (tag := self._tags.get(name, name))
        }

    def close(self) -> None:
        if self._file:
            self._file.close()


class Logs:
    def __init__(self, folder: RunFolder) -> None:
        self.episodes = Table(folder.episodes, _EPISODES)
        self.evaluations = Table(folder.evaluations, _EVALUATIONS)
        self.metrics = Table(folder.metrics, _METRICS)
        self._tables = {table.path.name: table for table in (self.episodes, self.evaluations, self.metrics)}
        self._folder = folder
        self._board: Board | None = None
        self.is_open = False

    def open(self, config_toml: str, checksums: Mapping[str, str]) -> None:
        """Writes the files, for more rows to follow. `checksums` tell which were edited: those are kept."""
        self._board = Board(self._folder.tensorboard, config_toml)
        for table in self.evaluations, self.metrics:
            for row in table.rows():
                self._plot(table, row)
        for name, table in self._tables.items():
            if name in checksums and not table.is_on_disk(checksums[name]):
                set_aside(table.path)
            table.write()
        self.is_open = True

    def add(self, table: Table, frames: int, values: Mapping[str, float | None]) -> None:
        """Adds a row that TensorBoard shows too."""
        self._folder.require_own()
        self._plot(table, table.add(frames, values))

    def close(self) -> None:
        for each in (*self._tables.values(), self._board):
            if each:
                each.close()

    def checksums(self) -> dict[str, str]:
        return {name: table.checksum for name, table in self._tables.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            name: np.frombuffer(zstandard.compress(table.text), np.uint8)
            for name, table in self._tables.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, table in self._tables.items():
            table.set_text(zstandard.decompress(np.asarray(state[name]).tobytes()))

    def _plot(self, table: Table, row: Mapping[str, str]) -> None:
        if self._board:
            self._board.add(int(row["frames"]), float(row["time"]), table.scalars(row))


class Board:
    """TensorBoard's events, which are rebuilt from the CSV files whenever a run starts.

    One event holds a whole row. `SummaryWriter` makes one per number, and took 8 times as long to rebuild.
    """

    def __init__(self, folder: Path, config_toml: str) -> None:
        folder.mkdir(exist_ok=True)
        for stale in folder.glob("events.out.tfevents.*"):
            with suppress(OSError):
                os.truncate(stale, 0)  # a running TensorBoard may freeze if the file it follows is deleted
        path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._writer = RecordWriter(path.open("wb", buffering=0))
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        for _ in range(2):  # it then forgets what it has read, but only from the second START that it sees
            self._write(Event(wall_time=time.time(), session_log=SessionLog(status=SessionLog.START)))
        text = Summary.Value(
            tag="config",
            tensor={"dtype": "DT_STRING", "string_val": [indent(config_toml, "    ").encode()]},
            metadata={"plugin_data": {"plugin_name": "text"}},
        )
        self._write(Event(wall_time=time.time(), summary=Summary(value=[text])))

    def add(self, frames: int, wall_time: float, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Event(wall_time=wall_time, step=frames, summary=Summary(value=values)))

    def close(self) -> None:
        self._writer.close()

    def _write(self, event: Event) -> None:
        self._writer.write(event.SerializeToString())
