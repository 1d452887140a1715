"""Indels beside ZOMBI2, on the tree and the model of `sequences`."""

import sys
from typing import Any

import numpy as np
import zombi2.genomes
import zombi2.sequences

from benchmarks.measure import (
    ANALYSIS,
    FEATURE,
    SIZE,
    Row,
    at_least,
    at_most,
    command,
    on_cores,
    per_second,
    seconds,
)
from benchmarks.sequences import (
    FAMILIES,
    FREQUENCIES,
    HKY,
    MOST,
    PER_BRANCH,
    crown_tree,
    their_speed,
    their_tree,
)
from zombi_jax import sequences as ours
from zombi_jax import stats
from zombi_jax.genomes import simulate_genomes_family
from zombi_jax.species import simulate_species_tree
from zombi_jax.stats.gaps import OF_DISTINCT_RUNS, OF_GAPS, OF_RUNS

INDELS = {"length": 1000, "insertion": 0.05, "deletion": 0.05, "insertion_extent": 3, "deletion_extent": 3}
TARGET = 34  # times ZOMBI2, which is ten times AliSim
_LARGE = """
from benchmarks.indels import sized, simulated
simulated(*sized(10_000), 1, 1)
"""


def simulated(source: Any, keywords: dict[str, Any], count: int, seed: int) -> ours.Sequences:
    given = {name: x(count) if callable(x) else x for name, x in ({"model": HKY} | INDELS | keywords).items()}
    return ours.simulate_sequences(source, **given, replicates=count, seed=seed)


def sized(tips: int, trees: int = 1, **keywords: Any) -> tuple[Any, dict[str, Any]]:
    """Trees whose branches are as long as those of the plain job."""
    source = simulate_species_tree(1.0, n_extant=tips, replicates=trees, seed=1)
    return source, {"substitution": PER_BRANCH / source.nodes.length.mean()} | keywords


def _plain() -> tuple[Any, dict[str, Any]]:
    tree, height = crown_tree()
    return tree, {"substitution": 0.2 / height}


def beside_zombi2() -> list[Row]:
    genes = zombi2.genomes.simulate_genomes_family(their_tree(), initial_families=FAMILIES, seed=1)
    tree, rate = _plain()
    peer = their_speed(genes, INDELS | rate | {"model": zombi2.sequences.hky85(2.0, FREQUENCIES)})
    speed = per_second(lambda count, seed: len(simulated(tree, rate, count, seed)))
    return [
        at_least("HKY85 with indels", f"{speed:,.0f} /s", speed / peer, TARGET, f"ZOMBI2 ({peer:,.0f} /s)")
    ]


def _per_cell(source: Any, keywords: dict[str, Any]) -> float:
    """The nanoseconds for each cell of the alignments."""

    def work(count: int, seed: int) -> float:
        result = simulated(source, keywords, count, seed)
        return float(result.n_sequences @ result.n_sites.astype(float))

    return 1e9 / per_second(work)


def beside_plain() -> list[Row]:
    (tree, rate), zipf = _plain(), ours.Zipf(1.7, 100)
    plain, rows = _per_cell(tree, rate), []
    small = simulate_species_tree(1.0, 0.3, n_extant=30, seed=1)
    genes = simulate_genomes_family(
        small, duplication=0.2, loss=0.2, initial_families=20, replicates=256, seed=1
    )
    varying = {
        "insertion": lambda n: np.linspace(0, 0.1, n),
        "deletion_extent": lambda n: np.linspace(1, 5, n),
    }
    variants = {
        "10,000 tips": (sized(10**4), SIZE),
        "a million sites": (sized(100, length=10**6), SIZE),
        "10 tips": (sized(10), FEATURE),
        "100 sites": ((tree, rate | {"length": 100}), FEATURE),
        "a tree per replicate": (sized(100, MOST), FEATURE),
        "gene trees": ((genes, rate), FEATURE),
        "Zipf extents": ((tree, rate | {"insertion_extent": zipf, "deletion_extent": zipf}), FEATURE),
        "numbers per replicate": ((tree, rate | varying), FEATURE),
        "LG+G4": ((tree, rate | {"model": ours.lg().across_sites(0.5)}), FEATURE),
        "two partitions": (
            (tree, rate | {"model": None, "length": None, "partitions": [(HKY, 500)] * 2}),
            FEATURE,
        ),
    }
    for name, (job, most) in variants.items():
        time = _per_cell(*job)
        rows.append(
            at_most(f"Indels, per cell, {name}", f"{time:.2f} ns", time / plain, most, "plain indels")
        )
    return rows


def _statistics() -> list[Row]:
    result, rows = simulated(*_plain(), 1000, 1), []
    drawn = seconds(lambda: simulated(*_plain(), 1000, 2))
    for names in OF_GAPS, OF_RUNS, OF_DISTINCT_RUNS:
        time = min(seconds(lambda names=names: stats.summarize(result, names)) for _ in range(2))
        rows.append(
            at_most(
                ", ".join(names), f"{len(result) / time:,.0f} /s", time / drawn, ANALYSIS, "the simulation"
            )
        )
    return rows


def indels() -> list[Row]:
    rows = [row for group in (beside_zombi2, beside_plain, _statistics) for row in on_cores(1, group)]
    time, memory = command(sys.executable, "-c", _LARGE)
    return [*rows, Row("A process that draws 10,000 tips with indels", f"{time:.1f} s, {memory:.2f} GB")]
