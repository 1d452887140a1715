"""Statistics of genomes, beside the simulations that they summarize."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.genomes import FAMILIES, KARYOTYPE, _per_copy, both_trees
from benchmarks.measure import ANALYSIS, Row, at_most, on_cores, per_second
from zombi_jax.genomes import simulate_genomes_family, simulate_genomes_ordered
from zombi_jax.stats import gene_content, gene_order, summarize


def _row(job: str, simulate: Callable[..., Any], rows: int, names: tuple[str, ...], **options: Any) -> Row:
    def summarized(count: int, _: int) -> int:
        return sum(len(summarize(genes, names, **options)[names[0]]) for _ in range(count))

    genes = simulate(replicates=rows, seed=1)
    speed = per_second(summarized)
    simulated = per_second(lambda count, seed: len(simulate(replicates=count, seed=seed)))
    return at_most(job, f"{speed:,.0f} /s", simulated / speed, ANALYSIS, "the simulation's time")


def _rows() -> list[Row]:
    counts = partial(simulate_genomes_family, both_trees(100)[0], **FAMILIES, record="counts")
    tree, moves = both_trees(40)[0], _per_copy(inversion=0.008, translocation=0.002)
    orders = partial(simulate_genomes_ordered, tree, **KARYOTYPE, **moves)
    of_orders = partial(_row, rows=20, names=gene_order.NAMES, time_bins=np.linspace(0, tree.age[0], 4))
    return [
        _row("All statistics of gene counts", counts, 500, gene_content.NAMES),
        of_orders("Statistics of gene orders, 780 pairs", orders),
        of_orders("The same with loss 0.02, core markers", partial(orders, loss=0.02), markers="core"),
        of_orders("The same with markers by pair", partial(orders, loss=0.02)),
    ]


def genome_statistics() -> list[Row]:
    return on_cores(1, _rows)
