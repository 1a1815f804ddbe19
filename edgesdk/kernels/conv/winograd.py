"""3x3 convolutions by Winograd's method."""

from collections.abc import Iterator
from dataclasses import dataclass

import halide as hl
import numpy as np

from edgesdk.base.division import ceil_div, round_up
from edgesdk.graph import Node
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.graph.tensor import Array
from edgesdk.kernels.assembly.calling import SYMBOL, Link
from edgesdk.kernels.assembly.matrix import MatrixRoutine, MatrixTile, Reading, tile_fits
from edgesdk.kernels.assembly.products import InnerProduct, Wide
from edgesdk.kernels.assembly.rounding import Rounding
from edgesdk.kernels.conv.epilogue import Epilogue, epilogue_of
from edgesdk.kernels.conv.layer import ConvLayer
from edgesdk.kernels.conv.matrix import BEST_FEW, best_tiles, reuse_cycles, step_cycles, tile_sums
from edgesdk.kernels.conv.packing import pack
from edgesdk.kernels.conv.products import Staging, starting_sums, wide_multiply
from edgesdk.kernels.conv.staging import padded, padding_table, scratch_func, zero_at
from edgesdk.kernels.conv.sums import sums_of
from edgesdk.kernels.conv.tile_prices import possible_tiles, tile_cycles
from edgesdk.kernels.conv.tiles import Tile
from edgesdk.kernels.conv.winograd_methods import METHODS, Method, transformed_weights
from edgesdk.kernels.cost import compiled_cycles, miss_cycles, routine_cycles
from edgesdk.kernels.launch import Context, Launch, Rows, Split, View
from edgesdk.kernels.nests import REGISTERS, SCRATCH, last_update, loops, open_output, sort_ports, vector_loop
from edgesdk.kernels.ports import Index, Input, Output
from edgesdk.kernels.schedule import Schedule
from edgesdk.targets.cpus import Cpu

# Transformed weights take 3.6 or 8 times the room of plain ones.
_MOST_WEIGHT_BYTES = 5 << 19
_WANTED_SCRATCH_BYTES, _MOST_SCRATCH_BYTES, _SCRATCH_MARGIN = 128 << 10, 320 << 10, 256
_STAGING = Staging("int16")
# The staged inputs in a vector of a generated tile.
_VECTOR = 8


@dataclass(frozen=True, kw_only=True)
class Winograd(Schedule):
    size: int
    tile: Tile | MatrixTile
    # How many tiles of patches are transformed at once.
    band: int

    def emit(self, node: Node, context: Context) -> list[Launch]:
        assert isinstance(node.op, Conv)
        image, output, sums, method = node.inputs[0], node.output, sums_of(node, node.op), METHODS[self.size]
        tile, multiply, routine = Tile(self.tile.pixels, self.tile.channels), wide_multiply(context.cpu), None
        channels, transformed = tile.lane_channels(output.shape[3]), transformed_weights(method, sums)
        if isinstance(self.tile, MatrixTile):
            if image.shape[3] % (grain := self.tile.product.grain):
                transformed = _repeating_inputs(transformed, round_up(image.shape[3], grain))
            routine = _routine(self.tile, method, transformed.shape[2], self.band)
            starts = np.zeros(len(transformed), np.int32)
            routine, weights = routine.pack(transformed[:, :, None], starts, channels.reshape(-1, tile.channels), None)
        else:
            weights = pack(transformed, tile, multiply, 16)
            weights = weights.reshape(-1, 1, *weights.shape[2:])
        epilogue, tables = epilogue_of(node, node.op, sums, channels)
        bias = starting_sums(sums, _STAGING, image.dtype)[channels]
        padding = padding_table(sums.zero_points, image.dtype, image.shape[3])
        options = {"size": self.size, "tile": tile, "band": self.band, "epilogue": epilogue, "routine": routine}
        launch = Launch(
            winograd,
            [View(image, image.shape, raw=True), padding, weights, bias, *tables],
            [View(output, output.shape, raw=True)],
            options | {"above_left": node.op.window.padding},
            rows=Rows(1),
            split=self.split,
        )
        return [launch]


def _repeating_inputs(weights: Array, length: int) -> Array:
    """For a longer row of inputs, whose last vectors overlap. Only the first copy of an input has a weight."""
    places = np.minimum(np.arange(0, length, _VECTOR), weights.shape[2] - _VECTOR)[:, None] + np.arange(_VECTOR)
    result = np.zeros((*weights.shape[:2], length), weights.dtype)
    result[..., np.unique(places, return_index=True)[1]] = weights
    return result


def _methods(layer: ConvLayer, rows: int) -> Iterator[Method]:
    """Those that apply to the layer, and are exact for its weights."""
    window, weights = layer.window, layer.weights
    if weights and layer.input_size == 1 and layer.groups == 1 and window == Window((3, 3), padding=window.padding):
        for method in METHODS.values():
            largest_sum = (128 if layer.stored == "int8" else 255) * weights.heaviest
            is_exact = largest_sum << method.shift < 2**31 and method.growth * max(-weights.low, weights.high) < 2**15
            is_small = 2 * method.span**2 * layer.inputs * layer.outputs <= _MOST_WEIGHT_BYTES
            if is_exact and is_small and min(rows, layer.output[2]) >= method.size:
                yield method


def _tiles(cpu: Cpu, layer: ConvLayer, patches: int) -> Iterator[tuple[Tile | MatrixTile, float]]:
    """Each with its cycles for one place in a patch."""
    if not cpu.generated:
        multiply, steps = wide_multiply(cpu), ceil_div(layer.inputs, wide_multiply(cpu).group)
        small = (Tile(pixels, 2 * cpu.lanes) for pixels in (4, 3, 2) if pixels <= patches and cpu.lanes < layer.outputs)
        for tile in dict.fromkeys([best_tiles(cpu, multiply, patches, layer.outputs)[0], *small]):
            stores = compiled_cycles(cpu, store=tile.pixels * tile.channels / cpu.lanes)
            yield tile, steps * step_cycles(cpu, multiply, tile) + stores
        return
    assert layer.weights
    # An input and a weight must add up within int16, and the larger patch multiplies inputs by up to 100.
    has_room = layer.stored == "int8" and layer.weights.are_bytes and layer.inputs >= _VECTOR and layer.inputs % 4 == 0
    for product in (Wide(4, is_biased=False), *[InnerProduct(16)] * (has_room and "inner product" in cpu.generated)):
        for each in possible_tiles(product, 1, Rounding()):
            if each.pixels <= patches and each.channels <= max(layer.outputs, 8) and tile_fits(each, cpu.pipeline):
                yield each, tile_cycles(cpu, each, layer.inputs)


def _routine(tile: MatrixTile, method: Method, inputs: int, band: int) -> MatrixRoutine:
    length, patches = round_up(inputs, 4), band * tile.pixels
    reading = Reading(inputs, (), length, length * patches, 0, length, tuple(map(Link, range(1, 5))))
    return MatrixRoutine(tile, reading, (tile.channels, tile.channels * patches), 5, method.span**2)


def candidates(layer: ConvLayer, context: Context) -> Iterator[Winograd]:
    rows = layer.rows_a_call(context)
    for method in _methods(layer, rows):
        patches = ceil_div(rows, method.size) * ceil_div(layer.output[2], method.size)
        tiles = _tiles(context.cpu, layer, patches)
        found = [_best_band(layer, context, method, patches, tile, cycles) for tile, cycles in tiles]
        found.sort(key=lambda schedule: (schedule.scratch_bytes > context.scratch_budget, schedule.cycles))
        yield from found[:BEST_FEW]


def _best_band(
    layer: ConvLayer, context: Context, method: Method, patches: int, tile: Tile | MatrixTile, tile_cycles: float
) -> Winograd:
    cpu, outputs, places = context.cpu, layer.outputs, method.span**2
    inputs = round_up(layer.inputs, tile.product.grain) if isinstance(tile, MatrixTile) else layer.inputs
    calls, count = layer.output[0] * layer.output[1] / layer.rows_a_call(context), ceil_div(patches, tile.pixels)
    blocks, block_bytes = ceil_div(outputs, tile.channels), 2 * places * inputs * tile.channels
    into = compiled_cycles(cpu, simple=method.into_operations, load=places, store=places, scalar=4 * places)
    back = compiled_cycles(cpu, simple=method.back_operations, load=places, scalar=places)
    transforms = patches * (into * ceil_div(inputs, 2 * cpu.lanes) + back * ceil_div(outputs, cpu.lanes))
    staged_bytes, product_bytes = (places * tile.pixels * size for size in (2 * round_up(inputs, 4), 4 * tile.channels))

    def with_bands(bands: int) -> Winograd:
        band = ceil_div(count, bands)
        scratch_bytes = band * (staged_bytes + product_bytes)
        each = band * places * tile_cycles + routine_cycles(cpu) * bool(cpu.generated)
        each += miss_cycles(cpu, 2 * band * product_bytes, block_bytes + scratch_bytes)
        reuse = reuse_cycles(cpu, blocks, block_bytes, calls * bands, band * staged_bytes, 1)
        return Winograd(
            cycles=calls * (bands * blocks * each + transforms) + reuse + layer.overhead_cycles(cpu),
            scratch_bytes=scratch_bytes + _SCRATCH_MARGIN,
            weight_bytes=blocks * block_bytes,
            row_multiple=method.size,
            split=Split(1, method.size),
            size=method.size,
            tile=tile,
            band=band,
        )

    # x86 fetches weights ahead so well that a band is best kept within its first caches.
    wanted = _MOST_SCRATCH_BYTES if cpu.generated else min(_WANTED_SCRATCH_BYTES, places * inputs * outputs // 4)
    most = min(wanted, context.scratch_budget - _SCRATCH_MARGIN) // (staged_bytes + product_bytes)
    choices = sorted({ceil_div(count, max(most >> power, 1)) for power in range(5 if cpu.generated else 1)})
    return min(map(with_bands, choices), key=lambda schedule: schedule.cycles)


def winograd(
    cpu: Cpu,
    *ports: Input | Output,
    size: int,
    tile: Tile,
    band: int,
    epilogue: Epilogue,
    routine: MatrixRoutine | None,
    above_left: tuple[int, int],
) -> str | None:
    """Transforms `band` tiles of patches, then for each block of channels multiplies and transforms back."""
    (source, padding, weights, bias, *tables), result = sort_ports(ports)
    method, multiply = METHODS[size], wide_multiply(cpu)
    _, _, rows, _ = open_output(result)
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
    if routine:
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
    blocks, strips = ceil_div(outputs, tile.channels), (patches + at_once - 1) // at_once
    nest, (out_lane, out_row, out_column, out_vector, out_patch, block, strip, image) = loops(
        stores.width, size, size, stores.count, at_once, blocks, strips, images
    )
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
    for half, consumer, loop, lanes in (
        (half_in, staged, vector, copies.width),
        (half_out, result.func, out_vector, stores.width),
    ):
        half.store_in(REGISTERS).compute_at(consumer, loop).bound_extent(c, lanes).vectorize(c).unroll(i).unroll(j)
    products.compute_at(result.func, block).store_in(SCRATCH).hoist_storage_root().bound(i, 0, span * span)
    if routine:
        products.bound_extent(c, tile.channels).bound(p, 0, at_once).bound_storage(s, 1).bound_storage(n, 1)
        return routine.assembly(cpu.pipeline)
    products.bound(c, 0, tile.channels).bound(x, 0, tile.pixels).bound(a, 0, band).vectorize(c).unroll(x)
    sums.compute_at(products, a)
    return None
