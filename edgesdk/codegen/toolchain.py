"""Compiles C and links, for any target, with the zig that pip installed."""

import functools
import importlib.metadata
import subprocess
from collections.abc import Sequence
from pathlib import Path

import ziglang

from edgesdk.codegen.cache import cached, digest
from edgesdk.errors import InputError

RUNTIME = Path(__file__).parent.parent / "runtime"
# The same C gives the same numbers on x86 and Arm only without fused multiplies and with one kind of char.
C_FLAGS = ("-O2", "-g0", "-fPIC", "-ffp-contract=off", "-fsigned-char", "-ffunction-sections", "-fdata-sections")


def triple(arch: str, *, static: bool = False) -> str:
    return f"{arch}-linux-musl" if static else f"{arch}-linux-gnu.2.28"


def zig(*arguments: str | Path, folder: Path | None = None) -> None:
    program = Path(ziglang.__file__).with_name("zig")
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise InputError(f"the C compiler failed:\n{done.stderr.strip()}")


def compile_c(source: str, target: str, *flags: str) -> Path:
    """An object file for C that includes the runtime's headers."""

    def build(folder: Path) -> None:
        (folder / "code.c").write_text(source, encoding="utf-8")
        zig("cc", "-target", target, *C_FLAGS, *flags, "-I", RUNTIME, "-c", "code.c", "-o", "code.o", folder=folder)
        (folder / "code.c").unlink()

    return cached("c", digest(toolchain_version(), source, target, *flags), build) / "code.o"


def run_linker(result: Path, target: str, *inputs: str | Path) -> None:
    zig("cc", "-target", target, "-s", "-Wl,--gc-sections", *inputs, "-o", result)


def archive(name: str, members: Sequence[Path]) -> Path:
    """A static library of objects, and of the members of other archives. It holds no dates or paths."""
    key = digest(toolchain_version(), name, *(member.read_bytes() for member in members))
    return cached("archive", key, lambda folder: zig("ar", "qcsDL", folder / name, *members)) / name


def link(name: str, target: str, objects: Sequence[Path], *flags: str | Path) -> Path:
    """Links objects from the cache, whose paths stand for their contents."""
    key = digest(toolchain_version(), name, target, *map(str, (*objects, *flags)))
    return cached("link", key, lambda folder: run_linker(folder / name, target, *objects, *flags)) / name


def link_library(
    name: str, target: str, objects: Sequence[Path], *flags: str | Path, exports: str = "edgesdk_*"
) -> Path:
    """A shared library that exports only the names that match `exports`."""
    text = f"{{ global: {exports}; local: *; }};"
    script = cached("script", digest(text), lambda folder: (folder / "exports").write_text(text))
    # Nothing here needs zig's compiler-rt, which takes seconds to build for each target.
    options = (
        "-shared",
        "-rtlib=none",
        "-Wl,-z,defs",
        f"-Wl,-soname,{name}",
        f"-Wl,--version-script={script / 'exports'}",
    )
    return link(name, target, objects, *options, *flags)


@functools.cache
def toolchain_version() -> str:
    headers = (path.read_bytes() for path in sorted(RUNTIME.glob("*.h")))
    return digest(importlib.metadata.version("ziglang"), Path(__file__).read_bytes(), *headers)
