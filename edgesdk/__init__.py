"""Compile a TFLite model for an Arm Linux board, emulate it, deploy it and compare the two.

Each command is a function here. Names are imported on first use, so that loading a bundle never pays for the compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

from edgesdk.errors import BoardError, CheckError, EdgeError, InputError

__version__ = "0.1.0"

_MODULES = {
    "Bundle": "bundle",
    "compile": "pipeline",
    "config_schema": "config.loading",
    "demo": "example.demo",
    "emulate": "emulation",
    "evaluate": "calibration.evaluation",
    "export": "exporting",
    "init": "starter",
    "inspect": "inspection",
    "list_layers": "layers.registry",
    "load": "project",
    "new_layer": "layers.scaffold",
    "profile": "profiling",
    "report": "reporting.page",
    "test_layer": "layers.trial",
}

if TYPE_CHECKING:
    from edgesdk.bundle import Bundle
    from edgesdk.calibration.evaluation import evaluate
    from edgesdk.config.loading import config_schema
    from edgesdk.emulation import emulate
    from edgesdk.example.demo import demo
    from edgesdk.exporting import export
    from edgesdk.inspection import inspect
    from edgesdk.layers.registry import list_layers
    from edgesdk.layers.scaffold import new_layer
    from edgesdk.layers.trial import test_layer
    from edgesdk.pipeline import compile
    from edgesdk.profiling import profile
    from edgesdk.project import load
    from edgesdk.reporting.page import report
    from edgesdk.starter import init
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'edgesdk' has no attribute {name!r}")
        return getattr(importlib.import_module(f"edgesdk.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "BoardError",
    "Bundle",
    "CheckError",
    "EdgeError",
    "InputError",
    "compile",
    "config_schema",
    "demo",
    "emulate",
    "evaluate",
    "export",
    "init",
    "inspect",
    "list_layers",
    "load",
    "new_layer",
    "profile",
    "report",
    "test_layer",
]
