"""CartPole that a test can hold in mid-run, by creating the file `hold` in the working folder."""

import os
import time
from pathlib import Path

import gymnasium

GATE = 150  # steps


class Gated(gymnasium.Wrapper):
    def __init__(self, broken=False):
        super().__init__(gymnasium.make("CartPole-v1"))
        self._broken, self._steps = broken, 0

    def step(self, action):
        self._steps += 1
        if self._broken and Path("broken").exists():
            raise OSError("the cable is cut")
        if self._steps > GATE and Path("hold").exists():
            Path(f"held-{os.getpid()}").touch()
            time.sleep(1)  # slow, not blocked, so that the run still saves and hears signals
        return super().step(action)
