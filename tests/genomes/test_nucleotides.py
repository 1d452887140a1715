"""Nucleotide genomes against lists of single bases, and against closed forms."""

from collections import Counter, defaultdict
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from bases import ARCS, changed, events_of, founded
from checks import LEVEL, NEAR, assert_counts, counts_p
from scipy import stats

from zombi_jax import Execution, inference, load, traits, validate
from zombi_jax.errors import LimitError, Status
from zombi_jax.genomes import NucleotideGenomes, from_orders, log
from zombi_jax.genomes import simulate_genomes_nucleotide as simulate
from zombi_jax.genomes.nucleotide import tables
from zombi_jax.genomes.nucleotide.ancestry import blocks_in
from zombi_jax.genomes.nucleotide.result import BlockEvent
from zombi_jax.rates import extents, scope
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.stats import summarize

LINE = parse_trees("a:1;")
FIELDS = "kind", "chromosome", "start", "length", "destination", "position"
MIXED = [(40, "circular"), (31, "linear"), (18, "circular")]


def all_events(trees, rest=1e-300, **keywords):
    """Every event has a rate, however low, so that the tests share one compiled program."""
    rates = dict.fromkeys(log.NAMES.values(), rest)
    laws = {"insertion_extent": {2: 1}, "deletion_extent": {3: 1}, "self_transfer": True, "seed": 1}
    return simulate(trees, **rates | laws | keywords)


def busy(trees, **keywords):
    """Small genomes that have many events of every kind."""
    lengths = {f"{kind}_extent": 9 for kind in (*ARCS, "origination")}
    rates = {
        "deletion": 8,
        "insertion": 5,
        "fission": 2,
        "chromosome_loss": 0.2,
        "inversion_probability": 0.4,
    }
    return all_events(
        trees, 1.5, **{"chromosomes": MIXED, "genes": 3, "gene_length": 6} | lengths | rates | keywords
    )


def assert_same(first, second):
    ours, theirs = first.joined(), second.joined()
    assert ours.tables.keys() == theirs.tables.keys()
    for name, table in ours.tables.items():
        np.testing.assert_array_equal(table.offsets, theirs.tables[name].offsets)
        for column, values in table.columns.items():
            np.testing.assert_allclose(values, theirs.tables[name][column], rtol=1e-12)


def replayed(one, genome):
    """The genome at the end of every branch, by label, from the events and the genome at time 0."""
    tree, sources, families = (
        one.tree,
        len(genome),
        1 + max(x.family for y in genome.values() for x in y.bases),
    )
    parents = dict(zip(tree.labels, [[*tree.labels, None][x] for x in tree.nodes.parent], strict=True))
    genomes = {None: genome}

    def of(label):
        return genomes[label] if label in genomes else of(parents[label])

    for event in one.block_events:
        donor, into = of(event.lineage), of(event.target)
        if event.kind in (*ARCS, "fission"):
            own = donor[event.chromosome]
            end = event.start + event.length
            assert {event.start, end % len(own.bases) if own.is_ring else end} <= set(own.cuts())
            if event.lineage != event.target and end > len(own.bases):
                genomes[event.lineage] = donor | {
                    event.chromosome: own._replace(bases=own.turned(event.start))
                }
        genomes[event.target] = changed(into, donor, event, sources, families)
        sources += event.kind.endswith(("origination", "insertion"))
        families += event.kind.endswith("origination")
    assert families == one.n_families
    return {label: of(label) for label in tree.labels}


def letters(source, start, end, strand, family):
    return [(source, x, strand, family) for x in range(start, end)[::strand]]


def assert_replays(one, founder):
    genomes, roots, copies = replayed(one, founder), one.root_blocks, defaultdict(dict)
    for label, genome in genomes.items():
        every = one.chromosomes(label), one.blocks(label), one.assembly(label)
        assert {x.id for x in every[0]} == genome.keys()
        for chromosome, blocks, pieces in zip(*every, strict=True):
            is_ring, bases = genome[chromosome.id]
            assert chromosome[1:] == ("circular" if is_ring else "linear", len(bases))
            expected = [x[:4] for x in bases]
            assert [y for x in blocks for y in letters(*x[:4], x.family)] == expected
            cut = [(roots[x.block], x) for x in pieces]
            places = [(a.source, a.start + x.lo, a.start + x.hi, x.strand, a.family) for a, x in cut]
            assert [y for x in places for y in letters(*x)] == expected
            for piece, base in zip((x for x in pieces for _ in range(x.lo, x.hi)), bases, strict=True):
                assert copies[piece.block].setdefault(piece.copy, base.made_by) == base.made_by
        genes = {(x.family, x.made_by) for own in genome.values() for x in own.bases if x.family >= 0}
        counts = Counter(family for family, _ in genes)
        assert Counter(one.genes(label).values()) == counts
        in_order = ([x for x in genome[own.id].bases if x.family >= 0] for own in every[0])
        assert one.gene_order(label) == [
            [key[:2] for key, _ in groupby(own, attrgetter("family", "strand", "made_by"))]
            for own in in_order
        ]
        if label in one.tree.tip_names:
            tip = one.tree.tip_names.index(label)
            assert one.profiles[:, tip].tolist() == [counts[x] for x in range(one.n_families)]
            assert one.genome_lengths[tip] == sum(len(own.bases) for own in genome.values())
    assert sorted(x.family for x in roots if x.family >= 0) == list(range(one.n_families))

    # A block's tree has exactly the copies that hold some base, each below the events that copied its bases.
    for block in range(len(roots)):
        nodes = one.block_tree(block).nodes
        made_by = []
        for entry, parent in enumerate(nodes.parent):
            made_by.append(
                () if parent < 0 else made_by[parent] + (nodes.start[entry],) * int(nodes.is_new[entry])
            )
        finals = np.flatnonzero(nodes.is_final)
        held = {f"{one.tree.labels[nodes.lineage[x]]}_g{nodes.copy[x]}": made_by[x] for x in finals}
        assert held == copies[block]


@pytest.mark.slow
@pytest.mark.parametrize("genes", [0, 3])
def test_blocks_and_their_trees_are_those_of_a_replay_on_single_bases(genes):
    trees = simulate_species_tree(1.0, 0.4, n_extant=4, seed=2, replicates=5)
    result = busy(trees, genes=genes, replicates=20)
    assert all(counts.sum() > 5 for counts in result.event_counts.values())
    for one in result:
        assert_replays(one, founded(MIXED, genes, 6))
        assert Counter(x.kind for x in one.block_events) == +Counter(one.event_counts)
    np.testing.assert_array_equal(result.genome_lengths, [one.genome_lengths for one in result])


@pytest.mark.slow
def test_statistics_of_gene_order_are_those_of_the_genes_alone():
    tree = simulate_species_tree(1.0, n_extant=3, seed=2)
    result = all_events(tree, genes=8, inversion=3, inversion_extent=200, insertion=9, replicates=4)
    found = summarize(result, "conserved_adjacencies")["conserved_adjacencies"]
    for one, ours in zip(result, found, strict=True):
        real = from_orders({tip: one.gene_order(tip) for tip in tree[0].tip_names}, topology="circular")
        np.testing.assert_allclose(ours, summarize(real, "conserved_adjacencies")["conserved_adjacencies"][0])
    assert found.min() < 1


def nth_events(result, rank):
    """Each replicate's event of this rank, or None, as `events_of` gives them."""
    events, found = result.joined().tables[tables.EVENTS], [None] * len(result)
    rows = np.flatnonzero(events.counts > rank)
    columns = (events[name][events.offsets[rows] + rank].tolist() for name in FIELDS)
    for row, kind, *rest in zip(rows.tolist(), *columns, strict=True):
        found[row] = log.NAMES[kind], *rest
    return found


def p_of(sample, law):
    """The p-value of outcomes, of which None has the chance that `law` leaves over."""
    index = {key: place for place, key in enumerate(law)} | {None: len(law)}
    return counts_p(np.array([index[x] for x in sample]), np.array(list(law.values())))


def assert_events(sample, law_at):
    """The events follow a law in all their details, and their kinds reject rates that are 5% higher."""

    def of_kinds(law):
        return {kind: sum(x for key, x in law.items() if key[0] == kind) for kind in {key[0] for key in law}}

    law, kinds = law_at(1), [event and event[0] for event in sample]
    assert p_of(sample, law) > LEVEL
    assert p_of(kinds, of_kinds(law)) > LEVEL > p_of(kinds, of_kinds(law_at(NEAR)))


def rates_in(genome, rates):
    found = Counter()
    for rate, event in events_of(genome, 4, 2, 3):
        found[event] += rate * rates[event[0]]
    return found


def tiny(chromosomes, genes, rates):
    lengths = {f"{kind}_extent": 4 for kind in ARCS} | {"origination_extent": 1}
    return all_events(
        LINE, chromosomes=chromosomes, genes=genes, gene_length=3, replicates=200_000, **lengths | rates
    )


@pytest.mark.slow
@pytest.mark.parametrize("genes", [0, 2])
def test_the_first_event_has_the_law_of_the_model(genes):
    chromosomes = [(9, "circular"), (6, "circular"), (7, "linear"), (6, "linear")]
    rates = dict.fromkeys(log.NAMES.values(), 0.02) | dict.fromkeys(ARCS, 0.1)
    each = rates_in(founded(chromosomes, genes, 3), rates)
    total = sum(each.values())
    sample = nth_events(tiny(chromosomes, genes, rates), 0)
    assert_events(
        sample, lambda scale: {key: x / total * -np.expm1(-scale * total) for key, x in each.items()}
    )


@pytest.mark.slow
def test_the_event_after_an_indel_has_the_law_of_the_model():
    chromosomes = [(10, "circular"), (7, "linear")]
    rates = dict.fromkeys(log.NAMES.values(), 0.1) | {"insertion": 0.6, "deletion": 0.6}
    founder, result = founded(chromosomes, 2, 3), tiny(chromosomes, 2, rates)
    firsts = rates_in(founder, rates)
    indels = {key: x for key, x in firsts.items() if key[0] in ("insertion", "deletion")}
    seconds = {
        key: rates_in(changed(founder, founder, BlockEvent(0, key[0], "a", "a", *key[1:], False, -1)), rates)
        for key in indels
    }

    def law_at(scale):
        law, a = Counter(), scale * sum(firsts.values())
        for first, each in seconds.items():
            b = scale * sum(each.values())
            both = (
                stats.gamma.cdf(1, 2, scale=1 / a)
                if np.isclose(a, b)
                else 1 - (b * np.exp(-a) - a * np.exp(-b)) / (b - a)
            )
            for key, rate in each.items():
                law[key] += scale * indels[first] / a * scale * rate / b * both
        return law

    pairs = zip(nth_events(result, 0), nth_events(result, 1), strict=True)
    assert_events([second if first in indels else None for first, second in pairs], law_at)


def lengths_of(result, kind):
    events = result.joined().tables[tables.EVENTS]
    return events["length"][events["kind"] == kind]


@pytest.mark.slow
@pytest.mark.parametrize("mean", [5, 700])
def test_an_arc_in_spacer_is_geometric(mean):
    result = all_events(LINE, inversion=4, inversion_extent=mean, root_length=100_000, replicates=25_000)
    law, near = (stats.geom.pmf(np.arange(20 * mean), 1 / x) for x in (mean, mean * NEAR))
    cells = np.arange(0, 20 * mean, max(1, mean // 10))
    sample = np.searchsorted(cells, lengths_of(result, log.INVERSION), side="right") - 1
    assert_counts(sample, np.add.reduceat(law, cells), np.add.reduceat(near, cells))


@pytest.mark.slow
@pytest.mark.parametrize(("mean", "genes"), [(1, 1), (1e12, 9)])
def test_an_arc_ends_at_a_legal_cut_however_unlikely_that_is(mean, genes):
    result = all_events(LINE, inversion=5, inversion_extent=mean, genes=10, replicates=200)
    assert set(lengths_of(result, log.INVERSION)) == set(range(100, 100 * genes + 1, 100))


@pytest.mark.slow
def test_a_gene_is_reversed_as_often_as_the_closed_form_says():
    result = all_events(LINE, inversion=1.5, inversion_extent=200, genes=10, replicates=100_000)
    part = result.joined()
    blocks = blocks_in(part, np.arange(len(part)))
    strands = blocks["strand"][part.tables[tables.BLOCKS]["family"][blocks["entry"]] == 3]
    weights = (1 - 1 / 200) ** (100 * np.arange(1, 10))
    chances = [
        (1 - np.exp(-2 * x * np.average(np.arange(1, 10), weights=weights) / 10)) / 2
        for x in (1.5, 1.5 * NEAR)
    ]
    assert chances[0] == pytest.approx(0.2596, abs=5e-4)
    assert_counts((strands < 0).astype(int), *([1 - x, x] for x in chances))


@pytest.mark.slow
def test_new_dna_adds_a_compound_poisson_number_of_bases():
    rates = {"insertion": 3, "origination": 1, "origination_extent": 12}
    result = simulate(LINE, **rates, scores=True, seed=1, replicates=300_000)

    def law(scale):
        z = np.exp(-2j * np.pi * np.arange(1024) / 1024)
        terms = (rate * (z / (mean - (mean - 1) * z) - 1) for rate, mean in [(3, 5 * scale), (1, 12 * scale)])
        return np.fft.ifft(np.exp(sum(terms))).real[:300]

    assert_counts(result.genome_lengths[:, 0] - 1000, law(1), law(NEAR))
    slopes = inference.gradient(result, result.genome_lengths[:, 0])
    for name, exact in ("insertion", 3 * 5), ("origination", 12):
        value, error = slopes[name]
        assert abs(value - exact) < 4.9 * error < abs(value - NEAR * exact)


@pytest.mark.slow
def test_indels_take_other_laws_which_may_differ_by_replicate():
    exponents = np.resize([1.2, 3.0], 40_000)
    result = all_events(LINE, insertion=8, insertion_extent=extents.Zipf(exponents, 11))
    for rows, exponent in (slice(0, None, 2), 1.2), (slice(1, None, 2), 3.0):
        laws = (stats.zipfian.pmf(np.arange(12), x, 11) for x in (exponent, exponent * NEAR))
        assert_counts(lengths_of(result[rows], log.INSERTION), *laws)


@pytest.mark.slow
def test_rearrangements_keep_every_base():
    moves = dict.fromkeys([*ARCS[3:], "fission", "fusion"], 3)
    tree = simulate_species_tree(1.0, n_extant=5, seed=1)
    for one in all_events(tree, chromosomes=MIXED, genes=3, gene_length=4, replicates=10, **moves):
        for label in tree[0].labels:
            bases = sorted(
                (x.source, at) for own in one.blocks(label) for x in own for at in range(x.start, x.end)
            )
            assert bases == [(source, at) for source, (length, _) in enumerate(MIXED) for at in range(length)]
        assert len(one.rearrangements) == sum(one.event_counts[name] for name in ARCS[3:])
        assert [x.kind for x in one.chromosome_events].count("initial") == 3


@pytest.mark.slow
def test_modifiers_and_drivers_give_the_expected_events():
    count = 100_000
    value = traits.simulate_continuous(LINE, seed=2, replicates=count)
    habitat = traits.simulate_discrete(LINE, states=2, switch={"0->1": 1}, start=0, seed=3, replicates=count)
    rates = {
        "inversion": 2 * mod.OnTime({0: 1, 0.5: 3}),
        "insertion": 2 * mod.Exponential(-1.5),
        "origination": 3 * mod.OnTotalDiversity(4),
        "duplication": mod.OnTime(mod.Curve("6 * t^2", 6)),
        "transposition": mod.DrivenBy(value, mod.Curve("min(2 * x^2, 40)", 40)),
        "transfer": mod.DrivenBy(habitat, {0: 2, 1: 0}),
        "loss": 2 * mod.ByLineage(0.5, dist="gamma"),
    }
    # The tables of small chunks all have one length, so they share a compiled program.
    keywords = {"root_length": 10**6, "self_transfer": True, "record": "counts"}
    keywords["execution"] = Execution(chunk_size=2000)
    counts, k = simulate(LINE, seed=1, replicates=count, **rates, **keywords).event_counts, np.arange(30)
    laws = {
        "inversion": lambda x: stats.poisson.pmf(k, 4 * x),
        "insertion": lambda x: stats.poisson.pmf(k, 2 * x * -np.expm1(-1.5) / 1.5),
        "origination": lambda x: stats.poisson.pmf(k, 3 * x * 3 / 4),
        "duplication": lambda x: stats.poisson.pmf(k, 2 * x),
        "transposition": lambda x: [np.cosh(2 * x**0.5) ** -0.5],  # that of none, by Cameron and Martin
        "transfer": lambda x: [(1 + 2 * x * np.exp(-1 - 2 * x)) / (1 + 2 * x)],
        "loss": lambda x: stats.nbinom.pmf(k, 4, 4 / (4 + 2 * x)),
    }
    for name, law in laws.items():
        assert_counts(counts[name], law(1), law(NEAR if len(law(1)) > 1 else NEAR**2))


@pytest.mark.slow
def test_an_arc_has_the_factor_of_its_first_gene_even_after_indels_cut_that():
    rate = 2 * mod.ByFamily(0.8, dist="gamma")
    keywords = {"inversion": rate, "inversion_extent": 1, "seed": 1, "replicates": 100_000}
    line = simulate(
        LINE, insertion=3, topology="linear", genes=1, gene_length=10**8, root_length=10**8, **keywords
    )
    # Only one of the line's two ends starts an arc, so a gamma mixture of Poisson counts has the mean 1.
    shape = 1 / 0.8**2
    laws = (stats.nbinom.pmf(np.arange(30), shape, shape / (shape + x)) for x in (1, NEAR))
    assert_counts(line.event_counts["inversion"], *laws)
    spacer = simulate(LINE, insertion=3, **keywords).event_counts["inversion"]
    assert_counts(spacer, *(stats.poisson.pmf(np.arange(30), x) for x in (2, 2 * NEAR)))


@pytest.mark.slow
def test_a_replicate_is_the_same_however_it_is_run(tmp_path):
    trees = simulate_species_tree(1.0, 0.4, n_extant=4, seed=2, replicates=3)
    numbers = {
        "chromosomes": np.resize([1, 3], 12),
        "root_length": 40 + np.arange(12),
        "genes": np.arange(12) % 5,
    }
    result = busy(trees, replicates=12, **numbers)
    # Two workers would compile two programs, and each takes long.
    assert_same(result, busy(trees, replicates=12, **numbers, execution=Execution("lockstep", workers=1)))
    assert_same(result, busy(trees, replicates=12, **numbers, execution=Execution(chunk_size=5)))
    assert_same(result[7:8], busy(trees, **{name: x[7] for name, x in numbers.items()}, replicates=[7]))
    assert_replays(result[7], founded([(47, "circular")] * 3, 2, 6))

    for shard in 1, 0:
        busy(trees, replicates=12, **numbers, out=tmp_path, execution=Execution(shard=(shard, 2)))
    stored = load(tmp_path)
    assert isinstance(stored, NucleotideGenomes)
    assert_same(result, stored)
    assert stored[3].blocks("n0") == result[3].blocks("n0")
    events = stored.to_pandas("block_events")
    assert [tuple(x) for x in events[events.replicate == 4][list(BlockEvent._fields)].values] == result[
        4
    ].block_events
    assert stored.to_pandas("genome_lengths").length.tolist() == result.genome_lengths.ravel().tolist()


@pytest.mark.slow
def test_counts_and_traces_are_of_the_same_replicates():
    tree = simulate_species_tree(1.0, 0.4, n_extant=4, seed=2)
    keywords = {"genes": 5, "loss": 1, "duplication": 1, "transfer": 1, "replicates": 300, "seed": 3}
    full, counts = simulate(tree, **keywords), simulate(tree, record="counts", trace=True, **keywords)
    np.testing.assert_array_equal(full.genome_lengths, counts.genome_lengths)
    np.testing.assert_array_equal(full.profiles, counts.profiles)
    assert (counts.trace.channel >= 0).sum() >= sum(x.sum() for x in counts.event_counts.values()) > 1000
    assert validate.check_trace(counts).passed
    with pytest.raises(ValueError, match="record='counts'"):
        counts[0].blocks("n0")


GFF = """\
##gff-version 3
##sequence-region ring 1 60
ring|.|region|1|60|.|+|.|ID=ring;Is_circular=true
ring|.|gene|11|20|.|+|.|ID=a
ring|.|gene|31|45|.|-|.|ID=b
""".replace("|", "\t")
STUDY = """
seed = 1
replicates = 4
parameters = { flips = "uniform(1, 3)" }
grid = { size = [20, 40] }
species = { tree = "tree.nwk" }
[genomes]
inversion = "flips"
inversion_extent = "size"
keep = ["history", "event_counts", "conserved_adjacencies"]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "flag", "entry"),
    [
        ({"gff": "model/a.gff"}, "--gff model/a.gff", 'gff = "a.gff"'),
        (
            {"chromosomes": [(900, "circular")], "genes": 3},
            "--chromosomes [(900,'circular')] --genes 3",
            'chromosomes = [[900, "circular"]]\ngenes = 3',
        ),
    ],
)
def test_the_command_and_a_model_file_give_the_genomes_of_python(run, start, flag, entry):
    folder = Path("model")
    folder.mkdir()
    for name, text in {"a.gff": GFF, "tree.nwk": "(a:1,b:1):1;", "study.toml": STUDY + entry}.items():
        (folder / name).write_text(text)
    assert run("run model/study.toml --out study")[0]
    drawn, stored = load("study").parameters, load("study/genomes")
    numbers = {"inversion": drawn["flips"], "inversion_extent": drawn["size"]}
    wanted = simulate(parse_trees("(a:1,b:1):1;"), **start, **numbers, seed=1)
    assert sorted(set(drawn["size"])) == [20, 40] and wanted.event_counts["inversion"].sum() > 10
    assert_same(wanted, stored)
    for count in 3, len(wanted):
        words = [f"--{name.replace('_', '-')}={x[:count].tolist()}" for name, x in numbers.items()]
        done, said = run(f"genomes run --tree model/tree.nwk --seed 1 {flag}", *words)
        assert done, said
    assert_same(wanted, load("run/genomes"))


def test_the_command_refuses_overlaps_if_it_is_told_to(run):
    Path("a.gff").write_text(GFF.replace("31", "20"))
    Path("tree.nwk").write_text("(a:1,b:1);")
    done, said = run("genomes out --tree tree.nwk --gff a.gff --trim-overlaps false")
    assert not done and "overlap" in said and "lines 4 and 5" in said


@pytest.mark.parametrize("flag", ["--gene-length 300", "--insertion 1", "--deletion 1"])
def test_a_flag_that_only_base_pairs_have_chooses_them(run, flag):
    Path("tree.nwk").write_text("(a:1,b:1);")
    done, said = run(f"genomes out --tree tree.nwk --inversion 1 {flag} --wgd 1")
    assert not done and "nucleotide genomes cannot use --wgd" in said


@pytest.mark.slow
def test_the_genes_of_a_file_keep_their_names_and_strands(tmp_path):
    (tmp_path / "a.gff").write_text(GFF)
    for one in simulate(LINE, gff=tmp_path / "a.gff", inversion=2, seed=1, replicates=20):
        genes = [x for x in one.blocks("a")[0] if x.family >= 0]
        assert sorted((x.start, x.end) for x in genes) == [(10, 20), (30, 45)]
        assert one.gene_order("a") == [[(x.family, x.strand * [1, -1][x.family]) for x in genes]]
        assert one.gene_tree("b").family == 1


@pytest.mark.slow
def test_a_limit_is_an_error_or_a_flag():
    growth = {"duplication": [1e-300, 200], "duplication_extent": 1e9, "root_length": 4 * 10**8}
    with pytest.raises(LimitError, match=r"1,000,000,000 bases.*Lower duplication"):
        all_events(LINE, **growth)
    flagged = all_events(LINE, **growth, on_limit="flag")
    assert flagged.status.tolist() == [0, Status.SIZE_LIMIT]
    assert flagged.genome_lengths.tolist() == [[4 * 10**8], [0]]
    with pytest.raises(LimitError, match=r"max_events.*Lower insertion"):
        all_events(LINE, insertion=300, max_events=200)
    flagged = all_events(LINE, insertion=[1e9, 1], on_limit="flag")
    assert flagged.status.tolist() == [Status.EVENT_LIMIT, 0]
    for rows in slice(0, 1), slice(0, 2):
        events = flagged[rows].to_arrow("block_events")
        assert str(events.schema.field("kind").type).endswith("string")
    assert_replays(flagged[1], founded([(1000, "circular")], 0, 0))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"genes": 11}, "genes times gene_length must be at most root_length"),
        ({"genes": [1, 11]}, "in replicate 1 of the array; 11 genes of 100 bases do not fit in 1,000"),
        ({"genes": 1, "chromosomes": [(99, "linear")]}, "the shortest of the chromosomes"),
        ({"chromosomes": [(99, "round")]}, "pairs such as"),
        ({"chromosomes": [(0, "linear")]}, "a length in chromosomes"),
        ({"chromosomes": [(99, "linear")], "root_length": 5}, "root_length cannot be given with a list"),
        ({"gff": "a.gff", "genes": 5}, "genes cannot be given with gff"),
        ({"gff": 3}, "name of a file"),
        ({"topology": ["linear", "linear"]}, "topology has 2 entries"),
        ({"root_length": 10**9}, "500,000,000"),
        ({"loss_extent": 0.5}, "loss_extent"),
        ({"loss": scope.PerCopy(1.0)}, "PerCopy"),
        ({"burn_in": 1.0}, "burn_in"),
    ],
)
def test_a_bad_model_is_refused(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate(LINE, **keywords)
