"""The routine of dense layers: for each block of channels, each row and each tile of pixels, sums and rounding.

A block's weights lie together: its starting sums, its tables for rounding, where its outliers are, and its steps.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgesdk.graph.tensor import Array
from edgesdk.kernels.assembly import dialects, listing
from edgesdk.kernels.assembly.assembler import Address, Assembler, Code
from edgesdk.kernels.assembly.calling import SYMBOL, Call, Link, covering
from edgesdk.kernels.assembly.instructions import Instruction, parse
from edgesdk.kernels.assembly.overlapped_lookup import TABLE_BYTES, OverlappedLookup
from edgesdk.kernels.assembly.products import SHARED, Product, Sums, multiply_by_lane, step_sizes
from edgesdk.kernels.assembly.rounding import Requantization, Rounder, Rounding
from edgesdk.targets.pipelines import Pipeline

# A tile with up to this many instructions in its steps has no inner loop, and an inner loop has at least that many.
_UNROLLED_UP_TO, _SHORTEST_LOOP = 700, 150
_OFFSET_BYTES = 8
_MOST_SUMS = 24
# The inputs among whose multiplies the part before is rounded.
_OVERLAPPED_INPUTS = 32
# With a lookup, this many instructions of a tile stay out of its loops, to hide those of the lookup.
OVERLAPPED_INSTRUCTIONS = 1200
# The address of a pixel of the output, and of the residual if there is one.
Places = Callable[[int], list[Address]]


@dataclass(frozen=True)
class MatrixTile:
    """With two `planes`, each pixel's 16-bit inputs are staged as high and low bytes, which multiply apart."""

    product: Product
    pixels: int
    channels: int
    rounding: Rounding
    planes: int = 1
    has_outliers: bool = False
    # With several, each part of the pixels is rounded among the next one's multiplies, on a unit that they spare.
    parts: int = 1

    def __str__(self) -> str:
        return f"{self.pixels}x{self.channels}/{self.product}" + f"/{self.parts}" * (self.parts > 1)

    @functools.cached_property
    def part(self) -> "MatrixTile":
        return replace(self, pixels=self.pixels // self.parts, parts=1)

    @functools.cached_property
    def without_lookup(self) -> "MatrixTile":
        return replace(self, rounding=replace(self.rounding, looks_up=False))

    @functools.cached_property
    def start_bytes(self) -> int:
        """Of one pixel's starting sums. High planes start from zeros, which follow."""
        return 4 * self.product.spread(np.zeros((1, self.channels))).size

    @property
    def has_few_sums(self) -> bool:
        """Whether they leave some registers for operands."""
        return self.start_bytes // 16 * self.part.pixels * self.planes // self.product.pixel_multiple <= _MOST_SUMS

    @property
    def tables_offset(self) -> int:
        return self.start_bytes * self.planes

    @property
    def outliers_offset(self) -> int:
        return self.tables_offset + sum(self.rounding.table_bytes(self.channels).values())

    @property
    def steps_offset(self) -> int:
        return self.outliers_offset + 16 * self.has_outliers

    @property
    def lane_order(self) -> Array:
        """The channel of each sum."""
        lanes = np.arange(self.channels)
        return lanes.reshape(-1, 4, 2).swapaxes(1, 2).ravel() if self.rounding.can_interleave else lanes


@dataclass(frozen=True)
class Reading:
    """Where a tile's inputs are. Distances count inputs.

    A pixel has runs of `length` inputs, and each level of `runs` gives their count and distance, outermost first.
    """

    length: int
    runs: tuple[tuple[int, int], ...]
    column_stride: int
    row_stride: int
    plane_stride: int
    # The extent of the buffer's first axis, and how its others follow the output's.
    extent: int
    links: tuple[Link, ...]
    # Whether the inputs are read where they lie, so that steps must load nothing beyond a run.
    exact: bool = False


@dataclass(frozen=True)
class MatrixRoutine:
    """The output's axes are channels, columns, then perhaps rows, and `strides` count its values."""

    tile: MatrixTile
    reading: Reading
    strides: tuple[int, int]
    rank: int
    # How many matrices a block has. If several, each row takes the next.
    matrices: int = 1
    # Those of a residual, which has the output's axes.
    residual_strides: tuple[int, int] = (0, 0)
    # If the output's last axis picks from a stack of packed weights, the bytes of each.
    stack_stride: int = 0

    @property
    def steps(self) -> list[int]:
        whole, rest = step_sizes(self.tile.product, self.reading.length, self.reading.exact)
        return [self.tile.product.depth] * whole + rest

    @property
    def matrix_bytes(self) -> int:
        inputs = sum(self.steps) * math.prod(count for count, _ in self.reading.runs)
        size = self.tile.steps_offset + self.tile.product.stored_bytes(inputs * self.tile.channels)
        return size + -size % 16

    def pack(
        self, weights: Array, starts: Array, channels: Array, requantization: Requantization | None
    ) -> tuple["MatrixRoutine", Array]:
        """The routine that suits these weights [outputs, matrices, runs, inputs], and the bytes that it reads.

        `channels` [blocks, channels] says which outputs each block has.
        """
        tile, product = self.tile, self.tile.product
        lanes = channels[:, tile.lane_order]
        padded = np.pad(weights, [(0, 0)] * 3 + [(0, sum(self.steps) - weights.shape[3])])[lanes].swapaxes(1, 2)
        filters = padded.reshape(-1, *padded.shape[2:])
        count, runs = len(filters), weights.shape[2]
        sums = np.repeat(starts[lanes], self.matrices, axis=0).astype(np.int64)
        sums += requantization.start(tile.rounding) if requantization else 0
        steps, outliers, first = [], [], 0
        for size, repeats in Counter(self.steps).items():
            part = filters[..., first : first + size * repeats].reshape(count, tile.channels, runs * repeats, size)
            chosen = part.swapaxes(1, 2).reshape(-1, tile.channels, size)
            kept = product.fit(chosen)
            sums -= np.broadcast_to(product.correction(kept), kept.shape[:2]).reshape(count, -1, tile.channels).sum(1)
            steps.append(product.stored(kept).reshape(count, runs, -1))
            outliers.append((chosen - kept).swapaxes(1, 2).reshape(count, runs, -1, tile.channels))
            first += size * repeats
        rest = np.concatenate(outliers, axis=2)
        routine = replace(self, tile=replace(tile, has_outliers=bool(rest.any())))
        spread = product.spread(sums.astype(np.int32)).reshape(count, -1)
        parts = [spread, *[np.zeros_like(spread)] * (tile.planes - 1)]
        if tile.planes > 1 and product.pixel_multiple > 1:  # a vector has both planes of two channels
            parts[0] = (spread.reshape(count, -1, 2, 2) * np.array([[1], [0]], np.int32)).reshape(count, -1)
        parts += requantization.tables(tile.rounding, lanes, channels) if requantization else []
        places, entries = routine._outlier_lists(rest)
        parts += [places] * routine.tile.has_outliers + [np.concatenate(steps, axis=2).reshape(count, -1)]
        blocks = np.concatenate([np.ascontiguousarray(each).view(np.uint8) for each in parts], axis=1)
        blocks = np.pad(blocks, [(0, 0), (0, routine.matrix_bytes - blocks.shape[1])])
        return routine, np.concatenate([blocks.ravel(), *[entries.ravel()] * routine.tile.has_outliers])

    def _outlier_lists(self, rest: Array) -> tuple[Array, Array]:
        """For each block its count of outliers and its distance from them; then each one's place and weights."""
        block, run, at = np.nonzero(rest.any(axis=3))
        starts = functools.reduce(np.add.outer, (np.arange(n) * stride for n, stride in self.reading.runs), np.zeros(1))
        offsets = (np.ravel(starts)[run] + at).astype(np.int64) * np.dtype(self.tile.product.input_type).itemsize
        entries = np.hstack([offsets[:, None].view(np.uint8), rest[block, run, at].astype(np.int16).view(np.uint8)])
        counts = np.bincount(block, minlength=len(rest))
        distances = np.arange(len(rest), 0, -1) * self.matrix_bytes + (np.cumsum(counts) - counts) * entries.shape[1]
        # The loop reads one entry ahead.
        return np.stack([counts, distances], axis=1).astype(np.int64), np.pad(entries, [(0, 1), (0, 0)])

    def assembly(self, pipeline: Pipeline, symbol: str = SYMBOL) -> str:
        asm, tile, reading = dialects.assembler(pipeline), self.tile, self.reading
        size = np.dtype(tile.product.input_type).itemsize
        call = Call(asm, self.rank, reading.extent, reading.links, tile.rounding.has_residual, self.stack_stride)
        first = asm.scalar(f"udiv $, {call.begins[0]}, {asm.constant(tile.channels)}")
        block = asm.scalar(f"add $, {call.weights}, {call.times(first, self.matrix_bytes * self.matrices)}")
        lookup = None
        if tile.rounding.looks_up:
            asm.add(block, block, TABLE_BYTES)
            offsets = [pixel * self.strides[0] for pixel in range(tile.pixels)]
            lookup = OverlappedLookup(asm, call.weights, call.output, offsets, tile.channels)

        for residual in call.residuals:
            for begin, stride in zip(call.begins, (1, *self.residual_strides), strict=False):
                asm(f"add {residual}, {residual}, {call.times(begin, stride)}")

        # The pointers that walk over the tiles, and their bytes to a channel, a column and a row.
        walks = {
            call.inputs: (0, reading.column_stride * size, reading.row_stride * size),
            call.output: tuple(stride * tile.rounding.itemsize for stride in (1, *self.strides)),
            **dict.fromkeys(call.residuals, (1, *self.residual_strides)),
        }
        across_channels = {pointer: strides[0] for pointer, strides in walks.items() if strides[0]}
        with covering(asm, call.extents[0], tile.channels, across_channels, is_pipelined=False):
            in_rows = {asm.pointer(Address(pointer)): strides for pointer, strides in walks.items()}
            rows = asm.pointer(Address(call.extents[2])) if self.rank > 2 else asm.constant(1)
            with asm.loop(rows, is_pipelined=False):
                in_columns = {asm.pointer(Address(pointer)): strides[1] for pointer, strides in in_rows.items()}
                inputs, *others = in_columns
                with covering(asm, call.extents[1], tile.pixels, in_columns):
                    places = [[Address(each, x * in_columns[each]) for each in others] for x in range(tile.pixels)]
                    if lookup:
                        places = [[lookup.waiting_place(x), *rest] for x, (_, *rest) in enumerate(places)]
                    with lookup.tile(others[0]) if lookup else nullcontext():
                        self._tile(asm, inputs, block, places.__getitem__)
                for pointer, strides in in_rows.items():
                    asm.add(pointer, pointer, strides[2])
                asm.add(block, block, self.matrix_bytes * (self.matrices > 1))
                asm.add(rows, rows, -1)
            asm.add(block, block, self.matrix_bytes * (self.matrices == 1))
        if lookup:
            lookup.finish()
        return dialects.function(asm, symbol)

    def _tile(self, asm: Assembler, inputs: str, block: str, output: Places) -> None:
        part = self.tile.part
        rounding = Code()
        for first in range(0, self.tile.pixels, part.pixels):
            with asm.into(multiplying := Code()):
                pixels = self._sums(asm, inputs, block, first)
            asm.code += _spread(rounding, multiplying)
            with asm.into(rounding := []):
                _store(asm, part, pixels, block, first, output)
        asm.code += rounding

    def _sums(self, asm: Assembler, inputs: str, block: str, first: int) -> Sums:
        tile, reading = self.tile.part, self.reading
        size = np.dtype(tile.product.input_type).itemsize
        rows = [
            (pixel * reading.column_stride + plane * reading.plane_stride) * size
            for pixel in range(first, first + tile.pixels)
            for plane in range(tile.planes)
        ]
        sums = _start(asm, tile, block)
        _Steps(asm, self, sums, rows, inputs, block).runs(reading.runs, 0)
        pixels = _gather(asm, tile, sums)
        if tile.has_outliers:
            count, distance = asm.scalar(), asm.scalar()
            for register, offset in ((count, 0), (distance, 8)):
                asm(f"ldr {register}, [{block}, #{tile.outliers_offset + offset}]")
            entry = asm.scalar(f"add $, {block}, {distance}")
            asm(f"cbz {count}, 0f")
            with asm.loop(count) as loop:
                _add_outlier(asm, tile, pixels, rows, inputs, entry)
                with asm.into(loop.advance):
                    asm.add(entry, entry, _OFFSET_BYTES + 2 * tile.channels)
                    asm.add(count, count, -1)
            asm("0:")
        return pixels


def _spread(few: Code, many: Code) -> Code:
    """Both, each in its order, with the few evenly among those of the many that come before any branch."""
    room = len(list(itertools.takewhile(lambda item: isinstance(item, Instruction) and item.kind != "flow", many)))
    places = [*(room * number / len(few) for number in range(len(few))), *range(len(many))]
    return [item for _, item in sorted(zip(places, [*few, *many], strict=True), key=lambda pair: pair[0])]


class _Steps:
    """Writes a tile's steps, in loops if there are many. Two registers walk over the inputs and the weights."""

    def __init__(
        self, asm: Assembler, routine: MatrixRoutine, sums: Sums, rows: list[int], inputs: str, block: str
    ) -> None:
        self.asm, self.tile, self.steps, self.sums, self.rows = asm, routine.tile.part, routine.steps, sums, rows
        self.size = np.dtype(self.tile.product.input_type).itemsize
        self.inputs, self.weights = asm.pointer(Address(inputs)), asm.pointer(Address(block, self.tile.steps_offset))
        # Where the registers point and which weights are next, in bytes from where they started.
        self.inputs_at = self.weights_at = self.next_weights = 0
        # The first steps stay out of loops if they are unlike the others, or have rounding among them.
        overlapped = _OVERLAPPED_INPUTS // self.tile.product.depth
        self.to_peel = overlapped if routine.tile.parts > 1 else int(sums[0][0].startswith(SHARED))
        self.step_instructions = int(tile_work(self.tile, asm.pipeline).step.total())
        if self.tile.rounding.looks_up:
            self.to_peel = max(self.to_peel, OVERLAPPED_INSTRUCTIONS // routine.tile.parts // self.step_instructions)

    def runs(self, levels: tuple[tuple[int, int], ...], first: int) -> None:
        if not levels:
            self._move(first, self.next_weights)
            depth = self.tile.product.depth
            whole = self.steps.count(depth)
            self._repeat(whole, first, depth * self.size, self.step_instructions, lambda at: self._step(at, depth))
            for number in range(whole, len(self.steps)):
                self._step(first + sum(self.steps[:number]) * self.size, self.steps[number])
            return
        (count, stride), inner = levels[0], levels[1:]
        instructions = (
            math.prod(n for n, _ in inner) * sum(self.steps) * self.step_instructions // self.tile.product.depth
        )
        self._repeat(count, first, stride * self.size, instructions, lambda at: self.runs(inner, at))

    def _repeat(self, count: int, first: int, stride: int, instructions: int, body: Callable[[int], None]) -> None:
        while count and self.to_peel > 0:
            body(first)
            count, first = count - 1, first + stride
        together = -(-_SHORTEST_LOOP // max(instructions, 1))
        turns = count // together if count * instructions > _UNROLLED_UP_TO and count >= 2 * together else 0
        if turns:
            self._move(first, self.next_weights)
            weights = self.next_weights
            with self.asm.loop(self.asm.scalar(), turns) as loop:
                for number in range(together):
                    body(first + number * stride)
                with self.asm.into(loop.advance):
                    self._move(first + together * stride, self.next_weights)
            self.inputs_at = first + turns * together * stride
            self.weights_at = self.next_weights = weights + turns * (self.next_weights - weights)
        for number in range(turns * together, count):
            body(first + number * stride)

    def _move(self, inputs: int, weights: int) -> None:
        self.asm.add(self.inputs, self.inputs, inputs - self.inputs_at)
        self.asm.add(self.weights, self.weights, weights - self.weights_at)
        self.inputs_at, self.weights_at = inputs, weights

    def _step(self, first: int, count: int) -> None:
        if self.next_weights - self.weights_at > 512:  # further on, a load of two vectors could not reach
            self._move(self.inputs_at, self.next_weights)

        def inputs(row: int, at: int) -> Address:
            return Address(self.inputs, first - self.inputs_at + self.rows[row] + at * self.size)

        weights = Address(self.weights, self.next_weights - self.weights_at)
        self.tile.product.step(self.asm, self.sums, inputs, weights, count)
        self.to_peel -= 1
        self.next_weights += self.tile.product.stored_bytes(count * self.tile.channels)


def _start(asm: Assembler, tile: MatrixTile, block: str) -> Sums:
    starts = [Address(block, plane * tile.start_bytes) for _ in range(tile.pixels) for plane in range(tile.planes)]
    return tile.product.start(asm, starts, tile.channels)


def _gather(asm: Assembler, tile: MatrixTile, sums: Sums) -> Sums:
    rows = tile.product.gather(asm, sums)
    if tile.planes > 1:
        for lows, highs in zip(rows[::2], rows[1::2], strict=True):
            for low, high in zip(lows, highs, strict=True):
                asm(f"shl {high}.4s, {high}.4s, #8")
                asm(f"add {low}.4s, {low}.4s, {high}.4s")
    return rows[:: tile.planes]


def _add_outlier(asm: Assembler, tile: MatrixTile, pixels: Sums, rows: list[int], inputs: str, entry: str) -> None:
    """One input's weights that the steps left out, in 16 bits."""
    size = np.dtype(tile.product.input_type).itemsize
    place = asm.scalar(f"ldr $, [{entry}]")
    asm(f"add {place}, {place}, {inputs}")
    weights = [asm.load(Address(entry, _OFFSET_BYTES + 16 * number)) for number in range(tile.channels // 8)]
    for sums, offset in zip(pixels, rows, strict=True):
        x = asm.load(Address(place, offset), size)
        if size == 1:
            asm(f"sxtl {x}.8h, {x}.8b")
        for number, w in enumerate(weights):
            multiply_by_lane(asm, sums[2 * number], sums[2 * number + 1], w, f"{x}.h[0]")


def _store(asm: Assembler, tile: MatrixTile, pixels: Sums, block: str, first: int, output: Places) -> None:
    rounder = Rounder(
        asm, tile.rounding, Address(block, tile.tables_offset), tile.channels, tile.rounding.can_interleave
    )
    for pixel, sums in enumerate(pixels, first):
        rounder.store(sums, *output(pixel))


class TileWork(NamedTuple):
    """Counts of instructions by kind: for a whole step, for one outlier, and for all that a tile does once."""

    step: Counter[str]
    outlier: Counter[str]
    once: Counter[str]


def tile_work(tile: MatrixTile, pipeline: Pipeline) -> TileWork:
    """Each pair of pixels adds the same, so two small tiles tell of all."""
    tile, pairs = tile.without_lookup, tile.pixels / 2 - 1

    def work(pixels: int) -> TileWork:
        step, outlier, once = _trial(replace(tile, pixels=pixels, rounding=Rounding()), pipeline)[0]
        return TileWork(step, outlier, once + _rounding_work(tile.rounding, pixels, tile.channels, pipeline))

    counts = zip(work(2), work(4), strict=True)
    return TileWork(*(Counter({kind: a[kind] + (b[kind] - a[kind]) * pairs for kind in b}) for a, b in counts))


@functools.cache
def _rounding_work(rounding: Rounding, pixels: int, channels: int, pipeline: Pipeline) -> Counter[str]:
    asm = dialects.assembler(pipeline)
    place = Address(asm.scalar())
    rounder = Rounder(asm, rounding, place, channels, rounding.can_interleave)
    for _ in range(pixels):
        rounder.store([asm.vector() for _ in range(channels // 4)], *[place] * (1 + rounding.has_residual))
    return asm.counts()


def tile_fits(tile: MatrixTile, pipeline: Pipeline) -> bool:
    """Whether its vectors fit the registers."""
    tile = tile.without_lookup
    if not _trial(replace(tile.part, pixels=tile.part.pixels * min(tile.parts, 2)), pipeline)[1]:
        return False
    return tile.parts == 1 or _parts_fit(tile.part, pipeline)


@functools.cache
def _parts_fit(part: MatrixTile, pipeline: Pipeline) -> bool:
    """One part's rounding holds its sums and its tables while the next part multiplies."""
    asm = dialects.assembler(pipeline)
    place = Address(block := asm.constant(0))
    sums = _start(asm, part, block)
    for count in filter(None, (part.product.depth, part.product.short_step)):
        part.product.step(asm, sums, lambda _, at: place.plus(at), place, count)
    pixels = _gather(asm, part, sums)
    multiplying = listing.most_vectors(asm.code)
    asm.code = [parse(f"movi {total}.4s, #0") for pixel in pixels for total in pixel]
    _store(asm, part, pixels, block, 0, lambda _: [place] * (1 + part.rounding.has_residual))
    return dialects.fits(asm, multiplying)


@functools.cache
def _trial(tile: MatrixTile, pipeline: Pipeline) -> tuple[TileWork, bool]:
    """Writes a tile of two steps. Its work leaves out the rounding."""
    asm, marks = dialects.assembler(pipeline), []
    inputs, block = asm.constant(0), asm.constant(0)
    sums = _start(asm, tile, block)
    size = np.dtype(tile.product.input_type).itemsize
    for _ in range(2):
        tile.product.step(asm, sums, lambda row, at: Address(inputs, at * size), Address(block), tile.product.depth)
        marks.append(asm.counts())
    pixels = _gather(asm, tile, sums)
    marks.append(asm.counts())
    _add_outlier(asm, tile, pixels, [0] * tile.pixels, inputs, block)
    marks.append(asm.counts())
    _store(asm, tile, pixels, block, 0, lambda _: [Address(block)] * (1 + tile.rounding.has_residual))
    step, outlier = marks[1] - marks[0], marks[3] - marks[2]
    work = TileWork(step, outlier, marks[3] - step - step - outlier + Counter(scalar=6))
    # A short step has a second register for each pixel's inputs.
    return work, dialects.fits(asm, tile.pixels * bool(tile.product.short_step))
