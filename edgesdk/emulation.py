"""Runs a bundle on input files, on the PC."""

from collections.abc import Iterable, Iterator
from typing import Any

from edgesdk.calibration.datasets import Sample
from edgesdk.config import ConfigLike
from edgesdk.files import PathLike
from edgesdk.graph.tensor import Array
from edgesdk.project import BundleLike, Project
from edgesdk.results import collect_results


def emulate(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    *,
    annotate: PathLike | None = None,
    trace: PathLike | None = None,
    checked: bool = False,
    bundle: BundleLike = None,
    config: ConfigLike = None,
) -> dict[str, Any]:
    """Runs the bundle on images and arrays, and saves its outputs in the .npz file `output`."""
    project = Project.open(bundle, config)
    samples = project.bundle.open_inputs(inputs)

    def results() -> Iterator[tuple[Sample, list[Array]]]:
        model = project.bundle.load(checked=checked)
        for sample in samples:
            if sample.reset:
                model.reset()
            yield sample, model.run(*sample.inputs)

    return collect_results(project, samples, results(), output=output, annotate=annotate)
