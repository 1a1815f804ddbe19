"""Every function of one float, densely against float64: alone, after a shift, and after a scale and a shift."""

import functools
import math

import numpy as np
import pytest
from scipy import special

from edgesdk.emulator.host import open_graph
from edgesdk.frontends import import_model
from edgesdk.graph import Tensor
from edgesdk.graph.formula import Number, Operand, apply
from edgesdk.graph.ops.maths import Elementwise, Softmax
from support.convs import conv_node
from support.kernel_cases import Cases
from support.tflite import Net

X = Operand(0)
# Each has its reference, its relative and absolute error, and the largest size of argument that those hold for.
FUNCTIONS = {
    "sin": (np.sin, 0, 3e-7, math.inf),
    "cos": (np.cos, 0, 3e-7, math.inf),
    "exp": (np.exp, 5e-7, 2e-38, 88.3),
    "log": (np.log, 5e-7, 0, math.inf),
    "tanh": (np.tanh, 1e-5, 1e-37, math.inf),
    "logistic": (special.expit, 1e-5, 1e-30, math.inf),
    "elu": (lambda x: np.where(x < 0, np.expm1(x), x), 1e-5, 1e-37, math.inf),
    "gelu": (lambda x: x * special.ndtr(x), 1e-5, 4e-6, 1e24),
    "gelu_tanh": (lambda x: x * special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)), 1e-5, 1e-6, 1e24),
    "hard_swish": (lambda x: x * np.clip(x + 3, 0, 6) / 6, 3e-7, 3e-7, math.inf),
    "sqrt": (np.sqrt, 1e-7, 0, math.inf),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 3e-7, 0, math.inf),
    **{name: (getattr(np, name), 0, 0, math.inf) for name in ("floor", "ceil", "round")},
}
ARGUMENTS = {
    "x": (X, lambda x: x),
    "x + 1.5": (apply("add", X, Number(1.5)), lambda x: x + np.float32(1.5)),
    "3x - 0.7": (apply("sub", apply("mul", X, Number(3.0)), Number(0.7)), lambda x: x * 3 - np.float32(0.7)),
}


def formula_of(name, argument):
    return apply(name, apply("wrap_angle", argument) if name in ("sin", "cos") else argument)


@functools.cache
def inputs():
    """Two bits short of float32, so that tripling is exact whether or not it is fused with the shift."""
    sizes = np.geomspace(1e-37, 1e38, 20_000)
    values = np.concatenate([np.linspace(-7, 7, 20_001), np.linspace(-90, 90, 20_001), sizes, -sizes])
    return (values.astype(np.float32).view(np.int32) & ~3).view(np.float32)


def assert_accurate(name, argument, result):
    reference, relative, absolute, reach = FUNCTIONS[name]
    inside = np.abs(argument) <= reach
    with np.errstate(all="ignore"):
        expected = reference(argument[inside].astype(np.float64))
    np.testing.assert_allclose(result[inside], expected, rtol=relative, atol=absolute, err_msg=name)


@pytest.mark.parametrize(
    ("cpu", "exact"),
    [
        (None, False),
        pytest.param(None, True, marks=pytest.mark.slow),
        pytest.param("cortex-a53", True, marks=pytest.mark.slow),
        pytest.param("cortex-a53", False, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    "argument", [pytest.param(name, marks=[pytest.mark.slow] * (name != "3x - 0.7")) for name in ARGUMENTS]
)
def test_functions_are_accurate(argument, cpu, exact):
    cases, (inner, in_numpy) = Cases(), ARGUMENTS[argument]
    x = cases.given(inputs())
    for name in FUNCTIONS:
        cases.add_unchecked(Elementwise(formula_of(name, inner)), [x], Tensor(name, x.shape, x.dtype))
    for name, result in zip(FUNCTIONS, cases.run(cpu, exact=exact), strict=True):
        assert_accurate(name, in_numpy(inputs()), result)


@pytest.mark.parametrize("name", ["cos", "exp"])
def test_functions_are_accurate_after_a_relaxed_convolution(name):
    cases, (inner, in_numpy) = Cases(), ARGUMENTS["x + 1.5"]
    x = cases.given(inputs().reshape(1, 1, -1, 1))
    node = conv_node(name, x.shape, 1, dtype="float32", weights="float32", epilogue=formula_of(name, inner))
    node.inputs[1].data[:], node.inputs[2].data[:] = 1, 0
    cases.add_unchecked(node.op, [x, *node.inputs[1:]], node.output)
    assert_accurate(name, in_numpy(inputs()), cases.run(exact=False)[0].ravel())


def test_tiny_results_keep_their_digits_in_float_programs():
    cases, tail = Cases(), np.linspace(-4, -2, 40, dtype=np.float32)
    logits = np.float32([[0, -18, -18], [-30, 5, -9], [2, 2, -1], [0, -np.inf, -np.inf]])
    for op, values in ((Elementwise(apply("gelu", X)), tail), (Softmax(log=True), logits)):
        cases.add_unchecked(op, [cases.given(values)], Tensor(type(op).__name__, values.shape, values.dtype))
    gelu, logarithms = cases.run(exact=False)
    np.testing.assert_allclose(gelu, tail * special.ndtr(tail.astype(float)), rtol=3e-4)
    np.testing.assert_allclose(logarithms, special.log_softmax(logits.astype(float), -1), rtol=1e-5)


def test_exp_overflows_where_float32_does_in_float_programs():
    cases, values = Cases(), np.float32([*np.linspace(88, 88.72, 36), 88.73, 1e9, np.inf, -np.inf, np.nan])
    cases.add_unchecked(Elementwise(apply("exp", X)), [cases.given(values)], Tensor("exp", values.shape, values.dtype))
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(cases.run(exact=False)[0], np.exp(values), rtol=5e-7)


def test_an_imported_cosine_is_accurate_for_any_angle():
    net = Net()
    source = net.model(net.op("COS", net.input(inputs().shape)))
    assert_accurate("cos", inputs(), open_graph(import_model(source)).run(inputs())[0])
