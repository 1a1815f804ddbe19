"""`edgesdk report`."""

from pathlib import Path
from typing import Annotated

import typer

import edgesdk
from edgesdk.cli.common import BundleOption, ConfigOption, JsonOption, finish


def register(app: typer.Typer) -> None:
    app.command("report")(report_command)


def report_command(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.html", help="The default is beside the bundle.")
    ] = None,
    config: ConfigOption = None,
    bundle: BundleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a page that shows the graph, memory, error and time."""
    finish(edgesdk.report(output, bundle=bundle, config=config), as_json, lambda result: f"wrote {result['report']}")
