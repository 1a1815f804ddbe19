"""Operators that are one formula of their inputs."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from edgesdk.graph import Tensor
from edgesdk.graph.formula import IDENTITY, Clamp, Formula, Number, Operand, apply, substitute
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.movement import Reshape
from edgesdk.graph.tensor import Shape
from edgesdk.importer.builder import Builder
from edgesdk.importer.operands import (
    BOUNDS,
    activated,
    axis_of,
    integers,
    known,
    not_complex,
    real_values,
    relu_activation,
    unquantized,
)
from edgesdk.importer.registry import constraint, rule
from edgesdk.importer.source import SourceNode

X, Y, Z = Operand(0), Operand(1), Operand(2)

# Each of these is the formula function of the same name.
_UNARY = (
    *("ABS", "NEG", "SIGN", "SQUARE", "SQRT", "RSQRT", "EXP", "LOG", "SIN", "COS", "FLOOR", "CEIL", "ROUND"),
    *("LOGISTIC", "TANH", "ELU", "HARD_SWISH", "LOGICAL_NOT"),
)
_BINARY = (
    *("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM"),
    *("ATAN2", "PRELU", "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
    *("LOGICAL_AND", "LOGICAL_OR", "BITWISE_XOR", "RIGHT_SHIFT"),
)
_RELUS = {**{name: bounds for name, bounds in BOUNDS.items() if name != "NONE"}, "RELU_0_TO_1": (0.0, 1.0)}


def compute(
    builder: Builder,
    formula: Formula,
    operands: Sequence[Tensor],
    shape: Shape | None = None,
    output: Tensor | None = None,
) -> Tensor:
    """Emits a formula. Constants of one value become literals, and a tensor that is used twice is read once."""
    tensors = list(dict.fromkeys(tensor for tensor in operands if _literal(tensor) is None)) or list(operands)
    terms = [Operand(tensors.index(tensor)) if tensor in tensors else _literal(tensor) for tensor in operands]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in operands)) if shape is None else shape
    return builder.emit(Elementwise(substitute(formula, [term for term in terms if term])), tensors, shape, output)


def _literal(tensor: Tensor) -> Number | None:
    if not tensor.is_constant or not tensor.size:
        return None
    values = tensor.real(tensor.values)
    return Number(values.flat[0].item()) if (values == values.flat[0]).all() else None


@rule(*_UNARY, constraints=[not_complex])
def unary(node: SourceNode, builder: Builder) -> None:
    compute(builder, apply(node.op.lower(), X), [node.input(0)])


@rule(*_BINARY, constraints=[relu_activation, not_complex])
def binary(node: SourceNode, builder: Builder) -> None:
    compute(builder, activated(node, apply(node.op.lower(), X, Y)), [node.input(0), node.input(1)])


@rule(*_RELUS)
def relu(node: SourceNode, builder: Builder) -> None:
    compute(builder, Clamp(X, *_RELUS[node.op]), [node.input(0)])


@rule("LEAKY_RELU")
def leaky_relu(node: SourceNode, builder: Builder) -> None:
    compute(builder, apply("leaky_relu", X, Number(node.options["alpha"])), [node.input(0)])


@rule("GELU")
def gelu(node: SourceNode, builder: Builder) -> None:
    compute(builder, apply("gelu_tanh" if node.options["approximate"] else "gelu", X), [node.input(0)])


@constraint("there are at most 32 inputs")
def few_inputs(node: SourceNode) -> bool:
    return len(node.inputs) <= 32


@rule("ADD_N", constraints=[few_inputs])
def add_n(node: SourceNode, builder: Builder) -> None:
    terms: list[Formula] = [Operand(index) for index in range(len(node.inputs))]
    compute(builder, functools.reduce(functools.partial(apply, "add"), terms), node.present_inputs)


@rule("SELECT", "SELECT_V2")
def select(node: SourceNode, builder: Builder) -> None:
    condition, chosen, other = map(node.input, range(3))
    if node.op == "SELECT" and len(condition.shape) == 1:  # It picks whole entries of the first axis.
        condition = builder.reshaped(condition, condition.shape + (1,) * (len(chosen.shape) - 1))
    # A literal takes its type from the other choice, so two of them would have none.
    both_literal = _literal(chosen) and _literal(other)
    operands = [condition, chosen, other]
    if both_literal:
        builder.emit(Elementwise(apply("select", X, Y, Z)), operands, np.broadcast_shapes(*(t.shape for t in operands)))
    else:
        compute(builder, apply("select", X, Y, Z), operands)


@constraint("the quantized side has a scale")
def has_scale(node: SourceNode) -> bool:
    return node.input(0).is_real and node.output.is_real


@rule("QUANTIZE", "DEQUANTIZE", constraints=[has_scale])
def convert(node: SourceNode, builder: Builder) -> None:
    source = node.input(0)
    if source.is_constant and node.op == "DEQUANTIZE":
        builder.define(node.output, real_values(source))
    else:
        compute(builder, IDENTITY, [source])


@rule("CAST", constraints=[not_complex])
def cast(node: SourceNode, builder: Builder) -> None:
    source, output = node.input(0), node.output
    if source.is_constant:
        with np.errstate(invalid="ignore", over="ignore"):
            builder.define(output, source.values.astype(output.dtype))
    elif output.quantization:
        stored = compute(
            builder, IDENTITY, [unquantized(source, builder)], None, builder.tensor("cast", (), output.dtype)
        )
        builder.emit(Reshape(), [stored], stored.shape)
    else:
        compute(builder, IDENTITY, [unquantized(source, builder)])


@rule("FAKE_QUANT")
def fake_quant(node: SourceNode, builder: Builder) -> None:
    low, high = np.float32(node.options["min"]), np.float32(node.options["max"])
    top = np.float32(2 ** min(node.options["num_bits"], 32) - 1)
    if not (low < high and top > 0):
        raise ValueError("its range is empty")
    scale = (high - low) / top
    zero = np.clip(np.floor(-low / scale + np.float32(0.5)), 0, top)  # The range moves so that 0 is on a step.
    low, high = -zero * scale, (top - zero) * scale
    steps = apply("mul", apply("sub", Clamp(X, float(low), float(high)), Number(float(low))), Number(float(1 / scale)))
    rounded = apply("floor", apply("add", steps, Number(0.5)))
    compute(builder, apply("add", apply("mul", rounded, Number(float(scale))), Number(float(low))), [node.input(0)])


@rule("ONE_HOT", constraints=[known("the depth is", 1)])
def one_hot(node: SourceNode, builder: Builder) -> None:
    indices, (depth,) = node.input(0), integers(node, 1)
    axis = axis_of(node.options["axis"], len(indices.shape) + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    shape = builder.resize(node.output, (*before, depth, *after)).shape
    classes = builder.constant("classes", np.arange(depth, dtype=indices.dtype).reshape(-1, *[1] * len(after)))
    operands = [builder.reshaped(indices, (*before, 1, *after)), classes, node.input(2), node.input(3)]
    builder.emit(Elementwise(apply("select", apply("equal", X, Y), Z, Operand(3))), operands, shape)


@constraint("there are at most 32 boundaries")
def few_boundaries(node: SourceNode) -> bool:
    return 0 < len(node.options["boundaries"] or ()) <= 32


@rule("BUCKETIZE", constraints=[few_boundaries])
def bucketize(node: SourceNode, builder: Builder) -> None:
    source, bounds = node.input(0), node.options["boundaries"]
    bucket: Formula = Number(len(bounds))
    for number, bound in reversed(list(enumerate(bounds))):
        literal = Number(bound if source.is_real else math.ceil(bound))
        bucket = apply("select", apply("less", X, literal), Number(number), bucket)
    compute(builder, bucket, [source])
