"""Builds a program: the folder that the runtime opens, on the PC or on a board."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from edgesdk.codegen.cache import cached, digest
from edgesdk.codegen.cpus import Cpu
from edgesdk.codegen.manifest import manifest
from edgesdk.codegen.objects import Kernel, compile_kernels
from edgesdk.codegen.steps import Lowered, lower
from edgesdk.codegen.tables import program_source
from edgesdk.codegen.toolchain import RUNTIME, compile_c, link, link_library, triple
from edgesdk.emulator.plan import Plan
from edgesdk.graph import Graph
from edgesdk.kernels.launch import ForeignLaunch, PythonLaunch


def build_program(graph: Graph, plan: Plan, cpu: Cpu, *, checked: bool = False, board: bool = False) -> Path:
    """A folder in the cache, named by its contents. `board` adds the runner, the header and the Python file."""
    lowered = lower(graph, plan, cpu, checked=checked)
    objects, scratch = _kernel_objects(lowered)
    source = program_source(graph, plan, cpu, lowered, scratch)
    foreign = [code for code in lowered.code() if isinstance(code, ForeignLaunch)]
    libraries = list(dict.fromkeys(library for code in foreign for library in code.libraries))
    library_flags = (*libraries, "-Wl,-rpath,$ORIGIN") if libraries else ()

    shared = triple(cpu.arch)
    model_objects = [compile_c(source, shared), *objects, *_runtime_objects(["scratch.c"], shared)]
    if checked:
        model_objects += _runtime_objects(["assertions.c"], shared)
    core = ["model.c", "threads.c", *sorted(path.name for path in RUNTIME.glob("runner*.c"))]
    files = [
        link_library("model.so", shared, model_objects, *library_flags),
        link_library("libedgesdk.so", shared, _runtime_objects(core, shared)),
        *libraries,
    ]
    contents = {
        "weights.bin": bytes(lowered.weights.content),
        "manifest.json": json.dumps(manifest(graph, plan, cpu, lowered, scratch)).encode(),
    }
    for code in lowered.code():
        if isinstance(code, PythonLaunch):
            contents.update(code.files)
    if board:
        static = not libraries and not any(code.needs_loader for code in foreign)
        target = triple(cpu.arch, static=static)
        runner = _runtime_objects(core, target, "-DEDGESDK_RUNNER", "-DEDGESDK_LINKED")
        files.append(link("runner", target, [*runner, *model_objects], *library_flags))
        contents.update({name: (RUNTIME / name).read_bytes() for name in ("edgesdk.h", "edgesdk_runtime.py")})

    def fill(folder: Path) -> None:
        for path in files:
            shutil.copy(path, folder)
        for name, content in contents.items():
            (folder / name).write_bytes(content)

    return cached("program", digest(*map(str, files), *contents, *contents.values()), fill)


def scratch_bytes(graph: Graph, plan: Plan, cpu: Cpu) -> int:
    """What each thread needs besides the arena. Compiles the plan's kernels to find out."""
    return _kernel_objects(lower(graph, plan, cpu))[1]


def _kernel_objects(lowered: Lowered) -> tuple[list[Path], int]:
    built = compile_kernels(code for code in lowered.code() if isinstance(code, Kernel)).values()
    foreign = [code for code in lowered.code() if isinstance(code, ForeignLaunch)]
    paths = [*(kernel.path for kernel in built), *(path for code in foreign for path in code.objects)]
    needs = [*(kernel.scratch_bytes for kernel in built), *(code.scratch_bytes for code in foreign)]
    return list(dict.fromkeys(paths)), max(needs, default=0)


def _runtime_objects(names: Iterable[str], target: str, *flags: str) -> list[Path]:
    return [compile_c((RUNTIME / name).read_text(encoding="utf-8"), target, *flags) for name in names]
