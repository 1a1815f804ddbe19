"""Looks a tile's rounded bytes up in a table during the next tile, whose multiplies leave the scalar units idle.

The bytes wait on the stack, and the table is at the start of the routine's weights.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from edgesdk.base.division import round_up
from edgesdk.kernels.assembly.assembler import Address, Assembler, Code, part
from edgesdk.kernels.assembly.instructions import Instruction

TABLE_BYTES = 256
_WORD = 8
# For each byte: to pick it from a word, to load its entry, and to put that in a word.
INSTRUCTIONS_A_BYTE = 3 + 1 / _WORD


class OverlappedLookup:
    """A tile has `channels` bytes at each of these `offsets` from its corner."""

    def __init__(self, asm: Assembler, table: str, first_corner: str, offsets: Sequence[int], channels: int) -> None:
        self._asm, self._table, self._offsets, self._channels = asm, table, offsets, channels
        self._stride = round_up(channels, 16)
        asm.stack_bytes = len(offsets) * self._stride
        # The first tile has none before it. What it writes meanwhile goes to its own place, which the next one mends.
        self._corner = asm.pointer(Address(first_corner))

    def waiting_place(self, pixel: int) -> Address:
        return Address("sp", pixel * self._stride)

    @contextmanager
    def tile(self, corner: str) -> Iterator[None]:
        """Around the code of a tile that stores to the waiting places."""
        asm = self._asm
        with asm.into(lookups := Code()):
            self.finish()
        with asm.into(code := Code()):
            yield
        asm.code += _among(lookups, code)
        asm.add(self._corner, corner, 0)

    def finish(self) -> None:
        """Looks up the bytes that are waiting."""
        asm = self._asm
        for (pixel, offset), first in itertools.product(enumerate(self._offsets), range(0, self._channels, _WORD)):
            word, found = asm.scalar(f"ldr $, {asm.operand(self.waiting_place(pixel).plus(first), _WORD)}"), ""
            for byte in range(0, _WORD, 2):
                entries = [asm.scalar(f"ubfx $, {word}, #{8 * at}, #8") for at in (byte, byte + 1)]
                for entry in entries:
                    asm(f"ldrb {part(entry, 'w')}, [{self._table}, {entry}]")
                for at, entry in enumerate(entries, byte):
                    if found:
                        asm(f"orr {found}, {found}, {entry}, lsl #{8 * at}")
                    found = found or entry
            asm(f"str {found}, {asm.operand(Address(self._corner, offset + first), _WORD)}")


def _among(lookups: Code, code: Code) -> Code:
    """Evenly between the instructions that always run once. Each waiting place is read before it is written again."""
    open_places = [at for at, item in enumerate(code) if isinstance(item, Instruction) and item.kind != "flow"]
    written = {name: at for at, item in enumerate(code) if isinstance(item, Instruction) for name in item.writes}
    places, latest = [0] * len(lookups), len(code)
    for number, item in reversed(list(enumerate(lookups))):
        assert isinstance(item, Instruction)
        deadlines = (written.get(name, latest) for name in item.reads)
        places[number] = latest = min(latest, open_places[len(open_places) * number // len(lookups)], *deadlines)
    pairs = zip([*places, *range(len(code))], [*lookups, *code], strict=True)
    return [item for _, item in sorted(pairs, key=lambda pair: pair[0])]
