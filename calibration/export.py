"""Calibrates a float model within TFLite's own int8 scheme, for LiteRT and for the tools of NPUs."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from edgesdk.calibration import report as reporting
from edgesdk.calibration import scheme
from edgesdk.calibration.boundaries import is_float
from edgesdk.calibration.datasets import Sample, Samples
from edgesdk.calibration.efforts import effort_of
from edgesdk.calibration.equalization import equalize
from edgesdk.calibration.fidelity import Error, summed
from edgesdk.calibration.int8_model import Int8Model
from edgesdk.calibration.interpreter import LiteRT
from edgesdk.calibration.parts import output_parts
from edgesdk.calibration.ranges import UNBOUNDED, choose_ranges
from edgesdk.calibration.recipe import NO_DATA
from edgesdk.calibration.running import Network, over_samples
from edgesdk.calibration.screening import split_samples
from edgesdk.calibration.statistics import measure
from edgesdk.calibration.weights import quantize_weights
from edgesdk.config.settings import Config
from edgesdk.emulator.throughput import in_order
from edgesdk.errors import InputError
from edgesdk.graph import Graph, Node, Tensor
from edgesdk.graph.ops.windows import Conv
from edgesdk.graph.tensor import Array
from edgesdk.importer import import_model, resolve
from edgesdk.importer.source import Signature, SourceModel, SourceNode, Subgraph
from edgesdk.importer.writer import write_model
from edgesdk.text import shortened

log = logging.getLogger(__name__)
# Parts of an output whose ranges differ by more than this would lose too much to one scale.
_MIXED_RANGES = 4
_STRUCTURAL = frozenset({"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "CONCATENATION", "PACK"})


def export_int8(
    source: SourceModel, graph: Graph, samples: Samples | None, settings: Config, *, float_io: bool = False
) -> tuple[bytes, dict[str, Any]]:
    """The file's contents and a JSON-ready report. `graph` is the imported model, before any rewrite."""
    if claimed := [record.name for record in graph.source_nodes if record.placement == "custom"]:
        raise InputError(
            f"a standard TFLite file cannot hold the nodes that custom layers claimed: {', '.join(claimed)}"
        )
    model = _float_model(source, graph, settings)
    if samples is None:
        raise InputError(NO_DATA)
    with threadpool_limits(1, "blas"):
        int8, report = _calibrated(model, samples, settings, float_io)
    reporting.log_outputs(report)
    reporting.check_collapse(report, settings.quantization.min_sqnr, "use a bundle, which is not bound to 8 bits")
    return write_model(int8), report


def _float_model(source: SourceModel, graph: Graph, settings: Config) -> SourceModel:
    """What the config selects, with every shape fixed, constants folded and weights in float32."""
    main = resolve(source, settings)
    main.nodes = [node for node in main.nodes if not node.outputs or not all(t.is_constant for t in node.outputs)]
    main.dynamic = {}
    if any(tensor.quantization and not tensor.is_constant for tensor in main.tensors()):
        raise InputError("the model is already quantized; export starts from a float model")
    for node in main.nodes:
        for tensor in node.present_inputs if node.op in scheme.INT8_OPERATORS else ():
            if tensor.is_constant and tensor.is_real:
                tensor.data = np.asarray(tensor.real(tensor.values), np.float32)
                tensor.dtype, tensor.quantization = tensor.data.dtype, None
    signatures = {name: Signature(0, ends["inputs"], ends["outputs"]) for name, ends in graph.signatures.items()}
    return SourceModel([main, *source.subgraphs[1:]], signatures)


def _calibrated(
    model: SourceModel, samples: Samples, settings: Config, float_io: bool
) -> tuple[SourceModel, dict[str, Any]]:
    main, effort, notes = model.main, effort_of(settings.quantization), list[str]()
    options = settings.quantization.model_copy(
        update={"range_method": settings.quantization.range_method or "least_error"}
    )
    if ignored := {"bits", "rules"} & options.model_fields_set if options.rules or options.bits in (16, 32) else None:
        notes.append(f"an export is int8 throughout, whatever `quantization.{min(ignored)}` says")
    graph = replace(import_model(model), exact=False)
    split = split_samples(graph, samples, settings.calibration.frames, notes)
    if options.equalize:
        graph = equalize(graph, among=_convolutions(graph, main).values(), through_relu6=False)
    layers, reference = _convolutions(graph, main), Network(graph)

    twins = {t: reference.tensors[t.name] for t in main.tensors() if is_float(t) and t.name in reference.tensors}
    twins = {tensor: twin for tensor, twin in twins.items() if tensor.size and tensor not in main.variables}
    statistics = measure(reference, split.fitted, list(twins.values()), list(layers.values()), effort.patches)
    felt = scheme.felt_reach(main)
    reach = {
        twin: np.minimum(statistics.reach[twin], felt[tensor][:, None, None])
        if tensor in felt
        else statistics.reach[twin]
        for tensor, twin in twins.items()
    }
    chosen = choose_ranges(reference, split.fitted.spread(effort.frames), reach, (), options)
    ranges = {tensor: chosen[twin] for tensor, twin in twins.items() if chosen[twin].max() < UNBOUNDED}
    quantized = _int8_nodes(main, ranges, notes)
    scales = scheme.assign_scales(main, quantized, ranges, options.scales)

    def parameters(node: SourceNode) -> list[Tensor]:
        layer, rules = layers[node], effort.weight_rules(options)
        image = replace(layer.inputs[0], dtype=scheme.INT8, quantization=scales[node.input(0)])
        # The tools of NPUs take only one scale for a fully connected layer.
        rules = replace(rules, per_channel=rules.per_channel and node.op != "FULLY_CONNECTED")
        fixed = quantize_weights(layer, image, 8, True, statistics.moments[layer], rules)
        return [fixed.weights, fixed.bias]

    weighted = [node for node in layers if node in quantized]
    int8 = Int8Model(
        main, quantized, scales, dict(zip(weighted, in_order(parameters, weighted), strict=True)), float_io
    )
    parts = output_parts(graph)
    judged = [int8.stored(tensor) for tensor in twins if tensor.name in {part.tensor for part in parts}]
    errors = _errors(
        reference,
        replace(model, subgraphs=[replace(int8.subgraph, outputs=judged), *model.subgraphs[1:]], signatures={}),
        int8.names,
        split.judged,
    )
    return replace(model, subgraphs=[int8.subgraph, *model.subgraphs[1:]]), {
        "samples": {"fitted": len(split.fitted), "held_out": len(split.held_out)},
        "outputs": reporting.output_rows(parts, errors),
        "float_nodes": [node.name for node in main.nodes if node not in quantized and any(map(is_float, node.outputs))],
        "notes": notes,
    }


def _convolutions(graph: Graph, main: Subgraph) -> dict[SourceNode, Node]:
    """The source's convolutions whose weights the graph has as they are."""
    sources = {node.name: node for node in main.nodes if node.op in scheme.WEIGHTED - {"TRANSPOSE_CONV"}}
    return {sources[n.sources[0]]: n for n in graph.nodes if isinstance(n.op, Conv) and n.sources[0] in sources}


def _int8_nodes(main: Subgraph, ranges: Mapping[Tensor, Array], notes: list[str]) -> set[SourceNode]:
    users = scheme.readers(main)
    # The nodes that only arrange the outputs.
    tail: set[SourceNode] = set()
    for node in reversed(main.nodes):
        if node.op in _STRUCTURAL and tail.issuperset(users[node.output]):
            tail.add(node)
    quantized: set[SourceNode] = set()
    mixed: set[Tensor] = set()
    unsupported = []
    for node in main.nodes:
        variables = list(filter(is_float, (*node.present_inputs, *node.outputs)))
        if node.op not in scheme.INT8_OPERATORS or not ranges.keys() >= set(variables) or not _has_int8_form(node):
            unsupported += [node.op] if variables else []
            continue
        spans = [ranges[tensor].sum() for tensor in filter(is_float, node.present_inputs)]
        if node in tail and spans and (max(spans) > _MIXED_RANGES * min(spans) or mixed.intersection(node.inputs)):
            mixed.add(node.output)
        elif variables:
            quantized.add(node)
    notes += [
        f"the output {shortened(t.name)} joins parts of unlike ranges, so it is float"
        for t in main.outputs
        if t in mixed
    ]
    if unsupported:
        notes.append(f"these operators stay in float: {', '.join(sorted(set(unsupported)))}")
    return quantized


def _has_int8_form(node: SourceNode) -> bool:
    constants = [tensor for tensor in node.present_inputs if tensor.is_constant and tensor.dtype.kind == "f"]
    if node.op in scheme.WEIGHTED:
        return [tensor for tensor in node.present_inputs if not tensor.is_constant] == [scheme.data_input(node)]
    return node.op == "PADV2" or all(np.abs(tensor.values).max(initial=0) < UNBOUNDED for tensor in constants)


def _errors(reference: Network, model: SourceModel, names: Mapping[Tensor, str], samples: Samples) -> dict[str, Error]:
    """Of the model's outputs when LiteRT runs it, by the names of the float tensors that they stand for."""
    main = model.main
    interpreter = LiteRT(write_model(model), main.inputs, stateful=bool(reference.graph.states))

    def compare(_: int, sample: Sample) -> dict[str, Error]:
        expected = reference.trace(sample, set(names.values()) & {names[tensor] for tensor in main.outputs})
        inputs = [
            tensor.quantization.quantize(array, tensor.dtype) if tensor.quantization else array
            for tensor, array in zip(main.inputs, sample.inputs, strict=True)
        ]
        results = zip(main.outputs, interpreter.run(replace(sample, inputs=inputs)), strict=True)
        return {names[t]: Error.between(expected[names[t]], t.real(array).reshape(t.shape)) for t, array in results}

    return summed(over_samples(compare, samples, "Measuring error")) if main.outputs else {}
