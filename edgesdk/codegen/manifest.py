"""Describes a lowered program for the Python runtime and for tools."""

from dataclasses import asdict
from typing import cast

from edgesdk.codegen.calls import Call
from edgesdk.codegen.steps import Lowered, Step
from edgesdk.documents.manifest import Manifest, ManifestStep, ManifestTensor, Placed
from edgesdk.documents.summary import SpaceSummary
from edgesdk.graph import Graph, Tensor
from edgesdk.graph.roles import layer_kind
from edgesdk.kernels.launch import PythonLaunch
from edgesdk.planning.plan import Address, Plan
from edgesdk.targets.cpus import Cpu

FORMAT = 1


def manifest(graph: Graph, plan: Plan, cpu: Cpu, lowered: Lowered, scratch_bytes: int) -> Manifest:
    numbers = {tensor: number for number, tensor in enumerate(lowered.tensors)}
    layers = {node: number for number, node in enumerate(lowered.calls)}

    def binding(tensor: Tensor) -> Placed:
        return {"tensor": numbers[tensor], "address": _address(plan.addresses[tensor])}

    def describe(step: Step) -> ManifestStep:
        pieces: list[Placed] = [
            {"tensor": numbers[p.tensor], "start": p.start, "size": p.size, "address": _address(p.address)}
            for p in step.pieces
        ]
        described: ManifestStep = {"kind": step.kind, "layer": layers[step.node] if step.node else -1, "pieces": pieces}
        if step.node and step.call and isinstance(step.call.code, PythonLaunch):
            tensors = zip((*step.node.inputs, *step.node.outputs), step.addresses, strict=True)
            arguments = [{**_tensor(tensor), "address": _address(address)} for tensor, address in tensors]
            described["python"] = {
                "kind": step.call.code.kind,
                "settings": dict(step.call.code.settings),
                "inputs": arguments[: len(step.node.inputs)],
                "outputs": arguments[len(step.node.inputs) :],
            }
        return described

    return {
        "format": FORMAT,
        "cpu": cpu.name,
        "exact": graph.exact,
        "needs_python": any(step.kind == "python" for step in lowered.steps),
        "static_runner": not lowered.libraries() and not any(code.needs_loader for code in lowered.foreign()),
        "libraries": [library.name for library in lowered.libraries()],
        "spaces": [cast(SpaceSummary, asdict(space)) for space in plan.spaces],
        "scratch_bytes": scratch_bytes,
        "threads_bytes": lowered.route.space_bytes,
        "weight_bytes": len(lowered.weights.content),
        "tensors": [_tensor(tensor) for tensor in lowered.tensors],
        "inputs": [binding(tensor) for tensor in graph.inputs],
        "outputs": [binding(tensor) for tensor in graph.outputs],
        "states": [binding(state.current) | {"following": numbers.get(state.following)} for state in graph.states],
        "signatures": graph.signatures,
        "layers": [
            {
                "name": node.name,
                "op": layer_kind(node),
                "sources": list(node.sources),
                "inputs": [numbers[tensor] for tensor in node.inputs if tensor in numbers],
                "outputs": [numbers[tensor] for tensor in node.outputs],
                "schedule": lowered.schedules[node].name if node in lowered.schedules else None,
                "weights": _weight_ranges(calls),
            }
            for node, calls in lowered.calls.items()
        ],
        "steps": [describe(step) for step in lowered.steps],
    }


def _address(address: Address) -> list[int]:
    return [address.space, address.offset]


def _tensor(tensor: Tensor) -> ManifestTensor:
    quantization = tensor.quantization
    return {
        "name": tensor.name,
        "dtype": tensor.dtype.name,
        "shape": [int(extent) for extent in tensor.shape],
        "scale": quantization.scale.tolist() if quantization else [],
        "zero_point": quantization.zero_point.tolist() if quantization else [],
    }


def _weight_ranges(calls: list[Call]) -> list[list[int]]:
    """The [offset, size] in weights.bin of each constant that a layer reads."""
    return [
        [argument.base.offset, argument.layout.nbytes]
        for call in calls
        for argument in call.arguments
        if isinstance(argument.base, Address)
    ]
