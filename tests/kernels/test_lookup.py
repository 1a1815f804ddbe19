"""Byte tables: their entries against the formula's own kernel, and each CPU's routine against NumPy's indexing."""

import dataclasses

import numpy as np
import pytest

from edgesdk.emulator.host import open_graph
from edgesdk.graph import Graph, Node, Quantization, Tensor
from edgesdk.graph.formula import IDENTITY, Clamp, Number, Operand, Requantize, apply
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.movement import Concat
from edgesdk.kernels.launch import Context
from edgesdk.kernels.schedule import candidates
from edgesdk.kernels.tables import table_of
from edgesdk.planning.planner import plan_memory
from edgesdk.targets.cpus import host_cpu, host_cpus
from support.convs import conv_node, graph_of, once_for_each_candidate, random_input
from support.qemu import cpu_params, trace_on


def swish(x):
    return apply("mul", x, Requantize(apply("logistic", x), "int8", 1 / 256, -128))


def tensor(name, shape, scale, zero_point, dtype="int8"):
    return Tensor(name, shape, np.dtype(dtype), Quantization.of(scale, zero_point))


def looked_up(formula, source, output, values):
    return table_of(formula, source, output)[values.view(np.uint8)]


def run(graph, cpu, inputs, schedules=None):
    plan = plan_memory(graph).preferring(schedules or {})
    if cpu in host_cpus():
        return open_graph(graph, plan=plan, cpu=cpu, checked=True, threads=3).run(*inputs)
    traced = trace_on(graph, cpu.name, *inputs, plan=plan, checked=True)
    return [traced[output.name] for output in graph.outputs]


def test_a_table_holds_what_the_formulas_own_kernel_computes():
    source = tensor("in", (256,), 0.043, 117, "uint8")
    outputs = {
        swish(IDENTITY): tensor("swish", (256,), 0.021, -111),
        Clamp(apply("div", Number(3), apply("pow", IDENTITY, Number(3))), -2, 5): tensor("pole", (256,), 0.03, 0),
        Requantize(apply("sqrt", IDENTITY), "uint8", 0.01, 9): tensor("not a number", (256,), 1e-4, 0, "int16"),
        apply("log", Clamp(IDENTITY, -1, 4)): Tensor("float", (256,), np.dtype("float32")),
    }
    nodes = [Node(output.name, Elementwise(formula), [source], [output]) for formula, output in outputs.items()]
    graph = Graph([source], list(outputs.values()), nodes)
    plan = dataclasses.replace(plan_memory(graph), schedules={node.name: "Plain" for node in nodes})
    computed = open_graph(graph, plan=plan).run(np.arange(256, dtype=np.uint8))
    for (formula, output), expected in zip(outputs.items(), computed, strict=True):
        assert table_of(formula, source, output).tobytes() == expected.tobytes(), output.name


def cpus(*quick):
    return cpu_params(
        lambda cpu: cpu.qemu or cpu in host_cpus(), lambda cpu: [pytest.mark.slow] * (cpu.name not in quick)
    )


@pytest.mark.parametrize("cpu", cpus(host_cpu().name, "cortex-a55"))
def test_every_byte_finds_its_entry(cpu):
    """In whole tables and in those with a flat run left out, on one line and on the lines of a concatenation."""
    whole, flat = (tensor(f"in {scale}", (1, 9, 31, 17), scale, 40) for scale in (0.02, 0.3))
    parts = [tensor(f"part {n}", (1, 9, 31, n), 0.01 * n, n, "uint8") for n in (12, 40, 144)]
    results = [tensor(f"out {source.name}", source.shape, 0.05, -100) for source in (whole, flat)]
    joined = tensor("joined", (1, 9, 31, 196), 0.3, -7)
    layers = [(apply("tanh", IDENTITY), whole, results[0]), (swish(IDENTITY), flat, results[1])]
    nodes = [Node(output.name, Elementwise(formula), [source], [output]) for formula, source, output in layers]
    graph = Graph([whole, flat, *parts], [*results, joined], [*nodes, Node("join", Concat(3), parts, [joined])])
    assert {candidates(node, Context(cpu))[0].name for node in nodes} == {"Lookup"}
    inputs = [random_input(source) for source in graph.inputs]
    expected = [looked_up(*layer, values) for layer, values in zip(layers, inputs, strict=False)]
    converted = [joined.quantization.quantize(p.real(x), joined.dtype) for p, x in zip(parts, inputs[2:], strict=True)]
    for output, wanted in zip(run(graph, cpu, inputs), [*expected, np.concatenate(converted, 3)], strict=True):
        np.testing.assert_array_equal(output, wanted)


def with_swish(bare):
    storage = bare.output.quantization
    rounded = Requantize(bare.op.epilogue, "int8", float(storage.scale[0]), int(storage.zero_point[0]))
    output = tensor(f"{bare.name} fused", bare.output.shape, 0.011, 30, "uint8" if len(bare.inputs) == 3 else "int8")
    return Node(output.name, dataclasses.replace(bare.op, epilogue=swish(rounded)), bare.inputs, [output])


@pytest.mark.parametrize("cpu", cpus(host_cpu().name))
def test_a_convolution_rounds_then_looks_up(cpu):
    """Tiles overlap and the length is no multiple of a vector, and a byte that was looked up twice would differ."""
    added = apply("add", Requantize(IDENTITY, "int8", 0.02, 3), Operand(1))
    layers = [conv_node("pointwise", (1, 11, 23, 8), 19, epilogue=Clamp(IDENTITY, -3, 2))]
    if cpu.name in ("cortex-a55", "cortex-a72"):
        layers += [
            conv_node("deep", (2, 5, 19, 40), 43, 3, stride=2),
            conv_node("depthwise", (1, 7, 19, 20), 20, 3, groups=20),
            conv_node("residual", (1, 7, 9, 16), 24, epilogue=added, operands=[(1, 7, 9, 24)]),
            conv_node("more pointers than registers", (1, 6, 9, 36), 42, 3, epilogue=added, operands=[(1, 6, 9, 42)]),
            conv_node("eight rows", (1, 9, 12, 12), 12, 7, groups=12),
        ]
    fused = {with_swish(layer): layer for layer in layers}
    copies, names, originals = once_for_each_candidate(fused, Context(cpu))
    # On 64-bit Arm, some look up within their tiles.
    assert {name.endswith(" lookup") for name in names.values()} == {True, cpu.arch != "aarch64"}
    graph = graph_of([*layers, *copies])
    graph.inputs = list(dict.fromkeys(graph.inputs))
    outputs = run(graph, cpu, list(map(random_input, graph.inputs)), names)
    rounded = dict(zip(layers, outputs, strict=False))
    for copy, original, results in zip(copies, originals, outputs[len(layers) :], strict=True):
        bare = fused[original]
        expected = looked_up(swish(IDENTITY), bare.output, copy.output, rounded[bare])
        np.testing.assert_array_equal(results, expected, copy.name)
