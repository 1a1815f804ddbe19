"""Sums and products of two quantized bytes in integers, where that gives float's result for all 65,536 pairs."""

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import halide as hl
import numpy as np

from edgesdk.graph import Quantization, Tensor
from edgesdk.graph.formula import Apply, Clamp, Formula, Operand, Requantize
from edgesdk.graph.lookups import holds_bytes
from edgesdk.graph.tensor import Array
from edgesdk.kernels.assembly.multiplier import nearby_multipliers
from edgesdk.kernels.tables import stored_results

# A sum's high half is shifted by 1 to 8 more bits. Few shifts are tried, so that layers share their kernels.
_SUM_SHIFTS = (22, 21, 19)
_NUDGES = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda pair: abs(pair[0]) + abs(pair[1]))


@dataclass(frozen=True)
class IntegerForm:
    """What the code depends on.

    A sum stores (a * first + b * second + third) >> shift, and a product stores
    round((a - first) * (b - second) * third / 2**(31 + shift)) + zero_point, with halves rounded up.
    """

    is_product: bool
    shift: int
    # Whether results have narrower limits than their type.
    is_limited: bool

    def stored(self, a: hl.Expr, b: hl.Expr, constants: list[hl.Expr], kind: hl.Type) -> hl.Expr:
        first, second, third, zero_point, low, high = constants
        if self.is_product:
            left, right = (hl.i16(hl.widening_sub(x, hl.cast(x.type(), zero))) for x, zero in ((a, first), (b, second)))
            scaled = hl.mul_shift_right(hl.widening_mul(left, right), third, 31)
            rounded = hl.saturating_cast(hl.Int(16), hl.rounding_shift_right(scaled, hl.u32(self.shift)))
            levels = hl.saturating_add(rounded, hl.i16(zero_point))
        else:  # Unsigned, since it may wrap around on the way.
            total = hl.u32(hl.i32(a)) * hl.u32(first) + hl.u32(hl.i32(b)) * hl.u32(second) + hl.u32(third)
            levels = hl.i16(hl.u16(total >> 16)) >> hl.u16(self.shift - 16)
        value = hl.saturating_cast(kind, levels)
        return hl.clamp(value, hl.cast(kind, low), hl.cast(kind, high)) if self.is_limited else value

    def work(self) -> Counter[str]:
        """Instructions for a vector of bytes, in which a multiply of int32 counts twice."""
        counts = Counter(multiply=12, simple=12) if self.is_product else Counter(multiply=16, simple=18)
        return counts + Counter(simple=2 * self.is_limited, load=2, store=1, scalar=2)


class InIntegers(NamedTuple):
    form: IntegerForm
    first: int
    second: int
    third: int
    zero_point: int
    low: int
    high: int


class _Storage(NamedTuple):
    dtype: str
    scale: float
    zero_point: int

    @property
    def tensor(self) -> Tensor:
        return Tensor("", (), np.dtype(self.dtype), Quantization.of(self.scale, self.zero_point))

    @property
    def values(self) -> Array:
        return np.arange(256) + np.iinfo(self.dtype).min


def in_integers(formula: Formula, first: Tensor, second: Tensor, output: Tensor) -> InIntegers | None:
    """None unless the formula adds, subtracts or multiplies its two operands, and some constants are exact."""
    storages = [
        _Storage(tensor.dtype.name, float(tensor.quantization.scale[0]), int(tensor.quantization.zero_point[0]))
        for tensor in (first, second, output)
        if tensor.quantization and holds_bytes(tensor)
    ]
    return _search(formula, *storages) if len(storages) == 3 else None


@functools.lru_cache(maxsize=1024)
def _search(formula: Formula, first: _Storage, second: _Storage, output: _Storage) -> InIntegers | None:
    core = formula
    while isinstance(core, Clamp | Requantize):
        core = core.of
    match core:
        case Apply("add" | "sub" | "mul" as function, (Operand(left), Operand(right))) if left != right:
            pairs = [each.ravel() for each in np.meshgrid(first.values, second.values)]
        case _:
            return None
    numbers = [storage.tensor.real(x).astype(np.float32) for storage, x in zip((first, second), pairs, strict=True)]
    expected = stored_results(formula, numbers, output.tensor).astype(np.int64)
    if function == "mul":
        return _product(pairs, expected, first, second, output)
    signs = [-1 if function == "sub" and number == right else 1 for number in (0, 1)]
    slopes = [sign * storage.scale / output.scale for sign, storage in zip(signs, (first, second), strict=True)]
    return _sum(pairs, expected, slopes, output)


def _sum(pairs: list[Array], expected: Array, slopes: list[float], output: _Storage) -> InIntegers | None:
    low, high = int(expected.min()), int(expected.max())
    if low == high or not all(abs(slope) < 256 for slope in slopes):
        return None
    # Pairs whose result is not at a limit bound the third constant, from below or from above.
    raised, lowered = expected > low, expected < high
    for shift, nudges in itertools.product(_SUM_SHIFTS, _NUDGES):
        factors = [round(slope * 2**shift) + nudge for slope, nudge in zip(slopes, nudges, strict=True)]
        totals = pairs[0] * factors[0] + pairs[1] * factors[1]
        least = (expected << shift) - totals
        third, most = int(least[raised].max()), int(least[lowered].min()) + 2**shift - 1
        if third <= most and np.abs(totals + third).max() < 2**31:
            form = IntegerForm(False, shift, _is_limited(low, high, output))
            return InIntegers(form, factors[0], factors[1], third, 0, low, high)
        if third > most + 2 ** (shift - 10):  # No nudge makes up for that.
            break
    return None


def _product(
    pairs: list[Array], expected: Array, first: _Storage, second: _Storage, output: _Storage
) -> InIntegers | None:
    low, high = int(expected.min()), int(expected.max())
    products = (pairs[0] - first.zero_point) * (pairs[1] - second.zero_point)
    factor = math.prod((first.scale, second.scale)) / output.scale
    for multiplier in nearby_multipliers(factor):
        if np.array_equal((multiplier.levels(products) + output.zero_point).clip(low, high), expected):
            form = IntegerForm(True, multiplier.shift, _is_limited(low, high, output))
            return InIntegers(form, first.zero_point, second.zero_point, multiplier.value, output.zero_point, low, high)
    return None


def _is_limited(low: int, high: int, output: _Storage) -> bool:
    return (low, high) != (output.values[0], output.values[-1])
