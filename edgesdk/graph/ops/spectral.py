"""Operators that make or read complex64 tensors."""

from dataclasses import dataclass
from typing import Literal

from edgesdk.graph.ops import Op


@dataclass(frozen=True)
class Fourier(Op):
    """The discrete Fourier transform of the last two axes, once they are cut or zero-padded to `size`.

    Both sizes are powers of two. The input is real, so the output has only the first `size[1] // 2 + 1` columns.
    """

    size: tuple[int, int]


@dataclass(frozen=True)
class ComplexPart(Op):
    """A real number from each complex one."""

    part: Literal["magnitude", "real", "imaginary"]
