"""A table that keeps the newest rows of an endless stream."""

from collections.abc import Iterator

import numpy as np
import torch

from bayes_ucbdqn.deep.devices import upload


class Ring:
    """Row i of the stream lives in slot i mod capacity. Rows never change once appended.

    One more slot, `blank`, always holds zeros.
    """

    def __init__(self, capacity: int, row_bytes: int, device: torch.device) -> None:
        self.capacity = self.blank = capacity
        self.written = 0
        self._row_bytes = row_bytes
        shape = (capacity + 1, row_bytes)
        # NumPy's zeros take no memory until they are written, and its small writes cost less than torch's.
        self._on_host = np.zeros(shape, np.uint8) if device.type == "cpu" else None
        if self._on_host is None:
            self.rows = torch.zeros(shape, dtype=torch.uint8, device=device)
        else:
            self.rows = torch.from_numpy(self._on_host)

    @property
    def oldest(self) -> int:
        return max(0, self.written - self.capacity)

    def append(self, rows: np.ndarray) -> np.ndarray:
        """Stores the rows' bytes, and returns their slots."""
        first = self.written % self.capacity
        slots = np.arange(first, stop := first + len(rows))
        if stop <= self.capacity:
            self._put(slice(first, stop), self._as_bytes(rows))
        else:
            self.write(self.written, rows)
            slots %= self.capacity
        self.written += len(rows)
        return slots

    def write(self, start: int, rows: np.ndarray) -> None:
        source = self._as_bytes(rows)
        for first, stop in self.spans(start, start + len(source), self.capacity):
            self._put(self._slots(first, stop), source[first - start : stop - start])

    def read(self, start: int, stop: int) -> np.ndarray:
        """One of `spans` as uint8 (rows, row_bytes); on the CPU, without a copy."""
        return self.rows[self._slots(start, stop)].cpu().numpy()

    def spans(self, start: int, stop: int, longest: int) -> Iterator[tuple[int, int]]:
        """Cuts a range of rows into ranges that each lie in one piece in memory."""
        while start < stop:
            end = min(stop, start + longest, start + self.capacity - start % self.capacity)
            yield start, end
            start = end

    def _put(self, slots: slice, rows: np.ndarray) -> None:
        if self._on_host is not None:
            self._on_host[slots] = rows
        elif len(rows):
            self.rows[slots].copy_(upload(torch.from_numpy(np.ascontiguousarray(rows)), self.rows.device))

    def _as_bytes(self, rows: np.ndarray) -> np.ndarray:
        if rows.dtype == np.uint8 and rows.shape[1:] == (self._row_bytes,):
            return rows
        return rows.reshape(-1).view(np.uint8).reshape(-1, self._row_bytes)

    def _slots(self, start: int, stop: int) -> slice:
        first = start % self.capacity
        return slice(first, first + stop - start)
