"""Mixtures, profiles for each site, models by clade and genetic codes, against pruning on exp(Qt)."""

import jax
import numpy as np
import pytest
from checks import LEVEL, NEAR, counts_p
from scipy import stats
from substitutions import (
    CODE,
    MITOCHONDRIAL,
    PI,
    acids_of,
    assert_law,
    classes,
    codon,
    codon_exchange,
    dna,
    pattern_law,
    scaled,
)

import zombi_jax
from zombi_jax import Execution, LimitError, Status, genomes, pure, sequences
from zombi_jax.engine import closed_form
from zombi_jax.rates import modifiers as mod
from zombi_jax.sequences import by_clade, gy94, hky85, jc69, mixture, profile_mixture, simulate_sequences
from zombi_jax.sequences.codons import genetic_code
from zombi_jax.species import parse_trees

# It has a stem, and branches that need leaps. In preorder, the nodes 1 to 3 are the clade of a and b.
TREE = parse_trees("((a:0.05,b:0.7):0.2,c:1.1):0.2;", ragged="keep")
TWO = parse_trees("(a:0.1,b:0.5):0.2;", ragged="keep")
PROFILES = np.array([[0.7, 0.1, 0.1, 0.1], [0.02, 0.9, 0.03, 0.05], [0.25] * 4, [0.5, 0, 0, 0.5], PI])
WEIGHTS = np.array([0.3, 0.1, 0.25, 0.15, 0.2])
KAPPA = [1, 3, 1, 1, 3, 1]
F3X4 = [PI, PI[::-1], [0.25] * 4]
AB = {"ab": ["a", "b"]}


def mixed_law(tree, components, weights, rates=((1, 1),)):
    return sum(w * pattern_law(tree, *each, rates) for each, w in zip(components, weights, strict=True))


def faster(components):
    return [(generator * NEAR, start) for generator, start in components]


def jointly_scaled(omegas, weights, code=CODE):
    """The components of a site model of PAML, which share their synonymous rates."""
    raw = [codon_exchange(2.5, omega, F3X4, code) for omega in omegas]
    speeds = np.array([pi @ exchange @ pi for exchange, pi in raw])
    return [(scaled(*x)[0] * speed / (speeds @ weights), x[1]) for x, speed in zip(raw, speeds, strict=True)]


def by_branch(tree, inside, outside):
    """A generator for each branch, with one in the clade of a and b."""
    nodes, names = tree[0].nodes, tree[0].tip_names
    tips = np.flatnonzero(nodes.child < 0)
    ancestor = nodes.parent[tips[list(names).index("a")]]
    is_in = (np.arange(len(nodes.parent)) == ancestor) | (nodes.parent == ancestor)
    return np.where(is_in[:, None, None], inside, outside)


def states_of(tree, replicates=200, **keywords):
    return simulate_sequences(tree, **{"length": 1000} | keywords, replicates=replicates, seed=3).tip_states


BETA = stats.beta(0.4, 1.3).ppf(np.arange(0.05, 1, 0.1))
SITE_MODELS = {
    "m1a": ((0.7, 0.1), [0.1, 1], [0.7, 0.3]),
    "m2a": ((0.6, 0.3, 0.1, 4), [0.1, 1, 4], [0.6, 0.3, 0.1]),
    "m3": (([0, 0.5, 2], [0.5, 0.3, 0.2]), [0, 0.5, 2], [0.5, 0.3, 0.2]),
    "m7": ((0.4, 1.3), BETA, [0.1] * 10),
    "m8": ((0.9, 0.4, 1.3, 3), [*BETA, 3], [0.09] * 10 + [0.1]),
}


@pytest.mark.parametrize("name", SITE_MODELS)
def test_site_models_are_scaled_together(name):
    arguments, omegas, weights = SITE_MODELS[name]
    model = getattr(sequences, name)(2.5, *arguments, frequencies=np.ravel(F3X4), code=2)
    assert model.alphabet == tuple(sorted(acids_of(MITOCHONDRIAL)))
    np.testing.assert_allclose(model.site_weights, weights)
    exact = jointly_scaled(omegas, weights, MITOCHONDRIAL)
    np.testing.assert_allclose(model.generator, [generator for generator, _ in exact], atol=1e-12)


def test_genetic_codes():
    for number, table in {1: CODE, 11: CODE, 2: MITOCHONDRIAL}.items():
        assert dict(zip(*genetic_code(number)[::2], strict=True)) == acids_of(table)
    assert [len(gy94(code=x).alphabet) for x in (2, 4, 6, 22, 23, 27)] == [60, 62, 63, 61, 60, 64]
    np.testing.assert_allclose(
        gy94(2.5, 0.3, np.ravel(F3X4), 2).generator, codon(2.5, 0.3, F3X4, MITOCHONDRIAL)[0], atol=1e-12
    )


@pytest.mark.parametrize("seed", range(5))
def test_any_mixture_has_one_substitution_in_a_unit_of_length(seed):
    random = np.random.default_rng(seed)
    profiles = profile_mixture(hky85(random.gamma(2, size=3)), random.dirichlet([0.5] * 4, 6))
    model = mixture([profiles, "JC", hky85(3, PI)], random.dirichlet([1] * 3, 3), random.gamma(1, size=3))
    model = model.across_sites(random.gamma(2), 0.2)
    speeds = -np.einsum("rcii,rci->rc", model.generator, model.frequencies)[:, model.site_components]
    np.testing.assert_allclose((speeds * model.site_rates * model.site_weights).sum(axis=1), 1)
    np.testing.assert_allclose(model.site_weights.sum(axis=1), 1)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [None, 0.6])
def test_a_profile_mixture(shape):
    model, rates = profile_mixture(hky85(3), PROFILES, WEIGHTS), classes(shape, 0.1 * bool(shape))
    states = states_of(TREE, 2000, model=model.across_sites(shape, 0.1) if shape else model)
    own = [dna(KAPPA, profile) for profile in PROFILES]
    for near in (faster(own), WEIGHTS), (own, np.add(WEIGHTS, [0.01, -0.01, 0, 0, 0])):
        assert_law(states, 4, mixed_law(TREE, own, WEIGHTS, rates), mixed_law(TREE, *near, rates))


@pytest.mark.slow
def test_a_mixture_of_matrices_and_the_classes_that_it_reports():
    model = mixture([jc69(), hky85(3, PI), "K2P{9}"], [0.5, 0.3, 0.2], [1, 4, 0.1]).across_sites(rates=[1, 3])
    run = simulate_sequences(TREE, model=model, length=1000, replicates=300, seed=3, ancestral=True)
    own = [dna([1] * 6, np.full(4, 0.25)), dna(KAPPA), dna([1, 9, 1, 1, 9, 1], np.full(4, 0.25))]
    own = [(x * rate / 1.72, start) for (x, start), rate in zip(own, [1, 4, 0.1], strict=True)]
    laws = (mixed_law(TREE, x, [0.5, 0.3, 0.2], [(0.5, 0.5), (1.5, 0.5)]) for x in (own, faster(own)))
    assert_law(run.tip_states, 4, *laws)
    kinds = np.array([one.site_classes() for one in run])
    assert counts_p(kinds.ravel(), model.site_weights) > LEVEL
    assert (model.site_components[2], model.site_rates[2]) == (1, 0.5)
    chosen = run.tip_states.swapaxes(0, 1)[:, kinds == 2]
    assert_law(chosen, 4, *(pattern_law(TREE, own[1][0] * x, PI) for x in (0.5, 0.6)))


@pytest.mark.slow
def test_omega_over_sites_in_another_code():
    arguments, omegas, weights = SITE_MODELS["m2a"]
    states = states_of(TWO, 2000, model=sequences.m2a(2.5, *arguments, np.ravel(F3X4), code=2))
    own = jointly_scaled(omegas, weights, MITOCHONDRIAL)
    each_alone = [codon(2.5, omega, F3X4, MITOCHONDRIAL) for omega in omegas]
    for near in faster(own), each_alone:
        assert_law(states, 60, mixed_law(TWO, own, weights), mixed_law(TWO, near, weights))


@pytest.mark.slow
def test_each_site_has_its_own_profile():
    kinds = np.arange(2100) % 5  # which is three blocks
    model = hky85(3).across_sites(0.6)
    states = states_of(TREE, 2000, model=model, profiles=10 * PROFILES[kinds], length=None)
    for kind, profile in enumerate(PROFILES):
        generator, start = dna(KAPPA, profile)
        laws = (pattern_law(TREE, generator * x, start, classes(0.6)) for x in (1, 1.1))
        assert_law(states[:, :, kinds == kind], 4, *laws)


@pytest.mark.slow
@pytest.mark.parametrize("on_genes", [False, True])
def test_a_clade_has_its_own_model(on_genes):
    tree = parse_trees("((a:0.3,b:0.3):0.5,c:0.8):0.2;")
    model = by_clade(AB, {"ab": hky85(3, PROFILES[0]), "rest": hky85(3, PI)}).across_sites(0.6)
    source = genomes.simulate_genomes_family(tree, initial_families=1, seed=1) if on_genes else tree
    run = simulate_sequences(source, model=model, length=1000, replicates=200, seed=3)
    states = run.tip_states[:, np.argsort(run.tip_species[0])]
    inside, outside = dna(KAPPA, PROFILES[0])[0], dna(KAPPA)[0]
    laws = (pattern_law(tree, by_branch(tree, inside * x, outside), PI, classes(0.6)) for x in (1, 1.1))
    assert_law(states, 4, *laws)


@pytest.mark.slow
def test_a_site_keeps_its_component_in_a_clade():
    inside, outside = ([dna(KAPPA, x) for x in rows] for rows in (PROFILES[::-1], PROFILES))
    own = {"ab": PROFILES[::-1], "rest": PROFILES}
    model = by_clade(AB, {name: profile_mixture(hky85(3), x, WEIGHTS) for name, x in own.items()})
    laws = (
        mixed_law(
            TREE, [(by_branch(TREE, x[0], y[0]), y[1]) for x, y in zip(a, outside, strict=True)], WEIGHTS
        )
        for a in (inside, faster(inside))
    )
    assert_law(states_of(TREE, 600, model=model), 4, *laws)


@pytest.mark.slow
def test_a_family_is_founded_by_its_own_profiles_and_its_clade():
    tree = parse_trees("((a:1,b:1):1,c:2):0.1;")
    genes = genomes.simulate_genomes_family(tree, origination=5.0, families=["own"], seed=1)
    two_letters = {"ab": hky85(2, [0.5, 0.5, 0, 0]), "rest": hky85(2, [0, 0, 0.5, 0.5])}
    given = dict(model=by_clade(AB, two_letters), profiles={"own": np.tile([1, 0, 0, 1], (200, 1))})
    one = simulate_sequences(genes, **given, substitution=0, seed=1)[0]
    found = set()
    for family in range(one.n_families):
        species_with = {label.partition("_")[0] for label in one.alignment(family)}
        letters = "".join(sorted(set("".join(one.alignment(family).values()))))
        is_own = family == one.as_ensemble().family_id("own")
        assert letters == ("AT" if is_own else "GT" if "c" in species_with else "AC")
        found.add(letters)
    assert len(found) == 3


COUNT = 8
X = np.linspace(0.3, 2.5, COUNT)
DATED = parse_trees("(((a:0.3,b:0.3):0.5,c:0.8):0.1,d:0.9):0.2;")


def skewed(x, rows):
    """Profiles, for each replicate or for one that is traced."""
    return PROFILES[np.arange(rows) % 5] + x[..., None, None] * np.array([0.1, 0, 0.01, 0])


KEYWORDS = {
    "profiles": lambda x: dict(model=profile_mixture(hky85(x), skewed(x, 7)).across_sites(x), length=120),
    "m8": lambda x: dict(model=sequences.m8(2, x / 3, x, 1 / x, 1 + x, categories=3, code=5), length=50),
    "by site": lambda x: dict(model="HKY{2}", profiles=skewed(x, 1100)),
    "by clade": lambda x: dict(
        model=by_clade(AB, {"ab": mixture(["JC", hky85(x)], rates=[1, 2]), "rest": hky85(x, PI)}), length=120
    ),
    "by family": lambda x: dict(
        model=by_clade(AB, {"ab": hky85(x), "rest": sequences.parse_model("TN{x,2}", {"x": x})}),
        profiles={1: skewed(x, 40)},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KEYWORDS)
def test_all_ways_to_run_give_the_same_replicates(name, tmp_path, monkeypatch):
    rates, keys = (
        dict(duplication=0.3, loss=0.3, origination=1, initial_families=2),
        pure.key(5, np.arange(COUNT)),
    )
    on_genes = name == "by family"
    source = genomes.simulate_genomes_family(DATED, **rates, replicates=COUNT, seed=5) if on_genes else DATED

    def run(rows=slice(0, COUNT), **others):
        ids = range(COUNT)[rows]
        return simulate_sequences(source, **KEYWORDS[name](X[rows]), seed=5, replicates=ids, **others)

    def one(key, x):
        if not on_genes:
            return pure.sequences(key, DATED[0], **KEYWORDS[name](x), depth=6)
        genes = pure.genomes(key, DATED[0], **rates, families=16, events=64, copies=128)
        return pure.sequences(key, genes, **KEYWORDS[name](x), species_tree=DATED[0], depth=6, tips=tips)

    states = run().tip_states
    tips = states.shape[1]
    np.testing.assert_array_equal(run(execution=Execution(mode="lockstep", chunk_size=4)).tip_states, states)
    run(slice(0, 3), out=tmp_path / "run")
    run(out=tmp_path / "run")
    np.testing.assert_array_equal(zombi_jax.load(tmp_path / "run").tip_states, states)
    with pytest.raises((ValueError, FileExistsError), match="a run with"):
        simulate_sequences(source, **KEYWORDS[name](X[::-1]), seed=5, out=tmp_path / "run")
    if name == "by clade":
        monkeypatch.setattr(closed_form, "by_platform", lambda _, in_lockstep, tasks: in_lockstep(tasks))
    with jax.enable_x64(True):
        program = jax.jit(jax.vmap(one))
        np.testing.assert_array_equal(program(keys, X).states, states)
        assert (program(keys, -20 * X).status == Status.BAD_MODEL).all()


def call(**keywords):
    return simulate_sequences(TREE, **{"model": jc69()} | keywords)


GAMMA, PAIR = jc69().across_sites(0.5), mixture(["JC", "K2P{2}"])
BAD = {
    "no genetic code 7": lambda: gy94(code=7),
    "60 values": lambda: gy94(frequencies=[1 / 61] * 61, code=2),
    "sum to at most 1": lambda: sequences.m2a(2, 0.7, [0.2, 0.4], 0.1, 3),
    "omega2 must be finite and at least 1": lambda: sequences.m2a(2, 0.6, 0.3, 0.1, 0.5),
    "2 omegas, but 3 weights": lambda: sequences.m3(2, [0.1, 1], [0.2, 0.3, 0.5]),
    "list of substitution models": lambda: mixture("JC"),
    "need one alphabet": lambda: mixture(["JC", "LG"]),
    "cannot have rate classes": lambda: mixture([GAMMA, "JC"]),
    "both a rate and a weight": lambda: mixture(["JC", "JC"], [1, 0], [0, 1]),
    "lengths differ": lambda: mixture([hky85([1, 2]), hky85([1, 2, 3])]),
    "rows of 20 frequencies": lambda: profile_mixture("LG", PROFILES),
    "unlike row 2": lambda: profile_mixture("JC", [PI, [1, 0, 0, 0]]),
    "no substitution": lambda: profile_mixture(hky85(0), [[1, 0, 1, 0]]),
    "one set of exchangeabilities": lambda: call(model=PAIR, profiles=PROFILES),
    "for 5 sites, but the length is 6": lambda: call(profiles=PROFILES, length=6),
    "not with partitions": lambda: call(model=None, partitions=[("JC", 5)], profiles=PROFILES),
    "no family 1": lambda: call(profiles={1: PROFILES}),
    "no model for 'rest'": lambda: by_clade(AB, {"ab": "JC"}),
    "names the state 'ac'": lambda: by_clade(AB, {"ac": "JC", "rest": "JC"}),
    "keeps its rate class": lambda: by_clade(AB, {"ab": "JC+G4{0.6}", "rest": GAMMA}),
    "keeps its component": lambda: by_clade(AB, {"ab": PAIR, "rest": mixture(["JC", "JC"], [0.4, 0.6])}),
    "no single matrix": lambda: by_clade(mod.Clade(AB), {"ab": "JC", "rest": "JC"}).generator,
    "the same clades": lambda: simulate_sequences(
        TREE, partitions=[(by_clade({"x": x}, {"x": "JC", "rest": "JC"}), 5) for x in "ab"]
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD[message]()


def test_limits_are_met_before_any_matrix_is_made():
    with pytest.raises(LimitError, match="2,000 matrices"):
        profile_mixture(gy94(), np.ones((2000, 61)))
    with pytest.raises(LimitError, match="at most 36,070 sites"):
        call(model=gy94(), profiles=np.ones((40_000, 61)))
