"""Depthwise convolutions whose tiles are generated assembly."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edgesdk.base.division import ceil_div
from edgesdk.graph import Node
from edgesdk.graph.ops.windows import Window
from edgesdk.kernels import cost
from edgesdk.kernels.assembly.depthwise import CHANNELS, DepthwiseRoutine, DepthwiseTile, Method, depthwise_work, divide
from edgesdk.kernels.assembly.rounding import Rounding
from edgesdk.kernels.conv.layer import ConvLayer
from edgesdk.kernels.conv.matrix import BEST_FEW
from edgesdk.kernels.conv.products import Staging, starting_sums
from edgesdk.kernels.conv.tile_prices import lookup_cycles
from edgesdk.kernels.conv.tiled import each_image, finishing, finishing_cycles, kept_size, launches
from edgesdk.kernels.conv.tiles import Tile
from edgesdk.kernels.launch import Context, Launch, Rows, Split
from edgesdk.kernels.schedule import Schedule
from edgesdk.targets.cpus import Cpu

# A pointer to each input row stays in a register.
_MOST_INPUT_ROWS = 8
# Up to three copies of a tile, for the edges and the middle, should stay in the instruction cache together.
_MOST_INSTRUCTIONS = 1100
_SUM_BYTES, _SCRATCH_MARGIN = 12 << 10, 128
# The cycles that an in-order core waits at the start of a tile.
_WAIT = 6


@dataclass(frozen=True, kw_only=True)
class GeneratedDepthwise(Schedule):
    method: Method
    pixels: int
    rows: int
    rows_a_pass: int
    band: int
    # Its terms are those of stand-in weights.
    tile: DepthwiseTile = field(repr=False)

    def emit(self, node: Node, context: Context) -> list[Launch]:
        image, output = node.inputs[0], node.output
        sums, requantization, epilogue, tables, entries = finishing(node, self.tile.rounding, context.cpu)
        passes, vectors = divide(self.method, self.tile.window, self.rows, self.rows_a_pass, sums.weights[..., 0])
        routine = DepthwiseRoutine(replace(self.tile, passes=passes), image.shape, output.shape[2], vectors.shape[1])
        starts = starting_sums(sums, Staging("int16" if self.method == "smlal" else "int8"), image.dtype)
        channels = Tile(1, CHANNELS).lane_channels(output.shape[3]).reshape(-1, CHANNELS)
        weights = np.append(entries, routine.pack(vectors, starts, sums.zero_points, channels, requantization))
        source, result = each_image(image, image.shape[1:]), each_image(output, output.shape[1:])
        options = {"routine": routine, "staged": None, "band": self.band, "epilogue": epilogue}
        rows = Rows(0, 1, self.band, self.rows)
        return launches(source, [np.zeros(1, image.dtype), weights], tables, result, options, rows, self.split)


class _Fit(NamedTuple):
    """A tile that fits the registers."""

    tile: DepthwiseTile
    rows_a_pass: int
    vectors: int
    cycles: float


def candidates(layer: ConvLayer, context: Context) -> list[GeneratedDepthwise]:
    if not (layer.weights and layer.is_depthwise and layer.inputs == layer.outputs >= CHANNELS):
        return []
    cpu, window, rounding = context.cpu, layer.window, layer.rounding or Rounding()
    shares_rows = window.dilation[0] == 1 and window.stride[0] < window.size[0] and layer.rows_a_call(context) > 1
    found = [
        _schedule(layer, context, fit)
        for method, rows in itertools.product(_methods(cpu, layer), (1, 2)[: 1 + shares_rows])
        for fit in _fitting_tiles(cpu, method, window, layer.stored, rows, rounding, layer.weights.tap_parts)
        if fit.tile.pixels <= layer.output[2]
    ]
    found.sort(key=lambda schedule: (schedule.scratch_bytes > context.scratch_budget, schedule.cycles))
    return found[: 2 * BEST_FEW]


def _schedule(layer: ConvLayer, context: Context, fit: _Fit) -> GeneratedDepthwise:
    cpu, tile, (images, height, width, channels) = context.cpu, fit.tile, layer.output
    routine, blocks = DepthwiseRoutine(tile, layer.image, width, fit.vectors), ceil_div(channels, CHANNELS)
    weight_bytes, pixel_bytes = blocks * routine.block_bytes, channels * layer.input_size
    rows_a_call, (down, across) = layer.rows_a_call(context), layer.window.stride
    strips = ceil_div(rows_a_call, tile.rows) * images * height / rows_a_call

    # Each tile of pixels sets its pointers, and reads all the weights again.
    seen = weight_bytes + 2 * tile.input_rows * tile.pixels * across * pixel_bytes
    each = blocks * fit.cycles + cost.issue_cycles(cpu, {"scalar": 20 + 4 * tile.input_rows})
    cycles = strips * ceil_div(width, tile.pixels) * (each + cost.miss_cycles(cpu, weight_bytes, seen))
    # Each strip reads again the rows that it shares with the one before.
    row_bytes, shared = layer.image[2] * pixel_bytes, max(tile.input_rows - tile.rows * down, 0)
    cycles += strips * cost.miss_cycles(
        cpu, shared * row_bytes, (tile.input_rows + tile.rows) * row_bytes + weight_bytes
    )
    cycles += cost.CALL_CYCLES + cost.miss_cycles(cpu, weight_bytes) + cost.activation_cycles(cpu, layer.tensor_bytes)

    band, sum_bytes = height, 0
    if kept := kept_size(layer, tile.rounding):
        most = min(min(_SUM_BYTES, context.scratch_budget) // (kept * width * channels), rows_a_call)
        band = max(1, most // tile.rows) * tile.rows
        sum_bytes = kept * band * width * channels + _SCRATCH_MARGIN
        cycles += finishing_cycles(layer, tile.rounding, cpu)
    calls = images * height / min(band, rows_a_call)
    cycles += calls * lookup_cycles(cpu, tile.rounding, tile.pixels * tile.rows * CHANNELS)
    return GeneratedDepthwise(
        cycles=cycles + calls * (cost.routine_cycles(cpu) + cost.miss_cycles(cpu, 2 * sum_bytes, 2 * sum_bytes)),
        scratch_bytes=sum_bytes,
        weight_bytes=weight_bytes + routine.padding_bytes,
        row_multiple=tile.rows,
        split=Split(0, tile.rows),
        method=tile.method,
        pixels=tile.pixels,
        rows=tile.rows,
        rows_a_pass=fit.rows_a_pass,
        band=band,
        tile=tile,
    )


def _methods(cpu: Cpu, layer: ConvLayer) -> Iterator[Method]:
    assert layer.weights
    if cpu.generated and layer.input_size == 1 and max(-layer.weights.low, layer.weights.high) <= 255:
        yield "sdot" if "sdot" in cpu.generated else "smull"
    if "smlal" in cpu.generated and (layer.input_size > 1 or not layer.weights.are_bytes):
        yield "smlal"


@functools.cache
def _fitting_tiles(
    cpu: Cpu, method: Method, window: Window, stored: str, rows: int, rounding: Rounding, tap_parts: tuple[int, ...]
) -> list[_Fit]:
    """One for each width, with as many rows to a pass as fit. No real weights need more terms than the stand-ins."""
    weights = np.resize(np.array(tap_parts if method != "smlal" else 1) * 127, (1, *window.size))
    found = []
    sizes = [4] if method == "sdot" else [size for size in (3, 2, 1) if size <= window.size[0]]
    for pixels in range(1, 9):
        for rows_a_pass in list(sizes):
            passes, vectors = divide(method, window, rows, rows_a_pass, weights)
            tile = DepthwiseTile(method, window, stored, pixels, rows, passes, rounding)
            alone = replace(tile, rounding=replace(rounding, looks_up=False))
            work = depthwise_work(alone, cpu.pipeline) if tile.input_rows <= _MOST_INPUT_ROWS else None
            if work and work.total() <= _MOST_INSTRUCTIONS:
                cycles = cost.issue_cycles(cpu, work) + _WAIT * cpu.pipeline.in_order
                cycles += lookup_cycles(cpu, rounding, pixels * rows * CHANNELS, cost.spare_slots(cpu, work))
                found.append(_Fit(tile, rows_a_pass, vectors.shape[1], cycles))
                break
            sizes.remove(rows_a_pass)
    return found
