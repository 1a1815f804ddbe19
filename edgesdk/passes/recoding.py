"""Removes conversions between int8 and uint8 that keep every value, since kernels read and write both."""

import numpy as np

from edgesdk.graph import Node, Tensor
from edgesdk.graph.formula import IDENTITY
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.storage import CONVERTERS
from edgesdk.passes.editor import Editor


def same_numbers(first: Tensor, second: Tensor) -> bool:
    """Whether both can hold exactly the same numbers."""
    if not (first.quantization and second.quantization) or first.dtype.itemsize != second.dtype.itemsize:
        return first.stored_like(second)
    shift = np.iinfo(second.dtype).min - np.iinfo(first.dtype).min
    same_scale = np.array_equal(first.quantization.scale, second.quantization.scale)
    return same_scale and np.array_equal(first.quantization.zero_point + shift, second.quantization.zero_point)


def drop_recoding(node: Node, editor: Editor) -> None:
    if node.op != Elementwise(IDENTITY):
        return
    source, output = node.inputs[0], node.output
    if source.shape != output.shape or source.is_constant or not same_numbers(source, output):
        return
    readers = editor.readers(output)
    if not editor.is_result(output) and all(isinstance(reader.op, CONVERTERS) for reader in readers):
        for reader in readers:
            editor.read_instead(reader, output, source)
    elif producer := editor.private_producer(source, *CONVERTERS):
        editor.write_instead(producer, node)
