"""Recognizes layer and instance normalization, however an exporter spelled it.

From each mean it follows the layers downstream with algebra: every tensor is a polynomial in the input, its mean,
its variance and 1 / sqrt(variance + epsilon). The last tensor that comes to gain * normalized + shift is the result.
Only float layers are looked at, since a quantized model keeps its own roundings.
"""

import heapq
import math
from dataclasses import dataclass, field, replace

import numpy as np

from edgesdk.graph import Node, Tensor
from edgesdk.graph.formula import Apply, Clamp, Formula, Number, Operand
from edgesdk.graph.ops.maths import Elementwise, Normalize, Reduce
from edgesdk.graph.ops.movement import Remap, Reshape
from edgesdk.graph.remaps import broadcasting
from edgesdk.graph.tensor import Array, Shape
from edgesdk.passes.editor import Editor

Powers = tuple[int, int, int, int]  # Of the input, the mean, the variance and the inverse deviation.
Polynomial = dict[Powers, Array]
ONE, INPUT, MEAN, VARIANCE = (0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0)
_INPUT_INVERSE, _MEAN_INVERSE = (1, 0, 0, 1), (0, 1, 0, 1)
_MOST_LAYERS = 40


class _NotANormError(Exception):
    """The layer does something that no normalization does."""


def _term(powers: Powers, factor: float | Array = 1.0) -> Polynomial:
    return {powers: np.asarray(factor, np.float64)}


def _add(first: Polynomial, second: Polynomial, sign: int = 1) -> Polynomial:
    total = dict(first)
    for powers, factor in second.items():
        total[powers] = total.get(powers, 0) + sign * factor
        # Factors such as n * float32(1 / n) cancel only nearly.
        if powers != ONE and (np.abs(total[powers]) <= 1e-6 * np.abs(factor)).all():
            del total[powers]
    return total


def _multiply(first: Polynomial, second: Polynomial) -> Polynomial:
    if len(first) * len(second) > 9:
        raise _NotANormError
    product: Polynomial = {}
    for (x, m, v, r), left in first.items():
        for (dx, dm, dv, dr), right in second.items():
            product = _add(product, _term((x + dx, m + dm, v + dv, r + dr), left * right))
    return product


def _scalar(factor: Array) -> float:
    if factor.size != 1:
        raise _NotANormError
    return float(factor.item())


@dataclass
class _Algebra:
    source: Tensor
    axes: tuple[int, ...]
    epsilon: float | None = None
    known: dict[Tensor, Polynomial] = field(default_factory=dict)

    @property
    def collapsed(self) -> Shape:
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(self.source.shape))

    def layer(self, node: Node) -> Polynomial:
        if not isinstance(node.op, Elementwise | Reduce | Reshape | Remap):
            raise _NotANormError
        op, first = node.op, node.inputs[0]
        if any(t.dtype != np.float32 or not (t in self.known or t.is_constant) for t in node.inputs):
            raise _NotANormError
        if node.output.dtype != np.float32 or node.output.size not in (self.source.size, math.prod(self.collapsed)):
            raise _NotANormError
        if isinstance(op, Elementwise):
            shapes = {tensor.shape for tensor in node.inputs if not tensor.is_constant}
            # Statistics that have lost their axes may meet only each other, and plain numbers.
            aligned = shapes <= {self.source.shape, self.collapsed}
            if aligned or (len(shapes) == 1 and all(t.size == 1 for t in node.inputs if t.is_constant)):
                operands = [self.known[t] if t in self.known else _term(ONE, t.values) for t in node.inputs]
                return self._formula(op.formula, operands)
        elif isinstance(op, Reduce) and op.kind in ("mean", "sum"):
            if (op.axes, first.shape) == (self.axes, self.source.shape):
                count = self.source.size // node.output.size
                return _multiply(self._average(self.known[first]), _term(ONE, count if op.kind == "sum" else 1))
        elif first.size < self.source.size and all(factor.size == 1 for factor in self.known[first].values()):
            spreads = op == broadcasting(self.collapsed, self.source.shape) and node.output.shape == self.source.shape
            if spreads or isinstance(op, Reshape):
                return self.known[first]
        raise _NotANormError

    def _average(self, polynomial: Polynomial) -> Polynomial:
        moments = [_term(ONE), _term(MEAN), _term(VARIANCE) | _term((0, 2, 0, 0))]
        total: Polynomial = {}
        for (x, m, v, r), factor in polynomial.items():
            if not 0 <= x <= 2:
                raise _NotANormError
            total = _add(total, _multiply(moments[x], _term((0, m, v, r), _scalar(factor))))
        return total

    def _formula(self, formula: Formula, operands: list[Polynomial]) -> Polynomial:
        def of(part: Formula) -> Polynomial:
            return self._formula(part, operands)

        match formula:
            case Operand(index):
                return operands[index]
            case Number(value):
                return _term(ONE, value)
            case Apply("add" | "sub" as function, (left, right)):
                return _add(of(left), of(right), 1 if function == "add" else -1)
            case Apply("neg", (only,)):
                return _add({}, of(only), -1)
            case Apply("mul", (left, right)):
                return _multiply(of(left), of(right))
            case Apply("square", (only,)) | Apply("pow", (only, Number(2))):
                return _multiply(of(only), of(only))
            case Apply("squared_difference", (left, right)):
                difference = _add(of(left), of(right), -1)
                return _multiply(difference, difference)
            case Apply("div", (left, right)) if len(of(right)) == 1:
                (((x, m, v, r), factor),) = of(right).items()
                return _multiply(of(left), _term((-x, -m, -v, -r), 1 / factor))
            case Apply("rsqrt", (only,)) | Apply("pow", (only, Number(-0.5))):
                return self._root(of(only), -1)
            case Apply("sqrt", (only,)) | Apply("pow", (only, Number(0.5))):
                return self._root(of(only), 1)
            case Apply("maximum", (only, Number(0)) | (Number(0), only)) | Clamp(only, 0, math.inf):
                if of(only).keys() == {VARIANCE} and (of(only)[VARIANCE] > 0).all():  # A guard against rounding.
                    return of(only)
        raise _NotANormError

    def _root(self, polynomial: Polynomial, sign: int) -> Polynomial:
        """sqrt(a * variance + b) to the power `sign`."""
        if polynomial.keys() - {ONE} != {VARIANCE} or not (weight := _scalar(polynomial[VARIANCE])) > 0:
            raise _NotANormError
        epsilon = _scalar(polynomial.get(ONE, np.zeros(()))) / weight
        if self.epsilon not in (None, epsilon) or not 0 <= epsilon < math.inf:
            raise _NotANormError
        self.epsilon = epsilon
        return _term((0, 0, 0, -sign), weight ** (sign / 2))


def recognize_norms(node: Node, editor: Editor) -> None:
    if not isinstance(node.op, Reduce) or node.op.kind not in ("mean", "sum") or node.inputs[0].dtype != np.float32:
        return
    source = node.inputs[0]
    algebra = _Algebra(source, node.op.axes, known={source: _term(INPUT)})
    found = None
    pending = [(editor.place(reader), reader) for reader in editor.readers(source)[:_MOST_LAYERS]]
    heapq.heapify(pending)
    seen = {reader for _, reader in pending}
    while pending and len(algebra.known) < _MOST_LAYERS:
        _, layer = heapq.heappop(pending)
        try:
            polynomial = algebra.known[layer.output] = algebra.layer(layer)
        except _NotANormError:
            continue
        if layer.output.shape == source.shape and _is_norm(polynomial):
            # Go on to the gain and shift only while nothing else needs the result so far.
            if found and not editor.private_producer(found.output):
                break
            found = layer
        for reader in set(editor.readers(layer.output)) - seen:
            seen.add(reader)
            heapq.heappush(pending, (editor.place(reader), reader))
    if found and algebra.epsilon is not None:
        polynomial = algebra.known[found.output]
        gain, shift = polynomial[_INPUT_INVERSE], polynomial.get(ONE, np.zeros(()))
        plain = np.allclose(gain, 1, rtol=1e-6, atol=0) and not shift.any()
        extras = [] if plain else [editor.constant(found.output, part) for part in np.broadcast_arrays(gain, shift)]
        op = Normalize("standard", algebra.axes, algebra.epsilon)
        editor.replace(found, replace(found, op=op, inputs=[source, *extras]))


def _is_norm(polynomial: Polynomial) -> bool:
    if polynomial.keys() - {ONE} != {_INPUT_INVERSE, _MEAN_INVERSE}:
        return False
    finite = all(np.isfinite(factor).all() for factor in polynomial.values())
    return finite and np.allclose(polynomial[_INPUT_INVERSE], -polynomial[_MEAN_INVERSE], rtol=1e-6, atol=0)
