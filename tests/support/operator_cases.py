"""Small uses of every operator that has an import rule, by family. A case adds itself to a Net and returns outputs.

Each says which kinds of tensor LiteRT has a reference kernel for: float, int8, uint8 and int16 (s).
"""

from collections import defaultdict
from functools import partial

import numpy as np

from support.tflite import KINDS, Net

FAMILIES = defaultdict(list)
SHAPE = (2, 3, 5)


def case(family, kinds, build):
    FAMILIES[family].append(([KINDS["fius".index(letter)] for letter in kinds], build))


def family_net(family, kind):
    """A Net with all of a family's cases of one kind, and their outputs."""
    net, outputs = Net(kind), []
    for kinds, build in FAMILIES[family]:
        if kind in kinds:
            results = build(net)
            outputs += results if isinstance(results, list) else [results]
    return net, outputs


def on(shape, op, *constants, low=-3.0, high=3.0, plain=None, **options):
    """An operator on one input, followed by constants."""
    return lambda net: net.op(op, net.input(shape, low, high, plain), *constants, **options)


def pair(op, left=SHAPE, right=(3, 1), low=-3.0, high=3.0, plain=None, alike=False, **options):
    def build(net):
        first = net.input(left, low, high, plain)
        return net.op(op, first, net.input(right, low, high, plain, like=first if alike else None), **options)

    return build


def layer(method, shape, *arguments, **options):
    return lambda net: getattr(net, method)(net.input(shape), *arguments, **options)


def floats(*shape):
    return np.random.default_rng(0).uniform(0.1, 1, shape)


def spread_volume(net, shape, padding):
    inputs = shape, floats(3, 2, 2, 3, 2), net.input(VOLUME), floats(3)
    return net.op("CONV_3D_TRANSPOSE", *inputs, dtype=np.float32, padding=padding, **STRIDES)


unary = partial(case, "unary")
for name, kinds in {
    **dict.fromkeys(("LOGISTIC", "RELU", "RELU6"), "fius"),
    **dict.fromkeys(("TANH", "HARD_SWISH", "RELU_N1_TO_1", "RELU_0_TO_1"), "fiu"),
    "ABS": "fis",
    **dict.fromkeys(("NEG", "SIGN", "SQUARE", "SIN", "COS", "FLOOR", "CEIL", "ROUND", "ZEROS_LIKE"), "f"),
    **dict.fromkeys(("ELU", "EXP"), "fi"),
}.items():
    unary(kinds, on(SHAPE, name, low=-7.0 if "RELU" in name else -3.0, high=7.0 if "RELU" in name else 3.0))
for name, kinds in {"SQRT": "fis", "RSQRT": "fi", "LOG": "fi"}.items():
    unary(kinds, on(SHAPE, name, low=0.5))
unary("fius", on(SHAPE, "LEAKY_RELU", alpha=0.3))
unary("fiu", on(SHAPE, "GELU"))
unary("fiu", on(SHAPE, "GELU", approximate=True))
unary("f", on(SHAPE, "FAKE_QUANT", min=-1.1, max=2.0, num_bits=4))
unary("f", on(SHAPE, "BUCKETIZE", boundaries=[-1.0, 0.5, 2.0], dtype=np.int32))
unary("f", on(SHAPE, "BUCKETIZE", boundaries=[-1.5, 0.0, 1.5], dtype=np.int32, plain=np.int32))
for target in KINDS:

    def converted(net, target=target):
        kind, x = net.dtype, net.input(SHAPE)
        result = [] if kind == target or {kind.name, target} == {"uint8", "int16"} else net.convert(x, target)
        net.dtype = kind
        return result

    unary("fius", converted)

binary = partial(case, "binary")
binary("fius", pair("ADD", fused_activation_function="RELU", pot_scale_int16=False))
binary("fius", pair("SUB", (5,), SHAPE, pot_scale_int16=False))
binary("fius", pair("MUL", (2, 1, 5), fused_activation_function="RELU_N1_TO_1"))
binary("fiu", pair("DIV", low=1.0))
binary("fi", pair("SQUARED_DIFFERENCE"))
binary("fius", pair("MAXIMUM", alike=True))
binary("fius", pair("MINIMUM", alike=True))
binary("fius", on(SHAPE, "MUL", 0.25))
binary("fiu", on(SHAPE, "PRELU", floats(1, 5)))
binary("fiu", pair("LESS", alike=True))
binary("fiu", pair("GREATER_EQUAL", alike=True))
for name in ("FLOOR_DIV", "FLOOR_MOD", "ATAN2", "LESS_EQUAL", "GREATER"):
    binary("f", pair(name, right=SHAPE))
binary("f", pair("POW", low=0.2))
binary("f", on(SHAPE, "POW", 2.0))
binary("f", lambda net: net.op("ADD_N", *(net.input(SHAPE) for _ in range(3))))
for name, condition in (("SELECT", SHAPE), ("SELECT", (2,)), ("SELECT_V2", (3, 1))):

    def selected(net, name=name, condition=condition):
        x = net.input(SHAPE)
        return net.op(name, net.input(condition, dtype=bool), x, net.input(SHAPE, like=x))

    binary("fius", selected)
binary("f", lambda net: net.op("SELECT_V2", net.input(SHAPE, dtype=bool), 1.5, -2.0))

plain = partial(case, "plain", "f")
for name in ("ADD", "MUL", "EQUAL", "NOT_EQUAL", "MINIMUM", "BITWISE_XOR"):
    plain(pair(name, plain=np.int32))
for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
    plain(on(SHAPE, name, [3, -3, 1, -7, 2], low=-20, high=20, plain=np.int32))
plain(on(SHAPE, "RIGHT_SHIFT", [0, 1, 2, 3, 9], low=-99, high=99, plain=np.int32))
plain(on(SHAPE, "SUB", np.int64(2**40), plain=np.int64))
plain(pair("LOGICAL_AND", plain=bool))
plain(pair("LOGICAL_OR", plain=bool))
plain(on(SHAPE, "LOGICAL_NOT", plain=bool))
for source, target in (("float32", "int32"), ("uint8", "float32"), ("int32", "bool"), ("int64", "int8")):
    plain(on(SHAPE, "CAST", low=0, high=200, plain=source, dtype=target))
plain(on((2, 3), "ONE_HOT", 4, 2.0, -1.0, axis=1, low=-1, high=5, plain=np.int32))
plain(on(SHAPE, "REDUCE_ANY", [0], plain=bool))
plain(on(SHAPE, "REDUCE_ALL", [-2], keep_dims=True, plain=bool))
plain(on(SHAPE, "SHAPE", out_type="INT64"))
plain(on(SHAPE, "RANK"))
plain(lambda net: net.op("RANGE", 0.5, 3.0, 0.3))
plain(lambda net: net.op("RANGE", 7, -2, -3))
plain(lambda net: net.op("FILL", [2, 3], 1.5))
plain(lambda net: net.op("FILL", [2, 3], net.input(())))
plain(lambda net: net.op("BROADCAST_ARGS", [3, 1], [2, 1, 4]))

reduction = partial(case, "reduction")
reduction("fius", on((2, 4, 3, 5), "MEAN", [1, 2], keep_dims=True))
reduction("fius", on(SHAPE, "SUM", [-1, 0, 2]))
reduction("f", on(SHAPE, "SUM", np.zeros(0, np.int32)))
reduction("f", on(SHAPE, "REDUCE_PROD", 1))
reduction("f", on(SHAPE, "CUMSUM", 1, plain=np.int32))
reduction("f", on((2, 2), "CUMSUM", -1, exclusive=True, reverse=True))
reduction("fius", on(SHAPE, "REDUCE_MAX", [0, 1, 2]))
reduction("fius", on(SHAPE, "REDUCE_MIN", [1]))
reduction("fiu", on(SHAPE, "ARG_MAX", -1))
reduction("fiu", on(SHAPE, "ARG_MIN", [1], output_type="INT64"))
reduction("fiu", on(SHAPE, "SOFTMAX", beta=0.7))
reduction("fiu", on(SHAPE, "LOG_SOFTMAX"))
reduction("fiu", on(SHAPE, "L2_NORMALIZATION"))

IMAGE = (2, 7, 6, 4)
windows = partial(case, "windows")
windows("fius", layer("conv", IMAGE, 5, size=(3, 2), stride=(2, 1), activation="RELU6"))
windows("fius", layer("conv", IMAGE, 6, dilation=(1, 2), padding="VALID", groups=2))
windows("fius", layer("depthwise", IMAGE, stride=2, multiplier=2, activation="RELU"))
windows("fius", layer("dense", SHAPE, 7, activation="RELU"))
windows("fis", layer("dense", SHAPE, 7, per_channel=True, keep_num_dims=True))
windows("fius", layer("transpose_conv", IMAGE, 3, size=4, activation="RELU"))
windows("fius", layer("transpose_conv", IMAGE, 3, size=(2, 5), stride=(3, 2), padding="VALID"))
VOLUME, STRIDES = (2, 5, 4, 3, 2), {"stride_d": 2, "stride_h": 1, "stride_w": 2}
windows("f", on(VOLUME, "CONV_3D", floats(3, 2, 3, 2, 4), floats(4), **STRIDES, fused_activation_function="RELU"))
windows("f", on(VOLUME, "CONV_3D", floats(2, 1, 1, 2, 3), padding="VALID", **STRIDES, dilation_d_factor=2))
for padding, shape in (("SAME", [2, 10, 4, 6, 3]), ("VALID", [2, 12, 5, 6, 3])):
    windows("f", partial(spread_volume, shape=shape, padding=padding))
windows("fius", layer("pool", IMAGE, "MAX", size=(3, 2), padding="SAME", activation="RELU"))
windows("fius", layer("pool", IMAGE, "AVERAGE", size=3, stride=(1, 2), padding="SAME"))
windows("f", layer("pool", IMAGE, "L2", padding="SAME"))
windows("fiu", on(IMAGE, "RESIZE_BILINEAR", [9, 4], half_pixel_centers=True))
windows("fius", on(IMAGE, "RESIZE_NEAREST_NEIGHBOR", [9, 4], align_corners=True))
windows("fis", pair("BATCH_MATMUL", (2, 1, 4, 3), (3, 5, 4), adj_x=True, adj_y=True))
windows("f", on(SHAPE, "BATCH_MATMUL", floats(1, 1, 5, 4)))
windows("fis", on(SHAPE, "BATCH_MATMUL", floats(4, 5) - 0.5, adj_y=True))
windows("f", lambda net: net.op("FULLY_CONNECTED", net.input(SHAPE), net.input((4, 5)), floats(4)))
windows("f", lambda net: net.op("FULLY_CONNECTED", net.input(SHAPE), floats(7, 5), None))

moves = partial(case, "moves", "fius")
moves(on(SHAPE, "RESHAPE", [-1, 6]))
moves(on(SHAPE, "RESHAPE", new_shape=[30]))
moves(on((1, 3, 1), "SQUEEZE", squeeze_dims=[-1]))
moves(on(SHAPE, "EXPAND_DIMS", -2))
moves(on(SHAPE, "TRANSPOSE", [2, 0, 1]))
moves(on(SHAPE, "REVERSE_V2", [1]))
moves(on(SHAPE, "SLICE", [1, 0, 2], [1, -1, 2]))
moves(on(SHAPE, "STRIDED_SLICE", [1, -1, 0], [2, 0, 9], [1, -1, 2], end_mask=2, shrink_axis_mask=1))
moves(on(SHAPE, "STRIDED_SLICE", [0, 0, 3], [0, 0, -1], [1, 1, 1], new_axis_mask=1, ellipsis_mask=2, begin_mask=4))
moves(on(SHAPE, "STRIDED_SLICE", [0, 1, 1], [2, 2, 3], [1, 1, 1], offset=True))
moves(lambda net: net.op("SPLIT", -3, net.input(SHAPE), num_splits=2, outputs=2))
moves(on(SHAPE, "SPLIT_V", [1, -1, 2], 2, num_splits=3, outputs=3))
moves(on(SHAPE, "UNPACK", axis=0, num=2, outputs=2))
moves(on((3, 1), "BROADCAST_TO", SHAPE))
case("moves", "fiu", on((2, 3), "TILE", [2, 3]))
case("moves", "fiu", on((1, 2, 3, 8), "DEPTH_TO_SPACE", block_size=2))
case("moves", "fiu", on((1, 6, 3, 2), "SPACE_TO_DEPTH", block_size=3))
moves(on((2, 3, 5, 2), "SPACE_TO_BATCH_ND", [2, 3], [[1, 0], [0, 1]]))
moves(on((12, 2, 2, 2), "BATCH_TO_SPACE_ND", [2, 3], [[1, 0], [0, 1]]))
moves(pair("CONCATENATION", right=(2, 1, 5), alike=True, axis=-2))
moves(pair("PACK", right=SHAPE, alike=True, axis=-1, values_count=2))
moves(on(SHAPE, "PAD", [[0, 1], [2, 0], [1, 1]]))
moves(lambda net: net.op("PADV2", x := net.input(SHAPE), [[0, 0], [1, 2], [0, 0]], net.constant(0.5, like=x)))
moves(on(SHAPE, "MIRROR_PAD", [[0, 1], [2, 0], [1, 4]], mode="REFLECT"))
moves(on(SHAPE, "MIRROR_PAD", [[0, 0], [3, 1], [0, 0]], mode="SYMMETRIC"))
moves(lambda net: net.op("GATHER", net.input(SHAPE), net.input((2, 4), 0, 5, np.int32), axis=-1, batch_dims=1))
moves(on(SHAPE, "GATHER", 2, axis=1))
moves(lambda net: net.op("GATHER_ND", net.input(SHAPE), net.input((4, 2), 0, 2, np.int64)))
case("moves", "fi", lambda net: net.op("SCATTER_ND", [[1, 2], [0, 1]], x := net.input((2, 5), -1, 3), SHAPE, like=x))
case("moves", "fi", lambda net: net.op("EMBEDDING_LOOKUP", net.input((4,), 0, 6, np.int32), floats(6, 5)))
case("moves", "f", lambda net: net.op("DYNAMIC_UPDATE_SLICE", net.input(SHAPE), net.input((1, 2, 2)), [7, 0, 1]))
case("moves", "fu", on(SHAPE, "REVERSE_SEQUENCE", [2, 5], seq_dim=2, batch_dim=0))
