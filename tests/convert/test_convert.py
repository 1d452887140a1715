"""Conversions hold the same numbers and names as the results that they come from."""

import sys

import dendropy
import jax
import numpy as np
import pytest
from dendropy.calculate import treecompare
from numpy.testing import assert_array_equal

import zombi_jax
from zombi_jax import Execution, convert, genomes, gillespie, joint, species, traits
from zombi_jax.results import contents

NAMES = ["a b", "a_b", "A_b", "it's", "x;y:z"]
ODD = "((('a b':1,a_b:1)in:1,dead:0.5):1,A_b:3,('it''s':2,'x;y:z':2):1):0.5;"


@pytest.fixture(scope="module")
def trees():
    birth, limits = np.linspace(0.5, 2, 30), dict(max_events=12, on_limit="flag")
    made = species.simulate_species_tree(
        birth, 0.6, total_time=1.5, seed=1, replicates=range(5, 35), **limits
    )
    assert {-1, 0, 1, 2} <= set(made.n_extant)
    return made


@pytest.fixture(scope="module")
def odd():
    return species.parse_trees(ODD, ragged="extinct")


def described(tree):
    def name(node):
        return node and (node.taxon.label if node.taxon else node.label)

    return [(name(node), name(node.parent_node), node.edge.length) for node in tree.preorder_node_iter()]


def parsed(newick):
    taxa = dendropy.TaxonNamespace(is_case_sensitive=True)
    options = dict(preserve_underscores=True, case_sensitive_taxon_labels=True, taxon_namespace=taxa)
    return dendropy.Tree.get(data=newick, schema="newick", **options)


@pytest.mark.parametrize("extant", [False, True])
def test_trees_are_those_that_dendropy_reads_from_newick(trees, odd, extant):
    converted = trees.to_dendropy(extant)
    assert [tree.label for tree in converted] == [*map(str, trees.replicate_ids)]
    for tree, newick in zip(converted, trees.newicks(extant), strict=True):
        assert described(tree) == (described(parsed(newick)) if newick else [(None, None, None)])
        assert tree.taxon_namespace is converted.taxon_namespace and tree.is_rooted
    assert described(odd[0].to_dendropy(extant)) == described(parsed(odd[0].newick(extant)))


def test_names_survive_and_taxa_can_be_shared(odd):
    first = odd[0].to_dendropy(extant=True)
    second = odd[0].to_dendropy(extant=True, taxon_namespace=first.taxon_namespace)
    assert first.taxon_namespace.labels() == NAMES
    assert treecompare.symmetric_difference(first, second) == 0


def test_a_ladder_of_5000_tips():
    text = "(" * 4999 + "t0:1" + "".join(f",t{at}:{at}):1" for at in range(1, 5000)) + ";"
    tree = species.parse_trees(text)[0].to_dendropy(extant=True)
    assert len(tree.leaf_nodes()) == 5000 and tree.length() == sum(range(5000)) + 5000


def test_tables_of_trees(trees, tmp_path):
    frame, nodes, tips = (trees.to_pandas(name) for name in ("replicates", "nodes", "tips"))
    assert_array_equal(frame["replicate"], range(5, 35))
    assert_array_equal(frame["parameter:birth"], trees.parameters["birth"])
    assert_array_equal(trees.to_xarray()["n_extant"].sel(replicate=range(5, 35)), trees.n_extant)
    assert set(nodes["replicate"]) == set(trees.replicate_ids[trees.status == 0])
    for tree in trees[trees.status == 0]:
        own = nodes[nodes["replicate"] == tree.replicate_id]
        assert list(own["label"]) == tree.labels and list(own["parent"]) == tree.nodes.parent.tolist()
        assert list(own["end"] - own["start"]) == tree.nodes.length.tolist()
        assert list(tips["tip"][tips["replicate"] == tree.replicate_id]) == tree.tip_names
    trees.write(tmp_path)
    assert zombi_jax.load(tmp_path).to_arrow("nodes").equals(trees.to_arrow("nodes"))
    assert trees[:0].to_arrow("nodes").schema == trees.to_arrow("nodes").schema
    with pytest.raises(ValueError, match="has replicates, nodes, tips"):
        trees.to_arrow("node")


def test_traits_on_different_trees(trees):
    trait = traits.simulate_continuous(trees, seed=1, execution=Execution(chunk_size=7))
    tips, data = trait.to_pandas("tips"), trait.to_xarray()
    assert_array_equal(data["tip_values"].transpose("replicate", "tip"), trait.tip_values)
    for one in trait[trait.status == 0]:
        own, row = tips[tips["replicate"] == one.replicate_id], data.sel(replicate=one.replicate_id)
        assert dict(zip(own["tip"], own["value"], strict=True)) == one.tips
        assert [name for name in row["tip_name"].values if name] == one.tree.tip_names
        leaves = one.to_dendropy(extant=True).leaf_nodes()
        assert {x.taxon.label: x.annotations.get_value("trait") for x in leaves if x.taxon} == one.tips


def test_joint_runs_have_states_by_name():
    trait = traits.discrete(states=["wet", "dry"], switch=1.0)
    runs = joint.simulate_joint(birth=1.0, trait=trait, until_extant=4, replicates=3, seed=1)
    tips = runs.to_pandas("tips").query("replicate == 2")
    assert dict(zip(tips["tip"], tips["state"], strict=True)) == runs[2].trait.tips
    assert {"speciation", "switch", "tip_values"} <= set(runs.to_xarray())
    with pytest.raises(AttributeError, match=r"use result\.trait\.tip_values"):
        _ = runs.tip_values
    with pytest.raises(AttributeError, match=r"use result\[0\]\.newick"):
        _ = runs.trees.newick


def test_genomes_and_gene_trees(odd):
    model = dict(duplication=0.3, transfer=0.2, loss=0.5, origination=0.5, initial_families=7)
    genes = genomes.simulate_genomes_family(odd, **model, replicates=3, seed=1)
    data, lines = genes.to_xarray(), genes.to_pandas("profiles")
    assert data["profiles"].dims == ("replicate", "family", "tip") and list(data["tip"].values) == NAMES
    rebuilt = np.zeros_like(genes.profiles)
    rebuilt[lines["replicate"], lines["family"], [*map(NAMES.index, lines["tip"])]] = lines["count"]
    assert_array_equal(rebuilt, genes.profiles)
    assert genes[:0].to_arrow("profiles").num_rows == genes[:0].to_xarray().sizes["replicate"] == 0
    for tree in map(genes[0].gene_tree, range(genes[0].n_families)):
        for extant in {False, tree.n_extant > 0}:
            assert described(tree.to_dendropy(extant)) == described(parsed(tree.newick(extant)))


def test_runs_of_a_process():
    model = gillespie.Reactions({"A -> B": 1.0, "B -> A": 0.5}, start={"A": 4, "B": 0})
    runs = gillespie.simulate(model, total_time=1.0, times=[0.2, 0.7], history=True, replicates=4, seed=1)
    frame, data, history = runs.to_pandas(), runs.to_xarray(), runs.to_pandas("history")
    assert_array_equal(frame["final[B]"], runs.final_state["B"])
    assert_array_equal(frame["counts[B -> A]"], runs.event_counts["B -> A"])
    assert_array_equal(data["grid"].sel(species="A", grid_time=0.7), runs.states["A"][:, 1])
    assert_array_equal(history["state:A"], runs.history.state["A"])


def test_summaries():
    tree, pairs = species.parse_trees("((A:1,B:1):1,C:2);")[0], np.arange(18.0).reshape(2, 3, 3)
    summary = {
        "x": np.array([1, 2]),
        "family_sizes": np.array([[3, 4], [5, np.nan]]),
        "shared_families": pairs,
    }
    values, columns = convert.to_matrix(summary, tree)
    assert columns == ["x", "family_sizes[1]", "family_sizes[2]"] + [
        f"shared_families[{pair}]" for pair in ("A,B", "A,C", "B,C")
    ]
    assert_array_equal(values, [[1, 3, 4, 1, 2, 5], [2, 5, np.nan, 10, 11, 14]])
    assert_array_equal(jax.jit(lambda x: convert.to_matrix(x).values[:, -1])(summary), [1, 2])
    assert_array_equal(convert.to_pandas(summary, tree).set_index("replicate")[columns], values)
    assert convert.to_xarray(summary, tree)["shared_families"].sel(replicate=1, tip="C", other_tip="B") == 16
    with pytest.raises(ValueError, match="a row for every replicate"):
        convert.to_matrix(summary | {"y": np.zeros(3)})


def test_summaries_take_ids_from_their_source(trees):
    assert convert.to_arrow({"age": trees.age}, trees)["replicate"].to_pylist() == [*range(5, 35)]
    with pytest.raises(ValueError, match="their source has 3"):
        convert.to_arrow({"age": trees.age}, trees[:3])


def test_a_new_level_needs_one_method(trees):
    class Doubled(type(trees)):
        def _contents(self):
            twice = {"ages": lambda: np.outer(self.age, [1, 2])}
            return contents.Contents(twice, {"ages": ("factor",)}, {"factor": lambda: ["one", "two"]})

    assert_array_equal(
        Doubled(trees._parts, trees._origin).to_xarray()["ages"].sel(factor="two"), 2 * trees.age
    )


@pytest.mark.parametrize("name", ["pandas", "xarray"])
def test_a_missing_package_is_named(trees, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=f"pip install {name}"):
        getattr(trees, f"to_{name}")()
