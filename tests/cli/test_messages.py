"""What reaches the user when libraries talk, and when a bundle's documents are not what edgesdk wrote."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import edgesdk
from edgesdk.bundle.archive import write_archive
from support.command import edgesdk_command
from support.projects import write_project


@pytest.mark.parametrize(("command", "denied"), [("evaluate", []), ("emulate", ["CONV_2D"])])
def test_litert_is_quiet_too(tmp_path, command, denied):
    edgesdk.compile(write_project(tmp_path, fallback={"deny_types": denied}))
    inputs = np.load(tmp_path / "inputs.npy")
    np.savez(tmp_path / "data.npz", inputs=inputs, labels=np.zeros(len(inputs), int))
    arguments = [sys.executable, "-m", "edgesdk", command, "data.npz", "-q"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def damaged(value):
    """Copies of a document, each without one entry or with a wrong type in it. Of a list, only the first is tried."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in damaged(item))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in damaged(value[0]))
    yield 7 if isinstance(value, str | dict | list) else "seven"


@pytest.mark.parametrize("member", ["summary.json", "fingerprints.json"])
def test_a_malformed_document_is_refused_or_harmless(tmp_path, member):
    path = edgesdk.compile(write_project(tmp_path)).path
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if not name.startswith("program/")}
    refusals = []
    for document in damaged(json.loads(members[member])):
        write_archive(path, members | {member: json.dumps(document).encode()})
        outcome = edgesdk_command("inspect", "--nodes", cwd=tmp_path, expect=None)
        assert (outcome.status, len(outcome.stderr.splitlines())) in ((0, 0), (2, 1))
        refusals.append(outcome.stderr)
    assert any(f"is not a valid bundle (ValueError: {member}" in refusal for refusal in refusals)


def test_a_missing_layer_file_is_called_missing(tmp_path):
    assert "there is no file" in edgesdk_command("layer", "test", "gone.py", cwd=tmp_path, expect=2).stderr
