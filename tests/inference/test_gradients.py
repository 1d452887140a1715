"""Gradients and weights from scores, against exact derivatives of exact means."""

import math

import jax
import numpy as np
import pytest
from scipy.linalg import expm

import zombi_jax
from zombi_jax import (
    Execution,
    coalescent,
    genomes,
    gillespie,
    joint,
    lineages,
    pure,
    sequences,
    species,
    stats,
    traits,
)
from zombi_jax.inference import gradient, reweight
from zombi_jax.rates.modifiers import Curve, DrivenBy, Exponential, OnTime

E, Z = math.e, 4.9  # standard errors, at the level 1e-6
RUN = dict(scores=True, seed=1, replicates=1_000_000)
TREE = species.parse_trees("(a:1,b:1):0;")
slow = pytest.mark.slow


def assert_gradients(result, statistic, mean):
    """Each scored rate's gradient is that of `mean`, a function of a dict of the rates, and not 5% more."""
    rates, found = {k: float(x) for k, x in result.scores.rates.items()}, gradient(result, statistic)
    assert abs(statistic.mean() - mean(rates)) < Z * statistic.std() / len(statistic) ** 0.5
    told = []
    for name, (value, error) in found.items():
        up, down = (mean(rates | {name: rates[name] * math.exp(x)}) for x in (1e-5, -1e-5))
        exact = (up - down) / 2e-5
        assert abs(value - exact) < Z * error, name
        told.append(abs(value - 1.05 * exact) > Z * error)
    assert any(told)
    return set(found)


@pytest.fixture(scope="module")
def trees():
    return species.simulate_species_tree(1.0, 0.5, total_time=2, min_extant=0, **RUN)


def test_the_gradient_of_the_number_of_lineages(trees):
    assert_gradients(trees, trees.n_extant, lambda x: math.exp(2 * (x["birth"] - x["death"])))
    assert (trees.scores.counts["birth"] == trees.event_counts["speciation"]).all()


def test_the_gradient_under_retries_is_that_of_the_conditional_mean():
    alive = species.simulate_species_tree(1.0, 0.5, total_time=2, min_extant=1, **RUN)

    def mean(x):
        net = x["birth"] - x["death"]
        return (x["birth"] * math.exp(2 * net) - x["death"]) / net

    assert alive.attempts.max() > 1
    assert_gradients(alive, alive.n_extant, mean)


@slow
def test_conditioned_runs_are_compared_only_with_those_of_the_same_parameters():
    births = np.array([0.7, 1.6])
    model = dict(death=0.5, total_time=2, scores=True, seed=1)
    alive = species.simulate_species_tree(np.tile(births, 200_000), min_extant=1, **model)

    def mean(death):
        return np.mean((births * np.exp(2 * (births - death)) - death) / (births - death))

    value, error = gradient(alive, alive.n_extant)["death"]
    pooled = np.cov(alive.n_extant, alive.scores.counts["death"] - alive.scores.integrals["death"])[0, 1]
    exact = (mean(0.5 * math.exp(1e-6)) - mean(0.5)) * 1e6
    assert abs(value - exact) < Z * error < abs(pooled - exact)
    moved = reweight(alive, death=0.6)
    assert abs(moved.mean(alive.n_extant) - mean(0.6)) < Z * moved.standard_error(alive.n_extant)
    assert moved.weights[::2].sum() == pytest.approx(0.5)

    drawn = np.linspace(0.7, 1.6, 500)
    free = species.simulate_species_tree(drawn, min_extant=0, **model)
    assert gradient(selected := free[free.n_extant > 0], selected.n_extant)["birth"].value > 0
    epidemic = gillespie.Reactions({"I -> 2 I": drawn, "I -> sample": 0.5}, start={"I": 1})
    for runs in (
        species.simulate_species_tree(drawn, min_extant=1, **model),
        species.simulate_species_tree(1.0, n_extant=2, **model | dict(total_time=drawn)),
        lineages.simulate(epidemic, types=["I"], until_samples=3, scores=True, seed=1),
        joint.simulate_joint(birth=drawn, trait=traits.discrete(**TRAIT), min_extant=1, **model),
    ):
        with pytest.raises(ValueError, match="each of their 500 sets of parameters"):
            gradient(runs, drawn)
    with pytest.raises(ValueError, match="sets of parameters"):
        reweight(alive[:1000:2], birth=drawn)


def test_the_standard_error_is_the_spread_of_the_estimates(trees):
    groups = [trees[at : at + 5_000] for at in range(0, len(trees), 5_000)]
    values, errors = np.transpose([gradient(x, x.n_extant > 0)["death"] for x in groups])
    assert values.std() / errors.mean() == pytest.approx(1, abs=Z / 20)


def test_weights_give_the_mean_at_other_rates(trees):
    moved = reweight(trees, birth=1.1)
    error = moved.standard_error(trees.n_extant)
    assert abs(moved.mean(trees.n_extant) - E**1.2) < Z * error < abs(moved.mean(trees.n_extant) - E**1.19)
    assert moved.weights.sum() == pytest.approx(1) and moved.effective_size < len(trees)
    assert reweight(trees).effective_size == pytest.approx(len(trees))
    assert not reweight(trees, death=0, least_share=0).weights[trees.event_counts["extinction"] > 0].any()


def test_what_would_mislead_is_refused(trees):
    few = trees[:2_000]
    yule = species.simulate_species_tree(1.0, total_time=2, min_extant=0, **RUN | dict(replicates=99))
    flagged = species.simulate_species_tree(
        1.0, total_time=2, max_lineages=5, on_limit="flag", **RUN | dict(replicates=99)
    )
    assert set(gradient(yule, yule.n_extant)) == {"birth"}
    for call, words in [
        (lambda: reweight(few, birth=6), "collapsed"),
        (lambda: reweight(few, brith=1), "did you mean 'birth'"),
        (lambda: reweight(few, birth=-1), "at least 0"),
        (lambda: reweight(yule, death=0.1), "was 0"),
        (lambda: gradient(few, trees.n_extant), "a row for each of 2,000"),
        (lambda: gradient(few, np.where(few.n_extant, 1, np.nan)), "NaN"),
        (lambda: gradient(flagged, flagged.n_extant), "flagged"),
        (lambda: gradient(species.simulate_species_tree(1.0, total_time=1), [1]), "scores=True"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


@slow
def test_scores_change_no_replicate_and_are_the_same_in_every_mode_and_on_disk(tmp_path):
    model = dict(birth=np.linspace(0.5, 1.5, 300), death=0.5, total_time=2, seed=3)
    fused = species.simulate_species_tree(**model, scores=True)
    assert fused.to_pandas().equals(species.simulate_species_tree(**model).to_pandas())
    species.simulate_species_tree(
        **model, scores=True, execution=Execution(mode="lockstep"), out=tmp_path / "x"
    )
    stored = zombi_jax.load(tmp_path / "x")
    np.testing.assert_allclose(stored.scores.table, fused.scores.table)
    np.testing.assert_allclose(*(reweight(x[::2], birth=1.0).weights for x in (stored, fused)))


@slow
def test_the_event_that_marks_the_present_counts():
    yule = species.simulate_species_tree(1.0, until_extant=10, **RUN)
    assert_gradients(yule, yule.age, lambda x: sum(1 / k for k in range(1, 11)) / x["birth"])


@slow
@pytest.mark.parametrize("from_present", [False, True])
def test_steps_of_a_schedule_and_fossils(from_present):
    birth, extra = 0.8 * OnTime({1: 0.5, 0: 1.5}), dict(times_from="present") if from_present else {}
    runs = species.simulate_species_tree(birth, total_time=1.5, fossils=0.7, **RUN, **extra)

    def fossils(x):
        steps = [(x["birth"] * x[f"birth.OnTime.factor{at}"], span) for at, span in [(1, 1), (0, 0.5)]]
        (a, first), (b, second) = steps[::-1] if from_present else steps
        return x["fossils"] * (math.expm1(a * first) / a + math.exp(a * first) * math.expm1(b * second) / b)

    assert len(assert_gradients(runs, runs.scores.counts["fossils"], fossils)) == 4
    both = reweight(runs, {"birth": 0.9, "birth.OnTime.factor0": 0.4})
    exact = fossils(runs.scores.rates | {"birth": 0.9, "birth.OnTime.factor0": 0.4})
    counts = runs.scores.counts["fossils"]
    assert abs(both.mean(counts) - exact) < Z * both.standard_error(counts) < 0.02 * exact


@slow
def test_thinned_proposals_leave_the_gradient_unbiased():
    birth, death = 1.0 * Exponential(-1), 0.5 * OnTime(Curve("t", 1))
    runs = species.simulate_species_tree(birth, death, total_time=1, min_extant=0, **RUN)
    assert_gradients(runs, runs.n_extant, lambda x: math.exp(x["birth"] * (1 - 1 / E) - x["death"] / 2))


@slow
def test_trees_of_a_given_size():
    runs = species.simulate_species_tree(1.0, 0.5, n_extant=1, **RUN)
    # Under a flat prior, the age of a tree of one tip has a density in proportion to P(one tip at that age).
    ages = np.linspace(0, 80, 80_001)

    def mean(x):
        decay = np.exp((x["death"] - x["birth"]) * ages)
        density = decay / (x["birth"] - x["death"] * decay) ** 2
        return np.trapezoid(ages * density) / np.trapezoid(density)

    assert_gradients(runs, runs.age, mean)


@slow
def test_trees_of_a_given_size_and_age():
    runs = species.simulate_species_tree(1.0, 0.5, n_extant=2, total_time=2, **RUN)

    def extinctions(x):
        """The mean deaths given two tips, which the log-likelihood's derivative ties to the mean length."""
        size = np.arange(60.0)

        def chance(mark):
            rates = np.diag(x["birth"] * size[:-1], 1) + np.diag(mark * x["death"] * size[1:], -1)
            return expm(2 * (rates - np.diag((x["birth"] + x["death"]) * size)))[1, 2]

        return np.imag(chance(1 + 1e-20j)) * 1e20 / chance(1)

    assert_gradients(runs, runs.event_counts["extinction"], extinctions)


def three_states(x):
    rates = x["switch"] * np.array(
        [[0, x["switch.0->1"], x["switch.0->2"]], [x["switch.1->0"], 0, 0], [0] * 3]
    )
    return rates - np.diag(rates.sum(axis=1))


TRAIT = dict(states=3, switch={"0->1": 0.9, "0->2": 0.3, "1->0": 0.5}, start=0)


@slow
def test_the_entries_of_an_mk_trait():
    runs = traits.simulate_discrete(TREE, **TRAIT, **RUN)
    assert len(assert_gradients(runs, runs.tip_values[:, 0] == 1, lambda x: expm(three_states(x))[0, 1])) == 4


@slow
def test_the_rates_of_a_joint_run():
    birth, trait = 0.5 * DrivenBy("trait", {1: 3}), traits.discrete(**TRAIT)
    runs = joint.simulate_joint(birth=birth, death=0.3, trait=trait, total_time=1, min_extant=0, **RUN)

    def mean(x):
        net = x["birth"] * np.array([1, x["birth.DrivenBy.factor.1"], 1]) - x["death"]
        return expm(three_states(x) + np.diag(net))[0].sum()

    assert len(assert_gradients(runs, runs.trees.n_extant, mean)) == 7


@slow
def test_the_rates_of_a_tree_that_a_continuous_trait_drives():
    death = DrivenBy("trait", Curve("min(x^2, 20)", 20))
    runs = joint.simulate_joint(birth=1.0, death=death, trait=traits.continuous(), total_time=1, **RUN)

    def mean(x):
        return math.exp(x["birth"]) / math.cosh((2 * x["death"]) ** 0.5) ** 0.5

    assert assert_gradients(runs, runs.trees.n_extant, mean) == {"birth", "death"}


@slow
def test_the_rates_of_traits_that_drive_each_other():
    a = traits.discrete(states=2, switch={"0->1": 0.5 * DrivenBy("b", {1: 3}), "1->0": 0.4}, start=0)
    b = traits.discrete(states=2, switch=0.8 * DrivenBy("traits:a", {0: 2}), start=0)
    runs = joint.simulate_traits(TREE, {"a": a, "b": b}, **RUN)["a"]

    def mean(x):
        up, down = (x["a.switch"] * x[f"a.switch.{key}"] for key in ("0->1", "1->0"))
        slow, fast = x["b.switch"] * np.array([1, x["b.switch.DrivenBy.factor.0"]])
        driven = up * x["a.switch.0->1.DrivenBy.factor.1"]
        jumps = np.array([[0, fast, up, 0], [fast, 0, 0, driven], [down, 0, 0, slow], [0, down, slow, 0]])
        return expm(jumps - np.diag(jumps.sum(axis=1)))[0, 2:].sum()

    assert len(assert_gradients(runs, runs.tip_values[:, 0] == 1, mean)) == 6


@slow
@pytest.mark.parametrize("simulate", [genomes.simulate_genomes_family, genomes.simulate_genomes_ordered])
def test_the_rates_of_genomes(simulate):
    rates = dict(duplication=0.3, transfer=0.2, loss=0.8, origination=0.6, initial_families=2)
    runs = simulate(TREE, **rates, **RUN | dict(replicates=400_000))

    def genes(x):
        net = x["duplication"] + x["transfer"] - x["loss"]
        return 2 * (2 * math.exp(net) + x["origination"] * math.expm1(net) / net)

    assert len(assert_gradients(runs, runs.profiles.clip(0).sum(axis=(1, 2)), genes)) == 4


@slow
def test_the_rate_of_whole_genome_duplications():
    model = dict(wgd=0.5, retention=1.0, loss=0.3, initial_families=1)
    runs = genomes.simulate_genomes_family(TREE, **model, **RUN | dict(replicates=300_000))
    assert "wgd" in assert_gradients(
        runs, runs.profiles.sum(axis=(1, 2)), lambda x: 2 * E ** (x["wgd"] - x["loss"])
    )


@slow
def test_the_rates_of_indels():
    model = dict(model=sequences.jc69(), length=9, insertion=0.3, deletion=0.2, deletion_extent=2)
    runs = sequences.simulate_sequences(TREE, **model, insertion_extent=1, **RUN | dict(replicates=200_000))

    def length(x):
        net = x["insertion"] - 2 * x["deletion"]
        return 9 * E**net + x["insertion"] * math.expm1(net) / net

    assert len(assert_gradients(runs, (runs.tip_states >= 0).sum(axis=2).mean(axis=1), length)) == 2
    with jax.enable_x64(True):
        one = pure.sequences(pure.key(1, 5), TREE, **model, insertion_extent=1, columns=64, scores=True)
    np.testing.assert_allclose(one.scores.table, runs.scores.table[5])


@slow
def test_the_size_of_a_coalescent():
    runs = coalescent.simulate(TREE, size=0.5, loci=2, **RUN | dict(replicates=400_000))
    depths = 1 - runs.joined().tables["merges"]["time"].reshape(-1, 2).mean(axis=1)
    assert_gradients(runs, depths, lambda x: 1 + x["size"])


@slow
def test_reactions_chains_and_sampled_trees():
    network = gillespie.Reactions({"I -> 2 I": 1.0, "I -> sample": 0.5}, start={"I": 1})

    def infected(x):
        return math.exp(x["I -> 2 I"] - x["I -> sample"])

    runs = gillespie.simulate(network, total_time=1, **RUN)
    assert_gradients(runs, runs.final_state["I"], infected)
    sampled = lineages.simulate(network, types=["I"], total_time=1, min_samples=0, **RUN)
    assert_gradients(sampled, sampled.final_state["I"], infected)
    runs = gillespie.simulate(gillespie.MarkovChain([[-1, 1], [0.5, -0.5]]), total_time=1, **RUN)

    def second(x):
        total = x["0->1"] + x["1->0"]
        return -x["0->1"] / total * math.expm1(-x["scale"] * total)

    assert len(assert_gradients(runs, runs.final_state, second)) == 3


@slow
@pytest.mark.parametrize(
    ("name", "ordinary", "traced", "statistic"),
    [
        (
            "birth",
            lambda **x: species.simulate_species_tree(0.7, 0.2, total_time=1, **x),
            lambda key, x: pure.species_tree(key, x, 0.2, total_time=1, capacity=99, scores=True),
            lambda runs: runs.n_nodes,
        ),
        (
            "switch",
            lambda **x: traits.simulate_discrete(TREE, states=2, switch=0.7, **x),
            lambda key, x: pure.discrete(key, TREE, states=2, switch=x, scores=True),
            lambda runs: runs.values[:, 1] == runs.values[:, 2],
        ),
        (
            "loss",
            lambda **x: genomes.simulate_genomes_family(
                TREE, loss=0.7, origination=1, initial_families=3, **x
            ),
            lambda key, x: pure.gene_counts(
                key, TREE, loss=x, origination=1, initial_families=3, families=20, scores=True
            ),
            lambda runs: runs.counts.sum(axis=2),
        ),
        (
            "A -> 0",
            lambda **x: gillespie.simulate(gillespie.Reactions({"A -> 0": 0.7}, {"A": 9}), 1, **x),
            lambda key, x: pure.process(key, gillespie.Reactions({"A -> 0": x}, {"A": 9}), 1, scores=True),
            lambda runs: runs.final_state["A"],
        ),
    ],
)
def test_jax_gives_the_gradient_of_the_ordinary_call(name, ordinary, traced, statistic):
    def mean(log_rate):
        runs = jax.vmap(traced, (0, None))(pure.key(1, np.arange(200)), jax.numpy.exp(log_rate))
        return pure.expectation(statistic(runs), runs.scores), runs

    with jax.enable_x64(True):
        slope, runs = jax.jit(jax.jacrev(mean, has_aux=True))(math.log(0.7))
        scores, values = runs.scores, np.asarray(statistic(runs))
        likeliest = scores.counts[name].sum() / scores.integrals[name].sum() * 0.7
        at_best = jax.grad(lambda x: scores.log_likelihood(**{name: x}).sum())(likeliest)
    expected = gradient(ordinary(**RUN | dict(replicates=200)), values)[name].value
    np.testing.assert_allclose(slope, expected, atol=1e-9)
    assert np.any(expected) and float(at_best) == pytest.approx(0, abs=1e-9)


@slow
def test_later_levels_and_statistics_take_scored_runs():
    def runs_at(birth, loss, key):
        tree = pure.species_tree(key, birth, until_extant=4, capacity=7, scores=True)
        genes = pure.gene_counts(key, tree, loss=loss, initial_families=3, families=4, scores=True)
        return tree, genes, stats.summarize(tree, names=["total_length"])

    def means(rates, keys):
        trees, genes, own = jax.vmap(runs_at, (None, None, 0))(*rates, keys)
        values = jax.numpy.stack([genes.counts.sum(axis=(1, 2)) / 12, own["total_length"]], axis=1)
        both = pure.expectation(values, trees.scores, genes.scores)
        return both, stats.summarize(genes, names=["genome_size_mean"])

    with jax.enable_x64(True):
        of_batch = jax.jit(jax.jacrev(means, has_aux=True))
        batches = pure.key(1, np.arange(300_000).reshape(30, -1))  # all at once would take gigabytes
        slopes = np.mean([of_batch(np.array([1.0, 0.2]), keys)[0] for keys in batches], axis=0)

    def kept(birth, loss):
        return math.prod(k * birth / (k * birth + loss) for k in range(1, 5))

    exact = [(kept(1 + 1e-6, 0.2) - kept(1, 0.2)) * 1e6, (kept(1, 0.2 + 1e-6) - kept(1, 0.2)) * 1e6]
    np.testing.assert_allclose(slopes[0], exact, rtol=0.025)
    assert not np.isclose(slopes[0], 1.05 * np.array(exact), rtol=0.025).any()
    # Each of the four waits adds a length of 1 / birth.
    assert float(slopes[1, 0]) == pytest.approx(-4, rel=0.025)
