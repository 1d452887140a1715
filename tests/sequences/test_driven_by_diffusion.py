"""Substitutions whose rate is a curve of a continuous trait."""

import jax
import numpy as np
import pytest
from along import SMALL
from checks import LEVEL, NEAR, assert_counts
from scipy import linalg, stats
from substitutions import PI, assert_patterns, classes, dna

from zombi_jax import Execution, Status, coalescent, genomes, load, pure, sequences, species, traits
from zombi_jax.errors import LimitError, ModelError
from zombi_jax.rates.modifiers import ByFamily, Clade, Curve, DrivenBy, OnTime

BRANCH = species.simulate_species_tree(0.0, total_time=1.0)
STEEP = Curve("sigmoid(a * x)", 1, a=3)
simulate = sequences.simulate_sequences


def laplace(weight, pull):
    """The mean of `exp(-weight * integral of STEEP)` over a path from 0, by the Feynman-Kac equation."""
    x, step = np.linspace(-6, 6, 401, retstep=True)
    up, down = (0.5 / step**2 - sign * pull * x / (2 * step) for sign in (1, -1))
    moves = np.diag(up[:-1], 1) + np.diag(down[1:], -1)
    return linalg.expm(moves - np.diag(moves.sum(axis=1) + weight / (1 + np.exp(-3 * x))))[200].sum()


@pytest.mark.slow
@pytest.mark.parametrize(("others", "pull"), [("sites", 0), ("blocks", 1.5), ("families", 0), ("indels", 0)])
def test_two_sites_see_one_path(others, pull):
    """Given the length b, a site keeps its letter with chance exp(-deletion * b) * (1 + 3 exp(-4b/3)) / 4."""
    model = {"pull": pull, "reverts_to": 0} if pull else {}
    trait = traits.simulate_continuous(BRANCH, **model, replicates=60_000, seed=1)
    source, sites, rate, deletion = BRANCH, {"model": "JC", "root": "AA"}, 1.5, 0
    if others == "blocks":
        sites = {"partitions": [(sequences.jc69(), 1)] * 2, "root": "AA"}
    elif others == "families":
        source, sites["root"] = genomes.simulate_genomes_family(BRANCH, initial_families=2), "A"
    elif others == "indels":
        sites, rate, deletion = sites | {"deletion": 30, "deletion_extent": 1}, 0.05, 30
    states = simulate(source, **sites, substitution=rate * DrivenBy(trait, STEEP), seed=1).tip_states

    def law(rate):
        def mean(sites, decays):
            return laplace(rate * (sites * deletion + decays * 4 / 3), pull)

        one, both = (mean(1, 0) + 3 * mean(1, 1)) / 4, (mean(2, 0) + 6 * mean(2, 1) + 9 * mean(2, 2)) / 16
        return np.array([1 - 2 * one + both, 2 * (one - both), both, 0])

    assert_counts((states == 0).sum(axis=(1, 2)), law(rate), law(rate * NEAR))


@pytest.mark.slow
def test_a_flat_curve_gives_the_site_patterns_of_the_plain_model():
    tree, pairs = species.parse_trees("((a:0.7,b:0.7):0.9,c:1.6):0.4;"), [1, 3, 0.5, 1, 4, 1]
    rate = DrivenBy(traits.simulate_continuous(tree, seed=1), Curve("0.4", 0.5))
    model = sequences.gtr(pairs, PI).across_sites(gamma_shape=0.7, invariant=0.2)
    states = simulate(tree, model=model, length=2500, substitution=rate, replicates=300, seed=1).tip_states
    assert_patterns(states, tree, 0.4 * dna(pairs)[0], PI, classes(0.7, 0.2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["species", "genomes", "coalescent"])
def test_each_branch_follows_its_own_stretch_of_the_path(kind):
    """A trait with a trend and no variance is the time itself, for which the lengths are known."""
    source = {
        "species": lambda: SMALL,
        "genomes": lambda: genomes.simulate_genomes_family(
            SMALL, duplication=0.4, transfer=0.4, initial_families=3, seed=1
        ),
        "coalescent": lambda: coalescent.simulate(SMALL, size=2.0, individuals=2, loci=2, seed=1),
    }[kind]()
    time, curve = traits.simulate_continuous(SMALL, rate=0.0, trend=1.0), Curve("1 + cos(3 * x)", 2)
    others = OnTime({0: 1, 1.5: 0.5}) * DrivenBy(Clade({"ab": ["a", "b"]}), {"ab": 2}) * ByFamily(0.3)
    sites = 200_000
    model = {"model": "JC", "root": "A" * sites, "deletion": 1, "deletion_extent": 1, "seed": 1}
    driven, exact, near = (
        simulate(source, **model, substitution=0.15 * others * x)
        for x in (DrivenBy(time, curve), OnTime(curve), NEAR * OnTime(curve))
    )
    for name in {"clock", "copies"} & exact.joined().tables.keys():
        np.testing.assert_allclose(*(x.joined().tables[name]["length"] for x in (driven, exact)), rtol=0.05)

    def p_value(other):
        """Compares, at each tip, the sites that are left and those that have changed."""
        states = [x.joined().tables["tips"]["states"] for x in (driven, other)]
        one, two = (np.concatenate([(x >= 0).sum(axis=1), (x > 0).sum(axis=1)]) for x in states)
        scores = (one - two) / np.sqrt((one + two) * (1 - (one + two) / (2 * sites)))
        return 2 * stats.norm.sf(abs(scores).max()) * len(scores)

    assert p_value(exact) > LEVEL > p_value(near)


@pytest.mark.slow
def test_chunks_lockstep_and_pure_give_the_same_sequences():
    scales, events = np.linspace(0.01, 0.05, 40), {"duplication": 0.3, "initial_families": 2}
    dna = sequences.k80(3).across_sites(gamma_shape=1)
    model = {"model": dna, "length": 1100, "insertion": 0.3, "deletion": 0.3}
    families = genomes.simulate_genomes_family(SMALL, **events, replicates=[7], seed=2)
    trait = traits.simulate_continuous(SMALL, replicates=40, seed=2)

    def run(rows, **keywords):
        rate = scales[rows] * DrivenBy(trait[rows], STEEP)
        return simulate(families, **model, substitution=rate, seed=2, **keywords)

    whole = run(slice(40))[7].states(1)
    for other in run(slice(5, 9)), run(slice(5, 40), execution=Execution("lockstep")):
        np.testing.assert_array_equal(other[2].states(1), whole)

    @jax.jit
    def one(scale, top):
        key, rate = pure.key(2, 7), scale * DrivenBy(trait[7], Curve("sigmoid(a * x)", top, a=3))
        genes = pure.genomes(key, SMALL, **events, families=2, copies=60, events=60)
        return pure.sequences(key, genes, **model, substitution=rate, columns=1500)

    with jax.enable_x64(True):
        found = one(scales[7], 1.0)
        np.testing.assert_array_equal(found.states[found.family == 1, : whole.shape[1]], whole)
        assert one(0.5, 0.1).status == Status.BAD_CURVE and one(1e9, 1.0).status == Status.EVENT_LIMIT


@pytest.mark.slow
def test_what_has_no_exact_draw_or_is_too_much_is_refused():
    trait = traits.simulate_continuous(SMALL, seed=1)
    driven, model = DrivenBy(trait, STEEP), {"model": "JC", "length": 99}
    with pytest.raises(ValueError, match="no exact draw"):
        simulate(SMALL, substitution=driven, length=0)
    with pytest.raises(ValueError, match="no exact draw"):
        traits.simulate_continuous(SMALL, rate=driven)
    with pytest.raises(ModelError, match=r"above its bound of 0\.1"):
        simulate(SMALL, **model, substitution=DrivenBy(trait, Curve("sigmoid(a * x)", 0.1, a=3)), seed=1)
    with pytest.raises(LimitError, match="replicate 1 would propose"):
        simulate(SMALL, **model, substitution=[1, 1e9, 1] * driven)
    flagged = simulate(SMALL, **model, substitution=[1, 1e9, 1] * driven, on_limit="flag", seed=1)
    assert flagged.status.tolist() == [0, Status.EVENT_LIMIT, 0]
    alone = simulate(SMALL, **model, substitution=driven, replicates=3, seed=1)
    assert flagged[2].alignment() == alone[2].alignment()


@pytest.mark.slow
def test_gene_content_gives_exact_lengths():
    genes = genomes.simulate_genomes_family(BRANCH, loss=2.0, initial_families=3, replicates=50, seed=1)
    lost = [[event.time for event in one.events if event.kind == "loss"] for one in genes]
    integral = np.array([sum(times) + 3 - len(times) for times in lost])
    for driver, factor in (genes.copy_number(), 1), (genes.completeness([0, 1, 2]), 1 / 3):
        result = simulate(BRANCH, length=0, substitution=DrivenBy(driver, Curve("x")))
        np.testing.assert_allclose(result.joined().tables["clock"]["length"], factor * integral)


@pytest.mark.slow
def test_a_stored_run_goes_on_only_under_the_same_curve(tmp_path):
    trait = traits.simulate_continuous(SMALL, replicates=6, seed=1)

    def run(count, curve=STEEP, **keywords):
        rate = DrivenBy(trait[:count], curve)
        return simulate(SMALL, model="JC", length=99, substitution=rate, seed=1, **keywords)

    run(3, out=tmp_path / "run")
    run(6, Curve("sigmoid( a*x )", 1, a=3), out=tmp_path / "run")
    stored, whole = load(tmp_path / "run"), run(6)
    np.testing.assert_array_equal(stored.tip_states, whole.tip_states)
    assert stored.phylograms() == whole.phylograms()
    with pytest.raises(ValueError, match="substitution"):
        run(6, Curve("sigmoid(-a * x)", 1, a=3), out=tmp_path / "run")
