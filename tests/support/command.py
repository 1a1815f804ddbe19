"""Runs the `edgesdk` command."""

import contextlib
import io
import json
from dataclasses import dataclass

from edgesdk.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def edgesdk_command(*arguments, cwd=".", expect=0):
    """Runs a command in this process. It must exit with the status `expect`, unless that is None."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.chdir(cwd), contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = main([str(argument) for argument in arguments])
    assert expect in (None, status), f"exit status {status}\n{stdout.getvalue()}\n{stderr.getvalue()}"
    return Outcome(status, stdout.getvalue(), stderr.getvalue())
