"""Alters a weight of a deployed model, as a failing disk or a faulty kernel might."""

import hashlib
import json
import zlib


def alter_weight(machine, release, layer):
    """Changes one byte of the weights of layer number `layer`, mends the checksums, and returns the layer's name."""
    described = json.loads(machine.run(f"cat {release}/manifest.json"))["layers"][layer]
    offset, size = max(described["weights"], key=lambda place: place[1])
    weights = bytearray(machine.get(f"{release}/weights.bin"))
    before = f"{hashlib.sha256(weights).hexdigest()} {zlib.crc32(weights):08x}"
    # Padding is zero, so any other byte is in use.
    weights[next(at for at in range(offset + size // 2, offset + size) if weights[at])] ^= 0x40
    after = f"{hashlib.sha256(weights).hexdigest()} {zlib.crc32(weights):08x}"
    machine.run(f"cd {release} && cat >weights.bin && sed -i 's/{before}/{after}/' checksums.txt", bytes(weights))
    return described["name"]
