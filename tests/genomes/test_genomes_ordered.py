"""Gene orders against a generator that is built by enumeration, and against a replay of their log."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from along import ODD, SMALL, generator_of
from checks import LEVEL, NEAR, assert_counts, two_sample_p
from replay import assert_profiles, replay_contents, replay_orders, stored_orders
from scipy import linalg

from zombi_jax import Execution
from zombi_jax.genomes import log, simulate_genomes_family, simulate_genomes_ordered
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import parse_trees, simulate_species_tree

LINE, COUNT = parse_trees("a:1;"), 60_000


def canonical(genome, is_ring):
    """A genome without the order of its chromosomes, or the first gene of its rings."""
    turns = (lambda x: min((x[i:] + x[:i] for i in range(len(x))), default=())) if is_ring else tuple
    return tuple(sorted(turns(tuple(genes)) for genes in genome))


def segments(genes, is_ring, mean):
    """The chance of each segment, with the genes before and after it."""
    for start in range(len(genes)):
        before, ahead = ((), genes[start:] + genes[:start]) if is_ring else (genes[:start], genes[start:])
        for length in range(1, len(ahead) + 1):
            chance = (1 - 1 / mean) ** (length - 1) / (1 if length == len(ahead) else mean)
            yield chance / len(genes), before, ahead[:length], ahead[length:]


def moves(genome, is_ring, rates):
    """The rate of each genome that one event can make."""

    def inverted(segment):
        return tuple(gene ^ 1 for gene in reversed(segment))

    def insertions(segment, genes):
        gaps = range(max(len(genes), 1) if is_ring else len(genes) + 1)
        return [
            (x / len(gaps), genes[:gap] + s + genes[gap:])
            for gap in gaps
            for x, s in ((0.7, segment), (0.3, inverted(segment)))
        ]

    def openings(genes):
        return [genes[i:] + genes[:i] for i in range(len(genes))] if is_ring and genes else [genes]

    for index, genes in enumerate(genome):
        others = [*genome[:index], *genome[index + 1 :]]
        partners = [(partner, [*others[:i], *others[i + 1 :]]) for i, partner in enumerate(others)]
        for chance, before, segment, after in segments(genes, is_ring, 2.0):
            yield rates.get("inversion", 0) * chance, [*others, before + inverted(segment) + after]
            yield rates.get("loss", 0) * len(genes) * chance, [*others, before + after]
            for share, result in insertions(segment, before + after):
                yield rates.get("transposition", 0) * chance * share, [*others, result]
            for partner, rest in partners:
                for share, result in insertions(segment, partner):
                    yield (
                        rates.get("translocation", 0) * chance * share / len(others),
                        [*rest, before + after, result],
                    )
        for opened in openings(genes):
            for cut in range(1, len(genes)):
                yield (
                    rates.get("fission", 0) / len(openings(genes)) / (len(genes) - 1),
                    [*others, opened[:cut], opened[cut:]],
                )
            for partner, rest in partners:
                for tail in openings(partner):
                    yield (
                        rates.get("fusion", 0) / len(openings(genes)) / len(openings(partner)) / len(others),
                        [*rest, opened + tail],
                    )
        yield rates.get("chromosome_loss", 0) * bool(others), others


CASES = {
    "one chromosome": (4, 1, dict(inversion=0.8, transposition=0.6)),
    "translocation and loss": (3, 2, dict(translocation=0.7, loss=0.2, inversion=0.3, chromosome_loss=0.3)),
    "fission and fusion": (4, 1, dict(fission=1.2, fusion=0.9)),
}


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["circular", "linear"])
@pytest.mark.parametrize("name", CASES)
def test_gene_orders_follow_the_enumerated_generator(name, topology):
    (genes, chromosomes, rates), is_ring = CASES[name], topology == "circular"
    states = [canonical([range(2 * k, 2 * genes, 2 * chromosomes) for k in range(chromosomes)], is_ring)]
    jumps = Counter()
    for source, genome in enumerate(states):
        for rate, result in moves(genome, is_ring, rates):
            if rate and (result := canonical(result, is_ring)) not in states:
                states.append(result)
            if rate:
                jumps[source, states.index(result)] += rate
    matrix = np.zeros((len(states), len(states)))
    matrix[tuple(zip(*jumps, strict=True))] = list(jumps.values())

    extents = {f"{kind}_extent": 2.0 for kind in ("inversion", "transposition", "translocation", "loss")}
    model = dict(
        initial_families=genes, chromosomes=chromosomes, topology=topology, inversion_probability=0.3
    )
    tables = (
        simulate_genomes_ordered(LINE, **rates, **extents, **model, replicates=COUNT, seed=41)
        .take(np.arange(COUNT))
        .tables
    )
    families, order = tables[log.GENES]["family"][:genes], tables[log.ORDERS]["gene"]
    strings = np.split(
        2 * families[order >> 1] + (order & 1), np.cumsum(tables[log.KARYOTYPES]["length"])[:-1]
    )
    numbers, offsets = {state: index for index, state in enumerate(states)}, tables[log.KARYOTYPES].offsets
    sample = np.array(
        [numbers[canonical([x.tolist() for x in strings[a:b]], is_ring)] for a, b in pairwise(offsets)]
    )
    assert_counts(sample, *(linalg.expm(x * generator_of(matrix))[0].clip(0) for x in (1, NEAR**2)))


@pytest.mark.slow
def test_single_genes_have_the_law_of_the_family_resolution():
    model = dict(
        duplication=0.4,
        transfer=0.5,
        loss=0.5,
        origination=1.0,
        replacement=0.5,
        initial_families=3,
        replicates=40_000,
        record="counts",
    )
    ordered = simulate_genomes_ordered(
        SMALL, **model, chromosomes=2, translocation=1.0, seed=42
    ).profiles.sum(axis=(1, 2))
    same, near = (
        simulate_genomes_family(SMALL, **model | {"loss": x}, seed=43).profiles.sum(axis=(1, 2))
        for x in (0.5, 0.5 * NEAR)
    )
    assert two_sample_p(ordered, same) > LEVEL > two_sample_p(ordered, near)


RINGS = [True, False, True]
EVERYTHING = dict(
    duplication=0.15 * mod.ByFamily(0.3),
    transfer=0.2,
    loss=0.1 * mod.OnTime({0: 1, 1: 2}),
    origination=scope.PerChromosome(0.3),
    inversion=scope.PerCopy(0.1),
    transposition=0.5 * mod.FromParent(0.3),
    translocation=scope.PerLineage(1.0),
    fission=0.3,
    fusion=scope.Global(1.5),
    chromosome_loss=0.05,
    chromosome_origination=0.2,
    inversion_probability=0.5,
    chromosomes=3,
    topology=["circular", "linear", "circular"],
    root_copies=[1, 2, 0, 1, 1, 3, 1, 1, 1, 1, 1, 1, 1],
    replacement=0.6,
    self_transfer=True,
    max_family_size=5,
    replicates=60,
    seed=44,
) | {
    f"{kind}_extent": 2.5
    for kind in ("duplication", "transfer", "loss", "inversion", "transposition", "translocation")
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "trees",
    [ODD, simulate_species_tree(1.0, 0.5, total_time=3, replicates=60, seed=44)],
    ids=["odd", "simulated"],
)
def test_replaying_the_log_gives_the_stored_genomes(trees):
    result = simulate_genomes_ordered(trees, **EVERYTHING)
    assert all(counts.sum() > 10 for counts in result.event_counts.values()) and result.profiles.max() == 5
    for row, genome in enumerate(result):
        part, nodes = result.take(np.array([row])), genome.tree.nodes
        contents, orders = replay_contents(part, nodes), stored_orders(part)
        assert orders == replay_orders(part, nodes, RINGS)
        for node, chromosomes in orders.items():
            assert sorted(gene >> 1 for _, genes in chromosomes.values() for gene in genes) == sorted(
                contents[node]
            )
        assert_profiles(genome, contents)
    only = simulate_genomes_ordered(
        trees, **EVERYTHING, record="counts", execution=Execution(chunk_size=7, capacity=64)
    )
    np.testing.assert_array_equal(only.profiles, result.profiles)
    np.testing.assert_equal(only.event_counts, result.event_counts)


@pytest.mark.slow
def test_long_genomes_shift_in_long_blocks():
    model = EVERYTHING | {"root_copies": [50] * 13, "max_family_size": 100, "replicates": 2}
    result = simulate_genomes_ordered(ODD, **model)
    for row, genome in enumerate(result):
        part = result.take(np.array([row]))
        assert stored_orders(part) == replay_orders(part, genome.tree.nodes, RINGS)
        counts = np.bincount(part.tables[log.MOVES]["kind"], minlength=len(log.EVENTS))
        assert list(genome.event_counts.values()) == counts.tolist() and counts.sum() > 200


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (dict(chromosomes=0), "chromosomes must be a whole number from 1"),
        (dict(topology="round"), "'circular' or 'linear'"),
        (dict(topology=["linear"], chromosomes=2), "topology has 1 entries"),
        (dict(loss_extent=0.5), "a mean of at least 1"),
        (dict(fission=mod.ByFamily(1)), "cannot use the modifier ByFamily"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate_genomes_ordered(LINE, **keywords)
