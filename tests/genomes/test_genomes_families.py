"""Gene families against master equations and the extinction equations, in both simulators."""

from itertools import pairwise, product

import numpy as np
import pytest
from along import ODD, SMALL, alive, generator_of
from checks import NEAR, assert_counts
from exact import SIZES, grow, no_event, tips
from replay import assert_profiles, replay_contents
from scipy import integrate, linalg, stats

from zombi_jax import Execution, LimitError, Status, validate
from zombi_jax.genomes import Distance, log, simulate_genomes_family
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_discrete

LINE, PAIR = parse_trees("a:2;"), parse_trees("(a:1.5,b:1.5);")
# A cap that is never met sends a model to the coupled process.
BOTH = pytest.mark.parametrize("process", [{}, {"max_family_size": 10**6}], ids=["independent", "coupled"])


def counts(trees, **model):
    """The profiles of 200,000 founding families, or of so many replicates with one."""
    size = dict(initial_families=20, replicates=10_000) if "replicates" not in model else {}
    profiles = simulate_genomes_family(trees, **dict(seed=31, record="counts") | size | model).profiles
    return profiles.reshape(-1, profiles.shape[2])


@pytest.mark.slow
@BOTH
def test_copy_numbers_follow_the_linear_birth_death_law(process):
    model = dict(duplication=0.6 * mod.OnTime({0: 1, 1: 0.5}), loss=0.4 * mod.OnTotalDiversity(4), **process)
    sample = counts(SMALL, **model)[:, 0]

    def law(scale):
        times = [0, 0.4, 1, 1.3, 2]
        rates = [
            (0.6 * scale * (1 if a < 1 else 0.5), 0.4 * (1 - alive(SMALL[0], a) / 4), b - a)
            for a, b in pairwise(times)
        ]
        return tips(*(grow(length, birth * SIZES, death * SIZES) for birth, death, length in rates))

    assert_counts(sample, law(1), law(NEAR))


def absence_law(tree, absent, duplication, transfer, loss, weight):
    """The chance that a founder leaves no copy in some tips: the dated DTL equations."""
    nodes = tree.nodes
    chance = np.array([float(label not in absent) for label in tree.labels])
    for late, early in pairwise(sorted({0, *nodes.end}, reverse=True)):
        for node in np.flatnonzero((nodes.end == late) & (nodes.child >= 0))[::-1]:
            chance[node] = chance[nodes.parent == node].prod()
        living = np.flatnonzero((nodes.start <= early) & (nodes.end >= late))

        def slope(age, own, living=living, late=late):
            weights = np.array([[weight(a, b, late - age) for b in living] for a in living], float)
            sums = weights.sum(axis=1)
            received = np.where(sums > 0, weights @ own / np.maximum(sums, 1e-300), 1)
            return loss * (1 - own) + duplication * own * (own - 1) + transfer * own * (received - 1)

        chance[living] = integrate.solve_ivp(
            slope, (0, late - early), chance[living], rtol=1e-9, atol=1e-11
        ).y[:, -1]
    return chance[0]


def split_time(first, second):
    nodes, above = SMALL[0].nodes, set()
    while first >= 0:
        above.add(first)
        first = nodes.parent[first]
    while second not in above:
        second = nodes.parent[second]
    return nodes.end[second]


A, X = (SMALL[0].labels.index(name) for name in "ax")
RECIPIENTS = {
    "uniform": ({}, lambda a, b, t: a != b),
    "self": (dict(self_transfer=True), lambda a, b, t: 1),
    "distance": (
        dict(transfer_to=Distance(3.0)),
        lambda a, b, t: (a != b) * np.exp(-3.0 * (t - split_time(a, b))),
    ),
    "weights": (
        dict(transfer_to=mod.DrivenBy(mod.Clade({"a": "a", "x": "x"}), {"a": 0.05, "x": 1}, default=0)),
        lambda a, b, t: (a != b) * {A: 0.05, X: 1}.get(b, 0),
    ),
}


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("name", RECIPIENTS)
def test_presence_patterns_follow_the_extinction_equations(name, process):
    keywords, weight = RECIPIENTS[name]
    present = counts(SMALL, duplication=0.2, transfer=1.0, loss=0.9, **keywords, **process) > 0

    def law(transfer):
        subsets = list(product([0, 1], repeat=3))
        names = [[name for name, may in zip("abc", subset, strict=True) if not may] for subset in subsets]
        within = [absence_law(SMALL[0], absent, 0.2, transfer, 0.9, weight) for absent in names]
        return np.linalg.solve([[np.all(np.less_equal(b, a)) for b in subsets] for a in subsets], within)

    assert_counts(present @ [4, 2, 1], law(1.0), law(NEAR**4))


@pytest.mark.slow
@BOTH
def test_driven_loss_follows_the_modulated_chain(process):
    habitat = simulate_discrete(
        LINE, states=["free", "host"], switch=0.6, start="free", replicates=80_000, seed=31
    )
    kept = counts(
        LINE, loss=0.25 * mod.DrivenBy(habitat, {"host": 6}), initial_families=2, replicates=80_000, **process
    )

    def law(factor):
        losses = np.diag([1.0, 2.0], -1)
        both = np.kron([[0, 0.6], [0.6, 0]], np.eye(3)) + np.kron(np.diag([0.25, 0.25 * factor]), losses)
        return linalg.expm(2 * generator_of(both))[2].reshape(2, 3).sum(axis=0)

    assert_counts(kept.reshape(-1, 2).sum(axis=1), law(6), law(6 * NEAR**2))


@BOTH
def test_a_family_has_one_factor_in_all_lineages(process):
    kept = counts(PAIR, loss=0.4 * mod.ByFamily(0.6), family_speed=mod.ByFamily(0.8), **process).sum(axis=1)

    def law(spread):
        one, both = no_event(0.6, spread), no_event(1.2, spread)
        return [1 - 2 * one + both, 2 * (one - both), both]

    assert_counts(kept, law(1.0), law(NEAR))


@pytest.mark.parametrize(
    ("origination", "mean"),
    [
        (0.8, 0.8 * 4.9),
        (scope.Global(2.0), 4.0),
        (scope.PerLineage(0.8) * mod.OnTime({0: 0, 1.3: 1}), 0.8 * 2.1),
    ],
)
def test_originations_are_a_poisson_process(origination, mean):
    result = simulate_genomes_family(
        SMALL, origination=origination, initial_families=0, replicates=50_000, seed=32
    )
    np.testing.assert_array_equal(result.n_families, result.event_counts["origination"])
    assert_counts(result.n_families, *(stats.poisson(x).pmf(np.arange(30)) for x in (mean, NEAR * mean)))


COUPLED = {
    "replacement and a cap": (
        dict(duplication=0.5, transfer=1.0, loss=0.6, replacement=0.7, max_family_size=3),
        lambda own, other: (
            0.5 * own * (own < 3),
            0.6 * own,
            1.0 * own * (other < 3) * (0.3 if other else 1),
        ),
    ),
    "per lineage": (
        dict(duplication=scope.PerLineage(0.8), transfer=scope.PerLineage(0.5), loss=0.7),
        lambda own, other: (0.8 * (own > 0), 0.7 * own, 0.5 * (own > 0)),
    ),
    "global": (
        dict(duplication=scope.Global(1.5), loss=scope.Global(1.0), transfer=0.2),
        lambda own, other: (1.5 * own / max(own + other, 1), own / max(own + other, 1), 0.2 * own),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COUPLED)
def test_coupled_lineages_follow_their_master_equation(name):
    model, rates = COUPLED[name]
    sample, size = counts(PAIR, **model, root_copies=[2], replicates=100_000), 18

    def law(scale):
        moves = np.zeros((size, size, size, size))
        for a, b in product(range(size - 1), repeat=2):
            (gain, lose, give), (other_gain, other_lose, take) = rates(a, b), rates(b, a)
            moves[a, b, [a + 1, a - 1, a, a], [b, b, b + 1, b - 1]] = (
                gain + take,
                scale * lose,
                other_gain + give,
                scale * other_lose,
            )
        return linalg.expm(1.5 * generator_of(moves.reshape(size**2, -1)))[2 * size + 2].clip(0)

    assert_counts(sample @ [size, 1], law(1), law(NEAR))


@pytest.mark.slow
def test_a_replacing_self_transfer_spares_the_donor():
    sample = counts(LINE, transfer=2.0, self_transfer=True, replacement=True)[:, 0]
    assert_counts(sample, *([0, np.exp(-x), -np.expm1(-x)] for x in (4, 4 * NEAR)))


COUNT = 40
RAMP = np.linspace(0.5, 1.5, COUNT)
TREES = simulate_species_tree(
    1.0, 0.6, total_time=4, max_lineages=20, on_limit="flag", sampling=0.8, replicates=COUNT, seed=33
)
RICH = dict(
    duplication=0.3 * mod.ByFamily(0.3) * mod.FromParent(0.2),
    transfer=0.5 * RAMP * mod.OnTime([(0, 1), (RAMP, 2)]),
    loss=0.6 * mod.OnTotalDiversity(30 * RAMP),
    origination=0.5 * mod.ByLineage(0.4),
    root_copies=[1, 0, 3, 2, 1],
    transfer_to="distance",
    seed=33,
)
PROCESSES = {"independent": {}, "coupled": dict(replacement=0.5, self_transfer=True, max_family_size=4)}


@pytest.mark.slow
@pytest.mark.parametrize("process", PROCESSES)
@pytest.mark.parametrize("trees", [TREES, ODD], ids=["simulated", "odd"])
def test_replaying_the_log_gives_the_profiles_of_either_record(trees, process):
    result = simulate_genomes_family(trees, **RICH | PROCESSES[process], replicates=COUNT)
    only = simulate_genomes_family(trees, **RICH | PROCESSES[process], replicates=COUNT, record="counts")
    np.testing.assert_array_equal(result.profiles, only.profiles)
    np.testing.assert_equal(result.event_counts, only.event_counts)
    np.testing.assert_array_equal(result.status, np.resize(trees.status, COUNT))
    for row in np.flatnonzero(result.status == 0):
        genome, part = result[int(row)], result.take(np.array([row]))
        assert_profiles(genome, replay_contents(part, genome.tree.nodes))
        np.testing.assert_array_equal(
            genome.profiles, result.profiles[row, : genome.n_families, : genome.tree.n_extant]
        )
        genes = part.tables[log.GENES]
        assert np.bincount(genes["family"][genes["time"] == 0]).tolist() == RICH["root_copies"]
        assert (
            process == "coupled"
            or ((genes["kind"] == log.TRANSFER) == (genes["lineage"] != genes["target"])).all()
        )
    assert process != "coupled" or result.profiles.max() == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("process", "settings"),
    [
        ("independent", dict(chunk_size=7, capacity=4)),
        ("independent", dict(mode="lockstep")),
        ("coupled", dict(chunk_size=7, capacity=64)),
    ],
    ids=str,
)
def test_no_setting_changes_a_result(process, settings):
    first, second = (
        simulate_genomes_family(TREES, **RICH | PROCESSES[process], execution=Execution(**x))
        for x in ({}, settings)
    )
    ours, theirs = (x.take(np.arange(COUNT)).tables[log.GENES] for x in (first, second))
    for name, column in ours.columns.items():
        np.testing.assert_allclose(column, theirs[name], rtol=1e-12 * ("mode" in settings))


def test_rounding_errors_do_not_grow_with_the_lines_of_a_family():
    model = dict(initial_families=20, replicates=10, seed=31, record="counts")
    first, second = (simulate_genomes_family(LINE, duplication=x, **model) for x in (3, np.nextafter(3, 4)))
    np.testing.assert_array_equal(first.profiles, second.profiles)


@pytest.mark.parametrize("rate", [0.3, 1.5])
def test_a_wait_that_runs_from_line_to_line_gives_the_yule_law(rate):
    sample, sizes = counts(LINE, duplication=rate)[:, 0], np.arange(400)
    assert_counts(sample, *(stats.geom(np.exp(-2 * x)).pmf(sizes) for x in (rate, NEAR * rate)))


@pytest.mark.slow
def test_thinning_under_a_bound_keeps_the_factor_of_each_lineage():
    kept = counts(PAIR, loss=0.4 * mod.ByLineage(0.6), initial_families=1, replicates=100_000)

    def law(spread):
        one = no_event(0.6, spread)
        return [(1 - one) ** 2, 2 * one * (1 - one), one**2]

    assert_counts(kept.sum(axis=1), law(0.6), law(0.8))


@pytest.mark.slow
@BOTH
def test_the_steps_pass_validation(process):
    model = dict(
        duplication=0.3, transfer=0.2, loss=0.4 * mod.OnTime({0: 1, 1: 2}), origination=1.0, **process
    )
    result = simulate_genomes_family(ODD, **model, replicates=300, seed=34, trace=True)
    assert validate.check_trace(result.trace).passed
    assert (result.trace.channel == log.LOSS).sum() == result.event_counts["loss"].sum()


@BOTH
@pytest.mark.slow
def test_a_family_that_explodes_meets_the_limit(process):
    deep, model = (
        parse_trees("(a:50,b:50);"),
        dict(duplication=[0, 5], initial_families=1, max_events=10**5, **process),
    )
    with pytest.raises(LimitError, match=r"replicate 1 passed the limit of max_events=100,000.* family 0"):
        simulate_genomes_family(deep, **model)
    result = simulate_genomes_family(deep, **model, on_limit="flag")
    assert result.status.tolist() == [0, Status.EVENT_LIMIT] and result.profiles.tolist() == [
        [[1, 1]],
        [[0, 0]],
    ]


@pytest.mark.slow
def test_an_event_that_does_nothing_does_not_hide_the_family_that_explodes():
    model = dict(duplication=5, transfer=500, root_copies=[0, 1], max_family_size=10**6)
    with pytest.raises(LimitError, match=r"family 1\."):
        simulate_genomes_family(LINE, **model, max_events=5000, seed=1)


def test_the_model_spells_out_a_few_root_copies():
    assert simulate_genomes_family(LINE, root_copies=[5, 0, 2]).model["root_copies"] == "[5, 0, 2]"


@pytest.mark.slow
def test_too_many_founders_for_the_tree_are_not_blamed_on_max_events():
    tree = parse_trees(f"({','.join(f't{tip}:1' for tip in range(250))});")
    with pytest.raises(LimitError, match="fewer founders or a smaller tree"):
        simulate_genomes_family(tree, initial_families=300_000, max_family_size=10**6)


@BOTH
def test_nobody_to_transfer_to_and_nothing_to_transfer(process):
    alone = simulate_genomes_family(LINE, transfer=3.0, initial_families=[2, 0], **process)
    assert alone.event_counts["transfer"].tolist() == [0, 0] and alone.profiles.tolist() == [
        [[1], [1]],
        [[0], [0]],
    ]
    assert simulate_genomes_family(
        parse_trees("(a:0,b:0):0;"), loss=9.0, initial_families=1, **process
    ).profiles.tolist() == [[[1, 1]]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (dict(loss=-1), "loss must be finite and at least 0"),
        (dict(loss=scope.PerChromosome(1)), "cannot use the scope PerChromosome"),
        (dict(origination=mod.ByFamily(1)), "cannot use the modifier ByFamily"),
        (dict(transfer_to="near"), "transfer_to must be 'uniform'"),
        (dict(family_speed=2 * mod.ByFamily(1)), "family_speed must be ByFamily"),
        (dict(replacement=1.5), "replacement must be from 0 to 1"),
        (dict(root_copies=[1, 2], initial_families=3), "2 numbers for 3 founders"),
        (dict(families="abc"), "a list of different names"),
        (dict(families={"a", "b"}), "a list of different names"),
        (dict(families={"a": 3}), "a list of different names"),
        (dict(families=5), "a list of different names"),
        (dict(record="nodes"), "'history' or 'counts'"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate_genomes_family(LINE, **keywords)
