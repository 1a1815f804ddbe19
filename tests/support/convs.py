"""Seeded convolution layers as graph nodes, and their exact results in NumPy."""

import dataclasses

import numpy as np

from edgesdk.graph import Graph, Node, Quantization, Tensor
from edgesdk.graph.formula import IDENTITY, Clamp, apply
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.planning.choice import fitting

HARD_SWISH = apply("hard_swish_fine", IDENTITY)


def conv_node(
    name, shape, outputs, size=1, *, stride=1, dilation=1, groups=1, same=True, dtype="int8", weights="int8",
    result=None, per_channel=False, epilogue=IDENTITY, operands=(), seed=0,
):  # fmt: skip
    rng = np.random.default_rng([seed, outputs, *shape])
    size, stride, dilation = (
        value if isinstance(value, tuple) else (value, value) for value in (size, stride, dilation)
    )
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    lengths = [-(-(n if same else n - span + 1) // s) for n, span, s in zip(shape[1:3], spans, stride, strict=True)]
    padding = [
        max(0, (m - 1) * s + span - n) // 2 for m, s, span, n in zip(lengths, stride, spans, shape[1:3], strict=True)
    ]

    def activation(label, dims, kind, scale):
        if kind == "float32":
            return Tensor(f"{name}/{label}", dims, np.dtype(kind))
        count = dims[-1] if per_channel else 1
        zero = rng.integers(-100, 100, count) + (128 if kind == "uint8" else 0)
        scales = rng.uniform(0.7, 1.4, count) * scale / (256 if kind == "int16" else 1)
        return Tensor(f"{name}/{label}", dims, np.dtype(kind), Quantization.of(scales, zero))

    image = activation("in", shape, dtype, 1 / 64)
    output = activation("out", (shape[0], *lengths, outputs), result or dtype, 1 / 32)
    dims = (outputs, *size, shape[3] // groups)
    unit = 1 / np.sqrt(np.prod(dims[1:]))
    if weights == "float32":
        filters = Tensor.constant(f"{name}/w", (rng.normal(size=dims) * unit).astype(np.float32))
        bias = Tensor.constant(f"{name}/b", rng.normal(size=outputs).astype(np.float32))
    else:
        ranges = {"int4": (-8, 7, 0), "int8": (-127, 127, 0), "uint8": (0, 255, 101), "int16": (-30000, 30000, 0)}
        low, high, zero = ranges[weights]
        scale = rng.uniform(0.7, 1.4, outputs) * unit * 2 / (high - zero)
        values = rng.integers(low, high + 1, dims).astype(weights.replace("4", "8"))
        filters = Tensor.constant(f"{name}/w", values, Quantization.of(scale, zero, 0))
        step = Quantization.of(scale * image.quantization.scale[0], 0, 0)
        bias = Tensor.constant(f"{name}/b", rng.integers(-3000, 3000, outputs).astype(np.int32), step)
    extras = [activation(f"x{i}", tuple(dims), dtype, 1 / 64) for i, dims in enumerate(operands)]
    op = Conv(Window(size, stride, dilation, tuple(padding)), groups, epilogue)
    return Node(name, op, [image, filters, bias, *extras], [output])


def graph_of(nodes, exact=True):
    inputs = [tensor for node in nodes for tensor in node.inputs if not tensor.is_constant]
    return Graph(inputs, [node.output for node in nodes], list(nodes), exact=exact)


def once_for_each_candidate(nodes, context):
    """Copies of the nodes, the name of each one's schedule, and the node that each copies."""
    copies, names, originals = [], {}, []
    for node in nodes:
        for schedule in fitting(node, context):
            name = f"{node.name}: {schedule.name}"
            assert name not in names
            copies.append(dataclasses.replace(node, name=name, outputs=[dataclasses.replace(node.output, name=name)]))
            names[name] = schedule.name
            originals.append(node)
    return copies, names, originals


def random_input(tensor, seed=0):
    rng = np.random.default_rng([seed, *tensor.shape])
    if tensor.dtype.kind == "f":
        return rng.normal(size=tensor.shape).astype(np.float32)
    limits = np.iinfo(tensor.dtype)
    return rng.integers(limits.min, limits.max + 1, tensor.shape).astype(tensor.dtype)


def real_sums(node, stored):
    """The layer's value before its epilogue, in float64."""
    (image, weights, bias), window, groups = node.inputs[:3], node.op.window, node.op.groups
    if weights.quantization:
        x = stored.astype(np.float64) - image.quantization.zero_point
        w = weights.values.astype(np.float64) - weights.quantization.zero_point.reshape(-1, 1, 1, 1)
    else:
        x, w = image.real(stored).astype(np.float64), weights.values.astype(np.float64)
    images, rows, columns, _ = node.output.shape
    after = [(window.padding[axis], window.span(axis) + window.stride[axis]) for axis in (0, 1)]
    x, total = np.pad(x, [(0, 0), *after, (0, 0)]), np.zeros(node.output.shape)
    for i, j in np.ndindex(window.size):
        seen = x[:, i * window.dilation[0] :: window.stride[0], j * window.dilation[1] :: window.stride[1]]
        seen = seen[:, :rows, :columns].reshape(images, rows, columns, groups, -1)
        taps = w[:, i, j].reshape(groups, -1, w.shape[3])
        total += np.einsum("nhwgc,goc->nhwgo", seen, taps, optimize=True).reshape(total.shape)
    return (total + bias.values) * (bias.quantization.scale if bias.quantization else 1)


def assert_right(graph, inputs, outputs):
    """Of convolutions that add their operands, if they have any."""
    given = dict(zip(graph.inputs, inputs, strict=True))
    for node, actual in zip(graph.nodes, outputs, strict=True):
        expected = real_sums(node, given[node.inputs[0]]) + sum(x.real(given[x]) for x in node.inputs[3:])
        if isinstance(node.op.epilogue, Clamp):
            expected = expected.clip(node.op.epilogue.low, node.op.epilogue.high)
        storage, is_gated = node.output.quantization, node.op.epilogue == HARD_SWISH
        if is_gated:
            expected = expected * np.clip(expected + 3, 0, 6) / 6
        if storage is None:
            np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max(), err_msg=node.name)
        else:
            limits = np.iinfo(actual.dtype)
            steps = np.clip(expected / storage.scale + storage.zero_point, limits.min, limits.max)
            # Half a step is the rounding; the rest is float32's error in the scaling, or int16's in a gate.
            slack = limits.max * (4e-4 if is_gated and limits.bits == 8 else 1e-4 if is_gated else 2e-6)
            np.testing.assert_allclose(actual, steps, rtol=0, atol=0.5 + slack, err_msg=node.name)
