"""Distances between trees beside DendroPy, and the tables of the truth of genomes."""

from collections.abc import Callable, Sized
from functools import partial

import dendropy
from dendropy.calculate import treecompare

from benchmarks.measure import Row, on_cores, one_by_one, per_second
from zombi_jax.genomes import simulate_genomes_family
from zombi_jax.genomes.result import TRUTH_TABLES
from zombi_jax.species import simulate_species_tree
from zombi_jax.stats import tree_distances


def _made(call: Callable[[], Sized]) -> float:
    """How many items a second a call gives."""
    return per_second(lambda count, _: sum(len(call()) for _ in range(count)))


def _distances() -> list[Row]:
    tree = simulate_species_tree(1.0, 0.0, n_extant=100, seed=1)
    genes = simulate_genomes_family(tree, initial_families=200, replicates=10, seed=1)
    newick, names = tree[0].newick(), dendropy.TaxonNamespace()
    read = partial(
        dendropy.Tree.get, data=newick, schema="newick", rooting="force-unrooted", taxon_namespace=names
    )
    first, second = read(), read()

    def both(other: dendropy.Tree) -> None:
        treecompare.symmetric_difference(first, other)
        treecompare.euclidean_distance(first, other, is_bipartitions_updated=True)

    jobs = {
        "gene trees": (lambda: tree_distances(genes).rf.ravel(), lambda seed: both(second)),
        "Newick text": (lambda: tree_distances(tree, newick * 200).rf, lambda seed: both(read())),
    }
    rows = []
    for job, (ours, other) in jobs.items():
        speed, peer = _made(ours), one_by_one(other)
        compared = f"{speed / peer:,.0f} x DendroPy ({peer:,.0f} /s)"
        rows.append(Row(f"Distances of {job} from a tree of 100 tips", f"{speed:,.0f} /s", compared))
    return rows


def _tables() -> list[Row]:
    tree = simulate_species_tree(1.0, 0.3, n_extant=100, seed=1)
    genes = simulate_genomes_family(tree, duplication=0.2, transfer=0.1, loss=0.25, replicates=4, seed=1)
    rows = []
    for name in TRUTH_TABLES:
        speed, lines = _made(partial(genes.to_arrow, name)), len(genes.to_arrow(name)) / len(genes)
        rows.append(
            Row(
                f"Table of {name}, 100 families on 100 tips",
                f"{speed / lines:,.0f} /s",
                f"{speed:.1e} lines /s",
            )
        )
    return rows


def truth() -> list[Row]:
    return on_cores(1, _distances) + on_cores(1, _tables)
