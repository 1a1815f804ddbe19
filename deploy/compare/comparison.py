"""Compares a board with the emulator, layer by layer.

The emulator's hashes travel with each input, and the board sends back only the tensors that miss them. The emulator
then runs again from the board's tensors: a layer that still differs is at fault, and the others inherited it.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from edgesdk.base.errors import BoardError, CheckError
from edgesdk.base.progress import track
from edgesdk.bundle import Bundle
from edgesdk.data.datasets import Sample, Samples
from edgesdk.deploy.boards.board import Board
from edgesdk.deploy.compare.board_litert import BoardLiteRT
from edgesdk.deploy.compare.differences import STATUSES, Difference, Finding, same_bytes
from edgesdk.deploy.compare.operator_check import OperatorCheck
from edgesdk.deploy.compare.pictures import PictureCheck
from edgesdk.deploy.releases.installed import deployed_release
from edgesdk.deploy.runner.protocol import Flag, Protocol, Values
from edgesdk.deploy.runner.reference import Reference, bundle_samples
from edgesdk.deploy.runner.stream import Frame, stream
from edgesdk.deploy.tolerance import tolerances
from edgesdk.documents.boards import Comparison, Installed, LayerComparison
from edgesdk.graph.tensor import Array

log = logging.getLogger(__name__)
# A sample's name and inputs, whether state is reset before it, and the sample itself if it is from a file.
_Case = tuple[str, list[Array], bool, Sample | None]


def compare_board(board: Board, bundle: Bundle, samples: Samples | None, threads: int) -> Comparison:
    """Without `samples`, on the bundle's own."""
    release = deployed_release(board, bundle)
    damage, takes_frames = _examine(board, release)
    reference, follower = Reference(bundle), Reference(bundle)
    graph, litert = bundle.graph(), BoardLiteRT(board)
    protocol, allowed = reference.protocol, tolerances(graph)
    drifting = {name for name, tolerance in allowed.items() if tolerance.drift}
    checks = [OperatorCheck(node, litert) for node in graph.nodes if drifting & {each.name for each in node.outputs}]
    differences = [
        Difference(tensor, allowed.get(tensor.name) if slot < protocol.states.start else None)
        for slot, tensor in enumerate(protocol.slots)
    ]
    cases: Iterable[_Case]
    if samples is None:
        cases = [(f"sample {number}", *case, None) for number, case in enumerate(bundle_samples(bundle), 1)]
    else:
        cases = ((sample.name, sample.inputs, sample.reset, sample) for sample in samples)
    pictures = PictureCheck(bundle) if samples and takes_frames else None
    if samples and not (takes_frames or damage) and protocol.manifest.get("frames"):
        log.warning("The release is too old to take frames, so preprocessing and results are not compared")

    # A damaged release runs too, to show which layer the damage is in.
    runner = board.runner(release["path"], "stream", "--unchecked", "--threads", threads, python=release["python"])
    replies = stream(board, runner, protocol, _frames(reference, cases, pictures))
    replies = track(replies, board.name, None if samples is None else len(samples))
    total = failed = 0
    try:
        for ((name, inputs, reset, sample), expected), differing in replies:
            total += 1
            outputs = [differing.get(slot, expected[slot]) for slot in protocol.outputs]
            is_wrong = bool(pictures and sample and not pictures.agrees(sample, differing, outputs))
            if differing or bundle.sequence:  # In a sequence the follower's state must keep up with the board's.
                theirs, sources = expected | differing, follower.sources(inputs, reset) if checks else {}
                local = follower.run(inputs, reset, protocol.layers(theirs))
            if differing:
                findings = _findings(checks, protocol.layers(theirs) | sources, protocol.layers(local))
                found = {slot: findings.get(protocol.slots[slot].name) for slot in range(protocol.states.start)}
                statuses = [
                    differences[slot].add(name, theirs[slot], expected[slot], local[slot], found.get(slot))
                    for slot in theirs
                ]
                is_wrong |= "differs" in statuses
            failed += is_wrong
    except BoardError as error:
        if damage:
            raise CheckError(damage) from error
        raise
    finally:
        litert.close()

    layers = _layers(protocol, differences)
    layers = pictures.around(layers) if pictures else layers
    faults = [layer["name"] for layer in layers if layer["status"] == "differs"]
    unverified = [layer["name"] for layer in layers if layer["status"] == "not verified"]
    return {
        "passed": not failed and not damage and not unverified,
        "identical": all(layer["status"] == "identical" for layer in layers),
        "release": release["release"],
        "cpu": release["cpu"],
        "emulated": board.emulated is not None,
        "damage": damage,
        "samples": total,
        "failed_samples": failed,
        "first_difference": faults[0] if faults else None,
        "not_verified": unverified,
        "layers": layers,
    }


def _findings(
    checks: Iterable[OperatorCheck], board: Mapping[str, Array], local: Mapping[str, Array]
) -> dict[str, Finding]:
    """By output name, for the quantized LiteRT subgraphs whose results are not the emulator's."""
    findings: dict[str, Finding] = {}
    for check in checks:
        names = [tensor.name for tensor in check.step.outputs]
        if not all(same_bytes(board[name], local[name]) for name in names):
            findings |= dict.fromkeys(names, check.check(board))
    return findings


def _frames(
    reference: Reference, cases: Iterable[_Case], pictures: PictureCheck | None
) -> Iterator[Frame[tuple[_Case, Values]]]:
    for case in cases:
        _, inputs, reset, sample = case
        expected = reference.run(inputs, reset)
        picture = pictures.frame(sample) if pictures and sample else None
        request = reference.protocol.request(Flag.LAYERS | (Flag.RESET if reset else 0), inputs, expected, picture)
        yield Frame(request, reset, (case, expected))


def _examine(board: Board, release: Installed) -> tuple[str | None, bool]:
    """What the runner says of a release whose files fail their checksums, and whether it takes frames."""
    try:
        info = board.shell.retrying(
            lambda: board.shell.run(board.runner(release["path"], "info", python=release["python"]), patient=True)
        )
    except CheckError as error:
        return str(error).removeprefix("runner: "), False
    return None, any(line.startswith("frames ") for line in info.splitlines())


def _layers(protocol: Protocol, differences: list[Difference]) -> list[LayerComparison]:
    """A row for each layer in running order, then for each state, then for any output that went wrong afterwards."""
    manifest = protocol.manifest
    stripes = Counter(step["layer"] for step in manifest["steps"] if step["pieces"])

    def row(name: str, op: str, slots: Iterable[int], sources: Iterable[str] = (), count: int = 1) -> LayerComparison:
        worst = max((differences[slot] for slot in slots), key=lambda each: STATUSES.index(each.status))
        return {"name": name, "op": op, "sources": list(sources), "fused": count > 1, **worst.describe()}

    rows = [
        row(layer["name"], layer["op"], layer["outputs"], layer["sources"], stripes[number])
        for number, layer in enumerate(manifest["layers"])
    ]
    rows += [row(protocol.slots[slot].name, "state", [slot]) for slot in protocol.states]
    outputs = [row(protocol.slots[slot].name, "output", [slot]) for slot in protocol.outputs]
    return rows + [output for output in outputs if output["status"] == "differs"]
