"""A TensorBoard that is running while a run resumes or is replaced."""

import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

import bayes_ucbdqn
from tests.support.runs import tiny_run


@pytest.fixture(params=["true", "false"], ids=["fast loader", "python loader"])
def board(request, tmp_path):
    """Gives a function that waits until the server shows a run's own curve."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host=127.0.0.1 --port={port} --reload_interval=1 --load_fast={request.param}".split()
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={tmp_path}", *options]
    server = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=run/tensorboard&tag=learn/loss"

    def wait_for(run):
        table, shown = bayes_ucbdqn.read_run(run).metrics, None
        expected = [pytest.approx(point) for point in table[["frames", "loss"]].to_numpy().tolist()]
        deadline = time.monotonic() + 60
        while shown != expected and time.monotonic() < deadline:
            time.sleep(0.5)
            with suppress(OSError), build_opener(ProxyHandler({})).open(url) as answer:
                shown = [point[1:] for point in json.load(answer)]
        assert shown == expected

    yield wait_for
    for process in (*server.children(recursive=True), server):
        process.kill()
    server.wait()


@pytest.mark.slow
def test_a_live_tensorboard_follows_a_resume_and_an_overwrite(tmp_path, board):
    run = tmp_path / "run"
    for settings in ({"frames": 200}, {"frames": 400}, {"frames": 150, "seed": 1, "overwrite": True}):
        tiny_run(run, **settings)
        board(run)
