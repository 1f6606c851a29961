import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from bayes_ucbdqn.cli.options import AsJson
from bayes_ucbdqn.common.errors import InputError


def status(
    folder: Annotated[Path, Argument(metavar="DIR", help="A study's folder, or any folder with runs in it.")],
    as_json: AsJson = False,
) -> None:
    """Show which runs are done, running, stopped, failed or missing."""
    from dataclasses import asdict

    from bayes_ucbdqn.studies.manifest import find_runs
    from bayes_ucbdqn.studies.names import counted
    from bayes_ucbdqn.studies.status import count_states, describe_states, status_of
    from bayes_ucbdqn.studies.tables import Table, as_text

    runs = [status_of(run) for run in find_runs(folder)]
    if not runs:
        raise InputError(f"{folder} is not a folder with runs")
    if as_json:
        print(json.dumps({"counts": count_states(runs), "runs": [asdict(run) for run in runs]}))
        return
    rows = [
        [
            run.data or run.env,
            run.agent,
            None if run.seed is None else str(run.seed),
            run.frames,
            run.target_frames,
            run.state + " (no longer in the study)" * run.retired,
        ]
        for run in runs
    ]
    print(as_text(Table(["env", "agent", "seed", "frames", "of", "state"], rows)), end="\n\n")
    for run in runs:
        if run.error:
            print(f"{run.folder} failed: {run.error}")
    print(f"{counted(len(runs), 'run')}: {describe_states(runs)}")
