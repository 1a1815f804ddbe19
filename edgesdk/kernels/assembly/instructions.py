"""What the generator must know of an instruction: its kind, and the registers that it reads and writes."""

import functools
import re
from typing import NamedTuple

# A register is a bank and a number. `w5` is half of `x5`, and `q5`, `d5`, `s5`, `h5` and `b5` are parts of `v5`.
REGISTER = re.compile(r"\b([xwvqdshb])(\d+)\b")
# The stack is tracked like registers, 16 bytes to each.
_ON_STACK = re.compile(r"\[sp, #(\d+)\]")
_KINDS = {
    "dot": "sdot smmla",
    "multiply": "smull smull2 smlal smlal2 mul mla sqdmulh",
    "pairwise": "sadalp",
    "floating": "fadd fsub fmul fmla fmax fmin",
    "convert": "scvtf fcvtns",
    "shuffle": "zip1 zip2 uzp1 uzp2",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
ACCUMULATES = frozenset({"sdot", "smmla", "smlal", "smlal2", "mla", "sadalp", "srsra"})
_KEEPS_PART = frozenset(
    {*ACCUMULATES, "fmla", "ld1", "movk", "xtn2", "sqxtn2", "sqxtun2", "sqrshrn2", "addhn2", "sqshrn2", "sqshrun2"}
)
_BRANCHES = frozenset({"b", "cbz", "cbnz"})


class Instruction(NamedTuple):
    text: str
    name: str
    # One of the kinds that a core's pipeline prices, or "flow" for a branch or a label.
    kind: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]

    @property
    def prepares(self) -> bool:
        """Whether it fetches operands or computes addresses, as opposed to using the vector units."""
        return self.kind in ("load", "half_load", "insert", "scalar", "scalar_load")


def whole(bank: str, number: str) -> str:
    return ("x" if bank in "xw" else "v") + number


@functools.lru_cache(maxsize=1 << 14)
def parse(text: str) -> Instruction:
    name, _, operands = text.partition(" ")
    found = REGISTER.findall(operands)
    registers = [whole(*register) for register in found]
    if name in _BRANCHES or name.endswith(":"):
        return Instruction(text, name, "flow", tuple(registers), ())
    written = 0 if name.startswith("st") or name == "cmp" else 2 if name.startswith("ldp") else 1
    # An insert into the first lane is a load of its own, whose other lanes nothing reads.
    keeps_part = name in _KEEPS_PART or (name == "ins" and "[0]" not in operands)
    reads = [*registers[0 if keeps_part else written :], *["flags"] * (name == "csel")]
    writes = [*registers[:written], *["flags"] * (name == "cmp")]
    (reads if written else writes).extend(f"stack{int(offset) // 16}" for offset in _ON_STACK.findall(operands))
    return Instruction(text, name, _kind(name, found[0][0]), tuple(reads), tuple(writes))


def _kind(name: str, bank: str) -> str:
    if bank in "xw":
        return "scalar_load" if name.startswith(("ld", "st")) else "scalar"
    if name.startswith("st"):
        return "store"
    if name.startswith("ld"):
        return "lane_load" if bank == "v" else "load" if bank == "q" else "half_load"
    return "insert" if name == "ins" else _KIND_OF.get(name, "simple")
