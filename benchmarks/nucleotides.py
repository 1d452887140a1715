"""Genomes in base pairs beside ZOMBI2, on the tree of `genomes`."""

from functools import partial
from typing import Any

import zombi2.genomes

from benchmarks.genomes import both_trees
from benchmarks.measure import Row, at_least, on_cores, one_by_one, per_second
from zombi_jax.genomes import simulate_genomes_nucleotide

_ARCS = {"inversion": 1, "loss": 1, "transposition": 0.5, "duplication": 0.5, "transfer": 0.5}
_RATES = _ARCS | {"origination": 0.2}
EVENTS: dict[str, Any] = _RATES | {f"{name}_extent": 1000 for name in _RATES}
SIZES = {
    "100 kb": {"root_length": 100_000, "genes": 100, "gene_length": 800},
    "4 Mb": {"root_length": 4_000_000, "genes": 4000, "gene_length": 800},
}
TARGET = 100  # times ZOMBI2


def _beside_zombi2() -> list[Row]:
    (tree, theirs), rows = both_trees(100), []
    for name, size in SIZES.items():
        ours = partial(simulate_genomes_nucleotide, tree, **size, **EVENTS)
        speed = per_second(lambda count, seed, ours=ours: len(ours(replicates=count, seed=seed)))
        peer = one_by_one(partial(zombi2.genomes.simulate_genomes_nucleotide, theirs, **size, **EVENTS))
        job = f"A nucleotide genome of {name}"
        rows.append(at_least(job, f"{speed:,.1f} /s", speed / peer, TARGET, f"ZOMBI2 ({peer:.2g} /s)"))
    return rows


def nucleotides() -> list[Row]:
    return on_cores(1, _beside_zombi2)
