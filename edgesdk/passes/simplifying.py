"""Replaces a general layer by a simpler one that computes the same."""

import itertools
import math
from dataclasses import replace

import numpy as np

from edgesdk.graph import Node
from edgesdk.graph.formula import IDENTITY
from edgesdk.graph.ops.maths import Elementwise, Reduce, Resize
from edgesdk.graph.ops.movement import Gather, Remap
from edgesdk.graph.ops.windows import Pool
from edgesdk.graph.remaps import blank, broadcasting, from_positions, from_view
from edgesdk.graph.tensor import Shape
from edgesdk.passes.editor import Editor


def simplify_pool(node: Node, editor: Editor) -> None:
    """A pool over the whole image is a reduction, whose kernel is made for long sums."""
    op = node.op
    if not isinstance(op, Pool) or node.output.shape[1:3] != (1, 1) or (op.low, op.high) != (-math.inf, math.inf):
        return
    if op.window.covers(node.inputs[0].shape):
        editor.replace(node, replace(node, op=Reduce("mean" if op.kind == "average" else "max", (1, 2))))


def simplify_resize(node: Node, editor: Editor) -> None:
    """A resize of one pixel, or to the same size, only broadcasts."""
    if isinstance(node.op, Resize) and node.inputs[0].shape[1:3] in ((1, 1), node.output.shape[1:3]):
        editor.replace(node, replace(node, op=Elementwise(IDENTITY)))


def simplify_gather(node: Node, editor: Editor) -> None:
    """Picking at constant, evenly spaced indices is a slice, which can merge with its neighbours."""
    op = node.op
    if not isinstance(op, Gather) or (op.depth, op.batch_axes) != (1, 0):
        return
    source, indices = node.inputs
    extent, inner = source.shape[op.axis], math.prod(source.shape[op.axis + 1 :])
    picks = from_positions(np.clip(indices.values.astype(np.int64), 0, extent - 1)) if indices.is_constant else None
    if picks and not source.is_constant:
        base = blank(source.shape)
        shape = (source.size // (extent * inner), *picks.shape, inner)
        strides = (extent * inner, *(stride * inner for stride in picks.strides), 1)
        view = np.ndarray(shape, base.dtype, base, picks.offset * inner, strides)
        editor.replace(node, replace(node, op=from_view(view, base), inputs=[source]))


def drop_broadcasts(node: Node, editor: Editor) -> None:
    """An elementwise layer broadcasts by itself, so it can read what a broadcast reads."""
    if not isinstance(node.op, Elementwise):
        return
    for wide in node.inputs:
        maker = editor.producer(wide, Remap, Elementwise)
        if maker is None or not maker.inputs[0].stored_like(wide) or maker.inputs[0].size >= wide.size:
            continue
        narrow = maker.inputs[0]
        shapes = _narrowings(wide.shape, narrow.size) if isinstance(maker.op, Remap) else []
        shape = next((shape for shape in shapes if broadcasting(shape, wide.shape) == maker.op), None)
        if maker.op == Elementwise(IDENTITY):
            shape = narrow.shape
        if shape is not None:
            small, views = editor.reshaped(narrow, shape, node)
            inputs = [small if tensor is wide else tensor for tensor in node.inputs]
            editor.replace(node, *views, replace(node, inputs=inputs))
            return


def _narrowings(shape: Shape, size: int) -> list[Shape]:
    """The shapes of that size which broadcast to this one."""
    return [one for one in itertools.product(*({1, extent} for extent in shape)) if math.prod(one) == size]
