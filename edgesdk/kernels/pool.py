"""Max and average pooling: each window's columns first, then across them."""

import math
import operator
from collections.abc import Callable

import halide as hl
import numpy as np

from edgesdk.codegen.cpus import Cpu
from edgesdk.graph import Node
from edgesdk.graph.ops.maths import Reduce
from edgesdk.graph.ops.windows import Pool, Window
from edgesdk.graph.tensor import Shape
from edgesdk.kernels.floats import at_least, at_most
from edgesdk.kernels.launch import Context, Launch, View, lowers
from edgesdk.kernels.loops import NARROW, shared_launch, variables, vectorize
from edgesdk.kernels.ports import Input, Output
from edgesdk.kernels.reduce import lower_reduce
from edgesdk.kernels.rounding import f32
from edgesdk.kernels.storage import extreme_value, fits, largest, store, stored_value

_UNROLLED_UP_TO = 5


@lowers(Pool)
def lower_pool(node: Node, op: Pool, context: Context) -> list[Launch]:
    source, output = node.inputs[0], node.output
    assert op.window.dilation == (1, 1), "pools are not dilated"
    covered = all(op.window.reach(axis, 0, 1)[1] >= source.shape[1 + axis] for axis in (0, 1))
    if covered and output.shape[1:3] == (1, 1):
        return lower_reduce(node, Reduce("max" if op.kind == "max" else "mean", (1, 2)), context, (op.low, op.high))

    bounds = [stored_value(bound, output) for bound in (op.low, op.high)]
    ends = [stored_value(end, output)[0] for end in (-math.inf, math.inf)]
    clamped = any((bound != end).any() for bound, end in zip(bounds, ends, strict=True))
    raw = op.kind == "max" and source.stored_like(output)
    launch = shared_launch(
        _pool,
        [View(source, source.shape, raw=raw), np.stack(bounds)],
        View(output, output.shape, raw=raw),
        context,
        row_axis=1,
        split_axes=(0, 1),
        may_relax=True,
        average=op.kind == "average",
        window=op.window,
        clamped=clamped,
        bounded=not raw and fits(largest(source), output),
    )
    return [launch]


def _pool(
    cpu: Cpu,
    source: Input,
    bounds: Input,
    output: Output,
    *,
    average: bool,
    window: Window,
    clamped: bool,
    bounded: bool,
    extents: Shape,
) -> None:
    c, x, y, n = index = variables(4)
    kind, narrow = source.type, extents[0] < NARROW
    raw = not (average or source.quantized or output.quantized)
    if average and source.quantized:
        area = math.prod(window.size) << kind.bits()
        kind = hl.Int(next(bits for bits in (16, 32, 64) if area <= 2 ** (bits - 1)))
    combine = operator.add if average else at_least if kind.is_float() else hl.max

    def along(axis: int, position: hl.Var, term: Callable[[hl.Expr], hl.Expr]) -> tuple[hl.Func, hl.RVar, hl.Expr]:
        """Folds the window on one axis. Also gives the loop over it, and how much of it lies inside the image."""
        func, r, size = hl.Func("window"), hl.RDom([(0, window.size[axis])]), source.shape[1 + axis]
        first = position * window.stride[axis] - window.padding[axis]
        begin, end = window.reach(axis, 0, output.shape[1 + axis])
        at, count = first + r.x, hl.Expr(window.size[axis])
        if begin < 0 or end > size:
            # A maximum does not mind meeting the edge's value twice.
            value = term(hl.clamp(hl.likely(at) if narrow and axis else at, 0, size - 1))
            if average:
                value = hl.select(
                    (at >= 0) & (at < size), hl.likely(value) if narrow and axis else value, hl.cast(kind, 0)
                )
            count = hl.min(first + count, size) - hl.max(first, 0)
        else:
            value = term(at)
        func[index] = hl.cast(kind, 0) if average else extreme_value(kind, highest=False, exact=output.exact)
        func[index] = combine(hl.cast(kind, func[index]), value)
        return func, r.x, count

    column, down, rows = along(0, y, lambda row: hl.cast(kind, source[c, x, row, n]))
    total, across, columns = along(1, x, lambda at: hl.cast(kind, column[c, at, y, n]))
    value = hl.cast(kind, total[index])
    if average and source.quantized:
        wide = hl.cast(hl.Int(max(kind.bits(), 32)), value)
        value = hl.f32(wide - source.zero_point(c) * (rows * columns)) * (source.scale(c) / hl.f32(rows * columns))
    elif average:
        value = value * (f32(1) / hl.f32(rows * columns))
    else:
        value = source.decode(value, c)
    stored = value if raw else store(output, value, c, bounded=bounded)
    if clamped:
        channel = c if bounds.shape[1] > 1 else 0
        stored = at_most(at_least(stored, bounds[channel, 0]), bounds[channel, 1])
    output[index] = stored

    lanes = 8 * cpu.vector_bytes // kind.bits() if not (source.quantized or output.quantized) else cpu.lanes
    vectors = [c, x] if narrow else [c]
    step = vectorize(output.func, index, extents, lanes, 2 if narrow else 4)
    total.compute_at(output.func, step)
    height, width = window.size
    if narrow or 3 * ((height + 1) * window.stride[1] + width) < 2 * height * width:
        # Overlapping windows share a row of columns.
        row = column.in_().compute_at(output.func, y).bound(x, 0, source.shape[2])
        column.compute_at(row, vectorize(row, index, source.shape[::-1], lanes))
    else:
        column.compute_at(total, across)
    for func, loop, size in ((column, down, height), (total, across, width)):
        func.update().reorder(*vectors, loop)
        for var in vectors:
            func.vectorize(var).update().vectorize(var)
        if size <= _UNROLLED_UP_TO:
            func.update().unroll(loop)
