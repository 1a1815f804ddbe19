"""Runs a compiled model from Python, on a board or in the emulator. It needs only NumPy."""

from __future__ import annotations

import ctypes
import json
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_Hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)


class _Options(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int),
        ("cores", ctypes.c_uint64),
        ("priority", ctypes.c_int),
        ("spaces", ctypes.c_void_p),
    )


class Model:
    """One instance of the program in a folder, with its own memory and state."""

    def __init__(self, folder: str | os.PathLike[str], threads: int = 1) -> None:
        self.folder = Path(folder).resolve()
        self.manifest: dict[str, Any] = json.loads((self.folder / "manifest.json").read_bytes())
        self._library = library = ctypes.CDLL(str(self.folder / "libedgesdk.so"))
        library.edgesdk_open_with.restype = library.edgesdk_space_data.restype = ctypes.c_void_p
        library.edgesdk_last_error.restype = ctypes.c_char_p
        options = _Options(threads=threads)
        self._handle = ctypes.c_void_p(
            library.edgesdk_open_with(os.fsencode(self.folder), ctypes.byref(options), None, None)
        )
        if not self._handle:
            raise self._error()
        weakref.finalize(self, library.edgesdk_close, self._handle)
        self._invoke = library.edgesdk_invoke
        self._inputs = [self._view(binding) for binding in self.manifest["inputs"]]
        self._outputs = [self._view(binding) for binding in self.manifest["outputs"]]

    def run(self, *inputs: Array) -> list[Array]:
        """Runs one frame: one array for each input, and one back for each output."""
        for view, array in zip(self._inputs, inputs, strict=True):
            if array.shape != view.shape or array.dtype != view.dtype:
                raise ValueError(f"expected {view.dtype}{list(view.shape)}, got {array.dtype}{list(array.shape)}")
            view[...] = array
        if self._invoke(self._handle):
            raise self._error()
        return [view.copy() for view in self._outputs]

    def reset(self) -> None:
        """Clears recurrent state."""
        self._library.edgesdk_reset(self._handle)

    def observe(self, observer: Callable[[int], None], *inputs: Array) -> list[Array]:
        """As `run`, calling `observer` with each step's number once that step has run."""
        hook = _Hook(lambda _, step: observer(step) or 0)
        self._library.edgesdk_observe(self._handle, hook, None)
        try:
            return self.run(*inputs)
        finally:
            self._library.edgesdk_observe(self._handle, None, None)

    def trace(self, *inputs: Array) -> dict[str, Array]:
        """Runs one frame, and returns what every layer wrote, by tensor name."""
        tensors, found = self.manifest["tensors"], dict[str, Array]()

        def collect(step: int) -> None:
            for piece in self.manifest["steps"][step]["pieces"]:
                tensor = tensors[piece["tensor"]]
                if piece["start"] == 0:
                    found[tensor["name"]] = np.empty(tensor["shape"], tensor["dtype"])
                whole = found[tensor["name"]].reshape(-1).view(np.uint8)
                whole[piece["start"] : piece["start"] + piece["size"]] = self._bytes(piece["address"], piece["size"])

        self.observe(collect, *inputs)
        return found

    def _bytes(self, address: list[int], size: int) -> Array:
        start = self._library.edgesdk_space_data(self._handle, address[0]) + address[1]
        return np.frombuffer((ctypes.c_uint8 * size).from_address(start), np.uint8)

    def _view(self, binding: dict[str, Any]) -> Array:
        tensor = self.manifest["tensors"][binding["tensor"]]
        dtype = np.dtype(tensor["dtype"])
        size = int(np.prod(tensor["shape"])) * dtype.itemsize
        return self._bytes(binding["address"], size).view(dtype).reshape(tensor["shape"])

    def _error(self) -> RuntimeError:
        return RuntimeError(self._library.edgesdk_last_error().decode(errors="replace"))
