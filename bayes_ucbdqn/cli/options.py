"""Options that several commands share."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from bayes_ucbdqn.errors import InputError, unknown_name

Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting. May be repeated.")
]
Device = Annotated[str | None, typer.Option(metavar="DEV", help="auto, cpu, cuda, cuda:N or mps.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


class CommandWithSettings(TyperCommand):
    """Answers a setting that was typed as a flag, such as `--heads 5`, by pointing to `--set`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = [flag for each in self.params for flag in each.opts if flag.startswith("--")]
        for flag in (arg.partition("=")[0] for arg in args if arg.startswith("--")):
            if flag not in (*flags, "--help", "--"):
                raise InputError(f"{unknown_name('option', flag, flags)} A setting takes --set KEY=VALUE")
        return super().parse_args(ctx, args)
