"""The command line: parses, calls the library, prints.

Commands import the library inside their bodies, so that `--help` answers at once.
"""

import sys
from typing import Annotated

import typer

from bayes_ucbdqn.cli.collect import collect
from bayes_ucbdqn.cli.estimate import estimate
from bayes_ucbdqn.cli.evaluate import evaluate
from bayes_ucbdqn.cli.export import export
from bayes_ucbdqn.cli.offline import offline
from bayes_ucbdqn.cli.options import CommandWithSettings
from bayes_ucbdqn.cli.regret import regret
from bayes_ucbdqn.cli.report import report
from bayes_ucbdqn.cli.status import status
from bayes_ucbdqn.cli.sweep import sweep
from bayes_ucbdqn.cli.train import train
from bayes_ucbdqn.common.errors import InputError, RunError

app = typer.Typer(
    help="Exploration by the Bayesian bootstrap: Bayes-UCBDQN, Bayes-UCBVI and their baselines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=CommandWithSettings)(train)
app.command(cls=CommandWithSettings)(evaluate)
app.command(cls=CommandWithSettings)(export)
app.command(cls=CommandWithSettings)(collect)
app.command(cls=CommandWithSettings)(offline)
app.command(cls=CommandWithSettings)(estimate)
app.command()(sweep)
app.command()(status)
app.command()(report)
app.command(cls=CommandWithSettings)(regret)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("bayes-ucbdqn"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="bayes-ucbdqn")
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
