"""Conversions and lookups beside concatenations and resizes: fewer layers, and the same bytes."""

import numpy as np

from edgesdk.emulator.host import open_graph
from edgesdk.frontends import import_model
from edgesdk.frontends.source import SourceNode
from edgesdk.graph.formula import plain_bounds
from edgesdk.passes import optimize
from support.importing import layers
from support.tflite import Net


def optimized(net):
    plain = import_model(net.model())
    graph = optimize(plain)
    np.testing.assert_array_equal(*(open_graph(each).run(*net.samples())[0] for each in (plain, graph)))
    return graph


def requantized(net, x, like):
    output = net.tensor(f"{x.name} requantized", net.values[x], like)
    net.nodes.append(SourceNode(output.name, "QUANTIZE", [x], [output]))
    return output


def test_a_function_of_parts_that_are_converted_joins_their_convolutions():
    net = Net("uint8")
    x = net.input((1, 16, 8, 4))
    parts = [net.op("RESHAPE", net.conv(x, channels, size=1), [1, -1, 4]) for channels in (8, 12)]
    net.op("LOGISTIC", net.op("CONCATENATION", *parts, axis=1))
    graph = optimized(net)
    assert layers(graph)["Conv"] == 2 and "Elementwise" not in layers(graph)
    assert all(part.stored_like(graph.outputs[0]) for part in graph.nodes[-1].inputs)


def test_parts_are_converted_before_they_grow_or_as_they_are_joined():
    net = Net("int8")
    small, wide, other = net.input((1, 4, 4, 16)), net.input((1, 8, 8, 16), -3, 3), net.input((1, 8, 8, 16), 0, 2)
    grown = net.op("RESIZE_NEAREST_NEIGHBOR", small, [8, 8])
    net.op("CONCATENATION", wide, requantized(net, grown, wide), requantized(net, other, wide), axis=3)
    conversion, _, joint = optimized(net).nodes
    assert conversion.output.shape == small.shape
    assert joint.inputs[2].name == other.name


def test_a_relu_that_keeps_its_scale_needs_no_rounding_of_its_own():
    net = Net("int8")
    x = net.input((1, 8, 8, 16))
    first = net.conv(x, 16, size=1, activation="RELU_N1_TO_1")
    total = net.op("ADD", net.conv(net.op("RELU6", first, like=first), 16, size=1), x)
    net.op("RELU", total, like=total)
    plain, residual = (node.op.epilogue for node in optimized(net).nodes)
    assert plain_bounds(plain) == (0, 1)
    assert (residual.low, residual.of.function) == (0, "add")
