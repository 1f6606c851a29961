"""The published results, alone and beside a user's."""

from itertools import pairwise
from pathlib import Path

import pytest

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.games import baselines
from bayes_ucbdqn.studies.analysis.comparison import entry_of
from bayes_ucbdqn.studies.reports.contents import make_report
from bayes_ucbdqn.studies.scores.published import published_at
from tests.studies.reporting import notes, report, report_on

M = 10**6


def human_level(games, frames=(400_000,)):
    rows = [
        f"ours,{game},21,{at},{baselines()[game][1]},sticky,evaluation" for game in games for at in frames
    ]
    return "\n".join(["agent,game,seed,frames,score,protocol,kind", *rows])


def published(result):
    return result["comparisons"][0]["published"]


def test_the_published_medians_stand_beside_ours_on_the_same_games():
    result = report_on(human_level(baselines()), published=[200 * M])
    rows = [(row["agent"], row["games"], row["kind"]) for row in published(result)]
    assert rows == [
        *[("ours", 57, "evaluation"), ("DQN", 57, "best"), ("Double DQN", 57, "best")],
        *[("ours", 49, "evaluation"), ("Bootstrapped DQN", 49, "best")],
        *[("ours", 55, "evaluation"), ("Dopamine's DQN", 55, "training")],
    ]
    assert [round(row["median"]["value"], 2) for row in published(result)[:3]] == [1, 0.79, 1.18]
    assert list(result["agents"]) == ["ours"] and result["agents"]["ours"]["frames"] == 400_000
    assert "Published, not measured here: Dopamine's DQN" in notes(result) and "dreamerv2" in notes(result)


def test_dopamines_dqn_rises_to_about_human_level():
    agents = [published_at(frames * M)[-1] for frames in (1, 10, 50, 200)]
    medians = [entry_of(each, "efron").aggregates(each.games)["median"] for each in agents]
    assert medians[0].value < 0.02 and 1 < medians[-1].value < 1.2
    assert all(earlier.high < later.low for earlier, later in pairwise(medians))


def test_one_game_beside_dopamine_in_the_files(cli):
    Path("ours.csv").write_text(human_level(["pong"]))
    result = cli("report", "ours.csv", "--published", "1M", "--out", "out")
    assert "Dopamine's DQN (published) 1 1,000,000 sticky training" in " ".join(result.out.split())
    assert "| 1.000 | −20.19 [" in Path("out/evaluation-sticky/games.md").read_text("utf-8")
    assert "Dopamine" not in Path("out/scores.csv").read_text()


def test_atari_100ks_aggregates_are_never_cut_to_fewer_games():
    few, every = (published(report_on(human_level(g), published=[400_000])) for g in (["pong"], baselines()))
    assert {row["games"] for row in few + every} == {26}
    assert [row["agent"] for row in every] == ["ours", *(row["agent"] for row in few)]
    assert {row["agent"]: row["iqm"]["value"] for row in few}["SPR"] == 0.337


def test_where_nothing_is_published():
    with pytest.raises(InputError, match="no published scores at 11,000,000 frames"):
        report_on(human_level(["pong"]), published=[11 * M])
    assert "No published result is shown" in notes(report_on("game,score\nmaze,1", published=[M]))


def test_one_seed_a_game_gives_intervals_over_games():
    rows = [
        f"{game},{at},{human * i * at}"
        for i, (game, (_, human)) in enumerate(baselines().items())
        for at in (1, 2)
    ]
    Path("scores.csv").write_text("\n".join(["game,frames,score", *rows]))
    result = report("scores.csv")
    median = result["agents"]["scores"]["median"]
    low, high = median["over_games"].values()
    assert low < median["value"] < high and median["low"] is median["high"] is None
    assert "do not show how far a result would move on the same games with another seed" in notes(result)
    [entry] = make_report([Path("scores.csv")]).comparisons[0].entries
    _, curve, band = entry.median_curve(entry.games)
    assert [curve[-1], band[0][-1], band[1][-1]] == pytest.approx([median["value"], low, high], rel=0.1)
