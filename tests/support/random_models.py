"""Seeded random TFLite graphs with branches, since faults hide between pairs of layers."""

import random

import numpy as np

from support.tflite import Net

GROWERS = []


def grower(function):
    """Registers `function(net, x, others, dice)`, which adds layers after the image x and returns an image, or None."""
    GROWERS.append(function)
    return function


def random_net(kind, seed, steps=8):
    """A Net and its outputs: the last image, and any that nothing reads."""
    net, dice = Net(kind, seed), random.Random(seed)
    images = [net.input((dice.choice([1, 1, 1, 2]), dice.randint(4, 12), dice.randint(4, 12), dice.choice([1, 3, 8])))]
    while len(images) <= steps:
        x = images[-1] if dice.random() < 0.8 else dice.choice(images)
        y = dice.choice(GROWERS)(net, x, images, dice)
        if y is not None:
            images.append(y)
    read = {tensor for node in net.nodes for tensor in node.inputs}
    return net, [image for image in images[1:] if image not in read or dice.random() < 0.1]


def _activation(dice):
    return dice.choice(["NONE", "NONE", "RELU", "RELU6"])


def _window(x, dice):
    size = dice.choice([1, 2, 3]), dice.choice([1, 3])
    valid = min(x.shape[1:3]) >= 3 and dice.random() < 0.5
    return {"size": size, "stride": dice.choice([1, 1, 2]), "padding": "VALID" if valid else "SAME"}


@grower
@grower
def conv(net, x, others, dice):
    return net.conv(x, dice.choice([x.shape[3], 4, 9]), activation=_activation(dice), **_window(x, dice))


@grower
def depthwise(net, x, others, dice):
    return net.depthwise(x, activation=_activation(dice), **_window(x, dice))


@grower
def upsample(net, x, others, dice):
    if x.size > 600:
        return None
    if dice.random() < 0.5:
        return net.op("RESIZE_NEAREST_NEIGHBOR", x, [x.shape[1] * 2, x.shape[2] + 1])
    return net.transpose_conv(x, 3, size=dice.randint(2, 4), padding=dice.choice(["SAME", "VALID"]))


@grower
def pool(net, x, others, dice):
    return net.pool(x, dice.choice(["MAX", "AVERAGE"]), **_window(x, dice))


@grower
def padded(net, x, others, dice):
    widths = [[0, 0], *([dice.randint(0, 2), dice.randint(0, 2)] for _ in range(2)), [0, dice.choice([0, 0, 0, 1])]]
    return dice.choice([conv, depthwise, pool])(net, net.op("PAD", x, widths), others, dice)


@grower
def activation(net, x, others, dice):
    name = dice.choice(["RELU", "RELU6", "LOGISTIC", "HARD_SWISH", "TANH", "swish"])
    return net.op("MUL", x, net.op("LOGISTIC", x)) if name == "swish" else net.op(name, x)


@grower
def scale_or_shift(net, x, others, dice):
    constant = net.constant(net.random.uniform(0.5, 2, dice.choice([(), x.shape[3:], (x.shape[2], 1)])))
    operands = dice.sample([x, constant], 2)
    return net.op(dice.choice(["ADD", "SUB", "MUL"]), *operands, fused_activation_function=_activation(dice))


@grower
@grower
def residual(net, x, others, dice):
    branch = net.conv(x, x.shape[3], size=dice.choice([1, 3])) if dice.random() < 0.6 else x
    other = dice.choice([image for image in others if image.shape == x.shape])
    return net.op(dice.choice(["ADD", "MUL"]), branch, other, fused_activation_function=_activation(dice))


@grower
def squeeze_and_excite(net, x, others, dice):
    pooled = net.op("MEAN", x, [1, 2], keep_dims=True)
    return net.op("MUL", x, net.op("LOGISTIC", net.conv(pooled, x.shape[3], size=1)))


@grower
def join(net, x, others, dice):
    if x.size > 1500:
        return None
    other = net.conv(x, x.shape[3], size=1, like=x)
    return net.op("CONCATENATION", *dice.sample([x, other], 2), axis=dice.randint(1, 3))


@grower
def rearrange(net, x, others, dice):
    batch, rows, columns, channels = x.shape
    starts = [0, *(dice.randint(0, extent // 3) for extent in x.shape[1:])]
    ends = [batch, dice.randint(starts[1] + 1, rows), columns, channels]
    return dice.choice(
        [
            lambda: net.op("TRANSPOSE", x, [0, *dice.sample([1, 2, 3], 3)]),
            lambda: net.op("RESHAPE", x, [batch, columns, rows, channels]),
            lambda: net.op("REVERSE_V2", x, [dice.randint(1, 3)]),
            lambda: net.op("STRIDED_SLICE", x, starts, ends, [1, 1, dice.randint(1, 2), 1]),
            lambda: net.op("SLICE", x, [0, 0, 0, 0], ends),
        ]
    )()


@grower
def channels_first(net, x, others, dice):
    y = net.op("TRANSPOSE", x, [0, 3, 1, 2])
    z = net.op("MUL", y, net.random.uniform(0.5, 2, (x.shape[3], 1, 1)), like=y)
    z = dice.choice(
        [
            lambda: net.op("PAD", z, [[0, 0], [0, 0], [1, 0], [0, 2]]),
            lambda: net.op("CONCATENATION", y, z, axis=1),
            lambda: net.op("RESHAPE", z, [*z.shape[:2], z.shape[3], z.shape[2]]),
            lambda: net.op("SUB", z, net.op("MEAN", z, [2, 3], keep_dims=True)),
            lambda: net.op("SLICE", z, [0, x.shape[3] // 2, 0, 0], [-1, -1, -1, -1]),
        ]
    )()
    return net.op("TRANSPOSE", z, [0, 2, 3, 1])


@grower
def atrous(net, x, others, dice):
    block = np.array([2, dice.randint(1, 3)], np.int32)
    extra = -np.array(x.shape[1:3], np.int32) % block
    spread = net.op("SPACE_TO_BATCH_ND", x, block, np.stack([block, block + extra], 1))
    result = net.depthwise(spread, padding="VALID") if dice.random() < 0.5 else net.conv(spread, 4, padding="VALID")
    return net.op("BATCH_TO_SPACE_ND", result, block, np.stack([0 * extra, extra], 1))


@grower
def dense(net, x, others, dice):
    y = net.dense(x, dice.choice([2, x.shape[3]]), activation=_activation(dice), keep_num_dims=dice.random() < 0.5)
    y = y if len(y.shape) == 4 else net.op("RESHAPE", y, [*x.shape[:3], -1])
    return net.op("ADD", x, y) if y.shape == x.shape else y
