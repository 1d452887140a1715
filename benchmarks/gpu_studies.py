"""What statistics, encodings and the example of four levels cost on an H100. It needs no card.

The example is planned as for a card of 80 GB, and the programs that it asks for are compiled by `h100`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import numpy as np

from benchmarks import gpu_closed, gpu_counts, h100
from zombi_jax import Execution, encode, pure, species, stats
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.estimate import StepCost
from zombi_jax.engine.job import Job
from zombi_jax.engine.lockstep import Lockstep
from zombi_jax.engine.pilot import Pilot
from zombi_jax.engine.plan import plan_for
from zombi_jax.engine.reduction import TracedReduction
from zombi_jax.study import pilot
from zombi_jax.study.chunk_sizes import ChunkSizer
from zombi_jax.study.reduced import TracedStudy
from zombi_jax.study.study import Study, read_study

EXAMPLE = Path(__file__).parents[1] / "examples" / "four_levels.toml"
_REPLICATES, _SAMPLE = 2**26, 256
_BUFFER = 2**23  # entries of an array that counts as a buffer: 16 for each lane of the greatest width
_ROWS = 2**19  # of a batch of statistics, unless its input would then take more than so many bytes
_INPUT_BYTES = 2**33
# By name, the file of the trees on which the example runs. It has one tree of 20 tips.
EXAMPLES = {"Four levels": None, "Four levels on a tree from a file": "small.nwk"}


def four_levels(tree: str | None = None, histories: bool = True) -> str:
    """The example's model file, perhaps on the trees of a file, and with statistics in place of histories."""
    text = EXAMPLE.read_text(encoding="utf-8")
    if tree is not None:
        first, last = text.index('birth = "uniform'), text.index("effect =")
        text = text[:first] + text[last:]
        first, last = text.index('birth = "birth"'), text.index("keep =")
        text = f'{text[:first]}tree = "{tree}"\n{text[last:]}'
    if histories:
        return text
    return text.replace('"history", ', "") + '\nkeep = ["mean_p_distance(family=0)"]\n'


# The programs of the example with its histories: each one's level, and its place among that level's jobs in
# lockstep, or None for a closed form.
PROGRAMS = {
    "trees": ("species", 0),
    "habitat": ("habitat", 0),
    "originations": ("genomes", 0),
    "gene families": ("genomes", -1),
    "sequences": ("sequences", None),
}


@contextmanager
def _study(text: str) -> Iterator[Study]:
    with TemporaryDirectory() as folder:
        tree = species.simulate_species_tree(1.0, 0.3, until_extant=20, seed=1)[0]
        Path(folder, "small.nwk").write_text(tree.newick(), encoding="utf-8")
        Path(folder, "model.toml").write_text(text, encoding="utf-8")
        yield read_study(Path(folder, "model.toml"), _REPLICATES, 1)


class Reduced(NamedTuple):
    """The one program of a study that keeps no history.

    Attributes:
        rows: The replicates in a call.
        loops: The work in one turn of each open loop. A turn is a block of steps.
        rest: All other work: preparing the levels, and reducing them.
        memory: The bytes that XLA reserves for each row.
        trace: What the library knows of the program without compiling it.
    """

    rows: int
    loops: list[h100.Counts]
    rest: h100.Counts
    memory: float
    trace: TracedReduction


def reduced(name: str) -> Reduced:
    """Compile one of the `EXAMPLES` without its histories, and count."""
    with _study(four_levels(EXAMPLES[name], histories=False)) as study:
        typical = partial(pilot.typical_chunks, study, study.ids, pilot.Cost(1, 1e-4, 1e4, {}))
        trace = TracedStudy(study, typical).trace
    with gpu_counts.as_on_a_card(gpu_counts.CARDS[-1]):
        rows = trace.width_for(plan_for(Execution("lockstep"), _REPLICATES), _REPLICATES)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), trace.sample)
    with on_host():
        program = h100.compiled(jax.vmap(trace.function), shapes)
    sizes = program.memory_analysis()
    memory = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    return Reduced(rows, *h100.count_by_loop(program.as_text(), _BUFFER), memory / rows, trace)


def chunk_size(tree: str | None) -> int:
    """The replicates in a chunk of the example with its histories, once their size is known."""
    with _study(four_levels(tree)) as study, gpu_counts.as_on_a_card(gpu_counts.CARDS[-1]):
        size = study.chunk(slice(0, _SAMPLE)).parts()[1] / _SAMPLE
        share = max(ChunkSizer.of(Execution("lockstep"), _REPLICATES, 1).load(0, size))
    return 2 ** int(math.log2(0.8 / share))  # as chunks are cut


def with_histories(tree: str | None, program: str) -> gpu_counts.Step:
    """A step of one of the `PROGRAMS` of the example with its histories, in a chunk of the study's size."""
    most, layout_and_widths, chunk_of = chunk_size(tree), Lockstep.layout_and_widths, gpu_closed.chunk_of

    def widths_in_study(loop: Lockstep, job: Job, found: Pilot, rows: int, budget: float) -> Any:
        return layout_and_widths(loop, job, found, min(rows, int(most * gpu_counts.rows_of(job))), budget)

    def chunk_in_study(call: gpu_counts.Call) -> gpu_closed.Chunk:
        chunk = chunk_of(call)
        return replace(chunk, copies=min(chunk.copies, most // _SAMPLE))

    def call(replicates: int, seed: int, execution: Execution) -> None:
        """Only the program's own level is planned for the card. Those that it needs run on the CPU."""
        chunk, level = study.chunk(slice(0, _SAMPLE)), PROGRAMS[program][0]
        chunk.results |= {name: x for name, x in made.results.items() if name != level}
        with ChunkSizer.of(execution, replicates, 1).within_chunk():
            chunk.result(level)

    with _study(four_levels(tree)) as study:
        (made := study.chunk(slice(0, _SAMPLE))).parts()
        if (which := PROGRAMS[program][1]) is None:
            with patch.object(gpu_closed, "chunk_of", chunk_in_study):
                return gpu_counts.Step(
                    *gpu_closed._of_ordinary(call, gpu_counts.as_on_a_card, gpu_counts.CARDS)
                )
        with patch.object(Lockstep, "layout_and_widths", widths_in_study):
            return gpu_counts._of_block(call, which)


def history_cases() -> dict[str, Callable[[], gpu_counts.Step]]:
    """By name, a function that counts one program of the example with its histories."""
    return {
        f"{name}: {program}": partial(with_histories, tree, program)
        for name, tree in EXAMPLES.items()
        for program in PROGRAMS
        if not (tree and program == "trees")
    }


def _seconds(counts: h100.Counts, rows: int) -> float:
    """The estimated time of some work on so many rows, for each row."""
    return (
        StepCost(counts.kernels, counts.open_loops + counts.conditionals, counts.traffic / rows).seconds(rows)
        / rows
    )


def _counted(function: Callable[[Any], Any], one: Any) -> tuple[h100.Counts, int]:
    """The work of a function of arrays like those of `one` replicate in a full batch, and its rows."""
    leaves = jax.tree.leaves(one)
    rows = min(_ROWS, 2 ** int(math.log2(_INPUT_BYTES / sum(x.nbytes for x in leaves))))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), one)
    with on_host():
        return h100.count(
            h100.compiled_text(jax.vmap(function), shapes), max(x.size for x in leaves) // 4 * rows
        ), rows


def statistics_cases() -> dict[str, Callable[[], tuple[h100.Counts, int]]]:
    """By name, a function that counts some statistics, at the capacities that a pilot finds for 100 tips."""
    tree = pure.tree_arrays(species.simulate_species_tree(1.0, 0.3, until_extant=100, seed=1)[0], 400)
    number, status = np.int32(0), np.int8(0)
    discrete, continuous = (pure.TraitArrays(tree, np.zeros(400, kind), status) for kind in (np.int8, float))
    counts = pure.CountArrays(np.zeros((216, 100), np.int32), number, number, number, status)
    alignment = pure.AlignmentArrays(np.zeros((100, 1000), np.int8), number, status)
    of_trees, of_states = {"max_tips": 100}, {"max_tips": 100, "states": 2}
    wanted = {
        "`n_extant`": (tree, of_trees),
        "`crown_age`, `gamma`, `colless`": (tree, of_trees),
        "`nltt`": (tree, of_trees),
        "`state_frequencies`": (discrete, of_states),
        "`parsimony`": (discrete, of_states),
        "`tip_variance`, `contrast_variance`": (continuous, of_trees),
        "`genome_sizes`, `frequency_spectrum`, `family_sizes`": (counts, {}),
        "`segregating_sites`, `mean_p_distance`": (alignment, {"states": 4}),
        "`p_distances`": (alignment, {"states": 4}),
    }
    return {
        name: partial(
            _counted, partial(stats.summarize, names=name.replace("`", "").split(", "), **options), one
        )
        for name, (one, options) in wanted.items()
    } | {"`cblv`": partial(_counted, partial(encode.cblv, width=100, dtype=np.float32), tree)}


def _line(*cells: str | float) -> str:
    return f"| {' | '.join(x if isinstance(x, str) else f'{x:,.0f}' for x in cells)} |"


def tables() -> Iterator[str]:
    """The lines of three Markdown tables: statistics, and the example without and with its histories."""
    yield _line(
        "Statistics",
        "Kernels",
        "Open loops and conditionals",
        "Bytes a replicate",
        "Estimated ns a replicate",
    )
    yield "|---" + "|--:" * 4 + "|"
    for name, case in statistics_cases().items():
        counts, rows = case()
        waits = counts.open_loops + counts.conditionals
        yield _line(name, counts.kernels, waits, counts.traffic / rows, 1e9 * _seconds(counts, rows))
    yield ""
    yield _line(
        "Reduced study",
        "Replicates in a call",
        "Memory for each",
        "Kernels outside the loops",
        "Their bytes a replicate",
        "Their estimated ns",
    )
    yield "|---" + "|--:" * 5 + "|"
    for name in EXAMPLES:
        rows, _, rest, memory, _ = reduced(name)
        yield _line(name, rows, memory, rest.kernels, rest.traffic / rows, 1e9 * _seconds(rest, rows))
    yield ""
    yield _line(
        "Program of a study",
        "Lanes on 80 GB",
        "Kernels",
        "Open loops, conditionals and copies",
        "Bytes a lane",
    )
    yield "|---" + "|--:" * 4 + "|"
    for name, of_step in history_cases().items():
        step = of_step()
        faults = step.counts.open_loops + step.counts.conditionals + step.counts.copies
        yield _line(name, step.lanes[-1], step.counts.kernels, faults, step.cost.traffic)
