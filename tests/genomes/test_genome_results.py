"""Gene trees, events, gene orders and presence agree with a plain replay of the log."""

from collections import Counter
from functools import cache

import dendropy
import matplotlib.pyplot
import numpy as np
import pytest
import replay

import zombi_jax
from zombi_jax import genomes, species, traits
from zombi_jax.rates import modifiers as mod

ODD = "((('a b':1,'c;<&\"d':1,'é''s':1)x:0,(dead:0.4)y:0.1):1,(e:2)z:0,'#f':2):0.5;"
RATES = {"duplication": 0.4, "transfer": 0.5, "loss": 0.5, "origination": 0.7, "seed": 4}
KINDS = ["simulated", "odd", "ordered"]


@cache
def run(kind):
    if kind == "simulated":
        trees = species.simulate_species_tree(1.0, 0.6, total_time=2.5, sampling=0.8, replicates=12, seed=3)
        return genomes.simulate_genomes_family(trees, **RATES, initial_families=4, families=["nif"])
    trees = species.parse_trees(ODD, ragged="extinct")
    if kind == "odd":
        return genomes.simulate_genomes_family(trees, **RATES, root_copies=[1, 0, 3, 1], replicates=6)
    moves = dict.fromkeys(genomes.log.EVENTS[4:], 0.3)
    return genomes.simulate_genomes_ordered(
        trees,
        **RATES | moves,
        root_copies=[1, 0, 3, 1, 2],
        chromosomes=2,
        topology=["linear", "circular"],
        transfer_extent=2,
        replacement=0.6,
        self_transfer=True,
        replicates=6,
    )


def leaves(newick):
    tree = dendropy.Tree.get(data=newick, schema="newick", preserve_underscores=True)
    tree.calc_node_root_distances()
    return {leaf.taxon.label: leaf.root_distance + tree.seed_node.edge.length for leaf in tree.leaf_nodes()}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_gene_trees_match_the_profiles_and_lie_in_the_species_tree(kind):
    for genome in run(kind):
        tree, labels = genome.tree, []
        spans = dict(zip(tree.labels, zip(tree.nodes.start, tree.nodes.end, strict=True), strict=True))
        for family, profile in enumerate(genome.profiles):
            gene_tree = genome.gene_tree(family)
            copies, text = gene_tree.reconciliation, gene_tree.newick(extant=True)
            tips = leaves(text) if text else {}
            counts = Counter(label.rpartition("_g")[0] for label in tips)
            assert [counts[name] for name in tree.tip_names] == profile.tolist()
            np.testing.assert_allclose([x + copies[0].start for x in tips.values()], tree.age)
            ends = {}
            for copy in copies:
                assert spans[copy.lineage][0] <= copy.start <= copy.end <= spans[copy.lineage][1]
                assert copy.parent is None or ends[copy.parent] == copy.start
                assert (copy.kind == "transfer") == (copy.recipient is not None)
                assert not copy.recipient or spans[copy.recipient][0] <= copy.end <= spans[copy.recipient][1]
                ends[copy.label] = copy.end
            labels += [int(label.rpartition("_g")[2]) for label in ends]
        assert labels == list(range(len(labels)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_events_lead_to_the_genomes_of_the_replay(kind):
    result = run(kind)
    for row, genome in enumerate(result):
        alive, seen, events = {}, {}, genome.events
        for event in events:
            for parent in event.parents:
                assert alive.pop(parent) == event.family
                seen |= {parent: event.family} if event.kind == "speciation" else {}
            alive |= dict.fromkeys(event.children, event.family)
        contents = replay.replay_contents(result.take(np.array([row])), genome.tree.nodes)
        found = {}
        for label, content in zip(genome.tree.labels, contents, strict=True):
            assert sorted(genome.genes(label).values()) == sorted(content.values())
            found |= genome.genes(label)
        assert found == alive | seen
        if kind != "ordered":
            counts = Counter(event.kind.removesuffix("_additive") for event in events if event.time)
            assert {name: counts[name] for name in genome.event_counts} == genome.event_counts


@pytest.mark.parametrize("kind", KINDS)
def test_the_forest_of_a_part_is_the_gene_trees_end_to_end(kind):
    result = run(kind)
    forest = result.forest_of(result.take(np.arange(len(result))))
    each = [genome.gene_tree(family).nodes for genome in result for family in range(genome.n_families)]
    assert np.diff(forest.offsets).tolist() == [len(nodes.end) for nodes in each]
    for name in "start", "end", "kind", "family", "lineage", "copy":
        np.testing.assert_array_equal(getattr(forest, name), np.concatenate([getattr(x, name) for x in each]))


def test_gene_orders_and_chromosome_histories_agree_with_the_replay():
    result = run("ordered")
    for row, genome in enumerate(result):
        part, alive, split = result.take(np.array([row])), set(), set()
        families = {gene["new"]: gene["family"] for gene in replay.numbered_genes(part)}
        orders = replay.replay_orders(part, genome.tree.nodes, [False, True])
        for node, label in enumerate(genome.tree.labels):
            expected = {
                key: [(families[x // 2], (-1) ** x) for x in genes]
                for key, (_, genes) in orders[node].items()
            }
            assert (
                dict(zip((x.id for x in genome.chromosomes(label)), genome.gene_order(label), strict=True))
                == expected
            )
        for event in genome.chromosome_events:
            assert alive >= set(event.parents)
            alive = alive - set(event.parents) | set(event.children)
            split |= set(event.parents if event.kind == "speciation" else ())
        assert alive | split == {
            f"{genome.tree.labels[node]}_c{key}" for node in orders for key in orders[node]
        }
        counts = Counter(each.kind for each in genome.rearrangements)
        assert all(counts[name] == genome.event_counts[name] for name in genomes.log.EVENTS[4:7])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", [1, 2, 5])
def test_presence_is_that_of_the_copies(kind, family):
    for genome, trait in zip(run(kind), run(kind).presence(family), strict=True):
        labels, nodes = genome.tree.labels, genome.tree.nodes
        assert trait.node_values.tolist() == [family in genome.genes(label).values() for label in labels]
        copies = genome.gene_tree(family).reconciliation if family < genome.n_families else []
        times = {(x.lineage, time) for x in copies for time in (x.start, x.end)}
        expected = set()
        for label, time in times:
            if nodes.start[labels.index(label)] < time < nodes.end[labels.index(label)]:
                before = any(x.lineage == label and x.start < time <= x.end for x in copies)
                after = any(x.lineage == label and x.start <= time < x.end for x in copies)
                if before != after:
                    expected.add((time, label, trait.states[before], trait.states[after]))
        assert [(x.time, x.lineage, x.before, x.after) for x in trait.events[1:]] == sorted(expected)


def test_presence_drives_a_rate_and_is_stored(tmp_path):
    run("simulated").write(tmp_path / "genes")
    genes = zombi_jax.load(tmp_path / "genes")
    assert genes[3].events == run("simulated")[3].events
    genes.presence("nif").write(tmp_path / "nif")
    nif = zombi_jax.load(tmp_path / "nif")
    switch = 3 * mod.DrivenBy(nif, {"absent": 0})
    trait = traits.simulate_discrete(genes.trees, states=2, switch=switch, seed=1)
    assert trait.layout["depth"] == 1 and trait.event_counts["switch"].sum() > 20
    for genome, each in zip(genes, trait, strict=True):
        copies = genome.gene_tree("nif").reconciliation
        for change in each.events[1:]:
            assert any(x.lineage == change.lineage and x.start <= change.time <= x.end for x in copies)


def test_what_is_not_there_is_named():
    tree = run("odd").trees
    counts = genomes.simulate_genomes_family(tree, **RATES, record="counts")[0]
    for call in lambda: counts.gene_tree(0), lambda: counts.events, lambda: counts.presence(0):
        with pytest.raises(ValueError, match="record='history'"):
            call()
    with pytest.raises(ValueError, match="simulate_genomes_ordered"):
        run("odd")[0].gene_order("e")
    with pytest.raises(ValueError, match="no node 'f'"):
        run("ordered")[0].gene_order("f")
    for family in -1, 1000, "nod":
        with pytest.raises(ValueError, match="no family"):
            run("simulated")[0].gene_tree(family)


def test_plots_show_the_profiles_and_the_homologues():
    matplotlib.use("agg")
    genome = run("ordered")[0]
    image = genome.plot_profiles().child_axes[1].images[0].get_array()
    assert sorted(image.filled(0).sum(axis=1)) == sorted(genome.profiles.sum(axis=0))
    dots = genome.plot_synteny("a b", "e").collections[:2]
    first, second = (Counter(genome.genes(name).values()) for name in ("a b", "e"))
    assert sum(len(x.get_offsets()) for x in dots) == sum(first[family] * second[family] for family in first)
    matplotlib.pyplot.close("all")
