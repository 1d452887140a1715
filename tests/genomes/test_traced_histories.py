"""What is computed from the log of genes is the same in JAX, with padding, as in NumPy."""

import jax
import numpy as np
import pytest

from zombi_jax import genomes, species
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.genomes.as_traits import presence_of
from zombi_jax.genomes.forest import copy_counts, species_index_of, whole_forest
from zombi_jax.genomes.log import GENES
from zombi_jax.genomes.profiles import profiles_of
from zombi_jax.stats.gene_content import kinship_of
from zombi_jax.trees.nodes import Nodes, siblings_of

NODES, TIPS, RECORDS, FAMILIES, COPIES = 60, 70, 400, 30, 1500
RATES = dict(duplication=0.2, transfer=0.4, loss=0.5, origination=0.4, root_copies=[2, 0, 1], replacement=0.5)
FIELDS = "offsets parent sibling start end fate kind family lineage copy line victim is_initial"


def facts(nodes, columns, genes, padded):
    nodes, genes = Nodes(*nodes, siblings_of(nodes[1])), Table(*genes)
    index, part = species_index_of(nodes, np.zeros(1, int)), Part(columns, {GENES: genes})
    forest = whole_forest(part, index, *[FAMILIES, COPIES] * padded)
    counts = profiles_of(genes, columns["families"], index, (FAMILIES, TIPS) if padded else None)["count"]
    trait = presence_of(part, index, 0)
    switches = trait.tables["switches"]
    found = [getattr(forest, name) for name in FIELDS.split()]
    found += [copy_counts(genes, index), *kinship_of(index, TIPS), trait.tables["values"]["value"]]
    return counts, [*found, trait.columns["start"], switches.offsets, *switches.columns.values()]


def pad(values, size, fill):
    return np.pad(values, (0, size - len(values)), constant_values=fill)


@pytest.mark.slow
def test_jax_with_padding_agrees_with_numpy():
    grown = species.simulate_species_tree(1.0, 0.5, total_time=1.5, replicates=30, seed=1)
    read = species.parse_trees("(((a:1,b:1,c:0.5):1,((d:1):0.5):0.5,e:2):0,f:2):0.5;", ragged="extinct")
    traced, rng = jax.jit(facts, static_argnums=3), np.random.default_rng(1)
    runs = [genomes.simulate_genomes_family(x, **RATES, seed=1, replicates=30) for x in (grown, read)]
    runs.append(genomes.simulate_genomes_family(read, initial_families=0))
    for run, row in [(each, row) for each in runs for row in range(len(each))]:
        part = run.take(np.array([row]))
        tree, genes = run.species_index_of(part).nodes, part.tables[GENES]
        columns = {name: part.columns[name] for name in ("replicate", "status", "families")}
        given = tree.offsets, tree.parent, tree.end, tree.fate
        counts, wanted = facts(given, columns, (genes.offsets, genes.columns), False)

        nodes = np.int32(tree.offsets), np.int32(pad(tree.parent, NODES, -1))
        nodes += pad(tree.end, NODES, 0), pad(tree.fate, NODES, -1)
        # The padding of the log may hold anything.
        records = {name: pad(x, RECORDS, rng.integers(14)) for name, x in genes.columns.items()}
        with jax.enable_x64(True):
            matrix, found = traced(nodes, columns, (np.int32(genes.offsets), records), True)
        matrix, shape = np.reshape(matrix, (FAMILIES, TIPS)), (run.n_families[row], run.n_extant[row])
        np.testing.assert_array_equal(matrix[: shape[0], : shape[1]], counts.reshape(shape))
        assert np.abs(matrix).sum() == counts.sum()
        for own, theirs in zip(found, wanted, strict=True):
            np.testing.assert_array_equal(np.asarray(own)[: len(theirs)], theirs)


def test_no_loop_has_an_unknown_length_for_which_a_gpu_would_wait():
    nodes = np.zeros(2, np.int32), np.zeros(NODES, np.int32), np.zeros(NODES), np.zeros(NODES, np.int8)
    columns = dict.fromkeys(("replicate", "status", "families"), np.zeros(1, int))
    records = dict.fromkeys(("kind", "lineage", "target", "line", "family"), np.zeros(RECORDS, np.int32))
    genes = np.zeros(2, np.int32), records | {"time": np.zeros(RECORDS)}
    with jax.enable_x64(True):
        program = str(jax.make_jaxpr(facts, static_argnums=3)(nodes, columns, genes, True))
    assert "gather[" in program and "while[" not in program and "cond[" not in program
