"""Fuses elementwise layers into each other and into the convolution before them. No bit of a result changes."""

from dataclasses import replace

import numpy as np

from edgesdk.graph import Node, Tensor
from edgesdk.graph.formula import (
    COMPARISONS,
    IDENTITY,
    Apply,
    Clamp,
    Formula,
    Number,
    Operand,
    Requantize,
    apply,
    plain_bounds,
    substitute,
    walk,
)
from edgesdk.graph.lookups import has_table, holds_bytes, split_lookup
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.windows import Conv
from edgesdk.passes.editor import Editor

# A formula is a tree, which can double with each layer that reads its input twice.
_MOST_TERMS = 96
_MOST_OPERANDS = 8
# One of these alone is quicker within a longer formula than as a layer between two others.
_SHORT = frozenset({"add", "sub", "mul", "square", "abs", "neg", "maximum", "minimum", "to_float"})
_LOOKED_UP_FROM = 1024


def fuse_formulas(node: Node, editor: Editor) -> None:
    """Takes into an elementwise layer those before it that nothing else reads, and that it would not repeat."""
    while isinstance(node.op, Elementwise):
        makers = (editor.private_producer(t, Elementwise) for t in node.inputs if t.size == node.output.size)
        fused = next(filter(None, (_fused(maker, node) for maker in makers if maker)), None)
        if fused is None:
            return
        editor.replace(node, fused)
        node = editor.producer(fused.output) or fused


def fuse_epilogue(node: Node, editor: Editor) -> None:
    if not isinstance(node.op, Elementwise) or not all(tensor.is_real for tensor in (*node.inputs, node.output)):
        return
    makers = (editor.private_producer(tensor, Conv) for tensor in node.inputs if tensor.shape == node.output.shape)
    # The latest convolution has the least distance to move.
    for conv in sorted(filter(None, makers), key=editor.place, reverse=True):
        if fused := _fused(conv, node):
            editor.replace(node, fused)
            return


def _fused(first: Node, second: Node) -> Node | None:
    """One node that does the work of `first`, then of the elementwise `second`."""
    assert isinstance(first.op, Conv | Elementwise) and isinstance(second.op, Elementwise)
    between = first.output
    if isinstance(first.op, Conv):  # `between` stands for operand 0, the sum.
        inner, own, fixed = first.op.epilogue, [between, *first.inputs[3:]], first.inputs[:3]
    else:
        inner, own, fixed = first.op.formula, first.inputs, []
    stored = _as_stored(inner, own, between, floats=bool(fixed))
    operands = list(dict.fromkeys([*own, *(tensor for tensor in second.inputs if tensor is not between)]))
    if stored is None or len(operands) > _MOST_OPERANDS:
        return None
    stored = substitute(stored, [Operand(operands.index(tensor)) for tensor in own])
    terms = [stored if tensor is between else Operand(operands.index(tensor)) for tensor in second.inputs]
    formula = substitute(second.op.formula, terms)
    if between.stored_like(second.output) and isinstance(stored, Requantize):  # One rounding does for both.
        if second.op.formula == IDENTITY:
            formula = stored.of
        elif (bounds := plain_bounds(second.op.formula)) and _is_finite(stored.of, first.inputs):
            formula = _clamped(stored.of, *bounds)
    if sum(1 for _ in walk(formula)) > _MOST_TERMS:
        return None
    if isinstance(first.op, Conv):
        op, inputs = replace(first.op, epilogue=formula), [*fixed, *operands[1:]]
        fused = Node(first.name, op, inputs, second.outputs, first.sources)
    else:
        fused = Node(second.name, Elementwise(formula), operands, second.outputs, second.sources)
    return fused if _is_lookup(fused) or not (_is_lookup(first) or _is_lookup(second)) else None


def _is_finite(formula: Formula, inputs: list[Tensor]) -> bool:
    functions = {part.function for part in walk(formula) if isinstance(part, Apply)}
    return all(tensor.quantization for tensor in inputs) and functions <= {"add", "sub", "mul"}


def _clamped(formula: Formula, low: float, high: float) -> Clamp:
    if isinstance(formula, Clamp):
        return Clamp(formula.of, *(min(max(end, low), high) for end in (formula.low, formula.high)))
    return Clamp(formula, low, high)


def _is_lookup(node: Node) -> bool:
    """Whether it computes a function from byte to byte, many times. A table of 256 results beats any longer formula."""
    if layers := split_lookup(node):
        node = layers[1]
    if not isinstance(node.op, Elementwise) or len(node.inputs) != 1 or node.output.size < _LOOKED_UP_FROM:
        return False
    functions = [part.function for part in walk(node.op.formula) if isinstance(part, Apply)]
    is_long = len(functions) > 1 or not _SHORT.issuperset(functions)
    return is_long and has_table(node.op.formula, node.inputs[0]) and holds_bytes(node.output)


def _as_stored(formula: Formula, operands: list[Tensor], tensor: Tensor, floats: bool) -> Formula | None:
    """The formula's value after a round trip through a tensor, if a formula can say that: it casts only to float."""
    types = [np.dtype(np.float32) if floats or operand.is_real else operand.dtype for operand in operands]
    natural, scales = _type(formula, types), tensor.quantization
    if natural is None or (scales and scales.per_channel):
        return None
    if scales:
        return Requantize(formula, tensor.dtype.name, float(scales.scale[0]), int(scales.zero_point[0]))
    if natural == tensor.dtype:
        return formula
    return apply("to_float", formula) if tensor.dtype == np.float32 else None


def _type(formula: Formula, operands: list[np.dtype[np.generic]]) -> np.dtype[np.generic] | None:
    """The type of a formula's value. None if that is left to literals, or to mixed types."""
    match formula:
        case Operand(index):
            return operands[index]
        case Number():
            return None
        case Clamp(of):
            return _type(of, operands)
        case Requantize() | Apply("to_float"):
            return np.dtype(np.float32)
        case Apply(function) if function in COMPARISONS:
            return np.dtype(np.bool_)
    arguments = formula.arguments[formula.function == "select" :]
    types = {_type(argument, operands) for argument in arguments if not isinstance(argument, Number)}
    return types.pop() if len(types) == 1 else None
