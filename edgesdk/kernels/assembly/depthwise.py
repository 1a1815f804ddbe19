"""The routine of depthwise layers. It reads the image where it lies, eight channels of a few pixels at a time.

The weights start with a row of zero points, which stands for all padding. Each block of channels then has its starting
sums, its tables for rounding, and a vector of weights for each term.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from edgesdk.base.division import round_up
from edgesdk.graph.ops.windows import Window
from edgesdk.graph.tensor import Array, Shape
from edgesdk.kernels.assembly import dialects
from edgesdk.kernels.assembly.assembler import Address, Assembler
from edgesdk.kernels.assembly.calling import SYMBOL, Call, covering
from edgesdk.kernels.assembly.overlapped_lookup import TABLE_BYTES, OverlappedLookup
from edgesdk.kernels.assembly.products import INT16_WEIGHT
from edgesdk.kernels.assembly.rounding import Requantization, Rounder, Rounding
from edgesdk.targets.pipelines import Pipeline

CHANNELS = 8
Method = Literal["sdot", "smull", "smlal"]
# An input row of the tile, and a column of the window.
Tap = tuple[int, int]
_WEIGHT_BYTES = {"sdot": 32, "smull": 8, "smlal": 16}


@dataclass(frozen=True)
class Term:
    """What is added to one output row at once: the four taps of a dot product, a run in int16, or a single tap."""

    row: int
    taps: tuple[Tap, ...]
    # The number of its first vector of weights. A run has one for each tap.
    weights: int


@dataclass(frozen=True)
class DepthwiseTile:
    """Each of the `passes` over the pixels takes as many terms as the registers have room for."""

    method: Method
    window: Window
    stored: str
    pixels: int
    rows: int
    passes: tuple[tuple[Term, ...], ...]
    rounding: Rounding

    channels: ClassVar[int] = CHANNELS

    @property
    def input_rows(self) -> int:
        return (self.rows - 1) * self.window.stride[0] + self.window.size[0]

    @property
    def weights_offset(self) -> int:
        return 4 * CHANNELS + sum(self.rounding.table_bytes(CHANNELS).values())


def divide(
    method: Method, window: Window, rows: int, rows_a_pass: int, weights: Array
) -> tuple[tuple[tuple[Term, ...], ...], Array]:
    """The passes for weights [channels, rows, columns], and their vectors of weights as [channels, vectors, taps]."""
    (height, width), stride = window.size, window.stride[0]
    vectors: list[Array] = []

    def bytes_of(values: Array) -> Iterator[Array]:
        """Parts that each fit int8. Legacy weights, less their zero point, can need two or three."""
        yield (kept := np.clip(values, -127, 127) if method != "smlal" else values)
        yield from bytes_of(values - kept) if (values != kept).any() else ()

    def dot_terms(first: int) -> Iterator[Term]:
        count = min(4, (rows - 1) * stride + height - first)
        lines = [first + min(line, count - 1) for line in range(4 if count > 2 else 2)]
        # One or two rows fill a dot product with two columns.
        for column, row in itertools.product(range(0, width, 4 // len(lines)), range(rows)):
            taps = [(line, min(column + beside, width - 1)) for beside in range(4 // len(lines)) for line in lines]
            values = np.zeros((len(weights), 4), weights.dtype)
            for place, (line, at) in enumerate(taps):
                if taps.index((line, at)) == place and 0 <= line - row * stride < height:
                    values[:, place] = weights[:, line - row * stride, at]
            for kept in bytes_of(values) if any(0 <= line - row * stride < height for line in lines) else ():
                vectors.append(kept)
                yield Term(row, tuple(taps), len(vectors) - 1)

    def run_terms(first: int) -> Iterator[Term]:
        runs: list[tuple[int, list[Tap]]] = []
        load = np.zeros(len(weights), np.int64)
        for column, line in itertools.product(range(width), range(first, min(first + rows_a_pass, height))):
            for kept in bytes_of(weights[:, line, column]):
                load = load + np.abs(kept)
                if not runs or method == "smlal" or load.max() > INT16_WEIGHT:
                    runs.append((len(vectors), []))
                    load = np.abs(kept)
                runs[-1][1].append((line, column))
                vectors.append(kept[:, None])
        for row, (number, taps) in itertools.product(range(rows), runs):
            yield Term(row, tuple((line + row * stride, column) for line, column in taps), number)

    if method == "sdot":
        passes = [tuple(dot_terms(first)) for first in range(0, (rows - 1) * stride + height, 4)]
    else:
        passes = [tuple(run_terms(first)) for first in range(0, height, rows_a_pass)]
    return tuple(passes), np.stack(vectors, axis=1)


@dataclass(frozen=True)
class DepthwiseRoutine:
    tile: DepthwiseTile
    image: Shape
    width: int
    vectors: int

    @property
    def padding_bytes(self) -> int:
        tile = self.tile
        columns = (tile.pixels - 1) * tile.window.stride[1] + tile.window.span(1)
        return round_up(columns * self.image[3] * np.dtype(tile.stored).itemsize, 16)

    @property
    def block_bytes(self) -> int:
        return round_up(self.tile.weights_offset + self.vectors * _WEIGHT_BYTES[self.tile.method], 16)

    def pack(
        self, vectors: Array, starts: Array, zero_points: Array, channels: Array, requantization: Requantization | None
    ) -> Array:
        """`channels` [blocks, CHANNELS] says which channels each block has."""
        tile = self.tile
        sums = starts[channels].astype(np.int64) + (requantization.start(tile.rounding) if requantization else 0)
        weights = vectors[channels].swapaxes(1, 2).astype(np.int16 if tile.method == "smlal" else np.int8)
        parts = [
            sums.astype(np.int32),
            *(requantization.tables(tile.rounding, channels, channels) if requantization else []),
        ]
        blocks = np.hstack(
            [np.ascontiguousarray(each).view(np.uint8) for each in (*parts, weights.reshape(len(channels), -1))]
        )
        padding = np.resize(zero_points.astype(tile.stored), self.padding_bytes // np.dtype(tile.stored).itemsize)
        return np.concatenate(
            [padding.view(np.uint8), np.pad(blocks, [(0, 0), (0, self.block_bytes - blocks.shape[1])]).ravel()]
        )

    def assembly(self, pipeline: Pipeline) -> str:
        asm, tile, window = dialects.assembler(pipeline), self.tile, self.tile.window
        row_bytes = self.width * self.image[3] * tile.rounding.itemsize
        call = Call(asm, 3)
        top = call.times(call.begins[2], window.stride[0])
        asm.add(top, top, -window.padding[0])
        lookup = None
        if tile.rounding.looks_up:
            places = itertools.product(range(tile.pixels), range(tile.rows))
            offsets = [row * row_bytes + pixel * self.image[3] for pixel, row in places]
            lookup = OverlappedLookup(asm, asm.pointer(Address(call.weights)), call.output, offsets, CHANNELS)
            asm.add(call.weights, call.weights, TABLE_BYTES)

        with covering(
            asm, call.extents[2], tile.rows, {top: window.stride[0], call.output: row_bytes}, is_pipelined=False
        ):
            for first, count in self._columns():
                column = asm.constant(first)
                with asm.loop(asm.scalar(), count, is_pipelined=False) if count > 1 else asm.into(asm.code):
                    self._blocks(asm, call, top, column, first, lookup)
                    asm.add(column, column, tile.pixels)
        if lookup:
            lookup.finish()
        return dialects.function(asm, SYMBOL)

    def _columns(self) -> Iterator[tuple[int, int]]:
        """The first column and the count of each series of tiles. Only those clear of the padding share their code."""
        tile = self.tile

        def series(first: int) -> int:
            begin, end = tile.window.reach(1, first, first + tile.pixels)
            return -1 if begin >= 0 and end <= self.image[2] and first % tile.pixels == 0 else first

        starts = [min(first, self.width - tile.pixels) for first in range(0, self.width, tile.pixels)]
        for _, group in itertools.groupby(starts, series):
            firsts = list(group)
            yield firsts[0], len(firsts)

    def _blocks(
        self, asm: Assembler, call: Call, top: str, column: str, first: int, lookup: OverlappedLookup | None
    ) -> None:
        """All channels of the tile at `top` and `column`, whose padding is that of the tile at column `first`."""
        tile, window = self.tile, self.tile.window
        _, height, width, channels = self.image
        size, stored = np.dtype(tile.stored).itemsize, tile.rounding.itemsize
        left = asm.scalar(f"add $, {call.inputs}, {call.times(column, window.stride[1] * channels * size)}")
        asm.add(left, left, -window.padding[1] * channels * size)
        rows, row_bytes = asm.constant(height), asm.constant(width * channels * size)
        lines = []
        for line in range(tile.input_rows):
            lines.append(pointer := asm.pointer(Address(top, line * window.dilation[0])))
            asm(f"cmp {pointer}, {rows}")
            asm(f"madd {pointer}, {pointer}, {row_bytes}, {left}")
            asm(f"csel {pointer}, {pointer}, {call.weights}, lo")
        padding, block = asm.pointer(Address(call.weights)), asm.pointer(Address(call.weights, self.padding_bytes))
        outputs = [asm.scalar(f"add $, {call.output}, {call.times(column, channels * stored)}")]
        for row in range(1, 1 if lookup else tile.rows):
            outputs.append(asm.pointer(Address(outputs[0], row * self.width * channels * stored)))

        def inputs(line: int, at: int) -> Address:
            place = first * window.stride[1] - window.padding[1] + at
            if 0 <= place < width:
                return Address(lines[line], at * channels * size)
            # Each side loads its own padding, which would otherwise keep a register all the way across.
            return Address(padding, (place > 0 and at > 0) * channels * size)

        def write() -> None:
            writer = _Tile(asm, tile, inputs, block)
            if not lookup:
                return writer.write(lambda row, pixel: Address(outputs[row], pixel * channels * stored))
            with lookup.tile(outputs[0]):
                writer.write(lambda row, pixel: lookup.waiting_place(pixel * tile.rows + row))

        if channels == CHANNELS:
            return write()
        strides = dict.fromkeys([*lines, padding], size) | dict.fromkeys(outputs, stored)
        with covering(asm, asm.constant(channels), CHANNELS, strides) as loop:
            write()
            with asm.into(loop.advance):
                following = asm.pointer(Address(block, self.block_bytes))
                asm(f"cmp {loop.condition}, #0")
                asm(f"csel {block}, {following}, {block}, ne")


class _Tile:
    """Writes one tile. An input is loaded, and shuffled, once in each pass."""

    def __init__(self, asm: Assembler, tile: DepthwiseTile, inputs: Callable[[int, int], Address], block: str) -> None:
        self.asm, self.tile, self.inputs, self.block = asm, tile, inputs, Address(block)
        self.values: dict[object, list[str]] = {}

    def write(self, output: Callable[[int, int], Address]) -> None:
        asm, tile = self.asm, self.tile
        rounder = Rounder(asm, tile.rounding, self.block.plus(4 * CHANNELS), CHANNELS, interleaves=False)
        sums: dict[tuple[int, int], list[str]] = {}
        add = {"sdot": self._add_dot, "smull": self._add_run, "smlal": self._add_wide}[tile.method]
        for number, terms in enumerate(tile.passes, 1):
            self.values.clear()
            for pixel, row in itertools.product(range(tile.pixels), range(tile.rows)):
                for term in (term for term in terms if term.row == row):
                    taps = [
                        self.inputs(line, pixel * tile.window.stride[1] + column * tile.window.dilation[1])
                        for line, column in term.taps
                    ]
                    weights = self.block.plus(tile.weights_offset + term.weights * _WEIGHT_BYTES[tile.method])
                    sums[row, pixel] = add(sums.get((row, pixel)), taps, weights)
                if number == len(tile.passes):
                    rounder.store(sums[row, pixel], output(row, pixel))

    def _add_dot(self, sums: list[str] | None, taps: list[Address], weights: Address) -> list[str]:
        asm, sums = self.asm, sums or list(self.asm.load_all(self.block, 2))

        def pair(first: Address, second: Address) -> str:
            def zipped() -> list[str]:
                a, b = (self._once(each, functools.partial(self._load, each, 8))[0] for each in (first, second))
                return [self._signed(asm.vector(f"zip1 $.16b, {a}.16b, {b}.16b"))]

            return self._once((first, second), zipped)[0]

        def quads() -> list[str]:
            a, b = pair(*taps[:2]), pair(*taps[2:])
            return [asm.vector(f"zip{half} $.8h, {a}.8h, {b}.8h") for half in (1, 2)]

        operands = self._once(tuple(taps), quads), self._once(weights, lambda: list(asm.load_all(weights, 2)))
        for total, x, w in zip(sums, *operands, strict=True):
            asm(f"sdot {total}.4s, {x}.16b, {w}.16b")
        return sums

    def _add_run(self, sums: list[str] | None, taps: list[Address], weights: Address) -> list[str]:
        asm, run = self.asm, self.asm.vector()
        for number, tap in enumerate(taps):
            (x,) = self._once(tap, lambda tap=tap: [self._signed(asm.load(tap, 8))])  # type: ignore[misc]
            (w,) = self._once(weights.plus(8 * number), functools.partial(self._load, weights.plus(8 * number), 8))
            asm(f"{'smlal' if number else 'smull'} {run}.8h, {x}.8b, {w}.8b")
        before = sums or self._once("starts", lambda: list(asm.load_all(self.block, 2)))
        sums = sums or [asm.vector(), asm.vector()]
        asm(f"saddw {sums[0]}.4s, {before[0]}.4s, {run}.4h")
        asm(f"saddw2 {sums[1]}.4s, {before[1]}.4s, {run}.8h")
        return sums

    def _add_wide(self, sums: list[str] | None, taps: list[Address], weights: Address) -> list[str]:
        asm, stored, sums = self.asm, self.tile.stored, sums or list(self.asm.load_all(self.block, 2))

        def widened() -> list[str]:
            x = asm.load(taps[0], 16 if stored == "int16" else 8)
            if stored != "int16":
                asm(f"{'uxtl' if stored == 'uint8' else 'sxtl'} {x}.8h, {x}.8b")
            return [x]

        (x,), (w,) = self._once(taps[0], widened), self._once(weights, functools.partial(self._load, weights, 16))
        asm(f"smlal {sums[0]}.4s, {x}.4h, {w}.4h")
        asm(f"smlal2 {sums[1]}.4s, {x}.8h, {w}.8h")
        return sums

    def _signed(self, x: str) -> str:
        if self.tile.stored == "uint8":
            (sign,) = self._once("sign", lambda: [self.asm.vector("movi $.16b, #128")])
            self.asm(f"eor {x}.16b, {x}.16b, {sign}.16b")
        return x

    def _load(self, address: Address, size: int) -> list[str]:
        return [self.asm.load(address, size)]

    def _once(self, key: object, make: Callable[[], list[str]]) -> list[str]:
        if key not in self.values:
            self.values[key] = make()
        return self.values[key]


@functools.cache
def depthwise_work(tile: DepthwiseTile, pipeline: Pipeline) -> Counter[str] | None:
    """Counts of one tile's instructions by kind, or None if its vectors do not fit the registers."""
    asm = dialects.assembler(pipeline)
    lines, block = [asm.constant(0) for _ in range(tile.input_rows)], asm.constant(0)
    _Tile(asm, tile, lambda line, at: Address(lines[line], 16 * at), block).write(lambda *_: Address(block))
    return asm.counts() + Counter(scalar=10) if dialects.fits(asm) else None
