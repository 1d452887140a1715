"""CBLV and CDV, phyddle's files, and the tables of users' tips."""

import h5py
import jax
import numpy as np
import pytest
from checks import assert_counts
from dendropy.calculate import treemeasure
from forests import ODD, as_arrays, ladder, mixed_trees, parsed

import zombi_jax
from zombi_jax import encode, joint, species, stats, traits
from zombi_jax.rates import modifiers as mod
from zombi_jax.stats import apply

WIDTH = 120


def bisse(**run):
    trait = traits.discrete(states=2, switch=0.5)
    return joint.simulate_joint(birth=mod.DrivenBy("trait", {1: 2}), death=0.5, trait=trait, **run)


def by_recursion(text, name):
    """The lines of a binary tree, and its tips in their order."""

    def walk(node, depth, branch):
        if node.is_leaf():
            return branch, [(depth, branch, node.taxon.label)]
        sides = [walk(x, depth + x.edge.length, x.edge.length) for x in node.child_nodes()]
        a, b = sides if sides[0][0] > sides[1][0] + 1e-9 else sides[::-1]
        return branch + a[0] + b[0] * (name == "cdv"), [*a[1], (depth, branch, None), *b[1]]

    order = walk(parsed(text).seed_node, 0, 0)[1] if text else []
    tips, inner, none = order[::2], order[1::2], (0, 0)
    if name == "cdv":
        lines = [(n[0], t[1], n[1]) for t, n in zip(tips, [*inner, none], strict=False)]
    else:
        lines = [(t[0] - n[0], n[0], t[1], n[1]) for t, n in zip(tips, [none, *inner], strict=False)]
    return np.reshape(lines, (-1, 3 if name == "cdv" else 4)), [tip[2] for tip in tips]


def test_the_examples_in_phyddles_manual():
    with pytest.warns(UserWarning, match="only 1 of 5"):
        serial = species.parse_trees("(((A:2,B:1):1,(C:3,D:2):3):1,E:2);", ragged="extinct")
    columns = encode.cblv(serial, WIDTH, tips="all").values[0, :5].T
    assert columns.tolist() == [[7, 2, 3, 1, 2], [0, 4, 1, 2, 0], [3, 2, 2, 1, 2], [0, 3, 1, 1, 0]]
    tree = species.parse_trees("(((A:5,B:5):1,(C:3,D:3):3):1,E:7);")
    columns = encode.cdv(traits.read_tips(tree, dict(B=0, A=1, D=2, C=3, E=4)), WIDTH).values[0, :5].T
    assert columns.tolist() == [[2, 1, 4, 0, 0], [5, 5, 3, 3, 7], [1, 1, 3, 0, 0], [0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("name", "options"), [("cdv", {}), ("cblv", dict(tips="all")), ("cblv", dict(rescale=True))]
)
def test_random_trees_against_a_recursion(name, options):
    trees = mixed_trees()
    ours = getattr(encode, name)(trees, WIDTH, **options)
    for row, text in enumerate(trees.newicks(extant="tips" not in options)):
        lines = by_recursion(text, name)[0]
        lines = lines / ((lines.max(initial=0) or 1) if "rescale" in options else 1)
        np.testing.assert_allclose(
            ours.values[row], np.pad(lines, ((0, WIDTH - len(lines)), (0, 0))), atol=1e-12
        )
        assert ours.mask[row].tolist() == [line < len(lines) for line in range(WIDTH)]


def test_a_run_and_its_text_read_back_encode_alike():
    runs = bisse(until_extant=25, replicates=20, seed=1)
    ours = encode.cdv(runs, WIDTH).values
    np.testing.assert_array_equal(encode.cdv(runs.trait, WIDTH).values, ours)
    for row, (tree, trait) in enumerate(runs):
        text = tree.newick(extant=True)
        assert ours[row, :25, 3:].tolist() == [
            np.eye(2)[trait.tips[x]].tolist() for x in by_recursion(text, "cdv")[1]
        ]
        read = traits.read_tips(species.parse_trees(text), trait.tips, states=2)
        np.testing.assert_allclose(encode.cdv(read, WIDTH).values[0], ours[row], atol=1e-12)


def test_polytomies_ladders_and_wide_trees():
    star, resolved = encode.cdv(species.parse_trees("(a:1,b:1,c:1); (a:1,(b:1,c:1):0);"), WIDTH).values
    np.testing.assert_array_equal(star, resolved)
    deep = species.parse_trees(ladder(5000))
    assert encode.cdv(deep, 5000).values[0, :-1, 0].tolist() == list(range(4998, -1, -1))
    with pytest.raises(zombi_jax.LimitError, match="replicate 0 has 5,000 tips, but width is 120"):
        encode.cdv(deep, WIDTH)
    flagged = encode.cdv(deep, WIDTH, on_limit="flag")
    assert (flagged.status[0], flagged.n_tips[0], flagged.mask.sum()) == (1, 5000, 0)


@pytest.mark.slow
@pytest.mark.parametrize("lockstep", [False, True])
def test_fixed_shapes_give_the_same(lockstep, monkeypatch):
    monkeypatch.setattr(apply, "by_platform", lambda *loops: loops[lockstep](loops[-1]))
    groups = mixed_trees(), ODD
    arrays = jax.tree.map(lambda *x: np.concatenate(x), *map(as_arrays, groups))
    wanted = jax.tree.map(lambda *x: np.concatenate(x), *(encode.cdv(x, 10, on_limit="flag") for x in groups))
    with jax.enable_x64(True):
        ours = jax.jit(jax.vmap(lambda tree: encode.cdv(tree, 10)))(arrays)
    assert wanted.status.any()
    for first, second in zip(ours, wanted, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-12)


@pytest.mark.slow
def test_each_lane_thins_with_its_own_key():
    tree = jax.tree.map(lambda x: x[0], as_arrays(ODD))
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(1), 8)
        ours = jax.vmap(lambda key: encode.cdv(tree, 3, thin=True, seed=key))(keys)
        assert ours.mask.all() and len(np.unique(ours.values, axis=0)) > 1
        with pytest.raises(TypeError, match="a JAX key"):
            encode.cdv(tree, 3, thin=True, seed=1)


def test_thinning_is_uniform_and_shuffling_fair():
    star = species.parse_trees("(a:1,b:1,c:1,d:1);")
    trait = traits.read_tips(star, dict(a=0, b=1, c=2, d=3))[np.zeros(20_000, int)]
    trait._parts[0].columns["replicate"] = np.arange(20_000)
    first, second = encode.cdv(trait, 2, thin=True, shuffle=True, seed=1).values[:, :, 3].astype(int).T
    law = 1 - np.eye(4)
    tilted = law * np.array([1.2, 1, 1, 1])
    assert_counts(4 * first + second, law.ravel() / 12, tilted.ravel() / tilted.sum())
    again = encode.cdv(trait[7777], 2, thin=True, shuffle=True, seed=1)
    assert (again.values[0, :, 3].tolist(), again.n_tips[0]) == ([first[7777], second[7777]], 4)


@pytest.mark.parametrize("rule", ["until_extant", "n_extant"])
def test_the_order_of_simulated_daughters_tells_nothing(rule):
    trees = species.simulate_species_tree(1, 0.7, **{rule: 3}, replicates=20_000, seed=1)
    cherry_is_last = encode.cblv(trees, 3).values[:, 1, 1] == 0
    assert_counts(cherry_is_last.astype(int), [0.5, 0.5], [0.47, 0.53])


def test_a_training_file(tmp_path):
    def batches():
        for ids in (range(700), range(700, 1000)):
            yield bisse(until_extant=12, replicates=ids, seed=1), {"rate": np.array(ids) / 2, "rho": 1.0}

    path = tmp_path / "out.train.hdf5"
    assert encode.write_phyddle(path, batches(), width=WIDTH, known=["rho"]) == 1000
    with h5py.File(path) as file:
        data = {name: file[name][:] for name in file}
    assert data["idx"].tolist() == list(range(1000)) == (2 * data["labels"][:, 0]).tolist()
    assert (data["label_names"].tolist(), data["aux_data_names"].dtype) == ([[b"rate"]], "S64")
    for row in (0, 450, 999):
        tree, trait = bisse(until_extant=12, replicates=range(row, row + 1), seed=1)[0]
        lines, names = by_recursion(tree.newick(extant=True), "cdv")
        lines = np.hstack([lines / lines.max(), np.eye(2)[[trait.tips[name] for name in names]]])
        np.testing.assert_allclose(data["phy_data"][row], np.pad(lines.ravel(), (0, 540)), atol=1e-6)
        tree = parsed(tree.newick(extant=True))
        ages, lengths = tree.internal_node_ages(), [edge.length for edge in tree.edges()[1:]]
        logs = [sum(lengths), max(ages), np.mean(lengths), np.mean(ages), treemeasure.B1(tree)]
        logs += [treemeasure.colless_tree_imbalance(tree) + 1e-4, np.var(ages), np.var(lengths)]
        logs += [treemeasure.treeness(tree), treemeasure.N_bar(tree)]
        of_states = [x for n in lines[:, 3:].sum(axis=0) for x in (n / 12, np.log(n) if n else 1e-4)]
        np.testing.assert_allclose(data["aux_data"][row], [*np.log10(logs), *of_states, 12, 1, 1], atol=1e-5)
    with pytest.raises(FileExistsError):
        encode.write_phyddle(path, batches())


def test_small_trees_are_left_out_only_on_request(tmp_path):
    runs, path = bisse(total_time=1.5, replicates=100, seed=1), tmp_path / "out.hdf5"
    with pytest.raises(ValueError, match="leave small trees out with min_tips"):
        encode.write_phyddle(path, runs, width=WIDTH)
    assert not list(tmp_path.iterdir())
    encode.write_phyddle(path, runs, width=WIDTH, min_tips=5)
    with h5py.File(path) as file:
        assert file["idx"][:].tolist() == np.flatnonzero(runs.trees.n_extant >= 5).tolist()


TREE = species.parse_trees("((a_1:1,b:1):1,c:2);")


@pytest.mark.parametrize(
    "text",
    [
        "taxa,data\nc,2.5\na_1,0\nb,1\n",
        "data,taxa\n2.5,c\n0,a_1\n1,b\n",
        "c\t2.5\na_1\t0\nb\t1\n",
        "\ufefftaxa;data\r\nc;2,5\r\na_1;0\r\nb;1\r\n;\r\n\r\n",
        '"","taxa","data"\n"1","c",2.5\n"2","a_1",0\n"3","b",1\n',
        '"data"\n"c" 2.5\n"a_1" 0\n"b" 1\n',
        '"taxa"\t"data"\n"1"\t"c"\t2.5\n"2"\t"a_1"\t0\n"3"\t"b"\t1\n',
    ],
)
def test_tip_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "tips.csv").write_bytes(text.encode())
    assert traits.read_tips(TREE, tmp_path / "tips.csv")[0].tips == {"a_1": 0, "b": 1, "c": 2.5}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("t,x\na_1,0\nb,1\n", "no value for 'c'"),
        ("t,x\na_1,0\nb,NA\nc,1\n", "no value for 'b'"),
        ("t,x\na 1,0\na.1,0\nb,1\nc,1\n", "more than one row for 'a_1'"),
        ("t,x\na_1,0\nb,1\nc,1\nd,1\n", "no tips called 'd'"),
        ("d,1\na_1,0\nb,1\nc,1\n", "no tips called 'd'"),
        ("t,x\na_1,0\nb,1\nc,1\nb,0\n", "more than one row for 'b'"),
        ("t,x\na_1,0\nb,1\nc,2\n", "'c' has the state '2'"),
    ],
)
def test_bad_tip_tables(text, words, tmp_path):
    (tmp_path / "tips.csv").write_text(text)
    with pytest.raises(ValueError, match=words):
        traits.read_tips(TREE, tmp_path / "tips.csv", states=2)


def test_pruned_tips_are_gone_from_the_tree(tmp_path):
    trait = traits.read_tips(TREE, dict(a_1=0, b=None, c=1, d=1), states=2, missing="prune", extra="ignore")
    trait.write(tmp_path / "run")
    ours = stats.summarize(zombi_jax.load(tmp_path / "run"), ["n_extant", "parsimony", "crown_length"])
    assert [x[0] for x in ours.values()] == [2, 1, 4]
    assert trait[0].newick(extant=True).startswith("(a_1[&trait=0]:2")
    assert trait.export(tmp_path / "text") == 1


def test_one_joint_run_is_encoded_and_summarized_like_its_row():
    runs = bisse(until_extant=8, replicates=3, seed=1)
    assert np.array_equal(encode.cdv(runs[1], WIDTH).values, encode.cdv(runs, WIDTH).values[1:2])
    assert stats.summarize(runs[1], "sackin")["sackin"] == stats.summarize(runs, "sackin")["sackin"][1]
