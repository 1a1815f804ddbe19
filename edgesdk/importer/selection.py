"""Picks what to compile from a source model: the signature, the part between the cuts, and the input shapes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from edgesdk.config.importing import CutSettings, ImportKeys
from edgesdk.errors import InputError
from edgesdk.graph import Tensor
from edgesdk.graph.names import Names
from edgesdk.graph.remaps import blank
from edgesdk.graph.tensor import Shape
from edgesdk.importer.builder import Builder
from edgesdk.importer.limits import MAX_NODES, check_count
from edgesdk.importer.schema import RESOURCE
from edgesdk.importer.source import Signature, SourceModel, SourceNode, Subgraph
from edgesdk.text import suggestion

_DEEPEST_COMPOSITE = 16


def select(model: SourceModel, settings: ImportKeys) -> tuple[Subgraph, dict[str, Signature]]:
    """A working copy of the chosen graph, and the signatures that describe it."""
    number = _chosen_graph(model, settings.signature)
    subgraph = model.subgraphs[number].copy()
    if any(node.op == "STABLEHLO_COMPOSITE" for node in subgraph.nodes):
        names = Names(item.name for items in (subgraph.tensors(), subgraph.nodes) for item in items)
        subgraph.nodes = list(_inlined(subgraph.nodes, model, subgraph, names, 0))
    _check_order(subgraph)
    inputs, outputs = subgraph.inputs, subgraph.outputs
    if settings.cut.inputs or settings.cut.outputs:
        _cut(subgraph, settings.cut)
    signatures = {
        name: Signature(0, _moved(s.inputs, inputs, subgraph.inputs), _moved(s.outputs, outputs, subgraph.outputs))
        for name, s in model.signatures.items()
        if s.subgraph == number
    }
    _fix_shapes(subgraph, settings.input_shapes, signatures.values())
    return subgraph, signatures


def _chosen_graph(model: SourceModel, signature: str | None) -> int:
    if signature is None:
        return 0
    if signature not in model.signatures:
        have = ", ".join(map(repr, model.signatures)) or "none"
        raise InputError(f"signature: the model has no signature {signature!r}. It has {have}.")
    return model.signatures[signature].subgraph


def _inlined(
    nodes: list[SourceNode], model: SourceModel, into: Subgraph, names: Names, depth: int
) -> Iterator[SourceNode]:
    """The nodes, with each composite replaced by the ordinary operators that define it."""
    for node in nodes:
        number = node.options.get("decomposition_subgraph_index", -1) if node.op == "STABLEHLO_COMPOSITE" else -1
        body = model.subgraphs[number].copy() if 0 <= number < len(model.subgraphs) else None
        if body is None or (len(body.inputs), len(body.outputs)) != (len(node.present_inputs), len(node.outputs)):
            yield node
            continue
        check_count(depth + 1, _DEEPEST_COMPOSITE, "levels of composite operators")
        check_count(len(names), 4 * MAX_NODES, "operators and tensors with its composites written out")
        outer = dict(zip([*body.outputs, *body.inputs], [*node.outputs, *node.present_inputs], strict=True))
        for tensor in body.tensors():
            tensor.name = names.new(f"{node.name}/{tensor.name}")
        into.variables |= body.variables
        into.dynamic |= body.dynamic
        inner = [
            replace(
                part,
                name=names.new(f"{node.name}/{part.name}"),
                inputs=[tensor and outer.get(tensor, tensor) for tensor in part.inputs],
                outputs=[outer.get(tensor, tensor) for tensor in part.outputs],
            )
            for part in body.nodes
        ]
        yield from _inlined(inner, model, into, names, depth + 1)


def _check_order(subgraph: Subgraph) -> None:
    """Every tensor is written once, before it is read."""
    if not subgraph.outputs:
        raise InputError("the model has no outputs")
    if len(set(subgraph.inputs)) < len(subgraph.inputs):
        raise InputError("the model is corrupt: it lists an input twice")
    for tensor in [*subgraph.inputs, *(tensor for node in subgraph.nodes for tensor in node.outputs)]:
        tensor.data = None
    written = {*subgraph.inputs, *subgraph.variables}

    def read(tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if tensor not in written and not tensor.is_constant:
                if tensor.size:
                    raise InputError(f"the model is corrupt: tensor {tensor.name!r} is read before it has a value")
                Builder.define(tensor, blank(tensor.shape))

    for node in subgraph.nodes:
        read(node.present_inputs)
        for tensor in node.outputs:
            if tensor in written:
                raise InputError(f"the model is corrupt: tensor {tensor.name!r} is written twice")
            written.add(tensor)
    read(subgraph.outputs)


def _cut(subgraph: Subgraph, cut: CutSettings) -> None:
    tensors = {tensor.name: tensor for tensor in subgraph.tensors()}

    def find(key: str, name: str) -> Tensor:
        if name not in tensors:
            raise InputError(f"cut.{key}: the model has no tensor {name!r}.{suggestion(name, tensors)}")
        return tensors[name]

    inputs = list(dict.fromkeys(find("inputs", name) for name in cut.inputs))
    subgraph.outputs = [find("outputs", name) for name in cut.outputs] or subgraph.outputs
    names = Names(tensors)
    for node in subgraph.nodes:  # A node that is kept for its other outputs must not write the new inputs.
        node.outputs = [replace(t, name=names.new(t.name)) if t in inputs else t for t in node.outputs]
    subgraph.nodes = _needed_nodes(subgraph)
    read = {*subgraph.outputs, *(tensor for node in subgraph.nodes for tensor in node.present_inputs)}
    for tensor in inputs:
        if tensor not in read:
            raise InputError(f"cut.inputs: no output depends on {tensor.name!r}")
        tensor.data = None
    subgraph.inputs = inputs + [tensor for tensor in subgraph.inputs if tensor in read and tensor not in inputs]


def _needed_nodes(subgraph: Subgraph) -> list[SourceNode]:
    """The nodes that the outputs depend on, in this run or, through a variable, in a later one."""
    producers = {tensor: node for node in subgraph.nodes for tensor in node.outputs}

    def variable(node: SourceNode) -> object:
        handle = producers.get(node.input(0))
        return tuple(handle.options.items()) if handle else None

    writers = defaultdict(list)
    for node in subgraph.nodes:
        if node.op == "ASSIGN_VARIABLE":
            writers[variable(node)].append(node)
    needed: set[SourceNode] = set()
    pending = [producers.get(tensor) for tensor in subgraph.outputs]
    while pending:
        if (found := pending.pop()) and found not in needed:
            needed.add(found)
            pending += map(producers.get, found.present_inputs)
            pending += writers.pop(variable(found), []) if found.op == "READ_VARIABLE" else []
    uses_resources = any(tensor.dtype == RESOURCE for node in needed for tensor in node.outputs)
    return [node for node in subgraph.nodes if node in needed or (uses_resources and node.op == "CALL_ONCE")]


def _moved(aliases: dict[str, int], before: list[Tensor], after: list[Tensor]) -> dict[str, int]:
    if before == after:
        return aliases
    return {alias: after.index(before[at]) for alias, at in aliases.items() if before[at] in after}


def _fix_shapes(subgraph: Subgraph, shapes: Mapping[int | str, Shape], signatures: Iterable[Signature]) -> None:
    names = {tensor.name: tensor for tensor in subgraph.inputs}
    aliases = {alias: subgraph.inputs[at] for signature in signatures for alias, at in signature.inputs.items()}
    # JSON, which a config may have been through, has only text keys.
    inputs = {str(at): tensor for at, tensor in enumerate(subgraph.inputs)} | aliases | names
    for key, shape in shapes.items():
        tensor = (
            subgraph.inputs[key] if isinstance(key, int) and 0 <= key < len(subgraph.inputs) else inputs.get(str(key))
        )
        if tensor is None:
            raise InputError(f"input_shapes: the model has no input {key!r}. It has {', '.join(map(repr, names))}.")
        if tensor.shape and len(shape) != len(tensor.shape):
            stored = list(subgraph.dynamic.get(tensor, tensor.shape))
            raise InputError(f"input_shapes: {list(shape)} does not have the axes of {tensor.name!r}, {stored}")
        Builder.resize(tensor, shape)
        subgraph.dynamic.pop(tensor, None)
    for tensor in subgraph.inputs:
        stored = list(subgraph.dynamic.get(tensor, ()))
        # A converter writes 1 for a size that it was not told. Any other is the one that the model was made for.
        if any(extent == -1 and tensor.shape[axis] <= 1 for axis, extent in enumerate(stored) if axis):
            example = ", ".join("1" if extent == -1 and not axis else str(extent) for axis, extent in enumerate(stored))
            raise InputError(
                f"input {tensor.name!r} has the open shape {stored}. Give its size in the config: "
                f"input_shapes: {{{json.dumps(tensor.name)}: [{example.replace('-1', 'SIZE')}]}}"
            )
