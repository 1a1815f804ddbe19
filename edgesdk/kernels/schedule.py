"""A schedule is one way to run a node, as data. An operator offers candidates, and the planner chooses among them."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import edgesdk.kernels
from edgesdk.graph import Node
from edgesdk.graph.ops import Op
from edgesdk.kernels.cost import Widths, plain_cycles, stored_width
from edgesdk.kernels.launch import AnyLaunch, Context, Split


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Every candidate of a node gives the same bytes. These fields are all that the planner reads."""

    # By the cost model, on one core.
    cycles: float
    # For each thread, and at most: the compiled kernel says exactly.
    scratch_bytes: int = 0
    weight_bytes: int = 0
    # It computes this many rows at once, so stripes should be multiples of that.
    row_multiple: int = 1
    # How threads share it, if that is a choice.
    split: Split | None = None

    @property
    def name(self) -> str:
        """Its kind and its choices, which tell it from the node's other candidates.

        A choice that is at its default is left out, so that a new one leaves the names in tuned bundles as they are.
        """
        own = ((each, getattr(self, each.name)) for each in fields(self)[len(fields(Schedule)) :] if each.repr)
        choices = (f"{each.name}={value}" for each, value in own if value != each.default)
        return " ".join([type(self).__name__, *choices])

    def emit(self, node: Node, context: Context) -> Sequence[AnyLaunch]:
        raise NotImplementedError


Lowering = Callable[[Node, Any, Context], Sequence[AnyLaunch]]
Offer = Callable[[Node, Any, Context, Widths], Iterable[Schedule]]
_OFFERS: dict[type[Op], Offer] = {}
_L = TypeVar("_L", bound=Lowering)
_O = TypeVar("_O", bound=Offer)


@dataclass(frozen=True, kw_only=True)
class Plain(Schedule):
    """The only way that an operator has."""

    lowering: Lowering = field(repr=False)

    def emit(self, node: Node, context: Context) -> Sequence[AnyLaunch]:
        return self.lowering(node, node.op, context)


def offers(op: type[Op]) -> Callable[[_O], _O]:
    """Registers `function(node, node.op, context, widths)` as the source of an operator's candidates."""

    def register(function: _O) -> _O:
        _OFFERS[op] = function
        return function

    return register


def lowers(op: type[Op]) -> Callable[[_L], _L]:
    """Registers `function(node, node.op, context)` as the one way to run an operator."""

    def register(function: _L) -> _L:
        _OFFERS[op] = lambda node, _, context, widths: [plain(node, context, widths, function)]
        return function

    return register


def plain(node: Node, context: Context, widths: Widths, lowering: Lowering) -> Plain:
    cycles = plain_cycles(node, context.cpu, widths)
    return Plain(cycles=cycles, weight_bytes=constant_bytes(node, widths), lowering=lowering)


def constant_bytes(node: Node, widths: Widths) -> int:
    return sum(tensor.size * widths(tensor) for tensor in node.inputs if tensor.is_constant)


def candidates(node: Node, context: Context, widths: Widths = stored_width) -> list[Schedule]:
    """The quickest first. With other `widths` than the node's own, they can be priced but not emitted."""
    _import_kernels()
    return sorted(_OFFERS[type(node.op)](node, node.op, context, widths), key=lambda schedule: schedule.cycles)


@functools.cache
def _import_kernels() -> None:
    for module in pkgutil.walk_packages(edgesdk.kernels.__path__, "edgesdk.kernels."):
        importlib.import_module(module.name)
