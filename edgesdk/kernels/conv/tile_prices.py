"""Which generated tiles a layer can use, and what each costs."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from edgesdk.kernels import cost
from edgesdk.kernels.assembly import products
from edgesdk.kernels.assembly.a32.products import PairRuns
from edgesdk.kernels.assembly.carries import Carries
from edgesdk.kernels.assembly.matrix import OVERLAPPED_INSTRUCTIONS, MatrixTile, tile_fits, tile_work
from edgesdk.kernels.assembly.overlapped_lookup import INSTRUCTIONS_A_BYTE
from edgesdk.kernels.assembly.rounding import Rounding
from edgesdk.kernels.conv.layer import RUNS, WeightRange
from edgesdk.kernels.conv.matrix import BEST_FEW
from edgesdk.kernels.conv.products import Staging
from edgesdk.targets.cpus import Cpu

# The cycles that an in-order core waits at the start of a tile, and of its loop over outliers.
_WAIT = 8
# The share of its rounding that one part of a tile can hide in the next.
_HIDDEN = 0.8
# The share of a tile's spare slots that a lookup can fill.
_FILLED = 0.9


def usable_products(cpu: Cpu, stored: str, weights: WeightRange) -> Iterator[tuple[products.Product, Staging, float]]:
    """Each product that is exact here, with the form of its inputs and the share of them that are outliers."""
    has_bytes, is_near_bytes = stored != "int16", weights.outliers < 0.5
    if "sdot" in cpu.generated and (is_near_bytes if has_bytes else weights.are_bytes):
        staging = Staging("int8", planes=1 if has_bytes else 2)
        # An in-order core hides half loads, and the others are short of slots to issue them in.
        yield products.Dot(8 if cpu.pipeline.in_order else 16), staging, weights.outliers
        if "smmla" in cpu.generated:
            yield products.Matrix(16), staging, weights.outliers
    if "sadalp" in cpu.generated and has_bytes and is_near_bytes:
        yield from (
            (product, Staging("int8"), weights.outliers)
            for product in (products.PairsAcross(16), products.PairsAlong(16))
        )
    if "pair runs" in cpu.generated and has_bytes and is_near_bytes:
        yield PairRuns(4), Staging("int8"), weights.outliers
        for product, outliers in zip(RUNS, weights.run_outliers, strict=True):
            if product == products.Runs(4, run=4) and outliers < 0.3:
                yield PairRuns(2 * product.run), Staging("int8"), outliers + weights.outliers
    for narrow in (False, True)[: 1 + is_near_bytes] if "smlal" in cpu.generated else ():
        yield products.Wide(4, narrow), Staging("int16"), weights.outliers * narrow
        for product, outliers in zip(RUNS, weights.run_outliers, strict=True):
            is_exact = weights.heaviest <= Carries.heaviest or not isinstance(product, Carries)
            if "mla" in cpu.generated and has_bytes and is_exact and outliers < 0.3:
                yield replace(product, narrow=narrow), Staging("int16", centres=True), outliers


def tile_cycles(cpu: Cpu, tile: MatrixTile, length: int, runs: int = 1, outliers: float = 0) -> float:
    once, step, outlier = _prices(cpu, tile.part)
    whole, rest = products.step_sizes(tile.product, length, exact=False)
    # A short step does all of a whole one's work but the multiplies.
    fixed = 0.04 if tile.product.short_step else 0.2
    steps = whole + sum(fixed + (1 - fixed) * size / tile.product.depth for size in rest)
    alone = once + runs * (steps * step + length * outliers * outlier) + _WAIT * bool(outliers) * cpu.pipeline.in_order
    hidden = min(once * _HIDDEN, runs * steps * _spare_cycles(cpu, tile.part)) if tile.parts > 1 else 0
    cycles = alone * tile.parts - hidden * (tile.parts - 1)
    if not tile.rounding.looks_up:
        return cycles
    work = tile_work(tile.part, cpu.pipeline)
    open_steps = min(runs * steps * tile.parts, OVERLAPPED_INSTRUCTIONS / work.step.total())
    slots = cost.spare_slots(cpu, work.once) * tile.parts + cost.spare_slots(cpu, work.step) * open_steps
    slots -= hidden * (tile.parts - 1) * cpu.pipeline.width
    return cycles + lookup_cycles(cpu, tile.rounding, tile.pixels * tile.channels, max(slots, 0))


def lookup_cycles(cpu: Cpu, rounding: Rounding, count: int, spare_slots: float = 0) -> float:
    """What it adds to look up so many bytes, if the rounding does, in code that has slots to spare."""
    instructions = count * INSTRUCTIONS_A_BYTE * rounding.looks_up
    return cost.issue_cycles(cpu, {"scalar": instructions - _FILLED * min(spare_slots, instructions)})


@functools.cache
def _spare_cycles(cpu: Cpu, tile: MatrixTile) -> float:
    """Of a step, while it waits for the one multiplier."""
    step = tile_work(tile, cpu.pipeline).step
    on_any_unit = {**step, "multiply": 0, "simple": step["simple"] + step["multiply"]}
    return cost.issue_cycles(cpu, step) - cost.issue_cycles(cpu, on_any_unit)


@functools.cache
def _prices(cpu: Cpu, tile: MatrixTile) -> tuple[float, float, float]:
    work = tile_work(tile, cpu.pipeline)
    wait = _WAIT / (1 if cpu.pipeline.in_order else 4)
    # With few sums, each would wait for its own last product.
    step = max(cost.issue_cycles(cpu, work.step + products.LOOP), tile.product.depth / tile.product.grain * 2)
    return cost.issue_cycles(cpu, work.once) + wait, step, cost.issue_cycles(cpu, work.outlier) + wait / 2


@functools.cache
def possible_tiles(product: products.Product, planes: int, rounding: Rounding) -> list[MatrixTile]:
    shapes = itertools.product(range(1, 13), (8,) if isinstance(product, Carries) else (8, 16, 24, 32))
    tiles = [MatrixTile(product, pixels, channels, rounding, planes) for pixels, channels in shapes]
    if isinstance(product, products.PairsAcross):  # the one product that leaves a vector unit half idle
        small = [tile for tile in tiles if tile.pixels == 32 // tile.channels]
        tiles += [replace(tile, pixels=tile.pixels * parts, parts=parts) for tile in small for parts in (3, 4, 5)]
    return [tile for tile in tiles if tile.pixels * planes % product.pixel_multiple == 0 and tile.has_few_sums]


def best_fitting(cpu: Cpu, cycles: Mapping[MatrixTile, float]) -> Iterator[MatrixTile]:
    fitting = (tile for tile in sorted(cycles, key=cycles.__getitem__) if tile_fits(tile, cpu.pipeline))
    return itertools.islice(fitting, BEST_FEW)
