"""Recipients that depend on the states of both lineages, and families with their own rule or module."""

import numpy as np
import pytest
from along import state_at
from checks import NEAR, assert_counts

from zombi_jax.genomes import Distance, family, log, simulate_genomes_family
from zombi_jax.models import GeneFamilies
from zombi_jax.rates import parse
from zombi_jax.rates.modifiers import Between, Clade, DrivenBy
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_discrete

# All four lineages live from time 0, and so every transfer has the same candidates.
STAR = parse_trees("((a:1,b:1):0,(c:1,d:1):0):0;")
GROUPS = Clade({"x": ["a", "b"], "y": "c"})
BOTH = pytest.mark.parametrize("process", [{}, {"max_family_size": 10**6}], ids=["independent", "coupled"])


def transfers(genomes):
    genes = genomes.joined().tables[log.GENES]
    return genes.only(genes["kind"] == log.TRANSFER)


@pytest.mark.slow
@BOTH
def test_each_family_follows_its_own_rule(process):
    flows = DrivenBy(GROUPS, Between({("x", "x"): 3, "x->y": 0.5, ("y", "rest"): 0}))
    named = [
        family("pairs", transfer_to=DrivenBy(GROUPS, Between({("x", "y"): 2, ("x", "x"): 1}, default=0))),
        "plain",
        family("weights", transfer_to=DrivenBy(GROUPS, {"rest": 4})),
        family("near", transfer_to=Distance(2.0), origin="a"),
    ]
    model = dict(transfer=1.0, initial_families=1, families=named, **process)
    genomes = simulate_genomes_family(
        STAR, **model, transfer_to=flows * DrivenBy(GROUPS, {"y": 2}), replicates=60_000, seed=5
    )
    found, place = transfers(genomes), np.array(["abcd".find(label) for label in STAR[0].labels])
    donors, recipients = place[found["lineage"]], place[found["target"]]
    for number, weights in enumerate([[3, 1, 1], [1, 2, 0], [3, 1, 1], [1, 1, 4], [1, 1, 1]]):
        near = np.multiply(weights, [NEAR, 1, 1])
        sample = recipients[(donors == 0) & (found["family"] == number)] - 1
        assert_counts(sample, weights / np.sum(weights), near / near.sum())
    assert set(recipients[(donors == 2) & (found["family"] == 0)]) == {0, 1}
    assert not ((donors > 1) & (found["family"] == 1)).any()


@pytest.mark.slow
@BOTH
def test_genes_flow_only_between_the_states_that_allow_it(process):
    tree = simulate_species_tree(1.0, 0.3, n_extant=8, seed=2)
    habitat = simulate_discrete(tree, states=["land", "water"], switch=1.0, replicates=4, seed=2)
    one_way = np.array([0.0, 1, 0, 1])
    rule = DrivenBy(habitat, Between({("land", "water"): one_way, ("water", "land"): 1 - one_way}, 0))
    named = [family("near", transfer_to=Distance(1e9), transfer=2.0)]
    model = dict(transfer=0.5, loss=0.5, initial_families=30, wgd=0.1, retention=0.2, **process)
    found = transfers(simulate_genomes_family(tree, **model, transfer_to=rule, families=named, seed=2))
    for row, donor in enumerate(["water", "land"] * 2):
        own, state = found.take(slice(row, row + 1)), state_at(habitat[row])
        own = own.only(own["family"] < 30)
        ends = zip(own["lineage"], own["target"], own["time"], strict=True)
        assert {(state(a, time), state(b, time) == donor) for a, b, time in ends} == {(donor, False)}
    near = found.only(found["family"] == 30)
    nodes = tree[0].nodes
    for donor, recipient, time in zip(near["lineage"], near["target"], near["time"], strict=True):
        # Its closest relatives split from it at the latest node above it that has any living.
        living = np.flatnonzero((nodes.start < time) & (time <= nodes.end))
        assert split(nodes, donor, recipient) == max(split(nodes, donor, x) for x in living if x != donor)


def split(nodes, first, second):
    while first != second:
        first, second = min(first, second), nodes.parent[max(first, second)]
    return nodes.end[first]


def test_modules_and_rules_are_part_of_the_model():
    named = [family("a", module="m", origin="a"), family("b", module="m", transfer_to="distance"), "c"]
    model = GeneFamilies.of(initial_families=2, families=named)
    assert model.modules == {"m": [2, 4]}
    assert "family('b', transfer_to=Distance(1), module='m')" in model.text()["families"]
    text = "DrivenBy(Clade({'x': ['a']}), Between({('x', 'rest'): 2}, default=0))"
    assert repr(parse(text)) == text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Between({"x": 1}), r"must be like \('a', 'b'\)"),
        (lambda: Between({("x", "y"): -1}), "the weight of Between"),
        (lambda: Between({("x", "y"): 1, "x->y": 2}), "same pair of states twice"),
        (lambda: DrivenBy(GROUPS, Between({("x", "z"): 1})), "names the state 'z'"),
        (lambda: DrivenBy(GROUPS, Between({("x", "y"): 1}), 0), "give it to Between"),
        (lambda: simulate_genomes_family(STAR, loss=DrivenBy(GROUPS, Between({"x->y": 1}))), "loss cannot"),
        (lambda: simulate_genomes_family(STAR, families=[family("a", module=3)]), "module must be a name"),
        (lambda: simulate_genomes_family(STAR, families=[family("a", transfer_to="far")]), "a.transfer_to"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
