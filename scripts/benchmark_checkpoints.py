"""Measures saving and resuming with a full replay of one million Atari steps (7.2 GB of memory).

    python scripts/benchmark_checkpoints.py FOLDER [GAME]

It runs the real command, with the `standard` preset. To fill the replay in minutes rather than a day,
play is random and updates are rare; neither changes what a checkpoint holds.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from bayes_ucbdqn.runs.store.folder import RunFolder

FULL = 4_000_000  # frames
SETTINGS = ["epsilon_end=1", "update_period_frames=20000", "eval_period_frames=0", "final_eval_episodes=1"]


def logged_frames(folder: RunFolder) -> int:
    lines = folder.metrics.read_text().split("\n")[1:-1] if folder.metrics.exists() else []
    return int(lines[-1].partition(",")[0]) if lines else 0


def train_until(folder: RunFolder, game: str, frames: int) -> None:
    """Starts or resumes the run, and sends SIGTERM once it has logged `frames`."""
    command = [sys.executable, "-m", "bayes_ucbdqn", "train", game, f"--out={folder.path}", "--device=cpu"]
    command.append("--preset=standard")
    saved = folder.read_manifest() if folder.manifest.exists() else None
    began = time.monotonic()
    process = psutil.Popen([*command, *(f"--set={each}" for each in SETTINGS)], stderr=subprocess.DEVNULL)
    resumed, peak = None, 0
    while logged_frames(folder) < frames:
        if process.poll() is not None:
            sys.exit(f"the run ended with status {process.returncode}")
        if saved and not resumed and len(folder.read_manifest().starts) > len(saved.starts):
            resumed = time.monotonic() - began
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    before, signalled = folder.read_manifest().frames, time.monotonic()
    process.send_signal(signal.SIGTERM)
    while (manifest := folder.read_manifest()).status == "running":
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    saving = time.monotonic() - signalled
    process.wait()
    disk = sum(path.stat().st_size for path in folder.path.rglob("*") if path.is_file())
    cells = [f"{manifest.frames:,}", f"{resumed:.1f} s" if resumed else "", f"{manifest.frames - before:,}"]
    cells += [f"{saving:.2f} s", f"{disk / 1e6:.0f} MB", f"{peak / 1e9:.2f} GB", str(manifest.exact)]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not RunFolder(Path(sys.argv[1])).is_unused():
        sys.exit(f"{__doc__}\nFOLDER must be new.")
    print("| stopped at, frames | resume | frames in the save | save | disk | peak memory | exact |")
    print("| --- " * 7 + "|")
    for stop in (FULL + 20_000, FULL + 220_000, FULL + 620_000):
        train_until(RunFolder(Path(sys.argv[1])), (*sys.argv[2:], "seaquest")[0], stop)
