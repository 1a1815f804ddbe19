"""Dense convolutions whose tiles are generated assembly."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from edgesdk.base.division import ceil_div, round_up
from edgesdk.graph import Node
from edgesdk.kernels import cost
from edgesdk.kernels.assembly.calling import Link
from edgesdk.kernels.assembly.matrix import MatrixRoutine, MatrixTile, Reading
from edgesdk.kernels.assembly.products import Product
from edgesdk.kernels.assembly.rounding import Rounding
from edgesdk.kernels.conv.layer import ConvLayer
from edgesdk.kernels.conv.matrix import choose_split, reuse_cycles
from edgesdk.kernels.conv.packing import fewest_bits
from edgesdk.kernels.conv.products import Staging, starting_sums
from edgesdk.kernels.conv.staging import padding_table
from edgesdk.kernels.conv.tile_prices import best_fitting, lookup_cycles, possible_tiles, tile_cycles, usable_products
from edgesdk.kernels.conv.tiled import (
    StagedRows,
    each_image,
    finishing,
    finishing_cycles,
    kept_size,
    launches,
)
from edgesdk.kernels.conv.tiles import Tile
from edgesdk.kernels.launch import Context, Launch, Rows, Split, View
from edgesdk.kernels.schedule import Schedule
from edgesdk.targets.cpus import Cpu

# A step may load this many bytes beyond the inputs that it uses.
_SLACK = 16
_SCRATCH_MARGIN = 256


@dataclass(frozen=True, kw_only=True)
class Generated(Schedule):
    tile: MatrixTile
    # How many pixels of a pointwise layer, or rows of another, each call of the routine computes.
    band: int
    reading: Reading = field(repr=False)
    staged: StagedRows | None = field(repr=False)

    def emit(self, node: Node, context: Context) -> list[Launch]:
        image, output, tile, is_flat = node.inputs[0], node.output, self.tile, not self.reading.runs
        inputs, outputs = image.shape[-1], output.shape[-1]
        sums, requantization, epilogue, tables, entries = finishing(node, tile.rounding, context.cpu)
        # Sums in scratch have at least a whole block.
        stride = max(outputs, tile.channels)
        row = 0 if is_flat else output.shape[2]
        strides, rank = (stride, stride * row), 2 if is_flat else 3
        routine = MatrixRoutine(tile, self.reading, strides, rank, residual_strides=(outputs, outputs * row))
        routine, weights = routine.pack(
            sums.weights.reshape(outputs, 1, -1, self.reading.length),
            starting_sums(sums, self.staged.staging if self.staged else Staging("int8"), image.dtype),
            Tile(1, tile.channels).lane_channels(outputs).reshape(-1, tile.channels),
            requantization,
        )
        padding = padding_table(sums.zero_points, image.dtype, self.staged.length if self.staged else inputs)
        if is_flat:
            views = [View(tensor, (image.size // inputs, tensor.shape[-1]), raw=True) for tensor in (image, output)]
            rows = Rows(0, output.shape[2] if context.stripe else 1, self.band, tile.pixels)
        else:
            views = [each_image(image, (image.shape[1], image.shape[2] * inputs)), each_image(output, output.shape[1:])]
            rows = Rows(0, 1, self.band)
        if tile.rounding.has_residual:
            tables = [replace(views[1], tensor=node.inputs[3])]
        options = {"routine": routine, "staged": self.staged, "band": self.band, "epilogue": epilogue}
        return launches(views[0], [padding, np.append(entries, weights)], tables, views[1], options, rows, self.split)


def candidates(layer: ConvLayer, context: Context) -> Iterator[Generated]:
    if layer.weights is None or layer.groups > 1:
        return
    cpu, window = context.cpu, layer.window
    columns = layer.pixels_a_call(context) if layer.is_pointwise else layer.output[2]
    rounding = layer.rounding if layer.rounding and layer.outputs >= 8 else Rounding()
    # Neighbouring columns lie side by side, so a row of taps is one run of inputs unless it is dilated.
    length = layer.inputs * (window.size[1] if window.dilation[1] == 1 else 1)
    runs = math.prod(window.size) * layer.inputs // length
    # Tiles compete within their type of weights, since only a whole schedule shows what wider ones cost.
    work: defaultdict[str, dict[MatrixTile, float]] = defaultdict(dict)
    stagings, shares = {}, {}
    for product, staging, outliers in _products(layer, cpu):
        stagings[product], shares[product] = staging, outliers
        for tile in possible_tiles(product, staging.planes, rounding):
            has_pairs = (
                not product.nibbles or tile.channels * product.grain % (2 * product.load_size(product.grain)) == 0
            )
            if tile.pixels <= columns and tile.channels <= max(layer.outputs, 8) and has_pairs:
                count = Tile(tile.pixels, tile.channels).count(columns, layer.outputs) * layer.pixels / columns
                each = tile_cycles(cpu, tile, length, runs, outliers * tile.channels / 8)
                work[product.storage][tile] = count * each

    @functools.cache
    def size(tile: MatrixTile) -> int:
        inputs = runs * round_up(length, tile.product.grain)
        outliers = inputs * min(shares[tile.product] * tile.channels / 8, 1) * (8 + 2 * tile.channels)
        block = tile.steps_offset + tile.product.stored_bytes(inputs * tile.channels) + outliers
        return int(ceil_div(layer.outputs, tile.channels) * block)

    for cycles in work.values():
        tiles = list(best_fitting(cpu, cycles))
        if context.compact:
            quickest_first = sorted(cycles, key=cycles.__getitem__)
            tiles += islice(best_fitting(cpu, {tile: size(tile) for tile in quickest_first}), 1)
        for tile in dict.fromkeys(tiles):
            schedule = _best_band(layer, context, tile, stagings[tile.product], cycles[tile], length)
            yield replace(schedule, weight_bytes=size(tile))


def _products(layer: ConvLayer, cpu: Cpu) -> Iterator[tuple[Product, Staging, float]]:
    """Four-bit weights may be packed, except in A32, where Halide's tiles take them."""
    assert layer.weights
    for product, staging, outliers in usable_products(cpu, layer.stored, layer.weights):
        yield product, staging, outliers
        if fewest_bits(layer) == 4 and product.weight_type == "int8" and cpu.pipeline.dialect == "a64":
            yield replace(product, nibbles=True), staging, outliers


def _reading(layer: ConvLayer, tile: MatrixTile, staging: Staging, length: int) -> tuple[Reading, StagedRows | None]:
    """Inputs are read where they lie, unless they need padding or another type, or steps would load too much."""
    window, inputs, slack = layer.window, layer.inputs, _SLACK // staging.itemsize
    is_ready = layer.stored == staging.dtype and length % max(tile.product.grain, 4) == 0
    if layer.is_pointwise and is_ready:
        return Reading(inputs, (), inputs, 0, 0, inputs, (Link(1, stride=inputs * staging.itemsize),), exact=True), None
    if layer.is_pointwise:
        staged = StagedRows(staging, 0, round_up(inputs, slack), window, pads=False)
        return Reading(inputs, (), staged.extent, 0, staged.length, staged.extent, (Link(1),)), staged
    ends = [window.reach(axis, 0, layer.output[1 + axis])[1] for axis in (0, 1)]
    column_stride = window.stride[1] * inputs
    across = [(window.size[1], window.dilation[1] * inputs)] if window.dilation[1] > 1 else []
    if is_ready and window.padding == (0, 0) and ends[0] <= layer.image[1] and ends[1] <= layer.image[2]:
        row = layer.image[2] * inputs
        link = Link(2, window.stride[0], window.span(0), row * staging.itemsize)
        runs = ((window.size[0], window.dilation[0] * row), *across)
        return Reading(length, runs, column_stride, link.step * row, 0, row, (link,), exact=True), None
    values = (ends[1] + window.padding[1]) * inputs + slack * bool(length % slack)
    staged = StagedRows(staging, window.padding[1] * inputs, round_up(values, slack), window)
    runs, row_stride = ((window.size[0], staged.length * staging.planes), *across), staged.link.step * staged.extent
    return Reading(length, runs, column_stride, row_stride, staged.length, staged.extent, (staged.link,)), staged


def _best_band(
    layer: ConvLayer, context: Context, tile: MatrixTile, staging: Staging, work: float, length: int
) -> Generated:
    """The schedule of a tile that takes `work` cycles in all, with the band that suits the caches and the scratch."""
    cpu, is_flat, kept = context.cpu, layer.is_pointwise, kept_size(layer, tile.rounding)
    reading, staged = _reading(layer, tile, staging, length)
    (link,) = reading.links
    blocks, block_bytes = ceil_div(layer.outputs, tile.channels), MatrixRoutine(tile, reading, (0, 0), 2).matrix_bytes
    weight_bytes = blocks * block_bytes
    # A band is some units: tiles of a pointwise layer, and rows of another.
    unit, unit_pixels = (tile.pixels, tile.pixels) if is_flat else (1, layer.output[2])
    call_pixels = layer.pixels_a_call(context) if is_flat else layer.rows_a_call(context) * unit_pixels
    units, calls = ceil_div(call_pixels, unit_pixels), layer.pixels / call_pixels
    work += calls * cost.CALL_CYCLES + cost.activation_cycles(cpu, layer.tensor_bytes)
    work += finishing_cycles(layer, tile.rounding, cpu)
    by_channels = Split(1 if is_flat else 2, tile.channels)

    def with_band(size: int) -> Generated:
        bands, pixels = calls * ceil_div(units, size), size * unit_pixels
        input_bytes = ((size * unit - 1) * link.step + link.span) * reading.extent * staging.itemsize
        sum_bytes = kept * pixels * max(layer.outputs, tile.channels)
        each = cost.routine_cycles(cpu) + lookup_cycles(cpu, tile.rounding, tile.pixels * tile.channels)
        each += cost.miss_cycles(cpu, 2 * sum_bytes, input_bytes + sum_bytes + weight_bytes)
        if staged:
            read = input_bytes * layer.input_size / staging.itemsize / staging.planes
            each += cost.copy_cycles(cpu, read, input_bytes)
            each += cost.miss_cycles(cpu, input_bytes, input_bytes + weight_bytes)
        # Neighbouring blocks write to the same lines of the output.
        touched = input_bytes + pixels * min(64, layer.outputs * layer.result_size)
        return Generated(
            cycles=work + bands * each + reuse_cycles(cpu, blocks, block_bytes, bands, touched, pixels / tile.pixels),
            scratch_bytes=input_bytes * bool(staged) + sum_bytes + _SCRATCH_MARGIN * bool(staged or kept),
            split=choose_split(weight_bytes, layer.tensor_bytes, blocks, by_channels, Split(0, unit)),
            tile=tile,
            band=size * unit,
            reading=reading,
            staged=staged,
        )

    sizes = sorted({ceil_div(units, ceil_div(units, 1 << power)) for power in range(units.bit_length() + 1)})
    return min(map(with_band, sizes), key=lambda each: (max(each.scratch_bytes, context.scratch_budget), each.cycles))
