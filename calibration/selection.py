"""Chooses which units get more bits: those that remove the most error for their estimated time."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from edgesdk.calibration.precision import FLOAT, Precision, Unit
from edgesdk.calibration.quantizer import Quantizer
from edgesdk.calibration.sensitivity import Sensitivity
from edgesdk.codegen.cpus import Cpu
from edgesdk.emulator.cost import cycles
from edgesdk.graph import Node, Tensor

Move = dict[Unit, int]
# More bits also cost memory, which time does not show. So a move must remove this share of the remaining error.
_LEAST_GAIN = 0.005


class Selector:
    """Predicts the time and the error of any precision. The errors of separate units add up."""

    def __init__(self, quantizer: Quantizer, sensitivity: Sensitivity, cpu: Cpu) -> None:
        self._quantizer, self._sensitivity, self._cpu = quantizer, sensitivity, cpu
        layout = quantizer.layout
        self._convolutions = set(layout.convolutions())
        self._layers: defaultdict[Unit, list[Node]] = defaultdict(list)
        self._units: dict[Node, list[Unit]] = {}
        for node in layout.graph.nodes:
            roots = dict.fromkeys(layout.ties[t].root for t in (*node.inputs, *node.outputs) if t in layout.ties)
            self._units[node] = [*roots, node]
            for unit in self._units[node]:
                self._layers[unit].append(node)

    def latency(self, precision: Precision) -> float:
        """Relative to 8 bits throughout."""
        return self._cycles(self._units, precision) / self._narrow_cycles(precision)

    def error(self, precision: Precision) -> float:
        return self._error(self._sensitivity, precision)

    def promote(self, start: Precision, budget: float, goal: float) -> Precision:
        """Makes the best move that the latency `budget` allows, until the predicted error is down to `goal`."""
        bits = dict(start.bits)
        precision = replace(start, bits=bits)
        spare = (budget - self.latency(start)) * self._narrow_cycles(start)
        error = self.error(start)
        offers = {unit: self._offers(unit, precision) for unit in self._sensitivity}
        while error > goal:
            least = _LEAST_GAIN * error if math.isfinite(budget) else 0
            affordable = [offer for each in offers.values() for offer in each if offer[0] > least and offer[1] <= spare]
            if not affordable:
                break
            gain, cost, move = max(affordable, key=lambda offer: offer[0] / max(offer[1], 1))
            bits |= move
            error, spare = error - gain, spare - cost
            for unit in {unit for node in self._touched(move) for unit in self._units[node]} & offers.keys():
                offers[unit] = self._offers(unit, precision)
        return precision

    def _offers(self, unit: Unit, precision: Precision) -> list[tuple[float, float, Move]]:
        """The error that each way of widening the unit removes, and the cycles that it adds."""
        moves: list[Move] = [{unit: 16}] if precision.bits[unit] == 8 else []
        if isinstance(unit, Tensor):
            # A layer with a 16-bit input multiplies 16-bit weights at no further cost.
            readers = [n for n in self._layers[unit] if n in self._sensitivity and self._units[n][0] is unit]
            moves += [move | dict.fromkeys(readers, 16) for move in moves if readers]
            if precision.bits[unit] < FLOAT and self._sensitivity[unit][16] > 0.01 * self._sensitivity[unit][8]:
                moves.append({unit: FLOAT})
        offers = []
        for move in moves:
            layers, after = self._touched(move), replace(precision, bits=ChainMap(move, precision.bits))  # type: ignore[arg-type]
            units = [each for each in dict.fromkeys([*move, *layers]) if each in self._sensitivity]
            gain = self._error(units, precision) - self._error(units, after)
            offers.append((gain, self._cycles(layers, after) - self._cycles(layers, precision), move))
        return offers

    def _touched(self, move: Move) -> list[Node]:
        return list(dict.fromkeys(node for unit in move for node in self._layers[unit]))

    def _error(self, units: Iterable[Unit], precision: Precision) -> float:
        return sum(self._unit_error(unit, precision) for unit in units)

    def _unit_error(self, unit: Unit, precision: Precision) -> float:
        errors, bits, quantizer = self._sensitivity[unit], precision.bits[unit], self._quantizer
        if isinstance(unit, Tensor):
            return errors[bits]
        input_bits = quantizer.bits_of(unit.inputs[0], precision)
        if input_bits == 16 and quantizer.has_integer_sums(unit, precision):
            return max(errors[bits], errors[8] * (127 / quantizer.levels(unit)) ** 2)
        return errors[FLOAT if input_bits == FLOAT else bits]

    def _narrow_cycles(self, precision: Precision) -> float:
        return max(self._cycles(self._units, replace(precision, bits=dict.fromkeys(precision.bits, 8))), 1)

    def _cycles(self, layers: Iterable[Node], precision: Precision) -> float:
        def layer_cycles(node: Node) -> float:
            def width(tensor: Tensor) -> int:
                if node in self._convolutions and tensor is node.inputs[1]:
                    return (precision.bits[node] if self._quantizer.has_integer_sums(node, precision) else FLOAT) // 8
                return self._quantizer.bits_of(tensor, precision) // 8

            return cycles(node, self._cpu, width)

        return sum(map(layer_cycles, layers))
