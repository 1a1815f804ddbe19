"""Asks LiteRT about operators: their values, and the shapes of those that it will run.

LiteRT trusts its input, so a bad model can crash or hang it. It therefore runs in a process of its own.
"""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from edgesdk.frontends.isolation import answers_of_fork, ask
from edgesdk.graph.tensor import Array, Shape

# Without delegates, so that an operator which only XNNPACK knows counts as unknown.
_KERNELS = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"


def evaluate(model: bytes) -> list[Array]:
    """The outputs of a model without inputs."""
    return list(_ask(_evaluate, model))


def run_frames(model: bytes, frames: Sequence[Sequence[Array]], kernels: str) -> list[list[Array]]:
    """The outputs of consecutive runs, up to the first that fails. `kernels` names one of LiteRT's resolvers."""
    importlib.import_module("ai_edge_litert.interpreter")  # Once, and not in each fork.
    return answers_of_fork(_results(model, frames, kernels))


def static_shapes(model: bytes) -> list[Shape | None]:
    """Each output's shape, or None where only running the model tells."""
    return list(_ask(_static_shapes, model))


def observed_shapes(model: bytes, with_zeros: bool) -> list[list[Shape]]:
    """The outputs' shapes in each of a few runs on small whole numbers. Runs that fail are left out."""
    return list(_ask(partial(_observed_shapes, with_zeros=with_zeros), model))


def _ask(question: Any, model: bytes) -> Any:
    return ask((RuntimeError, ValueError, MemoryError), _answer, question, model)


def _answer(question: Any, model: bytes) -> Any:
    return question(_interpreter(model, _KERNELS))


def _interpreter(model: bytes, kernels: str) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType[kernels], num_threads=1)
    interpreter.allocate_tensors()
    return interpreter


def _evaluate(interpreter: Any) -> list[Array]:
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def _results(model: bytes, frames: Sequence[Sequence[Array]], kernels: str) -> Iterator[list[Array]]:
    interpreter = _interpreter(model, kernels)
    inputs = interpreter.get_input_details()
    for frame in frames:
        for detail, array in zip(inputs, frame, strict=True):
            interpreter.set_tensor(detail["index"], array)
        yield _evaluate(interpreter)


def _static_shapes(interpreter: Any) -> list[Shape | None]:
    def allocated(detail: dict[str, Any]) -> Shape | None:
        try:
            return tuple(interpreter.tensor(detail["index"])().shape)
        except ValueError:
            return None

    return [allocated(detail) for detail in interpreter.get_output_details()]


def _observed_shapes(interpreter: Any, with_zeros: bool) -> list[list[Shape]]:
    random, seen = np.random.default_rng(0), []
    for low, high in [(1, 2), (1, 5), (2, 4)] + [(0, 3), (0, 1)] * with_zeros:
        for detail in interpreter.get_input_details():
            values = random.integers(low, high, detail["shape"])
            interpreter.set_tensor(detail["index"], np.asarray(values).astype(detail["dtype"]))
        with suppress(RuntimeError):
            interpreter.invoke()
            seen.append([tuple(detail["shape"].tolist()) for detail in interpreter.get_output_details()])
    return seen
