"""A max pool that takes the place of the built-in one."""

from edgesdk.layers import ANY_TYPE, Layer, maths

pool = Layer("MaxPool", replaces="MAX_POOL_2D", quantization="same")


@pool.halide(types=ANY_TYPE)  # a maximum needs no conversion to float
def max_pool(node, image):
    options = node.attributes
    n, y, x, c = node.index

    def window(axis, position, size, stride):
        # SAME padding puts half of the excess first. Past an edge the image repeats, which a maximum ignores.
        excess = (node.output.shape[axis] - 1) * stride + size - image.shape[axis]
        return [position * stride - max(excess, 0) // 2 + step for step in range(size)]

    rows = window(1, y, options.filter_height, options.stride_h)
    columns = window(2, x, options.filter_width, options.stride_w)
    return maths.maximum(image[n, row, column, c] for row in rows for column in columns)
