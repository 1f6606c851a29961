import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

import bayes_ucbdqn
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.runs.migration import MEANT_WHEN_MISSING
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.studies.reports.contents import make_report
from tests.studies.made_up_runs import write_run
from tests.studies.reporting import notes, report, report_on, returns
from tests.support.disks import files_limited_to

RESULTS = Path(__file__).parents[3] / "docs/results"
M = 10**6


def test_protocols_and_kinds_are_never_pooled():
    result = report_on(
        "agent,game,score,protocol,kind\n"
        "a,pong,21,sticky,best\na,pong,5,sticky,training\na,pong,14.6,sticky,evaluation\na,pong,-20.7,none,evaluation"
    )
    medians = {name: agent["median"]["value"] for name, agent in result["agents"].items()}
    assert medians == {"a (sticky)": 1, "a (none)": 0}  # Pong's human and random scores
    assert len(result["comparisons"]) == 4


def test_one_game_with_one_seed_takes_the_interval_away():
    two_seeds = "game,seed,score\npong,0,1\npong,1,5\n"
    assert report_on(two_seeds)["agents"]["scores"]["mean"]["low"] is not None
    assert report_on(two_seeds + "boxing,0,3")["agents"]["scores"]["mean"]["low"] is None


def test_unfinished_runs_are_compared_at_a_common_frame_count():
    write_run("runs/a", [(M, 1), (2 * M, 9), (3 * M, 4)], agent="a")
    write_run("runs/b", [(M + 16, 2), (2 * M + 16, 3)], agent="b", frames=3 * M, status="running")
    with Path("runs/b/evaluations.csv").open("a") as file:
        file.write("3000000,30,1")  # a row that is being written
    result = report("runs")
    assert returns(result) == {"a": (2 * M, 9), "b": (2 * M, 3)}
    assert "Unfinished: 1 run (b on pong, seed 0)" in notes(result) and "interpolated" not in notes(result)
    assert returns(report("runs", agents=["a"])) == {"a": (3 * M, 4)}  # the final score, not the best
    assert make_report([Path("runs")], frames=M).comparisons[0].entries[0].return_curve("pong").x == [M]
    late = report("runs", frames=3 * M)
    assert returns(late) == {"a": (3 * M, 4)} and "Left out" in notes(late)


def test_runs_measured_at_different_frames():
    header = "agent,game,frames,score\n"
    crossing = report_on(header + "a,pong,10,0\na,pong,30,10\nb,pong,20,7")
    assert returns(crossing) == {"a": (20, 5), "b": (20, 7)} and "interpolated" in notes(crossing)
    apart = report_on(header + "a,pong,10,0\nb,pong,20,7")
    assert returns(apart) == {"a": (10, 0), "b": (20, 7)} and "not comparable" in notes(apart)
    assert apart["comparisons"][0]["improvements"] == []


def test_training_returns_stand_apart_from_evaluations():
    episodes = [(10, -21), (1850, 1), (1900, 3)]  # in windows of 100 frames
    write_run("run", [(2000, 7)], episodes, agent="a")
    evaluation, training = report("run")["comparisons"]
    assert (returns(evaluation), returns(training)) == ({"a": (2000, 7)}, {"a": (2000, 2)})


def test_runs_with_other_settings_are_not_taken_for_seeds():
    write_run("runs/0", [(M, 1)], agent="a", kappa=0.5)
    write_run("runs/1", [(M, 2)], agent="a", kappa=0.9, seed=1)
    write_run("runs/2", [(M, 4)], agent="a", kappa=0.9, seed=2, threads=8)
    write_run("runs/3", [(M, 5)], agent="a", sticky_actions=0.1)
    result = report("runs", "runs/0")
    assert returns(result) == {"a kappa=0.5": (M, 1), "a kappa=0.9": (M, 3), "a": (M, 5)}
    assert result["agents"]["a"]["protocol"] == "sticky sticky_actions=0.1 noop_max=30"
    write_run("copy", [(M, 1)], agent="a", kappa=0.5)
    with pytest.raises(InputError, match="comes twice, in runs/0 and in copy"):
        report("runs", "copy")


def test_a_label_names_only_as_many_schedules_as_tell_its_runs_apart():
    for name, decay, replay in [("short", 100, 1000), ("long", 900, 9000), ("small", 900, 2000)]:
        schedules = {"learning_rate_decay_frames": decay, "epsilon_decay_frames": decay}
        write_run(f"runs/{name}", [(M, replay)], agent="a", replay_steps=replay, **schedules)
    assert returns(report("runs")) == {
        "a learning_rate_decay_frames=100": (M, 1000),
        "a learning_rate_decay_frames=900 replay_steps=9000": (M, 9000),
        "a learning_rate_decay_frames=900 replay_steps=2000": (M, 2000),
    }


def test_a_setting_that_an_older_release_lacked_splits_no_runs():
    for seed in (0, 1):
        write_run(f"runs/{seed}", [(M, seed)], agent="a", seed=seed, **MEANT_WHEN_MISSING)
    old = RunFolder(Path("runs/0"))
    manifest = old.read_manifest()
    manifest.config = {key: value for key, value in manifest.config.items() if key not in MEANT_WHEN_MISSING}
    old.write_manifest(manifest)
    assert returns(report("runs")) == {"a": (M, 0.5)}


def test_wrappers_another_env_for_evaluation_and_a_warm_start_keep_runs_apart():
    for seed, settings in enumerate([{}, {}, {"wrappers": ["my:Scale"]}, {"eval_env": "Tennis"}]):
        write_run(f"runs/{seed}", [(M, seed)], agent="a", seed=seed, **settings)
    warm = RunFolder(Path("runs/1"))
    warm.write_manifest(warm.read_manifest().model_copy(update={"init_from": {"path": "runs/0"}}))
    found = [
        (each["protocol"], name, *agent["returns"])
        for each in report("runs")["comparisons"]
        for name, agent in each["agents"].items()
    ]
    assert found == [
        ("no-sticky", "a init_from=false", "pong"),
        ("no-sticky", "a init_from=true", "pong"),
        ("no-sticky eval_env=Tennis", "a", "tennis"),
        ('no-sticky wrappers=["my:Scale"]', "a", "pong"),
    ]


def test_an_env_without_a_baseline_gets_raw_returns():
    write_run("run", [(100, 42)], env="CartPole-v1", preset="classic", agent="a")
    result = report("run")
    assert returns(result, "CartPole-v1") == {"a": (100, 42)}
    assert (result["agents"]["a"]["games"], result["agents"]["a"]["median"]["value"]) == (0, None)


def test_a_score_that_a_cap_has_cut_is_pointed_out(cli):
    for name, cap in ("cut", 5), ("whole", 0):
        bayes_ucbdqn.train(
            "CartPole-v1", out=f"runs/{name}", frames=16, max_episode_frames=cap, progress=False
        )
    assert "a cap cut episodes of the last evaluation: runs/cut." in notes(report("runs"))


def test_a_damaged_run_is_named_and_the_rest_reported(cli):
    for seed in range(3):
        write_run(f"runs/{seed}", [(M, seed)], agent="a", seed=seed)
    Path("runs/1/run.json").write_text("{")
    Path("runs/2/evaluations.csv").write_text("frames,mean_return\n1000000,9\n")
    result = report("runs")
    assert returns(result) == {"a": (M, 0)}
    assert "runs/1/run.json is damaged" in notes(result) and "runs/2/evaluations.csv is damaged" in notes(
        result
    )
    assert json.loads(cli("status", "runs", "--json").out)["counts"]["failed"] == 2


def test_the_files_of_a_report(cli):
    labels = ["<script>x</script>", r"=_$\oops$"]
    rows = [[a, "pong", s, f, s + f / 10, "../up"] for a in labels for s in (0, 1) for f in (10, 20)]
    with Path("theirs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["agent", "game", "seed", "frames", "score", "protocol"], *rows])
    result = cli("report", "theirs.csv", "--json")
    out = Path("reports/theirs")
    [section] = [path for path in out.iterdir() if path.is_dir()]
    figures = {
        f"{name}.{suffix}"
        for name in ("aggregates", "median", "profile", "curves")
        for suffix in ("png", "pdf")
    }
    tables = {
        f"{name}.{suffix}" for name in ("summary", "games", "improvement") for suffix in ("csv", "md", "tex")
    }
    assert {path.name for path in section.iterdir()} == figures | tables
    page = (out / "report.html").read_text("utf-8")
    assert "<script" not in page and page.count("src=") == page.count('src="data:image/png') == 4
    assert "1 of 57 games" in page and "dqn_zoo" in page
    assert report(out / "scores.csv")["agents"] == json.loads(result.out)["agents"]

    (out / "mine.txt").write_text("keep")
    Path("theirs.csv").write_text("game,score\nCartPole-v1,3")
    assert cli("report", "theirs.csv").status == 0
    assert not section.exists() and (out / "mine.txt").exists()


def test_a_report_never_overwrites_what_it_did_not_write(cli):
    Path("scores.csv").write_text("game,score\nCartPole-v1,3")
    result = cli("report", "scores.csv", "--out", ".")
    assert result.status == 2 and "would overwrite scores.csv" in result.err
    assert [path.name for path in Path().iterdir()] == ["scores.csv"]


@pytest.mark.parametrize("command", ["status", "report"])
def test_nothing_to_show(cli, command):
    Path("empty").mkdir()
    assert [cli(command, path).status for path in ("empty", "absent")] == [2, 2]


def test_status_and_report_import_neither_torch_nor_a_runs_code():
    write_run("run", [(100, 1)], env="CartPole-v1", preset="classic", agent="trap:AGENT")
    Path("trap.py").write_text("raise SystemExit('imported')")
    script = """if True:
        import sys
        from bayes_ucbdqn.cli import app
        for command in ("status", "report"):
            app([command, "run"], standalone_mode=False)
        sys.exit("torch" in sys.modules)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and "trap:AGENT" in result.stdout, result.stderr


def test_it_says_why_agents_are_not_compared():
    rows = [
        "ours,maze,1,default,evaluation",
        "alike,maze,2,default,evaluation",
        "vague,maze,3,,",
        "far,Maze2,4,,",
    ]
    vague, far = report_on("\n".join(["agent,game,score,protocol,kind", *rows]))["notes"]
    ours = "not maze (protocol default, kind evaluation)."
    assert vague == f"vague is not compared with ours: it has maze (protocol unknown, kind unknown), {ours}"
    assert far == f"far is not compared with ours: it has Maze2 (protocol unknown, kind unknown), {ours}"


def test_python_gets_what_json_prints(cli):
    Path("theirs.csv").write_text(
        "agent,game,seed,episodes,solved,score\na,deep-sea-10,0,72,1,\nb,maze,0,,,3"
    )
    printed = json.loads(cli("report", "theirs.csv", "--json").out)
    assert bayes_ucbdqn.report(["theirs.csv"], out="mine") == printed
    assert Path("mine/report.html").read_bytes() == Path("reports/theirs/report.html").read_bytes()
    assert list(bayes_ucbdqn.report(Path("theirs.csv"), agents="b")["agents"]) == ["b"]
    with pytest.raises(InputError, match="at least one path"):
        bayes_ucbdqn.report([])


def test_a_full_disk_leaves_the_earlier_report(cli):
    Path("theirs.csv").write_text("game,score\nmaze,3")
    cli("report", "theirs.csv", "--out", "out")
    before = {path: path.is_file() and path.read_bytes() for path in Path("out").rglob("*")}
    Path("theirs.csv").write_text("game,score,kind\nmaze,4,best")
    with files_limited_to(1500):  # the page is larger
        result = cli("report", "theirs.csv", "--out", "out")
    assert result.status == 1 and "cannot write to out" in result.err
    assert {path: path.is_file() and path.read_bytes() for path in Path("out").rglob("*")} == before


def test_single_measurements_make_no_curves(cli):
    Path("theirs.csv").write_text("game,frames,score\npong,10,3\nboxing,10,3")
    cli("report", "theirs.csv", "--out", "out")
    assert {path.stem for path in Path("out").glob("*/*.png")} == {"aggregates", "profile"}


# The benchmarks' own tables are no score files.
SCORES = set(RESULTS.glob("*.csv")) - {*RESULTS.glob("peers-*"), RESULTS / "offline-estimates.csv"}


@pytest.mark.parametrize("path", sorted(SCORES), ids=lambda path: path.name)
def test_the_projects_own_results_can_be_read(path):
    assert make_report([path]).results
