"""Measures how a board's tensors differ from the emulator's, and whose fault each difference is."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgesdk.deploy.tolerance import Tolerance, as_numbers
from edgesdk.graph import Tensor
from edgesdk.graph.tensor import Array

# From best to worst.
STATUSES = ("identical", "inherited", "within tolerance", "differs")


@dataclass
class Difference:
    """One tensor's differences from the emulator, over the samples in which it had any."""

    tensor: Tensor
    tolerance: Tolerance | None
    status: str = "identical"
    samples: int = 0
    first_sample: str | None = None
    count: int = 0
    max_error: float = 0
    max_steps: float = 0
    _signal: float = field(default=0, repr=False)
    _noise: float = field(default=0, repr=False)

    def add(self, sample: str, board: Array, emulator: Array, from_boards_inputs: Array) -> bool:
        """Takes one sample's values, and says whether they pass.

        `from_boards_inputs` is what the emulator's layer makes of the inputs that the board's layer had.
        """
        status = self._judge(board, from_boards_inputs)
        if status == "inherited" and _same(board, emulator):
            return True
        if STATUSES.index(status) > STATUSES.index(self.status):
            self.status, self.first_sample = status, sample
        real = as_numbers(self.tensor.real(emulator))
        errors = _errors(self.tensor.real(board), real)
        self.samples += 1
        self.count += int(np.count_nonzero(_bits(board) != _bits(emulator)))
        self.max_error = max(self.max_error, float(errors.max(initial=0)))
        self.max_steps = max(self.max_steps, float(_errors(board, emulator).max(initial=0)))
        self._signal += float(np.square(np.abs(real)).sum(where=np.isfinite(real)))
        self._noise += float(np.square(errors).sum())
        return status != "differs"

    def describe(self) -> dict[str, Any]:
        """Errors are in real numbers, and `max_steps` in stored ones. None stands for no finite figure."""
        measurable = self._signal > 0 and 0 < self._noise < math.inf
        return {
            "tensor": self.tensor.name,
            "status": self.status,
            "samples": self.samples,
            "first_sample": self.first_sample,
            "count": self.count,
            "max_error": self.max_error if math.isfinite(self.max_error) else None,
            "max_steps": int(self.max_steps) if self.tensor.quantization else None,
            "sqnr_db": 10 * math.log10(self._signal / self._noise) if measurable else None,
        }

    def _judge(self, board: Array, local: Array) -> str:
        if _same(board, local):
            return "inherited"
        if self.tolerance and _errors(board, local).max(initial=0) <= self.tolerance.allowed(self.tensor, local):
            return "within tolerance"
        return "differs"


def _same(first: Array, second: Array) -> bool:
    return first.tobytes() == second.tobytes()


def _bits(array: Array) -> Array:
    return array.reshape(-1).view(f"u{array.itemsize}")


def _errors(first: Array, second: Array) -> Array:
    """Two NaNs or two equal infinities agree. A NaN and a number are infinitely far apart."""
    first, second = as_numbers(first), as_numbers(second)
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf)
    return np.where((first == second) | (np.isnan(first) & np.isnan(second)), 0, errors)
