"""Compile a TFLite model for an Arm Linux board, emulate it, deploy it and compare the two.

Each command is a function here. Names are imported on first use, so that loading a bundle never pays for the compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

from edgesdk.errors import BoardError, CheckError, EdgeError, InputError

__version__ = "0.1.0"

_MODULES = {
    "Bundle": "bundle",
    "add_board": "deploy.management",
    "board_status": "deploy.management",
    "check_board": "deploy.management",
    "compare": "deploy.api",
    "compile": "pipeline",
    "config_schema": "config.schema",
    "demo": "example.demo",
    "deploy_to": "deploy.api",
    "emulate": "emulation",
    "evaluate": "calibration.evaluation",
    "export": "exporting",
    "forget_board": "deploy.management",
    "init": "starter",
    "inspect": "inspection",
    "list_boards": "deploy.management",
    "list_layers": "layers.registry",
    "load": "project",
    "new_layer": "layers.scaffold",
    "profile": "profiling",
    "remove_board": "deploy.management",
    "remove_model": "deploy.management",
    "report": "reporting.page",
    "rollback": "deploy.management",
    "run": "deploy.api",
    "test_layer": "layers.trial",
}

if TYPE_CHECKING:
    from edgesdk.bundle import Bundle
    from edgesdk.calibration.evaluation import evaluate
    from edgesdk.config.schema import config_schema
    from edgesdk.deploy.api import compare, deploy_to, run
    from edgesdk.deploy.management import (
        add_board,
        board_status,
        check_board,
        forget_board,
        list_boards,
        remove_board,
        remove_model,
        rollback,
    )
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
    "add_board",
    "board_status",
    "check_board",
    "compare",
    "compile",
    "config_schema",
    "demo",
    "deploy_to",
    "emulate",
    "evaluate",
    "export",
    "forget_board",
    "init",
    "inspect",
    "list_boards",
    "list_layers",
    "load",
    "new_layer",
    "profile",
    "remove_board",
    "remove_model",
    "report",
    "rollback",
    "run",
    "test_layer",
]
