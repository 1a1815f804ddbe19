"""Plans a graph's memory: the order of its layers, their stripes, and where every byte lives."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from edgesdk.base.errors import InputError
from edgesdk.base.labels import labels
from edgesdk.base.text import printable
from edgesdk.config.memory import MemorySettings
from edgesdk.graph import Graph
from edgesdk.planning.allocation import load
from edgesdk.planning.layout import Layout, lay_out
from edgesdk.planning.ordering import candidate_orders
from edgesdk.planning.plan import Compute, Plan
from edgesdk.planning.spaces import fill_spaces
from edgesdk.planning.striping import Striper, Striping
from edgesdk.planning.unstriping import as_plan, unstripe
from edgesdk.planning.verifier import verify_plan
from edgesdk.planning.views import find_views

# The bytes that a plan's kernels need for each thread, besides the arena.
Scratch = Callable[[Plan], int]

# Goals as shares of the whole-tensor peak, tried in turn. The first is a half, less room for the kernels' scratch.
_GOALS = [sixteenths / 16 for sixteenths in range(7, 16)]
# The share of a model's time that stripes may add by default. Staying in the caches gives about as much back.
_FREE_TIME = 0.01
# Kernels are slower with little scratch. Room for it is worth a share of the time that falls as the room grows:
# 20% for 8 KiB, and 10% for 16 KiB.
_SCRATCH_ROOMS = [kib << 10 for kib in (128, 64, 48, 32, 24, 20, 16, 12, 8)]
_SCRATCH_WORTH = 0.1 * (16 << 10)
_LEAST_DEFAULT_SCRATCH = 16 << 10
_ENOUGH_SAVED = 12 << 10
_TIGHTENINGS = 8
_NAMED_LAYERS = 8


def plan_memory(graph: Graph, settings: MemorySettings | None = None, scratch: Scratch | None = None) -> Plan:
    """The fastest plan that meets `settings`, verified. Without settings, a quick one of whole tensors.

    Only a limit needs `scratch`, which counts toward it.
    """
    assert scratch or not (settings and settings.limit), "a limit cannot be met without knowing the kernels' scratch"
    scratch = scratch or (lambda plan: 0)
    planner = _Planner(graph, settings or MemorySettings.model_validate({}), scratch)
    plan = planner.best() if settings else planner.plan(Striping({}, 0), search=False)
    verify_plan(graph, plan)
    is_bounded = planner.limit or any(capacity for _, capacity in planner.capacities)
    if not is_bounded and (unstriped := unstripe(plan)):
        verify_plan(graph, as_plan(plan, unstriped))
        return replace(plan, unstriped=unstriped)
    return plan


class _Planner:
    def __init__(self, graph: Graph, settings: MemorySettings, scratch: Scratch) -> None:
        self.graph, self.limit, self.weight_limit, self.scratch = graph, settings.limit, settings.weights, scratch
        self.capacities = [(space.name, space.size) for space in settings.spaces]
        self.views = find_views(graph)
        layouts = {order: lay_out(graph, order, self.views, {}) for order in candidate_orders(graph)}
        loads = {order: _load(layout) for order, layout in layouts.items()}
        self.order = min(loads, key=lambda order: sorted(loads[order], reverse=True))
        self.whole = layouts[self.order]
        self.whole_peak = max(loads[tuple(graph.nodes)])

    def plan(self, striping: Striping, search: bool = True) -> Plan:
        layout = lay_out(self.graph, self.order, self.views, striping.chains) if striping.chains else self.whole
        return replace(
            fill_spaces(layout, self.capacities, search),
            weight_limit=self.weight_limit,
            chains=tuple(chain.nodes for _, chain in sorted(striping.chains.items())),
            whole_tensor_peak=self.whole_peak + layout.state_bytes,
        )

    @functools.cached_property
    def striper(self) -> Striper:
        during = _load(self.whole)[1 : len(self.order) + 1]
        return Striper(self.graph, self.order, self.views, during, _load(self.whole, skip=1)[1:])

    @functools.cached_property
    def free(self) -> Striping:
        """The lowest of the goals that stripes reach at no cost in time."""
        found = (self.striper.cheapest(int(goal * self.whole_peak), _FREE_TIME) for goal in _GOALS)
        return next(filter(None, found), self.striper.whole())

    def best(self) -> Plan:
        # Stripes are chosen before gaps and scratch are known, so a plan that turns out too large lowers the budget.
        striping = self.first_guess()
        for _ in range(_TIGHTENINGS):
            if striping is None:
                break
            plan = self.with_scratch(self.plan(striping))
            if (excess := self.excess(plan)) <= 0:
                return plan
            striping = self.striper.cheapest(striping.peak - excess)

        smallest = min(map(self.plan, (self.free, self.striper.smallest())), key=lambda plan: plan.activation_bytes)
        frugal = replace(smallest, scratch_budget=0)
        for plan in (self.with_scratch(smallest), frugal):
            if self.excess(plan) <= 0:
                return plan
        raise InputError(self.refusal(frugal))

    def first_guess(self) -> Striping | None:
        if self.limit:
            available = self.limit - self.whole.state_bytes
            return self.leaving_room(available, least=0, share=1) or self.striper.cheapest(available)
        # Winograd's kernels need scratch to be fast, and it should come out of the whole-tensor peak, not on top.
        share = self.striper.patch_share
        small = (share and self.leaving_room(self.whole_peak, _LEAST_DEFAULT_SCRATCH, share)) or self.free
        return (self.striper.evictions and self.striper.cheapest(small.peak, for_caches=True)) or small

    def leaving_room(self, total: int, least: int, share: float) -> Striping | None:
        """Leaves `least` or more of `total` for scratch: as much as is worthwhile if `share` of the work gains."""
        for room in (room for room in _SCRATCH_ROOMS if room >= least):
            if self.free.peak <= total - room:
                return self.free
            if found := self.striper.cheapest(total - room, share * _SCRATCH_WORTH / room):
                return found
        return None

    def with_scratch(self, plan: Plan) -> Plan:
        """Without a limit, kernels have what the plan saved, and more only if that is too little."""
        if self.limit:
            return replace(plan, scratch_budget=max(self.limit - plan.activation_bytes, 0))
        weights = sum(tensor.nbytes for tensor in self.graph.tensors() if tensor.is_constant)
        saved = plan.whole_tensor_peak - plan.activation_bytes
        is_enough = saved >= max(weights // 32, _ENOUGH_SAVED)
        return replace(plan, scratch_budget=saved if is_enough else max(weights // 8, _LEAST_DEFAULT_SCRATCH))

    def excess(self, plan: Plan) -> int:
        """By how many bytes, at least, a plan passes the limit or the capacity of the last space."""
        capacity = self.capacities[-1][1]
        excess = plan.spaces[len(self.capacities) - 1].size - capacity if capacity else 0
        if self.limit is None:
            return excess
        # Finding the scratch compiles the kernels, which is wasted on a plan that is too large without it.
        scratch = self.scratch(plan) if plan.activation_bytes <= self.limit and excess <= 0 else 0
        return max(excess, plan.activation_bytes + scratch - self.limit)

    def refusal(self, plan: Plan) -> str:
        if self.limit and (needed := plan.activation_bytes + self.scratch(plan)) > self.limit:
            problem = (
                f"memory.limit is {self.limit} bytes, but the smallest plan needs {needed} "
                f"({plan.activation_bytes} for activations, the rest for scratch)"
            )
        else:
            (name, capacity), needed = self.capacities[-1], plan.spaces[len(self.capacities) - 1].size
            problem = f"the memory space {name} holds {capacity} bytes, but the smallest plan needs {needed} there"
        layers = list(dict.fromkeys(_layers_at_peak(plan)))
        label = labels(step.node.name for step in plan.steps if isinstance(step, Compute))
        named = ", ".join(printable(label[name]) for name in layers[:_NAMED_LAYERS])
        more = f" and {len(layers) - _NAMED_LAYERS} more" if len(layers) > _NAMED_LAYERS else ""
        return f"{problem}. Layers at the peak: {named}{more}" if layers else problem


def _load(layout: Layout, skip: int = 0) -> list[int]:
    """The bytes in use before the first step, at each step, and after the last."""
    return list(load(layout.blocks(skip).values(), len(layout.steps) + 2).tolist())


def _layers_at_peak(plan: Plan) -> Iterator[str]:
    """The layers that run when most bytes are in use, each with the rest of its chain."""
    chain_of = {node: chain for chain in plan.chains for node in chain}
    sizes = zip(plan.steps, plan.bytes_in_use, strict=True)
    layers = [(step.node, size) for step, size in sizes if isinstance(step, Compute)]
    peak = max((size for _, size in layers), default=0)
    return (member.name for node, size in layers if size == peak for member in chain_of.get(node, [node]))
