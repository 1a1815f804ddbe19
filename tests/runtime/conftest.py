import pytest

from edgesdk.codegen.cpus import host_cpu
from edgesdk.codegen.program import build_program
from edgesdk.emulator.memory import plan_memory
from support.networks import accumulator


@pytest.fixture(scope="session")
def program():
    graph = accumulator()
    return build_program(graph, plan_memory(graph), host_cpu())
