"""TFLite to graph."""

from edgesdk.importer.claims import Claim
from edgesdk.importer.importing import UnknownOperatorError, import_model, resolve
from edgesdk.importer.source import read_model

__all__ = ["Claim", "UnknownOperatorError", "import_model", "read_model", "resolve"]
