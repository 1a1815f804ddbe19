"""The Halide kernel of Winograd's method: it transforms patches, multiplies them, and transforms the products back."""

import functools
import operator

import halide as hl
import numpy as np

from edgesdk.base.division import ceil_div, round_up
from edgesdk.kernels.assembly.calling import SYMBOL
from edgesdk.kernels.assembly.matrix import MatrixRoutine
from edgesdk.kernels.conv.epilogue import Epilogue
from edgesdk.kernels.conv.matrix import tile_sums
from edgesdk.kernels.conv.products import Staging, wide_multiply
from edgesdk.kernels.conv.staging import padded, scratch_func, zero_at
from edgesdk.kernels.conv.tiles import Tile
from edgesdk.kernels.conv.winograd_methods import METHODS, Method
from edgesdk.kernels.nests import REGISTERS, SCRATCH, last_update, loops, open_output, sort_ports, vector_loop
from edgesdk.kernels.ports import Index, Input, Output
from edgesdk.targets.cpus import Cpu


def winograd(
    cpu: Cpu,
    *ports: Input | Output,
    size: int,
    tile: Tile,
    band: int,
    epilogue: Epilogue,
    routine: MatrixRoutine | None,
    above_left: tuple[int, int],
    expands: bool,
) -> str | None:
    """Transforms `band` tiles of patches, then for each block of channels multiplies and transforms back."""
    (source, padding, weights, bias, *tables), result = sort_ports(ports)
    method, multiply = METHODS[size], wide_multiply(cpu)
    channels, _, rows, _ = open_output(result)
    (images, height, width, outputs), inputs, span = result.shape, source.shape[3], method.span
    patches_a_row, at_once = ceil_div(width, size), band * tile.pixels
    patches = rows.count(size) * patches_a_row
    c, i, j, p, x, a, b, s, n = map(hl.Var, ("c", "i", "j", "patch", "x", "across", "which", "strip", "image"))

    def corner(patch: Index, strip: Index) -> tuple[hl.Expr, hl.Expr]:
        number = hl.max(strip * at_once + patch, 0)
        column, row = number % patches_a_row, number // patches_a_row
        return hl.min(column * size, width - size), rows.start(row * size, size)

    def clamped(axis: int, corner: hl.Expr, offset: Index) -> tuple[hl.Expr, hl.Expr]:
        """An index of the input, and whether it was inside. Only a patch's rim can be padding."""
        extent, at = source.shape[1 + axis], corner + offset - above_left[axis]
        last = result.shape[1 + axis] - size - above_left[axis]
        is_core = (hl.i32(offset) >= above_left[axis]) & (hl.i32(offset) < extent - last)
        inside = hl.clamp(at, 0, extent - 1)
        return hl.unsafe_promise_clamped(hl.select(is_core, at, inside), 0, extent - 1), is_core | (at == inside)

    def pixel(column: int) -> hl.Expr:
        left, top = corner(p, s)
        (x, has_column), (y, has_row) = clamped(1, left, column), clamped(0, top, j)
        return hl.i16(padded(source[c, x, y, n], zero_at(padding, c), has_column & has_row))

    half_in = hl.Func("half_in")
    half_in[c, i, j, p, s, n] = hl.mux(i, method.into([pixel(column) for column in range(span)]))
    length = routine.reading.extent if routine else round_up(inputs, multiply.group)
    staged = scratch_func(multiply.staging, [length, at_once, span * span], [s, n])
    copies, repeats = vector_loop(inputs, 2 * cpu.lanes), length > round_up(inputs, 4)
    count = length // copies.width if repeats else copies.count
    copy, (lane, row, column, vector, patch) = loops(copies.width, span, span, count, at_once)
    copy.where(s * at_once + patch < patches)
    k = copies.at(vector) + lane
    whole = method.into([hl.i16(half_in[k, column, line, patch, s, n]) for line in range(span)])
    staged[vector * copies.width + lane if repeats else k, patch, row * span + column, s, n] = hl.mux(row, whole)

    products = hl.Func("products")
    if routine and expands:
        headers, *tables = tables
        expanded, m = _expanded_weights(method, routine, weights, headers), hl.Var("matrix")
        products.define_extern(SYMBOL, [staged, expanded], hl.UInt(32), [c, p, i, j, s, n, m])
        line = [products[c, p, place, j, s, n, b * span + j] for place in range(span)]
    elif routine:
        products.define_extern(SYMBOL, [staged, weights.buffer], hl.UInt(32), [c, p, i, s, n])
        line = [products[b * tile.channels + c, p, j * span + place, s, n] for place in range(span)]
    else:

        def read(k: Index, _: Index, x: Index) -> hl.Expr:
            return staged[k, a * tile.pixels + x, i, s, n]

        sums = tile_sums(cpu, multiply, tile, read, weights, lambda *_: hl.i32(0), [a, i, s, n])
        products[c, x, a, i, b, s, n] = hl.u32(sums[c, x, b * span * span + i, a, i, s, n])
        line = [products[c, p % tile.pixels, p // tile.pixels, j * span + place, b, s, n] for place in range(span)]

    half_out = hl.Func("half_out")
    half_out[c, i, j, p, b, s, n] = hl.mux(i, method.back(list(map(hl.u32, line))))
    stores = vector_loop(
        min(tile.channels, outputs), max(cpu.lanes, 8) if size > 2 or cpu.lanes == 16 else 2 * cpu.lanes
    )
    blocks, strips = channels.count(tile.channels), (patches + at_once - 1) // at_once
    nest, (out_lane, out_row, out_column, out_vector, out_patch, each_block, strip, image) = loops(
        stores.width, size, size, stores.count, at_once, blocks, strips, images
    )
    block = channels.begin // tile.channels + each_block
    nest.where(strip * at_once + out_patch < patches)
    k = stores.at(out_vector) + out_lane
    halves = [hl.u32(half_out[k, out_column, line, out_patch, block, strip, image]) for line in range(span)]
    inverse = hl.u32(hl.i32(int(np.uint32(pow(method.odd, -1, 2**32)).view(np.int32))))
    total = (hl.i32(hl.mux(out_row, method.back(halves)) * inverse) >> method.shift) + bias[block * tile.channels + k]
    left, top = corner(out_patch, strip)
    channel, at = tile.first_channel(block, outputs) + k, (image * height + top + out_row) * width + left + out_column
    value = epilogue.finish(total, tables, result, block * tile.channels + k, channel, at)
    result[channel, left + out_column, top + out_row, image] = value

    # The schedule.
    last_update(result.func).vectorize(out_lane).unroll(out_row).unroll(out_column)
    last_update(staged).vectorize(lane).unroll(row).unroll(column)
    staged.compute_at(result.func, strip)
    half_in.store_in(REGISTERS).compute_at(staged, vector).bound_extent(c, copies.width)
    half_in.vectorize(c).unroll(i).unroll(j)
    products.store_in(SCRATCH).hoist_storage_root()
    if routine and expands:
        half_out.store_in(SCRATCH).hoist_storage_root().compute_at(result.func, each_block).bound(p, 0, at_once)
        half_out.bound(c, 0, tile.channels).reorder(c, i, p, j).vectorize(c).unroll(i)
        products.compute_at(half_out, j).bound(i, 0, span).bound_storage(j, 1).bound_storage(m, 1)
        expanded.compute_at(half_out, j)
        for outer in (b, s, n):
            half_out.bound_storage(outer, 1)
    else:
        half_out.store_in(REGISTERS).compute_at(result.func, out_vector).bound_extent(c, stores.width)
        half_out.vectorize(c).unroll(i).unroll(j)
        products.compute_at(result.func, each_block).bound(i, 0, span * span)
    if routine:
        products.bound_extent(c, tile.channels).bound(p, 0, at_once).bound_storage(s, 1).bound_storage(n, 1)
        return routine.assembly(cpu.pipeline)
    products.bound(c, 0, tile.channels).bound(x, 0, tile.pixels).bound(a, 0, band).vectorize(c).unroll(x)
    sums.compute_at(products, a)
    return None


def _expanded_weights(method: Method, routine: MatrixRoutine, taps: Input, headers: Input) -> hl.Func:
    """The routine's weights for one row of a patch: [entry, place in the row, 0, block * span + row]."""
    span, header, width = method.span, headers.shape[-1], taps.shape[-1]
    expanded = scratch_func(Staging("int16"), [routine.matrix_bytes // 2, span, 1], [m := hl.Var("matrix")])
    _, (entry, place) = loops(header, span)
    expanded[entry, place, 0, m] = headers[entry, place, m]
    last_update(expanded).vectorize(entry)

    _, (lane, place, vector) = loops(width, span, taps.shape[1])
    factors = [hl.mux(m % span, [hl.i8(int(factor)) for factor in column]) for column in method.matrix.T]
    down = hl.Func("down")
    at, column, which = hl.Var("at"), hl.Var("column"), hl.Var("which")
    terms = (hl.widening_mul(taps[at, 3 * row + column, which, m // span], factors[row]) for row in range(3))
    down[at, column, which, m] = functools.reduce(operator.add, terms)
    along = method.expand([hl.i16(down[lane, column, vector, m]) for column in range(3)])
    expanded[header + vector * width + lane, place, 0, m] = hl.mux(place, along)
    last_update(expanded).vectorize(lane).unroll(place)
    down.compute_at(expanded, vector).store_in(REGISTERS).bound(at, 0, width).vectorize(at).unroll(column)
    return expanded
