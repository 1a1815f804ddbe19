"""MediaPipe's Convolution2DTransposeBias, which its segmentation models end with."""

import struct

import halide as hl
import numpy as np

from edgesdk.layers import Example, Layer

SAME = 1
_random = np.random.default_rng(0)

layer = Layer(
    "Convolution2DTransposeBias",
    domain="mediapipe",
    attributes={"padding": int, "stride_w": int, "stride_h": int},
    example=Example(
        [(1, 32, 32, 16), _random.normal(size=(4, 3, 3, 16)), _random.normal(size=4)],
        raw=struct.pack("<3i", SAME, 2, 2),
    ),
)


@layer.decodes
def c_struct(node):
    """This operator stores a C struct, not a FlexBuffer."""
    return dict(zip(("padding", "stride_w", "stride_h"), struct.unpack_from("<3i", node.raw), strict=True))


def axes(node):
    """For rows, then columns: the stride, the window's size, the output's size and the padding before it."""
    image, weights, _ = node.inputs
    for axis, stride in ((1, node.attributes.stride_h), (2, node.attributes.stride_w)):
        size, taps = image.shape[axis], weights.shape[axis]
        padding = max(0, taps - (size - 1) % stride - 1) if node.attributes.padding == SAME else 0
        yield stride, taps, (size - 1) * stride + taps - padding, padding // 2


@layer.shapes
def output_shape(node):
    (_, _, height, _), (_, _, width, _) = axes(node)
    return node.inputs[0].shape[0], height, width, node.inputs[1].shape[0]


@layer.halide
def transpose_conv(node, image, weights, bias):
    n, y, x, c = node.index

    def taps(position, stride, size, _, before):
        """Each tap of the window that can land on this output, with the input that it comes from."""
        nearest, phase = (position + before) / stride, (position + before) % stride
        return [(phase + back * stride, nearest - back) for back in range(-(-size // stride))]

    rows, columns = (taps(position, *axis) for position, axis in zip((y, x), axes(node), strict=True))
    k = hl.RDom([(0, image.shape[3])]).x
    image, weights = image.padded(0), weights.padded(0)
    products = [image[n, row, column, k] * weights[c, i, j, k] for i, row in rows for j, column in columns]
    return bias[c] + hl.sum(sum(products[1:], products[0]))
