"""The tensors by which a model's outputs are judged."""

from collections.abc import Iterator
from dataclasses import dataclass

from edgesdk.graph import Graph, Node, Tensor
from edgesdk.graph.formula import IDENTITY
from edgesdk.graph.ops.maths import Elementwise, Softmax
from edgesdk.graph.ops.movement import Concat, Remap, Reshape
from edgesdk.graph.ops.selection import Detect


@dataclass(frozen=True)
class Part:
    output: str
    # The output itself, one of the tensors that were concatenated into it, or one that it was picked from.
    tensor: str


def output_parts(graph: Graph, *, logits: bool = False) -> list[Part]:
    """Each output's parts. With `logits`, a softmax's input stands for it: its error is far steadier."""
    producers, decided = graph.producers(), decided_tensors(graph)

    def parts(tensor: Tensor, seen: set[Tensor]) -> Iterator[Tensor]:
        pending = [(tensor, tensor)]
        while pending:
            tensor, label = pending.pop()
            if tensor.is_constant or tensor in seen:
                continue
            seen.add(tensor)
            node = producers.get(tensor)
            if node and (tensor in decided or isinstance(node.op, Concat) or (logits and isinstance(node.op, Softmax))):
                pending += [(part, part) for part in reversed(node.inputs)]
            elif node and _only_moves(node):
                pending.append((node.inputs[0], label))
            elif label.is_real and label.size and (node or label not in graph.inputs):
                yield label

    return [Part(output.name, part.name) for output in graph.outputs for part in parts(output, set())]


def _only_moves(node: Node) -> bool:
    moves = isinstance(node.op, Reshape | Remap) or node.op == Elementwise(IDENTITY)
    return moves and node.inputs[0].size == node.output.size


def decided_tensors(graph: Graph) -> set[Tensor]:
    """What follows from an index that was picked from real numbers. A near tie moves it far, so it has no SQNR."""
    decided: set[Tensor] = set()
    for node in graph.nodes:
        variables = [tensor for tensor in node.inputs if not tensor.is_constant]
        picks = any(tensor.is_real for tensor in variables) and (
            isinstance(node.op, Detect)
            or any(not out.is_real and (out.dtype.kind != "b" or out in graph.outputs) for out in node.outputs)
        )
        if picks or not decided.isdisjoint(variables):
            decided.update(node.outputs)
    return decided
