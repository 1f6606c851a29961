from pathlib import Path
from typing import Annotated

from typer import Option

from bayes_ucbdqn.cli.options import Assignments, OwnAgent, StoredRun, lasting_imports


def export(
    run: StoredRun,
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .onnx, or in .pt2 for torch's own format.")],
    agent: OwnAgent = None,
    assignments: Assignments = None,
) -> None:
    """Write a run's policy as one file that runs without this package."""
    with lasting_imports():
        from bayes_ucbdqn.common.settings import given_settings, parse_assignments
        from bayes_ucbdqn.runs import export as exporting
        from bayes_ucbdqn.runs.store.model import load_model

    given = given_settings(None, parse_assignments(assignments or []), agent=agent, device="cpu")
    trained, plan = load_model(run, given)
    inputs = exporting.export(trained.network, plan, out)
    print(f"Wrote {out}")
    for name, description in inputs.items():
        print(f"Input {name}: {description}")
    print(f"Outputs: {', '.join(exporting.output_names(plan))}")
