"""Plans a graph's memory: the order of its layers, their stripes, and where every byte lives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from edgesdk.codegen.cpus import Cpu, host_cpu
from edgesdk.emulator.allocation import load
from edgesdk.emulator.layout import Layout, lay_out
from edgesdk.emulator.ordering import candidate_orders
from edgesdk.emulator.plan import Compute, Plan
from edgesdk.emulator.spaces import fill_spaces
from edgesdk.emulator.striping import Striper, Striping, work
from edgesdk.emulator.verifier import verify_plan
from edgesdk.emulator.views import find_views
from edgesdk.errors import InputError
from edgesdk.graph import Graph
from edgesdk.text import printable, shortened

if TYPE_CHECKING:
    from edgesdk.config.memory import MemorySettings

# Goals as shares of the whole-tensor peak, tried in turn. The first is a half, less room for the kernels' scratch.
_GOALS = [sixteenths / 16 for sixteenths in range(7, 16)]
# The share of a model's work that stripes may add unasked. Staying in the caches gives about as much back.
_FREE_WORK = 0.01
_TIGHTENINGS = 8


def plan_memory(graph: Graph, settings: "MemorySettings | None" = None, cpu: Cpu | None = None) -> Plan:
    """The fastest plan that meets `settings`, verified. Without settings, every tensor is kept whole.

    Only a limit makes the plan depend on `cpu` (default: this PC's), whose kernels' scratch counts toward it.
    """
    planner = _Planner(graph, [(space.name, space.size) for space in settings.spaces] if settings else [("main", None)])
    if settings is None:
        plan = planner.plan(None)
    else:
        plan = planner.within(settings.limit, cpu or host_cpu())
    verify_plan(graph, plan)
    return plan


class _Planner:
    def __init__(self, graph: Graph, capacities: Sequence[tuple[str, int | None]]) -> None:
        self.graph, self.capacities, self.views = graph, capacities, find_views(graph)
        layouts = {order: lay_out(graph, order, self.views, {}) for order in candidate_orders(graph)}
        loads = {order: _load(layout) for order, layout in layouts.items()}
        self.order = min(loads, key=lambda order: sorted(loads[order], reverse=True))
        self.whole = layouts[self.order]
        self.whole_peak = max(loads[tuple(graph.nodes)])

    def plan(self, striping: Striping | None) -> Plan:
        chains = striping.chains if striping else {}
        layout = lay_out(self.graph, self.order, self.views, chains) if chains else self.whole
        return replace(
            fill_spaces(layout, self.capacities),
            chains=tuple(chain.nodes for _, chain in sorted(chains.items())),
            whole_tensor_peak=self.whole_peak + layout.state_bytes,
        )

    def within(self, limit: int | None, cpu: Cpu) -> Plan:
        during = _load(self.whole)[1 : len(self.order) + 1]
        striper = Striper(self.graph, self.order, self.views, during, _load(self.whole, skip=1)[1:])
        free = self.free_striping(striper)
        striping: Striping | None = free
        for _ in range(_TIGHTENINGS):
            if striping is None:
                break
            plan = self.plan(striping)
            excess = self.excess(plan, limit, cpu)
            if excess <= 0:
                return plan
            striping = striper.cheapest(striping.peak - excess)
        plan = min(map(self.plan, (free, striper.smallest())), key=lambda plan: plan.activation_bytes)
        if self.excess(plan, limit, cpu) > 0:
            raise InputError(self.refusal(plan, limit, cpu))
        return plan

    def free_striping(self, striper: Striper) -> Striping:
        """The lowest of the goals that stripes reach at no cost in time."""
        allowance = _FREE_WORK * sum(map(work, self.order))
        found = (striper.cheapest(int(goal * self.whole_peak), allowance) for goal in _GOALS)
        return next(filter(None, found), striper.whole())

    def excess(self, plan: Plan, limit: int | None, cpu: Cpu) -> int:
        """By how many bytes, at least, a plan passes the limit or the capacity of the last space."""
        capacity = self.capacities[-1][1]
        excess = plan.spaces[len(self.capacities) - 1].size - capacity if capacity else 0
        if limit is None:
            return excess
        # Finding the scratch compiles the kernels, which is wasted on a plan that is too large without it.
        scratch = _scratch(self.graph, plan, cpu) if plan.activation_bytes <= limit and excess <= 0 else 0
        return max(excess, plan.activation_bytes + scratch - limit)

    def refusal(self, plan: Plan, limit: int | None, cpu: Cpu) -> str:
        layers = list(dict.fromkeys(_layers_at_peak(plan)))
        named = ", ".join(printable(shortened(name, 80)) for name in layers[:8])
        named += f" and {len(layers) - 8} more" if len(layers) > 8 else ""
        scratch = _scratch(self.graph, plan, cpu) if limit else 0
        if limit and plan.activation_bytes + scratch > limit:
            problem = (
                f"memory.limit is {limit} bytes, but the smallest plan needs {plan.activation_bytes + scratch} "
                f"({plan.activation_bytes} for activations, {scratch} for scratch)"
            )
        else:
            name, capacity = self.capacities[-1]
            needed = plan.spaces[len(self.capacities) - 1].size
            problem = f"the memory space {name} holds {capacity} bytes, but the smallest plan needs {needed} there"
        return f"{problem}. Layers at the peak: {named or 'none; the inputs alone need it'}"


def _load(layout: Layout, skip: int = 0) -> list[int]:
    """The bytes in use before the first step, at each step, and after the last."""
    return list(load(layout.blocks(skip).values(), len(layout.steps) + 2).tolist())


def _scratch(graph: Graph, plan: Plan, cpu: Cpu) -> int:
    from edgesdk.codegen.program import scratch_bytes  # it imports Halide

    return scratch_bytes(graph, plan, cpu)


def _layers_at_peak(plan: Plan) -> Iterator[str]:
    """The layers that run when most bytes are set aside, each with the rest of its chain."""
    in_use = np.zeros(len(plan.steps) + 1, np.int64)
    for region in plan.regions:
        in_use[region.first : region.last + 1] += region.size
    chain_of = {node: chain for chain in plan.chains for node in chain}
    for step, size in zip(plan.steps, in_use == in_use.max(), strict=False):
        if size and isinstance(step, Compute):
            yield from (node.name for node in chain_of.get(step.node, [step.node]))
