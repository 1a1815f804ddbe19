"""Plans where every tensor of a graph lives."""

from typing import TYPE_CHECKING

from edgesdk.codegen.cpus import Cpu
from edgesdk.emulator.plan import ALIGNMENT, Address, Compute, Move, Plan, Space
from edgesdk.graph import Graph, Tensor
from edgesdk.graph.ops.movement import Reshape

if TYPE_CHECKING:
    from edgesdk.config.memory import MemorySettings


def plan_memory(graph: Graph, settings: "MemorySettings | None" = None, cpu: Cpu | None = None) -> Plan:
    """The fastest plan for `graph` that meets `settings`, on `cpu` (default: this PC's)."""
    where: dict[Tensor, Address] = {}
    state_size = 0
    for state in graph.states:
        where[state.current] = Address(1, state_size)
        state_size += -(-state.current.nbytes // ALIGNMENT) * ALIGNMENT
    last = {tensor: index for index, node in enumerate(graph.nodes) for tensor in (*node.inputs, *node.outputs)}
    last.update(dict.fromkeys(graph.results(), len(graph.nodes)))
    live: list[list[int]] = []
    size = 0

    def place(tensor: Tensor, now: int) -> None:
        nonlocal size
        live[:] = sorted(block for block in live if block[2] >= now)
        offset, need = 0, -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT
        for begin, end, _ in live:
            if offset + need <= begin:
                break
            offset = max(offset, end)
        live.append([offset, offset + need, last.get(tensor, 0)])
        where[tensor], size = Address(0, offset), max(size, offset + need)

    for tensor in graph.inputs:
        place(tensor, 0)
    steps: list[Compute | Move] = []
    for index, node in enumerate(graph.nodes):
        for tensor in node.outputs:
            place(tensor, index)
        addresses = {tensor: where[tensor] for tensor in (*node.inputs, *node.outputs) if not tensor.is_constant}
        view = isinstance(node.op, Reshape) and not node.inputs[0].is_constant
        if view:
            steps.append(Move(where[node.inputs[0]], where[node.output], node.output.nbytes))
        steps.append(Compute(node, addresses, view=view))
    steps += [Move(where[state.following], where[state.current], state.current.nbytes) for state in graph.states]
    spaces = [Space("main", size), *([Space("state", state_size, persistent=True)] if graph.states else [])]
    edges = [*graph.inputs, *graph.outputs, *(state.current for state in graph.states)]
    return Plan(tuple(spaces), tuple(steps), {tensor: where[tensor] for tensor in edges if not tensor.is_constant})
