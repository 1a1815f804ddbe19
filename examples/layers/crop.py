"""The custom operator Crop, in hand-written OpenCL C."""

from edgesdk.layers import ANY_TYPE, Example, Layer

crop = Layer(
    "Crop",
    attributes={"top": 0, "left": 0, "height": int, "width": int},
    quantization="same",
    tolerance=0,  # it only moves values, so even a GPU gives the same bits
    example=Example([(1, 48, 64, 8)], {"top": 3, "left": 5, "height": 32, "width": 40}),
)
crop.opencl("crop.cl", types=ANY_TYPE)


@crop.validates
def inside_the_image(node):
    box, (_, rows, columns, _) = node.attributes, node.inputs[0].shape
    if min(box.top, box.left) < 0 or box.top + box.height > rows or box.left + box.width > columns:
        return f"the box does not lie inside the {rows}x{columns} image"


@crop.shapes
def cropped_shape(node):
    batch, _, _, channels = node.inputs[0].shape
    return batch, node.attributes.height, node.attributes.width, channels


@crop.numpy(types=ANY_TYPE)
def reference(node, image):
    box = node.attributes
    return image[:, box.top : box.top + box.height, box.left : box.left + box.width]
