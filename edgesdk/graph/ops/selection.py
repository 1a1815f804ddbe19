"""Operators that pick the best of many values."""

import math
from dataclasses import dataclass
from typing import Literal

from edgesdk.graph.ops import Op
from edgesdk.graph.tensor import Shape

MAX_DETECTIONS = 10000


@dataclass(frozen=True)
class TopK(Op):
    """The largest values on the last axis, in falling order, and their indices. Ties go to the first index."""


@dataclass(frozen=True)
class Detect(Op):
    """Decodes boxes and keeps the best ones that no better one overlaps by more than `iou_threshold`.

    Inputs: a table with four box numbers at the start of each row, a table of scores with `classes` columns from
    `first_class` on (it may be the same tensor), and perhaps constant anchors as rows of (y, x, height, width).
    Box numbers are divided by `scales`. They are then centre and size, or with anchors the centre's offset in anchor
    sizes and the logarithm of the size's ratio.

    Outputs, in `output_shapes`: float boxes as (top, left, bottom, right), classes, scores and their count, with
    zeros beyond that, and an int32 workspace.
    """

    classes: int
    first_class: int
    # What competes. "boxes": each box, with its best score. "best_class": the same, but only within that class.
    # "all_classes": each box in every class, with at most `per_class` kept in one.
    contest: Literal["boxes", "best_class", "all_classes"]
    limit: int
    score_threshold: float
    iou_threshold: float
    scales: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    per_class: int = 100
    # How many rows of output each box has. When boxes compete, these give its best few classes.
    rows_per_box: int = 1
    # Whether box numbers are (x, y, width, height) and not (y, x, height, width).
    x_first: bool = False
    # Whether the column before `first_class` multiplies the scores.
    objectness: bool = False
    # Whether scores still need a sigmoid.
    logits: bool = False
    # Whether the tables have a column for each box instead of a row.
    transposed: bool = False

    @property
    def groups(self) -> int:
        """How many scores each box competes with."""
        return self.classes if self.contest == "all_classes" else 1

    def box_count(self, table: Shape) -> int:
        return table[-1 if self.transposed else -2]

    def workspace(self, boxes: int) -> dict[str, Shape]:
        """The workspace's parts, in order. Scores are updated in place, which needs the tensor's own alignment."""
        return {"scores": (self.groups, boxes), "boxes": (5, boxes), "leaders": (self.limit, 3, self.groups)}

    def output_shapes(self, boxes: int) -> list[Shape]:
        rows = self.limit * self.rows_per_box
        workspace = sum(map(math.prod, self.workspace(boxes).values()))
        return [(1, rows, 4), (1, rows), (1, rows), (1,), (workspace,)]
