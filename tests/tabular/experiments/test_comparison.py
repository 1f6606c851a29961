import csv
import subprocess
import sys

import numpy as np
import pytest

from bayes_ucbdqn import InputError
from bayes_ucbdqn.tabular import BonusAgent, Comparison, PlanningAgent, make_world
from bayes_ucbdqn.tabular.experiments.results import Results


class RootBonus(BonusAgent):
    def bonus(self):
        return 1 / np.sqrt(self.data.visits + 1)


class RootBackup(PlanningAgent):
    def backup(self, stage, values):
        visits = self.data.visits[self.data.layer(stage)]
        return self.data.expectation(stage, values) + (self.r[stage] + 1 / np.sqrt(visits + 1))


def test_a_users_agent_is_a_bonus_or_a_backup_in_the_same_induction():
    regret = Comparison(make_world("random"), [RootBonus, RootBackup], episodes=50, seeds=1).run().regret
    assert (regret["RootBonus"] == regret["RootBackup"]).all() and regret["RootBonus"].any()


def test_a_backup_of_the_wrong_shape_is_refused():
    class Transposed(RootBackup):
        def backup(self, stage, values):
            return super().backup(stage, values).T.copy()

    with pytest.raises(InputError, match=r"shape \(S, A\)"):
        Comparison("river-swim", [Transposed], episodes=1).run()


def test_results_depend_on_neither_the_workers_nor_the_company():
    played = []
    together = Comparison("river-swim", ["ucbvi", "psrl"], episodes=30, seeds=3).run(2, played.append)
    alone = Comparison("river-swim", ["psrl"], episodes=30, seeds=2, seed=1).run()
    assert (together.regret["psrl"][1:] == alone.regret["psrl"]).all()
    assert len(set(together.regret["psrl"][:, -1])) == 3
    assert sum(played) == 180


def test_an_agent_from_a_prompt_or_a_notebook_runs_in_workers():
    class Local(BonusAgent):  # no worker could import it
        class Settings(BonusAgent.Settings):
            width: float = 1.0

        def bonus(self):
            return self.settings.width / np.sqrt(self.data.visits + 1)

    comparison = Comparison("river-swim", [Local], episodes=30, seeds=2, settings={"width": 2})
    assert (comparison.run(2).regret["Local"] == comparison.run().regret["Local"]).all()


def test_settings_reach_the_world_and_the_agents_that_have_them():
    settings = {"horizon": 5, "draws": 3, "opsrl": {"draws": 2}}
    comparison = Comparison("river-swim", ["bayes-ucbvi", "opsrl", "lsvi"], settings=settings)
    assert comparison.mdp.horizon == 5
    assert [getattr(chosen, "draws", None) for chosen in comparison.agent_settings.values()] == [3, 2, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agents": ["ucbv"]}, "Did you mean 'ucbvi'"),
        ({"agents": ["json:loads"]}, "not a subclass"),
        ({"agents": [BonusAgent]}, "must define bonus"),
        ({"agents": []}, "no agent"),
        ({"episodes": 0}, "episodes must be"),
        ({"seed": -1}, "seed must be"),
        ({"settings": {"kapa": 0.5}}, "Did you mean 'kappa'"),
        ({"settings": {"kappa": 2}}, "kappa = 2"),
        ({"settings": {"psrl": {"kappa": 0.5}}}, "unknown setting 'kappa'"),
        ({"settings": {"opsrl": {"draws": 2}}}, "not among the agents"),
        ({"settings": {"horizon": 10**9}}, "of free memory"),
        ({"episodes": 10**14}, "of free memory"),
    ],
)
def test_bad_comparisons_are_refused_before_they_start(arguments, message):
    with pytest.raises(InputError, match=message):
        Comparison("five-rooms", **arguments)


def test_the_summary_by_hand_and_names_stay_text(tmp_path):
    name = r"=$\nonsense$"
    results = Results(name, {}, 1.0, [3, 4], {name: {}}, {name: np.array([[1.0, 2], [1, 4]])})
    row = results.summary()["agents"][name]
    assert (row["regret"], row["mean"], row["late_regret_per_episode"]) == ([2, 4], 3, 2)
    assert row["margin"] == pytest.approx(12.706, abs=1e-3)  # Student's t with one degree of freedom
    results.save(tmp_path)  # typeset as mathematics, the name would stop the plot
    rows = list(csv.reader((tmp_path / "regret.csv").read_text().splitlines()))
    assert rows[0] == ["agent", "seed", "episode", "regret"] and rows[-1] == [f"'{name}", "4", "2", "4.0"]


def test_torch_is_never_imported():
    code = "import sys, bayes_ucbdqn.tabular; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
