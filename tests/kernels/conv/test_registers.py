"""A tile that is said to fit the registers does fit them in a whole routine."""

from edgesdk.kernels.assembly.calling import Link
from edgesdk.kernels.assembly.matrix import MatrixRoutine, Reading, tile_fits
from edgesdk.kernels.assembly.products import PairsAcross
from edgesdk.kernels.assembly.rounding import Rounding
from edgesdk.kernels.conv.tile_prices import possible_tiles
from edgesdk.targets.pipelines import CORTEX_A72


def test_a_residual_leaves_room_for_the_next_parts_multiplies():
    rounding = Rounding("int8", small_sums=True, small_levels=True, adds_zero_point=True, has_residual=True)
    tiles = [tile for tile in possible_tiles(PairsAcross(16), 1, rounding) if tile.parts == 3]
    fitting = [tile for tile in tiles if tile_fits(tile, CORTEX_A72)]
    assert fitting
    for tile in fitting:
        reading, strides = Reading(96, (), 96, 0, 0, 96, (Link(1),), exact=True), (tile.channels, 0)
        assert "sadalp" in MatrixRoutine(tile, reading, strides, 2, residual_strides=strides).assembly(CORTEX_A72)
