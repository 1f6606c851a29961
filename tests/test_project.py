"""The shape of the project: which way imports point, and docs that match the code."""

import ast
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "cli": {"studies", "runs", "deep", "envs", "tabular"},
    "studies": {"runs", "deep", "envs"},
    "runs": {"deep", "envs"},
    "deep": set(),
    "envs": set(),
    "tabular": {"envs"},
}


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    names = [name.split(".") for name in imports(ROOT / "bayes_ucbdqn" / package)]
    siblings = {name[1] for name in names if name[0] == "bayes_ucbdqn"} & set(MAY_IMPORT)
    assert siblings - {package} <= MAY_IMPORT[package]
    assert package not in ("envs", "tabular") or all(name[0] != "torch" for name in names)


def test_the_tables_of_settings_are_current():
    script = runpy.run_path(str(ROOT / "scripts/document_settings.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/document_settings.py"


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
