"""Float32 functions that give the same bits on every CPU, since they use only + - * /, sqrt and integer operations.

The coefficients are minimax fits. No build reorders float arithmetic, which the range reductions rely on.
"""

import math
from collections.abc import Sequence

import halide as hl
import numpy as np

from edgesdk.arithmetic.rounding import ROUNDER, f32

LOG2_E = math.log2(math.e)
# Floats from here on are whole numbers.
_WHOLE = 2.0**23
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_SIGN = -(2**31)
_SMALL_ANGLE = 8192
# 1 / (2 pi) in parts of 28 bits, whose products with a float32 are exact in float64.
_TURNS_PER_RADIAN = [
    digits * 2.0 ** (-28 * place)
    for place, digits in enumerate((0x28BE60D, 0xB939105, 0x4A7F09D, 0x5F47D4D, 0x377036D, 0x8A5664F), 1)
]


def bits_of(value: hl.Expr) -> hl.Expr:
    return hl.reinterpret(hl.Int(32), value)


def from_bits(bits: hl.Expr) -> hl.Expr:
    return hl.reinterpret(hl.Float(32), bits)


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def at_least(x: hl.Expr, low: hl.Expr) -> hl.Expr:
    """The larger one, or `x` if either is NaN, where `hl.max` would differ between x86 and Arm."""
    return hl.select(x < low, low, x)


def at_most(x: hl.Expr, high: hl.Expr) -> hl.Expr:
    return hl.select(x > high, high, x)


def between(x: hl.Expr, low: float, high: float) -> hl.Expr:
    """`x` kept between two bounds, either of which may be infinite. NaN stays."""
    # With the bound first, x86's and Arm's own instructions agree on everything but the sign of zero.
    if low > -math.inf:
        x = hl.max(f32(low), x) if low else at_least(x, f32(0))
    if high < math.inf:
        x = hl.min(f32(high), x) if high else at_most(x, f32(0))
    return x


def negate(x: hl.Expr) -> hl.Expr:
    return from_bits(bits_of(x) ^ _SIGN)


def times_sign(x: hl.Expr, of: hl.Expr) -> hl.Expr:
    return from_bits(bits_of(x) ^ (bits_of(of) & _SIGN))


def polynomial(x: hl.Expr, coefficients: Sequence[float]) -> hl.Expr:
    """Lowest power first."""
    total = f32(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + f32(coefficient)
    return total


def _nearest(x: hl.Expr, bias: int = 0) -> tuple[hl.Expr, hl.Expr]:
    """For |x| < 2**22: round(x), and an integer whose low bits are that plus `bias`."""
    bits = bits_of(x + f32(ROUNDER + bias))
    return hl.f32(bits - _bits(ROUNDER + bias)), bits


def _power_of_two(biased: hl.Expr) -> hl.Expr:
    return hl.reinterpret(hl.Float(32), hl.u32(biased) << _MANTISSA_BITS)


def round_even(x: hl.Expr) -> hl.Expr:
    size = hl.abs(x)
    return hl.select(size < f32(_WHOLE), times_sign(hl.f32(bits_of(size + f32(_WHOLE)) - _bits(_WHOLE)), x), x)


def floor(x: hl.Expr) -> hl.Expr:
    nearest = round_even(x)
    return hl.select(nearest > x, nearest - f32(1), nearest)


def ceil(x: hl.Expr) -> hl.Expr:
    return negate(floor(negate(x)))


def floor_divmod(x: hl.Expr, y: hl.Expr) -> tuple[hl.Expr, hl.Expr]:
    """The quotient rounded down, and the remainder, which has the sign of `y` and is exact for quotients to 2**48."""

    def remove(total: hl.Expr, times: hl.Expr) -> hl.Expr:
        return hl.select(times == f32(0), total, hl.f32(hl.f64(total) - hl.f64(times) * hl.f64(y)))

    def overshot(rest: hl.Expr) -> hl.Expr:
        return times_sign(rest, y) < f32(0)

    quotient = round_even(x / y)
    rest = remove(x, quotient)
    remainder = remove(rest, round_even(rest / y))
    return (
        hl.select(overshot(rest), quotient - f32(1), quotient),
        hl.select(overshot(remainder), remainder + y, remainder),
    )


def rsqrt(x: hl.Expr) -> hl.Expr:
    """Newton's steps take the reciprocal, since a division would queue behind the square root."""
    root = hl.sqrt(x)
    inverse = from_bits(0x7EF311C7 - (bits_of(root) & ~_SIGN))
    for _ in range(3):
        inverse += inverse * (f32(1) - root * inverse)
    flipped = bits_of(root) ^ _bits(math.inf)  # zero and infinity trade places
    return hl.select((root == f32(0)) | (flipped == 0), from_bits(flipped), inverse)


def _scaled_exp2(fraction: hl.Expr, biased: hl.Expr, factor: int = 1) -> hl.Expr:
    series = (1.0, 0.693146978, 0.24022242, 0.0555073376, 0.00967151798, 0.00132647423)
    return polynomial(fraction, [factor * term for term in series]) * _power_of_two(biased)


def exp2(x: hl.Expr, *, negative: bool = False) -> hl.Expr:
    """2**x: zero below -126.5 and infinite above 127.5. `negative` promises that x <= 0."""
    x = between(x, -127, math.inf if negative else 128)
    whole, biased = _nearest(x, _EXPONENT_BIAS)
    return _scaled_exp2(x - whole, biased)


def _exp_parts(x: hl.Expr, bias: int) -> tuple[hl.Expr, hl.Expr]:
    """The fraction and the biased whole part of x / ln 2."""
    whole, biased = _nearest(x * f32(LOG2_E), bias)
    # ln 2 in two parts, the first so short that its product is exact.
    rest = x - whole * f32(0.693359375) - whole * f32(math.log(2) - 0.693359375)
    return rest * f32(LOG2_E), biased


def exp(x: hl.Expr) -> hl.Expr:
    """Infinite from 88.4, where the power of two overflows before the result does."""
    return _scaled_exp2(*_exp_parts(between(x, -88, 88.75), _EXPONENT_BIAS))


def full_exp(x: hl.Expr) -> hl.Expr:
    """Finite as far as float32 goes, by moving a factor of two from the power to the series."""
    return _scaled_exp2(*_exp_parts(between(x, -87.5, 88.75), _EXPONENT_BIAS - 1), factor=2)


def _exp2_ratio(x: hl.Expr) -> tuple[hl.Expr, hl.Expr, hl.Expr]:
    """(power, even, odd) with 2**x = power * (even + odd) / (even - odd), so that callers divide only once."""
    x = between(x, -100, 100)
    whole, biased = _nearest(x, _EXPONENT_BIAS)
    fraction = x - whole
    return _power_of_two(biased), fraction * fraction + f32(25.0389893), fraction * f32(8.67779845)


def _logistic2(x: hl.Expr) -> hl.Expr:
    """1 / (1 + 2**x)."""
    power, even, odd = _exp2_ratio(x)
    below = even - odd
    return below / (below + power * (even + odd))


def logistic(x: hl.Expr) -> hl.Expr:
    return _logistic2(x * f32(-LOG2_E))


def tanh(x: hl.Expr) -> hl.Expr:
    power, even, odd = _exp2_ratio(x * f32(2 * LOG2_E))
    less, more = power - f32(1), power + f32(1)
    return (less * even + more * odd) / (more * even + less * odd)


def elu(x: hl.Expr) -> hl.Expr:
    power, even, odd = _exp2_ratio(x * f32(LOG2_E))
    return hl.select(x < f32(0), ((power - f32(1)) * even + (power + f32(1)) * odd) / (even - odd), x)


def gelu(x: hl.Expr) -> hl.Expr:
    log_odds = (-2.30211432, -0.105141662, 0.000329903955, 9.21379789e-05, -3.38556687e-06)
    return x * _logistic2(x * polynomial(x * x, log_odds))


def fine_gelu(x: hl.Expr) -> hl.Expr:
    """Two more terms keep the digits of the negative tail."""
    log_odds = (-2.30213991, -0.104987845, 1.89056687e-4, 1.36207437e-4, -8.88848159e-6, 2.58034234e-7, -2.92267836e-9)
    return x * _logistic2(x * polynomial(x * x, log_odds))


def gelu_tanh(x: hl.Expr) -> hl.Expr:
    slope = -2 * LOG2_E * math.sqrt(2 / math.pi)
    return x * _logistic2(x * polynomial(x * x, (slope, slope * 0.044715)))


def hard_swish(x: hl.Expr) -> hl.Expr:
    return x * between(x * f32(1 / 6) + f32(0.5), 0, 1)


def log2(x: hl.Expr) -> hl.Expr:
    tiny = x < f32(2.0**-126)
    bits = hl.u32(bits_of(hl.select(tiny, x * f32(_WHOLE), x)))
    # The mantissa is taken between sqrt(1/2) and sqrt(2).
    exponent = hl.i32(bits - _bits(math.sqrt(0.5))) >> _MANTISSA_BITS
    mantissa = hl.reinterpret(hl.Float(32), bits - (hl.u32(exponent) << _MANTISSA_BITS))
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    series = ratio * polynomial(ratio * ratio, (2.88539042, 0.961588252, 0.595784061))
    ordinary = hl.f32(hl.select(tiny, exponent - _MANTISSA_BITS, exponent)) + series
    not_positive = hl.select(x == f32(0), f32(-math.inf), f32(math.nan))
    return hl.select(x > f32(0), hl.select(x < f32(math.inf), ordinary, x), not_positive)


def log(x: hl.Expr) -> hl.Expr:
    return log2(x) * f32(math.log(2))


def log1p(x: hl.Expr) -> hl.Expr:
    """For finite x >= 0. The quotient makes up for what the sum with 1 rounded away."""
    total = f32(1) + x
    return hl.select(total == f32(1), x, log(total) * (x / (total - f32(1))))


def power(x: hl.Expr, y: hl.Expr) -> hl.Expr:
    size = exp2(y * log2(hl.abs(x)))
    whole, half = round_even(y) == y, y * f32(0.5)
    signed = hl.select(whole & (round_even(half) != half), times_sign(size, x), size)
    undefined = (x < f32(0)) & (x > f32(-math.inf)) & hl.logical_not(whole)
    return hl.select((y == f32(0)) | (x == f32(1)), f32(1), hl.select(undefined, f32(math.nan), signed))


def wrap_angle(x: hl.Expr) -> hl.Expr:
    """Any angle as one that `sin` and `cos` are accurate for: itself if small, else less its whole turns."""
    turns = hl.f64(0)
    for part in _TURNS_PER_RADIAN:
        product = hl.f64(x) * _f64(part)
        turns += _fraction(product)
    return hl.select(hl.abs(x) < f32(_SMALL_ANGLE), x, hl.f32(_fraction(turns) * _f64(math.tau)))


def _f64(value: float) -> hl.Expr:
    """Halide's Python binding would round a plain literal to float32."""
    return hl.reinterpret(hl.Float(64), hl.i64(hl.Expr(int(np.float64(value).view(np.int64)))))


def _fraction(x: hl.Expr) -> hl.Expr:
    """A float64 less the nearest whole number."""
    whole = _f64(2.0**52)
    shift = hl.select(hl.abs(x) < whole, hl.select(x < hl.f64(0), hl.f64(0) - whole, whole), hl.f64(0))
    return x - (x + shift - shift)


def _sine(x: hl.Expr, half_turns: hl.Expr, parity: hl.Expr) -> hl.Expr:
    """sin(x - half_turns * pi), negated where `parity` is odd. Pi comes in parts, so that the products are exact."""
    for part in (3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7):
        x = x - half_turns * f32(part)
    x = between(x, -1.6, 1.6)
    square = x * x
    value = x + x * square * polynomial(square, (-0.166666595, 0.00833306622, -0.00019809601, 2.60577614e-06))
    return hl.reinterpret(hl.Float(32), hl.u32(bits_of(value)) ^ (hl.u32(parity) << 31))


def sin(x: hl.Expr) -> hl.Expr:
    whole, parity = _nearest(x * f32(1 / math.pi))
    return _sine(x, whole, parity)


def cos(x: hl.Expr) -> hl.Expr:
    whole, parity = _nearest(x * f32(1 / math.pi) + f32(0.5))
    return _sine(x, whole - f32(0.5), parity)


def atan2(y: hl.Expr, x: hl.Expr) -> hl.Expr:
    rise, run = hl.abs(y), hl.abs(x)
    steep = rise > run
    ratio = hl.select(steep, run, rise) / hl.select(steep, rise, run)
    ratio = hl.select(rise == run, hl.select(rise == f32(0), f32(0), f32(1)), ratio)
    series = (0.999999348, -0.333265147, 0.198814777, -0.134871663, 0.0838706229, -0.0370124254, 0.00786316195)
    angle = ratio * polynomial(ratio * ratio, series)
    angle = hl.select(steep, f32(math.pi / 2) - angle, angle)
    return times_sign(hl.select(bits_of(x) < 0, f32(math.pi) - angle, angle), y)
