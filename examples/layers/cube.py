"""The TFLite custom operator Cube. In 8 bits it becomes a lookup table."""

from edgesdk.layers import Layer

cube = Layer("Cube")


@cube.elementwise
def formula(x):
    return x * x * x
