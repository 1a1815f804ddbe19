"""How fast each kind of core issues instructions and fills its caches. The cost model reads these, and nothing else."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Slots(NamedTuple):
    """A number for each kind of instruction. Vector instructions are of the CPU's full width."""

    dot: float = 1  # four or more byte products to a lane
    multiply: float = 1  # any other integer product
    pairwise: float = 1  # adds neighbouring lanes to wider sums
    floating: float = 1
    convert: float = 1
    shuffle: float = 1
    lookup: float = 1  # searches one register of a table
    simple: float = 1
    load: float = 0
    half_load: float = 0
    lane_load: float = 1
    insert: float = 0
    store: float = 0
    scalar: float = 0
    scalar_load: float = 0


class Cache(NamedTuple):
    size: int
    # What a line that it lacks adds, after what prefetching and reordering usually hide.
    miss_cycles: float


@dataclass(frozen=True)
class Pipeline:
    in_order: bool
    # How many instructions start in a cycle, and how many of those can be vector instructions.
    width: float
    vector_units: int
    # The cycles that an instruction takes of one vector unit, and how many instructions it counts as when it starts.
    busy: Slots
    issue: Slots
    caches: tuple[Cache, Cache]
    # Whether only one of the vector units multiplies integers, dot products aside.
    one_multiplier: bool = False
    # Whether one load of two vectors is quicker than two.
    loads_pairs: bool = False
    # Whether it pays to replace a vector instruction by a load.
    has_spare_loads: bool = False
    # Whether sums are rounded sooner by an integer multiply than in float.
    rounds_in_integers: bool = False
    # Whether each core has a second cache of its own, so that it is slow to read what another core wrote.
    has_private_l2: bool = False
    # The assembly that generated tiles are written in, on an Arm core.
    dialect: Literal["a64", "a32"] = "a64"


def _caches(first_kib: int, first_miss: float, last_kib: int, last_miss: float) -> tuple[Cache, Cache]:
    return Cache(first_kib << 10, first_miss), Cache(last_kib << 10, last_miss)


_ONE_EACH = Slots(*[1] * len(Slots._fields))
_IN_ORDER = Slots(pairwise=2, load=2, store=1)
_SPLIT_FLOATS = Slots(floating=2, convert=2, shuffle=3, lookup=2.25)
_X86 = Slots(shuffle=1, simple=0.5, load=0.24, store=0.5, scalar=0.3, scalar_load=0.5)
# Armv7 cores work on 64 bits of a vector at a time, and the Cortex-A7 multiplies only 32.
_NARROW = Slots(pairwise=2, floating=2, convert=2, shuffle=2, lookup=2, load=2, half_load=1, lane_load=2, store=2)
_NARROWEST = _NARROW._replace(multiply=2, floating=4, convert=4, simple=2)
_LOADS_ALONGSIDE = _NARROW._replace(load=1, half_load=0.5, lane_load=1)

CORTEX_A7 = Pipeline(True, 1, 1, _NARROWEST, _ONE_EACH, _caches(32, 8, 256, 40), dialect="a32")
CORTEX_A8 = Pipeline(True, 2, 1, _LOADS_ALONGSIDE, _ONE_EACH, _caches(32, 4, 256, 60), dialect="a32")
CORTEX_A9 = Pipeline(True, 2, 1, _NARROW, _ONE_EACH, _caches(32, 12, 512, 60), dialect="a32")
CORTEX_A53 = Pipeline(
    True,
    2,
    1,
    _IN_ORDER._replace(half_load=0.5, insert=0.5),
    _ONE_EACH,
    _caches(32, 6, 512, 24),
    rounds_in_integers=True,
)
CORTEX_A55 = Pipeline(True, 2, 1, _IN_ORDER, _ONE_EACH, _caches(32, 4, 512, 16), rounds_in_integers=True)
CORTEX_A72 = Pipeline(
    False,
    3,
    2,
    _SPLIT_FLOATS,
    _ONE_EACH._replace(floating=2, convert=2, shuffle=3, lookup=2.25, lane_load=2, store=2),
    _caches(32, 2, 1024, 16),
    one_multiplier=True,
    has_spare_loads=True,
)
CORTEX_A76 = Pipeline(
    False,
    3,
    2,
    Slots(convert=3, lookup=0.75, store=1.5),
    _ONE_EACH._replace(convert=2, load=1.6, half_load=2, lane_load=2, store=3),
    _caches(64, 1, 2048, 10),
    one_multiplier=True,
    loads_pairs=True,
    has_private_l2=True,
)
CORTEX_A720 = Pipeline(
    False,
    5,
    2,
    Slots(convert=3, lookup=0.9, store=1),
    _ONE_EACH._replace(convert=2, load=1.4, lane_load=2, store=2),
    _caches(64, 1, 4096, 8),
    has_spare_loads=True,
    one_multiplier=True,
    loads_pairs=True,
    has_private_l2=True,
)
X86 = Pipeline(False, 6, 2, _X86, _ONE_EACH, _caches(32, 0.05, 1024, 1.5), has_private_l2=True)
