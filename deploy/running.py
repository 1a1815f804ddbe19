"""Runs samples on a board."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from edgesdk.base.files import PathLike
from edgesdk.bundle import Bundle
from edgesdk.data.datasets import Sample
from edgesdk.deploy.boards.board import Board
from edgesdk.deploy.releases.installed import deployed_release
from edgesdk.deploy.runner.protocol import Flag, Protocol
from edgesdk.deploy.runner.stream import Frame, stream
from edgesdk.emulator.programs import host_program
from edgesdk.emulator.traces import writing_traces
from edgesdk.graph.tensor import Array


def run_samples(
    board: Board,
    bundle: Bundle,
    samples: Iterable[Sample],
    *,
    threads: int = 1,
    trace: PathLike | None = None,
    protect: Sequence[Path] = (),
) -> Iterator[tuple[Sample, list[Array]]]:
    """Each sample with its outputs, from the live release, which must be the bundle's. `trace` saves every layer."""
    release = deployed_release(board, bundle)
    protocol = Protocol.of(host_program(bundle))
    runner = board.runner(release["path"], "stream", "--threads", threads, python=release["python"])
    flags = Flag(0) if trace is None else Flag.LAYERS
    frames = (Frame(protocol.request(flags | (Flag.RESET if s.reset else 0), s.inputs), s.reset, s) for s in samples)
    with ExitStack() as stack:
        save = None if trace is None else stack.enter_context(writing_traces(trace, protocol.manifest, protect))
        for sample, values in stream(board, runner, protocol, frames):
            if save:
                save(sample.name, protocol.layers(values))
            yield sample, [values[slot] for slot in protocol.outputs]
