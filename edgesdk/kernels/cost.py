"""The cost model: cycles from counts of instructions and of bytes. It reads no clock, so its choices are repeatable."""

import math
from collections.abc import Callable, Mapping

from edgesdk.arithmetic.activations import APPROXIMATIONS
from edgesdk.graph import Node, Tensor
from edgesdk.graph.formula import Apply, Formula, Number, Operand, Requantize, walk
from edgesdk.graph.ops.attention import Attention
from edgesdk.graph.ops.blocks import BlockDense
from edgesdk.graph.ops.maths import Elementwise, MatMul, Reduce, Resize
from edgesdk.graph.ops.movement import Concat, Gather, Remap, Reshape
from edgesdk.graph.ops.selection import Detect
from edgesdk.graph.ops.windows import Conv, Pool
from edgesdk.targets.cpus import Cpu

# The bytes to each value of a tensor. Calibration asks what other widths would cost.
Widths = Callable[[Tensor], int]

CALL_CYCLES = 150
_LINE_BYTES = 64
# The share of a cache that data can count on.
_USABLE = 0.75
# Whichever unit is busiest, the other instructions are not quite free.
_FRICTION = 0.04
# A compiler leaves an in-order core waiting for results, and spends instructions on addresses.
_COMPILED_IN_ORDER, _COMPILED_OUT_OF_ORDER = 1.3, 1.05
# Vector instructions for a function of floats; those not listed take one.
FUNCTION_INSTRUCTIONS = {
    **dict.fromkeys(["div", "sqrt", "floor", "ceil", "round", "hard_swish"], 6),
    **dict.fromkeys(["logistic", "tanh", "elu", "rsqrt", "sin", "cos"], 20),
    **dict.fromkeys(["exp", "log", "gelu", "gelu_tanh", "pow", "atan2", "floor_div", "floor_mod", "wrap_angle"], 30),
    **{name: form.float_instructions for name, form in APPROXIMATIONS.items()},
}
_REQUANTIZE_INSTRUCTIONS = 7
# To turn a vector of stored integers into float, and back.
DECODING, ENCODING = 3.5, 5


def stored_width(tensor: Tensor) -> int:
    return tensor.dtype.itemsize


def issue_cycles(cpu: Cpu, counts: Mapping[str, float]) -> float:
    """The time of well-ordered code with so many instructions of each kind, whose data is in the first cache."""
    pipeline = cpu.pipeline
    busy, issued = (
        sum(count * getattr(slots, kind) for kind, count in counts.items()) for slots in (pipeline.busy, pipeline.issue)
    )
    multiplier = counts.get("multiply", 0) * pipeline.one_multiplier
    return float(
        max(busy / pipeline.vector_units, issued / pipeline.width, multiplier) + _FRICTION * issued / pipeline.width
    )


def spare_slots(cpu: Cpu, counts: Mapping[str, float]) -> float:
    """How many more instructions could start during that time."""
    issued = sum(count * getattr(cpu.pipeline.issue, kind) for kind, count in counts.items())
    return float(issue_cycles(cpu, counts) * cpu.pipeline.width - issued * (1 + _FRICTION))


def compiled_cycles(cpu: Cpu, **counts: float) -> float:
    """The same for code that Halide and LLVM write."""
    return issue_cycles(cpu, counts) * (_COMPILED_IN_ORDER if cpu.pipeline.in_order else _COMPILED_OUT_OF_ORDER)


def routine_cycles(cpu: Cpu) -> float:
    """For each call of a generated routine, to which Halide describes every buffer anew."""
    return compiled_cycles(cpu, scalar=260, scalar_load=120)


def copy_cycles(cpu: Cpu, read_bytes: float, written_bytes: float, operations: float = 1) -> float:
    """For staging, with so many instructions for each vector that is written."""
    loads, stores = read_bytes / cpu.vector_bytes, written_bytes / cpu.vector_bytes
    return compiled_cycles(cpu, load=loads, store=stores, simple=operations * stores, scalar=stores)


def miss_cycles(cpu: Cpu, size: float, since: float = math.inf) -> float:
    """What it adds to touch `size` bytes, if `since` bytes were touched since they last were."""
    return sum(cache.miss_cycles for cache in cpu.pipeline.caches if since > _USABLE * cache.size) * size / _LINE_BYTES


def activation_cycles(cpu: Cpu, size: float) -> float:
    """What the caches add for a layer's inputs and outputs, which the layers before it touched."""
    return miss_cycles(cpu, size, size)


def formula_instructions(formula: Formula) -> int:
    """For one vector. A part that occurs twice is computed once."""
    parts = {part for part in walk(formula) if not isinstance(part, Operand | Number)}
    return sum(
        FUNCTION_INSTRUCTIONS.get(part.function, 1)
        if isinstance(part, Apply)
        else _REQUANTIZE_INSTRUCTIONS
        if isinstance(part, Requantize)
        else 2
        for part in parts
    )


def products(node: Node) -> int:
    """The layer's multiply-adds."""
    match node.op:
        case Conv():
            return node.output.size * math.prod(node.inputs[1].shape[1:])
        case BlockDense():
            return node.output.size * node.inputs[0].shape[-1]
        case MatMul(transpose_left=transposed):
            return node.output.size * node.inputs[0].shape[-2 if transposed else -1]
        case Attention(views=(queries, keys, *_)):
            return (math.prod(queries.shape) + node.output.size) * keys.shape[-2]
    return 0


def plain_cycles(node: Node, cpu: Cpu, width: Widths) -> float:
    """The time of a layer that has only one way to run."""
    if isinstance(node.op, Reshape):
        return 0
    read, written = (sum(tensor.size * width(tensor) for tensor in side) for side in (node.inputs, node.outputs))
    constant = sum(tensor.size * width(tensor) for tensor in node.inputs if tensor.is_constant)
    if isinstance(node.op, Gather) and node.inputs[0].is_constant:  # It reads only the rows that it picks.
        read = constant = min(constant, written)
    source, results = node.inputs[0], sum(tensor.size for tensor in node.outputs)
    encoding = ENCODING * (width(node.outputs[0]) < 4)
    # Instructions, were each to handle one value. Those that convert to float and the loads of staged floats are apart.
    converted = reloaded = 0.0
    match node.op:
        case Elementwise(formula=formula):
            converted = sum(results for tensor in node.inputs if tensor.size == results and width(tensor) < 4)
            operations = results * (formula_instructions(formula) + encoding) + converted * (DECODING - 1)
        case Pool(kind=kind, window=window):
            operations = results * (
                math.prod(window.size) * width(source) / (4 if kind == "max" else 2) + encoding * (kind != "max")
            )
        case Reduce(kind=reduction):
            operations = source.size * (6 if reduction.startswith("arg") else 1) + results * encoding
        case Resize(method="bilinear"):
            # Input rows are resized first, and each output then blends two of those.
            resized = results * min(source.shape[1] / node.output.shape[1], 2)
            resized *= max(cpu.lanes / source.shape[3], 1)
            decoded = min(source.size, 2 * resized) * (width(source) < 4)
            operations, reloaded = 4 * resized + DECODING * decoded + results * (2 + encoding / 2), 5 * resized
        case Remap(strides=(*_, stride)) if stride != 1:
            operations = 1.5 * results * width(source)
        case Concat(axis=axis):  # Runs that fill no vector are copied a value at a time.
            operations = sum(5 * part.size for part in node.inputs if math.prod(part.shape[axis:]) * width(part) < 4)
        case Detect(limit=limit) as detect:
            operations = detect.box_count(source.shape) * (120 + 70 * limit) + 2 * node.inputs[1].size
        case _:
            operations = 0
    loads, stores = read / cpu.vector_bytes + reloaded / cpu.lanes, written / cpu.vector_bytes
    floating, convert = operations / cpu.lanes, converted / cpu.lanes
    work = compiled_cycles(cpu, floating=floating, convert=convert, load=loads, store=stores, scalar=loads + stores)
    return CALL_CYCLES + work + activation_cycles(cpu, read + written - constant) + miss_cycles(cpu, constant)
