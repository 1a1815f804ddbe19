"""Operators that compute on tensors of any rank."""

from dataclasses import dataclass
from typing import Literal

from edgesdk.graph.formula import Formula
from edgesdk.graph.ops import Op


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
