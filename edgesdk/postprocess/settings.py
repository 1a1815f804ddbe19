"""Checks the `postprocess` section against a model, and completes it for the bundle."""

import logging
from pathlib import Path

import numpy as np

from edgesdk.calibration.arrays import list_arrays
from edgesdk.config.postprocess import Postprocess
from edgesdk.errors import InputError
from edgesdk.graph import Graph
from edgesdk.postprocess.formats import detected_classes
from edgesdk.postprocess.labels import PLACEHOLDERS, read_labels
from edgesdk.postprocess.masks import MaskReader
from edgesdk.postprocess.results import open_reader

log = logging.getLogger(__name__)

_BACKGROUNDS = ("background", "__background__", "dummy", *PLACEHOLDERS)


def settle(settings: Postprocess | None, graph: Graph, own_labels: tuple[str, ...] | None) -> Postprocess | None:
    """The settings with the contents of their files in place of the paths. `own_labels` come from the model."""
    if settings is None:
        return None
    if isinstance(settings.anchors, Path):
        settings = settings.model_copy(update={"anchors": _read_anchors(settings.anchors)})
    reader = open_reader(settings, graph.inputs, graph.outputs)
    labels = read_labels(settings.labels) if isinstance(settings.labels, Path) else settings.labels or own_labels
    classes = reader.classes or detected_classes(graph)
    if labels and len(labels) == 1 and isinstance(reader, MaskReader) and reader.binary:
        labels = ("background", *labels)
    if labels and classes:
        labels = _fitted(labels, classes, settings)
    return settings.model_copy(update={"labels": labels})


def _fitted(labels: tuple[str, ...], classes: int, settings: Postprocess) -> tuple[str, ...]:
    """Labels that are one off give a plausible, wrong name to every result, so the count must be explained."""
    spare = len(labels) - classes - settings.label_offset
    named = tuple(label for label in labels if label.lower() not in PLACEHOLDERS)
    if spare == 0:
        return labels
    if len(named) == classes + settings.label_offset:  # COCO has 90 numbers for its 80 classes.
        return named
    about = f"{settings.labels if isinstance(settings.labels, Path) else 'the model'} has {len(labels)} labels"
    about += f" for {classes} classes"
    offset = f"`postprocess.label_offset: {len(labels) - classes}`"
    if spare == 1:
        first = "the background" if labels[0].lower() in _BACKGROUNDS else "a heading"
        raise InputError(f"{about}; if the first, {labels[0]!r}, is {first}, set {offset}")
    if spare < 0:
        raise InputError(about + (f"; if class 0 is the background, set {offset}" if spare == -1 else ""))
    log.warning("Some labels are unused: %s", about)
    return labels


def _read_anchors(path: Path) -> tuple[tuple[float, ...], ...]:
    arrays = list_arrays(path)
    if len(arrays) != 1 or arrays[0].shape[-1:] != (4,):
        raise InputError(f"{path} must hold one array of anchors, with rows of (y, x, height, width)")
    (anchors,) = arrays[0].rows(arrays[0].shape, [0])
    if not np.isfinite(anchors).all():
        raise InputError(f"{path} has anchors that are not finite")
    return tuple(map(tuple, anchors.reshape(-1, 4).astype(float).tolist()))
