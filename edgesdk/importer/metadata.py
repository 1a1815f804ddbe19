"""Reads the normalization and the class names that a TFLite file may carry as metadata."""

import logging
import mmap
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from edgesdk.textfiles import MAX_BYTES

log = logging.getLogger(__name__)


# Field numbers in TFLite's schema and in its metadata schema, for which LiteRT ships no reader.
_MODEL_BUFFERS, _MODEL_METADATA, _ENTRY_NAME, _ENTRY_BUFFER, _BUFFER_DATA = 4, 6, 0, 1, 0
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS, _FILES = 3, 2, 3, 4, 6
_UNIT_KIND, _UNIT_OPTIONS, _MEAN, _STD, _FILE_NAME, _FILE_KIND = 0, 1, 0, 1, 0, 2
_NORMALIZATION_UNIT, _LABEL_FILES = 1, (2, 3)

_DAMAGE = (
    struct.error,
    TypeError,
    ValueError,
    LookupError,
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Metadata:
    """`mean` and `std` belong to the first input, and `labels` to the first output that has any."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    labels: tuple[str, ...] | None = None


def read_metadata(path: Path) -> Metadata:
    """What a model says of itself. Damaged metadata counts as none, since the model runs without it."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            described = _metadata_bytes(_root(content))
        subgraphs = _tables(_root(described), _SUBGRAPHS) if described else []
        if not subgraphs:
            return Metadata()
        mean, std = _normalization(subgraphs[0])
        return Metadata(mean, std, _labels(subgraphs[0], path))
    except _DAMAGE as error:
        log.warning("The metadata in %s is damaged and was not used: %s", path.name, error)
        return Metadata()


def _metadata_bytes(model: Table) -> bytes:
    for entry in _tables(model, _MODEL_METADATA):
        if _bytes(entry, _ENTRY_NAME) == b"TFLITE_METADATA":
            number = entry.GetSlot(_slot(_ENTRY_BUFFER), 0, number_types.Uint32Flags)
            return _bytes(_tables(model, _MODEL_BUFFERS)[number], _BUFFER_DATA)
    return b""


def _normalization(subgraph: Table) -> tuple[tuple[float, ...] | None, tuple[float, ...] | None]:
    for tensor in _tables(subgraph, _INPUTS)[:1]:
        for unit in _tables(tensor, _PROCESS_UNITS):
            if _kind(unit, _UNIT_KIND) == _NORMALIZATION_UNIT:
                options = Table(unit.Bytes, unit.Indirect(unit.Pos + unit.Offset(_slot(_UNIT_OPTIONS))))
                mean, std = (np.frombuffer(_bytes(options, field, 4), "<f4") for field in (_MEAN, _STD))
                if not (mean.size and std.size and np.isfinite([*mean, *std]).all() and (std > 0).all()):
                    raise ValueError(f"it gives mean {mean} and deviation {std}")
                # Through str, 123.675 stays that instead of becoming 123.67500305175781.
                return tuple(float(str(value)) for value in mean), tuple(float(str(value)) for value in std)
    return None, None


def _labels(subgraph: Table, path: Path) -> tuple[str, ...] | None:
    for tensor in _tables(subgraph, _OUTPUTS):
        for file in _tables(tensor, _FILES):
            # The files are a zip archive at the end of the model, which some tools strip.
            if _kind(file, _FILE_KIND) in _LABEL_FILES and zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    member = archive.getinfo(_bytes(file, _FILE_NAME).decode())
                    if member.file_size > MAX_BYTES:
                        raise ValueError(f"its label file has {member.file_size} bytes")
                    return tuple(archive.read(member).decode("utf-8-sig").rstrip().splitlines()) or None
    return None


def _root(content: bytes | mmap.mmap) -> Table:
    return Table(content, struct.unpack_from("<I", content)[0])


def _slot(field: int) -> int:
    return 4 + 2 * field


def _kind(table: Table, field: int) -> int:
    return int(table.GetSlot(_slot(field), 0, number_types.Uint8Flags))


def _vector(table: Table, field: int, item_size: int) -> range:
    """Where each item of a vector starts."""
    offset = table.Offset(_slot(field))
    start, length = (table.Vector(offset), table.VectorLen(offset)) if offset else (0, 0)
    if start + length * item_size > len(table.Bytes):
        raise ValueError("a list runs past its end")
    return range(start, start + length * item_size, item_size)


def _bytes(table: Table, field: int, item_size: int = 1) -> bytes:
    items = _vector(table, field, item_size)
    return bytes(table.Bytes[items.start : items.stop])


def _tables(table: Table, field: int) -> list[Table]:
    return [Table(table.Bytes, table.Indirect(position)) for position in _vector(table, field, 4)]
