"""Runs one fallback subgraph in LiteRT. It ships with a program, and needs only Python 3.9 and LiteRT there."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

# Boards still ship LiteRT under its former name.
_MODULES = ("ai_edge_litert.interpreter", "tflite_runtime.interpreter")


def _litert() -> Any:
    for name in _MODULES:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError:
            continue
    raise ImportError("this Python has neither LiteRT nor tflite_runtime: run `pip install ai-edge-litert`")


class Subgraph:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._model = (Path(__file__).parent / settings["model"]).read_bytes()
        self._stateful = settings["stateful"]
        self._open()

    def _open(self) -> None:
        litert = _litert()
        try:
            self._load(litert, litert.OpResolverType.AUTO)
        except RuntimeError:  # XNNPACK takes on some operators that it then cannot prepare.
            self._load(litert, litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)

    def _load(self, litert: Any, kernels: Any) -> None:
        interpreter = litert.Interpreter(model_content=self._model, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        self._interpreter = interpreter
        self._inputs = [detail["index"] for detail in interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def __call__(self, inputs: list[Any], outputs: list[Any]) -> None:
        for position, index in enumerate(self._inputs):
            self._interpreter.set_tensor(index, inputs[position])
        self._interpreter.invoke()
        for position, index in enumerate(self._outputs):
            result, output = self._interpreter.get_tensor(index), outputs[position]
            if result.shape != output.shape:
                raise ValueError(f"LiteRT gave shape {list(result.shape)} where the plan has {list(output.shape)}")
            output[...] = result

    def reset(self) -> None:
        if self._stateful:  # Only a new interpreter initializes resource variables again.
            self._open()


prepare = Subgraph
