"""`edgesdk demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import edgesdk
from edgesdk.cli.common import JsonOption, finish


def register(app: typer.Typer) -> None:
    app.command("demo")(demo_command)


def demo_command(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Keep the project in this folder, to try other commands on.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Take an example from a float model to a virtual board."""
    result = edgesdk.demo(folder)
    finish(result, as_json, _describe, passed=result["compare"]["passed"])


def _describe(result: dict[str, Any]) -> str:
    return ""
