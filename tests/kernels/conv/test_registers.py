"""A tile that is said to fit the registers does fit them in a whole routine."""

from dataclasses import replace

import numpy as np
import pytest

from edgesdk.graph.formula import IDENTITY, Operand, Requantize, apply
from edgesdk.kernels.assembly.calling import Link
from edgesdk.kernels.assembly.matrix import MatrixRoutine, Reading, tile_fits
from edgesdk.kernels.assembly.products import PairsAcross
from edgesdk.kernels.assembly.rounding import Rounding
from edgesdk.kernels.conv.tile_prices import possible_tiles
from edgesdk.kernels.conv.tiled import tiled
from edgesdk.kernels.launch import Context
from edgesdk.planning.choice import fitting
from edgesdk.targets.cpus import CPUS
from edgesdk.targets.pipelines import CORTEX_A72
from support.convs import conv_node


def test_a_residual_leaves_room_for_the_next_parts_multiplies():
    rounding = Rounding("int8", small_sums=True, small_levels=True, adds_zero_point=True, has_residual=True)
    tiles = [tile for tile in possible_tiles(PairsAcross(16), 1, rounding) if tile.parts == 3]
    usable = [tile for tile in tiles if tile_fits(tile, CORTEX_A72)]
    assert usable
    for tile in usable:
        reading, strides = Reading(96, (), 96, 0, 0, 96, (Link(1),), exact=True), (tile.channels, 0)
        assert "sadalp" in MatrixRoutine(tile, reading, strides, 2, residual_strides=strides).assembly(CORTEX_A72)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a55", "cortex-a72", "cortex-a76", "cortex-a720"])
def test_every_candidate_of_random_layers_finds_its_registers(cpu):
    random, context, written = np.random.default_rng(list(cpu.encode())), Context(CPUS[cpu]), 0
    for _ in range(12):
        inputs, outputs, size, stride = map(int, random.integers((3, 8, 1, 1), (70, 70, 6, 3)))
        is_depthwise, shape = random.random() < 0.3, (1, 21, 23, inputs)
        layer = {"stride": stride, "dtype": random.choice(["int8", "uint8"]).item()}
        layer |= {"groups": shape[3]} if is_depthwise else {}
        node = conv_node("layer", shape, shape[3] if is_depthwise else outputs, size, **layer)
        rounded = Requantize(IDENTITY, node.output.dtype.name, 0.0231, 17)
        if not is_depthwise:
            node.inputs.append(replace(node.output, name="other"))
            rounded = Requantize(apply("add", rounded, Operand(1)), node.output.dtype.name, 0.037, 9)
        node.op = replace(node.op, epilogue=apply("mul", rounded, apply("logistic", rounded)))
        for launch in (launch for each in fitting(node, context) for launch in each.emit(node, context)):
            if launch.define is tiled and (routine := launch.options["routine"]).tile.rounding.looks_up:
                written += "ret" in routine.assembly(context.cpu.pipeline)
    assert written > 12
