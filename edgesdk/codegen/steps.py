"""Lowers each node of a plan to kernel calls, and gives every argument its address."""

import functools
import importlib
import math
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

import edgesdk.kernels
from edgesdk.codegen.cpus import Cpu
from edgesdk.codegen.objects import Kernel, Layout
from edgesdk.codegen.weights import Weights
from edgesdk.emulator.plan import Address, Compute, Move, Plan
from edgesdk.graph import Graph, Node, Tensor
from edgesdk.graph.tensor import Array, Shape
from edgesdk.kernels.launch import LOWERINGS, Context, ForeignLaunch, Launch, PythonLaunch, Rows, Split, View


@dataclass(frozen=True)
class Argument:
    """A buffer that starts `offset` bytes into a tensor, or at a fixed place in the weights."""

    layout: Layout
    base: Tensor | Address
    offset: int = 0

    def address(self, tensors: Mapping[Tensor, Address]) -> Address:
        base = tensors[self.base] if isinstance(self.base, Tensor) else self.base
        return Address(base.space, base.offset + self.offset)


@dataclass(frozen=True, eq=False)
class Call:
    """A launch with its constants placed. The last `output_count` arguments are written."""

    code: Kernel | ForeignLaunch | PythonLaunch
    arguments: tuple[Argument, ...]
    output_count: int
    rows: Rows | None = None
    split: Split | None = None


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


@dataclass
class Lowered:
    # The tensors that have a place in the arena.
    tensors: list[Tensor]
    weights: Weights = field(default_factory=Weights)
    calls: dict[Node, list[Call]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)

    def code(self) -> list[Kernel | ForeignLaunch | PythonLaunch]:
        return [call.code for calls in self.calls.values() for call in calls]


def lower(graph: Graph, plan: Plan, cpu: Cpu, *, checked: bool = False) -> Lowered:
    _register_lowerings()
    computes = [step for step in plan.steps if isinstance(step, Compute)]
    stripes: dict[Node, int] = {}
    for step in computes:
        if step.rows:
            height = step.rows[1] - step.rows[0]
            stripes[step.node] = min(height, stripes.get(step.node, height))

    lowered = Lowered([tensor for tensor in graph.tensors() if not tensor.is_constant])
    for node, is_view in {step.node: step.view for step in computes}.items():
        context = Context(cpu, graph.exact, stripes.get(node))
        launches = [] if is_view else LOWERINGS[type(node.op)](node, node.op, context)
        lowered.calls[node] = [_bind(launch, node, context, lowered.weights, checked) for launch in launches]
    for planned in plan.steps:
        if isinstance(planned, Move):
            lowered.steps.append(Step("move", addresses=(planned.source, planned.target), bounds=(0, planned.size)))
        else:
            lowered.steps += _steps_of(planned, lowered.calls[planned.node])
    return lowered


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _steps_of(compute: Compute, calls: list[Call]) -> list[Step]:
    pieces = []
    for tensor in compute.node.outputs:
        start, end = (
            (row * tensor.nbytes // tensor.shape[1] for row in compute.rows) if compute.rows else (0, tensor.nbytes)
        )
        base = compute.addresses[tensor]
        pieces.append(Piece(tensor, start, end - start, Address(base.space, base.offset + start)))
    steps = []
    for call in calls:
        bounds = (0, 0)
        if compute.rows:
            assert call.rows, f"{compute.node.name} is planned in stripes, which its kernel cannot run"
            bounds = (compute.rows[0] * call.rows.per_row, compute.rows[1] * call.rows.per_row)
        addresses = tuple(argument.address(compute.addresses) for argument in call.arguments)
        kind = "python" if isinstance(call.code, PythonLaunch) else "kernel"
        steps.append(Step(kind, compute.node, call, addresses, bounds, tuple(pieces) if call is calls[-1] else ()))
    return steps or [Step("view", compute.node, pieces=tuple(pieces))]


def _bind(
    launch: Launch | ForeignLaunch | PythonLaunch, node: Node, context: Context, weights: Weights, checked: bool
) -> Call:
    if isinstance(launch, PythonLaunch):
        tensors = (*node.inputs, *node.outputs)
        return Call(launch, tuple(_argument(tensor, weights) for tensor in tensors), len(node.outputs))
    inputs = [_argument(source, weights) for source in launch.inputs]
    outputs = [_argument(result, weights) for result in launch.outputs]
    if isinstance(launch, ForeignLaunch):
        return Call(launch, (*inputs, *outputs), len(outputs))

    tables = [table for source in launch.inputs for table in _quantization_tables(source, reciprocal=False)]
    tables += [table for result in launch.outputs for table in _quantization_tables(result, reciprocal=True)]
    rows = launch.rows if context.stripe else None
    split = launch.split
    if split and outputs[0].layout.shape[split.axis] < 2 * split.granule:
        split = None
    kernel = Kernel(
        launch.define,
        context.cpu,
        tuple(argument.layout for argument in inputs),
        tuple(argument.layout for argument in outputs),
        dict(launch.options),
        frozenset(part.axis for part in (rows, split) if part),
        launch.relaxed,
        checked,
    )
    return Call(
        kernel, (*inputs, *(_argument(table, weights) for table in tables), *outputs), len(outputs), rows, split
    )


def _as_view(source: Tensor | View | Array) -> View:
    if isinstance(source, View):
        return source
    tensor = source if isinstance(source, Tensor) else Tensor.constant("", np.asarray(source))
    return View(tensor, tensor.shape)


def _argument(source: Tensor | View | Array, weights: Weights) -> Argument:
    view = _as_view(source)
    tensor, shape = view.tensor, tuple(map(int, view.shape))
    channels = tensor.quantization.scale.size if tensor.quantization and not view.raw else 0
    strides = dense_strides(shape) if view.strides is None else tuple(map(int, view.strides))
    base = weights.place(tensor.values) if tensor.is_constant else tensor
    return Argument(Layout(tensor.dtype, shape, strides, channels), base, view.offset * tensor.dtype.itemsize)


def _quantization_tables(source: Tensor | View | Array, *, reciprocal: bool) -> list[Array]:
    view = _as_view(source)
    quantization = view.tensor.quantization
    if quantization is None or view.raw:
        return []
    return [np.float32(1) / quantization.scale if reciprocal else quantization.scale, quantization.zero_point]


@functools.cache
def _register_lowerings() -> None:
    for module in pkgutil.walk_packages(edgesdk.kernels.__path__, "edgesdk.kernels."):
        importlib.import_module(module.name)
