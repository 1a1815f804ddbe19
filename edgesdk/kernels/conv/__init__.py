"""Convolutions. Every kernel here gives the same sums; which one runs is only a matter of speed."""

from edgesdk.graph import Node
from edgesdk.graph.ops.windows import Conv, Window
from edgesdk.kernels.conv.depthwise import lower_depthwise
from edgesdk.kernels.conv.pointwise import lower_pointwise
from edgesdk.kernels.conv.sums import sums_of
from edgesdk.kernels.conv.windowed import lower_windowed
from edgesdk.kernels.conv.winograd import lower_winograd
from edgesdk.kernels.launch import Context, Launch, lowers


@lowers(Conv)
def lower_conv(node: Node, op: Conv, context: Context) -> list[Launch]:
    image, sums = node.inputs[0], sums_of(node, op)
    if op.groups == image.shape[-1] > 1:
        return [lower_depthwise(node, op, sums, context)]
    if op.groups == 1 and op.window == Window() and image.shape[:-1] == node.output.shape[:-1]:
        return [lower_pointwise(node, op, sums, context)]
    return [lower_winograd(node, op, sums, context) or lower_windowed(node, op, sums, context)]
