"""Convolutions whose epilogue is a function of the rounded sum: they round that sum, then look it up in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TypeVar

from edgesdk.graph import Node
from edgesdk.graph.lookups import split_lookup
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.kernels import cost
from edgesdk.kernels.launch import Context, Launch, View
from edgesdk.kernels.lookup import layer_lookup, lookup_cycles
from edgesdk.kernels.schedule import Schedule

_Operand = TypeVar("_Operand")
_Offer = Callable[[Node], Sequence[Schedule]]


@dataclass(frozen=True, kw_only=True)
class LookedUp(Schedule):
    # Of the convolution alone.
    rounding: Schedule = field(repr=False)

    @property
    def name(self) -> str:
        return f"{self.rounding.name} lookup"

    def emit(self, node: Node, context: Context) -> list[Launch]:
        layers = split_lookup(node)
        assert layers
        conv, function = layers
        launches = [*self.rounding.emit(conv, context), layer_lookup(function, context)]

        def in_place(view: _Operand) -> _Operand | View:
            if not (isinstance(view, View) and view.tensor is conv.output):
                return view
            assert view.raw, "the output's scale is not that of the rounded sums"
            return replace(view, tensor=node.output)

        return [
            replace(each, inputs=list(map(in_place, each.inputs)), outputs=list(map(in_place, each.outputs)))
            for each in launches
            if isinstance(each, Launch)
        ]


def candidates(node: Node, context: Context, plain: _Offer, overlapped: _Offer) -> list[Schedule]:
    """If a lookup is quicker than the formula: the bare convolution's candidates, with one after or within them."""
    layers, cpu, size = split_lookup(node), context.cpu, node.output.size
    lookup = layers and layer_lookup(layers[1], context)
    if not (layers and lookup):
        return []
    assert isinstance(layers[1].op, Elementwise)
    cycles = lookup_cycles(lookup, cpu) + cost.activation_cycles(cpu, size)
    # A formula rounds a second time, besides its own work.
    instructions = cost.formula_instructions(layers[1].op.formula) + cost.DECODING + cost.ENCODING
    if cycles > cost.compiled_cycles(cpu, floating=instructions * size / cpu.lanes):
        return []
    shared = [each.name for each in fields(Schedule)]
    wrapped = (LookedUp(**{name: getattr(each, name) for name in shared}, rounding=each) for each in plain(layers[0]))
    return [*(replace(each, cycles=each.cycles + cycles) for each in wrapped), *overlapped(layers[0])]
