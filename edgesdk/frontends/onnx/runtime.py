"""Asks ONNX Runtime and the onnx package's native code. A bad model can crash either, so they run apart."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, ModelProto, ValueInfoProto, helper

from edgesdk.frontends.frontend import SourceRuntimeError
from edgesdk.frontends.isolation import answers_of_fork, ask
from edgesdk.frontends.onnx.excerpts import Excerpt, open_shape
from edgesdk.frontends.onnx.graphs import stated_type
from edgesdk.frontends.onnx.protos import schema_of
from edgesdk.frontends.source import Part, SourceModel, SourceNode, Subgraph, Values
from edgesdk.graph.tensor import Array, Shape, Tensor


def open_session(model: bytes | str, *, optimized: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 4, optimized
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def fold_constants(model: SourceModel, home: Subgraph, node: SourceNode) -> list[Array]:
    (excerpt := Excerpt(model)).add([node], {}, [tensor.name for tensor in node.outputs])
    arrays: list[Array] = _ask(_evaluate, excerpt.finish())
    for tensor, array in zip(node.outputs, arrays, strict=True):
        tensor.dtype = array.dtype
    return arrays


def infer_shapes(model: SourceModel, home: Subgraph, nodes: Sequence[SourceNode]) -> dict[Tensor, Shape | None]:
    """It sets the outputs' types too. Where the standard says nothing, as of a custom operator, the file's hold."""
    outputs, written = nodes[-1].outputs, {tensor for node in nodes for tensor in node.outputs}
    given = {t for node in nodes for t in node.present_inputs if t not in written and not t.is_constant}
    shapes = {tensor: None if tensor in home.dynamic else tensor.shape for tensor in outputs}
    with suppress(SourceRuntimeError, ValueError):
        excerpt = Excerpt(model)
        excerpt.add(nodes, {t.name: (t.dtype, open_shape(t.shape)) for t in given}, [t.name for t in outputs])
        for tensor, value in zip(outputs, _ask(_inferred_outputs, excerpt.finish()), strict=True):
            if value.HasField("type"):
                tensor.dtype, shape = stated_type(value)
                shapes[tensor] = None if shape is None or -1 in shape or tensor.dtype.names else shape
    return shapes


def run_source(model: SourceModel, home: Subgraph, parts: Sequence[Part], runs: int, back_end: str) -> list[Values]:
    excerpt = Excerpt(model)
    for number, part in enumerate(parts):
        inputs = {name: (values[0].dtype, values[0].shape) for name, values in part.inputs.items()}
        excerpt.add(part.nodes, inputs, part.outputs, f"{number}:")
    frames = [[values[run] for part in parts for values in part.inputs.values()] for run in range(runs)]
    importlib.import_module("onnxruntime")  # Once, and not in each fork.
    columns = zip(*answers_of_fork(_results(excerpt.finish(), frames)), strict=True)
    return [{name: next(columns, ()) for name in part.outputs} for part in parts]


def with_functions_inlined(model: ModelProto) -> ModelProto:
    inlined: ModelProto = ModelProto.FromString(_ask(_inlined, model.SerializeToString()))
    return inlined


def standard_definition(node: SourceNode) -> FunctionProto | None:
    """The standard's own definition of an operator in terms of others, for this node's types and shapes."""
    types = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(t.dtype), t.shape) if t else onnx.TypeProto()
        for t in node.inputs
    ]
    stored = [message.SerializeToString() for message in (node.definition, *types)]
    with suppress(SourceRuntimeError):
        return FunctionProto.FromString(body) if (body := _ask(_definition, node.op, node.version, stored)) else None
    return None


def _ask(question: Callable[..., Any], *arguments: Any) -> Any:
    return ask(Exception, question, *arguments)  # Each library has error classes of its own, with no other base.


def _evaluate(model: bytes) -> list[Array]:
    try:
        results = open_session(model).run(None, {})
    except Exception as error:
        if "NOT_IMPLEMENTED" not in str(error) and "opset" not in str(error).lower():
            raise
        from onnx.reference import ReferenceEvaluator

        results = ReferenceEvaluator(model).run(None, {})
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise ValueError("its result is not a tensor")
    return list(map(np.asarray, results))


def _results(model: bytes, frames: Sequence[Sequence[Array]]) -> Iterator[list[Array]]:
    session = open_session(model)
    names = [value.name for value in session.get_inputs()]
    for frame in frames:
        yield session.run(None, dict(zip(names, map(np.asarray, frame), strict=True)))


def _inferred_outputs(model: bytes) -> list[ValueInfoProto]:
    return list(onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output)


def _inlined(model: bytes) -> bytes:
    from onnx.inliner import inline_local_functions

    return bytes(inline_local_functions(ModelProto.FromString(model), convert_version=True).SerializeToString())


def _definition(op: str, opset: int, stored: Sequence[bytes]) -> bytes:
    schema: Any = schema_of(op, opset)

    def newest(versions: Mapping[int, Any]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_context_dependent_function:
        version = newest(schema.context_dependent_function_opset_versions)
        return bytes(schema.get_context_dependent_function_with_opset_version(version, stored[0], stored[1:]))
    return bytes(schema.get_function_with_opset_version(newest(schema.function_opset_versions)))
