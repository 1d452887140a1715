"""The copy number and the completeness of finished genomes, as traits and as drivers."""

import jax
import numpy as np
import pytest
from along import SMALL
from checks import NEAR, assert_continuous, assert_counts
from replay import numbered_genes
from scipy import stats
from scipy.linalg import expm

from zombi_jax import Status, coalescent, genomes, pure, species, traits
from zombi_jax.errors import ModelError
from zombi_jax.genomes import log
from zombi_jax.rates.modifiers import Curve, DrivenBy

slow = pytest.mark.slow
STEM = species.parse_trees("a:2;")
BUSY = {"duplication": 0.4, "transfer": 0.6, "loss": 0.6, "origination": 0.5, "initial_families": 3}


def copies_at(genome, node, time):
    """The copies of each family in a lineage just after a time, from the records on its way from the root."""
    line, copies = [node], np.zeros(genome.n_families + 3, int)
    while line[-1]:
        line.append(genome.tree.nodes.parent[line[-1]])
    for gene in numbered_genes(genome.as_ensemble().joined()):
        if gene["target"] in line[1:] or (gene["target"] == node and gene["time"] <= time):
            copies[gene["family"]] += -1 if gene["new"] is None else 1
    return copies


@pytest.mark.parametrize(
    "model",
    [
        {},
        pytest.param({"burn_in": 2.0, "wgd": [("ab", 1.0, 0.7)]}, marks=slow),
        pytest.param({"replacement": 0.7, "self_transfer": True}, marks=slow),
    ],
)
def test_the_numbers_follow_the_records_at_every_switch_and_node(model):
    runs = genomes.simulate_genomes_family(SMALL, **BUSY | model, replicates=12, seed=1)
    drivers = {
        runs.copy_number(1): lambda copies: copies[1],
        runs.copy_number([0, 2]): lambda copies: copies[0] + copies[2],
        runs.copy_number(): np.sum,
        runs.completeness([0, 1, 2]): lambda copies: np.mean(copies[:3] > 0),
    }
    for driver, number in drivers.items():
        assert driver.event_counts["switch"].sum() > 10
        for genome, trait in zip(runs, driver, strict=True):
            ends = enumerate(genome.tree.nodes.end)
            assert trait.node_values == pytest.approx([number(copies_at(genome, *each)) for each in ends])
            for time, kind, lineage, before, after in trait.events:
                node = genome.tree.labels.index(lineage)
                assert after == pytest.approx(number(copies_at(genome, node, time)))
                if kind != "initial":
                    assert after != before == pytest.approx(number(copies_at(genome, node, time - 1e-12)))


def no_event(rates, scale=1):
    """The chance of no event on the stem, at these rates by how many are left of 3 that each go at 0.5."""
    losses = 0.5 * np.arange(4)
    return [expm(2 * (np.diag(losses[1:], -1) - np.diag(losses + scale * np.array(rates))))[3].sum()]


@slow
def test_a_number_drives_switches_genes_and_populations_from_the_moment_at_which_it_changes():
    runs = genomes.simulate_genomes_family(STEM, loss=0.5, initial_families=3, replicates=100_000, seed=2)
    squares, shares = DrivenBy(runs.copy_number(), Curve("x^2")), runs.completeness([0, 1, 2])
    hinge, switching = DrivenBy(shares, Curve("max(0, 3 * x - 1)")), {"states": 2, "start": 0, "seed": 2}
    events = [
        (traits.simulate_discrete(STEM, switch=0.1 * squares, **switching), "switch", [0, 0.1, 0.4, 0.9]),
        (
            genomes.simulate_genomes_family(STEM, loss=0.5 * hinge, initial_families=1, seed=2),
            "loss",
            [0, 0, 0.5, 1],
        ),
    ]
    for result, name, rates in events:
        assert_counts(result.event_counts[name], no_event(rates), no_event(rates, NEAR))
    ages = coalescent.simulate(STEM, size=DrivenBy(shares, Curve("1 / (x + 0.1)")), individuals=2, seed=2)
    rates = np.arange(4) / 3 + 0.1
    assert_counts((ages.root_ages[:, 0] < 2).astype(int), no_event(rates), no_event(rates, NEAR))


@slow
def test_a_copy_number_drives_a_variance():
    runs = genomes.simulate_genomes_family(STEM, loss=0.5, initial_families=1, replicates=200_000, seed=3)
    copies = runs.copy_number(0)
    values = traits.simulate_continuous(STEM, rate=DrivenBy(copies, Curve("1 + 4 * x")), seed=3).tip_values
    kept, lost = np.full(len(runs), 2.0), copies.joined().tables["switches"]
    kept[lost.rows] = lost["time"]
    assert_continuous(values[:, 0] / np.sqrt(2 + 4 * kept), stats.norm.cdf, stats.norm(0, NEAR).cdf)


@slow
def test_a_copy_number_weighs_the_recipients_of_transfers():
    star = species.parse_trees("(a:1,b:1,c:1):0;")
    placed = [genomes.family(f"{tip}{x}", origin=(tip, 0)) for tip, x in ("b1", "c1", "c2")]
    copies = genomes.simulate_genomes_family(star, initial_families=0, families=placed, seed=4).copy_number()
    model = {"transfer": 0.5, "initial_families": 1, "transfer_to": DrivenBy(copies, Curve("x^2"))}
    runs = genomes.simulate_genomes_family(star, **model, replicates=200_000, seed=4)
    genes, (a, b) = runs.joined().tables[log.GENES], map(star[0].labels.index, "ab")
    targets = genes["target"][(genes["kind"] == log.TRANSFER) & (genes["lineage"] == a)]
    assert_counts((targets != b).astype(int), [0.2], [0.2 * NEAR])
    with pytest.raises(ValueError, match="must change in steps"):
        weights = DrivenBy(traits.simulate_continuous(star), Curve("sigmoid(x)", 1))
        genomes.simulate_genomes_family(star, transfer=1, transfer_to=weights)


@slow
def test_the_pure_functions_give_the_same_numbers_and_flag_a_bad_curve():
    runs = genomes.simulate_genomes_family(SMALL, **BUSY, replicates=20, seed=1)

    def rate(drivers, top):
        copies, share = drivers
        return DrivenBy(copies, Curve("x / 3", top)) * DrivenBy(share, Curve("1 + x"))

    def replicate(key, top):
        own = pure.genomes(key, SMALL, **BUSY, families=16, events=128)
        drivers = pure.copy_number(own), pure.completeness(own, [0, 2])
        return pure.continuous(key, SMALL, rate=rate(drivers, top))

    drivers = runs.copy_number(), runs.completeness([0, 2])
    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(replicate, (0, None)))
        good, bad = (jax.device_get(both(pure.key(1, np.arange(20)), top)) for top in (50.0, 1.0))
    expected = traits.simulate_continuous(SMALL, rate=rate(drivers, 50), seed=1)
    np.testing.assert_allclose(good.values[:, : len(SMALL[0].labels)], expected.node_values, atol=1e-12)
    assert Status.BAD_CURVE in bad.status
    with pytest.raises(ModelError, match=r"in replicate \d+, which is above its bound of 1"):
        traits.simulate_continuous(SMALL, rate=rate(drivers, 1), seed=1)


def test_a_bad_set_of_families_is_named():
    runs = genomes.simulate_genomes_family(SMALL, **BUSY, replicates=2, seed=1)
    for families, words in ([], "one or more"), ([1, 1], "none twice"), ("flagellum", "module="):
        with pytest.raises(ValueError, match=words):
            runs.completeness(families)
    with pytest.raises(ValueError, match="a Curve in place of the dict"):
        DrivenBy(runs.copy_number(), {1: 2})
    with pytest.raises(TypeError, match="has states"):
        DrivenBy(runs.presence_named("0"), Curve("x"))
