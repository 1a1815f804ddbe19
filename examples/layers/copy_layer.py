"""The custom operator Copy, in C, on all of the model's threads."""

from edgesdk.layers import ANY_TYPE, Layer

copy = Layer("Copy", quantization="same")
copy.c("copy.c", types=ANY_TYPE)


@copy.shapes
def same_shape(node):
    return node.inputs[0].shape


@copy.numpy(types=ANY_TYPE)
def reference(node, x):
    return x
