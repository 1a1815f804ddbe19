"""Which layers are functions of one byte, so that a table of 256 results can stand for their formula."""

from dataclasses import replace

import numpy as np

from edgesdk.graph.formula import (
    COMPARISONS,
    IDENTITY,
    Apply,
    Formula,
    Number,
    Operand,
    Requantize,
    apply,
    first_rounding,
    replaced,
    walk,
)
from edgesdk.graph.graph import Node
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.windows import Conv
from edgesdk.graph.tensor import Quantization, Tensor


def holds_bytes(tensor: Tensor) -> bool:
    """Whether it has 8-bit numbers of one scale."""
    return tensor.dtype.itemsize == 1 and tensor.quantization is not None and not tensor.quantization.per_channel


def has_table(formula: Formula, source: Tensor) -> bool:
    """Whether the formula's one operand is a byte, and every part of it is a real number that depends on that."""
    parts = [part for part in walk(formula) if not isinstance(part, Number)]
    compares = any(isinstance(part, Apply) and part.function in (*COMPARISONS, "select") for part in parts)
    is_cast = IDENTITY not in walk(replaced(formula, apply("to_float", IDENTITY), Number(0)))
    is_byte = holds_bytes(source) if source.quantization else is_cast and source.dtype in (np.int8, np.uint8)
    return is_byte and not compares and all(IDENTITY in walk(part) for part in parts)


def split_lookup(node: Node) -> tuple[Node, Node] | None:
    """A convolution whose epilogue rounds to a byte, then takes that alone to another byte, as those two layers."""
    if not isinstance(node.op, Conv) or not holds_bytes(node.output) or not first_rounding(node.op.epilogue):
        return None
    epilogue = node.op.epilogue
    roundings = (part for part in walk(epilogue) if isinstance(part, Requantize))
    covering = [part for part in roundings if not _has_operands(replaced(epilogue, part, Number(0)))]
    if not covering or np.dtype((byte := covering[-1]).dtype).itemsize > 1:
        return None
    # The same numbers in the output's type, so that they can lie in its place.
    shift = np.iinfo(node.output.dtype).min - np.iinfo(byte.dtype).min
    rounded = replace(node.output, quantization=Quantization.of(byte.scale, byte.zero_point + shift))
    rest = replaced(epilogue, byte, IDENTITY)
    if not has_table(rest, rounded):
        return None
    conv = replace(node, op=replace(node.op, epilogue=byte.of), outputs=[rounded])
    return conv, replace(node, op=Elementwise(rest), inputs=[rounded])


def _has_operands(formula: Formula) -> bool:
    return any(isinstance(part, Operand) for part in walk(formula))
