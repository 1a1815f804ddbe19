"""Keeps a value on the stack, for a routine that needs more registers than the trial by which its tile was chosen."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from edgesdk.kernels.assembly.assembler import Assembler, Code, Loop
from edgesdk.kernels.assembly.instructions import REGISTER, Instruction, parse, whole

# How many times as often a loop's body is taken to run as the code around it.
_TURNS = 8


def spill(asm: Assembler, among: Collection[str]) -> None:
    """Takes the least used of these registers. Each instruction that names it then loads or stores it."""
    uses = Counter[str]()
    for register, count in _uses(asm.code):
        uses[register] += count
    spilled, slot = min(among, key=uses.__getitem__), f"[sp, #{asm.stack_bytes}]"
    asm.stack_bytes += 16

    def rewritten(code: Code) -> Iterator[Instruction | Loop]:
        for item in code:
            if isinstance(item, Loop):
                yield replace(item, body=list(rewritten(item.body)), advance=list(rewritten(item.advance)))
            elif spilled in (*item.reads, *item.writes):
                yield from _through_stack(item, spilled, asm.vector() if spilled[0] == "v" else asm.scalar(), slot)
            else:
                yield item

    asm.code = list(rewritten(asm.code))


def _through_stack(instruction: Instruction, spilled: str, brief: str, slot: str) -> list[Instruction]:
    text = REGISTER.sub(lambda m: m[1] + brief[1:] if whole(m[1], m[2]) == spilled else m[0], instruction.text)
    before, after = ([f"{name} {brief.replace('v', 'q')}, {slot}"] for name in ("ldr", "str"))
    return list(map(parse, [*before * (spilled in instruction.reads), text, *after * (spilled in instruction.writes)]))


def _uses(code: Code, times: int = 1) -> Iterator[tuple[str, int]]:
    for item in code:
        if isinstance(item, Loop):
            yield from _uses([*item.body, *item.advance], times * _TURNS)
        else:
            yield from ((register, times) for register in (*item.reads, *item.writes))
