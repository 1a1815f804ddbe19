"""Elementwise layers: a formula of broadcast operands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import halide as hl
import numpy as np

from edgesdk.graph import Node, Quantization, Tensor
from edgesdk.graph.formula import Apply, Clamp, Formula, Number, Operand, apply, walk
from edgesdk.graph.lookups import has_table
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.tensor import Array, Shape
from edgesdk.kernels.byte_pairs import InIntegers, IntegerForm, in_integers
from edgesdk.kernels.cost import (
    CALL_CYCLES,
    DECODING,
    ENCODING,
    FUNCTION_INSTRUCTIONS,
    Widths,
    activation_cycles,
    formula_instructions,
    issue_cycles,
)
from edgesdk.kernels.formula import evaluate, without_idle_bounds
from edgesdk.kernels.launch import Context, Launch, View
from edgesdk.kernels.lookup import Lookup, layer_lookup, lookup_cycles
from edgesdk.kernels.loops import (
    NARROW,
    channel_strides,
    merge_axes,
    per_channel,
    shared_launch,
    strides_in,
    variables,
    vectorize,
)
from edgesdk.kernels.ports import Input, Output
from edgesdk.kernels.schedule import Schedule, constant_bytes, offers, plain
from edgesdk.kernels.storage import fits, largest, largest_result, store, stored_value
from edgesdk.kernels.tables import ENTRIES, table_of
from edgesdk.targets.cpus import Cpu

# A quantized constant up to this size is cheaper to keep in float than to decode on every run.
_DECODED_UP_TO = 4096
# One scalar lookup takes as long as this many vector instructions.
_LOOKUP_INSTRUCTIONS = 2.5
# A line of up to this many vectors is unrolled. Longer ones are taken this many lines at a time.
_UNROLLED_VECTORS, _LINES = 6, 16
# With fewer results, integers save less time than it takes to find their constants.
_SEARCHED_FROM = 1024


@offers(Elementwise)
def elementwise_candidates(node: Node, op: Elementwise, context: Context, widths: Widths) -> Iterator[Schedule]:
    yield plain(node, context, widths, lower_elementwise)
    if not on_stored_values(op.formula, node.inputs, node.output) and (launch := layer_lookup(node, context)):
        misses = activation_cycles(context.cpu, 2 * node.output.size)
        yield Lookup(cycles=lookup_cycles(launch, context.cpu) + misses, weight_bytes=ENTRIES)
    tensors = (*node.inputs, node.output)
    is_pair = len(node.inputs) == 2 and all(widths(tensor) == 1 for tensor in tensors)
    if context.cpu.generated and is_pair and node.output.size >= _SEARCHED_FROM and (found := _integers_of(node)):
        work = node.output.size / context.cpu.vector_bytes * issue_cycles(context.cpu, found.form.work())
        misses = activation_cycles(context.cpu, sum(tensor.size for tensor in tensors))
        yield Integers(cycles=CALL_CYCLES + work + misses, weight_bytes=constant_bytes(node, widths))


@dataclass(frozen=True, kw_only=True)
class Integers(Schedule):
    """For a sum or a product of two bytes."""

    def emit(self, node: Node, context: Context) -> list[Launch]:
        found, output = _integers_of(node), node.output
        assert found
        tensors = (*node.inputs, output)
        shape, strides = merge_axes(output.shape, *(strides_in(tensor.shape, output.shape) for tensor in tensors))
        *operands, result = (
            View(tensor, shape, steps, raw=True) for tensor, steps in zip(tensors, strides, strict=True)
        )
        return [
            shared_launch(_in_integers, [*operands, np.array(found[1:], np.int32)], result, context, form=found.form)
        ]


def _integers_of(node: Node) -> InIntegers | None:
    assert isinstance(node.op, Elementwise)
    return in_integers(node.op.formula, node.inputs[0], node.inputs[1], node.output)


def lower_elementwise(node: Node, op: Elementwise, context: Context) -> list[Launch]:
    return [map_formula(op.formula, node.inputs, View(node.output, node.output.shape), context)]


def map_formula(
    formula: Formula, operands: Sequence[Tensor], result: View, context: Context, first_channel: int = 0
) -> Launch:
    """Writes a formula of whole tensors to a view, whose last axis starts at the output's `first_channel`."""
    output, operands = result.tensor, [operand_of(tensor) for tensor in operands]
    if output.quantization:
        formula = without_idle_bounds(formula, output.quantization, output.dtype)
    on_stored = on_stored_values(formula, operands, output)
    raw = on_stored is not None
    shape, (*strides, result_strides, _) = merge_axes(
        result.shape,
        *(strides_in(tensor.shape, result.shape) for tensor in operands),
        result.strides or strides_in(result.shape, result.shape),
        channel_strides([*operands, output], result.shape),
    )
    if per_channel(output) and result.shape[-1] == 1:
        # One channel of a wider output keeps its axis, which picks its scale.
        shape, result_strides, *strides = ((*axes, 1) for axes in (shape, result_strides, *strides))
    if not raw and _is_cheaper_from_table(formula, operands, output, context.cpu):
        inputs: list[View | Array] = [
            View(operands[0], shape, strides[0], raw=True),
            table_of(formula, operands[0], output),
        ]
        return shared_launch(_from_table, inputs, View(output, shape, result_strides, result.offset, raw=True), context)
    return shared_launch(
        _elementwise,
        [View(tensor, shape, steps, raw=raw) for tensor, steps in zip(operands, strides, strict=True)],
        View(output, shape, result_strides, result.offset, raw=raw),
        context,
        formula=on_stored or formula,
        bounded=not raw and fits(largest_result(formula, list(map(largest, operands))), output),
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


def on_stored_values(formula: Formula, operands: Sequence[Tensor], output: Tensor) -> Formula | None:
    """A formula of stored integers with the same result, if this one only picks among numbers of one scale."""
    quantization = output.quantization
    if quantization is None or quantization.per_channel:
        return None
    match formula:
        case Operand(index) if {operands[index].dtype.name, output.dtype.name} == {"int8", "uint8"}:
            shift = np.iinfo(operands[index].dtype).min - np.iinfo(output.dtype).min
            if operands[index].quantization == Quantization.of(quantization.scale, quantization.zero_point + shift):
                return apply("bitwise_xor", formula, Number(128))
        case Clamp(of, low, high) if _is_pick(of, operands, output):
            return Clamp(of, *(int(stored_value(bound, output)[0]) for bound in (low, high)))
    return formula if _is_pick(formula, operands, output) else None


def _is_pick(formula: Formula, operands: Sequence[Tensor], output: Tensor) -> bool:
    match formula:
        case Operand(index):
            return operands[index].stored_like(output)
        case Apply("maximum" | "minimum", choices) | Apply("select", (Operand(), *choices)):
            return all(_is_pick(choice, operands, output) for choice in choices)
    return False


def _is_cheaper_from_table(formula: Formula, operands: Sequence[Tensor], output: Tensor, cpu: Cpu) -> bool:
    """Whether looking up each result of an 8-bit operand, one at a time, beats computing a vector of them."""
    if len(operands) != 1 or not has_table(formula, operands[0]) or per_channel(output) or not output.is_real:
        return False
    instructions = DECODING + formula_instructions(formula) + ENCODING * bool(output.quantization)
    return operands[0].size >= 4 * ENTRIES and instructions > _LOOKUP_INSTRUCTIONS * cpu.lanes


def _elementwise(cpu: Cpu, *ports: Any, formula: Formula, bounded: bool, first_channel: int, extents: Shape) -> None:
    *operands, output = ports
    index = variables(len(extents))
    value = evaluate(formula, [operand.real(*index) for operand in operands], exact=output.exact)
    output[index] = store(output, value, index[0] + first_channel, bounded=bounded)

    widest = max(4 if port.quantized else port.dtype.itemsize for port in ports)
    is_long = any(isinstance(part, Apply) and part.function in FUNCTION_INSTRUCTIONS for part in walk(formula))
    lanes = cpu.lanes if is_long else cpu.vector_bytes // widest
    vector = vectorize(output.func, index, extents, lanes)
    # An operand that is the same for every line, or along each, should be decoded once for many vectors.
    if len(index) > 1 and extents[0] >= NARROW and any(port.quantized and 0 in port.strides[-2:] for port in operands):
        if extents[0] == output.shape[-1] <= _UNROLLED_VECTORS * lanes:
            output.func.unroll(vector)
        elif any(port.quantized and port.strides[-2] == 0 for port in operands):
            output.func.split(index[1], index[1], line := hl.Var("line"), _LINES, hl.TailStrategy.GuardWithIf)
            output.func.reorder(line, vector).never_partition([index[1]])


def _in_integers(
    cpu: Cpu, first: Input, second: Input, constants: Input, output: Output, *, form: IntegerForm, extents: Shape
) -> None:
    index = variables(len(extents))
    entries = [constants[number] for number in range(constants.shape[0])]
    output[index] = form.stored(first[index], second[index], entries, output.type)

    vectorize(output.func, index, extents, cpu.vector_bytes, 2)


def _from_table(cpu: Cpu, source: Input, table: Input, output: Output, *, extents: Shape) -> None:
    """For what the generated lookups do not take, such as results wider than a byte."""
    index = variables(len(extents))
    output[index] = table[hl.u8(source[index])]

    output.func.unroll(index[0], min(extents[0], 16), hl.TailStrategy.ShiftInwards).never_partition_all()
