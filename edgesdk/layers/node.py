"""A node, as a layer's own code sees it. This file also runs on boards, so it needs only NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np


class Attributes(SimpleNamespace):
    """A node's attributes: `attributes.stride_w`, or `attributes["stride_w"]`. Lists are tuples."""

    def __init__(self, values: dict[str, Any] | None = None) -> None:
        vars(self).update({name: _frozen(value) for name, value in (values or {}).items()})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the node has no attribute {name!r}; it has {', '.join(vars(self)) or 'none'}")

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """real = (stored - zero_point) * scale. Those are 1 and 0 without quantization, and arrays for per-channel weights.

    `value` holds a constant's contents, and is None otherwise.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: Any = 1.0
    zero_point: Any = 0
    value: Any = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Part:
    """One source operator of a claim. `link` is which of its inputs the previous one feeds."""

    op: str
    attributes: Attributes
    link: int | None = None


@dataclass(frozen=True, eq=False)
class LayerNode:
    """`parts` has one entry, or one for each operator of a chain. `raw` is a custom operator's undecoded options."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    attributes: Attributes
    parts: tuple[Part, ...]
    raw: bytes

    @property
    def op(self) -> str:
        return "+".join(part.op for part in self.parts)

    @property
    def output(self) -> Any:
        return self.outputs[0]

    @classmethod
    def described(cls, description: dict[str, Any], raw: bytes, inputs: Any, outputs: Any) -> Any:
        parts = tuple(Part(part["op"], Attributes(part["attributes"]), part["link"]) for part in description["parts"])
        return cls(tuple(inputs), tuple(outputs), Attributes(description["attributes"]), parts, raw)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
