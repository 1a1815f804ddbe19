"""Depthwise convolutions. Rows are interleaved once, so that one instruction takes several taps of a column."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import halide as hl
import numpy as np

from edgesdk.base.division import ceil_div, round_up
from edgesdk.graph import Node
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.kernels.conv.epilogue import Epilogue, epilogue_of
from edgesdk.kernels.conv.layer import ConvLayer
from edgesdk.kernels.conv.packing import CHANNEL_BYTES, fewest_bits, multiplied_bits, stored_type, unpacking
from edgesdk.kernels.conv.products import (
    Multiply,
    multiply_counts,
    schedule_step,
    starting_sums,
    wide_multiply,
)
from edgesdk.kernels.conv.staging import padded, padding_table, scratch_func, zero_at
from edgesdk.kernels.conv.sums import sums_of
from edgesdk.kernels.cost import compiled_cycles, copy_cycles, miss_cycles
from edgesdk.kernels.launch import Context, Launch, Rows, Split, View
from edgesdk.kernels.loops import power_below
from edgesdk.kernels.nests import (
    REGISTERS,
    Span,
    last_update,
    loops,
    open_output,
    sort_ports,
    store_loop,
    vector_loop,
    with_aligned_stack,
)
from edgesdk.kernels.ports import Index, Input, Output
from edgesdk.kernels.schedule import Schedule
from edgesdk.targets.cpus import Cpu

_FEW_ROWS = 8


@dataclass(frozen=True, kw_only=True)
class Depthwise(Schedule):
    multiply: Multiply
    # One step computes this many channels, of `fold` neighbouring pixels, in `together` rows.
    block: int
    fold: int
    together: int
    # Of a stored weight.
    bits: int

    def emit(self, node: Node, context: Context) -> list[Launch]:
        assert isinstance(node.op, Conv)
        image, output, sums, window = node.inputs[0], node.output, sums_of(node, node.op), node.op.window
        (images, rows, columns, outputs), multiply, block = output.shape, self.multiply, self.block
        # Rows that share groups of inputs have their taps at different places within them.
        versions = self.together if multiply.group > 1 else 1
        dtype = stored_type(multiply, self.bits)
        taps = np.zeros((versions, round_up(window.size[0], multiply.group), window.size[1], outputs), dtype)
        for row in range(versions):
            taps[row, row : row + window.size[0]] = sums.weights[..., 0].transpose(1, 2, 0)
        starts = np.minimum(np.arange(0, outputs, block), outputs - block)
        channels = (starts[:, None] + np.tile(np.arange(block), self.fold)).ravel()
        weights = taps[..., channels].reshape(
            versions, -1, multiply.group, window.size[1], len(starts), block * self.fold
        )
        epilogue, tables = epilogue_of(node, node.op, sums, channels)
        bias = starting_sums(sums, multiply.staging, image.dtype)[channels]
        zero_points = np.repeat(sums.zero_points, outputs // image.shape[3] if sums.zero_points.size > 1 else 1)
        padding = padding_table(zero_points, image.dtype, outputs)
        options = {"multiply": multiply, "epilogue": epilogue, "window": window, "outputs": outputs, "block": block}
        launch = Launch(
            depthwise,
            [View(image, image.shape, raw=True), padding, weights.transpose(4, 0, 1, 3, 5, 2), bias, *tables],
            [View(output, (images, rows, columns * outputs) if self.fold > 1 else output.shape, raw=True)],
            options | {"together": self.together},
            rows=Rows(1),
            split=self.split,
        )
        return [launch]


def candidates(layer: ConvLayer, context: Context) -> Iterator[Depthwise]:
    if not layer.is_depthwise:
        return
    multiply = layer.multiply(context.cpu)
    multiply = wide_multiply(context.cpu) if multiply.name == "sadalp" else multiply
    forms = [(_rows_together(multiply, layer.window, layer.rows_a_call(context)), multiplied_bits(multiply))]
    if context.compact and layer.weights:  # Rows that share groups of inputs each have a copy of the weights.
        forms.append((forms[0][0] if multiply.group == 1 else 1, max(fewest_bits(layer), 8)))
    for together, bits in dict.fromkeys(forms):
        yield from _schedules(layer, context, multiply, together, bits)


def _schedules(layer: ConvLayer, context: Context, multiply: Multiply, together: int, bits: int) -> Iterator[Depthwise]:
    cpu, window, (images, rows, columns, outputs) = context.cpu, layer.window, layer.output
    lines = round_up((together - 1) * window.stride[0] + window.size[0], multiply.group)
    channel_bytes = lines * (columns * window.stride[1] + window.span(1)) * multiply.staging.itemsize
    steps, strips = ceil_div(window.size[0], multiply.group) * window.size[1], images * rows / together
    versions = together if multiply.group > 1 else 1
    # The epilogue's operands are read a pixel at a time.
    for block, fold in _blocks(cpu, multiply, outputs, 1 if layer.operands else columns):
        blocks, vectors = ceil_div(outputs, block), ceil_div(block * fold, cpu.lanes)
        count = strips * blocks * ceil_div(columns, fold) * (vectors + 0.5)
        loads = count * (lines / multiply.group * window.size[1] + steps * versions / 2)
        counts = Counter(multiply_counts(multiply, count * steps * together, context.exact))
        counts.update({"load": loads, "scalar": 4 * count, "simple": count * steps * unpacking(multiply, bits)})
        cycles = compiled_cycles(cpu, **counts)
        staged = strips * blocks * block * channel_bytes
        cycles += copy_cycles(cpu, staged * layer.input_size / multiply.staging.itemsize, staged, 1 + multiply.group)
        weight_bytes = blocks * versions * steps * multiply.group * block * fold * bits // 8
        yield Depthwise(
            cycles=cycles + miss_cycles(cpu, weight_bytes) + layer.overhead_cycles(cpu),
            scratch_bytes=block * channel_bytes + 64,
            weight_bytes=weight_bytes + blocks * block * fold * CHANNEL_BYTES,
            row_multiple=min(together, 2),
            split=_split(layer, together, block, fold),
            multiply=multiply,
            block=block,
            fold=fold,
            together=together,
            bits=bits,
        )


def depthwise(
    cpu: Cpu,
    *ports: Input | Output,
    multiply: Multiply,
    epilogue: Epilogue,
    window: Window,
    outputs: int,
    block: int,
    together: int,
) -> None:
    """Works on a `block` of channels of `together` rows at a time. A narrow block spans several pixels."""
    (source, padding, weights, bias, *tables), result = sort_ports(ports)
    *across_row, rows, _ = open_output(result)
    images, height, width = *result.shape[:2], math.prod(result.shape[2:]) // outputs
    _, versions, groups, taps, lanes, _ = weights.shape
    fold, stride = lanes // block, window.stride[1]
    stores = store_loop(cpu, lanes)
    channels = across_row[0] if fold == 1 else Span(hl.i32(0), hl.i32(outputs))
    _, (lane, piece, row, across, turn, strip, image) = loops(
        stores.width, stores.count, together, ceil_div(width, fold), channels.count(block), rows.count(together), images
    )
    which = channels.begin // block + turn
    b, s, n = hl.Var("block"), hl.Var("strip"), hl.Var("image")

    def first_channel(which: Index) -> hl.Expr:
        return hl.min(which * block, outputs - block)

    def first_column(across: Index) -> hl.Expr:
        return hl.min(across * fold, width - fold)

    # Folded pixels must be neighbours in memory, so with a stride each phase of the columns is kept apart.
    phases = stride if fold > 1 else 1
    kept = ceil_div((width - 1) * stride + window.span(1), phases)
    lines = (together - 1) * window.stride[0] + window.size[0]
    staged_groups = ceil_div(lines, multiply.group)
    staged = scratch_func(multiply.staging, [multiply.group, kept * block, phases, staged_groups], [b, s, n])
    for phase in range(phases):
        left = min(kept, max(0, ceil_div(window.padding[1] - phase, phases)))
        right = max(left, min(kept, ceil_div(window.padding[1] + source.shape[2] - phase, phases)))
        for begin, end, is_padding in ((0, left, True), (left, right, False), (right, kept, True)):
            if begin == end:
                continue
            run = 1 if is_padding else vector_loop(end - begin, fold).width
            _, (member, c, pixel, vector, group) = loops(
                multiply.group, block, run, ceil_div(end - begin, run), staged_groups
            )
            column, channel = hl.min(begin + vector * run, end - run) + pixel, first_channel(b) + c
            stored = zero = zero_at(padding, channel)
            if not is_padding:
                tap = hl.min(group * multiply.group + member, lines - 1)
                y = rows.start(s * together, together) * window.stride[0] + tap * window.dilation[0] - window.padding[0]
                x = column * phases + phase - window.padding[1]
                inside = source[channel // (outputs // source.shape[3]), x, hl.clamp(y, 0, source.shape[1] - 1), n]
                stored = padded(inside, zero, (y >= 0) & (y < source.shape[1]))
            staged[member, column * block + c, phase, group, b, s, n] = multiply.staging.stage(
                stored, source.dtype, zero
            )
            last_update(staged).unroll(member).vectorize(c).vectorize(pixel)

    sums, k, j, a = hl.Func("sums"), hl.Var("k"), hl.Var("j"), hl.Var("across")
    _, (term, tap, group) = loops(multiply.group, taps, groups)
    reach = tap * window.dilation[1]
    position = (first_column(a) * (stride // phases) + reach // phases) * block + k
    line, version = (group, j) if versions > 1 else (group + j * window.stride[0], 0)
    index = [k, j, a, b, s, n]
    sums[index] = with_aligned_stack(bias[b * lanes + k])
    sums[index] += multiply.term(
        lambda at: staged[at, position, reach % phases, line, b, s, n],
        lambda at: weights[at, k, tap, group, version, b],
        term,
    )

    place = stores.at(piece) + lane
    x, y, channel = first_column(across), rows.start(strip * together, together) + row, first_channel(which) + place
    total, at = sums[place, row, across, which, strip, image], (image * height + y) * width + x
    in_row = [channel, x] if fold == 1 else [x * outputs + channel]
    result[[*in_row, y, image]] = epilogue.finish(total, tables, result, which * lanes + place, channel, at)

    # The schedule.
    last_update(result.func).vectorize(lane).unroll(piece).unroll(row)
    staged.compute_at(result.func, turn)
    sums.store_in(REGISTERS).compute_at(result.func, across).vectorize(k).unroll(j)
    update = sums.update().reorder(term, k, j, tap, group).vectorize(k).unroll(j).never_partition_all()
    schedule_step(update, multiply, term)
    if taps <= 7:
        update.unroll(tap)
    if taps * groups <= 10:
        update.unroll(group)


def _split(layer: ConvLayer, together: int, block: int, fold: int) -> Split:
    """In a small image, most of a thread's rows would be its neighbours' too."""
    if fold > 1:
        return Split(1, together)
    by_rows, by_channels = Split(1, together), Split(3, block)
    return by_channels.then(by_rows) if layer.image[1] <= _FEW_ROWS else by_rows.then(by_channels)


def _rows_together(multiply: Multiply, window: Window, rows: int) -> int:
    """How many output rows share their staged input."""
    if window.dilation[0] > 1 or window.stride[0] >= window.size[0]:
        return 1
    if multiply.group == 1:
        return min((count for count in (1, 2, 4) if count <= rows), key=lambda n: round_up(rows, n) * (1 + 0.6 / n))
    # A second row is free when it needs only the input row that would pad the last group.
    return 2 if window.size[0] % multiply.group and window.stride[0] == 1 and rows > 1 else 1


def _blocks(cpu: Cpu, multiply: Multiply, channels: int, most_pixels: int) -> list[tuple[int, int]]:
    """How many channels, of how many neighbouring pixels, one step can compute. Both are powers of two."""
    # Without groups, several rows are summed at once, which leaves registers for fewer channels.
    vectors = 4 if multiply.group > 1 else 2
    widths = [1 << power for power in range((vectors * cpu.lanes).bit_length())]
    choices = [(width, 1) for width in widths if min(cpu.lanes, power_below(channels)) <= width <= channels]
    return choices + [
        (channels, n // channels) for n in widths if channels in widths and 1 < n // channels <= most_pixels
    ]
