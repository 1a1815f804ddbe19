"""Sums and products of bytes in integers, against float32 in NumPy for every pair."""

import numpy as np
import pytest

from edgesdk.graph import Graph, Node, Quantization, Tensor
from edgesdk.graph.formula import Clamp, Operand, apply
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.kernels.launch import Context
from edgesdk.kernels.schedule import candidates
from edgesdk.targets.cpus import CPUS
from support.qemu import trace_on

FUNCTIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


def tensor(name, shape, scale, zero_point, dtype):
    return Tensor(name, shape, np.dtype(dtype), Quantization.of(scale, zero_point + 128 * (dtype == "uint8")))


def layer(name, function, scales, zero_points, dtypes=("int8",) * 3, bounds=(-np.inf, np.inf), order=(0, 1)):
    shapes = (256, 256), (256, 1) if function == "sub" else (1, 256), (256, 256)
    *operands, output = map(tensor, (f"{name} a", f"{name} b", name), shapes, scales, zero_points, dtypes)
    return Node(name, Elementwise(Clamp(apply(function, *map(Operand, order)), *bounds)), operands, [output])


def every_pair(node):
    first, second = (np.arange(256, dtype=np.uint8).view(each.dtype) for each in node.inputs)
    rolled = first[(np.arange(256)[:, None] + np.arange(256)) % 256]
    return rolled, second.reshape(node.inputs[1].shape)


def in_float(node, operands):
    clamp, storage, limits = node.op.formula, node.output.quantization, np.iinfo(node.output.dtype)
    numbers = [
        (x.astype(np.float32) - np.float32(each.quantization.zero_point[0])) * each.quantization.scale[0]
        for x, each in zip(operands, node.inputs, strict=True)
    ]
    value = FUNCTIONS[clamp.of.function](*(numbers[each.index] for each in clamp.of.arguments))
    levels = np.rint(value.clip(np.float32(clamp.low), np.float32(clamp.high)) * (np.float32(1) / storage.scale[0]))
    return (levels + storage.zero_point[0]).clip(limits.min, limits.max).astype(node.output.dtype)


def is_in_integers(node, cpu="cortex-a53"):
    return candidates(node, Context(CPUS[cpu]))[0].name == "Integers"


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a7"])
def test_every_pair_gives_the_byte_that_float_does(cpu):
    generator = np.random.default_rng(0)

    def drawn(name, function, ratio=1.0, **options):
        first, second = generator.uniform(0.02, 0.1, 2)
        scale = first * second * 100 if function == "mul" else max(first, second)
        scales = first, second, scale * ratio * generator.uniform(0.7, 1.5)
        return layer(name, function, scales, generator.integers(-128, 128, 3), **options)

    nodes = [drawn(f"{function} {number}", function) for function in ("add", "mul") for number in range(12)]
    nodes += [
        drawn("reversed", "sub", order=(1, 0), dtypes=("uint8", "int8", "uint8")),
        drawn("limited sum", "add", bounds=(0, 1.5), dtypes=("uint8",) * 3),
        drawn("limited product", "mul", bounds=(-1, 2), dtypes=("int8", "uint8", "uint8")),
        drawn("mostly saturated", "add", ratio=0.15),
        drawn("never saturated", "add", ratio=9),
    ]
    assert sum(is_in_integers(node, cpu) for node in nodes[:24]) > 20
    assert all(is_in_integers(node, cpu) for node in nodes[24:])
    graph = Graph([each for node in nodes for each in node.inputs], [node.output for node in nodes], nodes)
    traced = trace_on(graph, cpu, *(x for node in nodes for x in every_pair(node)), checked=True)
    for node in nodes:
        np.testing.assert_array_equal(traced[node.name], in_float(node, every_pair(node)), node.name)


def test_ties_that_only_floats_errors_decide_are_left_to_float():
    assert is_in_integers(layer("unrelated", "add", (0.0231, 0.0417, 0.0529), (3, -9, 20)))
    assert not is_in_integers(layer("halves", "add", (0.0231, 0.0231, 0.0462), (3, -9, 20)))
    assert not is_in_integers(layer("halves", "mul", (0.0231, 1 / 256, 0.0231), (3, -128, 20)))
