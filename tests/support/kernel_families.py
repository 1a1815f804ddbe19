"""The cases of each operator: shapes below, at and above its vector widths, in mixed storage."""

import functools
import math

import numpy as np

from edgesdk.graph.formula import IDENTITY, Clamp, Operand, apply
from edgesdk.graph.ops.maths import Elementwise, MatMul, Normalize, Reduce, Resize, Softmax
from edgesdk.graph.ops.movement import Concat, Gather, Pad, Remap
from edgesdk.graph.ops.windows import Pool, Window
from support.kernel_cases import Cases, single

FAMILIES = {}
X, Y = Operand(0), Operand(1)


def family(fill):
    @functools.cache
    def cases():
        made = Cases()
        fill(made)
        return made

    FAMILIES[fill.__name__] = cases


@family
def elementwise(cases):
    for name, left, right, storages in [
        ("add", (), (), "float32 float32 float32"),
        ("add", (1, 7, 3, 1), (1, 7, 3, 1), "int8 int8 int8"),
        ("sub", (1, 9, 8, 64), (1, 9, 8, 64), "uint8 int16 int8"),
        ("mul", (1, 9, 7, 17), (1, 1, 1, 17), "int8c int8 uint8c"),
        ("mul", (1, 41, 37, 3), (1, 41, 37, 1), "uint8 float32 int16"),
        ("add", (1, 6, 11, 3), (3,), "int8c int16c float32"),
        ("sub", (1, 5, 1, 21), (1, 1, 4, 21), "float32 int8 int8c"),
        ("mul", (2, 1, 3, 1, 2, 5), (1, 2, 3, 4, 1, 5), "float32 float32 float32"),
        ("div", (63,), (), "int16 float32 int16"),
        ("maximum", (65, 2), (65, 1), "int8 int8 int8"),
        ("less", (3, 33), (33,), "int8 float32 bool"),
    ]:
        first, second, result = storages.split()
        inputs = [cases.input(left, first), cases.input(right, second, 1, 4, constant=right == (3,))]
        cases.add(Elementwise(apply(name, X, Y)), inputs, result, single(name.upper()))
    relu6 = Elementwise(Clamp(apply("add", X, Y), 0, 6))
    for result in ("int8", "same"):
        inputs = [cases.input((1, 4, 4, 8), "int8", -8, 8) for _ in range(2)]
        cases.add(relu6, inputs, result, single("ADD", fused_activation_function="RELU6"))
    for shape, source, result in [
        ((1, 5, 7, 3), "float32", "int8c"),
        ((130,), "uint8", "int8"),
        ((16,), "int16", "float32"),
    ]:
        cases.add(Elementwise(IDENTITY), [cases.input(shape, source)], result, lambda net, x: x)
    for name, shape, storages in [("logistic", (1, 33, 20, 17), "int8 uint8"), ("tanh", (1, 40, 32, 8), "uint8 int16")]:
        source, result = storages.split()
        cases.add(Elementwise(apply(name, X)), [cases.input(shape, source)], result, single(name.upper()))
    for name, shape, storage in [("gelu", (1, 9, 40, 3), "int8"), ("exp", (1100,), "uint8")]:
        cases.add(Elementwise(apply(name, X)), [cases.input(shape, storage)], "float32", single(name.upper()))
    first = cases.input((1, 3, 5, 70), "uint8")
    inputs = [first, cases.input((70,), "uint8", like=first)]
    cases.add(Elementwise(apply("minimum", X, Y)), inputs, "same", single("MINIMUM"), exact=True)
    cases.add(Elementwise(Clamp(X, -1, 1)), [first], "same", single("RELU_N1_TO_1"), exact=True)
    cases.add(Elementwise(IDENTITY), [first], "int8", lambda net, x: x, exact=True)
    inputs = [cases.input((5, 1), "bool"), cases.input((5, 19), "int32", -99, 99), cases.input((19,), "int32")]
    cases.add(Elementwise(apply("select", X, Y, Operand(2))), inputs, "int32", single("SELECT_V2"))


@family
def pool(cases):
    for kind, shape, size, stride, padding, activation, storages in [
        ("max", (1, 15, 14, 64), 3, 2, "SAME", "NONE", "int8 same"),
        ("max", (2, 8, 9, 17), 2, 2, "VALID", "RELU", "uint8 same"),
        ("max", (1, 13, 13, 21), 9, 1, "SAME", "NONE", "int16c same"),
        ("max", (1, 9, 40, 1), (2, 3), (1, 2), "SAME", "RELU6", "float32 float32"),
        ("max", (1, 7, 21, 3), 3, 1, "SAME", "NONE", "int8c uint8"),
        ("max", (1, 3, 3, 9), 3, 3, "VALID", "RELU6", "int8 same"),
        ("average", (1, 9, 10, 33), 3, 2, "SAME", "NONE", "int8 same"),
        ("average", (1, 8, 37, 3), 3, 1, "SAME", "RELU", "float32 int8c"),
        ("average", (1, 30, 30, 8), 13, 7, "SAME", "NONE", "uint8 int16"),
        ("average", (1, 6, 6, 16), 2, 2, "VALID", "NONE", "int16c float32"),
        ("average", (1, 12, 11, 70), 5, 1, "SAME", "NONE", "float32 float32"),
        ("average", (1, 8, 8, 64), 8, 8, "VALID", "RELU", "int8 same"),
    ]:
        source, result = storages.split()
        sizes, strides = (tuple(np.broadcast_to(pair, 2).tolist()) for pair in (size, stride))
        spare = [
            (-(-n // step) - 1) * step + taps - n for n, step, taps in zip(shape[1:3], strides, sizes, strict=True)
        ]
        window = Window(sizes, strides, padding=tuple(max(rows, 0) // 2 * (padding == "SAME") for rows in spare))
        bounds = {"NONE": (), "RELU": (0,), "RELU6": (0, 6)}[activation]
        oracle = functools.partial(_pooled, arguments=(kind.upper(), size, stride, padding, activation))
        exact = kind == "max" and result == "same"
        cases.add(Pool(kind, window, *bounds), [cases.input(shape, source, -9, 9)], result, oracle, exact)


def _pooled(net, x, arguments):
    return net.pool(x, *arguments)


@family
def reduce(cases):
    names = {"sum": "SUM", "mean": "MEAN", "argmax": "ARG_MAX", "argmin": "ARG_MIN"}
    for kind, shape, axes, storages in [
        ("mean", (1, 7, 7, 130), (1, 2), "int8 int8"),
        ("mean", (1, 37, 31, 3), (1, 2), "uint8c int16c"),
        ("mean", (2, 23, 19, 16), (1, 2), "float32 float32"),
        ("mean", (1, 20, 20, 40), (1, 2), "uint8 uint8"),
        ("mean", (5, 21), (1,), "int8c int8c"),
        ("mean", (3, 9), (1,), "int32 int32"),
        ("sum", (70000,), (0,), "int16 float32"),
        ("sum", (37, 3), (1,), "float32 int8"),
        ("sum", (2, 3, 4, 5, 33), (0, 2, 4), "float32 float32"),
        ("sum", (4, 1, 5), (1,), "int8 int16"),
        ("sum", (40, 200), (1,), "int8 int8"),
        ("sum", (3, 64), (1,), "int64 int64"),
        ("prod", (3, 5, 17), (1,), "float32 float32"),
        ("max", (9, 65), (1,), "int8 same"),
        ("max", (3, 2, 5, 2), (1, 3), "float32 float32"),
        ("min", (40, 21), (0,), "int16c float32"),
        ("any", (20, 2), (1,), "bool bool"),
        ("all", (3, 40), (0,), "bool bool"),
        ("argmax", (1, 17, 19, 21), (3,), "float32 int64"),
        ("argmax", (1, 2304, 17), (1,), "int8 int32"),
        ("argmax", (2, 1001), (1,), "uint8 int32"),
        ("argmax", (50, 2), (1,), "int8c int32"),
        ("argmin", (1, 300, 1), (1,), "int16 int64"),
    ]:
        source, result = storages.split()
        name = names.get(kind, f"REDUCE_{kind.upper()}")
        oracle = single(name, list(axes), **({"output_type": result.upper()} if kind.startswith("arg") else {}))
        low = -4 if kind != "mean" or source != "int32" else -400
        cases.add(Reduce(kind, axes), [cases.input(shape, source, low)], result, oracle, exact=result == "same")


@family
def softmax(cases):
    for shape, beta, log, storages in [
        ((1, 1001), 1, False, "int8 uint8"),
        ((1, 10), 1, False, "float32 float32"),
        ((3, 1), 1, False, "float32 float32"),
        ((1, 2), 1, False, "int8 int8"),
        ((1, 9, 7, 3), 0.5, False, "uint8 int16"),
        ((200, 21), 30, False, "int16c float32"),
        ((2, 64), 1, True, "int8 int8"),
        ((2, 5000), 1, True, "float32 float32"),
    ]:
        source, result = storages.split()
        oracle = single("LOG_SOFTMAX") if log else single("SOFTMAX", beta=beta)
        cases.add(Softmax(beta, log), [cases.input(shape, source)], result, oracle)


@family
def normalize(cases):
    for shape, axes, affine, storages in [
        ((70, 100), (1,), 2, "int8 int8"),
        ((2, 9, 11, 33), (1, 2), 2, "float32 float32"),
        ((1, 19, 5, 3), (1, 2), 1, "uint8c int16c"),
        ((19, 4), (1,), 0, "float32 int8"),
        ((2, 3, 5, 9), (1, 2, 3), 2, "int16 float32"),
    ]:
        source, result = storages.split()
        inputs = [
            cases.input(shape, source),
            *(cases.input(shape[-1:], "float32", constant=True) for _ in range(affine)),
        ]
        cases.add(Normalize("standard", axes, 1e-3), inputs, result, functools.partial(_standardized, axes=list(axes)))
    for shape, storage in [((3, 128), "int8"), ((9, 3), "float32")]:
        cases.add(Normalize("l2", (1,), 1e-6), [cases.input(shape, storage)], storage, single("L2_NORMALIZATION"))


def _standardized(net, x, *affine, axes):
    centred = net.op("SUB", x, net.op("MEAN", x, axes, keep_dims=True))
    variance = net.op("MEAN", net.op("SQUARE", centred), axes, keep_dims=True)
    result = net.op("MUL", centred, net.op("RSQRT", net.op("ADD", variance, [1e-3])))
    for name, operand in zip(("MUL", "ADD"), affine, strict=False):
        result = net.op(name, result, operand)
    return result


@family
def resize(cases):
    for method, shape, size, corners, centres, storages in [
        ("bilinear", (1, 6, 6, 64), (12, 12), False, True, "int8 same"),
        ("bilinear", (1, 5, 5, 21), (33, 33), True, False, "float32 float32"),
        ("bilinear", (2, 7, 9, 3), (10, 20), False, False, "uint8 int16"),
        ("bilinear", (1, 31, 50, 1), (9, 17), False, True, "int16 float32"),
        ("bilinear", (1, 9, 4, 17), (6, 1), True, False, "int8c uint8c"),
        ("bilinear", (1, 1, 1, 8), (5, 3), False, True, "float32 int8"),
        ("nearest", (1, 13, 13, 64), (26, 26), False, False, "int8 same"),
        ("nearest", (1, 7, 10, 3), (21, 15), False, True, "float32 float32"),
        ("nearest", (2, 9, 5, 1), (5, 9), True, False, "uint8 same"),
        ("nearest", (1, 4, 6, 17), (7, 11), True, True, "int16c int8"),
    ]:
        source, result = storages.split()
        name = "RESIZE_BILINEAR" if method == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
        oracle = single(name, list(size), align_corners=corners, half_pixel_centers=centres)
        exact = method == "nearest" and result in ("same", source)
        cases.add(Resize(method, corners, centres), [cases.input(shape, source)], result, oracle, exact)


@family
def remap(cases):
    for shape, order, storage in [
        ((1, 3, 19, 23), (0, 2, 3, 1), "float32"),
        ((1, 3, 40, 41), (0, 2, 3, 1), "uint8"),
        ((1, 19, 23, 3), (0, 3, 1, 2), "int8"),
        ((1, 85, 70), (0, 2, 1), "int8"),
        ((17, 21), (1, 0), "float32"),
        ((2, 5, 7), (0, 2, 1), "int16"),
        ((2, 9, 3, 64), (0, 2, 1, 3), "int8"),
        ((2, 3, 2, 3, 2, 3), (5, 0, 3, 1, 4, 2), "int64"),
        ((9, 16), (1, 0), "bool"),
    ]:
        view = np.empty(shape, np.int8).transpose(order)
        oracle = single("TRANSPOSE", list(order))
        cases.add(Remap(view.shape, view.strides), [cases.input(shape, storage)], "same", oracle, exact=True)
    for shape, steps, storage in [
        ((1, 10, 38, 3), (1, 2, 2, 1), "int8"),
        ((3, 70), (1, -1), "uint8"),
        ((5, 34), (-2, 2), "float32"),
        ((4, 20, 3), (1, -1, 1), "int16"),
    ]:
        flat = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        view = flat[tuple(slice(None, None, step) for step in steps)]
        op = Remap(view.shape, tuple(stride // 4 for stride in view.strides), int(view.flat[0]))
        whole = 2 ** len(shape) - 1
        oracle = single(
            "STRIDED_SLICE", [0] * len(shape), [0] * len(shape), list(steps), begin_mask=whole, end_mask=whole
        )
        cases.add(op, [cases.input(shape, storage)], "same", oracle, exact=True)
    for shape, strides, storage in [((19, 1), (1, 0), "int8"), ((1, 3), (0, 1), "float32")]:
        op, repeats = Remap((19, 3), strides), [19 // shape[0], 3 // shape[1]]
        cases.add(op, [cases.input(shape, storage)], "same", single("TILE", repeats), exact=True)


@family
def concat(cases):
    for shape, axis, parts, result in [
        ((1, 6, 5, 0), 3, {64: "int8", 17: "int8", 3: "uint8"}, "same"),
        ((1, 40, 30, 0), 3, {4: "float32", 1: "float32"}, "float32"),
        ((1, 4, 9, 0), 3, {3: "int8c", 21: "float32"}, "int16c"),
        ((2, 0, 3), 1, {1: "int16", 30: "int8c"}, "uint8c"),
        ((0,), 0, {1: "int32", 2: "int32"}, "int32"),
    ]:
        inputs = [cases.input((*shape[:axis], size, *shape[axis + 1 :]), storage) for size, storage in parts.items()]
        cases.add(Concat(axis), inputs, result, single("CONCATENATION", axis=axis))


@family
def pad(cases):
    none = (0, 0)
    for shape, widths, mode, value, storages in [
        ((1, 9, 23, 3), (none, (1, 2), (3, 0), none), "constant", 0, "int8 same"),
        ((1, 16, 16, 24), (none, none, none, (0, 4)), "constant", 0, "uint8 same"),
        ((1, 4, 5, 17), (none, (4, 3), (1, 1), none), "constant", -1e30, "int8c same"),
        ((1, 4, 5, 3), (none, (0, 1), none, none), "constant", 1.5, "float32 float32"),
        ((1, 3, 5, 9), (none, (1, 0), none, (2, 1)), "constant", 0.5, "int16c int8c"),
        ((2, 3, 2, 2, 1), ((1, 0), none, (0, 1), none, (1, 1)), "constant", 0, "int32 int32"),
        ((70,), ((33, 1),), "constant", 0, "float32 uint8"),
        ((1, 9, 8, 3), (none, (4, 2), (3, 7), none), "reflect", 0, "int8 same"),
        ((2, 5, 6, 33), (none, (5, 1), (1, 2), none), "symmetric", 0, "float32 float32"),
        ((3, 40), ((2, 0), (20, 39)), "reflect", 0, "int16 same"),
        ((1, 3, 4, 9), (none, (1, 1), (1, 1), none), "symmetric", 0, "int8c uint8"),
    ]:
        source, result = storages.split()
        oracle = single("MIRROR_PAD", np.array(widths, np.int32), mode=mode.upper())
        if mode == "constant":
            filler = np.array([value], np.int32 if source == "int32" else np.float32)
            oracle = single("PADV2", np.array(widths, np.int32), filler)
        cases.add(Pad(widths, mode, value), [cases.input(shape, source)], result, oracle, result in ("same", source))


@family
def gather(cases):
    for shape, picks, axis, batch, storages in [
        ((50, 130), (2, 20), 0, 0, "int8 int32"),
        ((3, 9, 3), (7,), 1, 0, "float32 int64"),
        ((2, 5, 11), (2, 9), 2, 1, "int16 int32"),
        ((6, 17), (), 0, 0, "float32 int32"),
    ]:
        source, kind = storages.split()
        inputs = [cases.input(shape, source), cases.input(picks, kind, 0, shape[axis] - 0.01)]
        cases.add(Gather(axis, 1, batch), inputs, "same", single("GATHER", axis=axis, batch_dims=batch), exact=True)
    inputs = [cases.input((6, 6, 7, 2), "int8"), cases.input((17, 3), "int32", 0, 5.99)]
    cases.add(Gather(0, 3), inputs, "same", single("GATHER_ND"), exact=True)


@family
def matmul(cases):
    for left, right, transposed, storages in [
        ((4, 23, 64), (4, 64, 70), (False, False), "int8 int8 int8"),
        ((2, 1, 9, 21), (3, 17, 21), (False, True), "uint8 int8 int16"),
        ((3, 40), (3, 1), (True, False), "int8 uint8 float32"),
        ((1, 100), (100, 16), (False, False), "int16 int8 int16c"),
        ((3, 30, 33), (33, 130), (False, False), "float32 float32 float32"),
        ((1, 7, 5), (1, 3, 7), (True, True), "int16 int16 int16"),
        ((6, 9), (20, 9), (False, True), "int8c float32 uint8"),
    ]:
        first, second, result = storages.split()
        inputs = [cases.input(left, first, -2), cases.input(right, second, high=1)]
        cases.add(MatMul(*transposed), inputs, result, single("BATCH_MATMUL", adj_x=transposed[0], adj_y=transposed[1]))
