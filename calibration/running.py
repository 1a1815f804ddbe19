"""Runs graphs over datasets on every core. Results come in order, so the core count changes nothing."""

import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from edgesdk.calibration.datasets import Sample, Samples
from edgesdk.emulator.host import open_graph
from edgesdk.graph import Graph, Tensor
from edgesdk.graph.tensor import Array
from edgesdk.progress import track
from edgesdk.runtime.edgesdk_runtime import Model

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# Gets each tensor as soon as it is complete. What it writes into the array, later layers read.
Visitor = Callable[[Tensor, Array], None]


class Network:
    """A graph built for the PC. Each thread that runs it has its own instance, and so its own state."""

    def __init__(self, graph: Graph, program: Path | None = None) -> None:
        self.graph = graph
        self.tensors = {tensor.name: tensor for tensor in graph.tensors()}
        self._local = threading.local()
        self._folder = program or open_graph(graph).folder

    def run(self, sample: Sample) -> list[Array]:
        return self._model(sample).run(*sample.inputs)

    def observe(self, sample: Sample, visit: Visitor, only: Collection[str] | None = None) -> None:
        self._model(sample).observe(sample.inputs, lambda name, array: visit(self.tensors[name], array), only)

    def trace(self, sample: Sample, only: Collection[str] | None = None) -> dict[str, Array]:
        """The stored values of tensors, by name."""
        found: dict[str, Array] = {}
        self.observe(sample, lambda tensor, array: found.__setitem__(tensor.name, array.copy()), only)
        return found

    def _model(self, sample: Sample) -> Model:
        if not hasattr(self._local, "model"):
            self._local.model = Model(self._folder)
        model: Model = self._local.model
        if sample.reset:
            model.reset()
        return model


def in_order(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map` on every core, never more than a few items ahead of its reader."""
    cores = len(os.sched_getaffinity(0))
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(cores) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def each_sample(work: Callable[[int, Sample], _Result], samples: Samples, description: str) -> Iterator[_Result]:
    """`work(number, sample)` for every sample. The frames of a sequence share one thread, and so one state."""
    numbered = track(enumerate(samples), description, len(samples))
    if samples.sequence:
        return (work(*pair) for pair in numbered)
    return in_order(lambda pair: work(*pair), numbered)
