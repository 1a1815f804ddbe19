"""Multiplies each channel of a fixed-point image by a gain that is known only at run time, in integers."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from edgesdk.arithmetic.activations import fraction_of
from edgesdk.arithmetic.rounding import quantize
from edgesdk.graph import Node, Tensor
from edgesdk.graph.ops.gains import ChannelGains
from edgesdk.graph.tensor import Array
from edgesdk.kernels import cost
from edgesdk.kernels.launch import Context, Launch, Rows, Split, View
from edgesdk.kernels.loops import variables, vector_width
from edgesdk.kernels.nests import SCRATCH
from edgesdk.kernels.ports import Input, Output
from edgesdk.kernels.schedule import Schedule, offers
from edgesdk.targets.cpus import Cpu

_PIXELS_AT_ONCE = 4
_SCRATCH_MARGIN = 128


@dataclass(frozen=True, kw_only=True)
class Gains(Schedule):
    def emit(self, node: Node, context: Context) -> list[Launch]:
        assert isinstance(node.op, ChannelGains)
        (image, gains), output, channels = node.inputs, node.output, node.output.shape[-1]
        shape = (output.size // channels, channels)
        ratios = (level_ratios(image, output) * 2.0**node.op.shift).astype(np.float32)
        zero_points = np.stack([_zero_points(image), _zero_points(output)]).astype(np.int16)
        inputs: list[View | Array] = [View(image, shape, raw=True), View(gains, (channels,)), ratios, zero_points]
        rows = Rows(0, output.shape[2]) if context.stripe else None
        together = min(_PIXELS_AT_ONCE, output.shape[2] * context.stripe if context.stripe else shape[0])
        options = {"shift": node.op.shift, "together": together}
        return [Launch(_with_gains, inputs, [View(output, shape, raw=True)], options, rows, Split(0, together))]


@offers(ChannelGains)
def gains_candidates(node: Node, op: ChannelGains, context: Context, widths: cost.Widths) -> list[Schedule]:
    cpu, channels, read, written = context.cpu, node.output.shape[-1], widths(node.inputs[0]), widths(node.output)
    each = cost.compiled_cycles(
        cpu, multiply=2, simple=3 + (read == 1) + 2 * (written == 1), load=read / 2 + 0.75, store=written / 2, scalar=2
    )
    factors = cost.compiled_cycles(cpu, floating=cost.DECODING + cost.ENCODING, load=4, store=1) * channels / cpu.lanes
    misses = cost.activation_cycles(cpu, node.output.size * (read + written)) + cost.miss_cycles(cpu, 16 * channels)
    cycles = cost.CALL_CYCLES + each * node.output.size / (2 * cpu.lanes) + factors + misses
    return [Gains(cycles=cycles, scratch_bytes=2 * channels + _SCRATCH_MARGIN, weight_bytes=8 * channels)]


def level_ratios(image: Tensor, output: Tensor) -> Array:
    """For each channel, how many levels of the output one level of the image is."""
    assert image.quantization and output.quantization
    return np.broadcast_to(image.quantization.scale.astype(np.float64) / output.quantization.scale, output.shape[-1])


def _zero_points(tensor: Tensor) -> Array:
    assert tensor.quantization
    return np.broadcast_to(tensor.quantization.zero_point, tensor.shape[-1])


def _with_gains(
    cpu: Cpu, image: Input, gains: Input, ratios: Input, zeros: Input, output: Output, *, shift: int, together: int
) -> None:
    (channel, pixel), factors = variables(2), hl.Func("factors")
    factors[channel] = quantize(gains.real(channel) * ratios[channel], 0, np.dtype(np.int16))
    levels, is_byte = image[channel, pixel], image.dtype.itemsize == 1
    if is_byte and 8 <= shift <= 15:  # Widening shifts for free, and then one instruction multiplies and rounds.
        spare = hl.u16(15 - shift)
        levels = fraction_of((hl.i16(levels) << spare) - (zeros[channel, 0] << spare), factors[channel])
    else:
        levels = hl.i16(hl.widening_sub(levels, hl.cast(image.type, zeros[channel, 0]))) if is_byte else levels
        product = hl.rounding_shift_right(hl.widening_mul(levels, factors[channel]), hl.u32(shift))
        levels = hl.saturating_cast(hl.Int(16), product)
    output[channel, pixel] = hl.saturating_cast(output.type, hl.saturating_add(levels, zeros[channel, 1]))

    channels, tail, lane, inner = output.shape[-1], hl.TailStrategy.ShiftInwards, hl.Var("lane"), hl.Var("inner")
    factors.compute_root().store_in(SCRATCH).vectorize(channel, vector_width(channels, cpu.lanes, 2), tail)
    width = vector_width(channels, 2 * cpu.lanes, 2)
    output.func.tile(channel, pixel, lane, inner, width, together, tail).vectorize(lane).unroll(inner)
    output.func.never_partition_all()
