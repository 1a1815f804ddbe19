"""Measures what each tensor's and each layer's rounding does to the outputs, by adding it alone to the float graph."""

import functools
from collections.abc import Sequence

import numpy as np

from edgesdk.calibration.datasets import Sample, Samples
from edgesdk.calibration.fidelity import compare_layers
from edgesdk.calibration.precision import FLOAT, Precision, Unit
from edgesdk.calibration.probes import Probe, affordable, grouped, rounding, run_probes
from edgesdk.calibration.quantizer import Quantizer, rebuilt
from edgesdk.calibration.running import Network
from edgesdk.graph import Node, Tensor
from edgesdk.graph.tensor import Array

# For each unit, by its bits: the noise that it causes at the outputs, over their signal.
Sensitivity = dict[Unit, dict[int, float]]

# The error in 16 bits, with their headroom, over that in 8. It is measured only where 8 bits wreck the outputs.
_WIDE_SHARE = 1e-3
_WRECKED = 0.1


def measure_sensitivity(
    reference: Network, quantizer: Quantizer, precision: Precision, samples: Samples, work: float
) -> Sensitivity:
    """For the 8-bit units that are not settled. `work` is about how many multiply-adds to spend."""
    free = [unit for unit, bits in precision.bits.items() if bits == 8 and unit not in precision.settled]
    if not free:
        return {}
    fixed = quantizer.weights(precision)
    weights = {unit: fixed[unit].as_float() for unit in free if isinstance(unit, Node) and unit in fixed}
    roots: list[Unit] = [unit for unit in free if isinstance(unit, Tensor)]
    groups = grouped(reference, work, roots, list(weights))
    probed = affordable(reference, work, len(groups), samples)
    rounded = Network(rebuilt(reference.graph, weights))

    def rounded_roots(group: Sequence[Unit], bits: int) -> Probe:
        return rounding({unit.name: quantizer.stored(unit, bits) for unit in group if isinstance(unit, Tensor)})

    def narrow_probes(frames: list[Sample]) -> list[Probe]:
        names = {node.output.name for node in weights}
        errors = [compare_layers(reference, rounded, frame, names, _difference) for frame in frames]
        added = {node: {node.output.name: functools.partial(_add, errors, node.output.name)} for node in weights}
        return [
            {name: change for unit in group if isinstance(unit, Node) for name, change in added[unit].items()}
            or rounded_roots(group, 8)
            for group in groups
        ]

    narrow = run_probes(reference, probed, narrow_probes)
    wide = narrow * _WIDE_SHARE
    wrecking = [n for n, group in enumerate(groups) if isinstance(group[0], Tensor) and narrow[n].sum() > _WRECKED]
    if wrecking:
        wide[wrecking] = run_probes(reference, probed, lambda _: [rounded_roots(groups[n], 16) for n in wrecking])
    # Every part counts, but on a scale where all of them together weigh as much as the worst.
    weight = narrow.sum(axis=0).max() / narrow.sum() if narrow.size else 0
    return {
        unit: {8: weight * narrow[n].sum() / len(group), 16: weight * wide[n].sum() / len(group), FLOAT: 0}
        for n, group in enumerate(groups)
        for unit in group
    }


def _difference(exact: Array, actual: Array) -> Array:
    return np.subtract(actual, exact, out=np.zeros(exact.shape, np.float32), where=actual != exact, dtype=np.float32)


def _add(errors: list[dict[str, Array]], name: str, array: Array, frame: int) -> None:
    if array.dtype.kind == "f":
        array += errors[frame][name]
