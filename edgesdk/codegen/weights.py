"""Lays out a program's constants in one file, each distinct one once."""

import numpy as np

from edgesdk.codegen.cache import digest
from edgesdk.emulator.plan import ALIGNMENT, Address
from edgesdk.graph.tensor import Array

WEIGHT_SPACE = -1


class Weights:
    def __init__(self) -> None:
        self.content = bytearray()
        self._offsets: dict[str, int] = {}

    def place(self, array: Array) -> Address:
        data = np.asarray(array).tobytes()
        key = digest(data)
        if key not in self._offsets:
            # Scalars are packed closely; anything longer is read with vector loads.
            self.content += bytes(-len(self.content) % (ALIGNMENT if len(data) > 8 else 8))
            self._offsets[key] = len(self.content)
            self.content += data
        return Address(WEIGHT_SPACE, self._offsets[key])
