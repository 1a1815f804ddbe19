"""Byte strings laid end to end, each distinct one once."""

import hashlib


class Block:
    def __init__(self) -> None:
        self.content = bytearray()
        self._offsets: dict[bytes, int] = {}

    def add(self, data: bytes, alignment: int = 8) -> int:
        """Where `data` starts in `content`."""
        key = hashlib.sha256(data).digest()
        if key not in self._offsets:
            self.content += bytes(-len(self.content) % alignment)
            self._offsets[key] = len(self.content)
            self.content += data
        return self._offsets[key]
