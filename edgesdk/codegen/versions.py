"""Finds the source that a kernel's machine code depends on, for its key in the cache."""

import functools
import importlib.metadata
import importlib.util
import pkgutil
import re
from pathlib import Path

from edgesdk.codegen.cache import digest

_IMPORTS = re.compile(r"^\s*from (edgesdk\.(?:kernels|layers|graph|division)[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@functools.cache
def code_version(*modules: str) -> str:
    """Changes with Halide, the modules, and those that they import to define kernels, however indirectly."""
    found = list(modules)
    for name in found:
        found += [other for other in _imports(name) if other not in found]
    return digest(_halide_version(), *map(_source, sorted(found)))


@functools.cache
def _halide_version() -> str:
    return importlib.metadata.version("halide")


@functools.cache
def _source(module: str) -> str:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin, module
    return Path(spec.origin).read_text(encoding="utf-8")


@functools.cache
def _imports(module: str) -> set[str]:
    statements = _IMPORTS.findall(_source(module))
    return {name for origin, names in statements for name in (origin, *_submodules(origin, re.findall(r"\w+", names)))}


def _submodules(package: str, names: list[str]) -> list[str]:
    spec = importlib.util.find_spec(package)
    folders = spec.submodule_search_locations if spec else None
    return [f"{package}.{found.name}" for found in pkgutil.iter_modules(folders or []) if found.name in names]
