"""Which layers may give other bits on a board than in the emulator, and by how much."""

from dataclasses import dataclass

import numpy as np

from edgesdk.graph import Graph, Node, Tensor
from edgesdk.graph.ops.custom import Custom
from edgesdk.graph.ops.fallback import Fallback
from edgesdk.graph.tensor import Array


@dataclass(frozen=True)
class Tolerance:
    """An error of `share` of a tensor's largest magnitude, or of `least` in float, or of `steps` in fixed point."""

    reason: str
    share: float
    least: float = 0
    steps: int = 1

    def allowed(self, tensor: Tensor, expected: Array) -> float:
        """The largest difference between two stored values that passes."""
        zero_point = tensor.quantization.zero_point if tensor.quantization else 0
        magnitudes = np.abs(as_numbers(expected) - zero_point)
        error = self.share * float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
        if tensor.quantization:
            return max(error, self.steps)
        return max(error, self.least) if tensor.dtype.kind in "fc" else 0


# Sums are ordered for each CPU's vectors. `least` is for a lone output whose terms happen to cancel.
FLOAT_LAYER = Tolerance("bits: 32", 1e-4, least=1e-5)
FLOAT_NETWORK = Tolerance("bits: 32", 1e-3, least=1e-4)
# LiteRT rounds differently from one CPU and version to the next. In integers that adds up from operator to operator,
# and with dynamic-range weights some versions quantize the activations while others stay in float.
_LITERT_FLOAT_SHARE = 1e-3
_LITERT_INTEGER_SHARE = 0.03
_LITERT_DYNAMIC_SHARE = 0.25
_LITERT_MOST_SHARE = 0.5


def as_numbers(stored: Array) -> Array:
    """Stored values in a type that holds them and their differences."""
    return stored.astype(np.result_type(stored, np.float64))


def tolerances(graph: Graph) -> dict[str, Tolerance]:
    """By the name of the tensor that the layer writes. Every other tensor must be identical, given the same inputs."""
    found = {node: _tolerance_of(node, graph.exact) for node in graph.nodes}
    return {tensor.name: tolerance for node, tolerance in found.items() if tolerance for tensor in node.outputs}


def _tolerance_of(node: Node, exact: bool) -> Tolerance | None:
    if isinstance(node.op, Fallback):
        return _litert_tolerance(node.op)
    if isinstance(node.op, Custom) and node.op.tolerance is not None:
        return Tolerance(f"custom layer {node.op.layer}", node.op.tolerance)
    return None if exact else FLOAT_LAYER


def _litert_tolerance(op: Fallback) -> Tolerance:
    from edgesdk.importer.source import read_model

    share = 0.0
    for node in (node for subgraph in read_model(op.model).subgraphs for node in subgraph.nodes):
        if any(tensor.quantization for tensor in node.outputs):
            share += _LITERT_INTEGER_SHARE
        elif any(tensor and tensor.quantization and tensor.is_constant for tensor in node.inputs[1:]):
            share += _LITERT_DYNAMIC_SHARE
    return Tolerance("LiteRT", round(min(share, _LITERT_MOST_SHARE), 2) or _LITERT_FLOAT_SHARE, least=1e-4, steps=2)
