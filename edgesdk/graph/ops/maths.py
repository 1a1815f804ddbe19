"""Operators that compute on tensors of any rank."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgesdk.graph.formula import Formula
from edgesdk.graph.ops import Op
from edgesdk.graph.tensor import Array


@dataclass(frozen=True)
class Elementwise(Op):
    """A formula of the inputs, broadcast as in NumPy. The identity converts: quantize, dequantize or cast."""

    formula: Formula


@dataclass(frozen=True)
class Reduce(Op):
    """Collapses sorted, non-negative `axes`. The output may keep or drop them. Ties go to the first index."""

    kind: Literal["sum", "mean", "prod", "max", "min", "any", "all", "argmax", "argmin"]
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Softmax(Op):
    """softmax(beta * input) over the last axis, or its logarithm."""

    beta: float = 1.0
    log: bool = False


@dataclass(frozen=True)
class Normalize(Op):
    """Over `axes`: (x - mean) / sqrt(variance + epsilon) for `standard`, x / max(length, epsilon) for `l2`.

    Two more inputs, if present, are a gain and a shift that broadcast to the result.
    """

    kind: Literal["standard", "l2"]
    axes: tuple[int, ...]
    epsilon: float


@dataclass(frozen=True)
class MatMul(Op):
    """The product of two stacks of matrices, whose leading axes broadcast. Either may be stored transposed."""

    transpose_left: bool = False
    transpose_right: bool = False


@dataclass(frozen=True)
class Resize(Op):
    """Resamples an image to the output's size."""

    method: Literal["bilinear", "nearest"]
    align_corners: bool = False
    half_pixel_centers: bool = False

    def line(self, source: int, size: int) -> tuple[int, int, int]:
        """(step, start, unit): bilinear output i lies at (i * step + start) / unit on an axis of `source` inputs."""
        step, unit = (source - 1, size - 1) if self.align_corners and size > 1 else (source, size)
        return (2 * step, step - unit, 2 * unit) if self.half_pixel_centers else (step, 0, unit)

    def nearest(self, source: int, size: int) -> Array:
        """The input that each output copies. The sum is in float32, since ties must fall as they do in TFLite."""
        step, _, unit = self.line(source, size)
        centres = np.arange(size, dtype=np.float32) + np.float32(0.5 * self.half_pixel_centers)
        positions = (centres * (np.float32(step) / np.float32(unit))).astype(np.float64)
        return np.minimum(np.floor(positions + 0.5 * self.align_corners), source - 1).astype(np.int32)

    def reach(self, source: int, size: int, begin: int, end: int) -> tuple[int, int]:
        """The input range that outputs `begin` up to `end` read, on an axis resized from `source` to `size`."""
        if self.method == "nearest":
            picks = self.nearest(source, size)
            return int(picks[begin]), int(picks[end - 1]) + 1
        step, start, unit = self.line(source, size)
        first, last = (begin * step + start) // unit, ((end - 1) * step + start) // unit + 1
        return min(max(first, 0), source - 1), min(last, source - 1) + 1
