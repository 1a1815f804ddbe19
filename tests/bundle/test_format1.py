"""Every version must open and run a bundle of format 1, and get the same bits from it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgesdk
from support import needs
from support.command import edgesdk_command

FIXTURE = Path(__file__).with_name("format1.edge")


def test_it_gives_the_same_bits():
    model, samples = edgesdk.load(FIXTURE), edgesdk.Bundle.open(FIXTURE).samples()
    expected = np.load(FIXTURE.with_name("format1_outputs.npy"))
    np.testing.assert_array_equal([model.run(*sample)[0] for sample in samples], expected, strict=True)


def test_commands_take_it(tmp_path):
    Image.new("RGB", (20, 10), "teal").save(tmp_path / "picture.png")
    assert "target cortex-a53" in edgesdk_command("inspect", FIXTURE, cwd=tmp_path).stdout
    assert "north" in edgesdk_command("emulate", "picture.png", "--bundle", FIXTURE, cwd=tmp_path).stdout
    edgesdk_command("report", "--bundle", FIXTURE, "-o", "report.html", cwd=tmp_path)
    assert "HARD_SWISH" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_it_runs_as_arm_code(tmp_path):
    needs.program("qemu-aarch64", "qemu-user")
    copy = shutil.copy(FIXTURE, tmp_path)
    edgesdk_command("deploy", "--board", "virtual", "--bundle", copy, cwd=tmp_path)
    assert "identical" in edgesdk_command("compare", "--board", "virtual", "--bundle", copy, cwd=tmp_path).stdout
