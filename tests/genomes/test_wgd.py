"""Whole-genome duplications, families of their own and the burn-in, against exact answers."""

from collections import Counter
from functools import partial

import jax
import numpy as np
import pytest
from checks import NEAR, assert_counts
from exact import SIZES, generator, grow, tips
from replay import assert_profiles, replay_contents
from scipy import linalg, stats
from typer.testing import CliRunner

import zombi_jax
from zombi_jax import Execution, LimitError, Status, pure, sequences, study, validate
from zombi_jax.cli.app import program
from zombi_jax.genomes import family, log, simulate_genomes_family, simulate_genomes_ordered
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.validate import gene_copies

TEXT = "((a:1,b:1)ab:1,c:2)root:0.5;"
TREE, LINE = parse_trees(TEXT), parse_trees("a:2;")
SIMULATORS = {
    "independent": simulate_genomes_family,
    "coupled": partial(simulate_genomes_family, max_family_size=10**6),
    "ordered": simulate_genomes_ordered,
}
EACH = pytest.mark.parametrize("simulate", SIMULATORS.values(), ids=SIMULATORS)
BOTH = pytest.mark.parametrize("simulate", list(SIMULATORS.values())[:2], ids=list(SIMULATORS)[:2])
# It has WGDs at both ends of branches and twice at one place, and origins at a split and in a clade.
EVERYTHING = {
    "duplication": 0.2,
    "transfer": 0.3,
    "loss": 0.4 * mod.OnTime({0: 1, 1: 1.5}),
    "origination": 0.5,
    "initial_families": 3,
    "families": [
        family("late", transfer=1, origin=(["a", "b"], 1.0)),
        "nif",
        family("own", loss=0.1, origin="c"),
    ],
    "root_copies": [1, 0, 2, 1],
    "wgd": [("root", 0, 0.3), ("ab", 0.5, 0.5), ("ab", 1.5, 0.4), ("c", 2.5, 0.5), ("c", 2.5, 0.5)],
    "burn_in": 2.0,
    "seed": 1,
}


def doubling(retention):
    """The transition matrix of a WGD."""
    return stats.binom.pmf(SIZES - SIZES[:, None], SIZES[:, None], retention)


def growth(time, duplication=0.2, loss=0.3):
    return grow(time, duplication * SIZES, loss * SIZES)


@pytest.mark.slow
@BOTH
def test_copy_numbers_follow_the_law_of_a_wgd(simulate):
    model = {"duplication": 0.2, "loss": 0.3, "initial_families": 20, "replicates": 10_000, "seed": 1}
    profiles = simulate(TREE, **model, wgd=[("ab", 1.5, 0.4), ("a", 1.5, 0.7)], record="counts").profiles
    a, b, c = profiles.reshape(-1, 3).T

    def law(*retentions):
        return tips(growth(1.5), *map(doubling, retentions), growth(1))

    assert_counts(a, law(0.4, 0.7), law(0.4, 0.77))
    assert_counts(b, law(0.4), law(0.44))
    assert_counts(c, law(), law(0.02))
    known = [0.349356, 0.340902, 0.192799, 0.073563]
    np.testing.assert_allclose(tips(growth(1), doubling(0.4), growth(1))[:4], known, atol=1e-6)


@pytest.mark.slow
def test_all_families_share_the_wgds_of_a_rate():
    simulate = partial(simulate_genomes_family, execution=Execution(chunk_size=1000), record="counts")
    rate = 0.4 * mod.OnTime({0: 1, 1: 0.5})
    model = {"duplication": 0.2, "loss": 0.3, "initial_families": 2, "replicates": 150_000, "seed": 2}
    result = simulate(LINE, **model, wgd=rate, retention=0.5)
    assert_counts(result.event_counts["wgd"], *(stats.poisson.pmf(SIZES, 0.6 * x) for x in (1, NEAR)))

    def law(retention):
        plain, jump = generator(0.2 * SIZES, 0.3 * SIZES), doubling(retention) - np.eye(len(SIZES))
        return tips(*(linalg.expm(plain + each * jump) for each in (0.4, 0.2))).clip(0)

    assert_counts(result.profiles[:, 0, 0], law(0.5), law(0.56))
    whole = simulate(LINE, **model | {"duplication": 0, "loss": 0, "replicates": 50}, wgd=rate, retention=1)
    assert (2 ** whole.event_counts["wgd"] == whole.profiles[:, :, 0].T).all() and whole.profiles.max() > 2


@pytest.mark.slow
@BOTH
def test_a_family_has_its_own_rates_and_origin(simulate):
    families = [
        family("late", loss=0.1, origin=("ab", 1.0)),
        family("own", duplication=0.5 * mod.OnTime({0: 1, 1: 0.2}), loss=0.6),
        "plain",
    ]
    model = {"duplication": 0.2, "loss": 0.3 * mod.OnTime({0: 1, 2: 2}), "initial_families": 0, "seed": 3}
    result = simulate(TREE, **model, families=families, replicates=100_000, record="counts")
    own, plain, late = (result.profiles[:, result.family_id(name)] for name in ("own", "plain", "late"))
    assert_counts(own[:, 0], *(tips(growth(1, 0.5, 0.6 * x), growth(1.5, 0.1, 0.6 * x)) for x in (1, NEAR)))
    assert_counts(plain[:, 0], *(tips(growth(2, loss=0.3 * x), growth(0.5, loss=0.6 * x)) for x in (1, NEAR)))
    assert_counts(late[:, 1], *(tips(growth(time, loss=0.1)) for time in (1.5, 1.7)))
    assert not late[:, 2].any() and (result.event_counts["origination"] == 1).all()


@pytest.mark.slow
@BOTH
def test_an_own_rate_has_none_of_the_runs_factors(simulate):
    loss = 0.3 * mod.ByFamily(1.0) * mod.OnTotalDiversity(2)
    model = {"loss": loss, "family_speed": mod.ByFamily(0.5), "initial_families": 1, "seed": 4}
    rates = np.resize([0.2, 0.7], 100_000)
    kept = simulate(LINE, **model, families=[family("own", loss=rates)], record="counts").profiles[:, 1, 0]
    for start, rate in enumerate(rates[:2]):
        assert_counts(kept[start::2], *(tips(growth(2, 0, rate * x)) for x in (1, 1.1)))


@pytest.mark.slow
@BOTH
def test_a_long_burn_in_reaches_the_logarithmic_series(simulate):
    model = {"duplication": 0.5, "loss": 1.0, "transfer": 1.0, "self_transfer": True, "origination": 2.0}
    result = simulate(parse_trees("a:0;"), **model, initial_families=1, burn_in=30, replicates=20_000, seed=5)
    assert (result.profiles[:, 0] == 1).all() and not result.event_counts["transfer"].any()
    for copies in 1, 2, 3:
        mean, families = 4 * 0.5**copies / copies, (result.profiles[:, 1:, 0] == copies).sum(axis=1)
        assert_counts(families, *(stats.poisson.pmf(SIZES, mean * x) for x in (1, 1.15)))


@pytest.mark.slow
def test_an_ordered_wgd_copies_each_chromosome_and_drops_genes_from_either():
    model = {"initial_families": 10, "chromosomes": 2, "topology": ["linear", "circular"], "seed": 6}
    stayed = []
    for genome in simulate_genomes_ordered(TREE, **model, wgd=[("c", 1, 0.4)], replicates=2000):
        order = [[gene for gene, _ in chromosome] for chromosome in genome.gene_order("c")]
        assert [each.topology for each in genome.chromosomes("c")] == model["topology"] * 2
        for rank in 0, 1:
            assert all(each == sorted(set(each)) for each in order[rank::2])
            assert {*order[rank], *order[rank + 2]} == set(range(rank, 10, 2))
        stayed.append(len(order[0]) + len(order[1]))
        assert len(genome.gene_order("a")) == 2
    assert_counts(np.array(stayed), *(stats.binom.pmf(range(11), 10, x) for x in (0.7, 0.735)))
    assert [x[1:] for x in genome.chromosome_events if x.kind == "wgd"] == [
        ("wgd", "c", ("c_c0",), ("c_c2", "c_c3")),
        ("wgd", "c", ("c_c1",), ("c_c4", "c_c5")),
    ]


@pytest.mark.slow
@EACH
def test_histories_are_consistent_and_the_same_in_every_mode(simulate, tmp_path):
    extra = {"inversion": 1, "fission": 0.5, "fusion": 0.5} if simulate is simulate_genomes_ordered else {}
    model = EVERYTHING | extra | {"burn_in": np.linspace(0, 3, 40)}
    result = simulate(TREE, **model)
    for row, genome in enumerate(result):
        part, nodes = result.take(np.array([row])), genome.tree.nodes
        nodes.start[0] = -model["burn_in"][row]
        assert_profiles(genome, replay_contents(part, nodes))
        assert [x[::-1] for x in genome.wgds] == [x[:2] for x in EVERYTHING["wgd"]]
        assert Counter(x.kind for x in genome.events)["wgd"] == genome.event_counts["wgd_retained"]
        assert genome.gene_tree("late").reconciliation[0][2:4] == ("ab", 1.0)
        assert genome.gene_tree("own").reconciliation[0][2:4] == ("c", 0.5)
        for name, column in zip(genome.tree.tip_names, genome.profiles.T, strict=True):
            assert Counter(genome.genes(name).values()) == Counter(dict(enumerate(column)))
            if extra:
                assert Counter(x for each in genome.gene_order(name) for x, _ in each) == Counter(
                    dict(enumerate(column))
                )
    for number in range(result.n_families.max()):
        presence = result.presence(number)
        assert (presence.tip_values == (result.profiles[:, number] > 0)).all()
        assert all(x.time >= 0 for trait in presence[-3:] for x in trait.events)
    # Ordered genomes stand for the coupled process in lockstep, which is slow to compile.
    modes = [] if simulate is SIMULATORS["coupled"] else [Execution("lockstep")]
    for execution in *modes, Execution(chunk_size=7):
        other = simulate(TREE, **model, execution=execution).joined().tables[log.GENES]
        for name, column in result.joined().tables[log.GENES].columns.items():
            np.testing.assert_allclose(other[name], column, rtol=1e-9, atol=1e-12)
    if simulate is simulate_genomes_family:
        counts = simulate(TREE, **model, record="counts")
        assert (counts.profiles == result.profiles).all() and counts[3].wgds == result[3].wgds
    result.export(tmp_path)
    assert len((tmp_path / "wgd_events.tsv").read_text().splitlines()) == 1 + 40 * 5
    initial = Counter(x.split("\t")[0] for x in (tmp_path / "initial_genome.tsv").read_text().splitlines())
    assert initial["0"] == 4 < max(initial.values())


@pytest.mark.slow
def test_sequences_evolve_through_the_burn_in():
    genes = simulate_genomes_family(TREE, **EVERYTHING, replicates=20)
    rate = mod.OnTime({0: 1, 1: 1}) * mod.OnTotalDiversity(1e15)
    phylograms = sequences.simulate_sequences(genes, model=sequences.jc69(), length=0, substitution=rate)
    assert min(x.time for x in genes[0].events) < 0
    assert np.nanmax(zombi_jax.stats.tree_distances(genes, phylograms, rooted=True).branch_score) < 1e-9


@pytest.mark.slow
def test_a_rate_of_wgds_on_an_ensemble_is_stored_and_resumed(tmp_path):
    simulate = simulate_genomes_family
    trees = simulate_species_tree(
        1.0, 0.5, total_time=3, max_lineages=12, on_limit="flag", replicates=60, seed=1
    )
    model = {
        "loss": 0.3,
        "transfer": 0.2,
        "initial_families": 5,
        "retention": 0.5,
        "seed": 7,
        "on_limit": "flag",
    }
    rates = np.linspace(0, 0.6, 60)
    whole = simulate(trees, **model, wgd=rates)
    simulate(trees, **model, wgd=rates[:25], replicates=25, out=tmp_path, execution=Execution(chunk_size=4))
    resumed = simulate(trees, **model, wgd=rates, out=tmp_path)
    assert trees.status.any() and (whole.status == trees.status).all() and whole.event_counts["wgd"].max() > 3
    assert (resumed.profiles == whole.profiles).all()
    assert simulate(trees[trees.status != 0], **model, wgd=0.3).status.all()
    for genome in whole[whole.status == 0]:
        assert {x[:3:2] for x in genome.events if x.kind == "wgd"} <= set(genome.wgds)
    with pytest.raises(zombi_jax.StoreError):
        simulate(trees, **model | {"retention": 0.6}, wgd=rates, out=tmp_path)


def as_pure(model):
    return {key: x for key, x in model.items() if key != "seed"} | {
        "named": model["families"],
        "families": 32,
    }


@pytest.mark.slow
def test_pure_gene_counts_are_the_same_and_flag_a_wgd_outside_its_branch():
    def counts(key, time):
        wgd = [*EVERYTHING["wgd"][:-1], ("c", time, 0.5)]
        return pure.gene_counts(key, TREE[0], **as_pure(EVERYTHING) | {"wgd": wgd})

    ordinary = simulate_genomes_family(TREE, **EVERYTHING, replicates=12)
    with jax.enable_x64(True):
        found = jax.vmap(counts)(pure.key(1, np.arange(13)), np.array([2.5] * 12 + [2.6]))
    assert found.status.tolist() == [0] * 12 + [Status.BAD_MODEL]
    assert (np.asarray(found.counts)[:12, : ordinary.n_families.max()] == ordinary.profiles).all()


@pytest.mark.slow
def test_pure_gene_trees_are_the_same_under_a_rate_of_wgds():
    model = EVERYTHING | {"wgd": 0.6, "retention": 0.5}
    ordinary = simulate_genomes_family(TREE, **model)
    with jax.enable_x64(True):
        found = pure.genomes(pure.key(1, 0), TREE[0], **as_pure(model), events=500, copies=2000)
    assert {name: int(x) for name, x in found.event_counts.items()} == ordinary[0].event_counts
    parents = np.asarray(found.gene_trees.parent)[: int(found.gene_trees.n_copies)]
    assert parents.tolist() == ordinary.forest_of(ordinary.joined()).parent.tolist() and ordinary[0].wgds


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            {"wgd": [("ab", 1.6, 0.4)]},
            "WGD above 'ab' is at time 1.6, outside its branch, which runs from 0.5 to 1.5",
        ),
        ({"wgd": [(["a", "b"], [1, 0.2], 0.4)]}, "time 0.2, outside its branch.* in replicate 1"),
        ({"wgd": [("zz", 1, 0.4)]}, "names 'zz', which tree 0 does not have"),
        ({"wgd": [("ab", 1, 1.4)]}, "wgd1.retention must be"),
        ({"wgd": [("ab", np.nan, 0.4)]}, "wgd1.time must be"),
        ({"wgd": ("ab", 1, 0.4)}, "list of .clade, time, retention."),
        ({"wgd": [(3, 1, 0.4)]}, "must name a clade"),
        ({"wgd": 0.1}, "a rate in wgd needs retention"),
        ({"wgd": [("ab", 1, 0.4)], "retention": 0.3}, "retention goes with a rate"),
        ({"wgd": 1e6, "retention": 0.3}, "the limit is 10,000"),
        ({"families": [family("x", origin=("c", 0.2))]}, "origin of 'x' is at time 0.2, outside its branch"),
        ({"families": [family("x", origin=["a", "b"])]}, "label or a pair"),
        ({"families": [family("x", loss=-1)]}, "families.x.loss must be"),
        ({"families": [family("x", loss=mod.ByFamily(1))]}, "cannot use the modifier ByFamily"),
        ({"families": [family("x", loss=1)], "loss": scope.PerLineage(1)}, "must be per copy too"),
        ({"families": [family("x"), "x"]}, "different names"),
        ({"families": [{"name": "x", "los": 1}]}, "loss"),
        ({"burn_in": 1, "duplication": 0.3, "loss": 0.3}, "needs duplication below loss"),
        ({"burn_in": np.inf, "loss": 0.3}, "burn_in must be"),
    ],
)
def test_bad_models_are_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        simulate_genomes_family(TREE, **model)


@pytest.mark.slow
def test_too_many_wgds_stop_at_the_limit():
    with pytest.raises(LimitError, match="lower wgd or its retention"):
        simulate_genomes_family(LINE, wgd=30, retention=1, max_events=10_000, seed=1)


@pytest.mark.slow
def test_commands_and_model_files_give_the_same_genomes(tmp_path):
    model = {"loss": 0.3, "initial_families": 4, "burn_in": 1, "origination": 1, "seed": 1, "replicates": 5}
    families = ["x-1", family("late", loss=0.1, origin=("ab", 1.0)), family("own", transfer=0.5)]
    wanted = simulate_genomes_family(TREE, **model, wgd=[(["a", "b"], 1, 0.4)], families=families).profiles
    (tmp_path / "tree.nwk").write_text(TEXT)
    words = ["genomes", str(tmp_path / "run"), "--tree", str(tmp_path / "tree.nwk")]
    words += [x for key, value in model.items() for x in (f"--{key.replace('_', '-')}", str(value))]
    words += ["--wgd", "[(['a', 'b'], 1, 0.4)]"]
    words += [
        "--families",
        "['x-1', family('late', loss=0.1, origin=('ab', 1)), family('own', transfer=0.5)]",
    ]
    assert CliRunner().invoke(program(), words, catch_exceptions=False).exit_code == 0
    assert (zombi_jax.load(tmp_path / "run" / "genomes").profiles == wanted).all()
    text = """
        seed = 1
        replicates = 5
        parameters = { q = 0.4 }
        species = { tree = "tree.nwk" }
        [genomes]
        loss = 0.3
        initial_families = 4
        burn_in = 1
        origination = 1
        wgd = [[["a", "b"], 1, "q"]]
        families = [
            "x-1", { name = "late", loss = "q / 4", origin = ["ab", 1] }, "family('own', transfer=0.5)"
        ]
    """
    (tmp_path / "model.toml").write_text(text)
    study.run(tmp_path / "model.toml", out=tmp_path / "study")
    assert (zombi_jax.load(tmp_path / "study" / "genomes").profiles == wanted).all()


@pytest.mark.slow
def test_validation_passes_and_notices_a_wrong_retention(monkeypatch):
    check = partial(validate.check_installation, 2_000_000, seed=1)
    assert check(cases=["genomes-wgd", "genomes-copies"]).passed
    wrong = partial(simulate_genomes_family, wgd=[("tip", 0.5, 0.45), ("tip", 1.5, 0.7)])
    monkeypatch.setattr(
        gene_copies, "simulate_genomes_family", lambda tree, wgd, **model: wrong(tree, **model)
    )
    assert not check(cases=["genomes-copies"]).passed
