"""Single layers in any storage, side by side in one graph, each with what LiteRT's reference makes of it in float.

A storage is a dtype's name. `int8`, `uint8` and `int16` are quantized, `int8c` has a scale for each channel, `int8p` is
a plain integer, and `same` stores an output as its first input is.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from edgesdk.codegen.cpus import host_cpu
from edgesdk.codegen.program import build_program
from edgesdk.emulator.plan import Address, Compute, Move, Plan, Space
from edgesdk.graph import Graph, Node, Quantization, Tensor
from edgesdk.graph.stripes import input_rows, row_bytes, stripeable
from edgesdk.runtime.edgesdk_runtime import Model
from support.litert import assert_agree
from support.tflite import Net, covering


@dataclass
class Case:
    node: Node
    expected: np.ndarray
    steps: int


class Cases:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.cases, self.fed = [], {}

    def input(self, shape, storage, low=-4.0, high=4.0, constant=False):
        real = np.asarray(self.random.uniform(low, high, shape), np.float32)
        if storage.endswith("c"):
            real *= self.random.uniform(0.2, 1, shape[-1]).astype(np.float32)
        tensor = _fitted(f"input{len(self.fed)}", real, storage)
        self.fed[tensor] = _stored(tensor, real > 0 if storage == "bool" else real)
        if constant:
            tensor.data = self.fed[tensor]
        return tensor

    def add(self, op, inputs, storage, oracle, exact=False):
        """`oracle(net, *inputs)` builds the same layer in a float `Net`."""
        net, twins = Net(), []
        for tensor in inputs:
            values = tensor.real(self.fed[tensor])
            twins.append(net.tensor(tensor.name, values, plain=True))
        real = net.values[oracle(net, *twins)]
        name = f"{len(self.cases)}: {op} of {[_describe(tensor) for tensor in inputs]} to {storage}"
        output = Tensor(name, real.shape, inputs[0].dtype, inputs[0].quantization)
        if storage != "same":
            output = _fitted(name, real, storage)
        self.cases.append(Case(Node(name, op, list(inputs), [output]), _stored(output, real), 0 if exact else 1))

    def subset(self, keep):
        """The cases for which `keep(number, node)` holds."""
        chosen = Cases()
        chosen.fed, chosen.cases = self.fed, [case for n, case in enumerate(self.cases) if keep(n, case.node)]
        return chosen

    @property
    def graph(self):
        nodes = [case.node for case in self.cases]
        inputs = dict.fromkeys(tensor for node in nodes for tensor in node.inputs if not tensor.is_constant)
        return Graph(list(inputs), [node.output for node in nodes], nodes)

    @property
    def samples(self):
        return [self.fed[tensor] for tensor in self.graph.inputs]

    def check(self, results):
        for case, result in zip(self.cases, results, strict=True):
            assert_agree(case.node.outputs, [result], [case.expected], case.steps, 2e-5 * case.steps)

    def run(self, cpu=None, threads=1, stripe=None, exact=True):
        """Runs with Halide's bounds checks on, and no layer as a view.

        With `stripe`, each call has only the input rows that it may read, amid noise. Even stripes run before odd ones,
        so that a row written outside its stripe spoils the result.
        """
        graph, ends = self.graph, [0]
        graph.exact = exact
        noise = Tensor("noise", (max(tensor.nbytes for tensor in graph.inputs),), np.dtype(np.uint8))
        graph.inputs.append(noise)

        def place(tensor):
            ends.append(ends[-1] + -(-tensor.nbytes // 8) * 8)
            return Address(0, ends[-2])

        where = {tensor: place(tensor) for tensor in (*graph.inputs, *graph.outputs)}
        steps = []
        for node in graph.nodes:
            addresses = {tensor: where[tensor] for tensor in (*node.inputs, node.output) if not tensor.is_constant}
            if stripe is None:
                steps.append(Compute(node, addresses))
                continue
            assert stripeable(node)
            windows = {tensor: place(tensor) for tensor in addresses if tensor is not node.output}
            height = node.output.shape[1]
            cuts = [*range(0, max(height - stripe, 0) + 1, stripe), height]
            ranges = list(itertools.pairwise(cuts))
            for rows in ranges[::2] + ranges[1::2]:
                for tensor, window in windows.items():
                    needed = input_rows(node, tensor, *rows)
                    begin, end = (row * row_bytes(tensor) for row in needed) if needed else (0, tensor.nbytes)
                    steps.append(Move(where[noise], window, tensor.nbytes))
                    steps.append(
                        Move(Address(0, where[tensor].offset + begin), Address(0, window.offset + begin), end - begin)
                    )
                steps.append(Compute(node, addresses | windows, rows))
        plan = Plan((Space("main", ends[-1]),), tuple(steps), where)
        model = Model(build_program(graph, plan, cpu or host_cpu(), checked=True), threads)
        # Threads are tried only after the first few runs.
        for _ in range(1 if threads == 1 else 5):
            results = model.run(*self.samples, np.full(noise.shape, 0x7F, np.uint8))
        return results


def _fitted(name, real, storage):
    dtype = np.dtype(storage.rstrip("cp"))
    tensor = Tensor(name, real.shape, dtype)
    if storage.rstrip("c") in ("int8", "uint8", "int16"):
        finite = np.nan_to_num(real, posinf=0, neginf=0)
        columns = finite.reshape(-1, real.shape[-1]).T if storage.endswith("c") else [finite]
        parts = [covering(column.min(), column.max(), dtype) for column in columns]
        tensor.quantization = Quantization.of([part.scale for part in parts], [part.zero_point for part in parts])
    return tensor


def _stored(tensor, real):
    return tensor.quantization.quantize(real, tensor.dtype) if tensor.quantization else real.astype(tensor.dtype)


def _describe(tensor):
    return f"{tensor.dtype}{'c' * bool(tensor.quantization and tensor.quantization.per_channel)}{list(tensor.shape)}"
