"""Joins a program's objects to the C runtime. It needs neither the graph nor Halide, only a linkable folder."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from edgesdk.base.cache import cached, confirm, digest
from edgesdk.base.version import __version__
from edgesdk.codegen.toolchain import RUNTIME, archive, compile_c, link_library, run_linker, toolchain_version, triple
from edgesdk.documents.manifest import read_manifest
from edgesdk.targets.cpus import CPUS

log = logging.getLogger(__name__)

MODEL_ARCHIVE = "model.a"
_PICTURES = ("camera.c", "resample.c", "taps.c", "decode.c", "masks.c")
_CORE = ("model.c", "checks.c", "clipping.c", "fork.c", "frame.c", "patches.c", "threads.c", *_PICTURES)
# It changes only if programs that were linked before would break. Those from before it had one ask for libedgesdk.so.
SONAME = "libedgesdk.so.1"
# So that a 32-bit runner opens recordings of over 2 GiB. The static library goes without, since it links with musl too.
_LARGE_FILES = "-D_FILE_OFFSET_BITS=64"
_SHIPPED = ("edgesdk.h", "edgesdk_runtime.py")


def runtime_objects(names: Iterable[str], target: str, *flags: str) -> list[Path]:
    return [compile_c((RUNTIME / name).read_text(encoding="utf-8"), target, *flags) for name in names]


def runtime_library(arch: str) -> Path:
    """The shared library, which opens any model.so."""
    objects = [*runtime_objects(_core_and_runner(), triple(arch), _LARGE_FILES), _version_object(arch)]
    # It stays loaded, since its fork handlers cannot be withdrawn.
    return link_library(SONAME, triple(arch), objects, "-Wl,-z,nodelete")


def library_flags(libraries: Sequence[Path]) -> tuple[str | Path, ...]:
    """Links against shared libraries that will lie beside the result."""
    return (*libraries, "-Wl,-rpath,$ORIGIN") if libraries else ()


def board_program(linkable: Path) -> Path:
    """A linkable program with the runner, the header and the Python file in place of model.a."""
    manifest = read_manifest(linkable)
    target = triple(CPUS[manifest["cpu"]].arch, static=manifest["static_runner"])
    runner = runtime_objects(_core_and_runner(), target, _LARGE_FILES, "-DEDGESDK_RUNNER", "-DEDGESDK_LINKED")
    files = [*sorted(path for path in linkable.iterdir() if path.is_file()), *(RUNTIME / name for name in _SHIPPED)]

    def fill(folder: Path) -> None:
        log.info("linking the board's runner; the first time on a PC, this also builds a C library")
        for path in files:
            shutil.copy(path, folder)
        confirm([linkable])
        libraries = [folder / name for name in manifest["libraries"]]
        run_linker(folder / "runner", target, *runner, folder / MODEL_ARCHIVE, *library_flags(libraries))
        (folder / MODEL_ARCHIVE).unlink()

    contents = (part for path in files for part in (path.name, path.read_bytes()))
    return cached("board", digest(toolchain_version(), *map(str, runner), *contents), fill)


def static_library(linkable: Path) -> tuple[Path, list[Path]]:
    """libedgesdk.a, which has the C API and the model in it, and the shared libraries that its layers need."""
    manifest = read_manifest(linkable)
    arch = CPUS[manifest["cpu"]].arch
    core = runtime_objects(_CORE, triple(arch), "-DEDGESDK_LINKED")
    libraries = [linkable / name for name in manifest["libraries"]]
    return archive("libedgesdk.a", [*core, _version_object(arch), linkable / MODEL_ARCHIVE]), libraries


def with_own_names(source: str, symbols: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Every model's C defines the same symbols. This makes them weak, and gives each a second name of its own."""
    names = {symbol: f"{symbol.removeprefix('edgesdk_')}_{digest(source)}" for symbol in symbols}
    weak = "".join(f"#pragma weak {symbol}\n" for symbol in symbols)
    aliases = (f'extern __typeof__({old}) {new} __attribute__((alias("{old}")));\n' for old, new in names.items())
    return f"{weak}{source}\n{''.join(aliases)}", names


def model_object(linkable: Path, identity: str) -> Path:
    """model.o. A linker takes from an archive only what is asked for, and this asks for one model by its own names."""
    manifest = read_manifest(linkable)
    program, limits, frames = (
        manifest["symbols"][f"edgesdk_compiled_{part}"] for part in ("program", "limits", "frames")
    )
    source = f"""#include "pictures.h"
extern const edgesdk_program {program};
extern const edgesdk_limits {limits}[];
extern const edgesdk_frames {frames};
static edgesdk_linked model = {{"{identity}", &{program}, {limits}, &{frames}}};
__attribute__((constructor(101))) static void add(void) {{
    model.next = edgesdk_linked_models;
    edgesdk_linked_models = &model;
}}
"""
    return compile_c(source, triple(CPUS[manifest["cpu"]].arch))


def _version_object(arch: str) -> Path:
    return compile_c(f'const char *edgesdk_version(void) {{ return "{__version__}"; }}', triple(arch))


def _core_and_runner() -> list[str]:
    return [*_CORE, *sorted(path.name for path in RUNTIME.glob("runner*.c"))]
