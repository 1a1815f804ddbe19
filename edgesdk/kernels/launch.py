"""What a node is lowered to: kernels, and the tensors and constants that they are called with."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgesdk.graph import Tensor
from edgesdk.graph.tensor import Array, Shape
from edgesdk.targets.cpus import Cpu


@dataclass(frozen=True)
class Context:
    """What a lowering may depend on besides its node."""

    cpu: Cpu
    # Whether float results must be the same bits on every CPU.
    exact: bool = True
    # The fewest output rows that one call computes, if the plan runs the node in stripes.
    stripe: int | None = None
    # The scratch bytes that the plan has room for. A kernel that can trade scratch for speed keeps within it.
    scratch_budget: int = sys.maxsize
    # Whether the code is for a board, where a custom layer may not use a stand-in.
    on_board: bool = False
    checked: bool = False
    # Whether the weights have a limit, for which layers also offer their most compact schedules, however slow.
    compact: bool = False


@dataclass(frozen=True)
class View:
    """A tensor's elements under another shape. Strides and offset count elements; the default is dense.

    A `raw` view hides the quantization, so that layers which differ only in that share a kernel.
    """

    tensor: Tensor
    shape: Shape
    strides: Shape | None = None
    offset: int = 0
    raw: bool = False
    # Each repeat of its launch starts this many elements further on.
    advance: int = 0


@dataclass(frozen=True)
class Rows:
    """Row r of the node's output is indices r * per_row up to (r + 1) * per_row on this axis of the output view."""

    axis: int
    per_row: int = 1
    # If set, a call gets at most `band` indices. The last one overlaps its neighbour if it would get under `least`.
    band: int = 0
    least: int = 1


@dataclass(frozen=True)
class Split:
    """Threads may share this axis of the output views. Each gets a multiple of `granule`; the last, the rest too.

    With an `inner` split, neighbouring threads may also share a granule, along that other axis.
    """

    axis: int
    granule: int = 1
    inner: "Split | None" = None

    def then(self, inner: "Split") -> "Split":
        return Split(self.axis, self.granule, inner)


@dataclass(frozen=True)
class Launch:
    """One call of a Halide kernel.

    `define(cpu, *ports, **options)` is a module-level function that gives the output ports their definition and
    schedule, and returns the assembly of any routine that they call. It runs in a worker, and only on a cache miss: the
    key is the kernels' source, the ports' types and shapes, and the repr of `options`. So values that differ between
    like layers belong in `inputs`.

    Axes named by `rows` and `split` (in NumPy order) have run-time bounds; all others are compile-time constants.
    """

    define: Callable[..., str | None]
    inputs: Sequence[Tensor | View | Array]
    outputs: Sequence[Tensor | View]
    options: Mapping[str, Any] = field(default_factory=dict)
    rows: Rows | None = None
    split: Split | None = None
    # For loops that Halide cannot express, such as a recurrence: the kernel is called this many times in a row.
    repeat: int = 1


@dataclass(frozen=True)
class ForeignLaunch:
    """One call of code that its lowering built for the context's CPU. `symbol` is an `edgesdk_kernel`: program.h."""

    symbol: str
    objects: Sequence[Path]
    inputs: Sequence[Tensor | View | Array]
    outputs: Sequence[Tensor | View]
    scratch_bytes: int = 0
    # Shared libraries to link against and ship.
    libraries: Sequence[Path] = ()
    # Whether it needs the system's dynamic loader, which rules out a static runner.
    needs_loader: bool = False


@dataclass(frozen=True)
class PythonLaunch:
    """A step that the runtime's Python file runs. `settings` is JSON, and `files` ship with the program."""

    kind: str
    settings: Mapping[str, Any]
    files: Mapping[str, bytes]


AnyLaunch = Launch | ForeignLaunch | PythonLaunch
