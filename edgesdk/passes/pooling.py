"""A pool over the whole image is a reduction, whose kernel is made for long sums."""

import math
from dataclasses import replace

from edgesdk.graph import Node
from edgesdk.graph.ops.maths import Reduce
from edgesdk.graph.ops.windows import Pool
from edgesdk.passes.editor import Editor


def reduce_whole_images(node: Node, editor: Editor) -> None:
    op = node.op
    if not isinstance(op, Pool) or node.output.shape[1:3] != (1, 1) or (op.low, op.high) != (-math.inf, math.inf):
        return
    if all(op.window.reach(axis, 0, 1)[1] >= node.inputs[0].shape[1 + axis] for axis in (0, 1)):
        editor.replace(node, replace(node, op=Reduce("mean" if op.kind == "average" else "max", (1, 2))))
