"""Every candidate schedule of a layer, on every kind of CPU, against float64 sums and against each other."""

import dataclasses
import math
import sys

import numpy as np
import pytest

from edgesdk.emulator.host import open_graph
from edgesdk.graph import Quantization
from edgesdk.graph.formula import IDENTITY, Clamp, Operand, Requantize, apply
from edgesdk.kernels.conv.layer import describe
from edgesdk.kernels.cost import stored_width
from edgesdk.kernels.launch import Context
from edgesdk.planning.planner import plan_memory
from edgesdk.targets.cpus import CPUS, host_cpus
from support.convs import HARD_SWISH, assert_right, conv_node, graph_of, once_for_each_candidate, random_input
from support.qemu import repetition_marks, trace_on

ADD = apply("add", Operand(0), Operand(1))
CLAMP = Clamp(IDENTITY, -1, 1)


def bell_shaped(node, spread):
    """Weights as training leaves them: mostly small, with a few at the ends of their range."""
    weights = node.inputs[1]
    zero, limits = weights.quantization.zero_point[0], np.iinfo(weights.dtype)
    values = np.random.default_rng(0).normal(zero, spread, weights.shape)
    values.flat[:: 1 + weights.size // 5] = limits.max
    values.flat[3] = limits.min
    weights.data = values.round().clip(limits.min, limits.max).astype(weights.dtype)
    return node


def with_dead_channels(node):
    node.inputs[2].data[:2] = 2**31 - 1, -(2**31)
    return node


def pruned(node):
    """Most inputs have no weight, and most outputs are constant: by a saturated bias, or for lack of weights."""
    weights, bias = node.inputs[1:3]
    zero, generator = weights.quantization.zero_point[0], np.random.default_rng(1)
    weights.data[..., generator.random(weights.shape[3]) < 0.7] = zero
    weights.data[generator.random(len(bias.data)) < 0.4] = zero
    bias.data[1::3] = generator.choice([2**31 - 1, -(2**31)], len(bias.data[1::3]))
    return node


def with_weights(node, sizes):
    """Each output has one weight for all inputs."""
    node.inputs[1].data[...] = np.resize(sizes, len(node.inputs[1].data)).reshape(-1, 1, 1, 1)
    return node


def with_output(node, scale, zero_point):
    node.output.quantization = Quantization.of(scale, zero_point)
    return node


def with_residual(node, low):
    """As fusion leaves a quantized model's convolution and ADD, with a ReLU after each if `low` is zero."""
    first = Requantize(Clamp(IDENTITY, low, math.inf), node.output.dtype.name, 0.0231, 17)
    node.op = dataclasses.replace(node.op, epilogue=Clamp(apply("add", first, Operand(1)), low, 2))
    return node


def full_of_ties(node):
    """Half of a residual's sums lie midway between two levels, where only float itself gives float's result."""
    node.inputs[3].quantization = Quantization.of(0.0231, 5)
    return with_output(node, 2 * 0.0231, -3)


def at_the_extremes(node, weight):
    """With every input at its lowest, the sum is as large as it can get."""
    node.inputs[0].quantization = Quantization.of(node.inputs[0].quantization.scale, 127)
    node.inputs[1].data = np.full_like(node.inputs[1].data, weight)
    return node


LAYERS = {
    "pointwise": lambda: [
        with_output(bell_shaped(conv_node("even zero point", (1, 5, 7, 16), 40), 30), 1 / 40, -128),
        bell_shaped(conv_node("legacy", (1, 3, 9, 44), 19, dtype="uint8", weights="uint8", epilogue=CLAMP), 12),
        bell_shaped(conv_node("residual", (1, 2, 7, 200), 24, epilogue=ADD, operands=[(1, 2, 7, 24)]), 25),
    ],
    "residual": lambda: [
        with_residual(conv_node("pointwise", (1, 3, 5, 24), 24, operands=[(1, 3, 5, 24)]), -math.inf),
        with_residual(conv_node("windowed", (2, 3, 6, 4), 9, 2, dtype="uint8", operands=[(2, 3, 6, 9)]), 0),
        full_of_ties(with_residual(conv_node("in float", (1, 3, 5, 8), 16, operands=[(1, 3, 5, 16)]), -math.inf)),
    ],
    "windowed": lambda: [
        with_dead_channels(conv_node("first", (2, 9, 15, 3), 8, 3, stride=2, per_channel=True)),
        conv_node("unpadded", (2, 7, 9, 12), 8, (1, 2), stride=2, same=False),
        bell_shaped(conv_node("patches", (1, 9, 10, 20), 36, 3), 30),
    ],
    "depthwise": lambda: [
        with_output(conv_node("three by three", (1, 7, 25, 20), 20, 3, groups=20), 1 / 40, 6),
        bell_shaped(conv_node("legacy", (2, 7, 9, 8), 8, 3, stride=2, groups=8, dtype="uint8", weights="uint8"), 20),
    ],
    "overflow": lambda: [
        at_the_extremes(conv_node("pairs of -128", (1, 2, 3, 32), 8, result="float32"), -128),
        at_the_extremes(conv_node("largest for four by four", (1, 4, 4, 224), 8, 3, result="float32"), 127),
        at_the_extremes(conv_node("too large for four by four", (1, 4, 4, 240), 8, 3, result="float32"), 127),
        at_the_extremes(conv_node("depthwise", (1, 3, 3, 8), 8, 3, groups=8, result="float32"), -128),
    ],
    "sixteen bits": lambda: [
        conv_node("inputs", (1, 3, 5, 24), 16, dtype="int16", per_channel=True),
        conv_node("windowed inputs", (1, 5, 6, 5), 9, 3, dtype="int16", result="int8"),
        conv_node("depthwise", (1, 5, 6, 12), 12, 3, groups=12, dtype="int16", per_channel=True),
        conv_node("weights", (1, 3, 4, 7), 9, weights="int16", result="int16"),
    ],
    "gated": lambda: [
        conv_node("pointwise", (1, 3, 7, 16), 40, per_channel=True, epilogue=HARD_SWISH),
        with_dead_channels(conv_node("patches", (1, 8, 9, 16), 12, 3, result="uint8", epilogue=HARD_SWISH)),
        conv_node("few outputs", (1, 4, 5, 10), 3, epilogue=HARD_SWISH),
        conv_node("padded on both sides", (1, 7, 7, 24), 24, 5, groups=24, dtype="int16", epilogue=HARD_SWISH),
    ],
    "unusual": lambda: [
        conv_node("dilated", (1, 9, 11, 6), 17, (3, 2), dilation=2),
        conv_node("five by five", (1, 6, 13, 16), 16, 5, groups=16, epilogue=ADD, operands=[(16,)]),
        conv_node("dilated depthwise", (1, 8, 9, 9), 9, 3, groups=9, dilation=3),
        with_output(conv_node("saturating", (1, 1, 1, 130), 33), 1e-5, 3),
        conv_node("few outputs", (1, 4, 5, 10), 3),
        conv_node("grouped", (1, 4, 5, 8), 32, 3, groups=2),
        conv_node("float", (1, 4, 5, 6), 9, 3, dtype="float32", weights="float32"),
    ],
}  # fmt: skip


def cases():
    quick = {("cortex-a53", "pointwise"), ("cortex-a55", "depthwise")}
    for row, cpu in enumerate(CPUS.values()):
        if cpu.generated or cpu in host_cpus():
            for column, family in enumerate(LAYERS):
                marks = [pytest.mark.slow] * ((cpu.name, family) not in quick)
                is_vital = family == "overflow" or (cpu.name, family) == ("x86-avx2", "windowed")
                if marks and not is_vital and (row + column) % 3:
                    marks.append(pytest.mark.exhaustive)
                yield pytest.param(cpu, family, id=f"{cpu.name} {family}", marks=[*marks, *repetition_marks(cpu)])


@pytest.mark.parametrize(("cpu", "family"), list(cases()))
def test_every_candidate_is_right(cpu, family):
    # The float64 sums cannot foresee a residual's ties; whole models test those against LiteRT.
    check_every_candidate(LAYERS[family](), cpu, lowest=family == "overflow", in_float64=family != "residual")


@pytest.mark.slow
def test_carries_are_counted_up_to_the_largest_runs_and_sums():
    layers = [
        with_weights(conv_node(f"{inputs} of {size}", (1, 2, 4, inputs), 8, result="float32"), [size, -size, 1, 0, -1])
        for size, inputs in ((84, 768), (63, 1024), (42, 1535), (31, 2080), (15, 4300), (63, 1100))
    ]
    layers.append(bell_shaped(conv_node("short steps in a loop", (1, 5, 8, 47), 12, 3), 22))
    for lowest in (True, False):
        names = check_every_candidate(layers, CPUS["cortex-a53"], lowest=lowest)
    counting = {name.split(":")[0] for name in names if "Carries" in name}
    assert counting == {layer.name for layer in layers} - {"1100 of 63"}


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a7", pytest.param("cortex-a76", marks=pytest.mark.exhaustive)])
def test_dead_channels_are_left_out(cpu):
    layers = [
        pruned(bell_shaped(conv_node("pointwise", (1, 5, 7, 70), 45, per_channel=True, epilogue=CLAMP), 30)),
        pruned(conv_node("legacy", (2, 3, 3, 40), 33, dtype="uint8", weights="uint8")),
        pruned(conv_node("sixteen-bit results", (1, 2, 5, 48), 40, result="int16")),
    ]
    names = check_every_candidate(layers, CPUS[cpu])
    assert {name.split(":")[0] for name in names if name.endswith("pruned")} == {layer.name for layer in layers}


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-a53", pytest.param("cortex-a55", marks=pytest.mark.exhaustive)])
def test_layers_with_one_scale_are_rounded_in_integers(cpu):
    legacy = {"dtype": "uint8", "weights": "uint8"}
    layers = [
        with_dead_channels(with_output(conv_node("pointwise", (1, 8, 9, 16), 24, **legacy), 1 / 50, 0)),
        pruned(conv_node("pruned", (1, 3, 5, 40), 32, epilogue=CLAMP)),
        bell_shaped(conv_node("depthwise", (1, 9, 8, 16), 16, 3, groups=16, **legacy), 20),
    ]
    for layer in layers:
        for tensor in layer.inputs[1:]:
            tensor.quantization.scale[:] = tensor.quantization.scale[0]
        assert describe(layer, layer.op, stored_width, CPUS[cpu]).rounding.shift
    check_every_candidate(layers, CPUS[cpu])


@pytest.mark.slow
def test_a_tile_at_the_edge_may_need_more_vectors_than_there_are():
    layer = bell_shaped(conv_node("dilated", (1, 10, 24, 32), 32, 3, groups=32, dilation=4), 30)
    assert any("pixels=6" in name for name in check_every_candidate([layer], CPUS["cortex-a72"]))


def test_a_residual_is_added_in_integers_where_they_are_exact():
    roundings = [describe(node, node.op, stored_width, CPUS["cortex-a55"]).rounding for node in LAYERS["residual"]()]
    assert all(each.has_residual for each in roundings)
    assert [bool(each.residual_shift) for each in roundings] == [True, True, False]


@pytest.mark.slow
def test_weights_that_are_transformed_as_they_are_used_are_right():
    """In several bands and images, with blocks that overlap and with inputs that fill no whole step."""
    layer = bell_shaped(conv_node("patches", (2, 14, 15, 12), 72, 3), 30)
    names = check_every_candidate([layer], CPUS["cortex-a72"], scratch=24_000)
    assert any("InnerProduct" in name and name.endswith("expands=True") for name in names)


def check_every_candidate(nodes, cpu, lowest=False, in_float64=True, scratch=sys.maxsize):
    copies, names, originals = once_for_each_candidate(nodes, Context(cpu, scratch_budget=scratch))
    graph = graph_of(copies)
    graph.inputs = list(dict.fromkeys(graph.inputs))
    plan = dataclasses.replace(plan_memory(graph), schedules=names, scratch_budget=scratch)
    inputs = [np.full(t.shape, -128, np.int8) if lowest else random_input(t) for t in graph.inputs]
    if cpu in host_cpus():
        outputs = open_graph(graph, plan=plan, cpu=cpu, checked=True).run(*inputs)
    else:
        traced = trace_on(graph, cpu.name, *inputs, plan=plan, checked=True)
        outputs = [traced[tensor.name] for tensor in graph.outputs]
    if in_float64:
        assert_right(graph, inputs, outputs)
    plain = graph_of(list(dict.fromkeys(originals)))
    expected = dict(zip(plain.nodes, open_graph(plain).run(*inputs), strict=True))
    assert [
        n.name for n, o, out in zip(copies, originals, outputs, strict=True) if out.tobytes() != expected[o].tobytes()
    ] == []
    return names
