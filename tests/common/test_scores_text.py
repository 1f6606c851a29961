import pytest

from bayes_ucbdqn.common.scores_text import format_score


@pytest.mark.parametrize(
    ("score", "text"),
    [(500, "500.00"), (0.13, "0.13"), (0.0004, "0.00040"), (-3e-9, "-3.0e-09"), (-0.0, "0.00")],
)
def test_a_small_score_keeps_two_significant_digits(score, text):
    assert format_score(score) == text


def test_decimals_and_grouping():
    assert format_score(12_345.67, 1, grouped=True) == "12,345.7"
    assert format_score(float("nan")) == "nan"
