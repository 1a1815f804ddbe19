"""Turns collected instructions into a function: allocates registers, pipelines loops and orders the code."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from edgesdk.kernels.assembly.assembler import FIRST_VIRTUAL, Assembler, Loop
from edgesdk.kernels.assembly.instructions import REGISTER, Instruction, parse, whole
from edgesdk.kernels.assembly.spilling import spill
from edgesdk.kernels.assembly.weaving import weave
from edgesdk.targets.pipelines import Pipeline

VECTOR_REGISTERS = 32
# The arguments' registers come last, since they are read first. x18 belongs to the platform.
_SCALARS = [*range(4, 18), *range(19, 29), *range(4)]
_KEPT_FOR_CALLER = [*(f"x{number}" for number in range(19, 29)), *(f"v{number}" for number in range(8, 16))]
# A multiply by one 16-bit lane can name only the low registers.
_BY_LANE, _LOW_REGISTERS = re.compile(r", (v\d+)\.h\[\d\]$"), 16
# An in-order core renames no registers, so loads can move ahead only if some are spare.
_SPARE_IN_ORDER = 3
# How many instructions at the end of a turn the next one's loads may go between.
_OVERLAP = 200
# A branch to this label returns.
EXIT = 99


def fits(assembler: Assembler, besides: int = 0) -> bool:
    """Whether the code's vectors fit the registers, with so many others."""
    return most_vectors(assembler.code) + besides <= VECTOR_REGISTERS - _SPARE_IN_ORDER * assembler.pipeline.in_order


def most_vectors(code: Sequence[Instruction | Loop]) -> int:
    """How many are in use at once."""
    return _peak(_lifetimes(code)[1], "v")[0]


def _peak(lifetimes: dict[str, tuple[int, int]], bank: str) -> tuple[int, float]:
    """The most registers of a bank that are in use at once, and where."""
    changes = sorted(
        (position, change)
        for register, (first, last) in lifetimes.items()
        if register[0] == bank
        for position, change in ((first, 1), (last + 0.5, -1))
    )
    return max(zip(itertools.accumulate(change for _, change in changes), (at for at, _ in changes), strict=True))


def _make_room(assembler: Assembler) -> tuple[list[Instruction], dict[str, tuple[int, int]]]:
    """Spills values until the rest fit the registers. Returns the lifetimes that are left."""
    line, lifetimes = _lifetimes(assembler.code)
    for bank, registers in (("x", len(_SCALARS)), ("v", VECTOR_REGISTERS)):
        while (peak := _peak(lifetimes, bank))[0] > registers:
            at = int(peak[1])
            # A branch names its loop's counter, and what is used right here needs a register anyway.
            kept = {name for each in line if each.kind == "flow" for name in each.reads}
            kept |= {*line[at].reads, *line[at].writes}
            live = [name for name, (first, last) in lifetimes.items() if name[0] == bank and first < at < last]
            spill(assembler, [name for name in live if name not in kept])
            line, lifetimes = _lifetimes(assembler.code)
    return line, lifetimes


def function(assembler: Assembler, name: str) -> str:
    """The assembly of a function that returns zero."""
    numbers = _allocate(*_make_room(assembler))

    def allocated(instruction: Instruction) -> Instruction:
        return parse(REGISTER.sub(lambda m: f"{m[1]}{numbers.get(whole(m[1], m[2]), m[2])}", instruction.text))

    def render(code: Sequence[Instruction | Loop], depth: int) -> Iterator[Instruction]:
        for item in code:
            if isinstance(item, Instruction):
                yield allocated(item)
                continue
            body, advance = (list(render(part, depth + 1)) for part in (item.body, item.advance))
            # The next turn's first loads move into this turn's end, where arithmetic can hide them.
            ahead: list[Instruction] = []
            if assembler.pipeline.in_order and item.is_pipelined:
                ahead, body = _hidden_loads(body, advance, assembler.pipeline)
            is_peeled = bool(item.count and ahead)
            if item.count:
                turns = item.count - is_peeled
                yield allocated(parse(f"mov {item.condition}, #{turns & 0xFFFF}"))
                yield from [allocated(parse(f"movk {item.condition}, #{turns >> 16}, lsl #16"))] * (turns > 0xFFFF)
            countdown = [allocated(parse(f"sub {item.condition}, {item.condition}, #1"))] * bool(item.count)
            branch = allocated(parse(f"cbnz {item.condition}, {depth}b"))
            yield from (*ahead, parse(f"{depth}:"), *countdown, *body, *advance, *ahead, branch)
            yield from (*body, *advance) if is_peeled else ()

    code: list[Instruction] = []
    for is_flow, group in itertools.groupby(render(assembler.code, 1), lambda each: each.kind == "flow"):
        block = list(group)
        code += (
            [block[index] for index in weave(block, assembler.pipeline)]
            if assembler.pipeline.in_order and not is_flow
            else block
        )
    written = {register for instruction in code for register in instruction.writes}
    kept = [pair for pair in zip(_KEPT_FOR_CALLER[::2], _KEPT_FOR_CALLER[1::2], strict=True) if written & set(pair)]
    pairs = [", ".join(pair).replace("v", "d") for pair in kept]
    return "\n".join([
        *(".text", ".p2align 4", f".type {name}, %function", f"{name}:"),
        *(f"stp {pair}, [sp, #-16]!" for pair in pairs),
        *[f"sub sp, sp, #{assembler.stack_bytes}"] * bool(assembler.stack_bytes),
        *(instruction.text for instruction in code),
        f"{EXIT}:",
        *[f"add sp, sp, #{assembler.stack_bytes}"] * bool(assembler.stack_bytes),
        *(f"ldp {pair}, [sp], #16" for pair in reversed(pairs)),
        *("mov w0, #0", "ret", f".size {name}, . - {name}"),
    ])  # fmt: skip


def _lifetimes(code: Sequence[Instruction | Loop]) -> tuple[list[Instruction], dict[str, tuple[int, int]]]:
    """The code in one line, and the first and last position in it of each virtual register."""
    line: list[Instruction] = []
    lifetimes: dict[str, tuple[int, int]] = {}

    def visit(item: Instruction | Loop) -> None:
        if isinstance(item, Instruction):
            for register in (*item.reads, *item.writes):
                if register[1:].isdigit() and int(register[1:]) >= FIRST_VIRTUAL:
                    lifetimes[register] = lifetimes.get(register, (len(line), 0))[0], len(line)
            line.append(item)
            return
        use = parse(f"cbnz {item.condition}, 0b")
        visit(use)
        start = len(line)
        for inner in (*item.body, *item.advance, use):
            visit(inner)
        # What a loop reads from before it must last through every turn.
        lifetimes.update(
            {name: (first, len(line) - 1) for name, (first, last) in lifetimes.items() if first < start <= last}
        )

    for item in code:
        visit(item)
    return line, lifetimes


def _allocate(line: Sequence[Instruction], lifetimes: dict[str, tuple[int, int]]) -> dict[str, int]:
    """Takes the register that has been free for longest, which leaves the most freedom to reorder."""
    by_lane = {found[1] for each in line if each.kind == "multiply" and (found := _BY_LANE.search(each.text))}
    starts, ends = defaultdict(list), defaultdict(list)
    for register, (first, last) in lifetimes.items():
        starts[first].append(register)
        ends[last].append(register)
    free, numbers = {"x": list(_SCALARS), "v": list(range(VECTOR_REGISTERS))}, {}
    for position in range(len(line)):
        for register in starts[position]:
            choices = free[register[0]]
            low = [number for number in choices if number < _LOW_REGISTERS]
            if register in by_lane:
                choices = low
            elif by_lane and register[0] == "v" and len(low) <= _SPARE_IN_ORDER:
                choices = [number for number in choices if number not in low] or low
            numbers[register] = choices[0]
            free[register[0]].remove(choices[0])
        for register in ends[position]:
            free[register[0]].append(numbers[register])
    return numbers


def _hidden_loads(
    body: Sequence[Instruction], advance: Sequence[Instruction], pipeline: Pipeline
) -> tuple[list[Instruction], list[Instruction]]:
    """The first loads of a loop's body that the end of the turn before has room for, and the rest of the body."""
    first = _first_loads(body)
    rest = [*(each for position, each in enumerate(body) if position not in first), *advance]
    end = list(itertools.takewhile(lambda each: each.kind != "flow", reversed(rest)))[:_OVERLAP][::-1]
    order = weave([*end, *(body[position] for position in first)], pipeline)
    last = max((place for place, index in enumerate(order) if index < len(end)), default=0)
    hidden = {first[index - len(end)] for index in order[:last] if index >= len(end)}
    return [body[position] for position in sorted(hidden)], [
        each for position, each in enumerate(body) if position not in hidden
    ]


def _first_loads(body: Sequence[Instruction]) -> list[int]:
    """The positions of the loads that depend on no arithmetic before them."""
    found = []
    read: set[str] = set()
    written: set[str] = set()
    for position, each in enumerate(itertools.takewhile(lambda each: each.kind != "flow", body)):
        if each.prepares and written.isdisjoint(each.reads) and (read | written).isdisjoint(each.writes):
            found.append(position)
        else:
            read.update(each.reads)
            written.update(each.writes)
    return found
