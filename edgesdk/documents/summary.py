"""What a bundle says about its model: summary.json and details.json."""

from typing import Any, NotRequired, TypedDict


class TensorSummary(TypedDict):
    """`scale` and `zero_point` are numbers, lists with one for each channel, or None without quantization."""

    name: str
    dtype: str
    shape: list[int]
    scale: float | list[Any] | None
    zero_point: int | list[Any] | None


class Operation(TypedDict):
    name: str
    op: str


class NodeSummary(Operation):
    placement: str | None
    reason: str


class LayerSummary(Operation):
    """`sources` are its alone. Its main `source` is one of them, or one that it does a part of."""

    placement: str
    source: NotRequired[str | None]
    sources: list[str]


class GraphSummary(TypedDict):
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]
    stateful: NotRequired[bool]
    nodes: list[NodeSummary]
    layers: list[LayerSummary]


class OutputError(TypedDict):
    name: str
    part: NotRequired[str | None]
    sqnr_db: float


class LayerPrecision(TypedDict):
    name: str
    output: str
    weight_bits: int | None
    activation_bits: int
    low: float | None
    high: float | None
    own_sqnr_db: NotRequired[float]
    sqnr_db: NotRequired[float]


class SampleCounts(TypedDict):
    fitted: int
    held_out: int


class Calibration(TypedDict, total=False):
    samples: SampleCounts
    outputs: list[OutputError]
    layers: list[LayerPrecision]
    worst_layers: list[str]
    relative_latency: float
    wide_share: float
    notes: list[str]


class QuantizationSummary(Calibration):
    """`mode` is "kept", "float" or "calibrated". Only the last has the other keys."""

    mode: str


class MemoryRecord(TypedDict):
    """One block that the runtime maps, allocates or is given."""

    space: str
    kind: str
    alignment: int
    size: int


class MemorySummary(TypedDict):
    activation_bytes: int
    scratch_bytes: int
    threads_bytes: NotRequired[int]
    weight_bytes: int
    lower_bound_bytes: int
    gap_bytes: int
    whole_tensor_bytes: int
    records: list[MemoryRecord]
    fused: list[list[str]]


class TargetSummary(TypedDict):
    name: str
    cpu: str
    description: str


class Frames(TypedDict):
    """What is done to a frame, in words, and the key of its results if there are any."""

    preprocess: str
    results: str | None


class ClaimSummary(TypedDict):
    """What a custom layer made of the nodes that it matched. One that declined has no further keys."""

    layer: str
    version: int
    nodes: list[str]
    op: str
    claimed: bool
    reason: str
    displaced: NotRequired[list[str]]
    implementation: NotRequired[str]
    backend: NotRequired[str]
    tolerance: NotRequired[float | None]


class Summary(GraphSummary):
    name: str
    identity: str
    edgesdk: str
    target: TargetSummary
    claims: list[ClaimSummary]
    quantization: QuantizationSummary
    frames: NotRequired[Frames | None]
    input_ranges: NotRequired[list[dict[str, Any] | None]]
    memory: MemorySummary
    needs_python: bool
    # What the compile checked against the source, in words.
    check: NotRequired[str]


class SpaceSummary(TypedDict):
    name: str
    size: int
    persistent: bool


class RegionSummary(TypedDict):
    """A rectangle: steps `first` to `last` inclusive, and `size` bytes from `offset`."""

    name: str
    space: int
    offset: int
    size: int
    first: int
    last: int
    window: bool


class MemoryMap(TypedDict):
    """Memory over time. `steps` names each step's layer, or has None for a move."""

    spaces: list[SpaceSummary]
    steps: list[str | None]
    regions: list[RegionSummary]


class Details(TypedDict):
    source_links: list[tuple[str, str]]
    memory_map: MemoryMap
