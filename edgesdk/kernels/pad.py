"""Padding with a constant or a mirror image. Every output element is written once, or twice where vectors overlap."""

import functools
import math
import operator
from collections.abc import Callable

import halide as hl

from edgesdk.codegen.cpus import Cpu
from edgesdk.graph import Node
from edgesdk.graph.ops.movement import Pad
from edgesdk.graph.tensor import Shape
from edgesdk.kernels.launch import Context, Launch, View, lowers
from edgesdk.kernels.loops import per_channel, shared_launch, variables, vector_width
from edgesdk.kernels.ports import Input, Output
from edgesdk.kernels.storage import stored_value


@lowers(Pad)
def lower_pad(node: Node, op: Pad, context: Context) -> list[Launch]:
    source, output = node.inputs[0], node.output
    axes = [(extent, *widths) for extent, widths in zip(source.shape, op.widths, strict=True)]
    # The kernel's innermost axis is the last padded one, in units of all that lies inside it.
    unit, whole = 1, 2 if context.stripe else 0
    by_channel = per_channel(source) or per_channel(output)
    while len(axes) > whole + 1 and axes[-1][1:] == (0, 0) and not by_channel:
        unit *= axes.pop()[0]
    *outer, line = axes or [(1, 0, 0)]
    axes = [*outer, (line[0] * unit, line[1] * unit, line[2] * unit)]
    raw = source.stored_like(output)
    launch = shared_launch(
        _pad,
        [View(source, tuple(extent for extent, _, _ in axes), raw=raw), stored_value(op.value, output)],
        View(output, tuple(map(sum, axes)), raw=raw),
        context,
        row_axis=1,
        split_axes=range(len(outer)),
        before=tuple(before for _, before, _ in reversed(axes)),
        unit=unit,
        mode=op.mode,
    )
    return [launch]


def _pad(
    cpu: Cpu, source: Input, fill: Input, output: Output, *, before: Shape, unit: int, mode: str, extents: Shape
) -> None:
    x, *outer = variables(len(extents))
    sizes, length = source.shape[::-1], output.shape[-1]
    lanes = cpu.lanes if source.quantized or output.quantized else cpu.vector_bytes // output.dtype.itemsize

    def source_position(position: hl.Expr, size: int) -> hl.Expr:
        if mode != "constant":
            edge = int(mode == "symmetric")
            position = hl.min(hl.max(position, -edge - position), 2 * size - 2 + edge - position)
        return hl.clamp(position, 0, size - 1)

    shifted = [(var - gap, size) for var, gap, size in zip(outer, before[1:], sizes[1:], strict=True)]
    line = [source_position(position, size) for position, size in shifted]
    inside = functools.reduce(operator.and_, [(at >= 0) & (at < size) for at, size in shifted], hl.cast(hl.Bool(), 1))

    def copied(origin: hl.Expr, to: hl.Expr) -> hl.Expr:
        value = source[[origin, *line]]
        raw = not source.quantized and not output.quantized
        return value if raw else output.encode(source.decode(value, origin), to)

    def write(start: int, count: int, value: Callable[..., hl.Expr], where: hl.Expr | None, repeats: int = 1) -> None:
        """Sets `repeats` runs of `count` elements of each line to `value(run, offset in the run)`."""
        if not count * repeats:
            return
        width = vector_width(count, lanes, 2)
        r = hl.RDom([(0, width), (0, math.ceil(count / width)), (0, repeats)])
        if where is not None:
            r.where(where)
        offset = hl.min(r.y * width, count - width) + r.x
        to = start + r.z * count + offset
        output[[to, *outer]] = value(to, r.z, offset)
        stage = output.func.update(output.func.num_update_definitions() - 1)
        stage.allow_race_conditions().vectorize(r.x).never_partition_all()

    def filled(to: hl.Expr, *_: hl.Expr) -> hl.Expr:
        return fill[to if fill.shape[0] > 1 else 0]

    def mirrored(last: int) -> Callable[..., hl.Expr]:
        """Runs that come from the source backwards, starting at unit `last`."""
        if unit == 1:
            return lambda to, _, offset: copied(last - offset, to)
        return lambda to, run, offset: copied((last - run) * unit + offset, to)

    output[[x, *outer]] = hl.undef(output.type)
    end, constant = before[0] + sizes[0], mode == "constant"
    write(before[0], sizes[0], lambda to, _, offset: copied(offset, to), inside if constant else None)
    if constant:
        write(0, before[0], filled, inside)
        write(end, length - end, filled, inside)
        write(0, length * (source.shape[:-1] != output.shape[:-1]), filled, hl.logical_not(inside))
        return
    edge = int(mode == "symmetric")
    for start, count, last in (
        (0, before[0], before[0] // unit - edge),
        (end, length - end, sizes[0] // unit - 2 + edge),
    ):
        run = count if unit == 1 else unit
        write(start, run, mirrored(last), None, count // max(run, 1))
