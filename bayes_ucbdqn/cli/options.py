"""Options that several commands share."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from bayes_ucbdqn.common.errors import InputError, unknown_name

Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting. May be repeated.")
]
Device = Annotated[str | None, typer.Option(metavar="DEV", help="auto, cpu, cuda, cuda:N or mps.")]
StoredRun = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or a model file from one.")]
OwnAgent = Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the run's agent is your own.")]
RunsEnv = Annotated[
    str | None,
    typer.Option("--env", metavar="ENV", help="Default: the run's env. Needed if that is your own."),
]
RunsSeed = Annotated[int | None, typer.Option(metavar="N", help="Default: the run's seed.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Default: 0.")]
ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in TOML; flags win.")]
InitFrom = Annotated[
    Path | None,
    typer.Option(metavar="RUN", help="Start from the weights of this run or model file."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the run in the folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keeps the garbage collector off the modules, whose many objects it would search again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class CommandWithSettings(TyperCommand):
    """Answers a setting that was typed as a flag, such as `--heads 5`, by pointing to `--set`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if type(error).__name__ != "NoSuchOption":  # typer does not export the class
                raise
            flags = [flag for each in self.params for flag in each.opts if flag.startswith("--")]
            unknown = unknown_name("option", vars(error)["option_name"], flags)
            raise InputError(f"{unknown} A setting takes --set KEY=VALUE") from None
