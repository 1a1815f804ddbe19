"""The Halide kernel around a generated routine: it stages a band of inputs, and finishes any formula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import halide as hl
import numpy as np

from edgesdk.arithmetic.rounding import halide_type
from edgesdk.graph import Node, Tensor
from edgesdk.graph.lookups import split_lookup
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.graph.tensor import Array, Shape
from edgesdk.kernels import cost
from edgesdk.kernels.assembly.calling import SYMBOL, Link
from edgesdk.kernels.assembly.depthwise import DepthwiseRoutine
from edgesdk.kernels.assembly.matrix import MatrixRoutine
from edgesdk.kernels.assembly.rounding import Requantization, Rounding
from edgesdk.kernels.conv.epilogue import Epilogue, epilogue_of
from edgesdk.kernels.conv.layer import ConvLayer
from edgesdk.kernels.conv.products import Staging
from edgesdk.kernels.conv.requantization import requantized
from edgesdk.kernels.conv.staging import stage_row
from edgesdk.kernels.conv.sums import Sums, sums_of
from edgesdk.kernels.launch import Launch, Rows, Split, View
from edgesdk.kernels.loops import power_below, variables, vector_width
from edgesdk.kernels.nests import SCRATCH, sort_ports
from edgesdk.kernels.ports import Input, Output
from edgesdk.kernels.tables import table_of
from edgesdk.targets.cpus import Cpu

_FINISHED_AT_ONCE = 32


@dataclass(frozen=True)
class StagedRows:
    """A staged row has a part for each plane. Where a window skips rows, it has those parts for each tap."""

    staging: Staging
    # Values of padding before the image's, and of a whole part.
    left: int
    length: int
    window: Window
    pads: bool = True

    @property
    def skips_rows(self) -> bool:
        return self.window.dilation[0] > 1 or self.window.stride[0] > self.window.size[0]

    @property
    def taps(self) -> int:
        return self.window.size[0] if self.skips_rows else 1

    @property
    def extent(self) -> int:
        return self.length * self.staging.planes * self.taps

    @property
    def link(self) -> Link:
        return Link(2) if self.skips_rows else Link(2, self.window.stride[0], self.window.size[0])

    def rows(self, band: int) -> int:
        return (band - 1) * self.link.step + self.link.span


def kept_size(layer: ConvLayer, rounding: Rounding) -> int:
    """The bytes that a routine leaves in scratch for each output, for Halide's epilogue. Zero if there is none."""
    return rounding.itemsize if layer.gate or rounding == Rounding() else 0


def finishing_cycles(layer: ConvLayer, rounding: Rounding, cpu: Cpu) -> float:
    """What Halide's epilogue takes, reading its sums from scratch."""
    size = kept_size(layer, rounding)
    loads = cost.compiled_cycles(cpu, load=layer.pixels * layer.outputs * size / cpu.vector_bytes)
    return loads + {0: 0, 2: layer.gate_cycles(cpu), 4: layer.finishing_cycles(cpu)}[size]


def each_image(tensor: Tensor, shape: Shape) -> View:
    return View(tensor, shape, raw=True, advance=math.prod(shape))


def launches(
    source: View,
    constants: Sequence[Array],
    tables: Sequence[Array | View],
    result: View,
    options: Mapping[str, Any],
    rows: Rows,
    split: Split | None,
) -> list[Launch]:
    """Of `tiled`, once for each image that `result` stands for. The epilogue is told each one's first pixel."""
    size = math.prod(result.shape)
    # The fewest channels and columns that a call has.
    channels = min(split.granule if split and split.axis else size, result.shape[-1])
    options = {**options, "fewest": (channels, result.shape[1] if len(result.shape) > 2 else rows.least)}
    firsts = np.arange(0, result.tensor.size, size, dtype=np.int32) // result.shape[-1]
    first = View(Tensor.constant("", firsts), (1,), advance=1)
    return [Launch(tiled, [source, *constants, first, *tables], [result], options, rows, split, len(firsts))]


class Finishing(NamedTuple):
    sums: Sums
    # How the routine rounds them, if it does.
    requantization: Requantization | None
    # What is left to Halide, and its ports.
    epilogue: Epilogue | None = None
    tables: Sequence[Array | View] = ()
    # The table that the routine looks its bytes up in, if it does. Its weights follow.
    entries: Array = np.zeros(0, np.uint8)


def finishing(node: Node, rounding: Rounding, cpu: Cpu) -> Finishing:
    if rounding.looks_up:
        layers = split_lookup(node)
        assert layers and isinstance(layers[1].op, Elementwise)
        entries = table_of(layers[1].op.formula, layers[0].output, node.output).view(np.uint8)
        return finishing(layers[0], replace(rounding, looks_up=False), cpu)._replace(entries=entries)
    assert isinstance(node.op, Conv)
    sums = sums_of(node, node.op)
    epilogue, tables = epilogue_of(node, node.op, sums, np.arange(node.output.shape[-1]))
    if rounding == Rounding():
        return Finishing(sums, None, epilogue, tables)
    found = requantized(node, node.op, sums, cpu)
    assert found
    if epilogue.gate:
        return Finishing(found.sums, found.requantization, replace(epilogue, is_rounded=True), tables)
    return Finishing(found.sums, found.requantization)


def tiled(
    cpu: Cpu,
    *ports: Input | Output,
    routine: MatrixRoutine | DepthwiseRoutine,
    staged: StagedRows | None,
    band: int,
    fewest: tuple[int, int],
    epilogue: Epilogue | None,
) -> str:
    """One band of the output, whose axes are channels and pixels, or channels, columns and rows."""
    (source, padding, weights, first, *tables), result = sort_ports(ports)
    channel, *place = index = variables(len(result.shape))
    inputs = _stage(cpu, source, padding, staged, place[-1]) if staged else source.buffer
    sums = hl.Func("sums") if epilogue else result.func
    residuals = [] if epilogue else [port.buffer for port in tables]
    sums.define_extern(
        SYMBOL, [inputs, weights.buffer, *residuals], halide_type(np.dtype(routine.tile.rounding.dtype)), index
    )
    if epilogue:
        before = hl.clamp(first[0], 0, max(epilogue.pixels - math.prod(result.shape[:-1]), 0))
        pixel = before + place[0] + (place[1] * result.shape[1] if len(place) > 1 else 0)
        result[index] = epilogue.finish(sums[index], tables, result, channel, channel, pixel)

    # The schedule.
    if staged:
        inputs.compute_root().store_in(SCRATCH).bound_storage(place[-1], staged.rows(band))
    if epilogue:
        outputs, block = result.shape[-1], routine.tile.channels
        # An in-order core needs several vectors in flight.
        width = min(vector_width(outputs, cpu.lanes), power_below(fewest[0]))
        result.func.split(channel, channel, lane := hl.Var("lane"), width, hl.TailStrategy.ShiftInwards).vectorize(lane)
        values = _FINISHED_AT_ONCE * (2 if epilogue.gate and cpu.pipeline.in_order else 1)
        if (together := min(values // max(width, 8), fewest[1])) > 1:
            result.func.split(place[0], place[0], inner := hl.Var("inner"), together, hl.TailStrategy.ShiftInwards)
            result.func.reorder(lane, inner, channel).unroll(inner)
        result.func.never_partition_all()
        # Computed where it is stored, a routine would be handed all of the storage, and read beyond its operands.
        sums.store_root().compute_at(result.func, hl.Var.outermost()).store_in(SCRATCH).bound_storage(place[-1], band)
        sums.bound(channel, 0, block) if outputs < block else sums.bound_storage(channel, outputs)
        if len(place) > 1:
            sums.bound(place[0], 0, result.shape[1])
    return routine.assembly(cpu.pipeline)


def _stage(cpu: Cpu, source: Input, padding: Input, rows: StagedRows, row: hl.Var) -> hl.Func:
    """staged[position, row]. A pointwise layer has a row for each pixel."""
    staged, position, window = hl.Func("staged"), hl.Var("position"), rows.window
    staged[position, row] = hl.undef(rows.staging.type)
    for tap in range(rows.taps):
        y = (row * window.stride[0] + tap * window.dilation[0] if rows.skips_rows else row) - window.padding[0]
        first = tap * rows.staging.planes * rows.length
        stage_row(cpu, staged, rows.staging, source, padding, [y], [row], first, rows.left, rows.length, pads=rows.pads)
    return staged.bound(position, 0, rows.extent)
