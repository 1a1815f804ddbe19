"""Turns a launch into a call: its kernel, and where each argument lies."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgesdk.codegen.objects import Kernel, Layout
from edgesdk.codegen.weights import Weights
from edgesdk.graph import Node, Tensor
from edgesdk.graph.tensor import Array, Shape, dense_strides
from edgesdk.kernels.launch import AnyLaunch, Context, ForeignLaunch, Launch, PythonLaunch, Rows, Split, View
from edgesdk.kernels.subnormals import needs_subnormals
from edgesdk.planning.plan import Address

_ENOUGH_GRANULES = 12


@dataclass(frozen=True)
class Argument:
    """A buffer that starts `offset` bytes into a tensor, or at a fixed place in the weights."""

    layout: Layout
    base: Tensor | Address
    offset: int = 0
    # How many bytes further on each repeat of the call starts.
    advance: int = 0

    def address(self, tensors: Mapping[Tensor, Address], repeat: int) -> Address:
        base = tensors[self.base] if isinstance(self.base, Tensor) else self.base
        return base.plus(self.offset + repeat * self.advance)


@dataclass(frozen=True, eq=False)
class Call:
    """A launch with its constants placed. The last `output_count` arguments are written."""

    code: Kernel | ForeignLaunch | PythonLaunch
    arguments: tuple[Argument, ...]
    output_count: int
    rows: Rows | None = None
    split: Split | None = None
    repeat: int = 1


def kernel_of(launch: Launch, context: Context) -> tuple[Kernel, list[Tensor | View | Array]]:
    """A launch's kernel, and what that reads: the launch's inputs, then their scales and the outputs'."""
    tables = [table for source in launch.inputs for table in _quantization_tables(source, reciprocal=False)]
    tables += [table for result in launch.outputs for table in _quantization_tables(result, reciprocal=True)]
    rows, split = _open_parts(launch, context)
    kernel = Kernel(
        launch.define,
        context.cpu,
        tuple(map(_layout, launch.inputs)),
        tuple(map(_layout, launch.outputs)),
        dict(launch.options),
        frozenset(part.axis for part in (rows, split, split and split.inner) if part),
        context.exact,
        context.checked,
    )
    return kernel, [*launch.inputs, *tables]


def _open_parts(launch: Launch, context: Context) -> tuple[Rows | None, Split | None]:
    is_banded = launch.rows and 0 < launch.rows.band < launch.outputs[0].shape[launch.rows.axis]
    return launch.rows if context.stripe or is_banded else None, _worthwhile(launch.split, launch.outputs[0].shape)


def _worthwhile(split: Split | None, shape: Shape) -> Split | None:
    """Without any axis that is too short to share, and without an inner one if the outer divides well alone."""
    if split is None:
        return None
    inner, granules = _worthwhile(split.inner, shape), shape[split.axis] // split.granule
    return replace(split, inner=inner if granules < _ENOUGH_GRANULES else None) if granules > 1 else inner


def call_of(launch: AnyLaunch, node: Node, context: Context, weights: Weights) -> Call:
    def arguments(*sources: Tensor | View | Array) -> tuple[Argument, ...]:
        return tuple(_argument(source, weights) for source in sources)

    if isinstance(launch, PythonLaunch):
        return Call(launch, arguments(*node.inputs, *node.outputs), len(node.outputs))
    if isinstance(launch, ForeignLaunch):
        return Call(launch, arguments(*launch.inputs, *launch.outputs), len(launch.outputs))
    kernel, inputs = kernel_of(launch, context)
    if kernel.has_scalar_floats:
        kernel = replace(kernel, needs_subnormals=needs_subnormals(node, context.exact))
    rows, split = _open_parts(launch, context)
    return Call(kernel, arguments(*inputs, *launch.outputs), len(launch.outputs), rows, split, launch.repeat)


def _as_view(source: Tensor | View | Array) -> View:
    if isinstance(source, View):
        return source
    tensor = source if isinstance(source, Tensor) else Tensor.constant("", np.asarray(source))
    return View(tensor, tensor.shape)


def _layout(source: Tensor | View | Array) -> Layout:
    view = _as_view(source)
    tensor, shape = view.tensor, tuple(map(int, view.shape))
    channels = tensor.quantization.scale.size if tensor.quantization and not view.raw else 0
    strides = dense_strides(shape) if view.strides is None else tuple(map(int, view.strides))
    return Layout(tensor.dtype, shape, strides, channels)


def _argument(source: Tensor | View | Array, weights: Weights) -> Argument:
    view = _as_view(source)
    tensor, itemsize = view.tensor, view.tensor.dtype.itemsize
    base = weights.place(tensor.values) if tensor.is_constant else tensor
    return Argument(_layout(view), base, view.offset * itemsize, view.advance * itemsize)


def _quantization_tables(source: Tensor | View | Array, *, reciprocal: bool) -> list[Array]:
    view = _as_view(source)
    quantization = view.tensor.quantization
    if quantization is None or view.raw:
        return []
    return [np.float32(1) / quantization.scale if reciprocal else quantization.scale, quantization.zero_point]
