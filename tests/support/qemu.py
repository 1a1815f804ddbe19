"""Runs a graph's Arm build under QEMU."""

import io
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from edgesdk.codegen.linking import board_program
from edgesdk.codegen.program import build_program
from edgesdk.deploy.runner.protocol import Flag, Protocol
from edgesdk.documents.manifest import read_manifest
from edgesdk.planning.planner import plan_memory
from edgesdk.targets.cpus import CPUS
from support import needs


def repetition_marks(cpu):
    """The Armv7 cores differ only in their prices, so one of them stands for all outside the exhaustive tests."""
    return [pytest.mark.slow, pytest.mark.exhaustive] if cpu.name in ("cortex-a8", "cortex-a9") else []


def cpu_params(keep=lambda cpu: True, marks=lambda cpu: []):
    cpus = filter(keep, CPUS.values())
    return [pytest.param(cpu, id=cpu.name, marks=[*marks(cpu), *repetition_marks(cpu)]) for cpu in cpus]


def emulator(cpu):
    """The words that run a program as this CPU."""
    return [needs.program(cpu.architecture.qemu.program, "qemu-user"), "-cpu", cpu.qemu]


def _with_glibc(linkable, architecture):
    """The runner as a model with libraries gets it. The static one needs musl, which takes a minute to build."""
    if not (architecture.qemu.root / architecture.loader).exists():
        needs.missing(f"a C library for Arm (Debian package {architecture.qemu.package})")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(linkable, folder, dirs_exist_ok=True)
        Path(folder, "manifest.json").write_text(json.dumps(read_manifest(linkable) | {"static_runner": False}))
        return board_program(Path(folder))


def _replies(graph, cpu_name, frames, flags, *, plan=None, checked=False, threads=1):
    cpu = CPUS[cpu_name]
    linkable = build_program(graph, plan or plan_memory(graph), cpu, checked=checked, linkable=True)
    program = _with_glibc(linkable, cpu.architecture) if needs.is_quick else board_program(linkable)
    protocol = Protocol.of(program)
    done = subprocess.run(
        [*emulator(cpu), "-L", cpu.architecture.qemu.root, program / "runner", "stream", "--threads", str(threads)],
        input=b"".join(protocol.request(flags, inputs) for inputs in frames),
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    replies = io.BytesIO(done.stdout)
    return protocol, [protocol.reply(replies.read) for _ in frames]


def traces_on(graph, cpu_name, frames, **options):
    """For each frame (a list of inputs), what every layer wrote, by tensor name. State carries on between them."""
    protocol, replies = _replies(graph, cpu_name, frames, Flag.LAYERS, **options)
    return list(map(protocol.layers, replies))


def outputs_on(graph, cpu_name, frames, **options):
    """The outputs of each frame, with nothing watching the layers."""
    protocol, replies = _replies(graph, cpu_name, frames, Flag(0), **options)
    return [[reply[slot] for slot in protocol.outputs] for reply in replies]


def trace_on(graph, cpu_name, *inputs, **options):
    """What `Model.trace` gives for one frame, from the build for an Arm CPU such as "cortex-a53"."""
    return traces_on(graph, cpu_name, [inputs], **options)[0]
