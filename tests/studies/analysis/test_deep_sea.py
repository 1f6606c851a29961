from pathlib import Path

import pytest

from bayes_ucbdqn.studies.reports.contents import make_report
from bayes_ucbdqn.studies.reports.output import report_text, write_report
from tests.studies.made_up_runs import write_run


def write_dive(env, seed, bad, good=200, **settings):
    path = Path("runs", f"{env.replace('/', '-')}-{seed}")
    episodes = [(1, 0, success) for success in [0] * bad + [1] * good]
    write_run(path, [(1, 0)], episodes, env=env, preset="deep-sea", seed=seed, **settings)


def test_the_score_and_the_episodes_to_solve():
    for seed, bad in enumerate((90, 180, 1100)):  # the last is no faster than dithering
        write_dive("deep-sea-10", seed, bad)
    write_dive("bayes_ucbdqn/DeepSea-v0", 0, 900, env_kwargs={"size": 12})
    write_dive("deep-sea-13", 0, 9000)  # not one of bsuite's sizes
    write_dive("deep-sea-14", 0, 50, good=0, status="stopped")
    write_dive("deep-sea-stochastic-10", 0, 160)
    report = make_report([Path("runs")])
    plain, stochastic = report.to_dict()["deep_sea"]
    assert plain["agents"] == {
        "bayes-ucbdqn": {
            "score": pytest.approx((2 / 3 + 1 + 0) / 3),
            "scored_sizes": 3,
            "undecided": 1,
            "solved_at": {
                10: {"0": 101, "1": 201, "2": None},
                12: {"0": 1001},
                13: {"0": None},
                14: {"0": None},
            },
        }
    }
    assert stochastic["agents"]["bayes-ucbdqn"]["solved_at"] == {10: {"0": 201}}
    text = " ".join(report_text(report).split())
    assert "3 of 21 0.556" in text and "10 2 of 3 201" in text and "13 0 of 1 10,000" in text
    assert "may yet rise: 1 run (bayes-ucbdqn at size 14, seed 0)" in text
    write_report(report, Path("out"))
    assert Path("out/report.html").read_text("utf-8").count("<img") == 2
    assert "bayes-ucbdqn,10,1,201" in Path("out/deep-sea-deterministic/runs.csv").read_text()
    assert make_report([Path("out/scores.csv")]).to_dict()["deep_sea"] == [plain, stochastic]


def test_sizes_with_other_settings_are_not_one_agent():
    write_dive("deep-sea-10", 0, 90, heads=5)
    write_dive("deep-sea-12", 0, 90, heads=7)
    (scaling,) = make_report([Path("runs")]).scalings
    assert list(scaling.agents) == ["bayes-ucbdqn heads=5", "bayes-ucbdqn heads=7"]
