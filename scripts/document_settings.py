"""Rewrites the tables in docs/reference/settings.md from the schema and the presets."""

import json
from pathlib import Path
from typing import get_args

from bayes_ucbdqn.deep import AGENTS
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.runs.config.presets import preset_names, read_preset
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.store.folder import FREE_SETTINGS

PAGE = Path(__file__).parent.parent / "docs/reference/settings.md"
MARKER = "<!-- scripts/document_settings.py writes the rest of this page -->\n"


def show(value: object) -> str:
    return f"`{value:_}`" if type(value) is int else f"`{json.dumps(value)}`"


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"\n## {title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def describe(name: str) -> list[str]:
    field = Config.model_fields[name]
    choices = [f"`{choice}`" for choice in get_args(field.annotation) if isinstance(choice, str)]
    meaning = field.description + (f" One of {', '.join(choices)}." if choices else "")
    default = "" if field.is_required() else show(field.default)
    return [f"`{name}`" + (" †" if name in FREE_SETTINGS else ""), default, meaning]


def tables() -> str:
    agent, env = list(AgentSettings.model_fields), list(EnvSettings.model_fields)
    groups = {"The run": [name for name in Config.model_fields if name not in agent + env]}
    groups |= {"The env": env, "The agent": agent}
    text = "".join(
        table(title, ["setting", "default", "meaning"], list(map(describe, names)))
        for title, names in groups.items()
    )
    presets = {f"`{name}`": read_preset(name, AGENTS["bayes-ucbdqn"]) for name in preset_names()}
    rows = [
        [f"`{name}`", *(show(values[name]) if name in values else "" for values in presets.values())]
        for names in groups.values()
        for name in names
        if any(name in values for values in presets.values())
    ]
    return text + table("What the presets change", ["setting", *presets], rows)


def page() -> str:
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
