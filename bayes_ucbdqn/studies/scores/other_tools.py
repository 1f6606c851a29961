"""The logs of other libraries, as rows of a score file."""

import io
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.envs.games import FRAMES_PER_STEP, find_game
from bayes_ucbdqn.studies.scores.results import training_curve
from bayes_ucbdqn.studies.scores.sheets import Sheet

_FRAMES_PER_ITERATION = 1_000_000


class _Point(BaseModel):
    iteration: int = Field(alias="Iteration", ge=0)
    value: float = Field(alias="Value")
    agent: str = Field(alias="Agent")


def read_dopamine(path: Path, text: str, notes: list[str]) -> Sheet:
    """One game of Dopamine's baselines. An agent's next run begins where its iterations start again."""
    try:
        points = TypeAdapter(list[_Point]).validate_json(text)
    except ValidationError:
        raise InputError(f"{path} is not a list of Iteration, Value and Agent, as Dopamine writes") from None
    if not find_game(path.stem):
        raise InputError(f"{path} must be named after its Atari game, like pong.json")
    last: dict[str, int] = {}
    rows, seeds = [], Counter[str]()
    for number, point in enumerate(points, 1):
        seeds[point.agent] += point.iteration <= last.get(point.agent, -1)
        last[point.agent] = point.iteration
        frames = (point.iteration + 1) * _FRAMES_PER_ITERATION
        row = {"agent": point.agent, "seed": seeds[point.agent], "frames": frames, "score": point.value}
        row |= {"game": path.stem, "protocol": "sticky", "kind": "training"}
        rows.append((number, {name: str(cell) for name, cell in row.items()}))
    notes.append("JSON files were read as Dopamine's: sticky training returns, and 1M frames an iteration.")
    return Sheet(rows)


def read_monitor(path: Path, text: str, notes: list[str]) -> Sheet:
    """The episodes that Stable-Baselines3's `Monitor` wrote, averaged as those of a run folder are."""
    first_line, _, table = text.partition("\n")
    try:
        env = str(json.loads(first_line[1:]).get("env_id"))
        returns, steps = pd.read_csv(io.StringIO(table), usecols=["r", "l"])[["r", "l"]].to_numpy(float).T
    except ValueError as error:
        raise InputError(f"{path} is not a Monitor's file with the columns r and l: {error}") from None
    if env == "None":
        raise InputError(f"{path} does not name its env. Fill in env_id in its first line")
    if not len(returns):
        raise InputError(f"{path} has a header and no scores")
    if (bad := ~(np.isfinite(returns + steps) & (steps > 0))).any():
        raise InputError(f"{path}, row {bad.argmax() + 3}: r must be a number, and l one above 0")
    skips = "noframeskip" not in env.lower() and find_game(env)
    if skips and not re.search(r"(deterministic-v\d|-v5)$", env.lower()):
        raise InputError(f"{path} counts steps of {env}, which vary in length. Give a table with frames")
    per_step = FRAMES_PER_STEP if skips else 1
    notes.append(
        f"{path.name} counts steps in its column l, and a step of {env} was taken as {per_step} frame(s). "
        "The frames are too few if the Monitor wrapped a further frame skip, or was one of several envs."
    )
    ends = per_step * steps.astype(int).cumsum()
    curve = zip(*training_curve(ends, returns, end=ends[-1], reached=ends[-1]), strict=True)
    run = {"game": env, "kind": "training"}
    return Sheet([(3, run | {"frames": str(frames), "score": str(score)}) for frames, score in curve])
