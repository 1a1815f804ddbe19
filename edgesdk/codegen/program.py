"""Builds a program: the folder that the runtime opens, on the PC or on a board."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from edgesdk.base.cache import cached, confirm, digest
from edgesdk.base.errors import InputError
from edgesdk.codegen.frames import FrameSupport, frame_objects
from edgesdk.codegen.linking import (
    MODEL_ARCHIVE,
    SONAME,
    board_program,
    library_flags,
    runtime_library,
    runtime_objects,
    with_own_names,
)
from edgesdk.codegen.manifest import manifest
from edgesdk.codegen.objects import Kernel, compile_kernels
from edgesdk.codegen.steps import Lowered, lower
from edgesdk.codegen.tables import program_source
from edgesdk.codegen.toolchain import archive, compile_c, link_library, triple
from edgesdk.graph import Graph
from edgesdk.kernels.launch import PythonLaunch
from edgesdk.planning.plan import Plan
from edgesdk.targets.cpus import Cpu

_NO_FRAMES = FrameSupport("it was built without `preprocess`")


def build_program(
    graph: Graph,
    plan: Plan,
    cpu: Cpu,
    *,
    frames: FrameSupport = _NO_FRAMES,
    checked: bool = False,
    linkable: bool = False,
    board: bool = False,
) -> Path:
    """A folder in the cache, named by its contents.

    A `linkable` one is meant for a board, and has model.a too. `board` goes on to link that: see `board_program`.
    """
    with ThreadPoolExecutor(1) as aside:  # Choosing schedules takes one core, and the C compiler can have another.
        runtime = aside.submit(runtime_library, cpu.arch)
        lowered = lower(graph, plan, cpu, checked=checked, on_board=linkable or board)
        kernels, scratch = _kernel_objects(lowered)
    target = triple(cpu.arch)
    support = runtime_objects(["scratch.c", "assertions.c"] if checked else ["scratch.c"], target)
    source = program_source(graph, plan, cpu, lowered, scratch)
    source, symbols = with_own_names(source, ["edgesdk_compiled_program", "edgesdk_compiled_limits"])
    for_frames, frame_symbols = frame_objects(frames, cpu)
    objects = [compile_c(source, target), *kernels, *support, *for_frames]
    described = manifest(graph, plan, cpu, lowered, scratch)
    described.update({"frames": frames.described(), "symbols": symbols | frame_symbols})
    libraries = lowered.libraries()
    files = [
        link_library("model.so", target, objects, *library_flags(libraries)),
        runtime.result(),
        *libraries,
    ]
    if linkable or board:
        files.append(archive(MODEL_ARCHIVE, objects))
    contents = {
        "weights.bin": bytes(lowered.weights.content),
        "manifest.json": json.dumps(described).encode(),
    }
    for code in lowered.code():
        if isinstance(code, PythonLaunch):
            contents.update(code.files)

    def fill(folder: Path) -> None:
        for path in files:
            shutil.copy(path, folder)
        shutil.copy(folder / SONAME, folder / "libedgesdk.so")
        confirm(files)
        for name, content in contents.items():
            (folder / name).write_bytes(content)

    program = cached("program", digest(*map(str, files), *contents, *contents.values()), fill)
    return board_program(program) if board else program


def scratch_bytes(graph: Graph, plan: Plan, cpu: Cpu) -> int:
    """What each thread needs on the board besides the arena. Compiles the plan's kernels to find out."""
    return _kernel_objects(lower(graph, plan, cpu, on_board=True))[1]


def weight_bytes(graph: Graph, plan: Plan, cpu: Cpu) -> int:
    """The size of the board's weights.bin. No kernel is compiled to find out."""
    return lower(graph, plan, cpu, on_board=True).weight_bytes


def check_weight_limit(graph: Graph, plan: Plan, cpu: Cpu) -> None:
    if plan.weight_limit is not None and (size := weight_bytes(graph, plan, cpu)) > plan.weight_limit:
        raise InputError(
            f"memory.weights is {plan.weight_limit} bytes, but the smallest limit that works is {size}, with the most "
            f"compact schedules for {cpu.title}. Only a float model with `calibration.data` can be rounded further"
        )


def _kernel_objects(lowered: Lowered) -> tuple[list[Path], int]:
    built = compile_kernels(code for code in lowered.code() if isinstance(code, Kernel)).values()
    paths = [*(kernel.path for kernel in built), *(path for code in lowered.foreign() for path in code.objects)]
    needs = [*(kernel.scratch_bytes for kernel in built), *(code.scratch_bytes for code in lowered.foreign())]
    return list(dict.fromkeys(paths)), max(needs, default=0)
