"""Resizing, by the nearest pixel or bilinear."""

from typing import Any

import halide as hl
import numpy as np

from edgesdk.arithmetic.rounding import ROUNDER, f32
from edgesdk.base.division import ceil_div
from edgesdk.graph import Node
from edgesdk.graph.ops.maths import Resize
from edgesdk.graph.tensor import Array, Shape
from edgesdk.kernels.launch import Context, Launch, View
from edgesdk.kernels.loops import shared_launch, variables, vector_width, vectorize
from edgesdk.kernels.nests import REGISTERS, last_update, loops, open_output, vector_loop
from edgesdk.kernels.ports import Index, Input, Output
from edgesdk.kernels.schedule import lowers
from edgesdk.kernels.storage import fits, largest, store
from edgesdk.targets.cpus import Cpu

_UNROLLED_CHANNELS = 32


@lowers(Resize)
def lower_resize(node: Node, op: Resize, context: Context) -> list[Launch]:
    source, output = node.inputs[0], node.output
    sizes = [(source.shape[axis], output.shape[axis]) for axis in (1, 2)]
    nearest = op.method == "nearest"
    raw = nearest and source.stored_like(output)
    options: dict[str, Any] = {"bounded": not raw and fits(largest(source), output)}
    if nearest:
        tables = [op.nearest(*pair) for pair in sizes]
    else:
        tables = [_neighbours(op, *sizes[0])[1], *_neighbours(op, *sizes[1])]
        options |= {"line": op.line(*sizes[0]), "in_range": options["bounded"] and source.stored_like(output)}
    launch = shared_launch(
        _nearest if nearest else _bilinear,
        [View(source, source.shape, raw=raw), *tables],
        View(output, output.shape, raw=raw),
        context,
        row_axis=1,
        split_axes=(0, 1) if nearest else (1,),
        **options,
    )
    return [launch]


def _neighbours(op: Resize, source: int, size: int) -> tuple[Array, Array]:
    """For each output on an axis: the two inputs that it lies between, and its distance from the first."""
    step, start, unit = op.line(source, size)
    first, rest = np.divmod(np.arange(size, dtype=np.int64) * step + start, unit)
    return np.clip([first, first + 1], 0, source - 1).astype(np.int32), (rest / unit).astype(np.float32)


def _picked(table_entry: hl.Expr, size: int) -> hl.Expr:
    return hl.unsafe_promise_clamped(table_entry, 0, size - 1)


def _nearest(
    cpu: Cpu, source: Input, rows: Input, columns: Input, output: Output, *, bounded: bool, extents: Shape
) -> None:
    c, x, y, n = index = variables(4)
    value = source[c, _picked(columns[x], source.shape[2]), _picked(rows[y], source.shape[1]), n]
    raw = not (source.quantized or output.quantized)
    output[index] = value if raw else store(output, source.decode(value, c), c, bounded=bounded)

    if extents[0] > 1:
        vectorize(output.func, [c], extents, cpu.vector_bytes // source.dtype.itemsize if raw else cpu.lanes, 2)
    else:
        output.func.unroll(x, min(extents[1], 4))


def _bilinear(
    cpu: Cpu,
    source: Input,
    row_weights: Input,
    columns: Input,
    column_weights: Input,
    output: Output,
    *,
    line: tuple[int, int, int],
    in_range: bool,
    bounded: bool,
    extents: Shape,
) -> None:
    """Each input row is resized once. A piece of two such rows then stays in registers for the rows between them."""
    c, x, y, n = index = variables(4)
    (images, height, width, channels), (step, start, unit) = source.shape, line
    decoded, resized, ends = hl.Func("decoded"), hl.Func("resized"), hl.Func("ends")
    decoded[index] = source.real(*index)
    left, right = (decoded[c, _picked(columns[x, side], width), y, n] for side in (0, 1))
    resized[index] = left + (right - left) * column_weights[x]

    # Without a scale for each channel, a row is one run, whatever the channel count.
    length = channels if output.channels > 1 else channels * output.shape[2]
    # Each vector is a long chain of results, so Arm cores wait unless many are in flight.
    vectors = 8 if cpu.generated else 4
    pieces = vector_loop(length, vector_width(length, cpu.lanes, vectors))
    place, piece, run = hl.Var("place"), hl.Var("piece"), hl.Var("run")

    def position(place: Index, piece: Index, run: Index) -> tuple[Index, Index]:
        at = pieces.at(piece) + place
        return (at, run) if length == channels else (at % channels, at // channels)

    top, bottom = (resized[*position(place, piece, run), hl.clamp(y + side, 0, height - 1), n] for side in (0, 1))
    ends[place, piece, run, y, n] = (top, bottom - top)

    wide, rows = hl.Int(32 if output.shape[1] * step < 2**30 else 64), open_output(output)[2]
    first, last = (hl.i32((hl.cast(wide, row) * step + start) / unit) for row in (rows.begin, rows.end - 1))
    most = ceil_div(unit, step) if step else output.shape[1]
    runs = channels * output.shape[2] // length
    nest, (lane, offset, vector, column, gap, image) = loops(
        pieces.width, most, pieces.count, runs, last - first + 1, images
    )
    begin, end = (
        hl.i32((hl.cast(wide, first + gap + side) * unit - start + step - 1) / step) if step else hl.i32(most * side)
        for side in (0, 1)
    )
    row = hl.max(begin, rows.begin) + offset
    nest.where(row < hl.min(end, rows.end))
    row = hl.unsafe_promise_clamped(row, rows.begin, rows.end - 1)
    above, change = (ends[lane, vector, column, first + gap, image][side] for side in (0, 1))
    channel, across = position(lane, vector, column)
    value = above + change * row_weights[row]
    output[channel, across, row, image] = _stored(output, value, channel, in_range=in_range, bounded=bounded)

    # The schedule.
    last_update(output.func).vectorize(lane)
    ends.compute_at(output.func, vector).store_in(REGISTERS).bound(place, 0, pieces.width).vectorize(place)
    resized.compute_at(output.func, gap).bound(c, 0, channels).bound(x, 0, extents[1])
    if step < 2 * unit:
        resized.store_at(output.func, image).fold_storage(y, 2)
    else:
        resized.hoist_storage_root().bound_storage(y, 2)
    if channels > 1:
        within = vectorize(resized, [c], extents, cpu.lanes, vectors)
        if channels <= _UNROLLED_CHANNELS:
            resized.unroll(within)
    else:
        vectorize(resized, [x], extents[1:], cpu.lanes, 1)
    if source.quantized and output.shape[2] > width:
        decoded.compute_at(resized, y).hoist_storage_root().bound(c, 0, channels).bound(x, 0, width)
        if source.channels > 1:
            vectorize(decoded, [c, x], (channels, width), cpu.lanes, vectors)
        else:
            vectorize(decoded.fuse(c, x, place), [place], [channels * width], cpu.lanes, vectors)


def _stored(output: Output, value: hl.Expr, channel: Index, *, in_range: bool, bounded: bool) -> hl.Expr:
    if not (in_range and output.quantized):
        return store(output, value, channel, bounded=bounded)
    # A blend of stored values cannot saturate, so its low bits are all that is needed.
    levels = hl.reinterpret(hl.UInt(32), value * output.scale(channel) + f32(ROUNDER))
    unsigned = hl.UInt(output.type.bits())
    return hl.cast(output.type, hl.cast(unsigned, levels) + hl.cast(unsigned, output.zero_point(channel)))
