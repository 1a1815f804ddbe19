"""Steps for several threads, in which chains run whole, a layer at a time, in some memory of their own.

Each stripe hands every thread other rows. Between cores that do not share a cache, that costs more than stripes save.
"""

from collections.abc import Sequence
from dataclasses import replace

from edgesdk.graph import Node
from edgesdk.planning.accesses import reads, writes
from edgesdk.planning.allocation import Part, allocate, extent
from edgesdk.planning.plan import Address, Compute, Move, Plan, Space, Unstriped, aligned

# Larger tensors would overflow the caches of four cores, and their stripes are long enough to share well.
MOST_BYTES = 2 << 20


def unstripe(plan: Plan) -> Unstriped | None:
    """None if no chain can run whole."""
    steps, sizes = list(plan.steps), list[int]()
    for chain in plan.chains:
        places = [index for index, step in enumerate(steps) if isinstance(step, Compute) and step.node in chain]
        span = slice(places[0], places[-1] + 1)
        if found := _whole(plan, chain, steps[span]):
            steps[span] = found.steps
            sizes.append(found.size)
    return Unstriped(tuple(steps), max(sizes)) if sizes else None


def as_plan(plan: Plan, unstriped: Unstriped) -> Plan:
    return replace(plan, steps=unstriped.steps, spaces=(*plan.spaces, Space("threads", unstriped.size)))


def _whole(plan: Plan, chain: Sequence[Node], stripes: Sequence[Compute | Move]) -> Unstriped | None:
    """What enters and leaves the chain stays where it is. What had only a window moves to the new space."""
    computes = [step for step in stripes if isinstance(step, Compute)]
    addresses = {tensor: address for step in computes for tensor, address in step.addresses.items()}
    windowed = {region.name for region in plan.regions if region.window}
    last_use = {tensor: time for time, node in enumerate(chain) for tensor in (*node.inputs, node.output)}
    blocks = {
        node.output: [Part(time, last_use[node.output] + 1, 0, aligned(node.output.nbytes))]
        for time, node in enumerate(chain)
        if node.output.name in windowed
    }
    offsets = allocate(list(blocks.values()), search=False)
    size = extent(list(blocks.values()), offsets)
    addresses |= {tensor: Address(len(plan.spaces), offset) for tensor, offset in zip(blocks, offsets, strict=True)}
    layers = {step.node: step for step in computes}
    whole = [
        replace(layers[node], addresses={each: addresses[each] for each in layers[node].addresses}, rows=None)
        for node in chain
    ]
    # A chain that works in place may write over an input that one of its layers has yet to read.
    clashes = any(
        written.overlaps(read) and read.tensor not in (written.tensor, *blocks)
        for time, step in enumerate(whole)
        for written in writes(step)
        for later in whole[time:]
        for read in reads(later)
    )
    return None if clashes or size > MOST_BYTES else Unstriped(tuple(whole), size)
