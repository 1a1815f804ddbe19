"""Functions of Halide values that give the same bits on every CPU. Halide's own `tanh` and `sin` call the C library."""

import functools
from collections.abc import Iterable

import halide as hl
import numpy as np

from edgesdk.kernels import floats
from edgesdk.kernels.rounding import convert

exp, log, power, sin, cos, atan2 = floats.exp, floats.log, floats.power, floats.sin, floats.cos, floats.atan2
tanh, logistic, gelu, hard_swish = floats.tanh, floats.logistic, floats.gelu, floats.hard_swish
floor, ceil, round_even = floats.floor, floats.ceil, floats.round_even


def maximum(values: Iterable[hl.Expr]) -> hl.Expr:
    """The largest of several values. Unlike `hl.max`, it treats NaN alike on x86 and Arm."""
    return functools.reduce(lambda a, b: floats.at_least(a, b) if a.type().is_float() else hl.max(a, b), values)


def minimum(values: Iterable[hl.Expr]) -> hl.Expr:
    return functools.reduce(lambda a, b: floats.at_most(a, b) if a.type().is_float() else hl.min(a, b), values)


def to_int(value: hl.Expr) -> hl.Expr:
    """A float as an index, rounded toward zero. Unlike `hl.i32`, it saturates alike on x86 and Arm."""
    return convert(value, np.dtype(np.int32))
