"""Times a model on a board, beside the board's own LiteRT if it has one."""

import json
import logging
import math
import shlex
from pathlib import Path

import numpy as np

from edgesdk.base.errors import EdgeError
from edgesdk.base.spread import Spread
from edgesdk.bundle import Bundle
from edgesdk.deploy.boards.board import SCRIPTS, Board
from edgesdk.deploy.boards.probe import probe_hardware, probe_software
from edgesdk.deploy.releases.installed import deployed_release
from edgesdk.documents.boards import Hardware
from edgesdk.documents.manifest import Manifest, read_manifest
from edgesdk.documents.results import Latency
from edgesdk.targets.architectures import ARCHITECTURES

log = logging.getLogger(__name__)
# What QEMU calls its machines.
_EMULATORS = ("linux,dummy-virt", *(each.qemu.program for each in ARCHITECTURES.values() if each.qemu))


def time_on_board(
    board: Board, bundle: Bundle, source: Path | None, *, threads: int, runs: int, seconds: float
) -> tuple[Latency, dict[str, Spread], Manifest, Latency | None]:
    """The deployed release's times, each layer's milliseconds, its manifest, and LiteRT's times on `source`."""
    limits = {"threads": threads, "runs": min(runs, 1_000_000), "seconds": math.ceil(seconds)}
    release = deployed_release(board, bundle)
    # The board's own manifest, since the order of layers can depend on the CPU.
    listing = f"cat {shlex.quote(release['path'])}/manifest.json"
    manifest = read_manifest(board.shell.retrying(lambda: board.shell.run(listing)))
    latency, layer_ms = board.shell.retrying(lambda: time_runner(board, release["path"], manifest, **limits))
    latency["where"] = describe_place(board, probe_hardware(board))
    return latency, layer_ms, manifest, _time_litert(board, source, **limits) if source else None


def time_runner(
    board: Board, folder: str, manifest: Manifest, *, threads: int, runs: int, seconds: int
) -> tuple[Latency, dict[str, Spread]]:
    """What `runner bench` measures: whole frames, and each layer's milliseconds by name."""
    options = ("--json", "--threads", threads, "--runs", runs, "--seconds", seconds)
    command = board.runner(folder, "bench", *options, python=manifest["needs_python"])
    timing = json.loads(board.shell.run(command, patient=True))
    latency = Latency(runs=timing["runs"], median_ms=timing["median_ms"], p99_ms=timing["p99_ms"])
    names = [layer["name"] for layer in manifest["layers"]]
    columns = (timing.get(key, [None] * len(names)) for key in ("layer_min_ms", "layer_ms", "layer_max_ms"))
    return latency, {name: Spread(*times) for name, *times in zip(names, *columns, strict=True)}


def is_emulated(hardware: Hardware) -> bool:
    return hardware["machine"] in _EMULATORS


def describe_place(board: Board, hardware: Hardware) -> str:
    caveat = ", under QEMU: these times say nothing of a real board's speed" if is_emulated(hardware) else ""
    return f"{board.name} ({hardware['cpu']}){caveat}"


def _time_litert(board: Board, source: Path, *, threads: int, runs: int, seconds: int) -> Latency | None:
    if not (version := probe_software(board)["litert"]):
        return None
    code = shlex.quote((SCRIPTS / "time_litert.py").read_text(encoding="utf-8"))
    command = f"exec {board.python} -c {code} {threads} {runs} {seconds}"
    try:
        answer = board.shell.retrying(lambda: board.shell.run(command, source.read_bytes(), patient=True))
    except EdgeError as error:
        log.warning("%s on %s cannot run the source model: %s", version, board.name, str(error).splitlines()[-1])
        return None
    times = json.loads(answer.splitlines()[-1])
    median, p99 = np.percentile(times, [50, 99], method="inverted_cdf").tolist()
    return {"version": version, "runs": len(times), "median_ms": median, "p99_ms": p99}
