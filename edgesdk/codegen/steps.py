"""Lowers each node of a plan to kernel calls, and lists the steps that make them."""

import bisect
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgesdk.codegen.calls import Call, call_of
from edgesdk.codegen.custom.lowering import lower_custom
from edgesdk.codegen.objects import Kernel
from edgesdk.codegen.weights import Weights
from edgesdk.graph import Graph, Node, Tensor
from edgesdk.graph.ops.custom import Custom
from edgesdk.kernels.launch import AnyLaunch, Context, ForeignLaunch, PythonLaunch
from edgesdk.kernels.schedule import Schedule
from edgesdk.planning.choice import fitting
from edgesdk.planning.plan import Address, Compute, Move, Plan, Unstriped
from edgesdk.planning.weights import TradeOffs, default_limit, trade_offs
from edgesdk.targets.cpus import Cpu


@dataclass(frozen=True)
class Piece:
    """Bytes `start` up to `start + size` of a tensor, which lie at `address`."""

    tensor: Tensor
    start: int
    size: int
    address: Address


@dataclass(frozen=True)
class Step:
    """One entry of the runtime's step table: see program.h."""

    kind: str
    node: Node | None = None
    call: Call | None = None
    addresses: tuple[Address, ...] = ()
    bounds: tuple[int, int] = (0, 0)
    pieces: tuple[Piece, ...] = ()


@dataclass(frozen=True)
class Route:
    """How several threads go through a frame: see program.h. `order` has places in its table of steps."""

    steps: Sequence[Step] = ()
    order: Sequence[int] = ()
    space_bytes: int = 0


@dataclass
class Lowered:
    # The tensors that have a place in the arena.
    tensors: list[Tensor]
    weights: Weights = field(default_factory=Weights)
    contexts: dict[Node, Context] = field(default_factory=dict)
    schedules: dict[Node, Schedule] = field(default_factory=dict)
    calls: dict[Node, list[Call]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    route: Route = Route()

    @property
    def weight_bytes(self) -> int:
        return len(self.weights.content)

    def code(self) -> list[Kernel | ForeignLaunch | PythonLaunch]:
        return [call.code for calls in self.calls.values() for call in calls]

    def foreign(self) -> list[ForeignLaunch]:
        return [code for code in self.code() if isinstance(code, ForeignLaunch)]

    def libraries(self) -> list[Path]:
        return list(dict.fromkeys(library for code in self.foreign() for library in code.libraries))


def lower(graph: Graph, plan: Plan, cpu: Cpu, *, checked: bool = False, on_board: bool = False) -> Lowered:
    on_board = on_board or cpu.arch != platform.machine()
    computes = [step for step in plan.steps if isinstance(step, Compute)]
    stripes: dict[Node, int] = {}
    for step in computes:
        if step.rows:
            height = step.rows[1] - step.rows[0]
            stripes[step.node] = min(height, stripes.get(step.node, height))

    compact = plan.weight_limit is not None
    contexts = {
        step.node: Context(cpu, graph.exact, stripes.get(step.node), plan.scratch_budget, on_board, checked, compact)
        for step in computes
        if not step.view
    }
    layers = dict.fromkeys(step.node for step in computes)
    tensors = [tensor for tensor in graph.tensors() if not tensor.is_constant]
    launches: dict[tuple[Node, str], Sequence[AnyLaunch]] = {}

    def bound(schedules: dict[Node, Schedule]) -> Lowered:
        lowered = Lowered(tensors, Weights(), contexts, schedules, {node: [] for node in layers})
        for node, schedule in schedules.items():
            if (key := (node, schedule.name)) not in launches:
                launches[key] = _launches(node, schedule, contexts[node])
            lowered.calls[node] = [call_of(launch, node, contexts[node], lowered.weights) for launch in launches[key]]
        return lowered

    offered = {node: fitting(node, context) for node, context in contexts.items()}
    lowered = _within_limit(graph, plan, trade_offs(graph, offered), bound)
    named = ((node, each) for node in offered if node.name in plan.schedules for each in offered[node])
    if preferred := {node: each for node, each in named if each.name == plan.schedules[node.name]}:
        lowered = bound(lowered.schedules | preferred)
    numbers = {}
    for planned in plan.steps:
        steps = _lowered(planned, lowered)
        numbers[id(planned)] = range(len(lowered.steps), len(lowered.steps) + len(steps))
        lowered.steps += steps
    if plan.unstriped and cpu.pipeline.has_private_l2:
        lowered.route = _route(plan.unstriped, lowered, numbers)
    return lowered


def _route(unstriped: Unstriped, lowered: Lowered, numbers: Mapping[int, range]) -> Route:
    """`numbers` has the lowered steps of each of the plan's own, by its identity."""
    added: list[Step] = []
    order: list[int] = []
    for planned in unstriped.steps:
        own = [] if id(planned) in numbers else _lowered(planned, lowered)
        first = len(lowered.steps) + 1 + len(added)
        order += numbers.get(id(planned), range(first, first + len(own)))
        added += own
    return Route(added, order, unstriped.size)


def _lowered(planned: Compute | Move, lowered: Lowered) -> list[Step]:
    if isinstance(planned, Move):
        return [Step("move", addresses=(planned.source, planned.target), bounds=(0, planned.size))]
    return _steps_of(planned, lowered.calls[planned.node])


def _within_limit(
    graph: Graph, plan: Plan, trades: TradeOffs, bound: Callable[[dict[Node, Schedule]], Lowered]
) -> Lowered:
    """The quickest schedules whose weights fit, as they are really packed. If none do, the smallest."""
    limit = default_limit(graph) if plan.weight_limit is None else plan.weight_limit

    def fits(count: int) -> bool:
        return bound(trades.after(count)).weight_bytes <= limit

    default, count = bound(trades.default), len(trades.savings)
    if default.weight_bytes <= limit or not count:
        return default
    if fits(count):
        return bound(trades.after(bisect.bisect_left(range(count), True, lo=1, key=fits)))
    # Weights in float are beyond the default limit whatever their schedules.
    return default if plan.weight_limit is None else bound(trades.after(count))


def _launches(node: Node, schedule: Schedule, context: Context) -> Sequence[AnyLaunch]:
    """A custom layer's code needs compilers, which kernels cannot import. So its schedule only prices it."""
    return lower_custom(node, node.op, context) if isinstance(node.op, Custom) else schedule.emit(node, context)


def _steps_of(compute: Compute, calls: list[Call]) -> list[Step]:
    pieces = []
    for tensor in compute.node.outputs:
        start, end = (
            (row * tensor.nbytes // tensor.shape[1] for row in compute.rows) if compute.rows else (0, tensor.nbytes)
        )
        base = compute.addresses[tensor]
        pieces.append(Piece(tensor, start, end - start, base.plus(start)))
    steps = []
    for call in calls:
        bounds = (0, call.arguments[-1].layout.shape[call.rows.axis] if call.rows else 0)
        if compute.rows:
            assert call.rows, f"{compute.node.name} is planned in stripes, which its kernel cannot run"
            bounds = (compute.rows[0] * call.rows.per_row, compute.rows[1] * call.rows.per_row)
        kind = "python" if isinstance(call.code, PythonLaunch) else "kernel"
        for repeat in range(call.repeat):
            addresses = tuple(argument.address(compute.addresses, repeat) for argument in call.arguments)
            steps.append(Step(kind, compute.node, call, addresses, bounds))
    last = steps.pop() if steps else Step("view", compute.node)
    return [*steps, replace(last, pieces=tuple(pieces))]
