"""Asks LiteRT about operators: the values of constant ones, and the shapes of those that it will run.

LiteRT trusts its input, so a bad model can crash or hang it. It therefore runs in a process of its own.
"""

import os
import resource
import signal
from functools import cache
from typing import Any

import numpy as np

from edgesdk.graph.tensor import Array, Shape
from edgesdk.importer.limits import MAX_TENSOR_BYTES

_SECONDS = 20


class LiteRTError(Exception):
    """LiteRT would not, or could not, run a model."""


def evaluate(model: bytes) -> list[Array]:
    """The outputs of a model without inputs."""
    return list(_ask(_evaluate, model))


def static_shapes(model: bytes) -> list[Shape | None]:
    """Each output's shape, or None where only running the model tells."""
    return list(_ask(_static_shapes, model))


def observed_shapes(model: bytes) -> list[Shape | None]:
    """Each output's shape on a few different inputs, or None where it was not always the same."""
    return list(_ask(_observed_shapes, model))


@cache
def _worker() -> Any:
    import loky

    return loky.ProcessPoolExecutor(1, timeout=30, initializer=_confine, env={"OPENBLAS_NUM_THREADS": "1"})


def _ask(question: Any, model: bytes) -> Any:
    from loky import BrokenProcessPool

    try:
        return _worker().submit(_answer, question, model).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        raise LiteRTError(f"it crashed, or did not finish in {_SECONDS} s") from None


def _confine() -> None:
    """Keeps the worker's messages off the terminal, and its appetite within bounds."""
    import faulthandler

    faulthandler.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (4 * MAX_TENSOR_BYTES, resource.RLIM_INFINITY))


def _answer(question: Any, model: bytes) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    signal.alarm(_SECONDS)
    try:
        # Without delegates, so that an operator which only XNNPACK knows counts as unknown.
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels, num_threads=1)
        interpreter.allocate_tensors()
        return question(interpreter)
    except (RuntimeError, ValueError, MemoryError) as error:
        raise LiteRTError(" ".join(str(error).split()) or "it ran out of memory") from None
    finally:
        signal.alarm(0)


def _evaluate(interpreter: Any) -> list[Array]:
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def _static_shapes(interpreter: Any) -> list[Shape | None]:
    def allocated(detail: dict[str, Any]) -> Shape | None:
        try:
            return tuple(interpreter.tensor(detail["index"])().shape)
        except ValueError:
            return None

    return [allocated(detail) for detail in interpreter.get_output_details()]


def _observed_shapes(interpreter: Any) -> list[Shape | None]:
    random = np.random.default_rng(0)
    seen, failure = [], None
    for low, high in ((1, 2), (0, 3), (1, 5), (0, 1)):
        for detail in interpreter.get_input_details():
            values = random.integers(low, high, detail["shape"])
            interpreter.set_tensor(detail["index"], np.asarray(values).astype(detail["dtype"]))
        try:
            interpreter.invoke()
            seen.append([tuple(detail["shape"].tolist()) for detail in interpreter.get_output_details()])
        except RuntimeError as error:
            failure = error
    if failure and not seen:
        raise failure
    # One run says nothing of what varies.
    return [shapes[0] if len(set(shapes)) == 1 < len(shapes) else None for shapes in zip(*seen, strict=True)]
