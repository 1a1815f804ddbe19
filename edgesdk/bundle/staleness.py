"""Tells whether a bundle still matches its config, by digests that hold nothing of the PC or of the user's data."""

import hashlib
import json
from pathlib import Path
from typing import Any

from edgesdk.bundle.bundle import Bundle
from edgesdk.codegen.cache import digest
from edgesdk.config.settings import Config
from edgesdk.graph import Graph
from edgesdk.layers.sources import local_paths

_NOT_COMPILED = {"output": True, "boards": True, "project": True, "calibration": {"save_ranges"}}


def fingerprints(config: Config, graph: Graph | None = None) -> dict[str, str]:
    """A digest for each top-level key of the config that `compile` reads, and for the files that it names.

    Only values that differ from the defaults count, so that a version with more keys leaves bundles fresh. A key whose
    files are missing has "": a bundle needs none of them. The files that layers use are known only from a `graph`.
    """
    data = {*config.calibration.data, *config.samples}

    def stand_in(value: Any) -> str:
        if not isinstance(value, Path):
            return str(value)
        if value in data:
            # Reading a whole dataset before each command would take too long.
            folder = config.document.folder
            return str(value.relative_to(folder) if value.is_relative_to(folder) else value)
        return _file_digest(value)

    def contents(key: str, value: Any) -> str:
        layer_files = local_paths(config.custom_layers, graph) if key == "custom_layers" and graph else []
        return digest(json.dumps(value, default=stand_in, sort_keys=True), *sorted(map(_file_digest, layer_files)))

    settings = config.model_dump(exclude=_NOT_COMPILED, exclude_defaults=True)  # type: ignore[arg-type]
    settings = {key: value for key, value in settings.items() if value != {}} | {"name": config.bundle_name}
    # Layers of installed packages are in the graph without being in the config.
    settings.setdefault("custom_layers", ())
    found = {}
    for key, value in settings.items():
        try:
            found[key] = contents(key, value)
        except FileNotFoundError:
            found[key] = ""
    return found


def changes(bundle: Bundle, config: Config) -> list[str]:
    """The keys whose values or files have changed since `bundle` was compiled."""
    has_layers = any(node["placement"] == "custom" for node in bundle.summary["nodes"])
    then, now = bundle.fingerprints, fingerprints(config, bundle.graph() if has_layers else None)
    return [key for key in {**then, **now} if now.get(key) not in ("", then.get(key))]


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
