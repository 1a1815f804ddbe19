"""Moves an elementwise layer ahead of a reshape or remap, when that brings it next to a convolution."""

from dataclasses import replace

import numpy as np

from edgesdk.graph import Node, Tensor
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.movement import Remap, Reshape
from edgesdk.graph.ops.windows import Conv
from edgesdk.passes.editor import Editor


def hoist_over_moves(node: Node, editor: Editor) -> None:
    variables = [tensor for tensor in node.inputs if not tensor.is_constant]
    if not isinstance(node.op, Elementwise) or len(variables) != 1 or not node.output.is_real:
        return
    (source,), moves = variables, []
    if source.shape != node.output.shape:
        return
    while (move := editor.private_producer(source, Reshape, Remap)) and move.inputs[0].stored_like(source):
        moves.insert(0, move)
        source = move.inputs[0]
    if not moves or not editor.private_producer(source, Conv) or source.size > 2 * node.output.size:
        return
    operands = [_before(tensor, source, moves, editor) if tensor.is_constant else source for tensor in node.inputs]
    if None in operands:
        return
    outputs = [editor.tensor(node.output, move.inputs[0].shape) for move in moves] + node.outputs
    hoisted = replace(node, inputs=list(filter(None, operands)), outputs=outputs[:1])
    editor.replace(
        node, hoisted, *(replace(m, inputs=[outputs[n]], outputs=[outputs[n + 1]]) for n, m in enumerate(moves))
    )


def _before(constant: Tensor, source: Tensor, moves: list[Node], editor: Editor) -> Tensor | None:
    """A constant for each channel after the moves, as one for each channel before them, if they keep channels apart."""
    channels = moves[-1].output.shape[-1]
    if constant.shape[-1:] != (constant.size,) or constant.size != channels or source.shape[-1] % channels:
        return None
    for op in (move.op for move in moves):
        if isinstance(op, Remap):
            steps = (op.shape[-1], op.offset, *op.strides[:-1])
            if op.strides[-1] != 1 or any(step % channels for step in steps):
                return None
    return editor.constant(constant, np.tile(constant.values.ravel(), source.shape[-1] // channels))
