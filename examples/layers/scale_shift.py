"""Fuses a MUL and the ADD after it into one pass over memory."""

from edgesdk.layers import Layer

fused = Layer("ScaleShift", fuses=["MUL", "ADD"])


@fused.declines
def only_three_operands(node):
    if len(node.inputs) != 3:
        return "the ADD reuses an operand of the MUL"


@fused.elementwise
def scale_shift(x, scale, shift):
    return x * scale + shift
