"""Elementwise layers: a formula of broadcast operands."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesdk.codegen.cpus import Cpu
from edgesdk.graph import Node, Tensor
from edgesdk.graph.formula import Apply, Clamp, Formula, Number, Operand, Snap, walk
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.tensor import Shape
from edgesdk.kernels.formula import evaluate, without_idle_bounds
from edgesdk.kernels.launch import Context, Launch, View, lowers
from edgesdk.kernels.loops import channel_strides, merge_axes, shared_launch, strides_in, variables, vectorize
from edgesdk.kernels.storage import fits, largest, store

# A quantized constant up to this size is cheaper to keep in float than to decode on every run.
_DECODED_UP_TO = 4096


@lowers(Elementwise)
def lower_elementwise(node: Node, op: Elementwise, context: Context) -> list[Launch]:
    return [map_formula(op.formula, node.inputs, View(node.output, node.output.shape), context)]


def map_formula(
    formula: Formula, operands: Sequence[Tensor], result: View, context: Context, first_channel: int = 0
) -> Launch:
    """Writes a formula of whole tensors to a view, whose last axis starts at the output's `first_channel`."""
    output, operands = result.tensor, [operand_of(tensor) for tensor in operands]
    if output.quantization:
        formula = without_idle_bounds(formula, output.quantization, output.dtype)
    shape, (*strides, result_strides, _) = merge_axes(
        result.shape,
        *(strides_in(tensor.shape, result.shape) for tensor in operands),
        result.strides or strides_in(result.shape, result.shape),
        channel_strides([*operands, output], result.shape),
    )
    return shared_launch(
        _elementwise,
        [View(tensor, shape, steps) for tensor, steps in zip(operands, strides, strict=True)],
        View(output, shape, result_strides, result.offset),
        context,
        may_relax=not any(isinstance(part, Snap) for part in walk(formula)),
        formula=formula,
        bounded=fits(_largest(formula, operands), output),
        first_channel=first_channel,
    )


def operand_of(tensor: Tensor) -> Tensor:
    """The tensor as a kernel best reads it when it broadcasts."""
    quantization = tensor.quantization
    if not (quantization and tensor.is_constant):
        return tensor
    on_another_axis = quantization.per_channel and quantization.axis not in (-1, len(tensor.shape) - 1)
    decoded = tensor.size <= _DECODED_UP_TO or on_another_axis
    return Tensor.constant(tensor.name, tensor.real(tensor.values)) if decoded else tensor


def _largest(formula: Formula, operands: Sequence[Tensor]) -> float:
    """A bound on the formula's magnitude; not finite if there is none, or if NaN can occur."""
    match formula:
        case Operand(index):
            return largest(operands[index])
        case Number(value):
            return abs(value)
        case Snap(_, dtype, scale, _):
            return scale * 256.0 ** np.dtype(dtype).itemsize
        case Clamp(of, low, high):
            return _largest(of, operands) + max(low, -high, 0)
        case Apply("add" | "sub" | "maximum" | "minimum" | "abs" | "neg" | "hard_swish", arguments):
            return sum(_largest(argument, operands) for argument in arguments)
        case Apply("mul" | "leaky_relu" | "prelu" | "logistic" | "tanh", arguments):
            return math.prod(_largest(argument, operands) + 1 for argument in arguments)
    return math.inf


def _elementwise(cpu: Cpu, *ports: Any, formula: Formula, bounded: bool, first_channel: int, extents: Shape) -> None:
    *operands, output = ports
    index = variables(len(extents))
    value = evaluate(formula, [operand.real(*index) for operand in operands])
    output[index] = store(output, value, index[0] + first_channel, bounded=bounded)

    vectorize(output.func, index, extents, cpu.lanes)
