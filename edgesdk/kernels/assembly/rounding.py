"""From a tile's int32 sums to stored values, by the rule of docs/arithmetic.md in as few instructions as it allows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgesdk.arithmetic.rounding import ROUNDER, ROUNDING_LIMIT
from edgesdk.graph.tensor import Array
from edgesdk.kernels.assembly.assembler import Address, Assembler
from edgesdk.kernels.assembly.multiplier import Multiplier, exact_multiplier

_ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))
# From here up to twice as much, the floats are the whole numbers.
_WHOLE = np.float32(2**23)
# Levels below this fit int16, with any zero point.
SMALL_LEVELS = 2**15 - 258


@dataclass(frozen=True)
class Rounding:
    """What the code depends on. The default stores the sums as they are."""

    dtype: str = "int32"
    # Sums are small enough to be added to ROUNDER's bits, so that subtracting ROUNDER converts them to float.
    small_sums: bool = False
    # Results fit int16, so adding ROUNDER leaves them in the low half of each lane.
    small_levels: bool = False
    adds_zero_point: bool = False
    raises: bool = False
    lowers: bool = False
    # Sums are added to the bits of 2**23 instead, and one fused multiply-add both converts and scales them. That is
    # exact from zero up. Negative sums come out too small in size, so this needs a ReLU that discards them.
    fuses: bool = False
    # Whether a `Residual` is added, of the output's type.
    has_residual: bool = False
    # If not zero, it is an `IntegerResidual` with this shift.
    residual_shift: int = 0
    # If not zero, that of a `Multiplier`, which stands in for the factor.
    shift: int = 0
    # Whether the bytes then go through a table, in an `OverlappedLookup`.
    looks_up: bool = False

    @property
    def can_interleave(self) -> bool:
        """Whether neighbouring vectors of sums may hold even and odd channels, which are quickest to join."""
        return self.small_levels and not self.has_residual

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def table_bytes(self, channels: int) -> dict[str, int]:
        """The size of each table that a block of channels needs, in their order."""
        sizes = {
            "factor": 4 * channels * (self.itemsize < 4),
            "addend": 4 * channels * self.fuses,
            "rounder": 16 * (self.small_sums or self.small_levels),
            "residual": 64 * self.has_residual,
            "zero_point": 2 * self.itemsize * channels * self.adds_zero_point,
            "low": self.itemsize * channels * self.raises,
            "high": self.itemsize * channels * self.lowers,
        }
        return {name: size + -size % 16 for name, size in sizes.items() if size}


@dataclass(frozen=True)
class Residual:
    """A quantized model's ADD after a layer. The scaled sum is first rounded to that layer's own levels.

    levels = (clip(round(scaled sum), low, high) * scale + (other - other_zero_point) * other_scale) * reciprocal
    """

    low: int
    high: int
    scale: float
    other_zero_point: int
    other_scale: float
    reciprocal: float

    @property
    def largest(self) -> float:
        return 256 * (self.scale + self.other_scale) * self.reciprocal

    def table(self) -> Array:
        floats = np.array(
            [[self.low] * 4, [self.high] * 4, [self.scale, self.other_scale, self.reciprocal, 0]], np.float32
        )
        return np.concatenate([floats.view(np.uint8).ravel(), np.full(16, self.other_zero_point % 256, np.uint8)])


@dataclass(frozen=True)
class IntegerResidual:
    """The same where integers are exact.

    stored = (clip(round(scaled sum), low, high) * factor + other * other_factor + offset) >> shift
    """

    low: int
    high: int
    factor: int
    other_factor: int
    offset: int
    shift: int

    @property
    def largest(self) -> float:
        return 1 << (31 - self.shift)

    def table(self) -> Array:
        """The levels are those in the low bits of ROUNDER."""
        low, high, offset = (
            _ROUNDER_BITS + self.low,
            _ROUNDER_BITS + self.high,
            self.offset - _ROUNDER_BITS * self.factor,
        )
        rows = np.array([[low] * 4, [high] * 4, [self.factor, self.other_factor, 0, 0], [offset] * 4], np.int64)
        return rows.astype(np.int32).view(np.uint8).ravel()


@dataclass(frozen=True)
class Requantization:
    """stored = clip(round(float32(sum) * factor) + zero_point, low, high), with an entry for each channel."""

    factor: Array
    zero_point: Array
    low: Array
    high: Array
    residual: Residual | IntegerResidual | None = field(default=None, kw_only=True)
    multiplier: Multiplier | None = field(default=None, kw_only=True)

    def in_integers(self) -> "Requantization":
        """With a multiplier, if the results are bytes, all channels have one factor, and one is exact."""
        if self.residual or self.low.itemsize > 1 or np.any(self.factor != self.factor[0]):
            return self
        ends = int((self.low - self.zero_point).min()), int((self.high - self.zero_point).max())
        return replace(self, multiplier=exact_multiplier(float(self.factor[0]), *ends))

    def rounding(self, largest_sums: Array, may_fuse: bool) -> Rounding:
        """The shortest form that is exact for sums up to these sizes."""
        dtype, zero_point = self.low.dtype, self.zero_point
        limits = np.iinfo(dtype)
        raises, lowers = bool(np.any(self.low > limits.min)), bool(np.any(self.high < limits.max))
        if self.multiplier:
            return Rounding(
                dtype.name, False, False, bool(zero_point.any()), raises, lowers, shift=self.multiplier.shift
            )
        largest = self.residual.largest if self.residual else (largest_sums * self.factor.astype(np.float64)).max()
        small_levels = dtype.itemsize == 1 and bool(largest < SMALL_LEVELS)
        # An even zero point can join ROUNDER, since ties still go to the same neighbour.
        is_folded = bool(np.all(zero_point == zero_point[0])) and (
            zero_point[0] % 2 == 0 if small_levels else zero_point[0] == 0
        )
        small_sums = bool(largest_sums.max() < ROUNDING_LIMIT - 256)
        discards_negatives = self.residual.low >= 0 if self.residual else np.all(self.low >= zero_point)
        fuses = may_fuse and small_levels and bool(largest_sums.max() < _WHOLE and discards_negatives)
        flags = not is_folded, raises, lowers, fuses, bool(self.residual)
        residual_shift = self.residual.shift if isinstance(self.residual, IntegerResidual) else 0
        return Rounding(dtype.name, small_sums and not fuses, small_levels, *flags, residual_shift)

    def with_constants(self, channels: Array) -> "Requantization":
        """With a factor of 1 for the marked channels, whose sums will be their levels."""
        return replace(self, factor=np.where(channels, np.float32(1), self.factor))

    def start(self, rounding: Rounding) -> int:
        """What every sum starts from, besides its bias."""
        return int(_WHOLE.view(np.int32)) if rounding.fuses else self._rounder(rounding) * rounding.small_sums

    def tables(self, rounding: Rounding, lanes: Array, channels: Array) -> list[Array]:
        """For each block: `lanes` gives the channel of each sum, and `channels` that of each stored value."""
        factors = self.factor[lanes].astype(np.float32)
        found = {
            "factor": np.full(lanes.shape, self.multiplier.value, np.int32) if self.multiplier else factors,
            "addend": -_WHOLE * factors,
            "rounder": np.full((len(lanes), 4), self._rounder(rounding), np.int32),
            "residual": np.tile(self.residual.table() if self.residual else 0, (len(lanes), 1)),
            "zero_point": self.zero_point[channels].astype(np.int16 if rounding.itemsize == 1 else np.int32),
            "low": self.low[channels],
            "high": self.high[channels],
        }
        tables = [
            (found[name].copy().view(np.uint8), size) for name, size in rounding.table_bytes(lanes.shape[1]).items()
        ]
        return [np.pad(table, [(0, 0), (0, size - table.shape[1])]) for table, size in tables]

    def _rounder(self, rounding: Rounding) -> int:
        return _ROUNDER_BITS + (0 if rounding.adds_zero_point else int(self.zero_point[0]))


class Rounder:
    """Stores the pixels of one tile. With `interleaves`, neighbouring vectors hold even and odd channels."""

    def __init__(self, asm: Assembler, rounding: Rounding, tables: Address, channels: int, interleaves: bool) -> None:
        self._asm, self._rounding, self._interleaves = asm, rounding, interleaves
        self._sign = "u" if rounding.dtype == "uint8" else "s"
        self._places: dict[str, Address] = {}
        for name, size in rounding.table_bytes(channels).items():
            self._places[name], tables = tables, tables.plus(size)
        self._loaded: dict[tuple[str, int], str] = {}

    def store(self, sums: Sequence[str], address: Address, residual: Address | None = None) -> None:
        """Rounds one pixel's vectors of four sums, in place."""
        asm, rounding = self._asm, self._rounding
        vectors, lanes = list(sums), 4
        if rounding.itemsize < 4:
            vectors, lanes = [self._to_int16(sums, first, residual) for first in range(0, len(sums), 2)], 8
        if rounding.itemsize == 1:
            vectors, lanes = [self._to_bytes(*vectors[first : first + 2]) for first in range(0, len(vectors), 2)], 16
        shape = {16: "16b", 8: "8h", 4: "4s"}[lanes]
        for number, vector in enumerate(vectors):
            for is_needed, name, table in ((rounding.raises, "max", "low"), (rounding.lowers, "min", "high")):
                if is_needed:
                    asm(f"{self._sign}{name} {vector}.{shape}, {vector}.{shape}, {self._table(table, number)}.{shape}")
            asm.store(vector, address.plus(16 * number), min(16, 4 * len(sums) * rounding.itemsize - 16 * number))

    def _scaled(self, total: str, number: int) -> str:
        asm, rounding = self._asm, self._rounding
        if rounding.fuses:
            v = asm.load(self._places["addend"].plus(16 * number))
            asm(f"fmla {v}.4s, {total}.4s, {self._table('factor', number)}.4s")
            return v
        asm(
            f"fsub {total}.4s, {total}.4s, {self._table('rounder')}.4s"
            if rounding.small_sums
            else f"scvtf {total}.4s, {total}.4s"
        )
        asm(f"fmul {total}.4s, {total}.4s, {self._table('factor', number)}.4s")
        return total

    def _add_residual(self, vectors: Sequence[str], address: Address) -> None:
        asm, rounder, other = self._asm, self._table("rounder"), self._asm.load(address, 8)
        low, high, scales, zero_point = (self._table("residual", number) for number in range(4))
        asm(f"{self._sign}subl {other}.8h, {other}.8b, {zero_point}.8b")
        for v, half in zip(
            vectors, (f"saddw $.4s, {rounder}.4s, {other}.4h", f"saddw2 $.4s, {rounder}.4s, {other}.8h"), strict=True
        ):
            for name, operand in (("fmax", low), ("fmin", high), ("fadd", rounder), ("fsub", rounder)):
                asm(f"{name} {v}.4s, {v}.4s, {operand}.4s")
            asm(f"fmul {v}.4s, {v}.4s, {scales}.s[0]")
            added = asm.vector(half)
            asm(f"fsub {added}.4s, {added}.4s, {rounder}.4s")
            asm(f"fmul {added}.4s, {added}.4s, {scales}.s[1]")
            asm(f"fadd {v}.4s, {v}.4s, {added}.4s")
            asm(f"fmul {v}.4s, {v}.4s, {scales}.s[2]")

    def _with_integer_residual(self, sums: Sequence[str], first: int, address: Address) -> str:
        """The high halves of eight totals."""
        asm, other = self._asm, self._asm.load(address, 8)
        low, high, factors, offset = (self._table("residual", number) for number in range(4))
        vectors = [self._scaled(sums[number], number) for number in (first, first + 1)]
        asm(f"{self._sign}xtl {other}.8h, {other}.8b")
        for v, (suffix, lanes) in zip(vectors, (("", "4h"), ("2", "8h")), strict=True):
            for name, operand in (("fadd", self._table("rounder")), ("smax", low), ("smin", high)):
                asm(f"{name} {v}.4s, {v}.4s, {operand}.4s")
            asm(f"mul {v}.4s, {v}.4s, {factors}.s[0]")
            asm(f"mla {v}.4s, {asm.vector(f'sxtl{suffix} $.4s, {other}.{lanes}')}.4s, {factors}.s[1]")
            asm(f"addhn{suffix} {vectors[0]}.{lanes}, {v}.4s, {offset}.4s")
        return vectors[0]

    def _to_int16(self, sums: Sequence[str], first: int, residual: Address | None) -> str:
        rounding = self._rounding
        if residual and rounding.residual_shift:
            return self._with_integer_residual(sums, first, residual.plus(4 * first))
        v = self._in_integers(*sums[first : first + 2]) if rounding.shift else self._in_floats(sums, first, residual)
        if rounding.adds_zero_point and rounding.itemsize == 1:
            self._asm(f"sqadd {v}.8h, {v}.8h, {self._table('zero_point', first // 2)}.8h")
        return v

    def _in_integers(self, low: str, high: str) -> str:
        for v in (low, high):
            self._asm(f"sqdmulh {v}.4s, {v}.4s, {self._table('factor')}.4s")
        self._asm(f"sqrshrn {low}.4h, {low}.4s, #{self._rounding.shift}")
        self._asm(f"sqrshrn2 {low}.8h, {high}.4s, #{self._rounding.shift}")
        return low

    def _in_floats(self, sums: Sequence[str], first: int, residual: Address | None) -> str:
        asm, rounding = self._asm, self._rounding
        low, high = (self._scaled(sums[number], number) for number in (first, first + 1))
        if residual:
            self._add_residual((low, high), residual.plus(4 * first))
        for number, v in enumerate((low, high), first):
            asm(
                f"fadd {v}.4s, {v}.4s, {self._table('rounder')}.4s"
                if rounding.small_levels
                else f"fcvtns {v}.4s, {v}.4s"
            )
            if rounding.adds_zero_point and rounding.itemsize == 2:
                asm(f"sqadd {v}.4s, {v}.4s, {self._table('zero_point', number)}.4s")
        if rounding.small_levels and (self._interleaves or asm.pipeline.busy.shuffle <= 2):
            asm(f"{'trn1' if self._interleaves else 'uzp1'} {low}.8h, {low}.8h, {high}.8h")
        else:
            name = "xtn" if rounding.small_levels else "sqxtn"
            asm(f"{name} {low}.4h, {low}.4s")
            asm(f"{name}2 {low}.8h, {high}.4s")
        return low

    def _to_bytes(self, low: str, high: str | None = None) -> str:
        shift = f", #{self._rounding.residual_shift - 16}" * bool(self._rounding.residual_shift)
        name = ("sqshr" if shift else "sqxt") + ("un" if self._rounding.dtype == "uint8" else "n")
        self._asm(f"{name} {low}.8b, {low}.8h{shift}")
        if high:
            self._asm(f"{name}2 {low}.16b, {high}.8h{shift}")
        return low

    def _table(self, name: str, number: int = 0) -> str:
        if (name, number) not in self._loaded:
            self._loaded[name, number] = self._asm.load(self._places[name].plus(16 * number))
        return self._loaded[name, number]
