"""Statistics of alignments, beside the simulation that they summarize."""

from functools import partial

from benchmarks.genomes import both_trees
from benchmarks.measure import ANALYSIS, Row, at_most, on_cores, per_second
from zombi_jax.sequences import hky85, simulate_sequences
from zombi_jax.stats import summarize
from zombi_jax.stats.sequences import NAMES, OF_PAIRS

_ROWS = 500


def _rows() -> list[Row]:
    model = hky85(2.0, [0.3, 0.2, 0.2, 0.3])
    simulate = partial(simulate_sequences, both_trees(100)[0], model=model, length=1000, divergence=0.2)
    simulated = per_second(lambda count, seed: len(simulate(replicates=count, seed=seed)))
    of = partial(summarize, simulate(replicates=_ROWS, seed=1), pattern_tips=range(4))

    def row(job: str, names: list[str]) -> Row:
        speed = per_second(lambda count, _: sum(len(of(names)[names[0]]) for _ in range(count)))
        return at_most(job, f"{speed:,.0f} /s", simulated / speed, ANALYSIS, "the simulation's time")

    return [
        row("Statistics of 100 x 1,000 sites, without pairs", [x for x in NAMES if x not in OF_PAIRS]),
        row("The matrix of p-distances", ["p_distances"]),
    ]


def sequence_statistics() -> list[Row]:
    return on_cores(1, _rows)
