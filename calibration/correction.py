"""Bias correction: takes the mean error that each fixed-point convolution really makes out of its bias."""

from collections import defaultdict

import numpy as np

from edgesdk.calibration.datasets import Sample, Samples
from edgesdk.calibration.fidelity import accumulated_errors, compare_layers
from edgesdk.calibration.parts import output_parts
from edgesdk.calibration.quantizer import rebuilt
from edgesdk.calibration.running import Network, over_samples
from edgesdk.calibration.weights import shifted_bias
from edgesdk.graph.tensor import Array


def correct_biases(reference: Network, network: Network, layers: set[str], samples: Samples, rounds: int) -> Network:
    """Corrects the named layers, for as many of the rounds as bring the outputs closer to float.

    A layer answers only for the error that it adds itself. If each also undid what reaches it, that would be undone
    once by every later layer.
    """
    if not rounds or not layers:
        return network
    parts = {part.tensor for part in output_parts(reference.graph, logits=True)}

    def output_error(candidate: Network) -> float:
        return sum(error.ratio for error in accumulated_errors(reference, candidate, samples, parts).values())

    least = output_error(network)
    for _ in range(rounds):
        nodes = [node for node in network.graph.nodes if node.name in layers]
        errors = _mean_errors(reference, network, {node.output.name for node in nodes}, samples)
        constants = {node: [node.inputs[1], shifted_bias(node.inputs[2], -errors[node.output.name])] for node in nodes}
        candidate = Network(rebuilt(network.graph, constants))
        if (error := output_error(candidate)) >= least:
            break
        network, least = candidate, error
    return network


def _mean_errors(reference: Network, network: Network, names: set[str], samples: Samples) -> dict[str, Array]:
    def measure(_: int, sample: Sample) -> dict[str, Array]:
        return compare_layers(reference, network, sample, names, _mean_difference)

    sums: defaultdict[str, Array] = defaultdict(lambda: np.zeros(()))
    for means in over_samples(measure, samples, "Correcting biases"):
        for name, mean in means.items():
            sums[name] = sums[name] + np.stack([mean, np.square(mean, dtype=np.float64)])
    errors = {}
    for name, total in sums.items():
        mean, square = total / len(samples)
        # A mean that could be chance counts for less.
        doubt = (square - mean**2) / max(len(samples) - 1, 1)
        errors[name] = mean * (1 - doubt / np.maximum(mean**2, 1e-60)).clip(0, 1)
    return errors


def _mean_difference(exact: Array, actual: Array) -> Array:
    rows = np.subtract(actual, exact, dtype=np.float32).reshape(-1, exact.shape[-1])
    return np.nan_to_num(np.ones(len(rows), np.float32) @ rows / len(rows), posinf=0, neginf=0)
