"""The candidates of a convolution."""

import functools
import math
from dataclasses import replace

from edgesdk.graph import Node
from edgesdk.graph.ops.windows import Conv
from edgesdk.kernels.conv import (
    depthwise,
    generated,
    generated_depthwise,
    looked_up,
    pointwise,
    pruned,
    windowed,
    winograd,
)
from edgesdk.kernels.conv.layer import ConvLayer, describe
from edgesdk.kernels.conv.packing import fewest_bits
from edgesdk.kernels.cost import Widths
from edgesdk.kernels.launch import Context
from edgesdk.kernels.schedule import Schedule, offers

_GENERATED = (generated, generated_depthwise)
_FAMILIES = (pointwise, windowed, depthwise, winograd, *_GENERATED)


@offers(Conv)
def conv_candidates(node: Node, op: Conv, context: Context, widths: Widths) -> tuple[Schedule, ...]:
    @functools.cache
    def layer_of(conv: Node) -> ConvLayer:
        assert isinstance(conv.op, Conv)
        return describe(conv, conv.op, widths, context.cpu)

    def direct(conv: Node) -> tuple[Schedule, ...]:
        layer = layer_of(conv)
        smaller = pruned.candidates(conv, layer, context, lambda live: _candidates(layer_of(live), context))
        return (*_candidates(layer, context), *smaller)

    def overlapped(conv: Node) -> tuple[Schedule, ...]:
        layer = layer_of(conv)
        if not (layer.rounding and layer.outputs >= 8 and context.cpu.pipeline.dialect == "a64"):
            return ()
        return _candidates(replace(layer, rounding=replace(layer.rounding, looks_up=True)), context)

    return tuple(looked_up.candidates(node, context, direct, overlapped)) or direct(node)


@functools.lru_cache(maxsize=4096)
def _candidates(layer: ConvLayer, context: Context) -> tuple[Schedule, ...]:
    families = _GENERATED if layer.rounding and layer.rounding.looks_up else _FAMILIES
    found = tuple(schedule for family in families for schedule in family.candidates(layer, context))
    if fewest_bits(layer) > 4:
        return found
    # Four-bit weights stay packed, even where bytes would be quicker.
    count = layer.outputs * math.prod(layer.window.size) * layer.inputs // layer.groups
    return tuple(schedule for schedule in found if schedule.weight_bytes < count) or found
