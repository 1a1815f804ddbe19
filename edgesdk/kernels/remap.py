"""Copies between strided views: Reshape, Remap and Concat."""

import math

import halide as hl

from edgesdk.codegen.cpus import Cpu
from edgesdk.graph import Node
from edgesdk.graph.formula import IDENTITY
from edgesdk.graph.ops.movement import Concat, Remap, Reshape
from edgesdk.graph.tensor import Shape
from edgesdk.kernels.elementwise import map_formula
from edgesdk.kernels.launch import Context, Launch, View, lowers
from edgesdk.kernels.loops import (
    NARROW,
    merge_axes,
    per_channel,
    power_below,
    shared_launch,
    strides_in,
    variables,
    vectorize,
)
from edgesdk.kernels.ports import Input, Output


@lowers(Reshape)
def lower_reshape(node: Node, op: Reshape, context: Context) -> list[Launch]:
    shape = (node.output.size,)
    return [_copy_launch(View(node.inputs[0], shape), View(node.output, shape), context)]


@lowers(Remap)
def lower_remap(node: Node, op: Remap, context: Context) -> list[Launch]:
    return [_copy_launch(View(node.inputs[0], op.shape, op.strides, op.offset), View(node.output, op.shape), context)]


@lowers(Concat)
def lower_concat(node: Node, op: Concat, context: Context) -> list[Launch]:
    output, launches, position = node.output, [], 0
    strides, on_channels = strides_in(output.shape, output.shape), op.axis == len(output.shape) - 1
    for part in node.inputs:
        target = View(output, part.shape, strides, position * math.prod(output.shape[op.axis + 1 :]))
        if part.size and part.stored_like(output):
            launches.append(_copy_launch(View(part, part.shape), target, context))
        elif part.size:
            first_channel = position if on_channels and per_channel(output) else 0
            launches.append(map_formula(IDENTITY, [part], target, context, first_channel))
        position += part.shape[op.axis]
    return launches


def _copy_launch(source: View, target: View, context: Context) -> Launch:
    dense = strides_in(source.shape, source.shape)
    shape, (source_strides, target_strides) = merge_axes(source.shape, source.strides or dense, target.strides or dense)
    inputs = [View(source.tensor, shape, source_strides, source.offset, raw=True)]
    output = View(target.tensor, shape, target_strides, target.offset, raw=True)
    return shared_launch(_copy, inputs, output, context)


def _copy(cpu: Cpu, source: Input, output: Output, *, extents: Shape) -> None:
    index = variables(len(extents))
    output[index] = source[index]

    lanes, steps = cpu.vector_bytes // source.dtype.itemsize, source.strides[::-1]
    if abs(steps[0]) > 1 and 1 in steps:
        across = steps.index(1)
        _schedule_transpose(source, output, index, across, extents, lanes)
    elif len(steps) > 1 and abs(steps[1]) <= 2 * extents[0] and output.strides[-2] == extents[0]:
        vectorize(output.func, index, extents, lanes, 2)
    else:
        vectorize(output.func, index[:1], extents, lanes, 2)


def _schedule_transpose(
    source: Input, output: Output, index: list[hl.Var], across: int, extents: Shape, lanes: int
) -> None:
    """A tile is read in vectors along the source's dense axis, and written in vectors along the output's."""
    x, y, xi, yi = index[0], index[across], hl.Var("xi"), hl.Var("yi")
    width, height = extents[0], extents[across]
    if width <= 4:
        tile = (width, min(power_below(height), lanes))
    elif height <= 4:
        tile = (min(power_below(width), lanes), height)
    else:
        side = min(lanes, 16 if source.dtype.itemsize == 1 else NARROW)
        tile = (min(power_below(width), side), min(power_below(height), side))
    output.func.split(x, x, xi, tile[0]).split(y, y, yi, tile[1]).never_partition_all()
    output.func.reorder(xi, yi, x, y, *(other for other in index[1:] if other is not y))
    if width <= 4:
        output.func.unroll(xi).vectorize(yi)
        return
    output.func.vectorize(xi).unroll(yi)
    if height > 4:
        implicit = source.buffer.in_().args()
        rows = (
            source.buffer.in_()
            .compute_at(output.func, x)
            .reorder_storage(implicit[across], *implicit[:across], *implicit[across + 1 :])
        )
        rows.vectorize(implicit[across]).unroll(implicit[0])
        columns = rows.in_().compute_at(output.func, x)
        columns.vectorize(implicit[across]).unroll(implicit[0])
