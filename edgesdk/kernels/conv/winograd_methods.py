"""The mathematics of Winograd's method in integers, which gives exactly the direct method's sums.

The weights' transform is scaled to whole numbers, so the result is a multiple of the true sum. The work is done
modulo 2**32, where the odd part of that multiple has an inverse and the rest is a shift.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import halide as hl
import numpy as np

from edgesdk.graph.tensor import Array

Transform = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Method:
    """F(size x size, 3 x 3). Its result is the true sum times `odd << shift`."""

    size: int
    expand: Transform
    into: Transform
    back: Transform
    odd: int
    shift: int
    # The most that the transform multiplies a weight's size by.
    growth: int
    # Vector operations to transform one vector of a patch's inputs, and of its outputs.
    into_operations: int
    back_operations: int

    @property
    def span(self) -> int:
        return self.size + 2

    @property
    def matrix(self) -> Array:
        """What `expand` multiplies three weights by."""
        return np.array(self.expand(list(np.eye(3, dtype=np.int32))))


def _expand_four(g: Sequence[Any]) -> list[Any]:
    ends, far, middle = g[0] + g[2], g[0] + g[2] * 4, g[1] * 2
    return [g[0] * 6, (ends + g[1]) * -4, (g[1] - ends) * 4, far + middle, far - middle, g[2] * 6]


def _into_four(d: Sequence[hl.Expr]) -> list[hl.Expr]:
    even, odd, near, far = d[4] - d[2] * 4, d[3] - d[1] * 4, d[4] - d[2], (d[3] - d[1]) * 2
    return [(d[0] - d[2]) * 4 + near, even + odd, even - odd, near + far, near - far, d[5] - d[3] - far * 2]


def _back_four(m: Sequence[hl.Expr]) -> list[hl.Expr]:
    near_sum, near_gap, far_sum, far_gap = m[1] + m[2], m[1] - m[2], m[3] + m[4], (m[3] - m[4]) * 2
    return [m[0] + near_sum + far_sum, near_gap + far_gap, near_sum + far_sum * 4, near_gap + (far_gap + m[5]) * 4]


METHODS = {
    2: Method(
        2,
        lambda g: [g[0] * 2, g[0] + g[2] + g[1], g[0] + g[2] - g[1], g[2] * 2],
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
        odd=1,
        shift=2,
        growth=9,
        into_operations=100,
        back_operations=44,
    ),
    4: Method(
        4,
        _expand_four,
        _into_four,
        _back_four,
        odd=9,
        shift=6,
        growth=144,
        into_operations=340,
        back_operations=210,
    ),
}


def transformed_weights(method: Method, taps: Array) -> Array:
    """From [outputs, 9 taps, inputs] to [outputs, places in a patch, inputs]."""
    along = method.matrix.astype(np.float32)
    return np.asarray(np.kron(along, along) @ taps.astype(np.float32)).astype(np.int32)
