"""Trees that were read work as simulated ones do, whatever their shapes and names."""

import csv
import io

import dendropy
import matplotlib
import numpy as np
import pytest

import zombi_jax
from zombi_jax.species import parse_trees, read_trees, simulate_species_tree
from zombi_jax.species.result import Event

NAMES = ["it's", '"b"', "a\tb", "a\nb", "(", ";", "x;y", "'q", " é ß ", "[中]", "$\\frac$", "a=b#", "007"]


def in_quotes(name):
    return "'" + name.replace("'", "''") + "'"


def random_newick(rng):
    """Nodes have one to five daughters, and whole lengths that may be 0."""
    clades = [f"t{tip}:{rng.integers(3)}" for tip in range(rng.integers(1, 25))]
    while len(clades) > 1:
        start = rng.integers(len(clades))
        chosen = slice(start, start + rng.integers(1, 6))
        clades[chosen] = [f"({','.join(clades[chosen])}):{rng.integers(3)}"]
    return clades[0] + ";"


def oracle(text):
    return dendropy.Tree.get(data=text, schema="newick", preserve_underscores=True, rooting="force-rooted")


def outline(tree):
    """The tips' names and all lengths, with each node's number of daughters, in preorder."""
    return [(node.taxon and node.taxon.label, node.edge.length, len(node.child_nodes())) for node in tree]


@pytest.fixture(scope="module")
def texts():
    rng = np.random.default_rng(1)
    return [random_newick(rng) for _ in range(150)]


def test_any_shape_is_written_as_it_was_read(texts):
    trees = parse_trees("\n".join(texts), ragged="extinct")
    assert [outline(oracle(text)) for text in trees.newicks()] == [outline(oracle(text)) for text in texts]
    assert parse_trees("".join(trees.newicks()), ragged="extinct").newicks() == trees.newicks()
    nodes = trees.nodes
    assert (nodes.parent < np.arange(len(nodes.parent))).all() and (nodes.length >= 0).all()


def test_extant_trees_are_those_that_dendropy_prunes(texts):
    trees = parse_trees("\n".join(texts), ragged="extinct")
    for text, tree, extant in zip(texts, trees, trees.newicks(extant=True), strict=True):
        expected = oracle(text)
        depths = {
            tip.taxon.label: sum(node.edge.length for node in tip.ancestor_iter(inclusive=True))
            for tip in expected.leaf_node_iter()
        }
        assert tree.age == max(depths.values())
        assert tree.tip_names == [name for name, depth in depths.items() if depth == tree.age]
        expected.retain_taxa_with_labels(tree.tip_names)
        assert outline(oracle(extant)) == outline(expected)


def test_events_come_in_order_with_all_their_daughters():
    trees = parse_trees("((a:0,b:2,c:2)Clade:0,(d:1):1):1;", ragged="extinct")
    assert trees[0].events == [
        Event(1, "speciation", "n0", ("Clade", "n5")),
        Event(1, "speciation", "Clade", ("a", "b", "c")),
        Event(1, "extinction", "a", ()),
        Event(2, "speciation", "n5", ("d",)),
    ]
    assert trees[0].event_counts == {"speciation": 3, "extinction": 1}
    assert trees.nodes.sibling.tolist() == [-1, 5, 3, 4, -1, -1, -1]
    assert repr(trees).startswith("1 species tree, as read\n  tree=<text>, ragged=extinct")


@pytest.mark.parametrize(
    "text, labels",
    [
        ("((n0:1,n0_:1)n0:1,n1:2);", ["n0__", "n1_", "n0", "n0_", "n1"]),
        ("(:1,:2,a:2);", ["n0", "e1", "n2", "a"]),
        ("(e1:2,e2:2);", ["n0_", "e1", "e2"]),
        ("(e1:2,n0:2)n2;", ["n2", "e1", "n0"]),
    ],
)
def test_labels_are_unique_and_do_not_mislead(text, labels):
    tree = parse_trees(text, ragged="extinct")[0]
    assert tree.labels == labels
    assert parse_trees(tree.newick(), ragged="extinct")[0].fates == tree.fates


def test_our_exports_give_back_the_simulated_trees(tmp_path):
    trees = simulate_species_tree(1.0, 0.6, total_time=3.0, replicates=100, seed=1)
    trees.export(tmp_path)
    alive = trees.n_extant > 0
    complete = read_trees(tmp_path / "species_complete.nwk")
    for name in "offsets", "parent", "child", "sibling", "fate":
        np.testing.assert_array_equal(getattr(complete.nodes, name), getattr(trees.nodes, name))
    np.testing.assert_allclose(complete.nodes.end, trees.nodes.end, rtol=1e-14)
    for ours, theirs in zip(complete, trees, strict=True):
        assert [event[1:] for event in ours.events] == [event[1:] for event in theirs.events]
    with pytest.warns(UserWarning, match=f"empty lines, from line {alive.argmin() + 1} on"):
        extant = read_trees(tmp_path / "species_extant.nwk")
    assert [tree.tip_names for tree in extant] == [tree.tip_names for tree in trees[alive]]
    for ours, theirs in zip(extant.newicks(), trees[alive].newicks(extant=True), strict=True):
        assert [tip.taxon.label for tip in oracle(ours).leaf_nodes()] == [
            tip.taxon.label for tip in oracle(theirs).leaf_nodes()
        ]


@pytest.fixture(scope="module")
def named():
    return parse_trees("(" + ",".join(f"{in_quotes(name)}:1" for name in NAMES) + ")'a clade';(a:1,b:1);")


def test_names_reach_every_file(named, tmp_path):
    named[:1].export(tmp_path)

    def column(file, name):
        with (tmp_path / file).open(newline="", encoding="utf-8") as lines:
            return [row[name] for row in csv.DictReader(lines, delimiter="\t")]

    assert named[0].tip_names == column("species_fates.tsv", "lineage") == NAMES
    (children,) = column("species_events.tsv", "children")
    assert list(csv.reader(io.StringIO(children.replace("\n", "~")), delimiter=";", quotechar="'")) == [
        [name.replace("\n", "~") for name in NAMES]
    ]
    for file in "species_complete.nwk", "species_extant.nwk":
        assert read_trees(tmp_path / file)[0].labels == ["a clade", *NAMES]


def test_names_survive_storing_slicing_and_joining(named, tmp_path):
    named.write(tmp_path / "all")
    named[[]].write(tmp_path / "none")
    stored = zombi_jax.load(tmp_path / "all")
    assert repr(stored) == repr(named)
    assert [tree.tip_names for tree in stored[[1, 0, 1]]] == [["a", "b"], NAMES, ["a", "b"]]
    assert stored.newicks() == named.newicks()
    assert zombi_jax.load(tmp_path / "none").newicks() == []


def test_plots_show_polytomies_and_names_as_they_are():
    matplotlib.use("agg")
    trees = parse_trees("((a:1,b:1,'$\\frac$':1):1,(d:1):1,e:1):1;", ragged="extinct")
    ax = trees[0].plot()
    ax.figure.canvas.draw()
    assert [text.get_text().strip() for text in ax.texts] == ["a", "b", "$\\frac$", "d", "e"]
    lines = {tuple(line.ravel()) for line in ax.collections[0].get_segments()}
    assert {(2, 1, 2, 3), (1, 2, 2, 2), (1, 4, 2, 4), (1, 2, 1, 5)} <= lines
    assert set(trees.plot_ltt().lines[0].get_ydata()) == {1, 3, 4}
    assert set(trees.plot_ltt(extant=True).lines[0].get_ydata()) == {1, 2, 4}
