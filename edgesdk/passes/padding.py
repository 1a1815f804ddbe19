"""Folds explicit padding into the window that reads it, and a crop into the convolution that it follows."""

import math
from dataclasses import replace

import numpy as np

from edgesdk.graph import Node, Tensor
from edgesdk.graph.formula import Clamp
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.movement import Pad, Remap
from edgesdk.graph.ops.windows import Conv, Pool
from edgesdk.graph.remaps import blank, from_view
from edgesdk.graph.verify import node_problem
from edgesdk.passes.editor import Editor
from edgesdk.passes.recoding import same_numbers


def fold_padding(node: Node, editor: Editor) -> None:
    op = node.op
    if not isinstance(op, Conv | Pool):
        return
    padded = node.inputs[0]
    producer = editor.producer(padded, Pad)
    if producer is None or len(padded.shape) != 4:
        return
    pad, image = producer.op, producer.inputs[0]
    assert isinstance(pad, Pad)
    batch, rows, columns, channels = pad.widths
    if pad.mode != "constant" or any(batch + channels) or not same_numbers(image, padded):
        return
    value = _as_stored(pad.value, padded)
    # A convolution pads with zero. A maximum ignores its padding, which is right if the value could never win.
    exact = value == 0 if isinstance(op, Conv) else op.kind == "max" and value <= max(_lowest(image, editor), op.low)
    if exact:
        window = replace(op.window, padding=(op.window.padding[0] + rows[0], op.window.padding[1] + columns[0]))
        folded = replace(node, op=replace(op, window=window), inputs=[image, *node.inputs[1:]])
        if not node_problem(folded):
            editor.replace(node, folded)


def _as_stored(value: float, tensor: Tensor) -> float:
    if not tensor.quantization or math.isnan(value):
        return value
    return float(tensor.real(tensor.quantization.quantize(np.array([value]), tensor.dtype))[0])


def _lowest(tensor: Tensor, editor: Editor) -> float:
    """A value that no element is below."""
    producer = editor.producer(tensor)
    match producer and producer.op:
        case Conv(epilogue=Clamp(low=bound)) | Elementwise(Clamp(low=bound)):
            return _as_stored(bound, tensor)
    return max(_as_stored(-math.inf, tensor), float(np.finfo(np.float32).min))


def fold_crop(node: Node, editor: Editor) -> None:
    """A convolution whose last rows or columns are dropped need not compute them."""
    if not isinstance(node.op, Remap) or len(node.output.shape) != 4:
        return
    whole, (_, rows, columns, _) = node.inputs[0], node.output.shape
    conv = editor.private_producer(whole, Conv)
    if conv is None or len(whole.shape) != 4 or not whole.stored_like(node.output):
        return
    base = blank(whole.shape)
    corner = base[:, :rows, :columns]
    if corner.shape == node.output.shape and from_view(corner, base) == node.op:
        cropped = replace(conv, outputs=node.outputs)
        if not node_problem(cropped):
            editor.replace(node, cropped)
