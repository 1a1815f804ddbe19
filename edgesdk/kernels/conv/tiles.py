"""Chooses the block of outputs that stays in registers while its sums are added up."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from edgesdk.codegen.cpus import Cpu
from edgesdk.graph.tensor import Array
from edgesdk.kernels.conv.loops import ceil_div
from edgesdk.kernels.conv.products import Multiply
from edgesdk.kernels.ports import Index


@dataclass(frozen=True)
class Tile:
    """A few pixels by a block of output channels."""

    pixels: int
    channels: int

    def lane_channels(self, outputs: int) -> Array:
        """The output channel in each lane of each block. The last block overlaps its neighbour, or repeats one."""
        starts = np.minimum(np.arange(0, outputs, self.channels), max(outputs - self.channels, 0))
        return np.asarray(np.minimum(starts[:, None] + np.arange(self.channels), outputs - 1).ravel())

    def first_channel(self, block: Index, outputs: int) -> hl.Expr:
        return hl.min(block * self.channels, max(outputs - self.channels, 0))


def choose_tile(cpu: Cpu, multiply: Multiply, pixels: int, channels: int, *, whole_blocks: bool = False) -> Tile:
    """The tile that covers a run of pixels by channels in the fewest cycles. `whole_blocks` forbids overlap."""
    # Without an accumulating multiply, the product needs a register too.
    spare = 1 if cpu.multiply == "vpdpbusd" or multiply.name in ("sdot", "smlal") else 2

    def fits(across: int, vectors: int) -> bool:
        block = vectors * cpu.lanes
        if (block > channels and vectors > 1) or (whole_blocks and channels % block):
            return False
        held_weights = vectors if across > 1 else 1
        return across * vectors + held_weights + spare <= cpu.registers

    def cycles(shape: tuple[int, int]) -> float:
        across, vectors = shape
        products, loads = across * vectors, across + vectors
        # Two multiplies a cycle, whose results take four; loads and the loop itself are not quite free.
        step = max(products / 2, 4, loads / 2) + 0.12 * loads + 0.3
        return ceil_div(pixels, across) * ceil_div(channels, vectors * cpu.lanes) * step

    shapes = [(across, vectors) for across in range(1, min(pixels, 14) + 1) for vectors in range(1, 9)]
    across, vectors = min((shape for shape in shapes if fits(*shape)), key=cycles)
    return Tile(across, vectors * cpu.lanes)
