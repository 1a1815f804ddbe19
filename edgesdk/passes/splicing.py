"""Takes slices of a concatenation from its parts. A loop that fills a list then copies each entry once."""

import math
from dataclasses import replace

from edgesdk.graph import Node, Tensor
from edgesdk.graph.ops.movement import Concat, Remap, Reshape
from edgesdk.passes.editor import Editor


def splice_parts(node: Node, editor: Editor) -> None:
    if isinstance(node.op, Remap) and node.op.strides == (1,):
        _slice_from_parts(node, node.op.offset, editor)
    elif isinstance(node.op, Concat) and _end_to_end(node):
        inner = [editor.private_producer(tensor, Concat) for tensor in node.inputs]
        lists = {maker.output: maker.inputs for maker in inner if maker and maker.op == node.op and _end_to_end(maker)}
        if lists:
            editor.replace(node, replace(node, inputs=[part for t in node.inputs for part in lists.get(t, [t])]))


def _end_to_end(node: Node) -> bool:
    """Whether a concatenation's bytes are those of its parts, one after another."""
    assert isinstance(node.op, Concat)
    whole = node.output
    return math.prod(whole.shape[: node.op.axis]) == 1 and all(part.stored_like(whole) for part in node.inputs)


def _slice_from_parts(node: Node, begin: int, editor: Editor) -> None:
    """Only where the slice cuts through no part, unless that is a constant."""
    whole, output = node.inputs[0], node.output
    joint = editor.producer(whole, Concat)
    if joint is None or not _end_to_end(joint) or not whole.stored_like(output):
        return
    assert isinstance(joint.op, Concat)
    before, after = whole.shape[: joint.op.axis], whole.shape[joint.op.axis + 1 :]
    if begin % math.prod(after) or output.size % math.prod(after):
        return
    parts: list[Tensor] = []
    for part in joint.inputs:
        low, high = max(begin, 0), min(begin + output.size, part.size)
        if high - low == part.size:
            parts.append(part)
        elif low < high and not part.is_constant:
            return
        elif low < high:
            parts.append(editor.constant(part, part.values.ravel()[low:high].reshape(*before, -1, *after)))
        begin -= part.size
    if len(parts) == 1:
        editor.replace(node, replace(node, op=Reshape(), inputs=parts))
    elif output.shape == (*before, output.size // math.prod(after), *after):
        editor.replace(node, replace(node, op=joint.op, inputs=parts))
