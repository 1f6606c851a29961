"""The lowest versions that `pyproject.toml` allows. On x86-64 Linux that torch is a download of some GB."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXTRAS = "video,slurm,minigrid,offline,onnx"
SHORT = "--frames 400 --set learning_starts_frames=200 --set replay_steps=1000 --set final_eval_episodes=1"
COMMANDS = [
    f"train CartPole-v1 --out runs/a {SHORT}",
    "train CartPole-v1 --out runs/a --frames 600",
    f"train breakout --preset quick --out runs/b {SHORT} --set max_episode_frames=200",
    f"train minigrid:MiniGrid-Empty-5x5-v0 --out runs/c {SHORT}",
    "evaluate runs/b --episodes 1 --video b.mp4",
    "export runs/a --out a.onnx",
    "export runs/b --out b.pt2",
    "export runs/c --out c.pt2",
    "export runs/c --out c.onnx",
    "collect runs/a --steps 200 --out log-v0",
    "offline log-v0 --updates 20 --env CartPole-v1 --out runs/d --set final_eval_episodes=1",
    "sweep study.toml --scores scores.csv",
    "status runs",
    "report runs/b runs/d scores.csv --published 1M",
    "regret river-swim --agent bayes-ucbvi --episodes 5 --workers 1",
]
# What these cover has differed between versions, and no command reaches it.
TESTS = [
    "envs/test_in_runs.py::test_a_vector_env_trains_and_evaluates",
    "tabular/experiments/test_comparison.py::test_an_agent_from_a_prompt_or_a_notebook_runs_in_workers",
]


@pytest.mark.slow
def test_every_command_works_from_a_wheel_with_the_lowest_versions(tmp_path):
    uv = pytest.importorskip("uv").find_uv_bin()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"MINARI_DATASETS_PATH": str(tmp_path / "minari"), "OMP_NUM_THREADS": "1"}

    def run(*command):
        result = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=1800
        )
        output = (result.stdout + result.stderr)[-3000:]
        return "" if result.returncode == 0 else f"{' '.join(map(str, command))}\n{output}\n"

    shutil.copytree(ROOT / "bayes_ucbdqn", tmp_path / "source/bayes_ucbdqn")  # a build leaves files behind
    shutil.copytree(ROOT / "tests", tmp_path / "tests")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    (tmp_path / "study.toml").write_text('envs = "deep-sea-2"\nagents = ["dqn"]')
    install = uv, "pip", "install", "--python", "venv"
    assert not run(uv, "venv", "--python", sys.executable, "venv")
    extras = (f"--extra={name}" for name in EXTRAS.split(","))
    assert not run(*install, "--resolution=lowest-direct", "-r", "source/pyproject.toml", *extras)
    assert not run(*install, "--no-deps", "./source")
    assert not run(*install, "pytest", "hypothesis")
    failures = "".join(run("venv/bin/bayes-ucbdqn", *command.split()) for command in COMMANDS)
    failures += run("venv/bin/python", "-m", "pytest", "-q", *(f"tests/{test}" for test in TESTS))
    assert not failures, failures
