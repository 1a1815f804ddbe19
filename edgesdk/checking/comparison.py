"""Compares every layer of a program with the source model in its own runtime.

The source's operators get the very inputs that the layer got. So errors cannot add up from layer to layer, nothing
later can hide a fault, and a choice such as an argmax is made from equal numbers.
"""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgesdk.base.errors import CheckError
from edgesdk.base.labels import lone_label
from edgesdk.base.text import counted, printable
from edgesdk.checking import tolerance
from edgesdk.checking.detections import same_detections, same_when_padded
from edgesdk.checking.samples import Frames, frames_to_compare
from edgesdk.checking.segments import Counterpart, Segment, Segmenter
from edgesdk.frontends.formats import frontend_of
from edgesdk.frontends.frontend import Frontend
from edgesdk.frontends.source import Part, SourceModel, SourceNode, Subgraph, Values
from edgesdk.graph import Graph, Tensor
from edgesdk.graph.ops.blocks import BlockDense
from edgesdk.graph.ops.maths import Elementwise
from edgesdk.graph.ops.selection import Detect
from edgesdk.graph.tensor import Array
from edgesdk.runtime.edgesdk_runtime import Model

log = logging.getLogger(__name__)

_BATCH_BYTES = 128 << 20
_MOST_NUDGED = 12
_MOST_NAMED = 5
_PLACED = {"custom": "with a custom layer", "fallback": "that LiteRT runs anyway"}


def check_against_source(
    model: SourceModel,
    home: Subgraph,
    graph: Graph,
    program: Path,
    pairs: Mapping[str, Counterpart],
    samples: Frames,
    *,
    imported: Graph,
    constants: Mapping[str, Array],
    own_detection: bool = False,
) -> str:
    """Raises CheckError if a layer of `graph`, which `program` runs, computes something else than the source does.

    `home` is the subgraph that became `imported`, with `constants` for some of its inputs. With `own_detection`, the
    config changed how it picks boxes. It returns a sentence on what was covered.
    """
    frames, frontend = frames_to_compare(graph, samples), frontend_of(model.format)
    traced = _trace(graph, program, frames)
    stored = {tensor.name: tensor for tensor in graph.tensors() if tensor.name in traced}
    pairs = {name: pair for name, pair in pairs.items() if name in stored and stored[name].stored_like(pair.tensor)}
    shared = {pair.tensor.name: list(map(pair.arranged, traced[name])) for name, pair in pairs.items()}
    shared |= {name: [value] * len(frames) for name, value in constants.items()}
    values = {**traced, **shared}
    segmenter = Segmenter(model, home, imported, graph, pairs, shared.keys())
    placements = {record.name: record.placement for record in graph.source_nodes}
    left_out = {segment: _exemption(segment, placements, own_detection) for segment in segmenter.segments()}
    compared = (segment for segment, reason in left_out.items() if not reason)
    # These round their inputs to 16 bits.
    rounding = {name for node in graph.nodes if isinstance(node.op, BlockDense) for name in node.sources}
    cases = [
        _Case(s, values, any(node.op in frontend.coarse_operators or node.name in rounding for node in s.nodes))
        for s in compared
    ]
    with np.errstate(all="ignore"):
        _Judge(model, home, segmenter, shared, len(frames)).judge(cases)
    if faulty := [case for case in cases if case.is_faulty]:
        raise CheckError(_fault_text(faulty, frontend))
    left_out |= {
        case.segment: f"that {frontend.runtime} could not run on these samples" for case in cases if not case.wrong
    }
    log.info("  %s", coverage := _coverage_text(left_out, len(frames), frontend.runtime))
    return coverage


def _trace(graph: Graph, program: Path, frames: Frames) -> Values:
    """State carries on from frame to frame, as it will in the source."""
    names = [tensor.name for tensor in graph.inputs]
    with Model(program) as model:
        traces = [dict(zip(names, frame, strict=True)) | model.trace(*frame) for frame in frames]
    values = {name: [trace[name] for trace in traces] for name in traces[0]}
    carried = (state for state in graph.states if state.following.name in values)
    return values | {state.current.name: [state.initial, *values[state.following.name][:-1]] for state in carried}


def _exemption(segment: Segment, placements: Mapping[str, str], own_detection: bool) -> str | None:
    for node in segment.nodes:
        # The operators that a composite is made of are named after it.
        names = [node.name] if node.name in placements else [n for n in placements if n.startswith(f"{node.name}/")]
        if reason := next((_PLACED[placements[name]] for name in names if placements[name] in _PLACED), None):
            return reason
    return "that `postprocess` changes" if own_detection and isinstance(segment.layer.op, Detect) else None


@dataclass(eq=False)
class _Case:
    """What is known of one segment. Mappings are by an output and the number of a frame."""

    segment: Segment
    traced: Values
    coarse: bool
    # The values that differ from those of every back end so far, or None where there is no such value.
    wrong: dict[tuple[Tensor, int], Array | None] = field(default_factory=dict)
    # What other roundings inside the segment do to its outputs. It is measured only once something differs.
    spread: dict[tuple[Tensor, int], Array] | None = None
    # Frames in which the segment reads a NaN, or makes one inside. Runtimes differ on what follows from that.
    undefined: set[int] = field(default_factory=set)
    example: str = ""

    @property
    def is_faulty(self) -> bool:
        return any(mask is not None for mask in self.wrong.values())

    def terms(self, values: Array) -> int:
        """How many inputs may have been added up in each of these values."""
        return max((self.traced[tensor.name][0].size for tensor in self.segment.inputs), default=0) // (
            values.size or 1
        )

    def compare(self, reference: Values) -> None:
        if self.segment.picks_boxes:
            return self._compare_detections(reference)
        for tensor in self.segment.outputs:
            for frame, expected in enumerate(reference[tensor.name]):
                if (before := self.wrong.get((tensor, frame), np.True_)) is not None:
                    mask = before & self._differences(tensor, frame, expected)
                    self.wrong[tensor, frame] = mask if mask.any() else None

    def _differences(self, tensor: Tensor, frame: int, expected: Array) -> Array:
        actual = self.traced[tensor.name][frame]
        if actual.squeeze().shape != expected.squeeze().shape:
            self.example = f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
            return np.ones(actual.shape, bool)
        expected = expected.reshape(actual.shape)
        if tolerance.plainly_equal(actual, expected):
            return np.zeros((), bool)
        gaps = tolerance.distance(actual, expected)
        allowed = tolerance.rounding_error(tensor, expected, self.terms(actual), coarse=self.coarse)
        rounds_once = not (self.segment.inner or self.segment.drifts)
        if rounds_once and tensor.quantization and tensor.dtype.itemsize == 1 and tolerance.is_biased(actual, expected):
            allowed = 0
        spread = (self.spread or {}).get((tensor, frame))
        if spread is not None:
            # A few trials leave some values unmoved by chance, so each also gets the mean.
            allowed = allowed + spread + (spread.mean(where=np.isfinite(spread)) if tensor.is_real else 0)
        mask = np.asarray(~(gaps <= allowed))
        if not mask.any():
            return mask
        if expected.dtype.kind in "fc":  # Outside a function's domain, or past an overflow, any result will do.
            mask &= np.isfinite(expected)
        elif expected.dtype.kind in "iu" and not tensor.is_real and self._casts_floats():
            mask &= ~np.isin(actual, (np.iinfo(actual.dtype).min, np.iinfo(actual.dtype).max))
        near_ties = spread is not None and not tensor.is_real and mask.sum() <= np.count_nonzero(spread)
        recurs = spread is not None and self.segment.hidden and tensor.is_real
        drift = recurs and tolerance.only_drifts(
            tensor, actual, expected, np.asarray(spread), quantized=self.segment.drifts
        )
        if near_ties or drift or frame in self.undefined or not mask.any():
            return np.zeros_like(mask)
        worst = np.unravel_index(np.where(mask, np.nan_to_num(gaps, nan=np.inf), -1).argmax(), mask.shape)
        ours, theirs = (tensor.real(array)[worst] for array in (actual, expected))
        self.example = self.example or (
            f"differs in {mask.sum():,} of {counted(mask.size, 'value')}: one is {ours:.6g}, not {theirs:.6g}"
        )
        return mask

    def _casts_floats(self) -> bool:
        """A cast that is out of range saturates here, and is undefined in the source."""
        layer = self.segment.layer
        return isinstance(layer.op, Elementwise) and any(tensor.dtype.kind == "f" for tensor in layer.inputs)

    def _compare_detections(self, reference: Values) -> None:
        outputs, verdicts = self.segment.outputs, []
        for frame, expected in enumerate(zip(*(reference[tensor.name] for tensor in outputs), strict=True)):
            actual = [self.traced[tensor.name][frame] for tensor in outputs]
            if self.segment.padded:
                verdicts.append(same_when_padded(actual, expected))
            else:
                scores = self.segment.layer.inputs[1]
                stored = scores.values if scores.is_constant else self.traced[scores.name][frame]
                verdicts.append(same_detections(actual, expected, scores.real(stored)))
        if verdicts and self.wrong.get((outputs[0], 0), np.True_) is not None:
            # An overlap that lies right at the threshold may fall either way, so one frame that agrees is enough.
            self.wrong[outputs[0], 0] = np.ones(1, bool) if False in verdicts and True not in verdicts else None
            self.example = "picks other boxes"


@dataclass(frozen=True)
class _Judge:
    model: SourceModel
    home: Subgraph
    segmenter: Segmenter
    shared: Values
    frames: int

    def judge(self, cases: Sequence[_Case]) -> None:
        """A value is wrong if no back end comes near it. Most cases are settled by the first.

        Measuring a spread takes many runs, so it waits until the second has been tried too.
        """
        back_ends = list(frontend_of(self.model.format).back_ends)
        for back_end, measures in [*((each, False) for each in back_ends[:2]), *((each, True) for each in back_ends)]:
            cases = [case for case in cases if case.is_faulty or not case.wrong]
            results = self._run([(case.segment, self._part(case.segment)) for case in cases], back_end)
            for case, reference in zip(cases, results, strict=True):
                case.compare(reference)
                if measures and case.is_faulty and case.spread is None and not case.segment.picks_boxes:
                    self._measure_spread(case, reference, back_end)
                    case.example = ""
                    case.compare(reference)

    def _measure_spread(self, case: _Case, reference: Values, back_end: str) -> None:
        """Rounds each tensor that the layer does not store another way, to see what that alone would change."""
        segment, random = case.segment, np.random.default_rng(0)
        inner = segment.inner[:: len(segment.inner) // _MOST_NUDGED + 1]
        inputs = [t for t in segment.inputs if t.dtype.kind in "fc" or (t.quantization and segment.drifts)]
        values = {tensor.name: self.shared[tensor.name] for tensor in inputs}
        if inner:
            asked = Part(segment.nodes, self._part(segment).inputs, [tensor.name for tensor in inner])
            values |= next(self._run([(segment, asked)], back_end))
        values = {name: frames for name, frames in values.items() if frames}
        case.undefined = {n for frames in values.values() for n, array in enumerate(frames) if np.isnan(array).any()}
        case.spread = {}
        for name, frames in values.items():
            padded = [*frames, *[frames[-1]] * (self.frames - len(frames))]
            roundings = tolerance.roundings(padded, 0 if name in self.shared else case.terms(frames[0]), random)
            parts = [(segment, self._part(segment, {name: nudged})) for nudged in roundings]
            trials = list(self._run(parts, back_end))
            for tensor in segment.outputs:
                for frame, expected in enumerate(reference[tensor.name]):
                    moved = [array for trial in trials for array in trial[tensor.name][frame : frame + 1]]
                    if moved and expected.size == tensor.size:
                        gap = np.max([tolerance.distance(array, expected) for array in moved], 0).reshape(tensor.shape)
                        gap = np.where(np.isnan(gap), np.inf, gap).astype(np.float32)
                        case.spread[tensor, frame] = case.spread.get((tensor, frame), 0) + gap

    def _part(self, segment: Segment, replaced: Values | None = None) -> Part:
        nodes = self.segmenter.needed(segment.outputs, replaced) if replaced else segment.nodes
        read = {tensor.name for node in nodes for tensor in node.present_inputs}
        inputs = {tensor.name: self.shared[tensor.name] for tensor in segment.inputs if tensor.name in read}
        return Part(nodes, inputs | dict(replaced or {}), [tensor.name for tensor in segment.outputs])

    def _run(self, parts: Sequence[tuple[Segment, Part]], back_end: str) -> Iterator[Values]:
        for batch in self._batches(parts):
            yield from self._run_together(batch, back_end)

    def _batches(self, parts: Sequence[tuple[Segment, Part]]) -> Iterator[list[Part]]:
        """Copies of one variable would be the same variable, so a stateful part runs alone."""
        batch: list[Part] = []
        total = 0.0
        for segment, part in parts:
            size = self.frames * sum(tensor.nbytes for tensor in (*segment.inputs, *segment.outputs))
            size = _BATCH_BYTES if segment.stateful else size
            if batch and total + size > _BATCH_BYTES:
                yield batch
                batch, total = [], 0
            batch.append(part)
            total += size
        if batch:
            yield batch

    def _run_together(self, parts: list[Part], back_end: str) -> list[Values]:
        """Halves a batch until whatever the runtime refuses stands alone."""
        results = frontend_of(self.model.format).run_source(self.model, self.home, parts, self.frames, back_end)
        if len(parts) == 1 or all(len(frames) == self.frames for frames in results[0].values()):
            return results
        half = len(parts) // 2
        return self._run_together(parts[:half], back_end) + self._run_together(parts[half:], back_end)


def _operators_text(nodes: Collection[SourceNode]) -> str:
    named = [f"{node.op} {printable(lone_label(node.name))!r}" for node in nodes][-_MOST_NAMED:]
    return ", ".join(named) + (f" and {len(nodes) - len(named)} before them" if len(nodes) > len(named) else "")


def _fault_text(cases: Sequence[_Case], frontend: Frontend) -> str:
    lines, remedy = [], "do without these operators, replace them with custom layers"
    if frontend.excerpt:
        remedy = f"have {frontend.runtime} run these operators, name them in fallback.deny_names"
    for case in cases[:_MOST_NAMED]:
        segment = case.segment
        computed = {tensor.name for tensor in (*segment.inner, *segment.outputs)}
        nodes = [node for node in segment.nodes if any(tensor.name in computed for tensor in node.outputs)]
        layer = printable(lone_label(segment.layer.name))
        lines.append(f"\n  layer {layer!r}, made of {_operators_text(nodes)}, {case.example}")
    return (
        f"{counted(len(cases), 'layer')} gave other results than {frontend.runtime} on the same inputs:"
        f"{''.join(lines)}\nThis is a fault in edgesdk. To {remedy}"
    )


def _coverage_text(left_out: Mapping[Segment, str | None], frames: int, runtime: str) -> str:
    checked = {node for segment, reason in left_out.items() if not reason for node in segment.nodes}
    others = {node: reason for segment, reason in left_out.items() for node in segment.nodes if node not in checked}
    reasons = ", ".join(f"{count} {reason}" for reason, count in Counter(others.values()).items())
    text = f"checked against {runtime}, layer by layer on {counted(frames, 'sample')}: "
    text += f"{len(checked):,} of {counted(len(checked) + len(others), 'source operator')}"
    return f"{text}; left out: {reasons}" if reasons else text
