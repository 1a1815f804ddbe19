"""Copies input rows to scratch, padded and in the type that the multiply reads."""

from collections.abc import Sequence

import halide as hl
import numpy as np

from edgesdk.graph.tensor import Array
from edgesdk.kernels.conv.products import Staging
from edgesdk.kernels.loops import vector_width
from edgesdk.kernels.nests import SCRATCH, last_update, loops, vector_loop
from edgesdk.kernels.ports import Index, Input
from edgesdk.targets.cpus import Cpu


def padding_table(zero_points: Array, dtype: np.dtype[np.generic], length: int) -> Array:
    """The stored values that mean zero: one for all, or `length` of them, channel after channel."""
    return np.resize(zero_points, length if zero_points.size > 1 else 1).astype(dtype)


def zero_at(padding: Input, position: Index) -> hl.Expr:
    return padding[position if padding.shape[0] > 1 else 0]


def padded(stored: hl.Expr, zero: hl.Expr, is_inside: hl.Expr) -> hl.Expr:
    """`stored` inside the image and `zero` outside. As a mask and an xor, it merges with the xor of staging."""
    if stored.type().is_float():
        return hl.select(is_inside, stored, zero)
    keep = hl.cast(stored.type(), -hl.i32(is_inside))
    return (stored & keep) ^ (zero & ~keep)


def scratch_func(staging: Staging, extents: Sequence[int], outer: Sequence[hl.Var]) -> hl.Func:
    """A buffer of these extents, to be written by updates and computed once for each value of `outer`."""
    staged, inner = hl.Func("staged"), [hl.Var() for _ in extents]
    staged[[*inner, *outer]] = hl.undef(staging.type)
    for var, extent in zip(inner, extents, strict=True):
        staged.bound(var, 0, extent)
    for var in outer:
        staged.bound_storage(var, 1)
    return staged.store_in(SCRATCH).hoist_storage_root()


def stage_row(
    cpu: Cpu,
    staged: hl.Func,
    staging: Staging,
    source: Input,
    padding: Input,
    at: Sequence[Index],
    to: Sequence[Index],
    first: int,
    left: int,
    length: int,
    rows: int = 0,
    pads: bool = True,
) -> None:
    """Writes staged[first..., *to] from source[..., *at]: `length` values a plane, of which `left` are padding.

    If it `pads`, the source is [images, rows, columns * channels] or one such image, and rows outside it are padding.
    With `rows`, it writes that many, and `at` starts with a function of their number.
    """
    right, lanes = min(length, left + source.shape[-1]), cpu.vector_bytes // staging.itemsize
    # A single row has its own loop for lying outside the image. Masking takes two more instructions a vector.
    branches = pads and not rows
    spans = [(0, min(left, length), True, False), (left, right, False, branches), (right, length * pads, True, False)]
    for begin, end, is_padding, is_conditional in spans + [(left, right, True, True)] * branches:
        for plane in range(staging.planes if begin < end else 0):
            copies = vector_loop(end - begin, vector_width(end - begin, lanes) if cpu.generated else lanes)
            nest, (lane, vector, *row) = loops(copies.width, copies.count, *[rows] * bool(rows))
            position = begin + copies.at(vector) + lane
            stored = zero = zero_at(padding, position)
            y, *image = (at[0](*row), *at[1:]) if rows else at
            if is_conditional:
                height = source.shape[-2]
                nest.where((y < 0) | (y >= height) if is_padding else (y >= 0) & (y < height))
                stored = zero if is_padding else source[position - left, hl.clamp(y, 0, height - 1), *image]
            elif not is_padding and pads:
                height = source.shape[-2]
                stored = padded(
                    source[position - left, hl.clamp(y, 0, height - 1), *image], zero, (y >= 0) & (y < height)
                )
            elif not is_padding:
                stored = source[position, y]
            staged[[first + plane * length + position, *row, *to]] = staging.stage(stored, source.dtype, zero, plane)
            copies.schedule(last_update(staged), lane, vector)
