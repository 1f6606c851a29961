"""Plays a periodic evaluation in another process, with the same result, while training goes on."""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from bayes_ucbdqn.common.plugins import is_reference
from bayes_ucbdqn.deep.agents import AGENTS
from bayes_ucbdqn.envs.games import find_game
from bayes_ucbdqn.runs.config.schema import Config


def can_be_in_the_background(config: Config) -> bool:
    """Another process can make an Atari game and a built-in agent without any of the user's code."""
    has_own_code = config.agent not in AGENTS or is_reference(config.torso) or config.wrappers
    return find_game(config.env) == config.env and not (has_own_code or config.eval_env)


class BackgroundEvaluation:
    """The command `evaluate` on `model`, the bytes of a model file."""

    def __init__(self, model: bytes, frames: int, config: Config, device: torch.device) -> None:
        self.model, self.frames = model, frames
        self._folder = TemporaryDirectory()
        self.path = Path(self._folder.name, "model.pt")
        self.path.write_bytes(model)
        options = (
            f"--episodes={config.eval_episodes}",
            f"--set=threads={config.threads}",
            f"--device={device}",
        )
        self._result = self.path.with_name("result.json")
        with self._result.open("wb") as result:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bayes_ucbdqn", "evaluate", self.path, "--json", *options],
                stdin=subprocess.DEVNULL,
                stdout=result,
                stderr=subprocess.DEVNULL,
            )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def wait(self, check_stop: Callable[[], None]) -> dict[str, Any] | None:
        """The row of `evaluations.csv`, or None if the process has failed."""
        while not self.has_ended():
            check_stop()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.1)
        if self._process.returncode:
            return None
        result = json.loads(self._result.read_bytes())
        return {key: value for key, value in result.items() if key not in ("env", "frames", "returns")}

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()
