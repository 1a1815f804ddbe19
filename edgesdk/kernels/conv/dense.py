"""Dense and grouped convolutions, as matrix products over staged input."""

import dataclasses
import math

import halide as hl
import numpy as np

from edgesdk.codegen.cpus import Cpu
from edgesdk.graph import Node
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.graph.tensor import Array
from edgesdk.kernels.conv.epilogue import Epilogue, epilogue_of
from edgesdk.kernels.conv.loops import (
    ceil_div,
    last_update,
    loops,
    open_output,
    round_up,
    sort_ports,
    vector_loop,
)
from edgesdk.kernels.conv.matrix import BLOCK, choose_band, choose_split, pack, tile_sums
from edgesdk.kernels.conv.products import Multiply, best_multiply, starting_sums
from edgesdk.kernels.conv.staging import padded_rows, padding_table, scratch_func, zero_at
from edgesdk.kernels.conv.sums import Sums
from edgesdk.kernels.conv.tiles import Tile, choose_tile
from edgesdk.kernels.launch import Context, Launch, Rows, Split, View
from edgesdk.kernels.ports import Index, Input, Output


def lower_pointwise(node: Node, op: Conv, sums: Sums, context: Context) -> Launch:
    image, output, cpu = node.inputs[0], node.output, context.cpu
    inputs, outputs = image.shape[-1], output.shape[-1]
    pixels = image.size // inputs
    fewest = context.stripe * output.shape[2] if context.stripe else pixels
    multiply = best_multiply(cpu, image.dtype, sums.weights)
    tile = choose_tile(cpu, multiply, fewest, outputs)
    channels = tile.lane_channels(outputs)
    weights = pack(sums.weights.reshape(outputs, 1, inputs), tile, multiply, pixels)
    band = choose_band(
        context, weights.nbytes, ceil_div(fewest, tile.pixels), tile.pixels * inputs * multiply.staged_bytes
    )
    epilogue, tables = epilogue_of(node, op, sums, channels)
    bias = starting_sums(sums, multiply, image.dtype)[channels]
    padding = padding_table(sums.zero_points, image.dtype, inputs)
    return Launch(
        pointwise,
        [View(image, (pixels, inputs), raw=True), padding, weights, bias, *tables],
        [View(output, (pixels, outputs), raw=True)],
        {"multiply": multiply, "tile": tile, "band": band, "epilogue": epilogue},
        rows=Rows(0, output.shape[2]) if context.stripe else None,
        split=choose_split(weights, image.nbytes, tile, 1, Split(0, tile.pixels)),
        relaxed=not context.exact,
    )


def pointwise(cpu: Cpu, *ports: Input | Output, multiply: Multiply, tile: Tile, band: int, epilogue: Epilogue) -> None:
    """Stages `band` tiles of pixels at a time, and takes each block of channels across them."""
    (source, padding, weights, bias, *tables), result = sort_ports(ports)
    channels, pixels = open_output(result)
    inputs, stored = source.shape[1], min(tile.channels, result.shape[1])
    nest, (lane, pixel, across, block, strip) = loops(
        stored, tile.pixels, band, channels.count(tile.channels), pixels.count(band * tile.pixels)
    )
    nest.where(strip * band + across < pixels.count(tile.pixels))
    a, s = hl.Var("across"), hl.Var("strip")

    def first_pixel(across: Index, strip: Index) -> hl.Expr:
        return pixels.start((strip * band + across) * tile.pixels, tile.pixels)

    if source.dtype.name == multiply.staged and inputs % multiply.group == 0:
        staged = None
    else:
        staged = scratch_func(multiply, [round_up(inputs, multiply.group), tile.pixels, band], [s])
        width, count = vector_loop(inputs, cpu.vector_bytes // multiply.staged_bytes)
        copy, (part, vector, row, member) = loops(width, count, tile.pixels, band)
        copy.where(s * band + member < pixels.count(tile.pixels))
        k = hl.min(vector * width, inputs - width) + part
        staged[k, row, member, s] = multiply.stage(
            source[k, first_pixel(member, s) + row], source.dtype, zero_at(padding, k)
        )
        stage = last_update(staged).vectorize(part)
        if count <= 4:
            stage.unroll(vector)
        staged.compute_at(result.func, strip)

    def read(k: Index, _: Index, x: Index) -> hl.Expr:
        return source[k, first_pixel(a, s) + x] if staged is None else staged[k, x, a, s]

    which = channels.begin // tile.channels + block
    sums = tile_sums(cpu, multiply, tile, read, weights, bias.__getitem__, [a, s])
    channel = tile.first_channel(which, result.shape[1]) + lane
    x, total = first_pixel(across, strip) + pixel, sums[lane, pixel, which, across, strip]
    result[channel, x] = epilogue.finish(total, tables, result, which * tile.channels + lane, channel, x)
    last_update(result.func).vectorize(lane).unroll(pixel)
    sums.compute_at(result.func, across)


def lower_windowed(node: Node, op: Conv, sums: Sums, context: Context) -> Launch:
    image, output, cpu = node.inputs[0], node.output, context.cpu
    images, height, width, inputs = image.shape
    _, rows, columns, outputs = output.shape
    multiply = best_multiply(cpu, image.dtype, sums.weights)
    filters, groups = _merged_groups(sums.weights, sums.groups)
    window, fold = op.window, 1
    if groups == 1 and window.dilation[1] == 1 and len(node.inputs) == 3 and sums.integer:
        fold = _pixels_to_fold(cpu, multiply, window, inputs, outputs, columns)
        filters, window = _folded(filters, window, fold)
    columns, outputs = columns // fold, outputs * fold

    tile = choose_tile(cpu, multiply, columns, outputs // groups, whole_blocks=groups > 1)
    channels = tile.lane_channels(outputs)
    # Neighbouring columns lie side by side in a staged row, so a whole row of taps is one run of inputs.
    runs = window.size[0] if groups == 1 and window.dilation[1] == 1 else math.prod(window.size)
    weights = pack(filters.reshape(outputs, runs, -1), tile, multiply, output.size // outputs)
    length = (window.reach(1, 0, columns)[1] + window.padding[1]) * inputs + -(filters[0].size // runs) % multiply.group
    row_bytes = length * multiply.staged_bytes
    band = choose_band(
        context, weights.nbytes, context.stripe or rows, row_bytes * window.stride[0], row_bytes * (window.span(0) - 1)
    )
    epilogue, tables = epilogue_of(node, op, sums, channels % output.shape[3])
    bias = starting_sums(sums, multiply, image.dtype)[channels % output.shape[3]]
    padding = padding_table(sums.zero_points, image.dtype, length)
    options = {"multiply": multiply, "tile": tile, "band": band, "epilogue": epilogue, "window": window}
    return Launch(
        windowed,
        [View(image, (images, height, width * inputs), raw=True), padding, weights, bias, *tables],
        [View(output, (images, rows, columns, outputs), raw=True)],
        options | {"inputs": inputs, "groups": groups, "length": length},
        rows=Rows(1),
        split=choose_split(weights, image.nbytes, tile, 3, Split(1)),
        relaxed=not context.exact,
    )


def windowed(
    cpu: Cpu,
    *ports: Input | Output,
    multiply: Multiply,
    tile: Tile,
    band: int,
    epilogue: Epilogue,
    window: Window,
    inputs: int,
    groups: int,
    length: int,
) -> None:
    """Stages the input of `band` output rows at a time, and takes each block of channels across them."""
    (source, padding, weights, bias, *tables), result = sort_ports(ports)
    channels, _, rows, _ = open_output(result)
    images, height, width, outputs = result.shape
    stored = min(tile.channels, outputs)
    nest, (lane, pixel, across, row, block, strip, image) = loops(
        stored, tile.pixels, ceil_div(width, tile.pixels), band, channels.count(tile.channels), rows.count(band), images
    )
    nest.where(rows.begin + strip * band + row < rows.end)
    y = rows.start(strip * band + row, 1)
    a, r, s, n = hl.Var("across"), hl.Var("row"), hl.Var("strip"), hl.Var("image")

    def first_column(across: Index) -> hl.Expr:
        return hl.min(across * tile.pixels, width - tile.pixels)

    def place(staged_row: Index) -> tuple[hl.Expr, hl.Expr]:
        last = (rows.end - 1) * window.stride[0] + window.span(0) - 1
        return hl.i32(n), hl.min((rows.begin + s * band) * window.stride[0] + staged_row, last) - window.padding[0]

    staged_rows = (band - 1) * window.stride[0] + window.span(0)
    staged = padded_rows(
        cpu,
        multiply,
        source,
        padding,
        left=window.padding[1] * inputs,
        length=length,
        rows=staged_rows,
        outer=[s, n],
        place=place,
    )
    staged.compute_at(result.func, strip)
    runs_a_row = weights.shape[1] // window.size[0]

    def read(k: Index, run: Index, x: Index) -> hl.Expr:
        column = (first_column(a) + x) * window.stride[1] + run % runs_a_row * window.dilation[1]
        group = BLOCK * tile.channels // (outputs // groups) * (inputs // groups) if groups > 1 else 0
        group = hl.clamp(group, 0, inputs - inputs // groups) if groups > 1 else 0
        return staged[column * inputs + group + k, r * window.stride[0] + run // runs_a_row * window.dilation[0], s, n]

    which = channels.begin // tile.channels + block
    sums = tile_sums(cpu, multiply, tile, read, weights, bias.__getitem__, [a, r, s, n])
    channel = tile.first_channel(which, outputs) + lane
    x, total = first_column(across) + pixel, sums[lane, pixel, which, across, row, strip, image]
    at = (image * height + y) * width + x
    result[channel, x, y, image] = epilogue.finish(total, tables, result, which * tile.channels + lane, channel, at)
    last_update(result.func).vectorize(lane).unroll(pixel)
    sums.compute_at(result.func, across)


def _merged_groups(filters: Array, groups: int) -> tuple[Array, int]:
    """Joins neighbouring groups, with zeros between them, until each fills whole vectors on every CPU."""
    outputs, rows, columns, inputs = filters.shape
    each = outputs // groups
    joined = next((n for n in range(1, groups) if groups % n == 0 and n * each % 16 == 0), groups)
    merged = np.zeros((outputs, rows, columns, joined, inputs), filters.dtype)
    merged[np.arange(outputs), :, :, np.arange(outputs) // each % joined] = filters
    return merged.reshape(outputs, rows, columns, -1), groups // joined


def _pixels_to_fold(cpu: Cpu, multiply: Multiply, window: Window, inputs: int, outputs: int, columns: int) -> int:
    """With few channels, neighbouring pixels can share a vector, as channels of one pixel with a wider window."""

    def cost(fold: int) -> float:
        steps = window.size[0] * ceil_div((window.size[1] + (fold - 1) * window.stride[1]) * inputs, multiply.group)
        return (steps + 4) * ceil_div(fold * outputs, cpu.lanes) / fold

    return min((fold for fold in (1, 2, 4, 8) if columns % fold == 0), key=cost)


def _folded(filters: Array, window: Window, fold: int) -> tuple[Array, Window]:
    stride, extra = window.stride[1], (fold - 1) * window.stride[1]
    shifted = [np.pad(filters, [(0, 0), (0, 0), (n * stride, extra - n * stride), (0, 0)]) for n in range(fold)]
    size, strides = (window.size[0], window.size[1] + extra), (window.stride[0], stride * fold)
    return np.concatenate(shifted), dataclasses.replace(window, size=size, stride=strides)
