"""The few operators that every model is lowered onto, one family a module.

An operator is defined on real numbers. Its tensors say how those are stored, and any mix of float32, int8,
uint8 and int16, per tensor or per channel, is legal unless the operator says otherwise. Images are NHWC.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Op:
    """An operator's attributes: numbers, strings, tuples and frozen dataclasses of those. Arrays are inputs."""
