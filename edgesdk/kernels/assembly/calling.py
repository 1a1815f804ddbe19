"""How Halide calls a routine: with buffers for the inputs, the weights, any residual, and the output's part to compute.

It first calls with no data, to ask which inputs that part needs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from edgesdk.kernels.assembly.assembler import Address, Assembler, Loop, part
from edgesdk.kernels.assembly.listing import EXIT

SYMBOL = "tiles"
# The offsets of the data and the dimensions in halide_buffer_t, by the size of a pointer.
_FIELDS = {8: (16, 40), 4: (12, 32)}
_DIMENSION_BYTES = 16
# A stack of weights has axes for the place in a step, the step, the block and the matrix.
_STACK_AXIS = 3


@dataclass(frozen=True)
class Link:
    """Index i on the output's `axis` reads `span` indices of an input axis, from `i * step` on."""

    axis: int
    step: int = 1
    span: int = 1
    # The bytes to an index, if the input may start before the part that was asked for.
    stride: int = 0


class Call:
    """Registers with the data of the buffers, and with the output's bounds, innermost axis first.

    `links` give the input's axes after the first, whose extent is `length`. Without them the input is whole.
    With `stack_stride`, the weights are a stack of matrices so many bytes apart, and the output's last axis picks one.
    """

    def __init__(
        self,
        asm: Assembler,
        rank: int,
        length: int = 0,
        links: Sequence[Link] = (),
        has_residual: bool = False,
        stack_stride: int = 0,
    ) -> None:
        self._asm = asm
        host, dimensions = _FIELDS[asm.pointer_bytes]
        buffers = [asm.scalar(f"mov $, x{number}") for number in range(3 + has_residual)]
        self.inputs, self.weights, *self.residuals, self.output = (
            asm.scalar(f"ldr $, [{each}, #{host}]") for each in buffers
        )
        self._input_axes, output_axes = (asm.scalar(f"ldr $, [{buffers[i]}, #{dimensions}]") for i in (0, -1))
        self.begins, self.extents = ([asm.scalar() for _ in range(rank)] for _ in range(2))
        for number, (begin, extent) in enumerate(zip(self.begins, self.extents, strict=True)):
            asm(f"ldpsw {begin}, {extent}, [{output_axes}, #{number * _DIMENSION_BYTES}]")

        weight_axes = asm.scalar(f"ldr $, [{buffers[1]}, #{dimensions}]") if stack_stride else ""
        asm(f"cbnz {self.output}, 0f")
        if stack_stride:
            self._set_bounds(weight_axes, _STACK_AXIS, self.begins[-1], self.extents[-1])
        if links:
            self._set_bounds(self._input_axes, 0, asm.constant(0), asm.constant(length))
        for number, link in enumerate(links, 1):
            begin, extent = (self.times(each[link.axis], link.step) for each in (self.begins, self.extents))
            asm.add(extent, extent, link.span - link.step)
            self._set_bounds(self._input_axes, number, begin, extent)
        asm(f"b {EXIT}f")
        asm("0:")
        if stack_stride:
            self._skip(self.weights, weight_axes, _STACK_AXIS, self.begins[-1], stack_stride)
        for number, link in enumerate(links, 1):
            if link.stride:
                begin = self.times(self.begins[link.axis], link.step)
                self._skip(self.inputs, self._input_axes, number, begin, link.stride)

    def times(self, register: str, factor: int) -> str:
        return self._asm.scalar(f"mul $, {register}, {self._asm.constant(factor)}")

    def _skip(self, data: str, axes: str, axis: int, begin: str, stride: int) -> None:
        """Moves a buffer's data on from its first index to `begin`."""
        first = self._asm.scalar(f"ldrsw $, [{axes}, #{axis * _DIMENSION_BYTES}]")
        self._asm(f"add {data}, {data}, {self.times(self._asm.scalar(f'sub $, {begin}, {first}'), stride)}")

    def _set_bounds(self, axes: str, axis: int, begin: str, extent: str) -> None:
        self._asm(f"stp {part(begin, 'w')}, {part(extent, 'w')}, [{axes}, #{axis * _DIMENSION_BYTES}]")


@contextmanager
def covering(
    asm: Assembler, extent: str, size: int, strides: dict[str, int], is_pipelined: bool = True
) -> Iterator[Loop]:
    """A loop over `extent` in tiles of `size`, the last overlapping its neighbour.

    Its condition is the distance to the next tile, and each pointer moves on by that many of its strides.
    """
    left, most, distance = asm.pointer(Address(extent, -size)), asm.constant(size), asm.scalar()
    factors = {stride: asm.constant(stride) for stride in dict.fromkeys(strides.values()) if stride.bit_count() != 1}
    with asm.loop(distance, is_pipelined=is_pipelined) as loop:
        with asm.into(loop.advance):
            asm(f"cmp {left}, {most}")
            asm(f"csel {distance}, {left}, {most}, lt")
            asm(f"sub {left}, {left}, {distance}")
            for pointer, stride in strides.items():
                if stride in factors:
                    asm(f"madd {pointer}, {distance}, {factors[stride]}, {pointer}")
                else:
                    asm(f"add {pointer}, {pointer}, {distance}, lsl #{stride.bit_length() - 1}")
        yield loop
