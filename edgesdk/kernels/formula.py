"""Formulas as Halide expressions, for elementwise layers and for a convolution's epilogue."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import halide as hl
import numpy as np

from edgesdk.arithmetic import floats, integers
from edgesdk.arithmetic.activations import APPROXIMATIONS
from edgesdk.arithmetic.rounding import ROUNDER, f32, limit
from edgesdk.graph import Quantization
from edgesdk.graph.formula import Apply, Clamp, Formula, Number, Operand, Requantize
from edgesdk.kernels.ports import Index, Input

Function = Callable[..., hl.Expr]


def _leaky(x: hl.Expr, slope: hl.Expr) -> hl.Expr:
    return hl.select(x < f32(0), x * slope, x)


def _sign(x: hl.Expr) -> hl.Expr:
    zero, one = hl.cast(x.type(), 0), hl.cast(x.type(), 1)
    return hl.select(x > zero, one, hl.select(x < zero, zero - one, zero))


_ON_ANY: dict[str, Function] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": hl.logical_not,
    "maximum": floats.at_least,
    "minimum": floats.at_most,
    "sign": _sign,
}
_ON_FLOATS: dict[str, Function] = {
    **_ON_ANY,
    # Halide turns <= into "not >" on x86 only, which is wrong for NaN.
    "less_equal": lambda x, y: (x < y) | (x == y),
    "greater_equal": lambda x, y: (x > y) | (x == y),
    "to_float": lambda x: x,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floor_div": lambda x, y: floats.floor_divmod(x, y)[0],
    "floor_mod": lambda x, y: floats.floor_divmod(x, y)[1],
    "pow": floats.power,
    "squared_difference": lambda x, y: (x - y) * (x - y),
    "square": lambda x: x * x,
    "abs": hl.abs,
    "neg": floats.negate,
    "floor": floats.floor,
    "ceil": floats.ceil,
    "round": floats.round_even,
    "sqrt": hl.sqrt,
    "rsqrt": floats.rsqrt,
    "exp": floats.exp,
    "log": floats.log,
    "sin": floats.sin,
    "cos": floats.cos,
    "wrap_angle": floats.wrap_angle,
    "atan2": floats.atan2,
    "logistic": floats.logistic,
    "tanh": floats.tanh,
    "elu": floats.elu,
    "gelu": floats.gelu,
    "gelu_tanh": floats.gelu_tanh,
    "hard_swish": floats.hard_swish,
    "leaky_relu": _leaky,
    "prelu": _leaky,
    **APPROXIMATIONS,
}
_ON_INTEGERS: dict[str, Function] = {
    **_ON_ANY,
    "add": integers.add,
    "sub": integers.subtract,
    "mul": integers.multiply,
    "div": integers.divide,
    "floor_div": integers.floor_divide,
    "floor_mod": integers.floor_modulo,
    "pow": integers.power,
    "squared_difference": lambda x, y: integers.square(integers.subtract(x, y)),
    "square": integers.square,
    "abs": lambda x: hl.cast(x.type(), hl.abs(x)),
    "neg": lambda x: integers.subtract(hl.cast(x.type(), 0), x),
    "bitwise_xor": operator.xor,
    "right_shift": integers.shift_right,
}
_SHORT_POWERS: dict[float, Function] = {
    -2: lambda x: f32(1) / (x * x),
    -1: lambda x: f32(1) / x,
    -0.5: floats.rsqrt,
    0.5: hl.sqrt,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}
FUNCTIONS = frozenset({*_ON_FLOATS, *_ON_INTEGERS, "select"})


def evaluate(formula: Formula, operands: Sequence[hl.Expr], *, exact: bool = True) -> hl.Expr:
    """The formula's value, given each operand's: float32 for a real number, else an integer or a boolean.

    Unless `exact`, it need not have the bits of a stored fixed-point graph, and so may be more accurate.
    """
    on_floats = _ON_FLOATS if exact else _ON_FLOATS | {"gelu": floats.fine_gelu, "exp": floats.full_exp}
    known: dict[int, hl.Expr] = {}

    def value(part: Formula) -> hl.Expr:
        if id(part) not in known:
            known[id(part)] = work_out(part)
        return known[id(part)]

    def alike(parts: Sequence[Formula]) -> list[hl.Expr]:
        """The values in one type, which literals adopt."""
        typed = [part for part in parts if not isinstance(part, Number)] or parts
        common = max((value(part).type() for part in typed), key=lambda kind: (kind.is_float(), kind.bits()))
        return [
            _literal(part.value, common) if isinstance(part, Number) else hl.cast(common, value(part)) for part in parts
        ]

    def work_out(part: Formula) -> hl.Expr:
        match part:
            case Operand(index):
                return operands[index]
            case Number(number):
                return _literal(number, {bool: hl.Bool(), int: hl.Int(32)}.get(type(number), hl.Float(32)))
            case Clamp(of, low, high):
                return _clamp(value(of), low, high)
            case Requantize(of, dtype, scale, zero_point):
                needed = without_idle_bounds(of, Quantization.of(scale, zero_point), np.dtype(dtype))
                return _requantize(hl.f32(work_out(needed)), part)
            case Apply("select", (condition, *choices)):
                return hl.select(value(condition), *alike(choices))
            case Apply("pow", (base, Number(exponent))) if exponent in _SHORT_POWERS and value(base).type().is_float():
                return _SHORT_POWERS[exponent](value(base))
        assert isinstance(part, Apply)
        arguments = alike(part.arguments)
        if not arguments[0].type().is_float() and part.function in _ON_INTEGERS:
            return _ON_INTEGERS[part.function](*arguments)
        return on_floats[part.function](*map(hl.f32, arguments))

    return value(formula)


def broadcast(port: Input, index: Sequence[Index]) -> hl.Expr:
    """The port's real value at an index of a result that it broadcasts to, innermost axis first."""
    extents = reversed(port.shape)
    return port.real(*(0 if extent == 1 else position for extent, position in zip(extents, index, strict=False)))


def without_idle_bounds(formula: Formula, quantization: Quantization, dtype: np.dtype[Any]) -> Formula:
    """For a formula about to be quantized: its last ReLU usually asks for no more than saturation does anyway."""
    if not isinstance(formula, Clamp):
        return formula
    lows, highs = quantization.quantize(np.array([[formula.low], [formula.high]]), dtype)
    low = -math.inf if (lows == np.iinfo(dtype).min).all() else formula.low
    return Clamp(formula.of, low, math.inf if (highs == np.iinfo(dtype).max).all() else formula.high)


def _literal(number: float, kind: hl.Type) -> hl.Expr:
    return f32(number) if kind.is_float() else integers.literal(int(number), kind)


def _clamp(x: hl.Expr, low: float, high: float) -> hl.Expr:
    if x.type().is_float():
        return floats.between(x, low, high)
    least, greatest = integers.limits(x.type())
    x = x if low <= least else hl.max(x, _literal(low, x.type()))
    return x if high >= greatest else hl.min(x, _literal(high, x.type()))


def _requantize(x: hl.Expr, op: Requantize) -> hl.Expr:
    """The bits of `decode(encode(x))`, without leaving float."""
    stored, scale = np.iinfo(op.dtype), np.float32(op.scale)
    levels = x * f32(float(np.float32(1) / scale))
    levels = limit(levels, f32(stored.min - op.zero_point), f32(stored.max - op.zero_point))
    return (levels + f32(ROUNDER) - f32(ROUNDER)) * f32(op.scale)
