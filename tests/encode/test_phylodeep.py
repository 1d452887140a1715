"""PhyloDeep's CBLV and statistics, against numbers from its package."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from forests import as_arrays

import zombi_jax
from zombi_jax import encode, lineages, species, study
from zombi_jax.stats import apply

pytestmark = pytest.mark.slow
KNOWN = json.loads(Path(__file__).with_name("phylodeep.json").read_text())["trees"]
TREES = species.parse_trees("".join(x["newick"] for x in KNOWN), ragged="sampled")


def test_the_statistics_are_those_of_the_package():
    ours = encode.phylodeep_statistics(TREES, 0.3)
    assert TREES.n_sampled_ancestors[1] > 0 and len(set(encode.PHYLODEEP_STATISTICS)) == 99
    np.testing.assert_allclose(ours.values, [x["statistics"] for x in KNOWN], rtol=1e-8)
    np.testing.assert_allclose(ours.scale, [x["scale"] for x in KNOWN])
    named = dict(zip(encode.PHYLODEEP_STATISTICS, ours.values[0], strict=True))
    assert [named[x] for x in ("n_tips", "branch_mean", "sampling_probability")] == pytest.approx(
        [60, 1, 0.3]
    )


def test_the_cblv_is_that_of_the_package():
    ours = encode.phylodeep_cblv(TREES, [0.3, 0.6], width=200)
    for row, known in enumerate(KNOWN):
        expected, tips = np.zeros((2, 201)), len(known["node_depths"])
        expected[:, :tips], expected[:, 199] = (known["node_depths"], known["tip_distances"]), 0.3 * (1 + row)
        np.testing.assert_allclose(ours.values[row], expected.ravel(), rtol=1e-8)
        assert ours.scale[row] == pytest.approx(known["scale"])


def test_a_full_vector_and_a_tie():
    tree = species.parse_trees("((a:2,b:1):1,(c:1,d:0.5):2):6.5;", ragged="sampled")
    expected = [0, 0.5, 0, 0.3, 1, 1.5, 0.5, 1.5, 0.3, 0.25]
    assert encode.phylodeep_cblv(tree, 0.3, width=4).values[0].tolist() == expected
    with pytest.raises(zombi_jax.LimitError, match="has 4 tips, but width is 3"):
        encode.phylodeep_cblv(tree, 0.3, width=3)
    flagged = encode.phylodeep_cblv(tree, 0.3, width=3, on_limit="flag")
    assert flagged.status[0] == zombi_jax.Status.SIZE_LIMIT and np.isnan(flagged.values).all()


@pytest.mark.parametrize(("chance", "words"), [(1.5, "from 0 to 1"), ([0.1, 0.2, 0.3], r"the shape \(2,\)")])
def test_bad_probabilities(chance, words):
    with pytest.raises(ValueError, match=words):
        encode.phylodeep_statistics(TREES, chance)


@pytest.mark.parametrize("lockstep", [False, True])
def test_fixed_shapes_and_single_trees_give_the_same(lockstep, monkeypatch):
    monkeypatch.setattr(apply, "by_platform", lambda *loops: loops[lockstep](loops[-1]))
    trees = lineages.simulate(lineages.fbd(1.0, 0.6, 0.7, 0.5), total_time=4, replicates=60, seed=1)
    trees, calls = trees[trees.n_samples <= 100], (encode.phylodeep_statistics, encode.phylodeep_cblv)
    assert {0, 1, 2, 3} < set(trees.n_samples) and trees.n_samples.max() > 40
    chances, is_wide = np.linspace(0, 1, len(trees)), trees.n_samples > 40
    wanted = calls[0](trees, chances), calls[1](trees, chances, 40, on_limit="flag")
    np.testing.assert_array_equal(np.isnan(wanted[0].values[:, 0]), trees.n_samples < 3)
    row = int(trees.n_samples.argmax())
    np.testing.assert_allclose(calls[0](trees[row], chances[row]).values[0], wanted[0].values[row])
    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(lambda x, p: (calls[0](x, p, max_tips=40), calls[1](x, p, 40))))
        found = both(as_arrays(trees), chances)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours.status != 0, is_wide)
        np.testing.assert_allclose(ours.values[~is_wide], theirs.values[~is_wide], rtol=1e-9, atol=1e-10)
        np.testing.assert_allclose(ours.scale[~is_wide], theirs.scale[~is_wide])


@pytest.mark.parametrize("mode", ["fused", "lockstep"])
def test_a_study_keeps_both(mode, tmp_path):
    (path := tmp_path / "bdei.toml").write_text("""
        replicates = 40
        seed = 1
        parameters = { p = "uniform(0.2, 1)" }
        [lineages]
        model = "bdei(2, 4, 1, p)"
        until_samples = 20
        keep = ["phylodeep_statistics(sampling_probability=p)",
                "phylodeep_cblv(sampling_probability=p, width=20)"]
    """)
    summary = study.run(path, tmp_path / "out", execution=zombi_jax.Execution(mode=mode))
    chances = summary.parameters["p"]
    trees = lineages.simulate(lineages.bdei(2, 4, 1, chances), until_samples=20, seed=1)
    expected = encode.phylodeep_statistics(trees, chances)
    np.testing.assert_allclose(
        summary["lineages.phylodeep_statistics"], expected.values, rtol=1e-8, atol=1e-10
    )
    np.testing.assert_allclose(summary["lineages.phylodeep_cblv.scale"], expected.scale)
    np.testing.assert_array_equal(summary["lineages.phylodeep_cblv"][:, 19], chances)
