"""Depthwise convolutions. Rows are interleaved once, so that one instruction takes several taps of a column."""

import halide as hl
import numpy as np

from edgesdk.codegen.cpus import Cpu
from edgesdk.graph import Node
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.kernels.conv.epilogue import Epilogue, epilogue_of
from edgesdk.kernels.conv.loops import (
    REGISTERS,
    ceil_div,
    last_update,
    loops,
    open_output,
    round_up,
    sort_ports,
    store_loop,
    vector_loop,
    with_aligned_stack,
)
from edgesdk.kernels.conv.products import Multiply, best_multiply, schedule_step, starting_sums, wide_multiply
from edgesdk.kernels.conv.staging import padded, padding_table, scratch_func, zero_at
from edgesdk.kernels.conv.sums import Sums
from edgesdk.kernels.formula import may_relax
from edgesdk.kernels.launch import Context, Launch, Rows, Split, View
from edgesdk.kernels.ports import Index, Input, Output


def lower_depthwise(node: Node, op: Conv, sums: Sums, context: Context) -> Launch:
    image, output, cpu, window = node.inputs[0], node.output, context.cpu, op.window
    images, rows, columns, outputs = output.shape
    multiply = best_multiply(cpu, image.dtype, sums.weights)
    if multiply.name == "sadalp":
        multiply = wide_multiply(cpu)
    block, fold = _choose_block(cpu, outputs, columns if len(node.inputs) == 3 else 1)

    # A second output row is free when it needs only the input row that would pad the last group.
    has_spare_row = window.size[0] % multiply.group and window.stride[0] == window.dilation[0] == 1
    together = 2 if has_spare_row and (context.stripe or rows) > 1 else 1
    taps = np.zeros((together, round_up(window.size[0], multiply.group), window.size[1], outputs), multiply.weight)
    for row in range(together):
        taps[row, row : row + window.size[0]] = sums.weights[..., 0].transpose(1, 2, 0)
    starts = np.minimum(np.arange(0, outputs, block), outputs - block)
    channels = (starts[:, None] + np.tile(np.arange(block), fold)).ravel()
    weights = taps[..., channels].reshape(together, -1, multiply.group, window.size[1], len(starts), block * fold)

    epilogue, tables = epilogue_of(node, op, sums, channels)
    bias = starting_sums(sums, multiply, image.dtype)[channels]
    padding = padding_table(
        np.repeat(sums.zero_points, outputs // image.shape[3] if sums.zero_points.size > 1 else 1), image.dtype, outputs
    )
    return Launch(
        depthwise,
        [View(image, image.shape, raw=True), padding, weights.transpose(4, 0, 1, 3, 5, 2), bias, *tables],
        [View(output, (images, rows, columns * outputs), raw=True)],
        {"multiply": multiply, "epilogue": epilogue, "window": window, "outputs": outputs, "block": block},
        rows=Rows(1),
        split=Split(1, together),
        relaxed=not context.exact and may_relax(op.epilogue),
    )


def depthwise(
    cpu: Cpu, *ports: Input | Output, multiply: Multiply, epilogue: Epilogue, window: Window, outputs: int, block: int
) -> None:
    """Works on a `block` of channels of one or two rows at a time. A narrow block spans several pixels."""
    (source, padding, weights, bias, *tables), result = sort_ports(ports)
    _, rows, _ = open_output(result)
    images, height, width = *result.shape[:2], result.shape[2] // outputs
    blocks, together, groups, taps, lanes, _ = weights.shape
    fold, stride = lanes // block, window.stride[1]
    stores = store_loop(cpu, lanes)
    _, (lane, piece, row, across, which, strip, image) = loops(
        stores.width, stores.count, together, ceil_div(width, fold), blocks, rows.count(together), images
    )
    b, s, n = hl.Var("block"), hl.Var("strip"), hl.Var("image")

    def first_channel(which: Index) -> hl.Expr:
        return hl.min(which * block, outputs - block)

    def first_column(across: Index) -> hl.Expr:
        return hl.min(across * fold, width - fold)

    # Folded pixels must be neighbours in memory, so with a stride each phase of the columns is kept apart.
    phases = stride if fold > 1 else 1
    kept = ceil_div((width - 1) * stride + window.span(1), phases)
    staged = scratch_func(multiply, [multiply.group, kept * block, phases, groups], [b, s, n])
    for phase in range(phases):
        left = min(kept, max(0, ceil_div(window.padding[1] - phase, phases)))
        right = max(left, min(kept, ceil_div(window.padding[1] + source.shape[2] - phase, phases)))
        for begin, end, is_padding in ((0, left, True), (left, right, False), (right, kept, True)):
            if begin == end:
                continue
            run = 1 if is_padding else vector_loop(end - begin, fold).width
            _, (member, c, pixel, vector, group) = loops(multiply.group, block, run, ceil_div(end - begin, run), groups)
            column, channel = hl.min(begin + vector * run, end - run) + pixel, first_channel(b) + c
            stored = zero = zero_at(padding, channel)
            if not is_padding:
                tap = hl.min(group * multiply.group + member, window.size[0] + together - 2)
                y = rows.start(s * together, together) * window.stride[0] + tap * window.dilation[0] - window.padding[0]
                x = column * phases + phase - window.padding[1]
                inside = source[channel // (outputs // source.shape[3]), x, hl.clamp(y, 0, source.shape[1] - 1), n]
                stored = padded(inside, zero, (y >= 0) & (y < source.shape[1]))
            staged[member, column * block + c, phase, group, b, s, n] = multiply.stage(stored, source.dtype, zero)
            last_update(staged).unroll(member).vectorize(c).vectorize(pixel)
    staged.compute_at(result.func, which)

    sums, k, j, a = hl.Func("sums"), hl.Var("k"), hl.Var("j"), hl.Var("across")
    _, (term, tap, group) = loops(multiply.group, taps, groups)
    reach = tap * window.dilation[1]
    position = (first_column(a) * (stride // phases) + reach // phases) * block + k
    index = [k, j, a, b, s, n]
    sums[index] = with_aligned_stack(bias[b * lanes + k])
    sums[index] += multiply.term(
        lambda at: staged[at, position, reach % phases, group, b, s, n],
        lambda at: weights[at, k, tap, group, j, b],
        term,
    )
    sums.store_in(REGISTERS).compute_at(result.func, across).vectorize(k).unroll(j)
    update = sums.update().reorder(term, k, j, tap, group).vectorize(k).unroll(j).never_partition_all()
    schedule_step(update, multiply, term)
    if taps <= 7:
        update.unroll(tap)
    if taps * groups <= 10:
        update.unroll(group)

    place = stores.at(piece) + lane
    x, y, channel = first_column(across), rows.start(strip * together, together) + row, first_channel(which) + place
    total, at = sums[place, row, across, which, strip, image], (image * height + y) * width + x
    result[x * outputs + channel, y, image] = epilogue.finish(total, tables, result, which * lanes + place, channel, at)
    last_update(result.func).vectorize(lane).unroll(piece).unroll(row)


def _choose_block(cpu: Cpu, channels: int, most_pixels: int) -> tuple[int, int]:
    """How many channels, of how many neighbouring pixels, one step computes. Both are powers of two."""
    widths = [1 << power for power in range((4 * cpu.lanes).bit_length())]
    choices = [(width, 1) for width in widths if width <= channels]
    if channels in widths:
        choices += [(channels, width // channels) for width in widths if 1 < width // channels <= most_pixels]

    def cycles(choice: tuple[int, int]) -> float:
        block, fold = choice
        return ceil_div(channels, block) * ceil_div(most_pixels, fold) * (ceil_div(block * fold, cpu.lanes) + 0.5)

    return min(choices, key=cycles)
