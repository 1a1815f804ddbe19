"""Builds C programs against edgesdk's libraries, as their users would."""

from pathlib import Path

from edgesdk.codegen.toolchain import triple, zig

EXAMPLES = Path(__file__).parents[2] / "examples" / "board"
APPLICATION = Path(__file__).parents[1] / "runtime" / "application.c"


def build_application(source, output, arch, header_folder, library, *, static=False, library_folder=None):
    """`library` is libedgesdk.so or libedgesdk.a. `library_folder` is where the former is when the program runs."""
    flags = ["-std=c11", "-O1", "-s", "-Wall", "-Werror", f"-Wl,-rpath,{library_folder or library.parent}"]
    zig("cc", "-target", triple(arch, static=static), *flags, "-I", header_folder, source, library, "-o", output)
    return output
