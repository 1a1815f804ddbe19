"""What a plan means in bytes, as JSON for the summary and the report, and as text for people."""

from dataclasses import asdict
from typing import cast

from edgesdk.base.text import counted, table
from edgesdk.documents.summary import MemoryMap, MemoryRecord, MemorySummary, SpaceSummary
from edgesdk.planning.plan import ALIGNMENT, Compute, Plan


def memory_summary(plan: Plan, scratch_bytes: int, weight_bytes: int, threads_bytes: int = 0) -> MemorySummary:
    def record(name: str, kind: str, size: int) -> MemoryRecord:
        return {"space": name, "kind": kind, "alignment": ALIGNMENT, "size": size}

    return {
        "activation_bytes": plan.activation_bytes,
        "scratch_bytes": scratch_bytes,
        "threads_bytes": threads_bytes,
        "weight_bytes": weight_bytes,
        "lower_bound_bytes": plan.lower_bound,
        "gap_bytes": plan.activation_bytes - plan.lower_bound,
        "whole_tensor_bytes": plan.whole_tensor_peak,
        "records": [
            *(record(space.name, "persistent" if space.persistent else "scratch", space.size) for space in plan.spaces),
            record("kernels, per thread", "scratch", scratch_bytes),
            record("weights, mapped read-only", "persistent", weight_bytes),
        ],
        "fused": [[node.name for node in chain] for chain in plan.chains],
    }


def memory_table(memory: MemorySummary) -> list[str]:
    """A summary's `memory` as lines of plain text."""
    rows = [(row["space"], row["kind"], row["alignment"], row["size"]) for row in memory["records"]]
    lines = table(("space", "kind", "alignment", "bytes"), rows).splitlines()
    gap = memory["gap_bytes"] / max(memory["lower_bound_bytes"], 1)
    lines.append(
        f"activations: {memory['activation_bytes']:,} bytes, {gap:.1%} above this schedule's lower bound; "
        f"whole tensors need {memory['whole_tensor_bytes']:,}"
    )
    if chains := memory["fused"]:
        lines.append(
            f"fused into stripes: {counted(sum(map(len, chains)), 'layer')} in {counted(len(chains), 'chain')}"
        )
    if size := memory.get("threads_bytes"):
        lines.append(f"with several threads: {size:,} bytes more, in which chains run whole")
    return lines


def memory_map(plan: Plan) -> MemoryMap:
    """Views, and layers that work in place, share bytes."""
    return {
        "spaces": [cast(SpaceSummary, asdict(space)) for space in plan.spaces],
        "steps": [step.node.name if isinstance(step, Compute) else None for step in plan.steps],
        "regions": [
            {
                "name": region.name,
                "space": region.address.space,
                "offset": region.address.offset,
                "size": region.size,
                "first": region.first,
                "last": region.last,
                "window": region.window,
            }
            for region in plan.regions
        ],
    }
