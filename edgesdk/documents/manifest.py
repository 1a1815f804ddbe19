"""A program's manifest.json. Tensors, layers and steps are numbered as in the C tables."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from edgesdk.base.errors import InputError
from edgesdk.documents import read_document
from edgesdk.documents.summary import Frames, Operation, SpaceSummary


class ManifestTensor(TypedDict):
    name: str
    dtype: str
    shape: list[int]
    scale: list[float]
    zero_point: list[int]


class Placed(TypedDict):
    """A tensor, or `size` bytes of it from `start`, at [space, offset]. A state names the tensor `following` it."""

    tensor: int
    address: list[int]
    start: NotRequired[int]
    size: NotRequired[int]
    following: NotRequired[int | None]


class ManifestLayer(Operation):
    sources: list[str]
    inputs: list[int]
    outputs: list[int]
    weights: list[list[int]]
    schedule: NotRequired[str | None]


class ManifestStep(TypedDict):
    kind: str
    layer: int
    pieces: list[Placed]
    # For the Python runtime, which has no use for these types.
    python: NotRequired[dict[str, Any]]


class Manifest(TypedDict):
    format: int
    cpu: str
    exact: bool
    needs_python: bool
    static_runner: bool
    libraries: list[str]
    spaces: list[SpaceSummary]
    scratch_bytes: int
    # What a model takes besides, if it is opened with several threads.
    threads_bytes: NotRequired[int]
    weight_bytes: int
    tensors: list[ManifestTensor]
    inputs: list[Placed]
    outputs: list[Placed]
    states: list[Placed]
    signatures: dict[str, dict[str, dict[str, int]]]
    layers: list[ManifestLayer]
    steps: list[ManifestStep]
    frames: NotRequired[Frames | None]
    # The names of its own that model.a has for the symbols which every model defines.
    symbols: NotRequired[dict[str, str]]


def read_manifest(source: Path | str | bytes) -> Manifest:
    """From a program's folder, or from the file's contents."""
    content = (source / "manifest.json").read_bytes() if isinstance(source, Path) else source
    try:
        return read_document("manifest.json", content, Manifest)
    except ValueError as error:
        raise InputError(f"the program is not valid ({error}). Compile and deploy it again") from None
