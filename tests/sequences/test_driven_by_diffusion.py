"""Substitutions whose rate is a curve of a continuous trait."""

import jax
import numpy as np
import pytest
from along import SMALL
from checks import LEVEL, NEAR, assert_counts
from scipy import linalg, stats
from substitutions import PI, assert_patterns, classes, dna

from zombi_jax import Execution, Status, coalescent, genomes, pure, sequences, species, traits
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
@pytest.mark.parametrize(("others", "pull"), [("sites", 0), ("blocks", 1.5), ("families", 0)])
def test_two_sites_see_one_path(others, pull):
    model = {"pull": pull, "reverts_to": 0} if pull else {}
    trait = traits.simulate_continuous(BRANCH, **model, replicates=100_000, seed=1)
    source, sites = BRANCH, {"model": "JC", "root": "AA"}
    if others == "blocks":
        sites = {"partitions": [(sequences.jc69(), 1)] * 2, "root": "AA"}
    elif others == "families":
        source, sites = (
            genomes.simulate_genomes_family(BRANCH, initial_families=2),
            {"model": "JC", "root": "A"},
        )
    states = simulate(source, **sites, substitution=1.5 * DrivenBy(trait, STEEP), seed=1).tip_states

    def law(rate):
        one, two = (laplace(x * 4 / 3 * rate, pull) for x in (1, 2))
        none, both = (1 + 6 * one + 9 * two) / 16, 9 / 16 * (1 - 2 * one + two)
        return np.array([none, 1 - none - both, both, 0])

    assert_counts((states != 0).sum(axis=(1, 2)), law(1.5), law(1.5 * NEAR))


@pytest.mark.slow
def test_a_flat_curve_gives_the_site_patterns_of_the_plain_model():
    rate = DrivenBy(traits.simulate_continuous(SMALL, seed=1), Curve("0.4", 1))
    model = sequences.gtr([1, 3, 0.5, 1, 4, 1], PI).across_sites(gamma_shape=0.7, invariant=0.2)
    states = simulate(SMALL, model=model, length=2500, substitution=rate, replicates=80, seed=1).tip_states
    assert_patterns(states, SMALL, 0.4 * dna([1, 3, 0.5, 1, 4, 1])[0], PI, classes(0.7, 0.2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["species", "genomes", "coalescent"])
def test_each_branch_counts_its_own_stretch_of_the_path(kind):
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
    exact, counted = (
        simulate(source, model="JC", length=20_000, substitution=others * x, seed=1).joined().tables
        for x in (OnTime(curve), DrivenBy(time, curve))
    )
    for name in {"clock", "copies"} & exact.keys():
        means, counts = (20_000 * x[name]["length"] for x in (exact, counted))
        assert not counts[means == 0].any()
        means, counts = means[means > 0], counts[means > 0]
        scores = [((counts - x * means) ** 2 / (x * means)).sum() for x in (1, NEAR)]
        assert stats.chi2.sf(scores[0], len(means)) > LEVEL > stats.chi2.sf(scores[1], len(means))


@pytest.mark.slow
def test_chunks_lockstep_and_pure_give_the_same_sequences():
    scales = np.linspace(0.01, 0.05, 40)
    model = {"partitions": [(sequences.jc69().across_sites(gamma_shape=1), 1100), (sequences.k80(3), 30)]}
    events = {"duplication": 0.3, "initial_families": 2}
    families = genomes.simulate_genomes_family(SMALL, **events, replicates=40, seed=2)
    trait = traits.simulate_continuous(SMALL, replicates=40, seed=2)

    def run(rows, **keywords):
        rate = scales[rows] * DrivenBy(trait[rows], STEEP)
        return simulate(families[rows], **model, substitution=rate, seed=2, **keywords)

    whole = run(slice(40))
    for other in run(slice(5, 9)), run(slice(5, 40), execution=Execution("lockstep")):
        np.testing.assert_array_equal(other[2].states(1), whole[7].states(1))

    @jax.jit
    def one(scale, top):
        key = pure.key(2, 7)
        rate = scale * DrivenBy(pure.continuous(key, SMALL), Curve("sigmoid(a * x)", top, a=3))
        genes = pure.genomes(key, SMALL, **events, families=2, copies=60, events=60)
        return pure.sequences(key, genes, **model, substitution=rate)

    with jax.enable_x64(True):
        found = one(scales[7], 1.0)
        np.testing.assert_array_equal(found.states[found.family == 1], whole[7].states(1))
        assert one(0.5, 0.1).status == Status.BAD_CURVE and one(1e9, 1.0).status == Status.EVENT_LIMIT


@pytest.mark.slow
def test_what_has_no_exact_draw_or_is_too_much_is_refused():
    trait = traits.simulate_continuous(SMALL, seed=1)
    driven, model = DrivenBy(trait, STEEP), {"model": "JC", "length": 99}
    for keywords in {"length": 0}, model | {"insertion": 0.1}:
        with pytest.raises(ValueError, match="no exact draw"):
            simulate(SMALL, substitution=driven, **keywords)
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
