"""The custom operator WarpAffine: bilinear sampling through a matrix that is an input too.

The same function runs on the CPU, or with `backend: opencl` or `cuda` in the config, on a GPU.
"""

import numpy as np

from edgesdk.layers import Example, Layer, maths

warp = Layer("WarpAffine", attributes={"border": 0.0}, example=Example([(1, 96, 128, 3), (1, 2, 3)]))


@warp.validates
def image_and_matrix(node):
    image, matrix = node.inputs
    if len(image.shape) != 4 or matrix.shape != (image.shape[0], 2, 3):
        return "it takes images [N, H, W, C] and matrices [N, 2, 3]"


@warp.shapes
def same_shape(node):
    return node.inputs[0].shape


@warp.halide
def warp_affine(node, image, matrix):
    n, y, x, c = node.index
    image = image.padded(node.attributes.border)
    across, down = (matrix[n, row, 0] * x + matrix[n, row, 1] * y + matrix[n, row, 2] for row in (0, 1))
    left, top = maths.floor(across), maths.floor(down)
    column, row = maths.to_int(left), maths.to_int(top)

    def blend(first, second, weight):
        return first + (second - first) * weight

    upper, lower = (blend(image[n, r, column, c], image[n, r, column + 1, c], across - left) for r in (row, row + 1))
    return blend(upper, lower, down - top)


@warp.numpy
def reference(node, image, matrix):
    batch, height, width, _ = image.shape
    y, x = np.mgrid[:height, :width].astype(np.float32)
    m = matrix[..., None, None]
    across, down = (m[:, row, 0] * x + m[:, row, 1] * y + m[:, row, 2] for row in (0, 1))
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=node.attributes.border)
    result = np.zeros(image.shape)
    for row in (np.floor(down), np.floor(down) + 1):
        for column in (np.floor(across), np.floor(across) + 1):
            weight = (1 - abs(down - row)) * (1 - abs(across - column))
            rows, columns = (np.clip(at, -1, size).astype(int) + 1 for at, size in ((row, height), (column, width)))
            result += weight[..., None] * padded[np.arange(batch)[:, None, None], rows, columns]
    return result
