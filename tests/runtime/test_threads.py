"""A model's own threads: their number, cores and priority, as the kernel reports them."""

import os
import platform
import subprocess
import threading
from pathlib import Path

import pytest

from edgesdk.codegen.toolchain import RUNTIME, run_linker, triple
from edgesdk.emulator.host import open_graph
from edgesdk.runtime.edgesdk_runtime import Model, ModelError
from support.convs import conv_node, graph_of, random_input

CORES = sorted(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def case():
    graph = graph_of([conv_node("layer", (1, 45, 40, 48), 48)])
    model, frame = open_graph(graph), random_input(graph.inputs[0])
    return model.folder, frame, model.run(frame)[0].tobytes()


def thread_ids():
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


def opened(case, **options):
    """The model, checked to run, and the threads that it started."""
    folder, frame, expected = case
    before = thread_ids()
    model = Model(folder, **options)
    assert {model.run(frame)[0].tobytes() for _ in range(8)} == {expected}
    return model, sorted(thread_ids() - before)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_caller_is_one_of_the_threads(case, threads):
    model, started = opened(case, threads=threads)
    assert len(started) == threads - 1
    model.close()


def test_each_thread_is_pinned_to_its_core_and_the_caller_is_not(case):
    cores = [core for core in CORES if core < 64][:2]
    model, started = opened(case, threads=len(cores), cores=cores)
    with model:
        assert sorted(sorted(os.sched_getaffinity(thread)) for thread in started) == [[core] for core in cores]
    assert sorted(os.sched_getaffinity(0)) == CORES


def test_a_background_model_is_niced_and_the_caller_is_not(case):
    own = os.getpriority(os.PRIO_PROCESS, threading.get_native_id())
    model, started = opened(case, threads=2, priority=-19)
    with model:
        assert [os.getpriority(os.PRIO_PROCESS, thread) for thread in started] == [19, 19]
    assert os.getpriority(os.PRIO_PROCESS, threading.get_native_id()) == own


def test_an_urgent_model_is_real_time_or_refused(case):
    try:
        model, started = opened(case, priority=3)
    except ModelError as error:  # most users may not ask for real time
        assert "priority" in str(error)
        return
    with model:
        assert [(os.sched_getscheduler(t), os.sched_getparam(t).sched_priority) for t in started] == [
            (os.SCHED_FIFO, 3)
        ]


def test_a_core_that_the_machine_lacks_is_refused(case):
    lacking = min(set(range(65)) - set(range(os.cpu_count())), default=64)
    with pytest.raises((ModelError, ValueError), match="cores"):
        Model(case[0], cores=[lacking])


def test_parts_cover_each_job_once_in_turn_and_follow_the_threads_speeds(tmp_path):
    run_linker(tmp_path / "sharing", triple(platform.machine()), "-I", RUNTIME, Path(__file__).with_name("sharing.c"))
    done = subprocess.run([tmp_path / "sharing"], capture_output=True, text=True, check=False, timeout=120)
    assert done.returncode == 0, done.stdout
