"""Works out a formula for all the values of its bytes at compile time, to the very bits that a kernel would compute."""

import functools
from collections.abc import Sequence

import halide as hl
import numpy as np

from edgesdk.graph import Quantization, Tensor
from edgesdk.graph.formula import Apply, Clamp, Formula, Number, Operand, Requantize
from edgesdk.graph.tensor import Array
from edgesdk.kernels.formula import evaluate

ENTRIES = 256
# These are the same on any machine, and need no compiling.
_AS_IN_NUMPY = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


def table_of(formula: Formula, source: Tensor, output: Tensor) -> Array:
    """What the output stores for each bit pattern of the source. The formula is one that `has_table`."""
    numbers = source.real(np.arange(ENTRIES, dtype=np.uint8).view(source.dtype)).astype(np.float32)
    return stored_results(formula, [numbers], output)


def stored_results(formula: Formula, operands: Sequence[Array], output: Tensor) -> Array:
    """For operands that are equally long lists of float32."""

    def value(part: Formula) -> Array:
        match part:
            case Operand(index):
                return operands[index]
            case Number(number):
                return np.full_like(operands[0], number)
            case Clamp(of, low, high):
                x, least, greatest = value(of), np.float32(low), np.float32(high)
                return np.where(x < least, least, np.where(x > greatest, greatest, x))
            case Requantize(of, dtype, scale, zero_point):
                storage = Quantization.of(scale, zero_point)
                return storage.dequantize(_quantized(value(of), storage, np.dtype(dtype)))
            case Apply("pow", (base, Number() as exponent)):  # Some exponents have arithmetic of their own.
                return _computed(Apply("pow", (Operand(0), exponent)), [value(base)])
            case Apply(function, arguments) if function in _AS_IN_NUMPY:
                return np.asarray(_AS_IN_NUMPY[function](*map(value, arguments)))
        places = tuple(map(Operand, range(len(part.arguments))))
        return _computed(Apply(part.function, places), list(map(value, part.arguments)))

    with np.errstate(all="ignore"):
        results = value(formula)
        if output.quantization:
            return _quantized(results, output.quantization, output.dtype)
    return np.where(np.isnan(results), np.float32("nan"), results)


def _quantized(numbers: Array, storage: Quantization, dtype: np.dtype[np.generic]) -> Array:
    return storage.quantize(np.where(np.isnan(numbers), -np.inf, numbers), dtype)


def _computed(function: Apply, arguments: Sequence[Array]) -> Array:
    results = np.empty_like(arguments[0])
    _compiled(function)(np.stack(arguments), results)
    return results


@functools.cache
def _compiled(function: Apply) -> hl.Callable:
    """The kernels' own code for one function, built for this PC. Every layer's table shares it."""
    arguments, results, entry = hl.ImageParam(hl.Float(32), 2, "arguments"), hl.Func("results"), hl.Var("entry")
    results[entry] = evaluate(function, [arguments[entry, number] for number in range(len(function.arguments))])
    return results.compile_to_callable([arguments], hl.Target("host-strict_float-no_asserts-no_bounds_query"))
