"""What the commands that work on boards return."""

from typing import Generic, NotRequired, TypedDict, TypeVar

from edgesdk.documents.summary import Operation


class BoardRow(TypedDict, total=False):
    """One board's part of a result. A row with an `error` has none of its command's own keys."""

    board: str
    passed: bool
    exit_status: int
    error: str


_Row = TypeVar("_Row")


class Outcome(TypedDict, Generic[_Row]):
    """`exit_status` is the highest of the boards'. `name` and `identity` are the bundle's, if there is one."""

    name: NotRequired[str]
    identity: NotRequired[str]
    passed: bool
    exit_status: int
    boards: list[_Row]


class SavedBoard(TypedDict):
    """`file` holds the board's settings. It is None for a config that was given as a dict."""

    board: str
    file: str | None


class ListedBoard(SavedBoard):
    """It has every other key of a board's settings too."""

    host: str
    port: int | None
    user: str | None
    groups: list[str]


class ForgottenKey(TypedDict):
    board: str
    host: str
    files: list[str]


class Boards(TypedDict, Generic[_Row]):
    boards: list[_Row]


class Hardware(TypedDict):
    system: str
    machine: str
    arch: str
    bits: int
    cpu: str
    cores: int
    features: list[str]
    # The CPUs whose code suits it, best last.
    targets: list[str]
    memory_bytes: int | None
    free_memory_bytes: int | None
    free_disk_bytes: int | None
    # Why nothing can be installed, if so.
    problem: str | None


class Software(TypedDict):
    python: str | None
    numpy: str | None
    litert: str | None
    gpu: list[str]


class BoardCheck(BoardRow, Hardware, Software):
    pass


class Installed(TypedDict):
    """A release that a board holds."""

    model: str
    # Its number on the board, a dash and the digest of its files.
    release: str
    path: str
    live: bool
    identity: str
    project: str
    cpu: str
    python: bool


class BoardStatus(BoardRow):
    releases: list[Installed]


class Rollback(BoardRow):
    model: str
    release: str


class Removal(BoardRow):
    model: str
    removed: list[str]


class Installation(BoardRow):
    status: str
    release: str
    path: str
    cpu: str
    rebuilt: bool
    uploaded: list[str]
    uploaded_bytes: int


class ToleranceSummary(TypedDict):
    reason: str
    share: float
    steps: int
    per_operator: bool


class TensorComparison(TypedDict):
    """Errors are in real numbers, and `max_steps` in stored ones. None stands for no finite figure."""

    tolerance: ToleranceSummary | None
    tensor: str
    status: str
    reason: str | None
    samples: int
    first_sample: str | None
    count: int
    max_error: float | None
    max_steps: int | None
    sqnr_db: float | None


class LayerComparison(Operation, TensorComparison):
    sources: list[str]
    fused: bool


class Comparison(BoardRow):
    identical: bool
    release: str
    cpu: str
    emulated: bool
    damage: str | None
    samples: int
    failed_samples: int
    first_difference: str | None
    not_verified: list[str]
    layers: list[LayerComparison]
