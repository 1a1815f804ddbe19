"""Measures what each tensor's and each layer's rounding does to the outputs, by adding it alone to the float graph."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edgesdk.calibration.datasets import Sample, Samples
from edgesdk.calibration.fidelity import Error, compare_layers, summed
from edgesdk.calibration.parts import output_parts
from edgesdk.calibration.precision import FLOAT, Precision, Unit
from edgesdk.calibration.quantizer import Quantizer, rebuilt
from edgesdk.calibration.running import Network
from edgesdk.emulator.cost import products
from edgesdk.emulator.throughput import in_order
from edgesdk.graph import Node, Tensor
from edgesdk.graph.tensor import Array
from edgesdk.progress import counter

# For each unit, by its bits: the noise at the outputs over their signal.
Sensitivity = dict[Unit, dict[int, float]]
# Changes a tensor's values in place, in the frame with this number.
Disturbance = Callable[[Array, int], None]

# Beyond this, neighbours are measured together, so that time grows with the graph and not with its square.
_MOST_PROBES = 400
_FEWEST_PROBES = 32
_FEWEST_FRAMES, _MOST_FRAMES = 2, 32
# What a run costs besides its multiply-adds, in multiply-adds.
_RUN_OVERHEAD = 2e7
# The error in 16 bits, with their headroom, over that in 8. It is measured where 8 bits wreck the outputs.
_WIDE_SHARE = 1e-3
_WRECKED = 0.1


def measure_sensitivity(
    reference: Network, quantizer: Quantizer, precision: Precision, samples: Samples, work: float
) -> Sensitivity:
    """For the 8-bit units that are not settled. `work` is about how many multiply-adds to spend."""
    free = {unit for unit, bits in precision.bits.items() if bits == 8 and unit not in precision.settled}
    roots = [root for root in quantizer.layout.roots if root in free]
    weights = {node: fixed.as_float() for node, fixed in quantizer.weights(precision).items() if node in free}
    if not roots and not weights:
        return {}
    runs = work / (sum(map(products, reference.graph.nodes)) + _RUN_OVERHEAD)
    together = math.ceil((len(roots) + len(weights)) / np.clip(runs, _FEWEST_PROBES, _MOST_PROBES))
    groups: list[Sequence[Unit]] = [
        units[start : start + together] for units in (roots, list(weights)) for start in range(0, len(units), together)
    ]
    probed = samples.spread(int(np.clip(runs / len(groups), _FEWEST_FRAMES, _MOST_FRAMES)))
    rounded = Network(rebuilt(reference.graph, weights)) if weights else reference

    def disturbances(frames: list[Sample], bits: int) -> dict[Unit, Disturbance]:
        found: dict[Unit, Disturbance] = {
            root: functools.partial(_round, quantizer.stored(root, bits)) for root in roots
        }
        if bits == 8:
            names = {node.output.name for node in weights}
            errors = [compare_layers(reference, rounded, frame, names, _difference) for frame in frames]
            found |= {node: functools.partial(_add, [each[node.output.name] for each in errors]) for node in weights}
        return found

    narrow = _probe(reference, probed, groups, functools.partial(disturbances, bits=8))
    wrecking = [
        group for group in groups if isinstance(group[0], Tensor) and narrow[group[0]].sum() * len(group) > _WRECKED
    ]
    wide = _probe(reference, probed, wrecking, functools.partial(disturbances, bits=16))
    # Every part counts, but on a scale where all of them together weigh as much as the worst.
    by_part = np.sum(list(narrow.values()), axis=0)
    weight = float(by_part.max() / by_part.sum()) if by_part.size else 0
    return {
        unit: {8: weight * errors.sum(), 16: weight * wide.get(unit, errors * _WIDE_SHARE).sum(), FLOAT: 0}
        for unit, errors in narrow.items()
    }


def _round(stored: Tensor, array: Array, _: int) -> None:
    assert stored.quantization is not None
    array[...] = stored.real(stored.quantization.quantize(array, stored.dtype))


def _difference(exact: Array, actual: Array) -> Array:
    return np.subtract(actual, exact, out=np.zeros(exact.shape, np.float32), where=actual != exact, dtype=np.float32)


def _add(errors: list[Array], array: Array, frame: int) -> None:
    if array.dtype.kind == "f":
        array += errors[frame]


def _probe(
    reference: Network,
    samples: Samples,
    groups: Sequence[Sequence[Unit]],
    disturbances: Callable[[list[Sample]], Mapping[Unit, Disturbance]],
) -> dict[Unit, Array]:
    """For each unit, the noise over the signal of each part of the outputs."""
    parts = {part.tensor for part in output_parts(reference.graph, logits=True)}
    totals: list[dict[str, Error]] = [{} for _ in groups]
    streams = samples.streams() if groups else []
    with counter("Measuring sensitivity", len(streams) * len(groups), "run") as advance:
        for stream in streams:
            frames = list(itertools.islice(samples.select(stream), _MOST_FRAMES))
            clean = [reference.trace(frame, parts) for frame in frames]
            changes = disturbances(frames)
            probes = ({_tensor(unit).name: changes[unit] for unit in group} for group in groups)
            for number, errors in enumerate(in_order(functools.partial(_disturbed, reference, frames, clean), probes)):
                totals[number] = summed([totals[number], errors])
                advance(1)
    return {
        unit: np.array([min(error.ratio, 1) for error in errors.values()]) / len(group)
        for group, errors in zip(groups, totals, strict=True)
        for unit in group
    }


def _disturbed(
    reference: Network, frames: list[Sample], clean: list[dict[str, Array]], changes: Mapping[str, Disturbance]
) -> dict[str, Error]:
    errors = []

    def visit(number: int, tensor: Tensor, array: Array) -> None:
        if tensor.name in changes:
            changes[tensor.name](array, number)
        if tensor.name in clean[number]:
            errors.append({tensor.name: Error.between(tensor.real(clean[number][tensor.name]), tensor.real(array))})

    for number, frame in enumerate(frames):
        reference.observe(frame, functools.partial(visit, number), {*changes, *clean[number]})
    return summed(errors)


def _tensor(unit: Unit) -> Tensor:
    return unit.output if isinstance(unit, Node) else unit
