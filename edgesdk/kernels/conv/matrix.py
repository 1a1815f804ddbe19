"""The inner loop of every dense convolution: a tile of sums that stays in registers while weights stream past."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import halide as hl

from edgesdk.base.division import ceil_div
from edgesdk.kernels.conv.packing import Packed, unpacking
from edgesdk.kernels.conv.products import FLOAT, Multiply, multiply_counts, schedule_step
from edgesdk.kernels.conv.tiles import Tile
from edgesdk.kernels.cost import compiled_cycles, miss_cycles
from edgesdk.kernels.launch import Context, Split
from edgesdk.kernels.nests import REGISTERS, loops, with_aligned_stack
from edgesdk.kernels.ports import Index
from edgesdk.targets.cpus import Cpu

BLOCK = hl.Var("block")
# read(k, run, pixel) is staged input number k of one run of a tile's pixel.
Reader = Callable[[Index, Index, Index], hl.Expr]
# Weights up to this size stay in cache while every tile of pixels walks over them.
_CACHED_WEIGHT_BYTES = 16 << 10
_MOST_STAGED_BYTES = 48 << 10
# How many tiles a family offers.
BEST_FEW = 3


def tile_sums(
    cpu: Cpu,
    multiply: Multiply,
    tile: Tile,
    read: Reader,
    weights: Packed,
    start: Callable[[Index, Index], hl.Expr],
    outer: Sequence[hl.Var],
    taps: int = 1,
) -> hl.Func:
    """sums[lane, pixel, BLOCK, *outer], from `start(table column, pixel)` on.

    With `taps`, that many steps in a row read the inputs of neighbouring pixels, so each is loaded only once.
    """
    sums, k, c, x, chain = hl.Func("sums"), hl.Var("k"), hl.Var("c"), hl.Var("x"), hl.Var("chain")
    _, runs, steps, _ = weights.shape
    # Few sums would each wait for their own last product. Integers add in any order, so they are cut into chains.
    is_starved = multiply != FLOAT and tile.pixels * tile.channels <= 2 * cpu.lanes and taps == 1
    chains = 4 if is_starved and steps % 4 == 0 and steps * runs > 16 else 1
    # Arm multiplies by one lane of a register, so there one load serves several steps.
    most = (
        16 // (multiply.group * multiply.staging.itemsize) if cpu.architecture.multiplies_by_lane and chains == 1 else 1
    )
    depth = taps if taps > 1 else next(count for count in (4, 3, 2, 1) if count <= most and steps % count == 0)
    _, (term, turn, load, run) = loops(multiply.reduced, depth, steps // depth // chains, runs)
    half, batch = multiply.reduced * tile.channels, load * chains + chain
    held, which, where = hl.Func("held"), hl.Var("load"), hl.Var("run")
    held[[k, x, which, where, BLOCK, *outer]] = read(which * depth * multiply.group + k, where, x)

    def source(at: Index) -> hl.Expr:
        return held[[turn * multiply.group + at, x, batch, run, BLOCK, *outer]]

    def weight(at: Index) -> hl.Expr:
        place = at // multiply.reduced * half + c * multiply.reduced + at % multiply.reduced
        return weights[place, batch * depth + turn, run, BLOCK]

    first, index = with_aligned_stack(start(BLOCK * tile.channels + c, x)), [c, x, chain, BLOCK, *outer]
    sums[index] = hl.select(chain == 0, first, hl.cast(first.type(), 0))
    sums[index] += multiply.term(source, weight, term)
    total = hl.Func("total")
    total[[c, x, BLOCK, *outer]] = functools.reduce(
        operator.add, (sums[[c, x, hl.i32(number), BLOCK, *outer]] for number in range(chains))
    )

    # The schedule: the whole tile is unrolled, so that it stays in registers.
    sums.compute_at(total, BLOCK).store_in(REGISTERS).bound_extent(c, tile.channels).bound(chain, 0, chains)
    sums.vectorize(c, cpu.lanes).unroll(c).unroll(x).unroll(chain)
    update = sums.update().reorder(term, c, *((turn, x) if taps > 1 else (x, turn)), chain, load, run)
    update.never_partition_all().vectorize(c).unroll(x).unroll(turn).unroll(chain)
    schedule_step(update, multiply, term)
    if steps <= 4:
        update.unroll(load)
    if depth > 1 and taps == 1:
        held.store_in(REGISTERS).compute_at(sums, load).vectorize(k).unroll(x)
    return total.store_in(REGISTERS).bound_extent(c, tile.channels).vectorize(c, cpu.lanes).unroll(c).unroll(x)


@functools.cache
def step_cycles(cpu: Cpu, multiply: Multiply, tile: Tile, widens: float = 0, exact: bool = True) -> float:
    """One step of `tile_sums`. `widens` is the instructions that unpack a vector of weights."""
    vectors = tile.channels // cpu.lanes
    # A multiply by one lane takes its inputs from whole vectors, and 16-bit weights come two vectors to a load.
    inputs = tile.pixels * (
        max(multiply.group * multiply.staging.itemsize, 4) / cpu.vector_bytes
        if cpu.architecture.multiplies_by_lane
        else 1
    )
    loads = inputs + (vectors + vectors % 2 / 2 if cpu.architecture.multiplies_by_lane else vectors)
    # Too few sums would wait for their own last products, or for their loads.
    counts = Counter(multiply_counts(multiply, max(tile.pixels * vectors, 8, loads), exact))
    counts.update({"load": loads, "simple": vectors * widens, "scalar": 2})
    return compiled_cycles(cpu, **counts)


@functools.cache
def best_tiles(
    cpu: Cpu, multiply: Multiply, pixels: int, channels: int, *, whole_blocks: bool = False, widens: float = 0
) -> list[Tile]:
    """The few tiles that cover a run of pixels by channels in the fewest cycles. `whole_blocks` forbids overlap."""

    def fits(across: int, vectors: int) -> bool:
        block = vectors * cpu.lanes
        if block - cpu.lanes >= channels or (whole_blocks and channels % block):
            return False
        # To multiply by a lane, each pixel's inputs stay in a register. Otherwise they are broadcast one at a time.
        inputs, weights = across + 1 if cpu.architecture.multiplies_by_lane else 1, vectors if across > 1 else 1
        products = {"sadalp": 7, "pmaddwd": cpu.multiply == "pmaddwd", "float": 1}.get(multiply.name, 0)
        return across * vectors + inputs + weights + products <= cpu.registers

    shapes = itertools.product(range(1, min(pixels, 16) + 1), range(1, 9))
    tiles = [Tile(across, vectors * cpu.lanes) for across, vectors in shapes if fits(across, vectors)]
    tiles.sort(key=lambda tile: tile.count(pixels, channels) * step_cycles(cpu, multiply, tile, widens, exact=False))
    return tiles[:BEST_FEW]


def tiles_by_bits(
    context: Context,
    multiply: Multiply,
    choices: Sequence[int],
    pixels: int,
    channels: int,
    *,
    whole_blocks: bool = False,
) -> Iterator[tuple[int, Tile]]:
    """The best tiles for the first choice of bits to store a weight in, and one for each other."""
    for number, bits in enumerate(choices):
        tiles = functools.partial(best_tiles, context.cpu, multiply, pixels, channels, widens=unpacking(multiply, bits))
        found = tiles(whole_blocks=whole_blocks)[: 1 if number else None]
        if context.compact:  # An overlapping last block stores weights twice.
            found = [*found, *tiles(whole_blocks=True)[:1]]
        yield from ((bits, tile) for tile in dict.fromkeys(found))


def reuse_cycles(cpu: Cpu, blocks: int, block_bytes: int, bands: float, band_bytes: float, tiles: float) -> float:
    """What the caches add, if each block of weights meets each band of pixels, and so many tiles in it."""
    weight_bytes = blocks * block_bytes
    weights = miss_cycles(cpu, weight_bytes) + miss_cycles(
        cpu, weight_bytes * max(bands - 1, 0), weight_bytes + band_bytes
    )
    weights += miss_cycles(cpu, weight_bytes * bands * (tiles - 1), block_bytes + band_bytes / tiles)
    return weights + miss_cycles(cpu, band_bytes * bands * (blocks - 1), block_bytes + band_bytes)


def choose_band(context: Context, weight_bytes: int, count: int, bytes_each: int, fixed_bytes: int = 0) -> int:
    """How many of `count` tiles or rows to stage at once: enough that large weights are walked few times."""
    wanted = min(weight_bytes // 4, _MOST_STAGED_BYTES) if weight_bytes > _CACHED_WEIGHT_BYTES else 2048
    most = max(1, (min(wanted, context.scratch_budget - 64) - fixed_bytes) // bytes_each)
    return ceil_div(count, ceil_div(count, most))


def choose_split(weight_bytes: int, tensor_bytes: int, blocks: int, by_channels: Split, by_pixels: Split) -> Split:
    """Threads that share out pixels keep their data to themselves. Where weights outweigh it, they share those."""
    return by_channels.then(by_pixels) if weight_bytes > 2 * tensor_bytes and blocks > 1 else by_pixels
