"""Cancels the transposes that channels-first exporters put around every convolution.

Between them lie layers that can work in any order of axes. Each connected region of those is rewritten in the order
that leaves the fewest elements to transpose; the transposes at its borders then merge with the old ones and vanish.
"""

import itertools
from dataclasses import replace
from typing import TypeVar

import numpy as np

from edgesdk.graph import Node, Tensor
from edgesdk.graph.ops import Op
from edgesdk.graph.ops.maths import Elementwise, Normalize, Reduce
from edgesdk.graph.ops.movement import Concat, Pad, Remap
from edgesdk.graph.remaps import blank, copies_in_order, from_view, transposition
from edgesdk.graph.tensor import Shape
from edgesdk.passes.editor import Editor

# From channels first to channels last. The reverse is never wanted: kernels are made for channels last.
_ORDERS = {3: (0, 2, 1), 4: (0, 2, 3, 1), 5: (0, 2, 3, 4, 1)}
_T = TypeVar("_T")


def cancel_transposes(editor: Editor) -> None:
    seen: set[Node] = set()
    regions = [_region(node, seen, editor) for node in editor.nodes() if node not in seen and _reordered(node)]
    for region in regions:
        if _saving(region, editor) > 0:
            _rewrite(region, editor)


def _order(node: Node) -> Shape:
    return _ORDERS[len(node.output.shape)]


def _reordered(node: Node) -> Op | None:
    """The node's operator for tensors in the other order, if it has one."""
    op = node.op
    if (
        not isinstance(op, Elementwise | Normalize | Reduce | Concat | Pad | Remap)
        or len(node.output.shape) not in _ORDERS
    ):
        return None
    order = _order(node)
    if any(len(tensor.shape) != len(order) and not tensor.is_constant for tensor in node.inputs):
        return None
    if any(tensor.quantization and tensor.quantization.per_channel for tensor in node.inputs):
        return None
    match op:
        case Normalize() | Reduce():
            return replace(op, axes=tuple(sorted(map(order.index, op.axes))))
        case Concat(axis):
            return Concat(order.index(axis))
        case Pad(widths):
            return replace(op, widths=_permuted(widths, order))
        case Remap():
            return _reordered_slice(node, order)
    return op


def _reordered_slice(node: Node, order: Shape) -> Remap | None:
    """Only for a slice that takes consecutive entries of every axis."""
    assert isinstance(node.op, Remap)
    base = blank(node.inputs[0].shape)
    starts = np.unravel_index(node.op.offset, base.shape)
    index = tuple(slice(start, start + extent) for start, extent in zip(starts, node.output.shape, strict=True))
    if base[index].shape != node.output.shape or from_view(base[index], base) != node.op:
        return None
    other = blank(_permuted(base.shape, order))
    return from_view(other[_permuted(index, order)], other)


def _permuted(items: tuple[_T, ...], order: Shape) -> tuple[_T, ...]:
    return tuple(items[axis] for axis in order)


def _region(start: Node, seen: set[Node], editor: Editor) -> list[Node]:
    region = [start]
    seen.add(start)
    for node in region:
        around = itertools.chain(map(editor.producer, node.inputs), editor.readers(node.output))
        for other in around:
            if other and other not in seen and _reordered(other):
                seen.add(other)
                region.append(other)
    return sorted(region, key=editor.place)


def _saving(region: list[Node], editor: Editor) -> int:
    """How many fewer elements are transposed once the region is in the other order."""
    order, inside = _order(region[0]), set(region)
    back = tuple(map(order.index, range(len(order))))
    saving = 0
    for tensor in {t for node in region for t in node.inputs if not t.is_constant and editor.producer(t) not in inside}:
        maker = editor.producer(tensor, Remap)
        if maker and maker.op == transposition(_permuted(tensor.shape, order), back):
            saving += tensor.size * (inside.issuperset(editor.readers(tensor)) and not editor.is_result(tensor))
        elif not copies_in_order(transposition(tensor.shape, order)):
            saving -= tensor.size
    for tensor in (node.output for node in region):
        forward = transposition(tensor.shape, order)
        if not copies_in_order(forward):
            outside = [reader.op for reader in editor.readers(tensor) if reader not in inside]
            saving += tensor.size * outside.count(forward)
            saving -= tensor.size * (editor.is_result(tensor) or any(op != forward for op in outside))
    return saving


def _rewrite(region: list[Node], editor: Editor) -> None:
    order = _order(region[0])
    back = tuple(map(order.index, range(len(order))))
    turned: dict[Tensor, Tensor] = {}
    for node in region:
        before, move_name = [], f"{node.name}/transpose"
        for tensor in node.inputs:
            if tensor.is_constant:
                full = tensor.values.reshape((1,) * (len(order) - len(tensor.shape)) + tensor.shape)
                turned[tensor] = editor.constant(tensor, full.transpose(order))
            elif tensor not in turned:
                turned[tensor] = editor.tensor(tensor, _permuted(tensor.shape, order))
                before.append(
                    Node(move_name, transposition(tensor.shape, order), [tensor], [turned[tensor]], node.sources)
                )
        output = turned[node.output] = editor.tensor(node.output, _permuted(node.output.shape, order))
        turned_node = Node(
            node.name, _reordered(node) or node.op, [turned[t] for t in node.inputs], [output], node.sources
        )
        after = Node(move_name, transposition(output.shape, back), [output], node.outputs, node.sources)
        editor.replace(node, *before, turned_node, after)
