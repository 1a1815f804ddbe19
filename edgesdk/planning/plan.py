"""A memory plan: what runs in which order, and where every byte is meanwhile."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from edgesdk.base.division import round_up
from edgesdk.graph import Node, Tensor

ALIGNMENT = 64


def aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)


@dataclass(frozen=True)
class Space:
    """One block of memory. A persistent one holds state, and must keep its contents between runs."""

    name: str
    size: int
    persistent: bool = False


@dataclass(frozen=True)
class Address:
    """Where a tensor's first element is, or would be: with only later rows in memory, it can be negative."""

    space: int
    offset: int

    def plus(self, distance: int) -> "Address":
        return Address(self.space, self.offset + distance)


@dataclass(frozen=True)
class Compute:
    """Runs a node. What it writes overlaps nothing that it reads, so threads may split it freely.

    `rows` limits it to a range on axis 1 of its [1, H, W, C] output; a node's ranges come in order and cover
    each row once. A `view` runs no code, since its output's bytes are already in place.
    """

    node: Node
    addresses: Mapping[Tensor, Address]
    rows: tuple[int, int] | None = None
    view: bool = False


@dataclass(frozen=True)
class Move:
    """Copies bytes, as memmove does: rows that the next stripe needs again, or a state's new value."""

    source: Address
    target: Address
    size: int


@dataclass(frozen=True)
class Region:
    """Bytes that are set aside from step `first` to step `last`, for a tensor or a window of its rows."""

    name: str
    address: Address
    size: int
    first: int
    last: int
    window: bool = False


@dataclass(frozen=True)
class Unstriped:
    """Other steps with the same results. They need one more space, of `size` bytes, after the plan's own."""

    steps: tuple[Compute | Move, ...]
    size: int


@dataclass(frozen=True)
class Plan:
    """`addresses` places the graph's inputs before the steps, its outputs after, and each state's `current`.

    The fields after `schedules` only describe the plan, for reports.
    """

    spaces: tuple[Space, ...]
    steps: tuple[Compute | Move, ...]
    addresses: Mapping[Tensor, Address]
    # Kernels take their fastest form whose scratch fits in this, or else their smallest.
    scratch_budget: int = sys.maxsize
    # The most bytes of weights that the user allows.
    weight_limit: int | None = None
    # What several threads may run instead of `steps`.
    unstriped: Unstriped | None = None
    # For layers that should not take the cost model's choice of schedule, the name of another.
    schedules: Mapping[str, str] = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    # The runs of layers whose stripes are interleaved.
    chains: tuple[tuple[Node, ...], ...] = ()
    # For each step, state included.
    bytes_in_use: tuple[int, ...] = ()
    # The most bytes in use at once, which no choice of offsets could beat.
    lower_bound: int = 0
    # The most bytes alive at once if every tensor were kept whole, in the graph's own order.
    whole_tensor_peak: int = 0

    @property
    def activation_bytes(self) -> int:
        return sum(space.size for space in self.spaces)

    def preferring(self, schedules: Mapping[str, str]) -> "Plan":
        return replace(self, schedules={**self.schedules, **schedules})
