"""What commands share: their options, and how they print a result.

A command's module imports nothing heavy at its top, not even NumPy, since `edgesdk --help` imports all of them.
"""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TextIO, TypeVar

import typer

from edgesdk.base.text import printable

_Result = TypeVar("_Result")
_reserved_stdout: TextIO | None = None

ConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", metavar="FILE", help="The config file, instead of ./edgesdk.yaml.")
]
BundleOption = Annotated[
    Path | None, typer.Option("--bundle", metavar="FILE", help="Use this bundle as it is, instead of the config's.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
InputsArgument = Annotated[
    list[str], typer.Argument(metavar="INPUT...", help="Images, videos, WAV, .npy or .npz files, folders or globs.")
]
OutputsOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the model's outputs.")
]
TraceOption = Annotated[
    Path | None, typer.Option("--trace", metavar="DIR", help="Save every layer's output in this folder.")
]
AnnotateOption = Annotated[
    Path | None, typer.Option("--annotate", metavar="DIR", help="Save each image with its results drawn on it.")
]


def finish(result: _Result, as_json: bool, describe: Callable[[_Result], str], *, passed: bool = True) -> None:
    """Prints a command's result, as JSON or as `describe` words it. Exits with status 1 unless it `passed`."""
    if as_json:
        print(json.dumps(_plain(result), indent=2, allow_nan=False), file=_reserved_stdout, flush=True)
    elif description := describe(result):
        print(safe_lines(description), flush=True)
    if not passed:
        raise typer.Exit(1)


def reserve_stdout() -> None:
    """Keeps the process's stdout for the JSON document. What a custom layer or a library prints goes to stderr."""
    global _reserved_stdout
    _reserved_stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)


def safe_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN: they become null."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
