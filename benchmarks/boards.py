"""Measures deploy and compare against OpenSSH servers on loopback, each command in a process of its own.

    python benchmarks/boards.py CORPUS

The output is the table in docs/boards.md. Bytes are counted on the wire, with SSH's own.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.boards import openssh_board, use_home
from support.cable import cable_to

BOARDS = 8
# A child's ru_maxrss would count this process's memory too.
COMMAND = "from edgesdk.cli import main; status = main(); print(open('/proc/self/status').read()); exit(status)"


def measure(title: str, cables: list[Any], folder: Path, *arguments: str) -> None:
    for cable in cables:
        cable.connections = cable.sent = cable.received = 0
    begun = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    peak = int(done.stdout.partition("VmHWM:")[2].split()[0])
    totals = (sum(getattr(cable, count) for cable in cables) for count in ("connections", "sent", "received"))
    wire = " | ".join(f"{total:,}" for total in totals)
    if title:
        print(f"| {title} | {time.perf_counter() - begun:.1f} | {wire} | {peak / 1024:.0f} |", flush=True)


def main(corpus: Path, folder: Path, stack: ExitStack) -> None:
    use_home(folder)
    machines = [stack.enter_context(openssh_board(folder / f"evm{number}")) for number in range(BOARDS + 2)]
    cables = [stack.enter_context(cable_to(machine)) for machine in machines]
    warm_up, alone, *lab = (cable.settings for cable in cables)
    boards = {"warm_up": warm_up, "evm": alone} | {f"lab{n}": board | {"groups": "lab"} for n, board in enumerate(lab)}
    images = np.load(corpus / "data/cifar10_eval.npz")["images"] ^ 128
    for count in (1000, 10000):
        np.save(folder / f"{count}.npy", np.resize(images.view(np.int8), (count, *images.shape[1:])))
    datasets = {
        "resnet8_cifar10_int8": {"1,000 inputs": "1000.npy", "10,000 inputs": "10000.npy"},
        "mobilenet_v2_224_int8": {"236 photos": str(corpus / "data/imagenet/eval")},
    }

    print("| command | seconds | connections | bytes sent | bytes received | PC's peak MiB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, inputs in datasets.items():
        config = {"model": str(corpus / f"models/{name}.tflite"), "target": "host", "boards": boards}
        (folder / "edgesdk.yaml").write_text(
            yaml.safe_dump(config | {"preprocess": {"crop": 224}} if "224" in name else config)
        )
        measure("", cables, folder, "compile")
        measure("", cables, folder, "deploy", "--board", "warm_up")
        measure(f"{name}: first deploy", cables, folder, "deploy", "--board", "evm")
        measure("deploy again", cables, folder, "deploy", "--board", "evm")
        measure(f"first deploy to {BOARDS} boards", cables, folder, "deploy", "--board", "lab")
        for title, path in inputs.items():
            measure(f"compare {title}", cables, folder, "compare", path, "--board", "evm")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        main(Path(sys.argv[1]).resolve(), Path(scratch), servers)
