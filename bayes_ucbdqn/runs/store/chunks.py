"""The replay on disk: compressed chunks of its rings, each written once."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from bayes_ucbdqn.common.files import read_sealed, sync_folder, write_sealed
from bayes_ucbdqn.deep.ring import Ring

_CHUNK_BYTES = 16_000_000

# For each ring: {"written": rows ever appended, "chunks": [(first row, end row, file name), ...]}.
Index = dict[str, dict[str, Any]]


def save_rings(folder: Path, rings: Mapping[str, Ring], previous: Index, threads: int) -> Index:
    """Writes the rows that are newer than `previous`, straight from the rings' memory."""

    def write(name: str, start: int, stop: int) -> tuple[int, int, str]:
        data = zstandard.compress(rings[name].read(start, stop).data, level=3)
        return start, stop, write_sealed(folder, f"{name}-{start:012d}", ".zst", data)

    folder.mkdir(exist_ok=True)
    index = {}
    pool = ThreadPoolExecutor(threads)
    try:
        for name, ring in rings.items():
            saved = previous.get(name, {"written": 0, "chunks": []})
            rows_per_chunk = max(1, _CHUNK_BYTES // ring.rows.shape[1])
            spans = ring.spans(max(saved["written"], ring.oldest), ring.written, rows_per_chunk)
            writes = [pool.submit(write, name, *span) for span in spans]
            still_needed = [chunk for chunk in saved["chunks"] if chunk[1] > ring.oldest]
            index[name] = {"written": ring.written, "chunks": still_needed + [w.result() for w in writes]}
    finally:
        pool.shutdown(cancel_futures=True)
    sync_folder(folder)
    return index


def load_rings(folder: Path, rings: Mapping[str, Ring], index: Index, check_stop: Callable[[], None]) -> None:
    for name, ring in rings.items():
        for start, _, file_name in index[name]["chunks"]:  # oldest first, so that newer rows overwrite
            check_stop()
            rows = bytearray(zstandard.decompress(read_sealed(folder, file_name)))
            ring.write(start, np.frombuffer(rows, np.uint8))
        ring.written = index[name]["written"]


def file_names(index: Index) -> set[str]:
    return {file_name for ring in index.values() for _, _, file_name in ring["chunks"]}
