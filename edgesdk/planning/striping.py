"""Chooses which layers run as chains, and how tall their stripes are: the least extra time that fits a budget.

The choice is a shortest path over the boundaries between layers. An edge of the path is one whole layer, or a chain.
Chains are sized by a quick, optimistic estimate, and scheduled in full only when the path is about to use them.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edgesdk.graph import Graph, Node, Tensor
from edgesdk.graph.ops.windows import Conv, Pool
from edgesdk.graph.stripes import height, input_rows, row_bytes, stripeable
from edgesdk.kernels.launch import Context
from edgesdk.kernels.schedule import candidates
from edgesdk.planning.chain import Chain, Overlay, schedule
from edgesdk.planning.plan import aligned
from edgesdk.planning.views import Views
from edgesdk.targets.cpus import CPUS

_HEIGHTS = np.unique([1, *(2 * round(1.2**power) for power in range(40))])
_LONGEST_CHAIN = 64

# Work is counted in the cycles of one fast core, where a call weighs the most, so that every CPU gets the same plan.
_CORE = CPUS["x86-avx2"]
_CALL_CYCLES = 400
_WEIGHT_BYTES_PER_CYCLE = 12
_HALO_BYTES_PER_CYCLE = 8  # they are moved, and then prepared a second time
_MOVED_BYTES_PER_CYCLE = 24
_IDLE_PIXELS = 2  # of each call's last tile
_PATCH_FACTOR = 4  # such layers have larger tiles and larger weights
# The smallest last cache of the usual cores. Windows may take half, and leave the rest to weights and scratch.
_CACHE_BYTES = 512 << 10
_EVICTED_BYTES_PER_CYCLE = 10


def _extra_work(node: Node, work: int, works_in_patches: bool) -> NDArray[np.int64]:
    """What stripes of each height add to a node's work."""
    if not stripeable(node):
        return np.zeros_like(_HEIGHTS)
    _, rows, columns, _ = node.output.shape
    per_call = _CALL_CYCLES + _IDLE_PIXELS * work // (rows * columns)
    per_call += sum(tensor.nbytes for tensor in node.inputs if tensor.is_constant) // _WEIGHT_BYTES_PER_CYCLE
    per_call *= _PATCH_FACTOR if works_in_patches else 1
    halo = max(0, node.op.window.span(0) - node.op.window.stride[0]) if isinstance(node.op, Conv | Pool) else 0
    per_call += halo * row_bytes(node.inputs[0]) // _HALO_BYTES_PER_CYCLE
    extra = np.maximum((rows + _HEIGHTS // 2) // _HEIGHTS - 1, 0) * per_call
    extra[0] += work // 2 if halo else 0  # kernels with a window compute rows in pairs
    extra[:2] += work // 4 if works_in_patches else 0
    return np.asarray(extra)


def _eviction_work(node: Node) -> int:
    """What it costs that a whole layer's output has left the caches before it is read."""
    touched = sum(tensor.nbytes for tensor in (*node.inputs, *node.outputs) if not tensor.is_constant)
    return node.output.nbytes // _EVICTED_BYTES_PER_CYCLE if stripeable(node) and touched > _CACHE_BYTES else 0


@dataclass(frozen=True)
class Striping:
    """Chains by the position of their first layer, and the most bytes that they and the other layers need."""

    chains: dict[int, Chain]
    peak: int


@dataclass(frozen=True, eq=False)
class _Option:
    """Layers `begin` up to `end` as a chain. The arrays have an entry for each of `_HEIGHTS`."""

    begin: int
    end: int
    inner: list[Tensor]
    overlay: Overlay | None
    whole_bytes: int
    hoped_bytes: NDArray[np.int64]
    # With so many of the lowest heights, its windows stay in the cache.
    cached_levels: int
    extra_work: NDArray[np.int64]
    scheduled: dict[int, tuple[Chain, int]] = field(default_factory=dict)


class Striper:
    """`during[i]` and `before[i]` are the bytes alive while and before layer i runs, if all tensors are whole."""

    def __init__(
        self, graph: Graph, order: Sequence[Node], views: Views, during: Sequence[int], before: Sequence[int]
    ) -> None:
        self.order, self.views, self.during, self.before = order, views, during, before
        self.consumers = graph.consumers()
        self.last_use = {tensor: index for index, node in enumerate(order) for tensor in (*node.inputs, *node.outputs)}
        self.last_use.update(dict.fromkeys(graph.results(), len(order)))
        self.shared = {*views.homes, *(home for home, _ in views.homes.values()), *(s.current for s in graph.states)}
        self.inputs = set(graph.inputs)
        self.stripeable = [stripeable(node) for node in order]
        offered = {node: candidates(node, Context(_CORE)) for node in order}
        work = {node: int(schedules[0].cycles) for node, schedules in offered.items()}
        # Stripes suit every candidate, and come in pairs of rows at least.
        self.row_multiples = {node: max(2, *(each.row_multiple for each in offered[node])) for node in order}
        extra = (_extra_work(node, work[node], self.row_multiples[node] > 2) for node in order)
        self.extra_work = np.cumsum([np.zeros_like(_HEIGHTS), *extra], axis=0)
        self.evictions = {node.output: cost for node in order if (cost := _eviction_work(node))}
        fixed = (size for size, free in zip(during, self.stripeable, strict=True) if not free)
        self.floor = max([before[0], before[-1], *fixed])
        self.total_work = 1 + sum(work.values())
        self.patch_share = sum(work[node] for node in order if self.row_multiples[node] > 2) / self.total_work
        self._options: dict[tuple[int, int], list[_Option]] = {}
        self._windows: dict[Tensor, NDArray[np.int64]] = {}

    def cheapest(self, budget: int, slowdown: float = math.inf, for_caches: bool = False) -> Striping | None:
        """The striping with the least extra work, if one fits `budget` and adds at most this share to the time.

        `for_caches` counts evictions as work, so that large layers are striped even where the budget holds them whole.
        """
        if budget < self.floor:
            return None
        evictions = self.evictions if for_caches else {}
        evicted = [sum(evictions.get(tensor, 0) for tensor in node.outputs) for node in self.order]
        most_work = slowdown * self.total_work
        # For each boundary that has been reached: the one before it on the path, the chain between, and its bytes.
        arrivals: dict[int, tuple[int, Chain | None, int]] = {}
        serial = itertools.count()
        # Edges that may be taken: the path's cost, its end, a tie-breaker, the chain if any, and its height's index.
        queue: list[tuple[int, int, int, _Option | None, int]] = [(0, 0, 0, None, 0)]

        def work(option: _Option, level: int) -> int:
            cached = option.inner if level < option.cached_levels else []
            saved = sum(evictions.get(tensor, 0) for tensor in cached)
            return int(option.extra_work[level]) + sum(evicted[option.begin : option.end]) - saved

        def offer(cost: int, option: _Option, level: int) -> None:
            if level >= 0 and (cost := cost + work(option, level)) <= most_work:
                heapq.heappush(queue, (cost, option.end, next(serial), option, level))

        while queue and len(self.order) not in arrivals:
            cost, end, _, option, level = heapq.heappop(queue)
            if end in arrivals:
                continue
            if option is None:
                arrivals[end] = end - 1, None, self.during[end - 1] if end else self.before[0]
            else:
                chain, size = self._scheduled(option, level)
                if size > budget:
                    offer(cost - work(option, level), option, level - 1)
                    continue
                arrivals[end] = option.begin, chain, size
            if end < len(self.order) and self.during[end] <= budget:
                heapq.heappush(queue, (cost + evicted[end], end + 1, next(serial), None, 0))
            for option in self._options_from(end, budget, evicted):
                offer(cost, option, tallest := int(np.count_nonzero(option.hoped_bytes <= budget)) - 1)
                if for_caches and option.cached_levels <= tallest:
                    offer(cost, option, option.cached_levels - 1)

        if (end := len(self.order)) not in arrivals:
            return None
        chains, peak = {}, 0
        while end >= 0:
            end, found, size = arrivals[end]
            peak = max(peak, size)
            if found:
                chains[end] = found
        return Striping(chains, peak)

    def whole(self) -> Striping:
        return Striping({}, max([*self.during, self.before[0]]))

    def smallest(self) -> Striping:
        """The striping with the lowest peak, to within half a percent."""
        best, too_small = self.whole(), 0
        while best.peak - too_small > 1 + best.peak // 200:
            budget = (too_small + best.peak) // 2
            if found := self.cheapest(budget):
                best = found
            else:
                too_small = budget
        return best

    def _options_from(self, begin: int, budget: int, evicted: Sequence[int]) -> Iterator[_Option]:
        """Chains over layers that are too large whole. One goes on past a boundary only to end on a narrower one."""
        start, needed = self.before[begin], False
        # The narrowest boundary inside the chain, and the narrowest since its last layer that is too large.
        narrowest = narrowest_lately = math.inf
        for end in range(begin + 1, min(begin + _LONGEST_CHAIN, len(self.order)) + 1):
            if not self.stripeable[end - 1] or (narrowest <= start and not needed):
                return
            if self.during[end - 1] > budget or evicted[end - 1]:
                needed, narrowest_lately = True, math.inf
            width = self.before[end]
            if needed and width <= budget and width < narrowest_lately and min(start, width) < narrowest:
                if (begin, end) not in self._options:
                    self._options[begin, end] = list(self._describe(begin, end))
                yield from self._options[begin, end]
            narrowest, narrowest_lately = min(narrowest, width), min(narrowest_lately, width)

    def _describe(self, begin: int, end: int) -> Iterator[_Option]:
        nodes = self.order[begin:end]
        outputs = [node.output for node in nodes]
        inner = [tensor for tensor in outputs if self.last_use[tensor] < end]
        kept = [tensor for tensor in outputs if self.last_use[tensor] >= end]
        whole = self.before[begin] + sum(aligned(tensor.nbytes) for tensor in kept)
        # Taller stripes than these would leave every layer whole.
        levels = np.count_nonzero(max(map(height, outputs)) * 2 >= _HEIGHTS * 3)
        windows = sum(map(self._window, inner), np.zeros_like(_HEIGHTS))[:levels]
        hoped, cached = whole + windows, int(np.count_nonzero(windows <= _CACHE_BYTES // 2))
        extra_work = self.extra_work[end] - self.extra_work[begin]
        if inner:
            yield _Option(begin, end, inner, None, whole, hoped, cached, extra_work)

        spent = [
            tensor
            for node in nodes
            for tensor in node.inputs
            if not tensor.is_constant and self.last_use[tensor] < end and not (tensor in inner or tensor in self.shared)
        ]
        targets = [tensor for tensor in kept if tensor not in self.views.homes]
        if spent and targets:
            source, target = (max(tensors, key=lambda tensor: tensor.nbytes) for tensors in (spent, targets))
            saved = np.clip(target.nbytes - _HEIGHTS[:levels] * row_bytes(target), 0, source.nbytes)
            # The extra call makes a tie go to the chain whose blocks are easier to place.
            moved = _CALL_CYCLES + (source not in self.inputs) * source.nbytes // _MOVED_BYTES_PER_CYCLE
            yield _Option(begin, end, inner, Overlay(source, target), whole, hoped - saved, cached, extra_work + moved)

    def _window(self, tensor: Tensor) -> NDArray[np.int64]:
        """The bytes that one stripe of a tensor's readers needs, for each height."""
        if tensor not in self._windows:
            rows = np.minimum(_HEIGHTS, height(tensor))
            for node in self.consumers[tensor]:
                total = height(node.output)
                for level, count in enumerate(np.minimum(_HEIGHTS, total).tolist()):
                    first = (total - count) // 2
                    low, high = input_rows(node, tensor, first, first + count) or (0, height(tensor))
                    rows[level:] = np.maximum(rows[level:], high - low)
                    if count == total:
                        break
            self._windows[tensor] = rows * row_bytes(tensor)
        return self._windows[tensor]

    def _scheduled(self, option: _Option, level: int) -> tuple[Chain, int]:
        if level not in option.scheduled:
            chain = schedule(
                self.order[option.begin : option.end],
                option.inner,
                int(_HEIGHTS[level]),
                option.overlay,
                self.row_multiples,
            )
            size = option.whole_bytes + sum(map(aligned, chain.windows.values()))
            if chain.overlay:
                source, target = aligned(chain.overlay.source.nbytes), aligned(chain.overlay.target.nbytes)
                size += max(chain.lead + source, target) - source - target
            option.scheduled[level] = chain, size
        return option.scheduled[level]
