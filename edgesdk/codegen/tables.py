"""Writes a lowered program as the C tables that program.h describes."""

import zlib
from collections.abc import Iterable
from typing import Any

from edgesdk.base.errors import InputError
from edgesdk.base.text import size
from edgesdk.codegen.objects import Kernel
from edgesdk.codegen.steps import Lowered
from edgesdk.codegen.templates import C_TEMPLATES
from edgesdk.graph import Graph
from edgesdk.graph.clipping import input_limits
from edgesdk.kernels.launch import PythonLaunch
from edgesdk.planning.plan import Plan
from edgesdk.targets.cpus import Cpu


def program_source(graph: Graph, plan: Plan, cpu: Cpu, lowered: Lowered, scratch_bytes: int) -> str:
    calls = [call for calls in lowered.calls.values() for call in calls if not isinstance(call.code, PythonLaunch)]
    code = {call.code.symbol: call.code for call in calls if not isinstance(call.code, PythonLaunch)}
    initial_states = [lowered.weights.place(state.initial) for state in graph.states]
    _check_size(cpu, sum(space.size for space in plan.spaces) + len(lowered.weights.content) + scratch_bytes)
    return C_TEMPLATES.get_template("codegen/program.c.j2").render(
        graph=graph,
        plan=plan,
        cpu=cpu,
        steps=lowered.steps,
        route=lowered.route,
        halide_symbols=[symbol for symbol, kernel in code.items() if isinstance(kernel, Kernel)],
        foreign_symbols=[symbol for symbol, kernel in code.items() if not isinstance(kernel, Kernel)],
        calls=_numbered(calls),
        layouts=_numbered(argument.layout for call in calls for argument in call.arguments),
        tensors=_numbered(lowered.tensors),
        layers=_numbered(lowered.calls),
        edges={*graph.inputs, *graph.outputs},
        initial_states=initial_states,
        input_limits=input_limits(graph),
        weight_bytes=len(lowered.weights.content),
        weight_crc=zlib.crc32(lowered.weights.content),
        scratch_bytes=scratch_bytes,
    )


def _check_size(cpu: Cpu, total_bytes: int) -> None:
    most, bits = cpu.architecture.most_bytes, cpu.architecture.pointer_bits
    if total_bytes > most:
        raise InputError(
            f"the model's weights, activations and scratch take {size(total_bytes)}, and a {bits}-bit program "
            f"for {cpu.name} can have {size(most)}. Use smaller inputs, or a 64-bit target"
        )


def _numbered(items: Iterable[Any]) -> dict[Any, int]:
    return {item: number for number, item in enumerate(dict.fromkeys(items))}
