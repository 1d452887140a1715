"""What the pure functions of jump processes cost on an H100, with their results averaged on the device.

Each case is one program: a batch of replicates under `vmap`, and the mean of every array of their results.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from benchmarks import h100
from benchmarks.gpu_counts import short
from benchmarks.pure import bisse, sir
from zombi_jax import pure, species
from zombi_jax.engine import block, embedded
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.estimate import StepCost
from zombi_jax.rates.modifiers import ByLineage

BATCH = 2**21  # replicates
SCALE = 256  # by which the batch and all widths are divided, to count their steps on a CPU
Function = Callable[[Any, Any], PyTree]  # of a key and a factor near 1


@cache
def cases() -> dict[str, Function]:
    """By name, the pure function. Trees have 100 tips, and the capacities fit nearly all replicates."""
    tree = species.simulate_species_tree(1.0, 0.3, until_extant=100, seed=1)
    grown = partial(pure.species_tree, death=0.3, until_extant=100, capacity=511)
    return {
        "Trees": grown,
        "Trees, `total_time=5`": partial(grown, until_extant=None, total_time=5, capacity=1023),
        "Trees, `ByLineage`": lambda key, x: grown(key, x * ByLineage(0.3)),
        "Trees of a given age, extant": partial(
            pure.species_tree,
            death=0.5,
            n_extant=100,
            total_time=10,
            start="crown",
            record="extant",
            capacity=199,
        ),
        "BiSSE, 200 tips": lambda key, x: pure.joint(key, **bisse(x), capacity=767),
        "Mk, every switch drawn": lambda key, x: pure.discrete(key, tree, states=2, switch=x / 2).values,
        "SIR": lambda key, x: pure.process(key, sir(x), 250.0),
    }


def _averaged(function: Function, factors: jax.Array) -> PyTree:
    results = jax.vmap(function)(pure.key(1, jnp.arange(len(factors))), factors)
    return jax.tree.map(lambda values: jnp.nanmean(values, dtype=jnp.float32), results)


class Lanes(NamedTuple):
    """How a batch goes through the lanes.

    Attributes:
        needed: The steps that a replicate needs, on average.
        blocks: By width, the number of blocks that run at it.
    """

    needed: float
    blocks: dict[int, int]

    @property
    def useful(self) -> float:
        """The share of lane-steps that replicates needed."""
        return (
            BATCH * self.needed / sum(turns * width * _steps(width) for width, turns in self.blocks.items())
        )


def _steps(width: int) -> int:
    return block.refills_of(width) * block.STEPS_PER_REFILL


def lanes_of(function: Function) -> Lanes:
    """Run the GPU's loop on the CPU, with a `SCALE`-th of the replicates and lanes, and count its blocks."""
    widths, needed = [], []

    def run_block(layout: block.LaneLayout, queue: Any, lanes: block.LaneSet, *others: Any) -> Any:
        jax.debug.callback(partial(widths.append, SCALE * len(lanes.rows)))
        return block.run_block(layout, queue, lanes, *others)

    def run_queue(*arguments: Any) -> Any:
        outcomes, tables = embedded.in_lockstep(*arguments)
        jax.debug.callback(needed.append, outcomes.steps.mean())
        return outcomes, tables

    def widths_for(rows: int, lane_bytes: int, original: Any = embedded.widths_for) -> list[int]:
        return [each // SCALE for each in original(rows * SCALE, lane_bytes)]

    with ExitStack() as stack:
        stack.enter_context(on_host())
        stack.enter_context(
            patch.multiple(embedded, run_block=run_block, _run_queue=run_queue, widths_for=widths_for)
        )
        stack.enter_context(patch.object(block, "WIDE", block.WIDE // SCALE))
        stack.enter_context(patch.object(block.LaneLayout, "unroll", lambda *_: 1))  # a CPU is slow with more
        stack.callback(jax.clear_caches)
        jax.clear_caches()
        jax.block_until_ready(jax.jit(partial(_averaged, function))(np.ones(BATCH // SCALE)))
        jax.effects_barrier()
    return Lanes(
        float(needed[-1]), {width: widths.count(width) for width in sorted(set(widths), reverse=True)}
    )


class Whole(NamedTuple):
    """The counts of one program.

    Attributes:
        widths: Those of its loops, descending.
        loops: The work in a block at each of them.
        rest: All other work: starting the replicates, making their results, and averaging those.
    """

    widths: list[int]
    loops: list[h100.Counts]
    rest: h100.Counts
    lanes: Lanes

    @property
    def step(self) -> h100.Counts:
        """The work in one step at the greatest width, with the traffic of one lane."""
        step = self.loops[0] * (1 / _steps(self.widths[0]))
        return h100.Counts(**vars(step) | {"traffic": step.traffic / self.widths[0]})

    @property
    def rate(self) -> float:
        """The estimated steps a second that replicates need. The device waits for the host after a block."""
        blocks = zip(self.widths, self.loops, strict=True)
        turns = (
            (each + h100.Counts(open_loops=1)) * self.lanes.blocks.get(width, 0) for width, each in blocks
        )
        total = sum(turns, self.rest)
        cost = StepCost(total.kernels, total.open_loops + total.conditionals, total.traffic)
        return BATCH * self.lanes.needed / cost.seconds(1)


def whole(name: str) -> Whole:
    """Compile one of the cases, and count."""
    function, widths = cases()[name], []

    def widths_for(*arguments: int, original: Any = embedded.widths_for) -> list[int]:
        widths[:] = original(*arguments)
        return list(widths)

    lanes = lanes_of(function)
    with on_host(), patch.object(embedded, "widths_for", widths_for):
        text = h100.compiled_text(partial(_averaged, function), jax.ShapeDtypeStruct((BATCH,), np.float64))
    return Whole(widths, *h100.count_by_loop(text, 64 * widths[0]), lanes)


def table() -> Iterator[str]:
    """The lines of a Markdown table of all the cases."""
    counted = "Kernels", "Open loops", "Conditionals", "Copied buffers", "Bytes a lane"
    titles = "Lanes", *counted, "Useful lane-steps", "Other bytes a step", "Estimated steps a second"
    yield f"| Pure function | {' | '.join(titles)} |"
    yield "|---" + "|--:" * len(titles) + "|"
    for name in cases():
        program = whole(name)
        *counts, traffic = vars(program.step).values()
        other = program.rest.traffic / (BATCH * program.lanes.needed)
        cells = [f"{program.widths[0]:,}", *(f"{round(each, 1):g}" for each in counts), f"{traffic:,.0f}"]
        cells += [f"{program.lanes.useful:.0%}", f"{other:,.0f}", short(program.rate)]
        yield f"| {name} | {' | '.join(cells)} |"
