"""3x3 convolutions by Winograd's method."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from edgesdk.base.division import ceil_div, round_up
from edgesdk.graph import Node
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.graph.tensor import Array
from edgesdk.kernels.assembly.calling import Link
from edgesdk.kernels.assembly.matrix import MatrixRoutine, MatrixTile, Reading, tile_fits
from edgesdk.kernels.assembly.products import InnerProduct, Wide
from edgesdk.kernels.assembly.rounding import Rounding
from edgesdk.kernels.conv.epilogue import epilogue_of
from edgesdk.kernels.conv.layer import ConvLayer
from edgesdk.kernels.conv.matrix import BEST_FEW, best_tiles, reuse_cycles, step_cycles
from edgesdk.kernels.conv.packing import pack
from edgesdk.kernels.conv.products import Staging, starting_sums, wide_multiply
from edgesdk.kernels.conv.staging import padding_table
from edgesdk.kernels.conv.sums import sums_of
from edgesdk.kernels.conv.tile_prices import possible_tiles, tile_cycles
from edgesdk.kernels.conv.tiles import Tile
from edgesdk.kernels.conv.winograd_kernel import winograd
from edgesdk.kernels.conv.winograd_methods import METHODS, Method, transformed_weights
from edgesdk.kernels.cost import compiled_cycles, miss_cycles, routine_cycles
from edgesdk.kernels.launch import Context, Launch, Rows, Split, View
from edgesdk.kernels.schedule import Schedule
from edgesdk.targets.cpus import Cpu

# Transformed weights take 3.6 or 8 times the room of plain ones.
_MOST_WEIGHT_BYTES = 5 << 19
_WANTED_SCRATCH_BYTES, _MOST_SCRATCH_BYTES, _SCRATCH_MARGIN = 128 << 10, 320 << 10, 256
_STAGING = Staging("int16")
# The staged inputs in a vector of a generated tile.
_VECTOR = 8
_EXPANDED_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True)
class Winograd(Schedule):
    size: int
    tile: Tile | MatrixTile
    # How many tiles of patches are transformed at once.
    band: int
    # Whether weights are stored as they are, and transformed for each band. That is no slower than fetching them.
    expands: bool = False

    def emit(self, node: Node, context: Context) -> list[Launch]:
        assert isinstance(node.op, Conv)
        image, output, sums, method = node.inputs[0], node.output, sums_of(node, node.op), METHODS[self.size]
        tile, routine = Tile(self.tile.pixels, self.tile.channels), None
        channels, taps = tile.lane_channels(output.shape[3]), sums.weights.reshape(output.shape[3], 9, -1)
        if isinstance(self.tile, MatrixTile):
            routine, (weights, *headers) = self._packed(self.tile, taps, channels.reshape(-1, tile.channels))
        else:
            weights, headers = pack(transformed_weights(method, taps), tile, wide_multiply(context.cpu), 16), []
            weights = weights.reshape(-1, 1, *weights.shape[2:])
        epilogue, tables = epilogue_of(node, node.op, sums, channels)
        bias = starting_sums(sums, _STAGING, image.dtype)[channels]
        padding = padding_table(sums.zero_points, image.dtype, image.shape[3])
        options = {"size": self.size, "tile": tile, "band": self.band, "epilogue": epilogue, "routine": routine}
        launch = Launch(
            winograd,
            [View(image, image.shape, raw=True), padding, weights, bias, *headers, *tables],
            [View(output, output.shape, raw=True)],
            options | {"above_left": node.op.window.padding, "expands": self.expands},
            rows=Rows(1),
            split=self.split,
        )
        return [launch]

    def _packed(self, tile: MatrixTile, taps: Array, blocks: Array) -> tuple[MatrixRoutine, list[Array]]:
        """The routine and its weights; or, if it `expands`, the taps in its order and each matrix's starting sums."""
        method, inputs = METHODS[self.size], round_up(taps.shape[2], tile.product.grain)
        taps = _repeating_inputs(taps, inputs) if inputs > taps.shape[2] else taps
        span, length, patches = method.span, round_up(inputs, 4), self.band * tile.pixels
        reading = Reading(inputs, (), length, length * patches, 0, length, tuple(map(Link, range(1, 5))))
        routine = MatrixRoutine(tile, reading, (tile.channels, tile.channels * patches), 5, span**2)

        def packed(weights: Array) -> Array:
            count, starts = weights.shape[1], np.zeros(len(weights), np.int32)
            _, content = replace(routine, matrices=count).pack(weights[:, :, None], starts, blocks, None)
            return content.view(np.int16).reshape(len(blocks), count, -1)

        whole, header = packed(transformed_weights(method, taps)), tile.steps_offset // 2
        if not self.expands:
            return routine, [whole.ravel()]
        width = math.gcd(inputs * tile.channels, _EXPANDED_AT_ONCE)
        stored = packed(taps)[..., header:].astype(np.int8).reshape(len(blocks), 9, -1, width).swapaxes(1, 2)
        # Its axes are the channel, the patch, the place in a row, the row, the band, the image and the matrix.
        reading = replace(reading, links=(Link(1), Link(3, span, span, 2 * reading.row_stride), Link(4), Link(5)))
        routine = replace(routine, reading=reading, rank=7, matrices=span, stack_stride=span * routine.matrix_bytes)
        return routine, [stored, whole[..., :header].reshape(-1, span, header)]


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
            if is_exact and min(rows, layer.output[2]) >= method.size:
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
            if each.pixels <= patches and each.channels <= max(layer.outputs, 8):
                yield each, tile_cycles(cpu, each, layer.inputs)


def candidates(layer: ConvLayer, context: Context) -> Iterator[Winograd]:
    rows, pipeline = layer.rows_a_call(context), context.cpu.pipeline
    for method in _methods(layer, rows):
        patches = ceil_div(rows, method.size) * ceil_div(layer.output[2], method.size)
        assert layer.weights
        is_small = 2 * method.span**2 * layer.inputs * layer.outputs <= _MOST_WEIGHT_BYTES
        tiles = list(_tiles(context.cpu, layer, patches))
        for expands in [False] * is_small + [True] * bool(context.cpu.generated and layer.weights.are_bytes):
            found = [_best_band(layer, context, method, patches, *each, expands) for each in tiles]
            found.sort(key=lambda schedule: (schedule.scratch_bytes > context.scratch_budget, schedule.cycles))
            fitting = (each for each in found if isinstance(each.tile, Tile) or tile_fits(each.tile, pipeline))
            yield from islice(fitting, BEST_FEW)


def _best_band(
    layer: ConvLayer,
    context: Context,
    method: Method,
    patches: int,
    tile: Tile | MatrixTile,
    tile_cycles: float,
    expands: bool,
) -> Winograd:
    cpu, outputs, places = context.cpu, layer.outputs, method.span**2
    inputs = round_up(layer.inputs, tile.product.grain) if isinstance(tile, MatrixTile) else layer.inputs
    calls, count = layer.output[0] * layer.output[1] / layer.rows_a_call(context), ceil_div(patches, tile.pixels)
    blocks, block_bytes = ceil_div(outputs, tile.channels), 2 * places * inputs * tile.channels
    into = compiled_cycles(cpu, simple=method.into_operations, load=places, store=places, scalar=4 * places)
    back = compiled_cycles(cpu, simple=method.back_operations, load=places, scalar=places)
    transforms = patches * (into * ceil_div(inputs, 2 * cpu.lanes) + back * ceil_div(outputs, cpu.lanes))
    staged_bytes, product_bytes = (places * tile.pixels * size for size in (2 * round_up(inputs, 4), 4 * tile.channels))

    row_bytes, stored_bytes, expanding = 0, block_bytes, 0.0
    if expands:  # A block's weights are made a row of places at a time, and half of the way back is kept in scratch.
        row_bytes, pairs = (block_bytes // places + 4 * tile.channels) * method.span, inputs * tile.channels
        stored_bytes, product_bytes = (
            9 * pairs + 4 * places * tile.channels,
            product_bytes * (method.size + 1) // method.span,
        )
        each_row = {"multiply": 9 + method.span / 2, "simple": 2 * method.span, "load": 4.5, "store": method.span}
        expanding = method.span * (pairs / _VECTOR * compiled_cycles(cpu, **each_row) + routine_cycles(cpu))

    def with_bands(bands: int) -> Winograd:
        band = ceil_div(count, bands)
        scratch_bytes = band * (staged_bytes + product_bytes) + row_bytes
        each = band * places * tile_cycles + (expanding or routine_cycles(cpu) * bool(cpu.generated))
        each += miss_cycles(cpu, 2 * band * product_bytes, stored_bytes + scratch_bytes)
        if expands:
            touched = stored_bytes + row_bytes + band * (staged_bytes + product_bytes) // method.span
            each += miss_cycles(cpu, method.span * (stored_bytes + 2 * row_bytes), touched)
        reuse = reuse_cycles(cpu, blocks, stored_bytes, calls * bands, band * staged_bytes, 1)
        return Winograd(
            cycles=calls * (bands * blocks * each + transforms) + reuse + layer.overhead_cycles(cpu),
            scratch_bytes=scratch_bytes + _SCRATCH_MARGIN,
            weight_bytes=blocks * stored_bytes,
            row_multiple=method.size,
            split=Split(3, tile.channels) if expands and blocks >= 4 else Split(1, method.size),
            size=method.size,
            tile=tile,
            band=band,
            expands=expands,
        )

    # x86 fetches weights ahead so well that a band is best kept within its first caches.
    wanted = _MOST_SCRATCH_BYTES if cpu.generated else min(_WANTED_SCRATCH_BYTES, places * inputs * outputs // 4)
    most = (min(wanted, context.scratch_budget - _SCRATCH_MARGIN) - row_bytes) // (staged_bytes + product_bytes)
    choices = sorted({ceil_div(count, max(most >> power, 1)) for power in range(5 if cpu.generated else 1)})
    return min(map(with_bands, choices), key=lambda schedule: schedule.cycles)
