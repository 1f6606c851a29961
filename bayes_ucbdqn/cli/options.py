"""Options that several commands share."""

from typing import Annotated

import typer

Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting. May be repeated.")
]
Device = Annotated[str | None, typer.Option(metavar="DEV", help="auto, cpu, cuda, cuda:N or mps.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
