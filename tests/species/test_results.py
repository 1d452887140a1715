"""What a result holds, checked against DendroPy's reading of its Newick text."""

import dendropy
import numpy as np
import pytest
from matplotlib.figure import Figure

from zombi_jax import Execution
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import simulate_species_tree


def random_model(seed):
    rng = np.random.default_rng(seed)
    scale = 10.0 ** rng.integers(-3, 4)
    model = dict(
        birth=1 / scale,
        death=rng.uniform(0, 0.9) / scale,
        sampling=rng.uniform(0.3, 1),
        start=rng.choice(["stem", "crown"]),
    )
    pulse = [(scale * rng.uniform(0.5, 2), rng.random() / 2)]
    stops = (
        dict(total_time=3 * scale, mass_extinctions=pulse),
        dict(until_extant=15, mass_extinctions=pulse),
        dict(n_extant=9),
    )
    return model | stops[seed % 3]


def read(newick):
    tree = dendropy.Tree.get(
        data=newick, schema="newick", rooting="force-rooted", suppress_leaf_node_taxa=True
    )
    for node in tree.preorder_node_iter():
        node.time = node.edge.length + (node.parent_node.time if node.parent_node else 0)
    return tree


@pytest.mark.parametrize("seed", range(18))
def test_all_views_of_a_tree_agree(seed):
    trees = simulate_species_tree(**random_model(seed), replicates=15, seed=seed)
    assert trees.newicks(extant=True) == [tree.newick(extant=True) for tree in trees]
    for tree in trees:
        complete, close = read(tree.newick()), dict(rel=1e-13, abs=0)
        nodes = {node.label: node for node in complete}
        assert sorted(nodes) == sorted(tree.labels)
        assert [event.time for event in tree.events] == sorted(event.time for event in tree.events)
        for event in tree.events:
            assert nodes[event.lineage].time == pytest.approx(event.time, **close)
            assert tuple(child.label for child in nodes[event.lineage].child_nodes()) == event.children
        kinds = [event.kind for event in tree.events]
        assert tree.event_counts == {kind: kinds.count(kind) for kind in ("speciation", "extinction")}
        assert set(tree.fates) == {leaf.label for leaf in complete.leaf_nodes()}
        for label, fate in tree.fates.items():
            assert (
                (fate == "extinct") == label.startswith("e") == (nodes[label].time < tree.age * (1 - 1e-13))
            )
        assert tree.tip_names == [label for label, fate in tree.fates.items() if fate == "extant"]
        assert len(tree.tip_names) == tree.n_extant

        def pruned(node, names=tree.tip_names):
            kept = [clade for clade in map(pruned, node.child_nodes()) if clade]
            return (node.label, *kept) if len(kept) == 2 or node.label in names else kept and kept[0]

        if not tree.n_extant:
            assert tree.newick(extant=True) == ""
            continue
        extant = read(tree.newick(extant=True))
        assert pruned(extant.seed_node) == pruned(complete.seed_node)
        assert len(extant.nodes()) == 2 * tree.n_extant - 1
        assert [node.time for node in extant] == pytest.approx(
            [nodes[node.label].time for node in extant], **close
        )


def test_a_deep_ladder_needs_no_recursion():
    tree = simulate_species_tree(mod.OnTotalDiversity(3) * 300, 1, total_time=2000, min_extant=1, seed=1)[0]
    assert (np.cumsum([{"(": 1, ")": -1}.get(letter, 0) for letter in tree.newick()])).max() > 3000


@pytest.fixture(scope="module")
def trees():
    births = np.linspace(0.5, 1.5, 100)
    settings = Execution(chunk_size=17)
    return simulate_species_tree(
        births, 0.4, total_time=3, sampling=0.8, fossils=0.3, seed=7, execution=settings
    )


@pytest.mark.parametrize(
    "index",
    [slice(10, 90, 7), slice(None, None, -1), slice(0, 0), [99, 3, 3, -2], np.arange(100) % 3 == 0],
    ids=lambda x: type(x).__name__,
)
def test_a_selection_keeps_its_rows_together(trees, index):
    chosen, rows = trees[index], np.arange(100)[index]
    assert chosen.replicate_ids.tolist() == rows.tolist()
    assert chosen.parameters["birth"].tolist() == trees.parameters["birth"][rows].tolist()
    assert chosen.newicks() == [trees[row].newick() for row in rows]
    assert [tree.fossils for tree in chosen] == [trees[row].fossils for row in rows]
    assert repr(chosen).startswith(f"{len(rows)} species trees")


def test_an_ensemble_of_one_keeps_its_axis():
    one = simulate_species_tree(1, until_extant=3)
    assert {
        x.shape for x in (one.n_extant, one.age, one.status, one.attempts, *one.event_counts.values())
    } == {(1,)}
    with pytest.raises(IndexError):
        one[1]


def test_the_repr_gives_the_model_and_true_moments(trees):
    lines = repr(trees).splitlines()
    assert lines[0] == "100 species trees, seed 7" and "birth=<100 values>, death=0.4" in lines[1]
    tips = trees.n_extant
    shown = [float(cell) for cell in lines[3].removeprefix("  extant tips").split()]
    assert shown == pytest.approx([tips.mean(), tips.std(ddof=1), tips.min(), tips.max()], rel=1e-3)
    assert f"{(tips == 0).sum()} (" in lines[-1]
    assert f"replicate 5, {tips[5]} extant tips" in repr(trees[5])


def test_a_tree_plot_draws_every_branch(trees):
    tree = trees[int(np.argmax(trees.n_extant))]
    ax = tree.plot(ax=Figure().subplots())
    lines = [line for each in ax.collections if hasattr(each, "get_segments") for line in each.get_segments()]
    assert sum(line[1, 0] - line[0, 0] for line in lines) == pytest.approx(
        (tree.nodes.end - tree.nodes.start).sum()
    )
    assert len(ax.collections[-1].get_offsets()) == len(tree.fossils)
    dead = trees[int(np.argmin(trees.n_extant))]
    assert "0 extant tips" in dead.plot(extant=True, ax=Figure().subplots()).get_title()


@pytest.mark.parametrize("extant", [False, True])
def test_the_lineages_through_time_are_counted_right(trees, extant):
    before_present, mean = trees.plot_ltt(extant, Figure().subplots()).lines[1].get_data()
    nodes = [node for newick in trees.newicks(extant) if newick for node in read(newick)]
    for point in 1, 77, 199:
        alive = sum(node.time - node.edge.length < 3 - before_present[point] <= node.time for node in nodes)
        assert mean[point] == pytest.approx(alive / ((trees.n_extant > 0).sum() if extant else 100))
    assert not extant or mean[0] == pytest.approx(trees.n_extant[trees.n_extant > 0].mean())
