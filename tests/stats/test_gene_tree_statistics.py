"""Concordance factors and quartet frequencies, against a list of every quartet and their exact means."""

import dendropy
import numpy as np
import pytest

from tests.support.coalescent import quartet_shares
from zombi_jax import coalescent, genomes, species, stats

NAMES = ["concordance", "quartet_frequencies", "mean_concordance"]


def parsed(newick):
    return dendropy.Tree.get(data=newick, schema="newick", preserve_underscores=True)


def tips_of(node):
    return {leaf.taxon.label for leaf in node.leaf_iter()}


def groups_around(node, rooted):
    first, parent, root = node.child_nodes()[0], node.parent_node, list(node.ancestor_iter())[-1]
    sisters = node.sibling_nodes()
    near = tips_of(parent) - tips_of(node)
    if parent is root and not rooted:
        near = tips_of((sisters if len(sisters) > 1 else sisters[0].child_nodes() or sisters)[0])
    return tips_of(first), tips_of(node) - tips_of(first), near, tips_of(root) - tips_of(node) - near


def by_listing(newicks, groups, species_of, rooted):
    """The concordance and the quartet frequencies."""
    found = []
    for tree in map(parsed, filter(None, newicks)):
        tips, clades = tips_of(tree.seed_node), [tips_of(node) for node in tree]
        a, b, c, d = ({tip for tip in tips if species_of(tip) in group} for group in groups)
        if a and b and c and (d := d | ({"root"} if rooted else set())):
            found.append([a | b in clades or c | d in clades, *quartet_shares(clades, (a, b, c, d))])
    return np.mean(found, axis=0) if found else np.full(4, np.nan)


def assert_as_listed(data, values, newicks, species_of, rooted):
    nodes = {node.label: node for node in parsed(data.tree.newick(extant=True))}
    listed = [
        by_listing(newicks, groups_around(nodes[x], rooted), species_of, rooted) for x in data.branch_names
    ]
    found = np.column_stack([values["concordance"], values["quartet_frequencies"]])
    np.testing.assert_allclose(found[: len(listed)], np.reshape(listed, (-1, 4)), atol=1e-12)
    assert np.isnan(found[len(listed) :]).all()


@pytest.mark.slow
@pytest.mark.parametrize("rooted", [False, True])
def test_simulated_paralogs_and_individuals_count_as_a_list_of_quartets_does(rooted):
    trees = species.simulate_species_tree(1.0, 0.4, until_extant=np.arange(12) % 6 + 2, seed=1)
    runs = genomes.simulate_genomes_family(
        trees, duplication=0.1, transfer=0.1, loss=0.2, initial_families=5, seed=1
    )
    for source, individuals in (trees, 2), (runs, 1):
        result = coalescent.simulate(source, size=0.3, individuals=individuals, loci=2, seed=1)
        values = stats.summarize(result, NAMES, rooted=rooted)
        assert 0.1 < np.nanmean(values["mean_concordance"]) < 0.9
        for row, loci in enumerate(result):
            own = {name: x[row] for name, x in values.items()}
            assert_as_listed(loci, own, loci.newicks(), lambda tip: tip.partition("_")[0], rooted)


@pytest.mark.parametrize("rooted", [False, True])
@pytest.mark.parametrize(
    "newick", ["((a:1,b:1,c:1):1,(d:1,e:1):1,f:2);", "(((a:1,b:1):1,c:2):1,(d:2,(e:1,f:1):1):1);"]
)
def test_real_trees_may_have_polytomies_and_lack_species(newick, rooted):
    newicks = [
        "(a,b,(c,d,e,f));",
        "((a,b)90,c,((d,a2),(e,f)));",
        "(((a,b),c),(d,(e,f)));",
        "(a,(d,(b,f)));",
        "(a,b);",
    ]
    data = stats.read_gene_trees(newicks, species.parse_trees(newick), {x: x[0] for x in [*"abcdef", "a2"]})
    values = stats.summarize(data, NAMES, rooted=rooted)
    assert_as_listed(data, {name: x[0] for name, x in values.items()}, newicks, lambda tip: tip[0], rooted)
    named = stats.summarize(data, NAMES, quartets=[list("adbf"), list("abce")])["quartet_frequencies"][0]
    listed = [by_listing(newicks, each, lambda tip: tip[0], False)[1:] for each in ("adbf", "abce")]
    np.testing.assert_allclose(named, listed)


@pytest.mark.slow
def test_quartet_frequencies_have_their_exact_means():
    tree = species.parse_trees("((((a:1,b:1):0.2,c:1.2):0.5,d:1.7):0.3,(e:1,f:1):1);")
    result = coalescent.simulate(tree, size=1, individuals=2, loci=50, replicates=2000, seed=2)
    found = stats.summarize(result, "quartet_frequencies")["quartet_frequencies"]

    def deviation(size):
        minor = np.exp(-np.array([1.3, 0.5, 0.2, 1.3]) / size) / 3
        return (
            abs((found.mean(axis=0) - np.c_[1 - 2 * minor, minor, minor]) / found.std(axis=0)).max()
            * 2000**0.5
        )

    assert deviation(1) < 5.4 < deviation(1.05)


def test_names_that_do_not_fit_are_refused(tmp_path):
    tree = species.parse_trees("((a:1,b:1):1,(c:1,d:1):1);")
    with pytest.raises(ValueError, match="has no tip 'a1'; give the species of each gene"):
        stats.read_gene_trees("(a1,b,(c,d));", tree)
    with pytest.raises(ValueError, match="species has no entry for 'b'"):
        stats.read_gene_trees("(a1,b);", tree, {"a1": "a"})
    (tmp_path / "map.csv").write_text("gene,species\nx,a\nx,b\n")
    with pytest.raises(ValueError, match="'x' is in both 'a' and 'b'"):
        stats.read_gene_trees("(x,y);", tree, tmp_path / "map.csv")
    data = stats.read_gene_trees("(a,b,(c,d));", tree)
    with pytest.raises(ValueError, match="quartets names 'z'"):
        stats.summarize(data, "quartet_frequencies", quartets=[list("abcz")])
    with pytest.raises(ValueError, match="each item names four species"):
        stats.summarize(data, "quartet_frequencies", quartets=list("abcd"))
