"""Which layers can compute a range of rows, and which rows of their inputs they then read."""

import functools
from collections.abc import Callable

from edgesdk.graph.graph import Node
from edgesdk.graph.ops.maths import Elementwise, Resize
from edgesdk.graph.ops.movement import Concat, Pad
from edgesdk.graph.ops.windows import Conv, Pool, Window
from edgesdk.graph.tensor import Tensor

Reach = Callable[[int, int], tuple[int, int]]


def height(tensor: Tensor) -> int:
    """The rows of a [1, H, W, C] image. Any other tensor is a single row."""
    shape = tensor.shape
    return shape[1] if len(shape) == 4 and shape[0] == 1 and 0 not in shape else 1


def row_bytes(tensor: Tensor) -> int:
    return tensor.nbytes // height(tensor)


def stripeable(node: Node) -> bool:
    if len(node.outputs) != 1 or height(node.output) < 2:
        return False
    match node.op:
        case Conv(window=window):
            # A fully connected layer may regroup its input's rows.
            return window != Window() or node.inputs[0].shape[:-1] == node.output.shape[:-1]
        case Concat(axis=axis):
            return axis >= 2
        case Pad(mode=mode):
            return mode == "constant"
    return isinstance(node.op, Pool | Elementwise | Resize)


def input_rows(node: Node, tensor: Tensor, begin: int, end: int) -> tuple[int, int] | None:
    """The rows of `tensor` that a stripeable node may read for output rows `begin` up to `end`; None for all."""
    rule = reach(node, tensor)
    return rule(begin, end) if rule else None


def reach(node: Node, tensor: Tensor) -> Reach | None:
    """`input_rows` as a function of the range alone.

    The rows are never empty, so a kernel may clamp its index into the image and mask what it read.
    """
    rows, op = height(tensor), node.op
    if rows < 2 or tensor.is_constant:
        return None

    def inside(begin: int, end: int) -> tuple[int, int]:
        if 0 <= begin < end <= rows:
            return begin, end
        begin = min(max(begin, 0), rows - 1)
        return begin, max(min(end, rows), begin + 1)

    if isinstance(op, Conv | Pool) and tensor is node.inputs[0]:
        if node.inputs.count(tensor) > 1 and op.window.stride[0] > 1:
            return None
        return lambda begin, end: inside(*op.window.reach(0, begin, end))
    if isinstance(op, Pad):
        above = op.widths[1][0]
        return lambda begin, end: inside(begin - above, end - above)
    if isinstance(op, Resize):
        return functools.partial(op.reach, rows, height(node.output))
    return inside
