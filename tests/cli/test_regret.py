import json
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from bayes_ucbdqn.cli import main
from tests.support.disks import files_limited_to

COMMAND = [sys.executable, "-m", "bayes_ucbdqn", "regret"]

MY_AGENTS = """
import os
from pathlib import Path

from bayes_ucbdqn.tabular import BonusAgent

class Flat(BonusAgent):
    class Settings(BonusAgent.Settings):
        height: float = 1.0

    def bonus(self):
        Path("started").touch()
        return self.settings.height * (self.data.visits == 0)

class Dies(BonusAgent):
    def bonus(self):
        os._exit(1)
"""


@pytest.fixture
def regret(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_tabular_agents.py").write_text(MY_AGENTS)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["bayes-ucbdqn", "regret", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


def test_the_default_is_the_papers_five_agents_over_four_seeds(regret, tmp_path):
    status, out, _ = regret("five-rooms --episodes 3 --workers 1 --json")
    summary = json.loads(out)
    assert status == 0 and summary["optimal_value"] == pytest.approx(15.128077)
    assert set(summary["agents"]) == {"ucbvi", "rlsvi", "psrl", "bayes-ucbvi", "incr-bayes-ucbvi"}
    assert all(len(agent["regret"]) == 4 for agent in summary["agents"].values())
    folder = tmp_path / "reports/regret/five-rooms"
    assert json.loads((folder / "summary.json").read_text()) == summary
    assert len((folder / "regret.csv").read_text().splitlines()) == 1 + 5 * 4 * 3
    assert (folder / "regret.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_for_one_seed(regret):
    # Dithering on a chain of 3 finds the end once in 4 episodes.
    _, out, _ = regret("chain-3 --agent epsilon-greedy --set epsilon=1 --episodes 1e2 --seeds 1 --seed 7")
    assert "V* = 1.000000, 100 episodes, seed 7" in out
    assert out.splitlines()[-1].split() == ["epsilon-greedy", "75.00", "–", "0.750"]


def test_a_world_in_a_tiny_unit_is_learnt_alike_and_printed(regret):
    line = "--agent bayes-ucbvi --episodes 100 --seeds 1 --workers 1"
    for name, unit in {"whole": 1, "tiny": 1e-7}.items():
        np.savez(
            name, transitions=[[[1, 0], [0, 1]]] * 2, rewards=unit * np.array([[0.1, 0], [0, 1]]), horizon=4
        )
    whole, tiny = (regret(f"{name}.npz {line}")[1] for name in ("whole", "tiny"))
    assert "V* = 3.0e-07" in tiny
    assert float(tiny.split()[-3]) == pytest.approx(1e-7 * float(whole.split()[-3]), rel=0.05)
    assert float(whole.split()[-3]) > 0


def test_a_users_agent_runs_in_workers_with_its_own_settings(regret):
    line = (
        "chain-8 --agent my_tabular_agents:Flat --set height=10 --episodes 100 --seeds 2 --workers 2 --json"
    )
    (agent,) = json.loads(regret(line)[1])["agents"].values()
    assert agent["settings"]["height"] == 10 and max(agent["regret"]) < 20


@pytest.mark.parametrize(
    "line",
    [
        "nowhere",
        "chain --episodes many",
        "chain --seeds 0",
        "chain --workers 0",
        "chain --set sise=3",
        "no.npz",
        "chain --out my_tabular_agents.py",
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(line, regret, tmp_path):
    status, out, err = regret(line)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert not (tmp_path / "reports").exists()


@pytest.mark.slow
def test_a_worker_that_dies_is_reported(regret):
    status, _, err = regret("chain --agent my_tabular_agents:Dies --workers 2")
    assert status == 1 and "a worker died" in err


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_worker_behind(number, regret, tmp_path):
    line = "chain --agent my_tabular_agents:Flat --episodes 2M --workers 2"
    with subprocess.Popen([*COMMAND, *line.split()]) as process:
        while process.poll() is None and not (tmp_path / "started").exists():
            time.sleep(0.1)
        workers = psutil.Process(process.pid).children()
        process.send_signal(number)
        assert process.wait(30) in (128 + number, -number)
    _, left = psutil.wait_procs(workers, 30)
    assert len(workers) >= 2 and all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)


INTERRUPTED = """
import os
import signal
from pathlib import Path

from bayes_ucbdqn.tabular import AGENTS

class Third(AGENTS["ucbvi"]):
    def setup(self):
        with Path("seeds").open("a") as seeds:
            seeds.write("+")
        if Path("seeds").read_text() == "+++":
            os.kill(os.getpid(), signal.SIGINT)
"""


@pytest.mark.parametrize(
    ("change", "played_again"),
    [("nothing", 2), ("damage", 3), ("setting", 4), ("world", 4), ("code", 4), ("helper", 4)],
)
def test_an_interrupted_comparison_goes_on_from_its_finished_seeds(regret, tmp_path, change, played_again):
    module = tmp_path / f"interrupted_{change}.py"
    helper = tmp_path / f"helper_{change}.py"
    helper.write_text("WIDTH = 1")
    module.write_text(f"import {helper.stem}{INTERRUPTED}")
    line = f"river-swim --agent {module.stem}:Third --episodes 20 --workers 1 --json --out out"
    status, _, err = regret(line)
    assert status == 130 and "Stopped by SIGINT. The same command goes on" in err
    if change == "damage":
        next((tmp_path / "out/finished-seeds").iterdir()).write_bytes(bytes(160))
    if edited := {"code": module, "helper": helper}.get(change):
        edited.write_text(edited.read_text() + "  # edited")
    line += {"setting": " --set scale=0.5", "world": " --set size=5"}.get(change, "")
    resumed = regret(line)[1]
    assert len((tmp_path / "seeds").read_text()) == 3 + played_again
    assert resumed == regret(f"{line} --out afresh")[1]
    assert not (tmp_path / "afresh/finished-seeds").exists()


def test_a_full_disk_leaves_the_earlier_results(regret, tmp_path):
    line = "chain-3 --agent lsvi --workers 1 --out out --episodes"
    regret(f"{line} 5")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    with files_limited_to(8000):  # the figure is larger
        status, _, err = regret(f"{line} 6")
    assert status == 1 and "cannot save to out" in err
    assert {path: path.read_bytes() for path in (tmp_path / "out").glob("*.*")} == before
    assert len(list((tmp_path / "out/finished-seeds").iterdir())) == 4
