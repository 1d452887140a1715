"""Statistics of genomes equal their definitions, written out in plain Python."""

import random
from collections import Counter
from itertools import combinations, pairwise, product
from statistics import mean, variance

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zombi_jax
from zombi_jax import Execution, genomes, species
from zombi_jax.columns.fixed import CountArrays
from zombi_jax.stats import batches as genomes_batches
from zombi_jax.stats import summarize
from zombi_jax.stats.gene_content import NAMES as OF_COUNTS
from zombi_jax.stats.gene_order import NAMES as OF_ORDERS

NAN = float("nan")
EDGES = [0.0, 0.5, 1.0, 2.0, 3.0]
TREES = """
    (((A:1,x:0.2):0.5,(B:0.5,C:0.5):1):0.5,(D:1,E:1,F:1):1,(y:1,G:1.5):0.5):0.3;
    ((((E:0,A:0):0.7,C:0.7):0.3,B:1):0.6,D:1.6);
    (A:1,B:1);
    (A:1,x:0.5);
"""
MODEL = dict(duplication=0.3, transfer=0.2, loss=0.5, origination=0.5, initial_families=7, seed=1)


@pytest.fixture(scope="module")
def trees():
    return species.parse_trees(TREES, ragged="extinct")


@pytest.fixture(scope="module")
def ordered(trees):
    moves = dict(inversion=1, translocation=0.5, fission=0.3, fusion=0.3, chromosome_loss=0.1)
    model = MODEL | moves | dict(origination=0.2, initial_families=10, loss=0.15, duplication=0.1)
    return genomes.simulate_genomes_ordered(
        trees, **model, chromosomes=2, topology=["circular", "linear"], inversion_extent=2, replicates=24
    )


def ratio(a, b):
    return a / b if b else NAN


def splits(tree):
    """By pair of tips, their last common ancestor and the time since it split."""
    lines = []
    for name in tree.tip_names:
        lines.append([tree.labels.index(name)])
        while tree.nodes.parent[lines[-1][-1]] >= 0:
            lines[-1].append(tree.nodes.parent[lines[-1][-1]])
    pairs = combinations(range(len(lines)), 2)
    return {(a, b): tree.age - tree.nodes.end[max(set(lines[a]) & set(lines[b]))] for a, b in pairs}


def binned(matrix, tree):
    groups = [[] for _ in EDGES[1:]]
    for (a, b), time in splits(tree).items():
        if not np.isnan(matrix[a][b]):
            groups[sum(time >= edge for edge in EDGES[1:-1])].append(matrix[a][b])
    return [mean(group) if group else NAN for group in groups]


def seen(genome, min_tips=1, max_copies=10**9, founders=False, at_root=False):
    times = splits(genome.tree)
    oldest = [pair for pair, time in times.items() if time == max(times.values())]
    return [
        row
        for row in genome.profiles.tolist()[: MODEL["initial_families"] if founders else None]
        if sum(map(bool, row)) >= min_tips and max(row) <= max_copies
        if not at_root or any(row[a] and row[b] for a, b in oldest)
    ]


def of_counts(rows, n, last=3):
    sizes, holders = [sum(row[tip] for row in rows) for tip in range(n)], [sum(map(bool, x)) for x in rows]
    cells = Counter(min(count, last) for row in rows for count in row)
    return {
        "genome_sizes": sizes,
        "genome_size_mean": mean(sizes) if n else NAN,
        "genome_size_variance": variance(sizes) if n > 1 else NAN,
        "core_genome": holders.count(n) if n else NAN,
        "pan_genome": len(rows),
        "frequency_spectrum": [holders.count(k + 1) for k in range(n)],
        "family_sizes": [ratio(cells[k + 1], n) for k in range(last)],
        "shared_families": [[sum(bool(x[a] and x[b]) for x in rows) for b in range(n)] for a in range(n)],
    }


def adjacencies(genome, markers, signed):
    """For each chromosome with markers, their number and their adjacencies; and each marker's chromosome."""
    lists, home = [], {}
    for number, (genes, ring) in enumerate(genome):
        if kept := [gene for gene in genes if gene[0] in markers]:
            home |= {family: number for family, _ in kept}
            ends = [((f, s * signed), (g, -t * signed)) for (f, s), (g, t) in pairwise(kept + kept[:ring])]
            lists.append((len(kept), [tuple(sorted(pair)) for pair in ends]))
    return lists, home


def of_orders(tips, markers="pair", signed=True):
    singles = [{f for f, n in Counter(f for x, _ in tip for f, _ in x).items() if n == 1} for tip in tips]
    results = {name: np.full((len(tips), len(tips)), NAN) for name in OF_ORDERS}
    for a, b in product(range(len(tips)), repeat=2):
        shared = singles[a] & singles[b] if markers == "pair" else set.intersection(*singles)
        sides = [adjacencies(tips[each], shared, signed) for each in (a, b)]
        sets = [Counter(x for _, each in lists for x in each) for lists, _ in sides]
        breaks = [(x, sides[1 - i][1]) for i in (0, 1) for x in (sets[i] - sets[1 - i]).elements()]
        runs = sum(
            max(size - sum(x in sets[1 - i] for x in each), 1) for i in (0, 1) for size, each in sides[i][0]
        )
        values = (
            ratio(2 * (sets[0] & sets[1]).total(), sets[0].total() + sets[1].total()),
            ratio(2 * len(shared), runs),
            ratio(sum(home[f] != home[g] for ((f, _), (g, _)), home in breaks), len(breaks)),
        )
        for name, value in zip(OF_ORDERS, values, strict=True):
            results[name][a, b] = value
    return results


def tips_of(genome):
    return [
        [
            (x, y.topology == "circular")
            for x, y in zip(genome.gene_order(n), genome.chromosomes(n), strict=True)
        ]
        for n in genome.tree.tip_names
    ]


def assert_row(summary, row, expected):
    """The row has the expected values, and NaN beyond them."""
    for name, values in expected.items():
        padded = np.full(summary[name].shape[1:], NAN)
        if np.size(values):
            padded[tuple(map(slice, np.shape(values)))] = values
        assert summary[name].dtype == np.float64
        assert_allclose(summary[name][row], padded, rtol=1e-12, err_msg=f"{name}, row {row}")


@pytest.fixture(scope="module")
def counted(trees):
    return genomes.simulate_genomes_family(trees, **MODEL, replicates=40, record="counts")


@pytest.mark.parametrize("filters", [{}, dict(min_tips=2), dict(max_copies=2, founders=True)], ids=str)
def test_counts_equal_their_definitions(counted, filters):
    summary = summarize(counted, OF_COUNTS, last_size=3, **filters)
    for row, genome in enumerate(counted):
        assert_row(summary, row, of_counts(seen(genome, **filters), genome.tree.n_extant))


def test_families_at_the_root_and_bins_of_time(counted):
    summary = summarize(counted, ["pan_genome", "shared_families"], at_root=True, time_bins=EDGES)
    for row, genome in enumerate(counted):
        direct = of_counts(seen(genome, at_root=True), genome.tree.n_extant)
        pairs = binned(direct["shared_families"], genome.tree)
        assert_row(summary, row, {"pan_genome": direct["pan_genome"], "shared_families": pairs})


def test_dead_trees_empty_genomes_and_flagged_rows():
    trees = species.simulate_species_tree(1.0, 0.8, total_time=1.0, replicates=60, seed=1)
    model = MODEL | dict(loss=np.tile([0.5, 0.5, 50], 20), max_events=30, on_limit="flag")
    genes = genomes.simulate_genomes_family(trees, **model)
    summary = summarize(genes, OF_COUNTS, last_size=3)
    assert {-1, 0, 1, 2} <= set(genes.n_extant) and 0 in summary["genome_size_mean"]
    for row, genome in enumerate(genes):
        nothing = dict.fromkeys(OF_COUNTS, NAN)
        assert_row(summary, row, nothing if genome.status else of_counts(seen(genome), genome.tree.n_extant))
    assert summarize(genes[:0], "family_sizes")["family_sizes"].shape == (0, 10)


def test_records_batches_and_storage_change_nothing(trees, counted, tmp_path, monkeypatch):
    expected = summarize(counted, OF_COUNTS, last_size=3)
    genomes.simulate_genomes_family(
        trees, **MODEL, replicates=40, out=tmp_path, execution=Execution(chunk_size=7)
    )
    monkeypatch.setattr(genomes_batches, "_PIECE_ENTRIES", 100)
    stored, alone = (summarize(x, OF_COUNTS, last_size=3) for x in (zombi_jax.load(tmp_path), counted[4]))
    for name in OF_COUNTS:
        assert_array_equal(stored[name], expected[name])
        assert_array_equal(alone[name], expected[name][4:5])


def test_fixed_shapes_pass_through_jit_vmap_and_scan(counted):
    genes, options = counted[::4][:6], dict(last_size=3, at_root=True, founders=True, time_bins=EDGES)
    expected, status = summarize(genes, OF_COUNTS, **options), np.array([0, 0, 0, 1, 0, 0])
    counts = np.pad(genes.profiles, ((0, 0), (0, 3), (0, 0)))
    arrays = CountArrays(counts, genes.n_families, np.full(6, 7), genes.n_extant, status)

    def step(carry, batch):
        return carry, jax.vmap(lambda x: summarize(x, OF_COUNTS, **options, tree=genes[0].tree))(batch)

    with jax.enable_x64(True):
        nested = jax.tree.map(lambda x: x.reshape(3, 1, 2, *x.shape[1:]), arrays)
        results = jax.jit(lambda x: jax.lax.scan(step, None, x)[1])(nested)
        one = summarize(jax.tree.map(lambda x: x[0], arrays), "pan_genome")["pan_genome"]
    assert one.shape == () and int(one) == len(seen(genes[0]))
    for name, values in expected.items():
        values[3] = NAN
        assert_allclose(np.asarray(results[name]).reshape(values.shape), values, rtol=1e-12)
    with pytest.raises(ValueError, match="enable_x64"):
        summarize(arrays, "pan_genome")


@pytest.mark.slow
def test_simulated_orders_equal_their_definitions(ordered):
    summary, by_time = (
        summarize(ordered, OF_ORDERS),
        summarize(ordered, OF_ORDERS, time_bins=EDGES, markers="core"),
    )
    assert 0 < np.nanmean(summary["cross_chromosome_breaks"]) < 1
    for row, genome in enumerate(ordered):
        assert_row(summary, row, of_orders(tips_of(genome)))
        core = of_orders(tips_of(genome), "core")
        assert_row(by_time, row, {name: binned(matrix, genome.tree) for name, matrix in core.items()})


@pytest.mark.slow
@pytest.mark.parametrize("signed", [True, False])
def test_random_orders_equal_their_definitions(signed):
    draw = random.Random(1)
    for _ in range(150):
        tips, size, alike = [], draw.randrange(7), draw.random() < 0.4
        for _ in range(draw.randrange(5)):
            families = (
                draw.sample(range(size), size) if alike else draw.choices(range(5), k=draw.randrange(7))
            )
            genes = [(family, draw.choice([1, 1, -1])) for family in families]
            cuts = sorted(draw.choices(range(len(genes) + 1), k=draw.randrange(3)))
            tips.append([(genes[a:b], draw.random() < 0.5) for a, b in pairwise([0, *cuts, len(genes)])])
        data = genomes.from_orders(
            {str(at): [genes for genes, _ in tip] for at, tip in enumerate(tips)},
            topology={str(at): [("linear", "circular")[x] for _, x in tip] for at, tip in enumerate(tips)},
        )
        assert_row(summarize(data, OF_ORDERS, signed=signed), 0, of_orders(tips, signed=signed))


@pytest.mark.slow
def test_a_huge_genome_does_not_pad_the_others(trees):
    copies = np.array([[1, 1], [600, 1], [2, 1]])
    genes = genomes.simulate_genomes_ordered(trees[2:3], root_copies=copies, seed=1)
    batches = genomes_batches.simulated_batches(genes, kin=False, orders=True, pairs=True)
    assert {row: x.orders.gene.shape[1] for x in batches for row in x.rows} == {0: 8, 1: 1024, 2: 8}


@pytest.mark.slow
def test_real_data_line_up_with_simulations(ordered, tmp_path):
    genome, names = ordered[0], ordered[0].tree.tip_names[::-1]
    shapes = {name: [x.topology for x in genome.chromosomes(name)] for name in names}
    real = genomes.from_orders(
        {name: genome.gene_order(name) for name in names}, genome.tree, topology=shapes
    )
    assert_row(summarize(real, OF_ORDERS), 0, of_orders(tips_of(genome)))
    ordered[:1].export(tmp_path)
    for name in "profiles.tsv", "cafe_counts.tsv":
        real = genomes.read_counts(next(tmp_path.rglob(name)), genome.tree)
        assert_row(summarize(real, OF_COUNTS, last_size=3), 0, of_counts(seen(genome), len(names)))


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("pan_genome", dict(min_tips=0), "min_tips"),
        ("pan_genome", dict(founders="no"), "True or False"),
        ("shared_families", dict(time_bins=3), "rising edges"),
        ("shared_families", dict(time_bins=[0, 2, 1]), "rising edges"),
        ("pan_genome", dict(markers="all"), "'pair' or 'core'"),
        ("conserved_adjacencies", {}, "simulate_genomes_ordered"),
    ],
)
def test_bad_options_are_named(counted, name, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        summarize(counted, name, **options)
