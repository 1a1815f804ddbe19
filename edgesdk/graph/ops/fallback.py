"""The operator of a subgraph that LiteRT runs."""

from dataclasses import dataclass, field

from edgesdk.graph.ops import Op


@dataclass(frozen=True)
class Fallback(Op):
    """`model` is a TFLite file with the node's inputs and outputs, so their storage must stay as it is.

    A `stateful` one keeps values inside LiteRT from one run to the next.
    """

    model: bytes = field(repr=False)
    operators: tuple[str, ...]
    stateful: bool = False
