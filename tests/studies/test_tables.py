import shutil
import subprocess
from pathlib import Path

import pytest

from bayes_ucbdqn.studies.tables import Estimate, Table, as_csv, as_latex, as_markdown, as_text

LABEL = "=1+<b>|κ_$x$ 5% [a](b)"


def test_labels_stay_text():
    table = Table(["agent", "-score"], [[LABEL, Estimate(-0.5, -1, 0.25)], ["[b]:cat:", 3]])
    assert as_csv(table).splitlines() == [
        "agent,'-score,'-score low,'-score high",
        f"'{LABEL},-0.5,-1,0.25",
        "[b]:cat:,3,,",
    ]
    assert r"| =1+\<b\>\|κ\_\$x\$ 5% \[a]\(b) | −0.500 [−1.000, 0.250] |" in as_markdown(table)
    assert r"\textbar{}\ensuremath{\kappa}\_\$x\$ 5\% [a](b) & " in as_latex(table)
    assert "\n{}[b]" in as_latex(table)
    assert LABEL in as_text(table) and as_text(table).splitlines()[2].split() == ["[b]:cat:", "3"]


def test_small_scores_keep_their_digits():
    table = Table(["score"], [[Estimate(0.0004, -0.00012, 0.0009)], [-3e-9]])
    assert table.shown == [["0.00040 [−0.00012, 0.00090]"], ["−3.0e-09"]]


def test_latex_spells_out_symbols_and_says_what_other_scripts_need():
    symbols, script = (as_latex(Table(["agent"], [[label]])) for label in ("Δ ≤ 1", "日本"))
    assert r"\ensuremath{\Delta} \ensuremath{\leq} 1" in symbols and "XeLaTeX" not in symbols
    assert "日本" in script and "XeLaTeX" in script


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_pdflatex_takes_the_table():
    labels = [LABEL, "Δ ≤ ε ≥ λ² × ∞ → ± é ß – … ≈ ~^\\#&{}", "[x]", "*"]
    table = as_latex(Table(labels[:2], [[label, Estimate(-1.0, -2, 0)] for label in labels], labels[1]))
    rules = "".join(rf"\let\{name}rule\hline" for name in ("top", "mid", "bottom"))  # booktabs may be absent
    text = rf"\documentclass{{article}}{rules}\begin{{document}}" + f"\n{table}\\end{{document}}"
    Path("table.tex").write_text(text, "utf-8")
    result = subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], capture_output=True)
    assert result.returncode == 0, result.stdout
