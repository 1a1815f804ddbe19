"""Collects a routine's instructions, which name as many registers as they like, and loads in each core's best way."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from edgesdk.kernels.assembly.instructions import Instruction, parse
from edgesdk.targets.pipelines import Pipeline

# Numbers from here on stand for registers that have yet to be allocated.
FIRST_VIRTUAL = 100
PARTS = {1: "b", 2: "h", 4: "s", 8: "d", 16: "q"}


class Address(NamedTuple):
    base: str
    offset: int = 0

    def plus(self, distance: int) -> "Address":
        return Address(self.base, self.offset + distance)


@dataclass
class Loop:
    """`body`, then `advance`, again and again while the register `condition` is not zero.

    With `count`, that is how often. Without, the body's first loads must be safe to repeat after the last turn.
    """

    condition: str
    count: int | None = None
    # Whether an in-order core starts each turn's loads during the turn before.
    is_pipelined: bool = True
    body: list["Instruction | Loop"] = field(default_factory=list)
    advance: list["Instruction | Loop"] = field(default_factory=list)


Code = list[Instruction | Loop]


def part(register: str, bank: str) -> str:
    """Another view of a register, such as `d7` of `v7`."""
    return bank + register[1:]


def flatten(code: Sequence[Instruction | Loop]) -> Iterator[Instruction]:
    for item in code:
        yield from flatten([*item.body, *item.advance]) if isinstance(item, Loop) else [item]


class Assembler:
    pointer_bytes = 8

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.code = Code()
        self.stack_bytes = 0
        self._numbers = itertools.count(FIRST_VIRTUAL)
        self._half_loads = itertools.count()

    def __call__(self, text: str) -> None:
        self.code.append(parse(text))

    def vector(self, text: str = "") -> str:
        """A new vector register, and the instruction that sets it, in which `$` stands for it."""
        return self._register("v", text)

    def scalar(self, text: str = "") -> str:
        return self._register("x", text)

    def _register(self, bank: str, text: str) -> str:
        register = f"{bank}{next(self._numbers)}"
        if text:
            self(text.replace("$", register))
        return register

    def constant(self, value: int) -> str:
        register = self.scalar(f"mov $, #{value & 0xFFFF}")
        for shift in range(16, value.bit_length(), 16):
            self(f"movk {register}, #{value >> shift & 0xFFFF}, lsl #{shift}")
        return register

    def add(self, result: str, source: str, distance: int) -> None:
        name, size = "sub" if distance < 0 else "add", abs(distance)
        if size or result != source:
            self(f"{name} {result}, {source}, {f'#{size}' if size < 4096 else self.constant(size)}")

    def pointer(self, address: Address) -> str:
        """A new register that holds the address."""
        register = self.scalar()
        self.add(register, *address)
        return register

    def operand(self, address: Address, size: int) -> str:
        """The address as a load or store of `size` bytes can take it."""
        base, offset = address
        is_encodable = -256 <= offset < 256 or (offset % size == 0 and 0 <= offset < 4096 * size)
        return f"[{base}, #{offset}]" if is_encodable else f"[{self.pointer(address)}]"

    def load(self, address: Address, size: int = 16) -> str:
        """A vector whose first `size` bytes come from memory."""
        if size == 16 and self.pipeline.in_order:
            return self.load_halves(address, address.plus(8))
        vector, lane = self.vector(), PARTS[size]
        # Where a half load pairs only with an insert, every other one becomes an insert.
        if self.pipeline.in_order and self.pipeline.busy.half_load and next(self._half_loads) % 2:
            self(f"ins {vector}.{lane}[0], {self._load_scalar(address, size)}")
        else:
            self(f"ldr {part(vector, lane)}, {self.operand(address, size)}")
        return vector

    def load_halves(self, low: Address, high: Address) -> str:
        """Eight bytes from each. A 128-bit load would stall an in-order core's arithmetic, and these do not."""
        vector = self.vector()
        self(f"ldr {part(vector, 'd')}, {self.operand(low, 8)}")
        if self.pipeline.in_order:
            self(f"ins {vector}.d[1], {self._load_scalar(high, 8)}")
        else:
            self(f"ld1 {{{vector}.d}}[1], [{self.pointer(high)}]")
        return vector

    def load_all(self, address: Address, count: int) -> Iterator[str]:
        """Neighbouring vectors, each loaded no sooner than it is asked for."""
        while count:
            if count > 1 and self.pipeline.loads_pairs and address.offset % 16 == 0 and abs(address.offset) < 1024:
                vectors = [self.vector(), self.vector()]
                self(f"ldp {part(vectors[0], 'q')}, {part(vectors[1], 'q')}, [{address.base}, #{address.offset}]")
            else:
                vectors = [self.load(address)]
            yield from vectors
            address, count = address.plus(16 * len(vectors)), count - len(vectors)

    def _load_scalar(self, address: Address, size: int) -> str:
        register = part(self.scalar(), "x" if size == 8 else "w")
        self(f"ldr{PARTS[size] if size < 4 else ''} {register}, {self.operand(address, size)}")
        return register

    def store(self, vector: str, address: Address, size: int = 16) -> None:
        self(f"str {part(vector, PARTS[size])}, {self.operand(address, size)}")

    @contextmanager
    def into(self, code: Code) -> Iterator[None]:
        outer, self.code = self.code, code
        yield
        self.code = outer

    @contextmanager
    def loop(self, condition: str, count: int | None = None, is_pipelined: bool = True) -> Iterator[Loop]:
        loop = Loop(condition, count, is_pipelined)
        self.code.append(loop)
        with self.into(loop.body):
            yield loop

    def counts(self) -> Counter[str]:
        """How many instructions of each kind there are. A load of two vectors counts twice."""
        counts: Counter[str] = Counter()
        for instruction in flatten(self.code):
            counts["scalar" if instruction.kind == "flow" else instruction.kind] += max(len(instruction.writes), 1)
        return counts
