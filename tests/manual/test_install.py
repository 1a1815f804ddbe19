"""The demo runs from a checkout, a wheel and a git URL, with and without QEMU."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from support import needs
from support.command import edgesdk_command

ROOT = Path(__file__).parents[2]
SOURCES = {"edgesdk": "edgesdk", **{name: f"edgesdk/{name}" for name in ("calibration", "emulator", "deploy")}}


def run(*command, cwd=None, environment=needs.USER_ENVIRONMENT):
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """A copy of the files that git does not ignore, as they stand."""
    needs.program("git")
    if not (ROOT / ".git").exists():
        needs.missing("a git checkout")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "checkout" / name)
    return tmp_path / "checkout"


def check_installed_demo(requirement, folder):
    """Installs edgesdk alone in a new environment, which borrows this one's dependencies."""
    needs.program("qemu-aarch64", "qemu-user")
    venv.create(folder / "venv")
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    (site,) = folder.glob("venv/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for name in ("deploy.py", "calibration.py", "emulator.py"):
        (folder / name).write_text("raise SystemExit('a file of the user was imported')")
    assert run(python, "-c", "import edgesdk.deploy as d; print(d.__file__)", cwd=folder).startswith(str(site))
    result = json.loads(run(folder / "venv/bin/edgesdk", "demo", "--json", cwd=folder, environment=os.environ))
    (board,) = result["compare"]["boards"]
    assert board["identical"]
    assert board["emulated"]


@pytest.mark.slow
def test_from_a_wheel(checkout, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, checkout)
    (wheel,) = tmp_path.glob("*.whl")
    sources = (
        path.relative_to(checkout) for name in SOURCES for path in (checkout / name).rglob("*") if path.is_file()
    )
    expected = {"/".join([SOURCES[path.parts[0]], *path.parts[1:]]) for path in sources}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected
    check_installed_demo(wheel, tmp_path)


@pytest.mark.slow
def test_from_a_git_url(checkout, tmp_path):
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m all"):
        run("git", *command.split(), cwd=checkout, environment=os.environ)
    check_installed_demo(f"git+{checkout.as_uri()}", tmp_path)


@pytest.mark.slow
def test_make_demo_sets_up_everything(checkout):
    """Its environment gets only what pyproject.toml requires."""
    printed = run(needs.program("make"), "demo", f"PYTHON={sys.executable}", cwd=checkout)
    assert "layers identical" in printed
    importing = "import edgesdk; [getattr(edgesdk, name) for name in edgesdk.__all__]"
    run(checkout / ".venv/bin/python", "-c", importing, cwd=checkout.parent)
    shutil.rmtree(checkout / ".venv")


@pytest.mark.slow
def test_without_qemu_the_demo_runs_on_the_host_and_says_so(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith("qemu"):
            (tmp_path / "bin" / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    outcome = edgesdk_command("demo", "kept", cwd=tmp_path)
    assert "is not installed, so the demo uses `target: host`" in outcome.stderr
    assert "not Arm code" in outcome.stdout
    assert "layers identical" in outcome.stdout.splitlines()[-1]
    accuracies = [float(line.split()[-1].rstrip("%")) for line in outcome.stdout.splitlines()[1:3]]
    assert min(accuracies) > 97
    assert "target: host" in (tmp_path / "kept/edgesdk.yaml").read_text()
