"""Distances between trees beside DendroPy, and the tables of the truth beside the simulation that they are of."""

from functools import partial

import dendropy
from dendropy.calculate import treecompare

from benchmarks.measure import Row, on_cores, one_by_one, per_second
from zombi_jax.genomes import simulate_genomes_family
from zombi_jax.genomes.result import TRUTH_TABLES
from zombi_jax.species import simulate_species_tree
from zombi_jax.stats import tree_distances

_MOST = 2**13  # trees at a time


def _distances() -> list[Row]:
    trees = simulate_species_tree(1.0, 0.0, n_extant=100, replicates=_MOST, seed=1)
    texts = [tree.newick() for tree in trees[:64]]
    read = partial(
        dendropy.Tree.get,
        schema="newick",
        rooting="force-unrooted",
        taxon_namespace=dendropy.TaxonNamespace(),
    )
    pair = read(data=texts[0]), read(data=texts[0])

    def both(first: dendropy.Tree, second: dendropy.Tree) -> None:
        treecompare.symmetric_difference(first, second)
        treecompare.euclidean_distance(first, second, is_bipartitions_updated=True)

    jobs = {
        "Distances of two ensembles, 100 tips": (
            lambda count, _: len(tree_distances(trees[:count], trees[:count]).rf),
            lambda seed: both(*pair),
        ),
        "Distances of Newick text from one tree": (
            lambda count, _: len(tree_distances(trees[0], texts[:1] * min(count, _MOST)).rf),
            lambda seed: both(pair[0], read(data=texts[0])),
        ),
    }
    rows = []
    for job, (ours, other) in jobs.items():
        speed, peer = per_second(ours), one_by_one(other)
        rows.append(Row(job, f"{speed:,.0f} /s", f"{speed / peer:,.0f} x DendroPy ({peer:,.0f} /s)"))
    return rows


def _tables() -> list[Row]:
    tree = simulate_species_tree(1.0, 0.3, n_extant=100, seed=1)
    genes = simulate_genomes_family(tree, duplication=0.2, transfer=0.1, loss=0.25, replicates=32, seed=1)
    rows = []
    for name in TRUTH_TABLES:
        lines = genes.to_arrow(name).num_rows / len(genes)
        speed = per_second(
            lambda count, _, name=name: genes[:count].to_arrow(name) and min(count, len(genes))
        )
        rows.append(
            Row(
                f"Table of {name}, 100 families on 100 tips",
                f"{speed:,.0f} /s",
                f"{lines * speed:.1e} lines /s",
            )
        )
    return rows


def truth() -> list[Row]:
    return on_cores(1, _distances) + on_cores(1, _tables)
