"""Rewrites the tables in docs/reference/settings.md from the schema and the presets."""

import json
from pathlib import Path
from typing import get_args

from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.envs.settings import EnvSettings
from bayes_ucbdqn.runs.config.presets import FOR_SCREENS, preset_names, read_table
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


def tuned(values: dict) -> dict:
    """As `bayes-ucbdqn` gets them."""
    plain = {name: value for name, value in values.items() if name != "recurrent"}
    return plain | values.get("agents", {}).get("bayes-ucbdqn", {})


def values_table(title: str, names: list[str], columns: dict[str, dict]) -> str:
    rows = [
        [f"`{name}`", *(show(values[name]) if name in values else "" for values in columns.values())]
        for name in names
        if any(name in values for values in columns.values())
    ]
    return table(title, ["setting", *columns], rows)


def tables() -> str:
    agent, env = list(AgentSettings.model_fields), list(EnvSettings.model_fields)
    groups = {"The run": [name for name in Config.model_fields if name not in agent + env]}
    groups |= {"The env": env, "The agent": agent}
    text = "".join(
        table(title, ["setting", "default", "meaning"], list(map(describe, names)))
        for title, names in groups.items()
    )
    names = [name for names in groups.values() for name in names]
    recipe = read_table("recipe")
    layers = {"always": recipe} | {f"with {name}": recipe[name] for name in (*FOR_SCREENS, "masks")}
    layers["if recurrent"] = recipe["recurrent"]
    text += values_table("The recipe", names, {title: tuned(each) for title, each in layers.items()})
    presets = {f"`{name}`": tuned(read_table(name)) for name in preset_names()}
    presets["`classic` with boards"] = read_table("classic")["boards"]
    return text + values_table("What the presets change", ["recipe", *names], presets)


def page() -> str:
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
