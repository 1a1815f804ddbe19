"""Custom layers. An author needs only the names here; docs/custom-layers.md is the guide."""

from edgesdk.graph.ops.custom import Fixed
from edgesdk.layers.definition import ANY_TYPE, Example, Layer
from edgesdk.layers.node import LayerNode

__all__ = ["ANY_TYPE", "Example", "Fixed", "Layer", "LayerNode"]
