import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from bayes_ucbdqn.cli.options import (
    AsJson,
    Assignments,
    Device,
    OwnAgent,
    RunsEnv,
    RunsSeed,
    StoredRun,
    lasting_imports,
)

_EPISODES = "Default: as many as in the run's final evaluation."


def evaluate(
    run: StoredRun,
    episodes: Annotated[str | None, Option(metavar="N", help=_EPISODES)] = None,
    seed: RunsSeed = None,
    env: RunsEnv = None,
    agent: OwnAgent = None,
    device: Device = None,
    assignments: Assignments = None,
    video: Annotated[Path | None, Option(metavar="FILE", help="Records one episode: .mp4 or .gif.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play whole episodes with a run's latest weights."""
    with redirect_stdout(sys.stderr):  # whatever an env prints must not end up in the JSON
        with lasting_imports():
            from bayes_ucbdqn.common.settings import given_settings, parse_assignments
            from bayes_ucbdqn.runs.evaluation.review import evaluate_run
            from bayes_ucbdqn.runs.evaluation.scores import describe_score

        settings = parse_assignments(assignments or [])
        given = given_settings(
            None, settings, final_eval_episodes=episodes, seed=seed, env=env, agent=agent, device=device
        )
        result = evaluate_run(run, given, video)
    if as_json:
        print(json.dumps(vars(result)))
    else:
        score = describe_score(result.episodes, result.mean_return, result.human_normalized, result.cut)
        print(f"{result.env} after {result.frames:,} frames: {score}")
