"""The intermediate representation. It knows nothing of TFLite or Halide."""

from edgesdk.graph.graph import Graph, Node, SourceRecord, State
from edgesdk.graph.tensor import Quantization, Tensor

__all__ = ["Graph", "Node", "Quantization", "SourceRecord", "State", "Tensor"]
