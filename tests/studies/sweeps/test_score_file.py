"""A study that is finished on another machine, from its score file."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.studies.sweeps import score_file
from bayes_ucbdqn.studies.sweeps.preflight import make_jobs
from bayes_ucbdqn.studies.sweeps.study import read_study
from tests.studies.reporting import report
from tests.studies.sweeping import manifests, write_study

pytestmark = pytest.mark.usefixtures("runs_in_this_process")

SCORES = "results/scores.csv"
LABELS = {"=a": {"agent": "dqn"}}


def sweep(cli, out, *options):
    return cli("sweep", "study.toml", "--out", out, "--scores", SCORES, *options)


def test_another_machine_trains_only_what_the_file_lacks(cli, untimed):
    write_study(seeds=1, frames=200, agents=LABELS)
    assert cli("sweep", "study.toml", "--out", "first").status == 0
    assert sweep(cli, "first").status == 0  # a run that was finished before is added too
    write_study(seeds=2, frames=200, agents=LABELS)
    assert [line.split()[-1] for line in sweep(cli, "second", "--dry-run").out.splitlines()[1:3]] == [
        "done",
        "missing",
    ]
    assert sweep(cli, "second").out == f"Every run is done. Next: bayes-ucbdqn report {SCORES}\n"
    assert [manifest.config["seed"] for manifest in manifests("second")] == [1]
    assert report(SCORES) == report("first", "second")

    before = Path(SCORES).read_bytes()
    assert "2 already done" in sweep(cli, "third").err and Path(SCORES).read_bytes() == before

    write_study(seeds=2, frames=300, agents=LABELS)
    assert sweep(cli, "second").status == 0
    assert report(SCORES)["agents"] == report("second")["agents"] and len(manifests("second")) == 2


def test_other_settings_are_not_mixed_in(cli):
    write_study(seeds=1, frames=100)
    sweep(cli, "first")
    write_study(seeds=[1], frames=100, kappa=0.3)
    refused = sweep(cli, "second")
    assert refused.status == 2 and "runs that have other settings" in refused.err
    assert not Path("second").exists()


def finished_jobs(cli, out, **settings):
    write_study(frames=40, **settings)
    assert cli("sweep", "study.toml", "--out", out).status == 0
    return make_jobs(read_study(Path("study.toml")), Path(out), lambda: None)


def test_a_finished_run_is_not_stamped_with_settings_that_it_did_not_have(cli):
    [job] = finished_jobs(cli, "out", seeds=1)
    write_study(seeds=1, frames=40, eval_epsilon=0.5)
    refused = sweep(cli, "out")
    assert refused.status == 2 and "was evaluated with eval_epsilon" in refused.err
    assert not Path(SCORES).exists()

    edited = job.model_copy(update={"settings": job.settings | {"eval_epsilon": 0.5}})
    score_file.ScoreFile(Path(SCORES), [edited]).add(edited)
    assert score_file.ScoreFile(Path(SCORES), [job]).has(job)


def test_two_sweeps_on_one_file_lose_no_rows(cli, monkeypatch):
    jobs, write = finished_jobs(cli, "out"), score_file.write_atomically
    files = [score_file.ScoreFile(Path(SCORES), [job]) for job in jobs]
    # A slow disk, so that without a lock both would read the file before either has written.
    monkeypatch.setattr(score_file, "write_atomically", lambda *data: (time.sleep(0.3), write(*data)))
    with ThreadPoolExecutor() as pool:
        list(pool.map(score_file.ScoreFile.add, files, jobs))
    assert report(SCORES) == report("out")


def test_two_sweeps_on_one_file_mix_no_settings(cli):
    [first], [second] = finished_jobs(cli, "a", seeds=[0]), finished_jobs(cli, "b", seeds=[1], kappa=0.3)
    late = score_file.ScoreFile(Path(SCORES), [second])
    score_file.ScoreFile(Path(SCORES), [first]).add(first)
    with pytest.raises(InputError, match="other settings"):
        late.add(second)


def test_a_deep_sea_that_stops_when_solved(cli):
    Path("study.toml").write_text('envs = "deep-sea-2"\nagents = ["dqn"]')
    assert sweep(cli, "first").status == 0
    assert report(SCORES)["deep_sea"] == report("first")["deep_sea"] != []
    assert "1 already done" in sweep(cli, "second").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("game,score\npong,1\n", "is not a score file as sweep writes it"),
        ("agent,game,seed,frames,score,protocol,kind,settings\n<<<<<<< HEAD\n", "row 2: the game is empty"),
    ],
)
def test_a_file_that_is_not_its_own_is_left_alone(cli, text, message):
    write_study()
    Path(SCORES).parent.mkdir()
    Path(SCORES).write_text(text)
    refused = sweep(cli, "out")
    assert refused.status == 2 and message in refused.err and Path(SCORES).read_text() == text
