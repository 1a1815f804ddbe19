"""Small projects on disk, for tests of commands and bundles."""

import numpy as np
import yaml

from support.tflite import Net


def small_net(kind="int8", seed=0):
    """A convolution, a pool and a classifier. Tests share its shapes, and so its compiled kernels."""
    net = Net(kind, seed)
    x = net.conv(net.input((1, 8, 8, 3), name="image"), 8, activation="RELU", name="conv")
    x = net.op("RESHAPE", net.pool(x, name="pool"), [1, 128], name="flatten")
    net.dense(x, 5, name="logits")
    return net


def long_net(nodes):
    """Residual blocks of one shape, so that any number of nodes needs only a few kernels."""
    net = Net("int8")
    x = net.input((1, 8, 8, 8))
    for _ in range(nodes // 4):
        branch = net.pool(net.conv(x, 8, size=1, activation="RELU"), size=3, stride=1, padding="SAME")
        x = net.op("TANH", net.op("ADD", x, branch))
    return net


def write_project(folder, net=None, **settings):
    """Writes model.tflite, six samples in inputs.npy, and edgesdk.yaml with `settings`. Returns the config's path."""
    net = net or small_net()
    folder.mkdir(parents=True, exist_ok=True)
    net.save(folder / "model.tflite")
    np.save(folder / "inputs.npy", np.concatenate([net.samples(fresh=True)[0] for _ in range(6)]))
    config = folder / "edgesdk.yaml"
    config.write_text(yaml.safe_dump({"model": "model.tflite", "target": "host", **settings}))
    return config
