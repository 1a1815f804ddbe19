"""Runs a graph on the PC: the same program as a board's, built for the host."""

from edgesdk.codegen.cpus import Cpu, host_cpu
from edgesdk.codegen.program import build_program
from edgesdk.emulator.memory import plan_memory
from edgesdk.graph import Graph
from edgesdk.runtime.edgesdk_runtime import Model


def open_graph(graph: Graph, *, cpu: Cpu | None = None, checked: bool = False, threads: int = 1) -> Model:
    cpu = cpu or host_cpu()
    return Model(build_program(graph, plan_memory(graph, cpu=cpu), cpu, checked=checked), threads)
