"""Folds a scale and shift for each channel, such as a batch norm, into a float convolution's weights."""

from dataclasses import replace

import numpy as np

from edgesdk.graph import Node, Tensor
from edgesdk.graph.formula import IDENTITY, Apply, Clamp, Formula, Number, Operand
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.windows import Conv
from edgesdk.graph.tensor import Array
from edgesdk.passes.editor import Editor


def fold_scale_and_shift(node: Node, editor: Editor) -> None:
    variables = [tensor for tensor in node.inputs if not tensor.is_constant]
    if not isinstance(node.op, Elementwise) or len(variables) != 1:
        return
    (sums,), formula = variables, node.op.formula
    conv = editor.private_producer(sums, Conv)
    if conv is None or sums.dtype != np.float32 or sums.shape != node.output.shape or not node.output.is_real:
        return
    assert isinstance(conv.op, Conv)
    image, weights, bias = conv.inputs[:3]
    line = _line(formula.of if isinstance(formula, Clamp) else formula, node.inputs, sums.shape[-1])
    if line is None or conv.op.epilogue != IDENTITY or weights.quantization:
        return
    scale, shift = line
    scaled = editor.constant(weights, weights.values * scale.reshape(-1, 1, 1, 1))
    shifted = editor.constant(bias, bias.values * scale + shift)
    op = replace(conv.op, epilogue=replace(formula, of=IDENTITY) if isinstance(formula, Clamp) else IDENTITY)
    editor.replace(node, replace(conv, op=op, inputs=[image, scaled, shifted], outputs=node.outputs))


def _line(formula: Formula, operands: list[Tensor], channels: int) -> tuple[Array, Array] | None:
    """The scale and shift of each channel, if the formula is one step of arithmetic with a finite constant."""

    def constant(part: Formula) -> Array | None:
        if isinstance(part, Number):
            return np.full(channels, part.value, np.float32)
        tensor = operands[part.index] if isinstance(part, Operand) else None
        if tensor and tensor.is_constant and tensor.shape[-1:] == (tensor.size,) == (channels,):
            return tensor.real(tensor.values).ravel()
        return None

    if not isinstance(formula, Apply) or len(formula.arguments) != 2:
        return None
    left, right = map(constant, formula.arguments)
    known, variable = (right, formula.arguments[0]) if left is None else (left, formula.arguments[1])
    if known is None or not isinstance(variable, Operand) or not np.isfinite(known).all():
        return None
    ones, zeros = np.ones_like(known), np.zeros_like(known)
    match formula.function:
        case "add":
            return ones, known
        case "sub":
            return (ones, -known) if left is None else (-ones, known)
        case "mul":
            return known, zeros
        case "div" if left is None and (np.abs(known) >= np.finfo(np.float32).tiny).all():
            return 1 / known, zeros
    return None
