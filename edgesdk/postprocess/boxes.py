"""Reads a detector's outputs. Raw ones go through the same kernel that a bundle can hold."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesdk.calibration.preprocess import Framing
from edgesdk.config.postprocess import Postprocess
from edgesdk.graph import Graph, Tensor
from edgesdk.graph.names import Names
from edgesdk.graph.ops.selection import Detect
from edgesdk.graph.tensor import Array
from edgesdk.postprocess.formats import decoding_node, finished_order, input_size, score_threshold
from edgesdk.runtime.edgesdk_runtime import Model


@dataclass(frozen=True)
class Detections:
    """Best first. Each row of `corners` is (left, top, right, bottom)."""

    corners: Array
    classes: Array
    scores: Array


class BoxReader:
    """Gives boxes in the picture's pixels, or without a framing as fractions of the model's input."""

    def __init__(self, settings: Postprocess, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._settings, self._outputs = settings, list(outputs)
        self._order = finished_order(outputs) if settings.format == "ssd" or settings.compile else None
        decoded_here = self._order is None or settings.format != "ssd" or settings.anchors is not None
        self._unit = input_size(inputs) if settings.boxes == "pixels" and not decoded_here else (1, 1)
        self._lock = threading.Lock()
        self.classes: int | None = None
        if self._order is None:
            self._node = decoding_node(settings, inputs, outputs, Names(tensor.name for tensor in outputs))
            assert isinstance(self._node.op, Detect)
            self.classes = self._node.op.classes

    def __call__(self, arrays: Sequence[Array], framing: Framing | None = None) -> Detections:
        if self._order is None:
            with self._lock:
                picked = self._decoder.run(*(arrays[self._outputs.index(tensor)] for tensor in self._tables))
        else:
            picked = [self._outputs[position].real(arrays[position]) for position in self._order]
        boxes, classes, scores = picked[0].reshape(-1, 2, 2), picked[1].ravel(), picked[2].ravel()
        valid = (np.arange(scores.size) < picked[3].item()) & (scores >= np.float32(score_threshold(self._settings)))
        kept = np.flatnonzero(valid)[np.argsort(-scores[valid], kind="stable")][: self._settings.top_k]
        points = np.nan_to_num(boxes[kept, :, ::-1]) / self._unit
        points = np.clip(framing.to_original(points), 0, framing.original) if framing else np.clip(points, 0, 1)
        return Detections(points.reshape(-1, 4), classes[kept].astype(np.int64), scores[kept])

    @property
    def _tables(self) -> list[Tensor]:
        return list(dict.fromkeys(self._node.inputs[:2]))

    @functools.cached_property
    def _decoder(self) -> Model:
        from edgesdk.emulator.host import open_graph

        return open_graph(Graph(self._tables, self._node.outputs[:4], [self._node]))
