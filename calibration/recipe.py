"""The steps of calibration, in order."""

from dataclasses import replace
from typing import Any

from edgesdk.codegen.cpus import Cpu
from edgesdk.config.quantization import QuantizationKeys
from edgesdk.graph import Graph


def calibrate(graph: Graph, samples: Any, settings: QuantizationKeys, cpu: Cpu) -> tuple[Graph, dict[str, Any]]:
    """The graph in fixed point, and a JSON-ready report. `samples` is None when the config names no data."""
    if any(tensor.quantization and not tensor.is_constant for tensor in graph.tensors()):
        return graph, {"mode": "kept"}
    if settings.quantization.bits == 32:
        return replace(graph, exact=False), {"mode": "float"}
    raise NotImplementedError
