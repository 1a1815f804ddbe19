"""Operators that step through a sequence."""

import math
from dataclasses import dataclass

from edgesdk.graph.formula import Formula
from edgesdk.graph.ops import Op

# An LSTM's gates, in the order that its tensors stack them. Coupled gates leave out the first.
GATES = ("input", "forget", "cell", "output")


@dataclass(frozen=True)
class Lstm(Op):
    """The recurrence of an LSTM. What the input adds to each gate is an ordinary layer, computed beforehand.

    Inputs: those float sums [batch, time, gates * cells], the output and the cell before the first step, and constant
    recurrent weights [gates * cells, outputs]. Then the constants that `extras` names, in that order: "peephole",
    "gain" and "shift" (of layer normalization), all float [gates, cells]; "projection" [outputs, cells] and its float
    "projection_bias". Weights are float, or int8 with no zero point. Outputs: the output and the cell of every step.
    """

    activation: Formula
    time_major: bool = False
    extras: tuple[str, ...] = ()
    cell_limit: float = math.inf
    output_limit: float = math.inf
    # A quantized model's sums saturate, each gate's at its own limit.
    sum_limits: tuple[float, ...] | None = None
    # A quantized model's scale and zero point for the int8 values that it projects.
    hidden: tuple[float, int] | None = None
