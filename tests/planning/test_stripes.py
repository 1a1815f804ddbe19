"""Stripes change where bytes lie, and never what they are."""

import ctypes
import functools
import mmap
from dataclasses import replace

import numpy as np
import pytest

from edgesdk.base.errors import CheckError, InputError
from edgesdk.codegen.program import build_program, scratch_bytes
from edgesdk.config.memory import MemorySettings
from edgesdk.emulator.checked import CheckedModel
from edgesdk.emulator.host import open_graph
from edgesdk.planning.plan import Compute, Move
from edgesdk.planning.planner import plan_memory
from edgesdk.planning.unstriping import unstripe
from edgesdk.runtime.edgesdk_runtime import Model, ModelError
from edgesdk.targets.cpus import host_cpu
from support.convs import random_input
from support.networks import Network, arena_of, mobile_network, random_network, smallest_arena
from support.qemu import outputs_on, traces_on


def frames_for(graph, count=3):
    return [[random_input(tensor, seed) for tensor in graph.inputs] for seed in range(count)]


def assert_same_traces(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        assert [name for name in one if not np.array_equal(one[name], other[name])] == []


def traces(model, frames):
    return [model.trace(*frame) for frame in frames]


def fenced(size, at_end):
    """Memory that begins or ends where a wide fence does, so that a stray read crashes instead of passing."""
    fence, inside = 64 << 20, -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * fence), np.uint8)
    for start in (0, fence + inside):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(fence), 0)
    return memory[fence + (inside - size) * at_end :][:size]


@pytest.mark.parametrize("seed", [11, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 4, 5, 9))])
def test_the_smallest_plan_gives_every_layer_the_same_bytes(seed):
    graph = random_network(seed)
    plan, frames = plan_memory(graph, arena_of(smallest_arena(graph))), frames_for(graph)
    assert plan.chains
    expected = traces(open_graph(graph), frames)
    checked = open_graph(graph, plan=plan, checked=True)
    assert_same_traces(traces(checked, frames), expected)
    for at_end in (False, True):
        model = Model(checked.folder, spaces={"main": fenced(plan.spaces[0].size, at_end)})
        assert_same_traces(traces(model, frames), expected)


@pytest.mark.slow
def test_threads_run_chains_whole_to_the_same_bytes():
    def arena_and_outputs(threads):
        arena = fenced(plan.spaces[0].size, at_end=False)
        model = Model(folder, threads=threads, spaces={"main": arena})
        outputs = [model.run(*frame) for frame in frames]
        return arena.tobytes(), outputs

    graph = mobile_network(96)
    plan, frames = plan_memory(graph, MemorySettings()), frames_for(graph, 8)
    folder = open_graph(graph, plan=plan, checked=True).folder
    (striped, expected), (whole, found) = map(arena_and_outputs, (1, 3))
    np.testing.assert_equal(found, expected)
    assert (whole != striped) == host_cpu().pipeline.has_private_l2  # stripes leave their windows behind


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 4, 11])
def test_any_chain_runs_whole_to_the_same_bytes(seed):
    graph = random_network(seed)
    plan, frames = plan_memory(graph, arena_of(smallest_arena(graph))), frames_for(graph, 8)
    plan, alone = replace(plan, unstriped=unstripe(plan)), open_graph(graph)
    assert plan.unstriped
    expected = [alone.run(*frame) for frame in frames]
    shared = Model(open_graph(graph, plan=plan, checked=True).folder, threads=3)
    np.testing.assert_equal([shared.run(*frame) for frame in frames], expected)
    if seed == 11:
        np.testing.assert_equal(outputs_on(graph, "cortex-a76", frames, plan=plan, threads=3), expected)


def test_layers_that_outgrow_the_cache_are_striped_though_that_saves_no_memory():
    def plan(size):
        net = Network()
        x = net.bottleneck(net.input(1, size, size, 16), 16, stride=2)
        return plan_memory(net.graph(net.resize(x, 4 * size, 4 * size)), MemorySettings())

    small, large = plan(48), plan(160)
    assert not small.chains
    windows = [region.size for region in large.regions if region.window]
    assert large.chains and 0 < sum(windows) < 512 << 10


def test_only_unbounded_plans_have_steps_without_stripes():
    graph = mobile_network(96)
    plan = plan_memory(graph, MemorySettings())
    assert len(plan.unstriped.steps) < len(plan.steps)
    assert 0 < plan.unstriped.size <= plan.whole_tensor_peak
    for bounded in (MemorySettings(limit=plan.activation_bytes), arena_of(plan.activation_bytes)):
        smaller = plan_memory(graph, bounded, lambda _: 0)
        assert smaller.chains
        assert smaller.unstriped is None


@pytest.mark.slow
def test_a_limit_counts_scratch_and_its_refusal_names_a_limit_that_works():
    graph = mobile_network(48)
    scratch = functools.partial(scratch_bytes, graph, cpu=host_cpu())
    with pytest.raises(InputError, match=r"memory.limit is 4096 bytes.*Layers at the peak: conv") as refusal:
        plan_memory(graph, MemorySettings(limit="4KiB"), scratch)
    needed = int(str(refusal.value).split("needs ")[1].split()[0])
    frames = frames_for(graph, 8)
    expected = traces(open_graph(graph), frames)
    for limit in (needed, needed * 3 // 2):
        plan = plan_memory(graph, MemorySettings(limit=limit), scratch)
        assert plan.activation_bytes < plan.activation_bytes + scratch(plan) <= limit
        assert_same_traces(traces(open_graph(graph, plan=plan, threads=2), frames), expected)


@pytest.mark.slow
def test_stripes_in_two_spaces_give_the_same_bytes_on_arm():
    graph = mobile_network(48)
    plan = plan_memory(graph, MemorySettings(spaces=[{"name": "sram", "size": 6000}, {"name": "ddr", "size": 12000}]))
    assert plan.chains
    assert all(space.size for space in plan.spaces)
    frames = frames_for(graph)
    assert_same_traces(traces_on(graph, "cortex-a53", frames, plan=plan), traces(open_graph(graph), frames))


@pytest.fixture(scope="module")
def pooled():
    """Two pools in stripes, with the rows that they share moved between them."""
    net = Network()
    graph = net.graph(net.pool(net.pool(net.input(1, 32, 8, 8), stride=1)))
    plan = plan_memory(graph, arena_of(smallest_arena(graph) + 256))
    assert any(isinstance(step, Move) for step in plan.steps)
    return graph, plan, build_program(graph, plan, host_cpu())


def test_a_striped_layer_can_be_replaced_in_a_trace_but_not_observed(pooled):
    graph, _, folder = pooled
    model, (frame,) = Model(folder), frames_for(graph, 1)
    first, second = (node.output for node in graph.nodes)
    trace = model.trace(*frame, substitutes={first.name: np.full(first.shape, 7, np.int8)})
    assert np.array_equal(trace[first.name], model.trace(*frame)[first.name])
    assert (trace[second.name] == 7).all()
    with pytest.raises(ModelError, match="stripes"):
        model.observe(frame, lambda name, array: None)


def test_checked_mode_poisons_what_the_plan_calls_dead(pooled):
    graph, plan, folder = pooled
    (frame,) = frames_for(graph, 1)
    (expected,) = Model(folder).run(*frame)
    assert np.array_equal(CheckedModel(folder, plan).run(*frame)[0], expected)
    # To a plan that says that the last layer has no input, that layer reads dead memory.
    last = graph.nodes[-1]
    blind = replace(last, inputs=[])
    steps = [
        replace(step, node=blind) if isinstance(step, Compute) and step.node is last else step for step in plan.steps
    ]
    assert not np.array_equal(CheckedModel(folder, replace(plan, steps=tuple(steps))).run(*frame)[0], expected)


def test_checked_mode_names_a_layer_that_writes_outside_its_rows(pooled):
    graph, plan, folder = pooled
    first = plan.steps[0]
    shorter = replace(plan, steps=(replace(first, rows=(0, first.rows[1] - 1)), *plan.steps[1:]))
    with pytest.raises(CheckError, match="layer 'pool0' wrote outside its output"):
        CheckedModel(folder, shorter).run(*frames_for(graph, 1)[0])
