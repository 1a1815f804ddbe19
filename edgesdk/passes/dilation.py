"""Turns a convolution between space-to-batch and batch-to-space moves back into the dilated one that it was."""

from dataclasses import replace

from edgesdk.graph import Node
from edgesdk.graph.ops.movement import Remap
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.graph.remaps import space_to_batch
from edgesdk.passes.editor import Editor


def restore_dilation(node: Node, editor: Editor) -> None:
    """Moves the space-to-batch to after the convolution, where it cancels against its inverse."""
    op = node.op
    if not isinstance(op, Conv) or op.window != Window(op.window.size) or len(node.inputs) != 3:
        return
    spread, output = node.inputs[0], node.output
    move = editor.private_producer(spread, Remap)
    if move is None or len(spread.shape) != 4 or not any(isinstance(r.op, Remap) for r in editor.readers(output)):
        return
    source, (batches, rows, columns, channels) = move.inputs[0], spread.shape
    unpadded = output.shape[1:3] == (rows - op.window.size[0] + 1, columns - op.window.size[1] + 1)
    if not unpadded or len(source.shape) not in (3, 4) or not source.stored_like(spread):
        return
    batch, length = source.shape[:2]
    # A one-dimensional convolution gets its second axis only after the move.
    for height, width in [source.shape[1:3]] if len(source.shape) == 4 else [(1, length), (length, 1)]:
        image, block = (batch, height, width, channels), (height // rows, width // columns)
        fits = (block[0] * rows, block[1] * columns, batch * block[0] * block[1]) == (height, width, batches)
        if fits and batches > batch and source.size == spread.size and space_to_batch(image, block) == move.op:
            whole, views = editor.reshaped(source, image, node)
            result = editor.tensor(
                output, (batch, output.shape[1] * block[0], output.shape[2] * block[1], output.shape[3])
            )
            dilated = replace(op, window=replace(op.window, dilation=block))
            editor.replace(
                node,
                *views,
                Node(node.name, dilated, [whole, *node.inputs[1:]], [result], node.sources),
                Node(move.name, space_to_batch(result.shape, block), [result], [output], move.sources),
            )
            return
