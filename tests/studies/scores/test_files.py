import json
from pathlib import Path

import pytest

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.studies.scores.files import read_score_files
from tests.studies.reporting import notes, report, report_on, returns

CLEAN = {"ms_pacman": 2311.5, "qbert": 10596, "montezuma_revenge": 0, "pong": -18.9}


def read(text, **options):
    Path("theirs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_score_files([Path("theirs.csv")], [], **options)[0]


@pytest.mark.parametrize(
    "text",
    [
        "game,score\nms_pacman,2311.5\nqbert,10596\nmontezuma_revenge,0\npong,-18.9\n",
        "Game,Return\nMs. Pac-Man,2311.5\nQ*bert,10596\nMontezuma's Revenge,0\nPongNoFrameskip-v4,−18.9",
        "\ufeffGAME;SCORE\r\nMSPACMAN;2.311,5\r\n;\r\n"
        "QBERT;10.596\r\nMONTEZUMA’S REVENGE;0\r\nPONG;-18,9\r\n",
        'Table 1: scores; final,,\n\n game , score,\nALE/MsPacman-v5, "2,311.5",\nqbert,"10,596"\n\n'
        "game,score\nMontezumaRevenge,0.0\npong,-1.89e1\nMean,3222\n",
        "sep=\t\nscore\tgame\tnote\n2 311.5\tms pacman\tok\n"
        "10\u202f596\tqbert\n0\tmontezuma revenge\n-18.9\tpong",
        "# Results\r\n\r\n| lr | 1 |\r\n|--|--|\r\n\r\n| **Game** | Score |\r\n|:--|--:|\r\n"
        "| `ms_pacman` | **2,311.5** |\r\n| Q\\*bert | 10596<br> |\r\n"
        "| [Montezuma's Revenge](a.md) | 0 |\r\n| Pong | _-18.9_ |\r\n\r\nA note, 3.",
        "game | score\n--- | ---\nms_pacman | 2311.5\nQ*bert | 10596\nmontezuma_revenge | 0\npong | -18.900",
    ],
)
def test_files_as_people_save_them(text):
    runs = read(text)
    assert {run.env: run.at(None) for run in runs} == CLEAN
    assert {(run.agent, run.protocol, run.kind) for run in runs} == {("theirs", "unknown", "unknown")}


def test_a_protocol_ignores_case_unless_it_holds_arguments():
    runs = read("game,score,protocol\npong,1,Sticky\nFrozenLake-v1,1,default map_name=Big\n")
    assert {run.protocol for run in runs} == {"sticky", "default map_name=Big"}


def test_curves_are_sorted_by_frames():
    [run] = read(
        "game,run,frames,score,kind\npong,1,2M,5,Training\npong,1.0,5e5,3,training\npong,01,200k,1,training"
    )
    assert (run.seed, run.kind) == ("1", "training")
    assert (run.frames.tolist(), run.scores.tolist()) == ([200_000, 500_000, 2_000_000], [1, 3, 5])


def test_an_agent_is_one_agent_in_any_case():
    assert [run.agent for run in read("agent,game,score\nDQN,pong,1\ndqn,boxing,2")] == ["DQN", "DQN"]


def test_other_names_stand_in_for_absent_columns():
    runs = read("Env;Algorithm;Seed;Mean Reward\npong;IQN;1;3\npong;C51;2;4")
    assert [(run.agent, run.env, run.at(None)) for run in runs] == [("IQN", "pong", 3), ("C51", "pong", 4)]
    [run] = read("game,env,agent,method,score,reward,frames,steps\npong,ALE,IQN,online,3,1,400,100")
    assert (run.agent, run.env, run.at(None), run.frames.tolist()) == ("IQN", "pong", 3, [400])


def test_three_decimals_in_an_ordinary_file_are_decimals():
    assert read("game,score\npong,1.234")[0].at(None) == 1.234
    assert read("game;score\npong;1,234\nboxing;0,5")[0].at(None) == 1.234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("game,score\npong,1\n\nPong-v4,2", "row 4: a second score for theirs on pong, after row 2"),
        ("title\ngame,score\npong,n/a", "row 3: 'n/a' is not a number"),
        ("game,score\npong,nan", "row 2: 'nan' is not a number"),
        ("game,score\npong,1e999", "row 2: '1e999' is too large"),
        ("game,score\npong,", "row 2: the score is empty"),
        ('game,score\npong,2.5\nalien,"1,234"', "row 3: '1,234' is ambiguous: write it as 1234 or as 1.2340"),
        ("game;score\nalien;1.234\npong;2,5", "row 2: '1.234' is ambiguous"),
        ("game,score\nalien,1,234", "row 2: more cells than columns"),
        ("game,score\nBreakot,3", "row 2: unknown game 'Breakot'. Did you mean 'breakout'"),
        ("game,score,kind\npong,3,evaluaton", "row 2: unknown kind"),
        ("game,score,frames\npong,3,1.5", "row 2: frames must be a whole number"),
        (
            "game,score,frames\npong,3,10\npong,4,",
            "row 3: theirs on pong has rows with frames and rows without",
        ),
        ("game,score,return\npong,1,2", "row 1: 'score' and 'return' mean the same"),
        ("game,points\npong,1", "no column is called score. Name one with --score: 'points'"),
        ("IQN,C51\n1,2", "or one for each agent. It begins 'IQN,C51'"),
        ("Game,IQN,C51\npong,1,2\nboxing,3,oops", "row 3: 'oops' is not a number"),
        ("game,Mean,Std\npong,1,2", "Name one with --score: 'Mean', 'Std'"),
        ("game,score\nMontezuma,400", "unknown game 'Montezuma'. Did you mean 'montezuma_revenge'"),
        ("game,score\nKung Fu,400", "Did you mean 'kung_fu_master'"),
        ("game,episodes,solved\ndeep-sea-10,5,maybe", "row 2: solved must be 1, 0"),
        ('#{"env_id": "None"}\nr,l,t\n1,2,3', "does not name its env"),
        ('#{"env_id": "Pong-v4"}\nr,l,t\n1,2,3', "which vary in length"),
        ('#{"env_id": "maze"}\nr,l,t\n1,2,3\n,2,3', "row 4: r must be a number"),
        ("game,score,Steps\npong,1,250000", "row 1: 'steps' is ambiguous"),
        ("game,score\n", "no scores"),
        ("Title\n\n|game|score|\n|-|-|\n|pong|1|\n|boxing|oops|", "row 6: 'oops' is not a number"),
        (
            "|game|a|\n|-|-|\n|pong|1|\n\n|game|b|\n|-|-|\n|boxing|2|",
            "several tables of scores, at rows [1, 5]",
        ),
        ("", "has no header"),
        (bytes(range(256)), "Save it as UTF-8"),
    ],
)
def test_bad_files(text, message):
    with pytest.raises(InputError) as refusal:
        read(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf_8_with_or_without_a_mark(encoding):
    [run] = read("game;agent;score\r\nBoxing;Modèle;71,5\r\n".encode(encoding))
    assert (run.agent, run.at(None)) == ("Modèle", 71.5)


def test_a_markdown_table_with_a_column_for_each_agent():
    result = report_on("|  | ppo | c51 |\n|---|---|---|\n| Pong | **20.125** ± 0.2 | 3 |")
    assert returns(result) == {"ppo": (None, 20.125), "c51": (None, 3)}


def test_a_papers_table_has_a_column_for_each_agent():
    result = report_on('Game,Human,IQN,C51\nPong,14.6,21.0,20.9\nQ*bert,13455,"25,750.5",–\nMedian,,1,2')
    assert returns(result) == {"IQN": (None, 21), "C51": (None, 20.9)}
    assert [agent["games"] for agent in result["agents"].values()] == [2, 1]
    assert "a column for each agent: IQN, C51" in notes(result) and "not read: Human" in notes(result)


def test_means_with_deviations_under_a_bare_index():
    result = report_on(",ppo,c51\nPongNoFrameskip-v4,20.5 ± 0.2,-3 +/- 1.5\nALE/Boxing-v5,90 (4),80")
    assert returns(result) == {"ppo": (None, 20.5), "c51": (None, -3)}
    assert returns(result, "boxing")["ppo"] == (None, 90) and "deviations were left out" in notes(result)


def test_envpools_ids_and_counts_with_commas():
    [run] = read('env,frames,score\nMsPacman-v5,"400,000",7')
    assert (run.env, run.frames.tolist()) == ("ms_pacman", [400_000])
    assert read("env,score\nHopper-v5,7")[0].env == "Hopper-v5"


def test_dopamines_files_in_a_folder():
    Path("baselines").mkdir()
    runs = [("IQN", [1, 2]), ("IQN", [3, 6]), ("C51", [5, 7])]
    points = [{"Iteration": i, "Value": v, "Agent": agent} for agent, own in runs for i, v in enumerate(own)]
    for game in ("pong", "mspacman"):
        Path(f"baselines/{game}.json").write_text(json.dumps(points))
    result = report("baselines")
    assert returns(result, "ms_pacman") == {"IQN": (2_000_000, 4), "C51": (2_000_000, 7)}
    assert (result["agents"]["IQN"]["kind"], result["agents"]["IQN"]["returns"]["pong"]["seeds"]) == (
        "training",
        2,
    )
    Path("baselines/pong.json").write_text("{}")
    with pytest.raises(InputError, match="is not a list of Iteration"):
        report("baselines")


@pytest.mark.parametrize(("env", "frames"), [("PongNoFrameskip-v4", 1), ("ALE/Pong-v5", 4)])
def test_a_monitors_episodes(env, frames):
    result = report_on(f'#{{"t_start": 1.5, "env_id": "{env}"}}\nr,l,t\n-21,1950,1\n-9,20,2\n-5,30,3\n')
    assert returns(result) == {"scores": (2000 * frames, pytest.approx(-35 / 3))}
    assert f"taken as {frames} frame" in notes(result)


@pytest.mark.parametrize(
    ("name", "other_env", "agents"),
    [
        ("monitor.csv", "maze", {"dqn", "ppo"}),
        ("monitor.csv", "cave", {"dqn", "ppo"}),
        ("a.monitor.csv", "maze", {"dqn/a.monitor", "ppo/a.monitor"}),
        ("a.monitor.csv", "cave", {"a.monitor"}),
    ],
)
def test_monitor_files_that_share_a_name(name, other_env, agents):
    paths = [Path("logs", folder, name) for folder in ("dqn", "ppo")]
    for path, env in zip(paths, ["maze", other_env], strict=True):
        path.parent.mkdir(parents=True)
        path.write_text(f'#{{"env_id": "{env}"}}\nr,l,t\n1,20,1\n')
    assert set(report(*paths)["agents"]) == set(report("logs")["agents"]) == agents


def test_an_export_with_several_columns_that_could_be_the_score():
    export = "Name,State,exp_name,env_id,seed,charts/return,eval/return\nx,finished,dqn,Pong-v5,1,3,5\n"
    with pytest.raises(InputError, match="Name one with --score: 'charts/return', 'eval/return'"):
        report_on(export)
    assert returns(report_on(export, score="Eval/Return")) == {"dqn": (None, 5)}
    assert returns(report_on("game,score,return\npong,1,2", score="return")) == {"scores": (None, 2)}
    with pytest.raises(InputError, match="Did you mean 'final'"):
        report_on("game,score,final\npong,1,2", score="finl")


def test_the_rows_of_other_agents_are_not_judged():
    rows = "agent,game,score\na,pong,1\nb,pong,2\nb,pong,3\nc,pong,"
    assert returns(report_on(rows, agents=["a"])) == {"a": (None, 1)}
    with pytest.raises(InputError, match="Choose from: a, b, c"):
        report_on(rows, agents=["d"])
