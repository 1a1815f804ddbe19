"""Kernels that bring one row of a camera's frame to a model's input. runtime/resample.c calls them, row by row.

Sizes are given at run time, so models share these kernels. Each handles whole blocks of pixels. A "line" holds a row of
the frame with one word for each pixel, and "planes" hold a row of the input with one run of bytes for each channel.

The arithmetic is that of Pillow for its filters, and that of OpenCV for YUV and for its bilinear resize.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import halide as hl

from edgesdk.kernels.ports import Index, Input, Output
from edgesdk.targets.cpus import Cpu

BLOCK = 16
# The extent that buffers are declared with.
UNBOUNDED = 2**27
# As in runtime/resample.c.
_GREY, _THREE_BYTES, _FOUR_BYTES, _SEMIPLANAR, _PLANAR, _INTERLEAVED = range(6)
_FILTER_BITS, _MATRIX_BITS = 22, 20
_LUMA = (19595, 38470, 7471)
# The bytes that `pick` writes for a block: two luma values and two chroma pairs for each pixel, from each of two rows.
_PICKED = BLOCK * 12
# The values that `widen` writes for a block: two rows of each of up to four channels.
_WIDE = BLOCK * 8
# The bilinear kernels' values are expressions of a pixel's block, and of its place in that block.
_BLOCK, _LANE = hl.Var("block"), hl.Var("lane")
_X = _BLOCK * BLOCK + _LANE
_Values = Sequence[hl.Expr]


def unpack(cpu: Cpu, *ports: Any, channels: int) -> None:
    """A row of any format as a line of RGBA, or of grey."""
    blocks, packing, swapped = map(_number, ports[:3])
    first, second, third, matrix, line = ports[3:]
    _undefined(line)

    def ordered(one: hl.Expr, other: hl.Expr) -> tuple[hl.Expr, hl.Expr]:
        return hl.select(swapped != 0, other, one), hl.select(swapped != 0, one, other)

    def word(colour: Sequence[hl.Expr], alpha: hl.Expr | None = None) -> hl.Expr:
        parts = [_luma(colour)] if channels == 1 else [*colour, hl.u8(255) if alpha is None else alpha][:channels]
        return sum((hl.u32(part) << 8 * n for n, part in enumerate(parts)), hl.u32(0))

    for kind, step in ((_GREY, 1), (_THREE_BYTES, 3), (_FOUR_BYTES, 4)):
        r = hl.RDom([(0, BLOCK), (0, hl.select(packing == kind, blocks, 0))])
        x = r.y * BLOCK + r.x
        parts = [first[step * x + n % step] for n in range(4)]
        red, blue = ordered(parts[0], parts[2])
        line[x] = word([red, parts[1], blue], parts[3] if step == 4 else None)
        _last_update(line).vectorize(r.x)

    for kind in (_SEMIPLANAR, _PLANAR, _INTERLEAVED):
        r = hl.RDom([(0, 2), (0, BLOCK // 2), (0, hl.select(packing == kind, blocks, 0))])
        pair = r.z * (BLOCK // 2) + r.y
        if kind == _INTERLEAVED:
            (left, u), (right, v) = (ordered(first[4 * pair + n], first[4 * pair + n + 1]) for n in (0, 2))
        else:
            left, right = first[2 * pair], first[2 * pair + 1]
            u, v = (second[pair], third[pair]) if kind == _PLANAR else ordered(second[2 * pair], second[2 * pair + 1])
        y = hl.max(hl.i32(hl.select(r.x == 0, left, right)) - matrix[0], 0) * matrix[1] + (1 << _MATRIX_BITS - 1)
        u, v = hl.i32(u) - 128, hl.i32(v) - 128
        sums = [y + v * matrix[2], y + (u * matrix[3] + v * matrix[4]), y + u * matrix[5]]
        line[2 * pair + r.x] = word([hl.clamp(total >> _MATRIX_BITS, 0, 255) for total in sums])
        _last_update(line).unroll(r.x).vectorize(r.y)


def filter_across(cpu: Cpu, *ports: Any) -> None:
    """A line at the input's width. Each of its pixels weighs `taps` pixels from its start."""
    blocks, taps = map(_number, ports[:2])
    line, starts, weights, result = ports[2:]
    _undefined(result)
    total, byte, x, tap = hl.Func("total"), hl.Var("byte"), hl.Var("x"), hl.RDom([(0, taps)])
    total[byte, x] = 1 << _FILTER_BITS - 1
    total[byte, x] += hl.i32(line[4 * (_index(starts[x]) + tap.x) + byte]) * weights[x * taps + tap.x]
    r = hl.RDom([(0, 16), (0, blocks * (BLOCK // 4))])
    result[16 * r.y + r.x] = _rounded_byte(total[r.x % 4, 4 * r.y + r.x / 4])

    _last_update(result).vectorize(r.x)
    total.compute_at(result.func, r.y).bound_extent(byte, 4).bound_extent(x, 4).vectorize(byte).unroll(x)
    total.update().reorder(byte, x, tap.x).vectorize(byte).unroll(x)


def filter_down(cpu: Cpu, *ports: Any, channels: int) -> None:
    """Planes from `taps` lines of a ring of `rows`, starting at line `first`."""
    blocks, pitch, taps, first, rows = map(_number, ports[:5])
    ring, weights, planes = ports[5:]
    _undefined(planes)
    total, x, channel, tap = hl.Func("total"), hl.Var("x"), hl.Var("channel"), hl.RDom([(0, taps)])
    row = first + tap.x - hl.select(first + tap.x < rows, 0, rows)
    total[x, channel] = 1 << _FILTER_BITS - 1
    total[x, channel] += _byte(ring[_index(row * blocks * BLOCK) + x], channel) * weights[tap.x]
    r = hl.RDom([(0, BLOCK), (0, channels), (0, blocks)])
    planes[r.y * pitch + r.z * BLOCK + r.x] = _rounded_byte(total[r.z * BLOCK + r.x, r.y])

    _last_update(planes).vectorize(r.x).unroll(r.y)
    total.compute_at(planes.func, r.z).vectorize(x, BLOCK).unroll(channel)
    total.update().reorder(x, channel, tap.x).vectorize(x, BLOCK).unroll(channel)


def accumulate(cpu: Cpu, *ports: Any) -> None:
    """Adds a weighted line to the sums, for filtering down before across. The last line turns them into a `result`."""
    blocks, weight, is_first, is_last = map(_number, ports[:4])
    line, earlier, sums, result = ports[4:]
    for output, wanted in ((sums, is_last == 0), (result, is_last != 0)):
        _undefined(output)
        r = hl.RDom([(0, 16), (0, hl.select(wanted, blocks * (BLOCK // 4), 0))])
        at = 16 * r.y + r.x
        total = hl.select(is_first != 0, 1 << _FILTER_BITS - 1, earlier[at]) + hl.i32(line[at]) * weight
        output[at] = total if output is sums else _rounded_byte(total)
        _last_update(output).vectorize(r.x)


def blend(cpu: Cpu, *ports: Any, channels: int) -> None:
    """Planes from the four pixels around each point, in two lines. Weights have 11 bits."""
    blocks, pitch, upper_weight, lower_weight = map(_number, ports[:4])
    upper, lower, starts, weights, planes = ports[4:]
    _undefined(planes)
    around = _around((upper, lower), starts)
    rows = [_blended_across(around, weights, row, channels) for row in (0, 1)]
    block = _write_blocks(planes, _blended_down(rows[0], rows[1], upper_weight, lower_weight), blocks, pitch)
    around.compute_at(planes.func, block)


def pick(cpu: Cpu, *ports: Any) -> None:
    """Copies the YUV values around each point from two rows of a frame, for `mix`. Steps are in bytes."""
    blocks, luma_step, chroma_step = map(_number, ports[:3])
    y, u, v = ports[3:5], ports[5:7], ports[7:9]
    luma_starts, chroma_starts, picked = ports[9:]
    _undefined(picked)

    def read(rows: Sequence[Input], row: Index, at: hl.Expr) -> hl.Expr:
        return hl.select(row == 0, rows[0][at], rows[1][at])

    # Neighbours that lie side by side are copied at once.
    for size, base, is_dense in ((2, 0, luma_step == 1), (4, 4 * BLOCK, chroma_step == 2)):
        for dense in (True, False):
            r = hl.RDom([(0, size), (0, 2), (0, BLOCK), (0, hl.select(is_dense if dense else ~is_dense, blocks, 0))])
            start = _index((luma_starts if size == 2 else chroma_starts)[r.w * BLOCK + r.z])
            if dense:
                value = read(y if size == 2 else u, r.y, start + r.x)
            elif size == 2:
                value = read(y, r.y, start + r.x * luma_step)
            else:
                value = hl.select(r.x % 2 == 0, *(read(rows, r.y, start + r.x / 2 * chroma_step) for rows in (u, v)))
            picked[r.w * _PICKED + base + (r.y * BLOCK + r.z) * size + r.x] = value
            stage = _last_update(picked).unroll(r.y)
            stage.vectorize(r.x).unroll(r.z) if dense else stage.unroll(r.x)


def mix(cpu: Cpu, *ports: Any, channels: int) -> None:
    """Planes from what `pick` copied. It interpolates Y, U and V, and so converts one pixel instead of four."""
    blocks, pitch, swapped, lower_weight = map(_number, ports[:4])
    picked, luma_weights, chroma_weights, matrix, planes = ports[4:]
    _undefined(planes)
    rows = [_mixed_across(picked, luma_weights, chroma_weights, row) for row in (0, 1)]
    _write_blocks(planes, _mixed_down(rows[0], rows[1], lower_weight, swapped, matrix, channels), blocks, pitch)


def widen(cpu: Cpu, *ports: Any, channels: int) -> None:
    """The first half of `blend`, or of `mix` if `is_yuv`: two rows at the input's width, for enlarging a picture."""
    blocks, is_yuv = map(_number, ports[:2])
    upper, lower, starts, weights, picked, luma_weights, chroma_weights, wide = ports[2:]
    _undefined(wide)
    around = _around((upper, lower), starts)

    def write(rows: Iterable[_Values], count: hl.Expr) -> hl.RVar:
        return _write_blocks(wide, [value for pair in zip(*rows, strict=True) for value in pair], count, BLOCK, _WIDE)

    write(
        (_mixed_across(picked, luma_weights, chroma_weights, row) for row in (0, 1)), hl.select(is_yuv != 0, blocks, 0)
    )
    block = write(
        (_blended_across(around, weights, row, channels) for row in (0, 1)), hl.select(is_yuv != 0, 0, blocks)
    )
    around.compute_at(wide.func, block)


def join(cpu: Cpu, *ports: Any, channels: int) -> None:
    """The second half: planes from two rows that `widen` made. Weights are those that `blend` or `mix` would get."""
    blocks, pitch, is_yuv, swapped, upper_weight, lower_weight = map(_number, ports[:6])
    upper, lower, matrix, planes = ports[6:]
    _undefined(planes)
    rows = [[row[_BLOCK * _WIDE + 2 * n * BLOCK + _LANE] for n in range(4)] for row in (upper, lower)]
    mixed = _mixed_down(rows[0][:3], rows[1][:3], lower_weight, swapped, matrix, channels)
    _write_blocks(planes, mixed, hl.select(is_yuv != 0, blocks, 0), pitch)
    blended = _blended_down(rows[0], rows[1], upper_weight, lower_weight)[:channels]
    _write_blocks(planes, blended, hl.select(is_yuv != 0, 0, blocks), pitch)


def store(cpu: Cpu, *ports: Any, order: tuple[int, ...], channels_first: bool, adds: bool) -> None:
    """A row of the input. `table` has each channel's 256 stored values; if it only `adds` to a byte, so does this."""
    width, pitch, plane_size = map(_number, ports[:3])
    planes, table, row = ports[3:]
    _undefined(row)

    def define(channel: Index, x: hl.Expr) -> None:
        byte = hl.mux(channel, [planes[plane * pitch + x] for plane in (*order, 0)])
        at = channel * plane_size + x if channels_first else x * len(order) + channel
        row[at] = byte + table[256 * channel] if adds else table[256 * channel + hl.i32(byte)]

    done = width / BLOCK * BLOCK if adds else hl.Expr(0)
    if adds:
        r = hl.RDom([(0, len(order)), (0, BLOCK), (0, width / BLOCK)])
        define(r.x, r.z * BLOCK + r.y)
        _last_update(row).unroll(r.x).vectorize(r.y)
    r = hl.RDom([(0, len(order)), (done, width - done)])
    define(r.x, r.y)
    _last_update(row).unroll(r.x)


def _around(lines: Sequence[Input], starts: Input) -> hl.Func:
    around, x = hl.Func("around"), hl.Var("x")
    around[x] = tuple(line[_index(starts[x]) + side] for line in lines for side in (0, 1))
    return around


def _blended_across(around: hl.Func, weights: Input, row: int, channels: int) -> list[hl.Expr]:
    """Each channel, with 7 bits of fraction."""
    left, right = (around[_X][2 * row + side] for side in (0, 1))
    totals = (_byte(left, n) * weights[2 * _X] + _byte(right, n) * weights[2 * _X + 1] for n in range(channels))
    return [hl.i16(total >> 4) for total in totals]


def _blended_down(upper: _Values, lower: _Values, upper_weight: hl.Expr, lower_weight: hl.Expr) -> list[hl.Expr]:
    def weighed(value: hl.Expr, weight: hl.Expr) -> hl.Expr:
        return hl.i16(hl.widening_mul(value, hl.i16(weight)) >> 16)

    totals = (weighed(a, upper_weight) + weighed(b, lower_weight) for a, b in zip(upper, lower, strict=True))
    return [hl.saturating_cast(hl.UInt(8), (total + hl.i16(2)) >> 2) for total in totals]


def _mixed_across(picked: Input, luma_weights: Input, chroma_weights: Input, row: int) -> list[hl.Expr]:
    """Luma and both chroma values, with 7 bits of fraction."""

    def half(pair: hl.Expr, which: int) -> hl.Expr:
        return hl.i16((pair >> 8 if which else pair & 255) << 7)

    base = _BLOCK * (_PICKED // 2)
    luma = picked[base + BLOCK * row + _LANE]
    left, right = (picked[base + BLOCK * (2 + 2 * row) + 2 * _LANE + side] for side in (0, 1))
    chroma = (_between(half(left, which), half(right, which), chroma_weights[_X]) for which in (0, 1))
    return [_between(half(luma, 0), half(luma, 1), luma_weights[_X]), *chroma]


def _mixed_down(
    upper: _Values, lower: _Values, lower_weight: hl.Expr, swapped: hl.Expr, matrix: Input, channels: int
) -> list[hl.Expr]:
    """Colours have 5 bits of fraction until they are rounded."""
    luma, *chroma = (_between(a, b, lower_weight) for a, b in zip(upper, lower, strict=True))
    factors = [(matrix[n] + 64) >> 7 for n in range(6)]
    y = _times(hl.max(luma - hl.i16(matrix[0] << 7), hl.i16(0)), factors[1])
    u, v = (hl.select(swapped != 0, chroma[1 - n], chroma[n]) - hl.i16(128 << 7) for n in (0, 1))
    sums = [y + _times(v, factors[2]), y + _times(u, factors[3]) + _times(v, factors[4]), y + _times(u, factors[5])]
    rgb = [hl.saturating_cast(hl.UInt(8), (total + hl.i16(16)) >> 5) for total in sums]
    return [_luma(rgb)] if channels == 1 else [*rgb, hl.u8(255)][:channels]


def _times(value: hl.Expr, factor: hl.Expr) -> hl.Expr:
    return hl.rounding_mul_shift_right(value, hl.i16(factor), 15)


def _between(one: hl.Expr, other: hl.Expr, weight: hl.Expr) -> hl.Expr:
    """The weight is the other's, times -2**15."""
    return one + _times(one - other, weight)


def _write_blocks(output: Output, values: _Values, blocks: hl.Expr, pitch: Index, step: int = BLOCK) -> hl.RVar:
    """Stores a vector of each value, `pitch` apart, for blocks that are `step` apart. Returns the loop over blocks."""
    vectors, r = hl.Func(), hl.RDom([(0, BLOCK), (0, len(values)), (0, blocks)])
    vectors[_LANE, _BLOCK] = (*values, values[0])  # a tuple needs two
    output[r.z * step + r.y * pitch + r.x] = hl.mux(r.y, [vectors[r.x, r.z][n] for n in range(len(values) + 1)])

    _last_update(output).vectorize(r.x).unroll(r.y)
    vectors.compute_at(output.func, r.z).vectorize(_LANE, BLOCK)
    return r.z


def _number(port: Input) -> hl.Expr:
    """Passes an input of no axes by value, so that loops can take their extents from it."""
    port.buffer = hl.Param(hl.Int(32), port.buffer.name() + "_value")
    return hl.Expr(port.buffer)


def _undefined(output: Output) -> None:
    output[hl.Var()] = hl.undef(output.type)


def _last_update(output: Output) -> Any:
    """Its stores go to different places, which Halide cannot prove of run-time strides."""
    return output.func.update(output.func.num_update_definitions() - 1).allow_race_conditions()


def _index(value: hl.Expr) -> hl.Expr:
    return hl.unsafe_promise_clamped(value, 0, UNBOUNDED // 8)


def _byte(word: hl.Expr, number: Index) -> hl.Expr:
    return hl.i32((word >> hl.u32(8 * number)) & 255)


def _rounded_byte(total: hl.Expr) -> hl.Expr:
    return hl.saturating_cast(hl.UInt(8), total >> _FILTER_BITS)


def _luma(colour: Sequence[hl.Expr]) -> hl.Expr:
    return hl.u8(sum((hl.i32(part) * weight for part, weight in zip(colour, _LUMA, strict=True)), hl.Expr(2**15)) >> 16)
