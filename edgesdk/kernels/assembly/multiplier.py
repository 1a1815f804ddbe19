"""Finds an integer multiplier that rounds every sum to the same byte as a float factor does."""

import functools
import math
from typing import NamedTuple

import numpy as np

from edgesdk.graph.tensor import Array

# With a larger shift, the sums at the ends of a byte's range would not be exact in float32.
_SHIFTS = range(1, 15)
# Around the factor itself, in eighths of its last bit.
_NUDGES = 16 * np.array(sorted(range(-12, 13), key=abs))


class Multiplier(NamedTuple):
    """levels = floor(sum * value / 2**(31 + shift) + 1 / 2)"""

    value: int
    shift: int

    def levels(self, sums: Array) -> Array:
        return np.asarray((sums * self.value + 2 ** (30 + self.shift)) >> (31 + self.shift))


def nearby_multipliers(factor: float) -> list[Multiplier]:
    """The nearest first. There are none for a factor that is too large or too small."""
    fraction, exponent = math.frexp(factor)
    values = round(fraction * 2**31) + _NUDGES if factor > 0 and -exponent in _SHIFTS else ()
    return [Multiplier(int(value), -exponent) for value in values if value < 2**31]


@functools.lru_cache(maxsize=1024)
def exact_multiplier(factor: float, lowest: int, highest: int) -> Multiplier | None:
    """One that gives round(float32(sum) * factor) wherever that lies between these levels, and saturates alike.

    Both rules only ever rise, so it is enough to compare them where the level changes. They can differ there because
    the float product is rounded twice.
    """
    if not (multipliers := nearby_multipliers(factor)):
        return None
    edges = np.floor((np.arange(lowest, highest) + 0.5) / factor).astype(np.int64)
    sums = (edges[:, None] + np.arange(-2, 4)).ravel()
    expected = np.rint(sums.astype(np.float32) * np.float32(factor))
    return next((each for each in multipliers if np.array_equal(each.levels(sums), expected)), None)
