"""Times layers' other schedules on a board, and records in the bundle those that win."""

import logging
import math
import time
from collections.abc import Mapping

from edgesdk.base.errors import CheckError, InputError
from edgesdk.bundle import Bundle
from edgesdk.bundle.writing import write_tuned
from edgesdk.codegen.linking import board_program
from edgesdk.codegen.toolchain import runtime_version
from edgesdk.commands.project import BundleLike, Project
from edgesdk.commands.project.boards import Directory
from edgesdk.config import ConfigLike
from edgesdk.deploy.boards.probe import probe_hardware
from edgesdk.deploy.boards.requirements import choose_cpu
from edgesdk.deploy.releases.programs import release_program
from edgesdk.deploy.timing import describe_place, is_emulated
from edgesdk.deploy.tuning.contest import original_on
from edgesdk.deploy.tuning.search import schedules_of, search
from edgesdk.deploy.tuning.variants import Variants
from edgesdk.documents.manifest import read_manifest
from edgesdk.documents.results import Tuning
from edgesdk.emulator.programs import host_program
from edgesdk.planning.report import memory_map, memory_summary
from edgesdk.targets.cpus import Cpu

log = logging.getLogger(__name__)


def tune(
    board: str, *, seconds: float = 120.0, threads: int = 1, bundle: BundleLike = None, config: ConfigLike = None
) -> Tuning:
    """Searches for about `seconds`. The bundle's file changes only if whole frames are then faster on the board."""
    if not (1 <= threads <= 64 and 0 < seconds < math.inf):
        raise InputError("threads must be from 1 to 64, and seconds above 0")
    start, project = time.monotonic(), Project.open(bundle, config)
    # A Bundle that the caller opened may be from before an earlier tuning.
    untuned = Bundle.open(project.bundle.path)
    with Directory.of(project).open(board) as connected:
        hardware = probe_hardware(connected)
        cpu, where = choose_cpu(hardware, untuned.cpu), describe_place(connected, hardware)
        log.info("tuning %s on %s, for about %g s", untuned.name, where, seconds)
        variants = Variants(untuned, cpu)
        alternatives = variants.alternatives()
        if is_emulated(hardware):
            log.warning("%s is emulated, so no schedule is tried. Tune on the real board", connected.name)
        with original_on(connected, hardware, release_program(untuned, cpu), untuned.samples(), threads) as original:
            found = search(
                {} if is_emulated(hardware) else alternatives,
                original.times(),
                lambda choices: original.against(board_program(variants.linkable_program(choices))),
                seconds - (time.monotonic() - start),
                variants.fits,
            )
    if found.winners:
        _record(untuned, cpu, variants, schedules_of(found.winners))
    previous = variants.current()
    return {
        "name": untuned.name,
        "identity": untuned.identity,
        "board": board,
        "where": where,
        "cpu": cpu.name,
        "threads": threads,
        "candidates": sum(map(len, alternatives.values())),
        "tried": found.tried,
        "before_ms": found.before_ms,
        "after_ms": found.after_ms,
        "layers": [
            {
                "name": name,
                "previous": previous[name],
                "schedule": winner.schedule,
                "before_ms": winner.before_ms,
                "after_ms": winner.after_ms,
            }
            for name, winner in found.winners.items()
        ],
    }


def _record(bundle: Bundle, cpu: Cpu, variants: Variants, choices: Mapping[str, str]) -> None:
    """The stored program is replaced too if it is for `cpu`. Any other is built from the graph when it is needed."""
    plan, built = variants.plan(choices), None
    manifest = read_manifest(program := variants.linkable_program(choices))
    if bundle.memory.limit and plan.activation_bytes + manifest["scratch_bytes"] > bundle.memory.limit:
        raise CheckError("a schedule needs more scratch than it states, and passes memory.limit; nothing is recorded")
    if manifest["weight_bytes"] > variants.weight_limit:
        raise CheckError(
            f"the schedules pass the limit of {variants.weight_limit} bytes of weights; nothing is recorded"
        )
    if cpu == bundle.cpu:
        memory = memory_summary(plan, manifest["scratch_bytes"], manifest["weight_bytes"], manifest["threads_bytes"])
        documents = {
            "summary": {**bundle.summary, "memory": memory},
            "details": {**bundle.details, "memory_map": memory_map(plan)},
        }
        built = program, runtime_version(), documents
    host_program(write_tuned(bundle, cpu, plan.schedules, built))
