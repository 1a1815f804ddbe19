"""The five stages, from a config to a bundle."""

import importlib.metadata
import logging
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from operator import methodcaller
from pathlib import Path

import numpy as np

from edgesdk.base.errors import InputError
from edgesdk.base.files import PathLike
from edgesdk.base.text import counted, size
from edgesdk.base.version import __version__
from edgesdk.bundle import Bundle
from edgesdk.bundle.writing import Portable, check_destination, write_bundle
from edgesdk.calibration import calibrate
from edgesdk.calibration.bands import at_full_height, bands_for, is_short_form
from edgesdk.calibration.precision.weight_limit import WeightLimit
from edgesdk.calibration.recipe import float_layout
from edgesdk.checking import check_against_source, check_samples_run, counterparts
from edgesdk.checking.samples import Frames
from edgesdk.codegen.custom.gpu import check_gpus
from edgesdk.codegen.program import build_program, check_weight_limit, scratch_bytes, weight_bytes
from edgesdk.codegen.toolchain import runtime_version
from edgesdk.commands.project import source_files
from edgesdk.commands.project.data_digests import data_digests
from edgesdk.commands.project.staleness import fingerprints, weight_digests
from edgesdk.commands.summary import graph_summary
from edgesdk.commands.summary import text as summary_text
from edgesdk.config import ConfigLike
from edgesdk.config.loading import load_config
from edgesdk.config.postprocess import Postprocess
from edgesdk.config.preprocess import Preprocess
from edgesdk.config.settings import Config
from edgesdk.data.datasets import Bands, Samples, open_samples
from edgesdk.data.folding import fold_normalization
from edgesdk.data.input_ranges import measure_input_ranges
from edgesdk.data.preprocess import with_metadata
from edgesdk.data.synthetic import synthetic_samples
from edgesdk.documents.bundle import Settings
from edgesdk.documents.manifest import read_manifest
from edgesdk.documents.summary import ClaimSummary, Details, QuantizationSummary, Summary
from edgesdk.emulator.host import open_graph
from edgesdk.emulator.programs import host_program
from edgesdk.frontends import read_model
from edgesdk.frontends.custom.claiming import import_with_layers
from edgesdk.frontends.extraction import chosen_graph, fixed_inputs
from edgesdk.frontends.source import SourceModel
from edgesdk.graph import Graph
from edgesdk.graph.clipping import InputRange
from edgesdk.graph.serial import dump_graph, load_graph
from edgesdk.graph.verify import verify
from edgesdk.passes import optimize
from edgesdk.passes.four_bits import keep_four_bits
from edgesdk.planning.plan import Plan
from edgesdk.planning.planner import plan_memory
from edgesdk.planning.report import memory_map, memory_summary, memory_table
from edgesdk.postprocess.compiling import append_decoding, check_decoding, override_detection
from edgesdk.postprocess.frames import frame_support
from edgesdk.postprocess.joins import rejoin_in_float
from edgesdk.postprocess.settings import settle, with_model_facts
from edgesdk.targets.chips import find_target
from edgesdk.targets.cpus import Cpu, host_cpu

log = logging.getLogger(__name__)

STAGES = ("import", "optimize and partition", "calibrate and quantize", "plan memory", "generate code")
MAX_BUNDLED_SAMPLES = 16
_TOOLS = {"Halide": "halide", "LiteRT": "ai-edge-litert", "zig": "ziglang", "NumPy": "numpy"}


@dataclass(frozen=True)
class Imported:
    """A model after the first stage. Its settings are completed from its metadata, and hold no paths."""

    source: SourceModel
    graph: Graph
    claims: list[ClaimSummary]
    preprocess: Preprocess
    postprocess: Postprocess | None
    # Whether the config changed how the model's detection operator picks boxes.
    own_detection: bool


@dataclass(frozen=True)
class _ShortModel:
    config: Config
    imported: Imported
    graph: Graph
    bands: Bands


def compile(config: ConfigLike = None, output: PathLike | None = None) -> Bundle:
    """Compiles a config, which is a file or a dict, and writes its bundle to `output` or the config's own."""
    config = load_config(config)
    target = find_target(config.target)
    path = config.bundle_path if output is None else Path(output)
    check_destination(path, source_files(config))
    tools = ", ".join(f"{title} {importlib.metadata.version(package)}" for title, package in _TOOLS.items())
    log.info("edgesdk %s (%s)\nmodel %s\ntarget %s", __version__, tools, config.model_path.name, target)

    with _stage(1):
        imported = packed(import_stage(config))
        _note(summary_text.placement_text(graph_summary(imported.graph)))
    with _stage(2):
        graph = optimized = optimize_stage(imported, config)
        _note(summary_text.before_and_after_text(graph_summary(graph)))
        _note(summary_text.nodes_text(graph_summary(graph)["nodes"]), logging.DEBUG)
    # Taken now, so that a file which is edited during the slow stages makes the bundle stale.
    sources = fingerprints(config, graph)
    sources["model"] |= weight_digests(config, imported.source.weight_files)
    with _stage(3):
        data = calibration_samples(config, graph, imported)
        used = data and data.spread(config.calibration.frames or len(data))
        digests = data_digests(config.calibration.data, used.paths) if used else {}
        short = _short_model(config, imported, graph) if data else None
        graph, quantization = _calibrated(config, imported, graph, data, short, target.cpu)
        ranges: list[InputRange | None] = []
        if used and quantization["mode"] == "calibrated":
            ranges = measure_input_ranges(graph.inputs, used)
            sources["calibration"] |= digests
        if config.samples:
            given = _given_samples(config, graph, imported.preprocess)
            sources["samples"] |= data_digests(config.samples, given.paths)
            samples = [sample.inputs for sample in given]
        else:
            samples = synthetic_samples(graph, _pixel_range(imported.preprocess), ranges)
        undecoded = graph
        verify(graph := append_decoding(undecoded, imported.postprocess))
        # What is built is what was stored, so a rebuild from the bundle finds the same kernels.
        stored = dump_graph(graph)
        graph = load_graph(*stored)
        portable = Portable(stored, _settings(config, imported), samples)
    with _stage(4):
        check_weight_limit(graph, plan := _plan(graph, config, target.cpu), target.cpu)
        _note(f"an arena of {size(plan.activation_bytes)} for {counted(len(plan.steps), 'step')}")
    with _stage(5):
        frames = frame_support(graph, imported.preprocess, imported.postprocess)
        program = build_program(graph, plan, target.cpu, frames=frames, linkable=True)
        emulated = build_program(graph, plan, host_cpu(), frames=frames)
        check_samples_run(graph, emulated, portable.samples, synthetic=not config.samples)
        check_decoding(undecoded, imported.postprocess, lambda: open_graph(undecoded).run(*samples[0]))
        if quantization["mode"] == "calibrated" and short:
            bands = [short.bands.cut(sample, number) for number, sample in enumerate(portable.samples)]
            check = _check_in_float(short.config, short.imported, short.graph, bands)
        elif quantization["mode"] == "calibrated":
            check = _check_in_float(config, imported, optimized, portable.samples)
        else:
            check = _check(config, imported, optimized, graph, emulated, portable.samples)
        manifest = read_manifest(program)
        summary: Summary = {
            "name": config.bundle_name,
            "edgesdk": __version__,
            "target": {"name": target.name, "cpu": target.cpu.name, "description": str(target)},
            **graph_summary(graph),
            "identity": portable.identity(),
            "claims": imported.claims,
            "quantization": quantization,
            "input_ranges": [asdict(known) if known else None for known in ranges],
            "memory": memory_summary(
                plan, manifest["scratch_bytes"], manifest["weight_bytes"], manifest["threads_bytes"]
            ),
            "needs_python": manifest["needs_python"],
            "frames": frames.described(),
            "check": check,
        }
        _note("\n".join([*memory_table(summary["memory"]), summary_text.needs_text(summary)]))
        details = Details(source_links=_source_links(imported.source), memory_map=memory_map(plan))
        documents: dict[str, Mapping[str, object]] = {"summary": summary, "details": details, "fingerprints": sources}
        bundle = write_bundle(path, config.bundle_name, portable, target.cpu, program, runtime_version(), documents)
        host_program(bundle, prebuilt=emulated)
    return bundle


def import_stage(config: Config, source: SourceModel | None = None) -> Imported:
    """Stage 1: the model's graph, with custom layers in place of the nodes that they claim."""
    if not config.model_path.exists():
        raise config.complaint(("model",), f"there is no file {config.model_path}")
    source = source or read_model(config.model_path)
    graph, claims = import_with_layers(source, config)
    check_gpus(graph)
    metadata = source.description
    graph, postprocess = rejoin_in_float(graph, with_model_facts(config.postprocess, graph, source, metadata))
    operators = [node.op for node in graph.nodes]
    graph = override_detection(graph, postprocess)
    own_detection = any(node.op is not op and node.op != op for node, op in zip(graph.nodes, operators, strict=True))
    preprocess = with_metadata(config.preprocess, graph.inputs, metadata)
    return Imported(source, graph, claims, preprocess, settle(postprocess, graph, metadata.labels), own_detection)


def packed(imported: Imported) -> Imported:
    """With the weights that the source has in four bits kept so, as only a bundle can."""
    return replace(imported, graph=keep_four_bits(imported.graph))


def optimize_stage(imported: Imported, config: Config) -> Graph:
    """Stage 2: the graph that calibration starts from, and that "float" means in error figures."""
    fixed_point = config.quantization.bits != 32
    return fold_normalization(optimize(imported.graph), imported.preprocess, fixed_point=fixed_point)


def calibration_samples(config: Config, graph: Graph, imported: Imported) -> Samples | None:
    data = config.calibration.data
    return _open(data, config, graph, imported.preprocess) if data else None


def _short_model(config: Config, imported: Imported, graph: Graph) -> _ShortModel | None:
    """The model for a band of its pictures, if they are large and its layers do not depend on their height."""
    banded = None if _sequence(config) else bands_for(graph)
    if banded is None:
        return None
    config = config.model_copy(update={"input_shapes": {**config.input_shapes, **banded.shapes}})
    try:
        imported = packed(import_stage(config, imported.source))
    except InputError:
        return None
    short = optimize_stage(imported, config)
    return _ShortModel(config, imported, short, banded.bands) if is_short_form(short, graph) else None


def _calibrated(
    config: Config, imported: Imported, graph: Graph, data: Samples | None, short: _ShortModel | None, cpu: Cpu
) -> tuple[Graph, QuantizationSummary]:
    def whole(fixed: Graph) -> Graph:
        return at_full_height(fixed, graph) if short else fixed

    def least_bytes(fixed: Graph) -> int:
        fixed = append_decoding(whole(fixed), imported.postprocess)
        return weight_bytes(fixed, replace(_plan(fixed, config, cpu), weight_limit=0), cpu)

    limit = WeightLimit(config.memory.weights, least_bytes) if config.memory.weights else None
    calibrated, bands = (short.graph, short.bands) if short else (graph, None)
    fixed, quantization = calibrate(calibrated, data, config, cpu, limit, bands)
    if short and quantization["mode"] == "calibrated":
        _note(f"the pictures are large, so each was taken in {short.bands.count} bands of {short.bands.rows} rows")
    return whole(fixed), quantization


def _plan(graph: Graph, config: Config, cpu: Cpu) -> Plan:
    return plan_memory(graph, config.memory, lambda plan: scratch_bytes(graph, plan, cpu))


def _check_in_float(config: Config, imported: Imported, optimized: Graph, samples: Frames) -> str:
    """Checks calibration's float reference, whose kernels are built already, less the steps that change any values."""
    if imported.preprocess.fold:
        optimized = fold_normalization(optimize(imported.graph), imported.preprocess, fixed_point=False)
    graph = float_layout(optimized, config.quantization.model_copy(update={"equalize": False})).graph
    return _check(config, imported, graph, graph, build_program(graph, plan_memory(graph), host_cpu()), samples)


def _check(config: Config, imported: Imported, optimized: Graph, graph: Graph, program: Path, samples: Frames) -> str:
    """`program` runs `graph`, whose tensors have the names and values of those of `optimized`."""
    source = imported.source
    home = source.subgraphs[chosen_graph(source, config.signature)]
    pairs = counterparts(home, imported.graph, optimized)
    return check_against_source(
        source,
        home,
        graph,
        program,
        pairs,
        samples,
        imported=imported.graph,
        constants=fixed_inputs(source, config),
        own_detection=imported.own_detection,
    )


def _open(paths: tuple[Path, ...], config: Config, graph: Graph, preprocess: Preprocess) -> Samples:
    return open_samples(paths, graph.inputs, preprocess, sequence=_sequence(config), signatures=graph.signatures)


def _sequence(config: Config) -> bool | None:
    """A model with `state` is made for streams."""
    return True if config.sequence is None and config.state else config.sequence


def _given_samples(config: Config, graph: Graph, preprocess: Preprocess) -> Samples:
    given = _open(config.samples, config, graph, preprocess)
    if len(given) > MAX_BUNDLED_SAMPLES:
        log.info("  the bundle keeps the first %d of the %d samples", MAX_BUNDLED_SAMPLES, len(given))
    return given.select(range(min(len(given), MAX_BUNDLED_SAMPLES)))


def _pixel_range(preprocess: Preprocess) -> tuple[float, float]:
    if preprocess.mean is None or preprocess.std is None:
        return -1.0, 1.0
    mean, std = np.mean(preprocess.mean), np.mean(preprocess.std)
    return float(-mean / std), float((255 - mean) / std)


def _settings(config: Config, imported: Imported) -> Settings:
    dump = methodcaller("model_dump", mode="json", exclude_defaults=True)
    return {
        "preprocess": dump(imported.preprocess),
        "postprocess": dump(imported.postprocess) if imported.postprocess else None,
        "memory": dump(config.memory),
        "sequence": bool(_sequence(config)),
    }


def _source_links(source: SourceModel) -> list[tuple[str, str]]:
    """Each pair of source operators of which the first feeds the second."""
    nodes = [node for subgraph in source.subgraphs for node in subgraph.nodes]
    producers = {tensor: node.name for node in nodes for tensor in node.outputs}
    links = ((producers[t], node.name) for node in nodes for t in node.present_inputs if t in producers)
    return list(dict.fromkeys(links))


@contextmanager
def _stage(number: int) -> Iterator[None]:
    log.info("[%d/%d] %s", number, len(STAGES), STAGES[number - 1])
    start = time.perf_counter()
    yield
    _note(f"done in {time.perf_counter() - start:.2f} s")


def _note(text: str, level: int = logging.INFO) -> None:
    log.log(level, "%s", textwrap.indent(text, "  "))
