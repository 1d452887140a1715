"""Sampled trees that are read, or cut from trees with fossils, and their files and plots."""

import dendropy
import h5py
import numpy as np
import pytest
from forests import parsed

import zombi_jax
from zombi_jax import encode, genomes, lineages, sequences, stats, study, traits
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.study.reduced import ReducedStudy

SERIAL = "(((A:2,B:1):1,(C:3,D:2):3):1,E:2);"
BEAST = "(((A:2,F:0.0):1,(G:0,(B:1,C:0.5):0.25):0.5):1,R:0):1;"
REVBAYES = "(((A[&index=1]:2)F[&index=2]:1,((B:1,C:0.5):0.25)G:0.5):1)R:1;"
NUMBERED = "#NEXUS\nbegin trees; translate 1 A, 2 F, 3 B, 4 C, 5 G, 6 R;\n"
NUMBERED += "tree t = (((1:2)2:1,((3:1,4:0.5):0.25)5:0.5):1)6:1; end;"


def samples_of(tree):
    return {
        name: (tree.fates[name], time) for name, time in zip(tree.tip_names, tree.sample_times, strict=True)
    }


@pytest.mark.parametrize("text", [BEAST, REVBAYES, NUMBERED, BEAST.replace("F:0.0", "F:2.2E-16")])
def test_sampled_ancestors_as_programs_write_them(text):
    tree = parse_trees(text, ragged="sampled")[0]
    assert samples_of(tree) == {
        "A": ("extant", 5),
        "B": ("sampled", 3.75),
        "C": ("sampled", 3.25),
        "F": ("sampled_ancestor", 3),
        "G": ("sampled_ancestor", 2.5),
        "R": ("sampled_ancestor", 1),
    }
    assert (tree.n_samples, tree.n_sampled_ancestors, tree.n_extant) == (6, 3, 1)
    assert parsed(tree.newick(ancestors="nodes")).seed_node.label == "R"
    for written in (tree.newick(), tree.newick(ancestors="nodes"), tree.nexus(ancestors="nodes")):
        assert samples_of(parse_trees(written, ragged="sampled")[0]) == samples_of(tree)


@pytest.mark.parametrize(
    ("text", "ancestors"),
    [
        ("((a:0,b:0):1,c:2);", 0),
        ("(((a:1):1)0.9:1,b:1);", 0),
        ("((a:0,b:1,c:2):1,d:0);", 2),
        ("((1:1)2:1,3:1);", 1),
    ],
)
def test_what_is_an_ancestor(text, ancestors):
    tree = parse_trees(text, ragged="sampled")[0]
    assert tree.n_sampled_ancestors == ancestors
    assert samples_of(parse_trees(tree.newick(ancestors="nodes"), ragged="sampled")[0]) == samples_of(tree)


def test_the_advice_for_a_ragged_tree():
    with pytest.raises(ValueError, match='earlier samples or fossils, give ragged="sampled"'):
        parse_trees(SERIAL)
    with pytest.warns(UserWarning, match='only 1 of 5 tips reaches the present.* ragged="sampled"'):
        extinct = parse_trees(SERIAL, ragged="extinct")
    with pytest.raises(ValueError, match='read them with ragged="sampled"'):
        extinct.sampled()
    with pytest.raises(ValueError, match='ancestors must be "tips" or "nodes"'):
        parse_trees(SERIAL, ragged="sampled").newicks(ancestors="beast")


@pytest.mark.slow
def test_later_levels_see_every_sample_that_was_read(tmp_path):
    parse_trees(SERIAL + REVBAYES, ragged="sampled").write(tmp_path / "run")
    trees = zombi_jax.load(tmp_path / "run")
    dna = sequences.simulate_sequences(trees, model=sequences.jc69(), length=10, seed=1)
    assert [sorted(x.alignment()) for x in dna] == [list("ABCDE"), list("ABCFGR")]
    found = stats.summarize(trees, ["n_samples", "crown_length", "colless", "crown_age"])
    assert [x.tolist() for x in found.values()] == [[5, 6], [15, 6.25], [3, 6], [7, 4]]
    columns = encode.cblv(trees, 6).values[0, :5].T
    assert columns.tolist() == [[7, 2, 3, 1, 2], [0, 4, 1, 2, 0], [3, 2, 2, 1, 2], [0, 3, 1, 1, 0]]
    families = genomes.simulate_genomes_family(trees, initial_families=3, transfer=1.0, seed=1)
    assert [(x.profiles >= 1).sum() for x in families] == [15, 18]
    observed = traits.read_tips(trees[0], dict(A=0, B=0, C=1, D=1, E=1), states=2)
    assert stats.summarize(observed, "state_frequencies")["state_frequencies"][0] == pytest.approx([0.4, 0.6])
    with pytest.raises(ValueError, match="use cblv"):
        encode.cdv(trees)


def with_fossils(**keywords):
    keywords = {"total_time": 3, "replicates": 80, "seed": 1} | keywords
    return simulate_species_tree(1.0, 0.6, fossils=0.5, sampling=0.6, **keywords)


def by_recursion(tree):
    """The sampled tree of a complete one, as Newick."""
    nodes, fossils = tree.nodes, list(enumerate(tree.fossils))

    def clade(node):
        below = [x for x in map(clade, np.flatnonzero(nodes.parent == node)) if x]
        end, label = nodes.end[node], tree.labels[node]
        found = (label, end, below) if len(below) == 2 or tree.fates.get(label) == "extant" else None
        found = found or next(iter(below), None)
        for k, (_, time) in reversed([x for x in fossils if x[1].lineage == label]):
            found = (f"a{k}", time, [found, (f"f{k}", time, [])]) if found else (f"f{k}", time, [])
        return found

    def listed(label, time, below):
        return [(label, time, [x[0] for x in below]), *(y for x in below for y in listed(*x))]

    return sorted(listed(*root)) if (root := clade(0)) else []


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords", [{}, {"start": "crown"}, {"n_extant": 4}, {"max_lineages": 6, "on_limit": "flag"}]
)
def test_sampled_trees_against_a_recursion(keywords):
    complete = with_fossils(**keywords)
    sampled = complete.sampled()
    np.testing.assert_array_equal(sampled.n_extant, complete.n_extant)
    np.testing.assert_array_equal(sampled.n_samples < 0, complete.status != 0)
    assert with_fossils(record="sampled", **keywords).newicks() == sampled.newicks()
    for whole, tree in zip(complete[complete.status == 0], sampled[sampled.status == 0], strict=True):
        nodes, labels = tree.nodes, np.array(tree.labels)
        listed = [(x, nodes.end[i], labels[nodes.parent == i].tolist()) for i, x in enumerate(labels)]
        assert sorted(listed) * (tree.n_samples > 0) == by_recursion(whole)
        assert tree.n_samples == whole.n_extant + len(whole.fossils)
        assert tree.n_sampled_ancestors == sum(x[0] == "a" for x in labels)
        assert (np.diff(nodes.start) >= 0).all()
    assert complete[:0].sampled().newicks() == [] and sampled.sampled() is sampled


@pytest.mark.slow
def test_the_mean_number_of_sampled_ancestors():
    """It is the integral of the fossils' rate times the chance of a later sample (Stadler 2010)."""
    trees = simulate_species_tree(1, 0.5, fossils=0.3, sampling=0.4, total_time=3, replicates=100_000, seed=1)
    counts = trees.sampled().n_sampled_ancestors
    errors = abs(counts.mean() - 1.13689 * np.array([1, 1.06])) / (counts.std() / len(counts) ** 0.5)
    assert errors[0] < 4.9 < errors[1]


@pytest.mark.slow
def test_phyddle_gets_what_can_be_observed(tmp_path):
    def written(trees):
        encode.write_phyddle(tmp_path / "x.hdf5", trees, {"id": trees.replicate_ids}, **options)
        with h5py.File(tmp_path / "x.hdf5") as file:
            np.testing.assert_array_equal(file["labels"][:, 0], file["idx"])
            return file["aux_data"][:, -2].tolist(), file["phy_data"][:]

    options = {"encoding": "cblv", "width": 120, "overwrite": True}
    assert (
        written(simulate_species_tree(1, 0.7, n_extant=10, sampling=0.5, replicates=20, seed=1))[0]
        == [10] * 20
    )
    trees = with_fossils(n_extant=10, replicates=4000)
    taxa, tensor = written(trees)
    assert taxa == [10 + len(tree.fossils) for tree in trees]
    np.testing.assert_allclose(tensor, encode.cblv(trees.sampled(), 120, True).values.reshape(4000, -1), 1e-6)
    with pytest.raises(ValueError, match=r"simulate it on trees.sampled\(\)"):
        written(traits.simulate_continuous(trees[:5], seed=1))
    with pytest.raises(ValueError, match='ragged="sampled"'), pytest.warns(UserWarning, match="only 1 of 5"):
        written(parse_trees(SERIAL, ragged="extinct"))


def typed_trees():
    model = lineages.bdmm(["north", "south"], 1.0, 0.4, 0.6, 0.5, removal=0.3)
    return lineages.simulate(model, total_time=3, replicates=600, seed=2)


@pytest.mark.slow
@pytest.mark.parametrize("ancestors", ["tips", "nodes"])
def test_an_export_has_times_types_and_ancestors(ancestors, tmp_path):
    trees = typed_trees()
    trees = type(trees)(list(trees.pieces(2000)), trees.origin)
    assert len(trees.parts) > 1 and trees.export(tmp_path, ancestors=ancestors) == 600
    assert (tmp_path / "species_sampled.nwk").read_text().splitlines() == trees.newicks(ancestors=ancestors)
    text, trees = (tmp_path / "species_sampled.nex").read_text(), trees[trees.n_samples > 0]
    assert text == trees.nexus(ancestors=ancestors)
    rows = [line.split("\t") for line in (tmp_path / "species_samples.tsv").read_text().splitlines()]
    assert rows.pop(0) == ["replicate", "tip", "time", "age", "ancestor", "type", "state"]
    assert sum(row[4] == "true" for row in rows) == trees.n_sampled_ancestors.sum() > 0
    table = {(f"replicate_{x[0]}", x[1]): (float(x[2]), x[5]) for x in rows}
    found = {}
    for tree in dendropy.TreeList.get(data=text, schema="nexus", preserve_underscores=True):
        tree.calc_node_root_distances()
        for node in (x for x in tree if len(x.child_nodes()) < 2):
            notes = (node.annotations or tree.annotations).values_as_dict()  # the latter for a lone tip
            assert node.root_distance + tree.seed_node.edge.length == pytest.approx(float(notes["time"]))
            assert node.edge.length > 0 or ancestors == "tips"
            found[tree.label, node.label or node.taxon.label] = float(notes["time"]), notes["type"]
    assert found == table and len(table) == trees.n_samples.sum()
    assert [x[1] for x in table.values()] == [x for tree in trees for x in tree.tip_types.values()]
    np.testing.assert_array_equal(
        parse_trees(text, ragged="sampled").n_sampled_ancestors, trees.n_sampled_ancestors
    )


@pytest.mark.slow
def test_commands_and_model_files(tmp_path, run):
    (tmp_path / "rb.tre").write_text(REVBAYES)
    (tmp_path / "m.toml").write_text(
        'species = { tree = "rb.tre", ragged = "sampled", keep = ["n_samples"] }'
    )
    for words in (
        "species read --tree rb.tre --ragged sampled",
        "sequences read --length 5",
        "export read --ancestors nodes",
        "species grown --n-extant 5 --total-time 3 --fossils 1 --seed 1",
        "export grown",
        "species cut --n-extant 5 --total-time 3 --fossils 1 --seed 1 --record sampled",
        "traits cut --seed 1",
        "run m.toml --out study",
    ):
        done, said = run(words)
        assert done, (words, said)
    assert ")R:1;" in (tmp_path / "read/export/species/species_sampled.nwk").read_text()
    assert zombi_jax.load("read/sequences").n_sequences.tolist() == [6]
    assert zombi_jax.load("study")["species.n_samples"].tolist() == [6]
    cut = zombi_jax.load("cut/species")[0]
    assert (tmp_path / "grown/export/species/species_sampled.nwk").read_text() == cut.newick() + "\n"
    assert list(zombi_jax.load("cut/traits")[0].tips) == cut.tip_names and "f0" in cut.tip_names


def test_a_plot_has_each_ancestor_on_its_line():
    plt = pytest.importorskip("matplotlib.pyplot")
    ax = parse_trees(REVBAYES, ragged="sampled")[0].plot()
    dots, diamonds = (sorted(x.get_offsets().tolist()) for x in ax.collections[1:3])
    assert (dots, diamonds) == ([[3.25, 3], [3.75, 2], [5, 1]], [[1, 1.75], [2.5, 2.5], [3, 1]])
    assert ax.get_title() == "replicate 0: 6 samples"
    plt.close(ax.figure)


@pytest.mark.slow
@pytest.mark.parametrize(
    "trees",
    [
        'species = { tree = "rb.tre", ragged = "sampled", keep = ["n_samples"] }',
        'lineages = { model = "fbd(1, 0.5, 0.5, 0.5)", total_time = 2, keep = ["n_samples"] }',
    ],
)
def test_a_reduced_study_sees_every_sample(trees, tmp_path, monkeypatch):
    (tmp_path / "rb.tre").write_text(REVBAYES + SERIAL)
    (tmp_path / "m.toml").write_text(f"""
        replicates = 50
        seed = 1
        {trees}
        traits = {{ rate = 1.0, keep = ["tip_mean"] }}
        sequences = {{ model = "jc69", length = 20, keep = ["segregating_sites"] }}
    """)
    chunks, reduce = [], ReducedStudy.parts
    monkeypatch.setattr(ReducedStudy, "parts", lambda *x: chunks.append(x[2]) or reduce(*x))
    plain, reduced = (
        study.run(tmp_path / "m.toml", tmp_path / mode, execution=zombi_jax.Execution(mode=mode))
        for mode in ("fused", "lockstep")
    )
    assert chunks
    for name in ("traits.tip_mean", "sequences.segregating_sites"):
        np.testing.assert_allclose(reduced[name], plain[name])
    has_samples = plain[f"{trees.split()[0]}.n_samples"] > 0
    np.testing.assert_array_equal(np.isfinite(reduced["traits.tip_mean"]), has_samples)
