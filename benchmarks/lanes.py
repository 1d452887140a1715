"""The share of lockstep's lane-steps that replicates needed. It is a count, so a CPU tells a GPU's."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from benchmarks import gpu_closed
from benchmarks.gpu_counts import as_on_a_card
from benchmarks.measure import Row
from benchmarks.pure import DTL, bisse, sir
from zombi_jax import Execution, genomes, gillespie, joint, species, traits
from zombi_jax.engine import block, lockstep, plan

TARGET = 0.8
SCALE = 64


def jobs() -> dict[str, tuple[Callable[..., Any], int]]:
    """By name: a call, and the replicates that take a few chunks on a CPU."""
    tree = species.simulate_species_tree(1.0, 0.3, until_extant=100, seed=1)
    trees = partial(species.simulate_species_tree, 1.0, 0.3)
    open_ended = bisse(1.0) | {"until_extant": None, "total_time": 4}
    return {
        "trees, until_extant=100": (partial(trees, until_extant=100), 50_000),
        "trees, total_time=5": (partial(trees, total_time=5), 200_000),
        "trees, total_time=8": (partial(trees, total_time=8), 25_000),
        "BiSSE, total_time=4": (partial(joint.simulate_joint, **open_ended), 50_000),
        "BiSSE, 200 tips": (partial(joint.simulate_joint, **bisse(1.0)), 25_000),
        "Mk histories": (partial(traits.simulate_discrete, tree, states=2, switch=0.5), 50_000),
        "gene counts": (
            partial(genomes.simulate_genomes_family, tree, duplication=0.2, **DTL, record="counts"),
            600,
        ),
        "SIR": (partial(gillespie.simulate, sir(1.0), 250.0), 25_000),
    }


@contextmanager
def as_on_a_small_card() -> Iterator[None]:
    """Runs are planned as for a card of 80 GB, with its memory and its widths divided by `SCALE`."""
    widths = tuple(sorted({max(lanes // SCALE, 32) for lanes in plan._GPU_WIDTHS}))
    with ExitStack() as stack:
        stack.enter_context(as_on_a_card(80 / SCALE))
        stack.enter_context(patch.object(plan, "_GPU_WIDTHS", widths))
        stack.enter_context(patch.object(block, "WIDE", block.WIDE // SCALE))
        stack.enter_context(patch.object(block.LaneLayout, "unroll", lambda *_: 1))  # a CPU is slow with more
        yield


def useful_share(call: Callable[..., Any], replicates: int) -> tuple[float, int]:
    """The share for one run, and its largest block. Steps that the fused loop took count for nothing."""
    tallies, widths = [], [0]

    def tallied(loop: Callable[..., Any], sign: int, *arguments: Any, **keywords: Any) -> Any:
        batch = loop(*arguments, **keywords)
        tallies.append((sign * int(batch.outcomes.steps.sum()), sign * batch.lane_steps))
        return batch

    def compile_block(*arguments: Any, original: Any = lockstep.compile_block) -> Any:
        widths.append(arguments[-3])
        return original(*arguments)

    def plan_with(*arguments: Any, original: Any = plan.Plan, **keywords: Any) -> plan.Plan:
        made = original(*arguments, **keywords)
        return made._replace(loop=partial(tallied, made.loop, 1))

    with ExitStack() as stack:
        stack.enter_context(patch.object(plan, "Plan", plan_with))
        stack.enter_context(patch.object(lockstep, "run_fused", partial(tallied, lockstep.run_fused, -1)))
        stack.enter_context(patch.object(lockstep, "compile_block", compile_block))
        call(replicates=replicates, seed=1, execution=Execution("lockstep", progress=False))
    useful, computed = map(sum, zip(*tallies, strict=True))
    return useful / computed, max(widths)


def _row(name: str, share: float, lanes: int) -> Row:
    job = f"Useful lane-steps, {name}"
    return Row(job, f"{share:.0%}", f"up to {lanes:,} lanes", f">= {TARGET:.0%}", share >= TARGET)


def lanes() -> Iterator[Row]:
    for name, (call, replicates) in jobs().items():
        yield _row(name, *useful_share(call, replicates))
        with as_on_a_small_card():
            row = _row(f"{name}, planned for 1/{SCALE} of an 80 GB card", *useful_share(call, 5 * replicates))
        yield row
    for name, call in gpu_closed.calls().items():
        with as_on_a_card(80):
            chunk = gpu_closed.chunk_of(call)
        yield _row(f"{name}, planned for an 80 GB card", chunk.useful, chunk.shape.lanes * chunk.sites)
        if name in gpu_closed.in_pure():
            yield _row(f"{name}, in `pure`", chunk.useful_in_pure, len(chunk.by_replicate) * chunk.sites)
