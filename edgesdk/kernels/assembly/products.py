"""The ways to multiply a tile of pixels by a block of weights, each with the order in which it reads those weights."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from edgesdk.base.division import round_up
from edgesdk.graph.nibbles import join_nibbles
from edgesdk.graph.tensor import Array
from edgesdk.kernels.assembly.assembler import Address, Assembler
from edgesdk.kernels.assembly.listing import VECTOR_REGISTERS

# The registers of a tile's sums, a list for each pixel.
Sums = list[list[str]]
# The address of a pixel's input, by its place within the step.
Inputs = Callable[[int, int], Address]
# With inputs from -128 to 127, int16 holds the sum of any weights whose sizes add up to this.
INT16_WEIGHT = 255
# Marks a register of starting sums that several pixels share.
SHARED = "="
# What a loop adds to each step.
LOOP = Counter(scalar=2)
# In each turn, place i of four has the lane that was loaded to i ^ this.
_TURNS = (0, 1, 3, 2)


@dataclass(frozen=True)
class Product:
    """One step multiplies `depth` inputs of each pixel; a last, shorter one has a multiple of `grain`."""

    depth: int
    # Whether weights of four bits are stored two to a byte: those of one load, and in the high halves the next one's.
    nibbles: bool = field(default=False, kw_only=True)

    instruction: ClassVar[str]
    grain: ClassVar[int]
    input_type: ClassVar[str] = "int8"
    pixel_multiple: ClassVar[int] = 1
    # If not zero, what is left after the whole steps is taken at most this many at a time.
    short_step: ClassVar[int] = 0

    def __str__(self) -> str:
        return f"{type(self).__name__}{self.depth}/{self.storage}"

    @property
    def weight_type(self) -> str:
        return "int8"

    @property
    def storage(self) -> str:
        return "int4" if self.nibbles else self.weight_type

    def stored_bytes(self, count: int) -> int:
        """Of so many weights."""
        return count // 2 if self.nibbles else count * np.dtype(self.weight_type).itemsize

    def load_size(self, count: int) -> int:
        """How many byte weights a register takes at once, in a step of `count` inputs."""
        return 16

    def stored(self, weights: Array) -> Array:
        """[blocks, channels, a step's inputs] as they lie in memory."""
        packed = self.pack(weights).astype(self.weight_type)
        return join_nibbles(packed.reshape(-1, self.load_size(weights.shape[2])), 0) if self.nibbles else packed

    def load_bytes(self, asm: Assembler, weights: Address, registers: int, count: int) -> Iterator[str]:
        """Byte weights of a step of `count` inputs, each register loaded no sooner than it is asked for."""
        size, loads = self.load_size(count), registers // 2 if self.nibbles else registers
        halves = (asm.load(weights.plus(size * number), size) for number in range(loads))
        lanes = "16b" if size == 16 else "8b"
        for loaded in asm.load_all(weights, loads) if size == 16 else halves:
            if self.nibbles:
                low = asm.vector(f"shl $.{lanes}, {loaded}.{lanes}, #4")
                for register in (low, loaded):
                    asm(f"sshr {register}.{lanes}, {register}.{lanes}, #4")
                yield low
            yield loaded

    def fit(self, weights: Array) -> Array:
        """As much of [blocks, channels, a step's inputs] as it can take. The rest are outliers."""
        limits = np.iinfo(self.weight_type)
        return np.clip(weights, limits.min, limits.max)

    def pack(self, weights: Array) -> Array:
        """[blocks, channels, a step's inputs] in the order of reading."""
        return weights.reshape(*weights.shape[:2], -1, self.grain).swapaxes(1, 2)

    def spread(self, starts: Array) -> Array:
        """[blocks, channels] of starting sums, as a pixel's registers hold them."""
        return starts

    def correction(self, weights: Array) -> Array | int:
        """What a step's weights add to [blocks, channels] of sums besides their products."""
        return 0

    def start(self, asm: Assembler, starts: list[Address], channels: int) -> Sums:
        vectors = self.spread(np.zeros((1, channels))).size // 4
        return [list(asm.load_all(address, vectors)) for address in starts[:: self.pixel_multiple]]

    def step(self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int) -> None:
        raise NotImplementedError

    def gather(self, asm: Assembler, sums: Sums) -> Sums:
        """Each pixel's sums, four channels to a vector."""
        return sums


class Dot(Product):
    """Four products to a lane, of four inputs that every lane shares."""

    instruction, grain = "sdot", 4

    def step(self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int) -> None:
        each = len(sums[0])
        pixels: list[str] = []
        # Loads in a row would leave the multipliers idle, so each pixel's comes before a few products of its own.
        held = 1 if asm.pipeline.in_order else 4 if len(sums) * (each + 1) + 4 <= VECTOR_REGISTERS else 2
        loaded = enumerate(self.load_bytes(asm, weights, count // 4 * each, count))
        while group := list(itertools.islice(loaded, held)):
            for pixel, row in enumerate(sums):
                if pixel == len(pixels):
                    pixels.append(asm.load(inputs(pixel, 0), 1 << (count - 1).bit_length()))
                for number, w in group:
                    asm(f"sdot {row[number % each]}.4s, {w}.16b, {pixels[pixel]}.4b[{number // each}]")


class Matrix(Product):
    """Two pixels by two channels in one instruction, of eight products each."""

    instruction, grain, pixel_multiple = "smmla", 8, 2

    def spread(self, starts: Array) -> Array:
        return np.tile(starts.reshape(len(starts), -1, 2), 2)

    def step(self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int) -> None:
        pairs = [[inputs(2 * pair + pixel, 0) for pixel in (0, 1)] for pair in range(len(sums))]
        if count == 8:
            halves = [[asm.load_halves(*pair)] for pair in pairs]
        else:
            loaded = ([asm.load(address) for address in pair] for pair in pairs)
            halves = [[asm.vector(f"trn{half} $.2d, {a}.2d, {b}.2d") for half in (1, 2)] for a, b in loaded]
        for number, w in enumerate(self.load_bytes(asm, weights, count // 8 * len(sums[0]), count)):
            half, vector = divmod(number, len(sums[0]))
            for row, x in zip(sums, halves, strict=True):
                asm(f"smmla {row[vector]}.4s, {x[half]}.16b, {w}.16b")

    def gather(self, asm: Assembler, sums: Sums) -> Sums:
        pixels: Sums = []
        for row in sums:
            pairs = zip(row[::2], row[1::2], strict=True)
            parted = [[asm.vector(f"trn{pixel} $.2d, {a}.2d, {b}.2d") for pixel in (1, 2)] for a, b in pairs]
            pixels += map(list, zip(*parted, strict=True))
        return pixels


class _Pairs(Product):
    """Two byte products share an int16 lane, and neighbouring lanes are then added to the int32 sums."""

    instruction = "sadalp"

    def fit(self, weights: Array) -> Array:
        return np.clip(weights, -127, 127)  # twice -128 by -128 would overflow


class PairsAcross(_Pairs):
    """A vector has four channels. In a whole step the pairs of inputs take turns; a short one repeats each pair."""

    grain, short_step = 2, 4

    def load_size(self, count: int) -> int:
        return min(4 * count, 16)

    def pack(self, weights: Array) -> Array:
        blocks, channels, count = weights.shape
        pairs = weights.reshape(blocks, channels // 4, 4, -1, 2)
        return _in_turns(pairs) if count == 16 else pairs.swapaxes(2, 3)

    def step(self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int) -> None:
        pixels = [[asm.load(inputs(pixel, 0), count)] * 2 for pixel in range(len(sums))]
        if count < 16:
            for x in pixels:
                x[1:] = [asm.vector(f"dup $.8h, {x[0]}.h[1]")] if count > 2 else []
                asm(f"dup {x[0]}.8h, {x[0]}.h[0]")
        loaded = self.load_bytes(asm, weights, len(sums[0]) * max(count // 4, 1), count)
        for _ in _turns(asm, [x[0] for x in pixels]) if count == 16 else range(1):
            for vector, w in zip(range(len(sums[0])), loaded, strict=False):
                for row, x in zip(sums, pixels, strict=True):
                    _add_pairs(asm, row[vector], w, *x)


class PairsAlong(_Pairs):
    """A vector has one channel, and runs along the inputs. Its lanes are added up at the end."""

    grain = 8
    negates: ClassVar[bool] = False

    def load_size(self, count: int) -> int:
        return count

    def pack(self, weights: Array) -> Array:
        return weights

    def spread(self, starts: Array) -> Array:
        return _first_lanes(starts)

    def step(self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int) -> None:
        pixels = [asm.load(inputs(pixel, 0), count) for pixel in range(len(sums))]
        for channel, w in enumerate(self.load_bytes(asm, weights, len(sums[0]), count)):
            for row, x in zip(sums, pixels, strict=True):
                _add_pairs(asm, row[channel], w, *[x] * (count // 8), negates=self.negates)

    def gather(self, asm: Assembler, sums: Sums) -> Sums:
        return [_add_lanes(asm, row) for row in sums]


class NegatedPairs(PairsAlong):
    """Takes -128 in both operands. Two such products wrap around in int16, but their negative is right."""

    negates = True

    def fit(self, weights: Array) -> Array:
        return Product.fit(self, weights)

    def spread(self, starts: Array) -> Array:
        return _first_lanes(-starts)

    def gather(self, asm: Assembler, sums: Sums) -> Sums:
        pixels = super().gather(asm, sums)
        for total in (total for row in pixels for total in row):
            asm(f"neg {total}.4s, {total}.4s")
        return pixels


class InnerProduct(Product):
    """(x0 + w1) * (x1 + w0) is two products for one multiply, plus x0 * x1 and w0 * w1, which are taken off again.

    It pays where additions have a pipe of their own. The sums of an input and a weight must fit int16.
    """

    instruction, grain, input_type = "smlal", 16, "int16"

    @property
    def weight_type(self) -> str:
        return "int16"

    def pack(self, weights: Array) -> Array:
        blocks, channels, _ = weights.shape
        return _in_turns(weights.reshape(blocks, channels // 4, 4, -1, 1))

    def correction(self, weights: Array) -> Array:
        return np.asarray((weights[..., :8].astype(np.int64) * weights[..., 8:]).sum(axis=-1))

    def start(self, asm: Assembler, starts: list[Address], channels: int) -> Sums:
        return [[*row, asm.vector("movi $.2d, #0")] for row in super().start(asm, starts, channels)]

    def step(self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int) -> None:
        pixels, each = [list(asm.load_all(inputs(pixel, 0), 2)) for pixel in range(len(sums))], len(sums[0]) - 1
        for row, x in zip(sums, pixels, strict=True):
            _multiply_wide(asm, row[-1], *x)
        for turn in _turns(asm, [half for x in pixels for half in x]):
            for vector in range(each):
                w = list(asm.load_all(weights.plus(32 * (turn * each + vector)), 2))
                for row, x in zip(sums, pixels, strict=True):
                    left, right = (asm.vector(f"add $.8h, {x[half]}.8h, {w[1 - half]}.8h") for half in (0, 1))
                    _multiply_wide(asm, row[vector], left, right)

    def gather(self, asm: Assembler, sums: Sums) -> Sums:
        for *row, surplus in sums:
            for _ in range(2):
                asm(f"addp {surplus}.4s, {surplus}.4s, {surplus}.4s")
            for total in row:
                asm(f"sub {total}.4s, {total}.4s, {surplus}.4s")
        return [row[:-1] for row in sums]


@dataclass(frozen=True)
class Wide(Product):
    """16-bit inputs by lane, straight into the sums. `narrow` weights are stored as bytes and widened when read."""

    narrow: bool = False
    # Whether sums start from a bias. If not, the first products set them.
    is_biased: bool = True

    instruction, grain, input_type = "smlal", 1, "int16"

    @property
    def weight_type(self) -> str:
        return "int8" if self.narrow else "int16"

    def load_size(self, count: int) -> int:
        return 8

    def start(self, asm: Assembler, starts: list[Address], channels: int) -> Sums:
        """Every pixel names the same registers, until its first step gives it its own."""
        shared = list(asm.load_all(starts[0], channels // 4)) if self.is_biased else [""] * (channels // 4)
        return [[SHARED + register for register in shared] for _ in starts]

    def step(self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int) -> None:
        for _, pixel, vector, w, x in self._operands(asm, sums, inputs, weights, count, 4):
            for half, (suffix, lanes) in enumerate((("", "4h"), ("2", "8h")), 2 * vector):
                before, total = _own(asm, sums[pixel], half)
                if before not in ("", total):
                    asm(f"mov {total}.16b, {before}.16b")
                asm(f"{'smlal' if before else 'smull'}{suffix} {total}.4s, {w}.{lanes}, {x}")

    def load_wide(self, asm: Assembler, weights: Address, first: int, count: int) -> list[str]:
        """So many of a step's vectors of weights, in int16."""
        start = weights.plus(self.stored_bytes(8 * first))
        if not self.narrow:
            return list(asm.load_all(start, count))
        vectors = list(self.load_bytes(asm, start, count, self.depth))
        for w in vectors:
            asm(f"sxtl {w}.8h, {w}.8b")
        return vectors

    def _operands(
        self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int, held: int
    ) -> Iterator[tuple[int, int, int, str, str]]:
        """Each product's input, pixel and vector, with its weights and its lane. It holds so many inputs' weights."""
        each = len(sums[0]) // 2
        for first in range(0, count, held):
            total = min(held, count - first) * each
            vectors = self.load_wide(asm, weights, first * each, total)
            for pixel in range(len(sums)):
                x = asm.load(inputs(pixel, first), 8 if total <= 4 * each else 16)
                for number, w in enumerate(vectors):
                    yield first + number // each, pixel, number % each, w, f"{x}.h[{number // each}]"


@dataclass(frozen=True)
class Runs(Wide):
    """A `run` of products adds up in int16, eight lanes to a multiply, as far as its weights prove that safe."""

    run: int = 4

    instruction = "mla"
    # The most that the sizes of a run's weights may add up to.
    run_weight: ClassVar[int] = INT16_WEIGHT

    def __str__(self) -> str:
        return f"{type(self).__name__}{self.run}/{self.storage}"

    def fit(self, weights: Array) -> Array:
        """Leaves out whole inputs, since an outlier costs the same for one channel as for all."""
        whole = super().fit(weights)
        for first in range(0, weights.shape[2], self.run):
            kept = whole[..., first : first + self.run]
            sizes = np.abs(kept)
            while (excess := np.maximum(sizes.sum(axis=2) - self.run_weight, 0)).any():
                blocks = np.flatnonzero(excess.any(axis=1))
                worst = np.minimum(sizes[blocks], excess[blocks, :, None]).sum(axis=1).argmax(axis=1)
                kept[blocks, :, worst] = sizes[blocks, :, worst] = 0
        return whole

    def step(self, asm: Assembler, sums: Sums, inputs: Inputs, weights: Address, count: int) -> None:
        if count == 1:
            return super().step(asm, sums, inputs, weights, count)
        runs: dict[tuple[int, int], str] = {}
        for at, pixel, vector, w, x in self._operands(asm, sums, inputs, weights, count, 8 if self.run % 4 else 4):
            if at % self.run == 0:
                runs[pixel, vector] = asm.vector()
            run = runs[pixel, vector]
            asm(f"{'mla' if at % self.run else 'mul'} {run}.8h, {w}.8h, {x}")
            if (at + 1) % self.run == 0 or at == count - 1:
                for half, (suffix, lanes) in enumerate((("", "4h"), ("2", "8h")), 2 * vector):
                    before, total = _own(asm, sums[pixel], half)
                    asm(f"saddw{suffix} {total}.4s, {before}.4s, {run}.{lanes}")


def _own(asm: Assembler, row: list[str], number: int) -> tuple[str, str]:
    """The register that holds a sum, and the one to write it to."""
    before = row[number]
    if before.startswith(SHARED):
        row[number] = asm.vector()
    return before.removeprefix(SHARED), row[number]


def multiply_by_lane(asm: Assembler, low: str, high: str, weights: str, lane: str) -> None:
    asm(f"smlal {low}.4s, {weights}.4h, {lane}")
    asm(f"smlal2 {high}.4s, {weights}.8h, {lane}")


def step_sizes(product: Product, length: int, exact: bool) -> tuple[int, list[int]]:
    """How many whole steps cover `length` inputs, and the shorter ones after. `exact` ones load no more."""
    whole, rest = divmod(round_up(length, product.grain), product.depth)
    if product.short_step:
        return whole, [min(product.short_step, left) for left in range(rest, 0, -product.short_step)]
    return whole, [size for size in (8, 4, 2) if rest & size] if exact else [rest] * bool(rest)


def _turns(asm: Assembler, vectors: list[str]) -> Iterator[int]:
    """Brings each of four 16-bit lanes to each place in turn, in fewer instructions than repeating it takes."""
    for turn, mask in enumerate(_TURNS):
        name, lanes = {1: ("rev32", "8h"), 2: ("rev64", "4s")}[mask ^ _TURNS[turn - 1]]
        for vector in vectors * bool(turn):
            asm(f"{name} {vector}.{lanes}, {vector}.{lanes}")
        yield turn


def _in_turns(weights: Array) -> Array:
    """[blocks, vectors, 4 channels, 16-bit lanes of inputs, weights for a lane] in the order of `_turns`."""
    blocks, vectors, _, _, size = weights.shape
    fours, place = weights.reshape(blocks, vectors, 4, -1, 4, size), np.arange(4)
    # Indexing puts the place first.
    return np.stack([np.moveaxis(fours[:, :, place, :, place ^ mask], 0, 3) for mask in _TURNS], axis=1)


def _multiply_wide(asm: Assembler, total: str, left: str, right: str) -> None:
    asm(f"smlal {total}.4s, {left}.4h, {right}.4h")
    asm(f"smlal2 {total}.4s, {left}.8h, {right}.8h")


def _add_pairs(
    asm: Assembler, total: str, weights: str, first: str, second: str | None = None, *, negates: bool = False
) -> None:
    pair = asm.vector(f"smull $.8h, {weights}.8b, {first}.8b")
    if second:
        asm(f"smlal2 {pair}.8h, {weights}.16b, {second}.16b")
    if negates:
        asm(f"neg {pair}.8h, {pair}.8h")
    asm(f"sadalp {total}.4s, {pair}.8h")


def _first_lanes(starts: Array) -> Array:
    return np.pad(starts[..., None], [(0, 0), (0, 0), (0, 3)])


def _add_lanes(asm: Assembler, vectors: list[str]) -> list[str]:
    """The totals of every four vectors, as one."""
    for _ in range(2):
        for left, right in zip(vectors[::2], vectors[1::2], strict=True):
            asm(f"addp {left}.4s, {left}.4s, {right}.4s")
        vectors = vectors[::2]
    return vectors
