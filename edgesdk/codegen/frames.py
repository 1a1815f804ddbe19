"""Builds what a program needs for a camera's frames: the kernels for rows, and the settings of runtime/pictures.h."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgesdk.codegen.linking import with_own_names
from edgesdk.codegen.objects import Kernel, Layout, compile_kernels
from edgesdk.codegen.templates import C_TEMPLATES
from edgesdk.codegen.toolchain import compile_c, link_library, triple
from edgesdk.documents.summary import Frames
from edgesdk.kernels import pictures
from edgesdk.targets.cpus import Cpu


@dataclass(frozen=True)
class RowKernels:
    """All that the kernels depend on besides the CPU. Models that agree in it share them."""

    opencv_bilinear: bool
    # For each of the input's channels, which of red, green, blue and alpha it is.
    order: tuple[int, ...]
    channels_first: bool
    item_bytes: int
    # Whether the input stores each pixel's value plus a constant, in one byte.
    adds: bool

    def for_cpu(self, cpu: Cpu) -> dict[str, Kernel]:
        channels, item = {"channels": len(self.order)}, f"u{self.item_bytes}"
        storing = {"order": self.order, "channels_first": self.channels_first, "adds": self.adds}
        # Each with how many numbers it takes, and the types of its inputs and outputs.
        listed: list[tuple[Callable[..., None], int, str, dict[str, Any]]] = [
            (pictures.unpack, 3, "u1 u1 u1 i4 > u4", channels),
            (pictures.store, 3, f"u1 {item} > {item}", storing),
        ]
        if self.opencv_bilinear:
            listed += [
                (pictures.blend, 4, "u4 u4 i4 i4 > u1", channels),
                (pictures.pick, 3, "u1 u1 u1 u1 u1 u1 i4 i4 > u1", {}),
                (pictures.mix, 4, "u2 i2 i2 i4 > u1", channels),
                (pictures.widen, 2, "u4 u4 i4 i4 u2 i2 i2 > i2", channels),
                (pictures.join, 6, "i2 i2 i4 > u1", channels),
            ]
        else:
            listed += [
                (pictures.filter_across, 2, "u1 i4 i4 > u1", {}),
                (pictures.filter_down, 5, "u4 i4 > u1", channels),
                (pictures.accumulate, 4, "u1 i4 > i4 u1", {}),
            ]
        kernels = {}
        for define, numbers, types, options in listed:
            inputs, outputs = (
                [Layout(np.dtype(code), (pictures.UNBOUNDED,), (1,)) for code in side.split()]
                for side in types.split(">")
            )
            leading = [Layout(np.dtype(np.int32), (), ())] * numbers
            kernels[define.__name__] = Kernel(define, cpu, (*leading, *inputs), tuple(outputs), options)
        return kernels


@dataclass(frozen=True)
class FrameSupport:
    """`text` describes the preprocessing, or without `kernels` says why the model takes no frames."""

    text: str
    kernels: RowKernels | None = None
    preprocess: bytes = b""
    decoder: bytes = b""
    # The key that its results have in JSON.
    results: str | None = None

    def described(self) -> Frames | None:
        return Frames(preprocess=self.text, results=self.results) if self.kernels else None


def frame_objects(support: FrameSupport, cpu: Cpu) -> tuple[list[Path], dict[str, str]]:
    """The objects that define `edgesdk_compiled_frames`, and its own name."""
    kernels = support.kernels.for_cpu(cpu) if support.kernels else {}
    built = compile_kernels(kernels.values())
    assert not any(kernel.scratch_bytes for kernel in built.values()), "these kernels are called without a context"
    source = C_TEMPLATES.get_template("codegen/frames.c.j2").render(
        text=support.text,
        symbols={name: kernel.symbol for name, kernel in kernels.items()},
        settings={name: _words(getattr(support, name)) for name in ("preprocess", "decoder") if getattr(support, name)},
    )
    source, names = with_own_names(source, ["edgesdk_compiled_frames"])
    return [compile_c(source, triple(cpu.arch)), *(kernel.path for kernel in built.values())], names


def kernel_library(kernels: RowKernels, cpu: Cpu) -> Path:
    """A shared library of the kernels alone, for pictures on the PC."""
    return link_library("frames.so", triple(cpu.arch), frame_objects(FrameSupport("", kernels), cpu)[0])


def _words(content: bytes) -> Sequence[int]:
    """Words of 64 bits, so that every field is aligned."""
    words: list[int] = np.frombuffer(content + bytes(-len(content) % 8), "<u8").tolist()
    return words
