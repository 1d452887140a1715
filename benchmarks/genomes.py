"""Genomes beside ZOMBI2, on the complete tree of its 100-tip run with seed 1, and a check that both agree."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import zombi2.genomes
import zombi2.joint
import zombi2.params
import zombi2.species
import zombi2.traits
from scipy import stats

from benchmarks.measure import (
    FEATURE,
    SIZE,
    Row,
    at_least,
    at_most,
    on_cores,
    one_by_one,
    per_second,
)
from benchmarks.pure import gene_drives_tree, genes_with_trait
from zombi_jax.genomes import Family, simulate_genomes_family, simulate_genomes_ordered
from zombi_jax.joint import simulate_joint
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_continuous

DTL = {"duplication": 0.2, "transfer": 0.1, "loss": 0.25}
FAMILIES = DTL | {"origination": 0.5}
KARYOTYPE = {"initial_families": 2000, "chromosomes": 8, "topology": "linear", "inversion_extent": 10}
LEVEL = 1e-6
their_family = partial(zombi2.genomes.simulate_genomes_family, max_family_size=None)
their_ordered = partial(zombi2.genomes.simulate_genomes_ordered, max_family_size=None)


def both_trees(tips: int) -> tuple[Any, Any]:
    """One tree, for each side."""
    theirs = zombi2.species.simulate_species_tree(1.0, 0.3, n_extant=tips, seed=1)
    return parse_trees(theirs.complete_tree.to_newick()), theirs


def _per_copy(**rates: float) -> dict[str, Any]:
    return {name: scope.PerCopy(rate) for name, rate in rates.items()}


def _with_gene_trees(result: Any) -> Any:
    for part in result.pieces(2**15):
        result.forest_of(part)
    return result


def _driven_loss(tree: Any, **run: Any) -> Any:
    loss = 0.25 * mod.DrivenBy(simulate_continuous(tree, **run), mod.Curve("0.5 + sigmoid(x)", 1.5))
    return simulate_genomes_family(tree, **FAMILIES | {"loss": loss}, **run)


def _their_driven_loss(tree: Any, seed: int) -> Any:
    trait = zombi2.traits.simulate_continuous(tree, rate=1.0, seed=seed)
    curve = zombi2.params.Curve(lambda x: 0.5 + 1 / (1 + math.exp(-x)))
    loss = zombi2.params.PerCopy(0.25).scaled_by(trait, curve, step=0.05)
    return their_family(tree, **FAMILIES | {"loss": loss}, seed=seed)


def _their_genome(**rates: Any) -> Any:
    return zombi2.genomes.genome(
        **FAMILIES | rates, families=[zombi2.genomes.family("a")], max_family_size=None
    )


def _their_gene_drives_tree(seed: int) -> Any:
    birth = zombi2.params.PerLineage(1.0).scaled_by("genomes:a", {"present": 2.0})
    tree = zombi2.species.birth_death(birth, 0.3, n_extant=100)
    return zombi2.joint.simulate(tree, _their_genome(transfer=0.0), seed=seed)


def _their_genes_with_trait(tree: Any, seed: int) -> Any:
    switch = zombi2.params.PerLineage(0.5).scaled_by("genomes:a", {"present": 2.0})
    genome = _their_genome(loss=zombi2.params.PerCopy(0.25).scaled_by("trait", {"y": 2.0}))
    trait = zombi2.traits.discrete(states=["x", "y"], switch=switch)
    return zombi2.joint.simulate(genome, trait, tree=tree, seed=seed)


def _beside_zombi2() -> list[Row]:
    (tree, theirs), (small, their_small), moves = (
        both_trees(100),
        both_trees(40),
        {"inversion": 0.008, "translocation": 0.002},
    )
    jobs: dict[str, tuple[Callable[..., Any], Callable[..., Any], int | None]] = {
        "Gene counts": (
            lambda **run: simulate_genomes_family(tree, **FAMILIES, record="counts", **run).profiles,
            lambda seed: their_family(theirs, **FAMILIES, seed=seed).profiles,
            242,
        ),
        "Gene history": (
            partial(simulate_genomes_family, tree, **FAMILIES),
            partial(their_family, theirs, **FAMILIES),
            189,
        ),
        "The same with all gene trees built": (
            lambda **run: _with_gene_trees(simulate_genomes_family(tree, **FAMILIES, **run)),
            lambda seed: their_family(theirs, **FAMILIES, seed=seed).gene_trees,
            None,
        ),
        "A continuous trait drives loss": (
            partial(_driven_loss, tree),
            partial(_their_driven_loss, theirs),
            500,
        ),
        "A gene drives the tree": (
            partial(simulate_joint, **gene_drives_tree()),
            _their_gene_drives_tree,
            200,
        ),
        "Genomes and a trait drive each other": (
            partial(simulate_genomes_family, tree, **genes_with_trait()),
            partial(_their_genes_with_trait, theirs),
            500,
        ),
        "Ordered genomes": (
            partial(simulate_genomes_ordered, tree, **FAMILIES, **_per_copy(inversion=0.1)),
            partial(their_ordered, theirs, **FAMILIES, inversion=0.1),
            62,
        ),
        "Rearranging 2,000 genes on 8 chromosomes, 40 tips": (
            partial(simulate_genomes_ordered, small, **KARYOTYPE, **_per_copy(**moves)),
            partial(their_ordered, their_small, **KARYOTYPE, **moves),
            None,
        ),
    }
    rows = []
    for job, (ours, other, target) in jobs.items():
        speed, peer = (
            per_second(lambda count, seed, ours=ours: len(ours(replicates=count, seed=seed))),
            one_by_one(other),
        )
        row = at_least(job, f"{speed:,.0f} /s", speed / peer, target or 0, f"ZOMBI2 ({peer:,.1f} /s)")
        rows.append(row if target else Row(*row[:3]))
    return rows


def _nanoseconds(trees: Any, **model: Any) -> float:
    def events(count: int, seed: int) -> int:
        result = simulate_genomes_family(trees, **DTL | model, replicates=count, seed=seed)
        return sum(int(counts.sum()) for counts in result.event_counts.values())

    return 1e9 / per_second(events)


def _beside_plain() -> list[Row]:
    tree, grown = both_trees(100)[0], partial(simulate_species_tree, 1.0, 0.3, seed=1)
    variants = {
        "10,000 tips": (grown(n_extant=10_000), {}, SIZE),
        "12 tips, 12,000 families": (grown(n_extant=12), {"initial_families": 12_000}, SIZE),
        "a tree per replicate": (grown(n_extant=100, replicates=2000), {}, FEATURE),
        "OnTime": (tree, {"loss": 0.25 * mod.OnTime({0: 1, 3: 0.7})}, FEATURE),
        "ByLineage": (tree, {"loss": 0.25 * mod.ByLineage(0.3)}, FEATURE),
        "ByFamily": (tree, {"loss": 0.25 * mod.ByFamily(0.3)}, FEATURE),
        "recipients by distance": (tree, {"transfer_to": "distance"}, FEATURE),
        "a WGD": (tree, {"wgd": [(tree[0].labels[0], tree.nodes.end[0], 0.3)]}, FEATURE),
        "a rate of WGDs": (tree, {"wgd": 0.02, "retention": 0.3}, FEATURE),
        "a family of its own": (tree, {"families": [Family("own", loss=0.1, origin="n0")]}, FEATURE),
        "a burn-in": (tree, {"origination": 0.5, "burn_in": 100}, FEATURE),
        "replacement": (tree, {"replacement": True}, None),
    }
    plain = _nanoseconds(tree)
    rows = [Row("Per event, gene history", f"{plain:.0f} ns")]
    for name, (trees, model, most) in variants.items():
        time = _nanoseconds(trees, **model)
        row = at_most(f"Per event, gene history, {name}", f"{time:.0f} ns", time / plain, most or 0, "plain")
        rows.append(row if most else Row(*row[:3]))
    return rows


def genomes() -> list[Row]:
    return on_cores(1, _beside_zombi2) + on_cores(1, _beside_plain)


def _of_profiles(counts: np.ndarray) -> list[float]:
    return [counts.sum(), (counts > 0).sum(), (counts > 0).all(axis=1).sum(), counts.max(initial=0)]


def _of_order(chromosomes: list[list[tuple[int, int]]]) -> list[float]:
    kept = sum(abs(a[0] - b[0]) == 2 for genes in chromosomes for a, b in pairwise(genes))
    genes = [gene for each in chromosomes for gene in each]
    return [len(genes), kept, sum(strand < 0 for _, strand in genes), max(map(len, chromosomes), default=0)]


def _their_order(run: Any, tip: int) -> list[list[tuple[int, int]]]:
    chromosomes: dict[int, list[tuple[int, int]]] = {}
    for chromosome, _, strand, family, _ in run.gene_order(tip):
        chromosomes.setdefault(chromosome, []).append((family, strand))
    return list(chromosomes.values())


def _agreement(job: str, ours: list[list[float]], theirs: list[list[float]]) -> Row:
    least = stats.mannwhitneyu(ours, theirs).pvalue.min()
    return Row(
        f"Agreement with ZOMBI2, {job}",
        f"least p {least:.2g}",
        f"{len(theirs):,} runs",
        f">= {LEVEL:g}",
        least >= LEVEL,
    )


def agreement() -> list[Row]:
    """Four statistics of each model, on an 8-tip tree."""
    (tree, theirs), seeds, rows = both_trees(8), range(2000), []
    base = {"duplication": 0.2, "transfer": 0.4, "loss": 0.35, "origination": 0.5, "initial_families": 20}
    models = {
        "plain": {},
        "distance": {"transfer_to": "distance"},
        "replacement, self transfer, a cap": {
            "replacement": 0.6,
            "self_transfer": True,
            "max_family_size": 3,
        },
    }
    for name, model in models.items():
        ours = simulate_genomes_family(tree, **base | model, replicates=10 * len(seeds), seed=1).profiles
        other = [
            np.asarray(their_family(theirs, **base | model, seed=seed).profiles.matrix) for seed in seeds
        ]
        rows.append(_agreement(name, *([*map(_of_profiles, each)] for each in (ours, other))))

    moves = {"inversion": 0.1, "transposition": 0.1, "translocation": 0.1}
    model = {
        "duplication": 0.05,
        "transfer": 0.05,
        "initial_families": 20,
        "chromosomes": 2,
        "topology": "linear",
        "fission": 0.2,
        "fusion": 0.2,
    }
    model |= {"inversion_extent": 3, "duplication_extent": 2, "inversion_probability": 0.3}
    name = tree[0].tip_names[0]
    ours = simulate_genomes_ordered(tree, **model, **_per_copy(**moves), replicates=len(seeds), seed=1)
    other = [
        _their_order(their_ordered(theirs, **model, **moves, seed=seed), int(name[1:])) for seed in seeds
    ]
    return [
        *rows,
        _agreement(
            "gene order", [_of_order(each.gene_order(name)) for each in ours], [*map(_of_order, other)]
        ),
    ]
