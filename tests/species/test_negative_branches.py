"""Branches of negative length, as rounding and summary trees make them."""

import numpy as np
import pytest

from zombi_jax.io.tokens import Tokens
from zombi_jax.io.trees import newick_tree
from zombi_jax.species import parse_trees
from zombi_jax.trees.reading import lengths_of


def test_a_rounded_branch_is_zero():
    tree = parse_trees("(((u:3,v:3):-2e-12,w:3):1,x:4);")[0]
    assert "):0," in tree.newick().replace(")n2", ")") and tree.age == pytest.approx(4)


@pytest.mark.parametrize(
    ("text", "mended"),
    [
        ("(((u:3,v:3):-0.5,w:2.5):1,x:3.5);", "(((u:2.5,v:2.5):0,w:2.5):1,x:3.5);"),
        ("((u:-1,v:-1):3,w:2);", "((u:0,v:0):2,w:2);"),
        ("(u:1,v:1):-1;", "(u:1,v:1);"),
    ],
)
def test_a_negative_branch_names_the_option_that_mends_it(text, mended):
    with pytest.raises(ValueError, match='negative="collapse"'):
        parse_trees(text)
    assert parse_trees(text, negative="collapse")[0].newick() == parse_trees(mended)[0].newick()


@pytest.mark.parametrize("seed", range(20))
def test_collapsing_keeps_the_dates_of_all_tips(seed):
    random = np.random.default_rng(seed)
    clades = [f"t{tip}" for tip in range(12)]
    while len(clades) > 1:
        first, second = (clades.pop(random.integers(len(clades))) for _ in "ab")
        clades.append(f"({first}:{random.normal(1)},{second}:{random.normal(1)})")
    tree = newick_tree(Tokens(clades[0] + ";"))

    def dates(lengths):
        for node in range(1, len(lengths)):
            lengths[node] += lengths[tree.parent[node]]
        tips = np.array(lengths)[tree.tips()]
        return tips.max() - tips

    mended = lengths_of(tree, "collapse")
    assert min(mended) >= 0
    np.testing.assert_allclose(dates(mended), dates([float(x or 0) for x in tree.length]), atol=1e-12)
