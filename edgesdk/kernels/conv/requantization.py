"""Finds out whether a generated tile can round a convolution's sums itself, and in how few instructions."""

from dataclasses import dataclass, replace

import numpy as np

from edgesdk.graph import Node, Quantization
from edgesdk.graph.formula import IDENTITY, Apply, Clamp, Operand, Requantize, plain_bounds, replaced
from edgesdk.graph.ops.windows import Conv
from edgesdk.graph.tensor import Array
from edgesdk.kernels.assembly.rounding import SMALL_LEVELS, IntegerResidual, Requantization, Residual, Rounding
from edgesdk.kernels.byte_pairs import in_integers
from edgesdk.kernels.conv.epilogue import requantization_of
from edgesdk.kernels.conv.sums import Sums
from edgesdk.kernels.loops import per_channel
from edgesdk.kernels.subnormals import LEAST_ORDINARY
from edgesdk.targets.cpus import Cpu


@dataclass(frozen=True)
class Requantized:
    sums: Sums
    requantization: Requantization
    rounding: Rounding

    def live_channels(self) -> tuple[Array, Array]:
        """Which inputs have an effect, and which outputs vary."""
        is_used = self.sums.weights != 0
        return is_used.any(axis=(0, 1, 2)), is_used.any(axis=(1, 2, 3))


def requantized(node: Node, op: Conv, sums: Sums, cpu: Cpu) -> Requantized | None:
    """None if the layer has any formula but a residual's or a gate's, or adds anything in float."""
    scaling = requantization_of(node, op, sums) or _with_residual(node, op, sums, cpu) if sums.integer else None
    if scaling is None:
        return None
    limits = np.iinfo(node.inputs[0].dtype)
    totals, middle = sums.weighted(np.ones(1, np.int64)), sums.bias - sums.weighted(sums.zero_points)
    positive, negative = (sums.sizes + totals) // 2, (totals - sums.sizes) // 2
    extremes = middle + np.array([[limits.min, limits.max], [limits.max, limits.min]]) @ np.stack([positive, negative])
    values = extremes.astype(np.float32) + (np.float32(0) if sums.late_bias is None else sums.late_bias)
    ends = (
        (scaling.residual.low, scaling.residual.high)
        if scaling.residual
        else (scaling.low - scaling.zero_point, scaling.high - scaling.zero_point)
    )
    lowest, highest = np.clip(np.rint(values * scaling.factor), *ends)
    # A dead channel has one result for every input, but often a huge bias or factor, which would slow all the others.
    is_dead = lowest == highest
    if sums.late_bias is not None and sums.late_bias[~is_dead].any():
        return None
    levels = lowest.astype(np.int64)
    scaling = scaling.in_integers() if cpu.pipeline.rounds_in_integers else scaling
    if is_dead.any():
        weights = np.where(is_dead[:, None, None, None], 0, sums.weights)
        scaling = scaling if scaling.multiplier else scaling.with_constants(is_dead)
        bias = np.where(is_dead, np.rint(levels / np.where(is_dead, scaling.factor, 1)), sums.bias).astype(np.int64)
        sums = replace(sums, weights=weights, bias=bias, late_bias=None)
    largest = np.where(is_dead, np.abs(levels), np.abs(extremes).max(axis=0))
    return Requantized(sums, scaling, scaling.rounding(largest, cpu.pipeline.has_spare_loads))


def _with_residual(node: Node, op: Conv, sums: Sums, cpu: Cpu) -> Requantization | None:
    """For a dense layer that a quantized model's ADD was fused into."""
    output, (other, *more) = node.output, node.inputs[3:] or [node.output]
    storages = [tensor.quantization for tensor in (other, output) if tensor.quantization and not per_channel(tensor)]
    if more or op.groups > 1 or len(storages) < 2 or (other.shape, other.dtype) != (output.shape, output.dtype):
        return None
    added = op.epilogue.of if isinstance(op.epilogue, Clamp) else op.epilogue
    match added:
        case Apply("add", (Requantize() as first, Operand(1)) | (Operand(1), Requantize() as first)):
            bounds = plain_bounds(first.of)
        case _:
            return None
    if bounds is None or output.dtype.itemsize > 1 or np.dtype(first.dtype).itemsize > 1:
        return None
    own, (theirs, storage) = Quantization.of(first.scale, first.zero_point), storages
    low, high = (int(end) - first.zero_point for end in own.quantize(np.array(bounds), np.dtype(first.dtype)))
    reciprocal = float(np.float32(1) / storage.scale[0])
    residual = Residual(low, high, float(own.scale[0]), int(theirs.zero_point[0]), float(theirs.scale[0]), reciprocal)
    clamp = replace(op.epilogue, of=IDENTITY) if isinstance(op.epilogue, Clamp) else IDENTITY
    last = requantization_of(node, replace(op, epilogue=clamp), sums)
    assert last and sums.scale is not None
    factor = sums.scale * (np.float32(1) / own.scale)
    rounded = replace(output, dtype=np.dtype(first.dtype), quantization=own)
    found = cpu.pipeline.dialect == "a64" and in_integers(
        replaced(op.epilogue, first, IDENTITY), rounded, other, output
    )
    if found:
        offset = found.third + first.zero_point * found.first
        integers = IntegerResidual(low, high, found.first, found.second, offset, found.form.shift)
        ends = (np.full_like(last.low, end) for end in (found.low, found.high))
        return Requantization(factor, np.zeros_like(last.zero_point), *ends, residual=integers)
    is_usual = residual.largest < SMALL_LEVELS and storage.scale[0] >= LEAST_ORDINARY
    return replace(last, factor=factor, residual=residual) if is_usual else None
