"""Sequences beside ZOMBI2, on the extant tree of its 100-tip run with seed 1."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import zombi2.genomes
import zombi2.sequences
import zombi2.species

from benchmarks.cases import profiles, with_profiles
from benchmarks.measure import (
    ANALYSIS,
    FEATURE,
    SIZE,
    TWO_CORES,
    Row,
    at_least,
    at_most,
    command,
    on_cores,
    one_by_one,
    per_second,
    seconds,
)
from zombi_jax import sequences as ours
from zombi_jax.genomes import simulate_genomes_family
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_continuous, simulate_discrete

FREQUENCIES = (0.3, 0.2, 0.2, 0.3)
HKY = ours.hky85(2.0, FREQUENCIES)
FAMILIES = 20  # in one call of ZOMBI2
MOST = 2**13
PER_BRANCH = 0.0215  # the mean length in that tree at a height of 0.2


def their_tree() -> Any:
    return zombi2.species.simulate_species_tree(1.0, 0.3, n_extant=100, seed=1).extant_tree


def crown_tree() -> Any:
    """Without its stem, and the height of its crown."""
    tree = parse_trees(their_tree().to_newick().rpartition(":")[0] + ";")
    return tree, float(tree.age[0])


def _speed(source: Any, keywords: Callable[[int], dict[str, Any]]) -> float:
    def work(count: int, seed: int) -> int:
        given = {"model": HKY, "length": 1000} | keywords(count)
        return len(ours.simulate_sequences(source, **given, replicates=count, seed=seed))

    return per_second(work)


def their_speed(genes: Any, keywords: dict[str, Any]) -> float:
    return FAMILIES * one_by_one(partial(zombi2.sequences.simulate_sequences, genes, **keywords))


def _plain() -> float:
    return _speed(crown_tree()[0], lambda _: {"divergence": 0.2})


def _beside_zombi2() -> list[Row]:
    genes = zombi2.genomes.simulate_genomes_family(their_tree(), initial_families=FAMILIES, seed=1)
    (tree, height), rows = crown_tree(), []
    for job, make, sites, divergence, target in (
        ("HKY85, 1,000 sites, height 0.2", lambda x: x.hky85(2.0, FREQUENCIES), 1000, 0.2, 65),
        ("HKY85, 1,000 sites, height 1", lambda x: x.hky85(2.0, FREQUENCIES), 1000, 1.0, 36),
        ("LG+G4, 300 sites, height 0.2", lambda x: x.lg().across_sites(gamma_shape=0.5), 300, 0.2, 140),
    ):
        given = {"length": sites, "substitution": divergence / height}
        peer = their_speed(genes, given | {"model": make(zombi2.sequences)})
        given["model"] = make(ours)
        speed = _speed(tree, lambda _, given=given: given)
        rows.append(at_least(job, f"{speed:,.0f} /s", speed / peer, target, f"ZOMBI2 ({peer:,.0f} /s)"))
    return rows


def _beside_plain() -> list[Row]:
    (tree, height), plain = crown_tree(), 1e6 / (199 * _plain())
    rate, habitat = 0.2 / height, simulate_discrete(tree, states=2, switch=0.5, replicates=MOST, seed=1)
    rates = {"duplication": 0.2, "transfer": 0.1, "loss": 0.25, "origination": 0.5}
    genes = simulate_genomes_family(
        simulate_species_tree(1.0, 0.3, n_extant=10, seed=1), **rates, replicates=MOST // 8, seed=1
    )

    def sized(tips: int, sites: int = 1000, replicates: int = 1) -> tuple[Any, Any, float, float]:
        """Trees whose branches are as long as those of the plain job."""
        trees = simulate_species_tree(1.0, n_extant=tips, replicates=replicates, seed=1)
        given = {"length": sites, "substitution": PER_BRANCH / trees.nodes.length.mean()}
        return trees, lambda _: given, (2 * tips - 1) * sites, SIZE if replicates == 1 else FEATURE

    def with_(**given: Any) -> tuple[Any, Any, float, float]:
        return (
            tree,
            lambda count: (
                {"substitution": rate} | {k: x(count) if callable(x) else x for k, x in given.items()}
            ),
            199e3,
            FEATURE,
        )

    per_copy = PER_BRANCH / genes.forest_of(genes.take(np.arange(20))).length.mean()
    variants = {
        "100,000 tips x 1,000 sites": sized(10**5),
        "10 tips x 10 million sites": sized(10, 10**7),
        "gene trees on 10 species": (
            genes,
            lambda _: {"substitution": per_copy},
            1000 * genes.copy_counts[0].mean(),
            SIZE,
        ),
        "a tree per replicate": sized(100, replicates=MOST),
        "GTR+G4 per replicate": with_(
            model=lambda n: ours.gtr(np.linspace(1, [2, 5, 1, 1, 5, 3], n), FREQUENCIES).across_sites(
                np.linspace(0.3, 2, n)
            )
        ),
        "GY94 per replicate": with_(model=lambda n: ours.gy94(2, np.linspace(0.1, 1, n))),
        "ByLineage": with_(substitution=rate * mod.ByLineage(0.3)),
        "OnTime": with_(substitution=rate * mod.OnTime({0: 1.5, 3: 0.9})),
        "DrivenBy": with_(substitution=rate * mod.DrivenBy(habitat, {0: 0.5, 1: 1.5})),
        "DrivenBy Brownian motion": with_(
            substitution=rate
            * mod.DrivenBy(simulate_continuous(tree, seed=1), mod.Curve("0.5 + sigmoid(x)", 1.5))
        ),
    }
    rows = []
    for name, (source, keywords, cells, most) in variants.items():
        time = 1e9 / (cells * _speed(source, keywords))
        rows.append(at_most(f"Per site and branch, {name}", f"{time:.2f} ns", time / plain, most, "plain"))
    saturated = 1e6 / (199 * _speed(tree, lambda _: {"divergence": 10}))
    return [
        *rows,
        Row("Per site and branch, height 10", f"{saturated:.1f} ns", f"{saturated / plain:.1f}x plain"),
    ]


def _beside_one_matrix() -> list[Row]:
    """Mixtures and the like, each beside the model with one matrix that it extends."""
    tree, lg, codons = crown_tree()[0], ours.lg().across_sites(0.5), ours.gy94(2, 0.4)
    clades = {"some": list(tree[0].tip_names[-2:])}
    groups = {
        "HKY85": (
            HKY,
            {
                "3 matrices": {"model": ours.mixture([HKY, "JC", "K2P{8}"], [0.5, 0.3, 0.2], [1, 3, 0.2])},
                "another model on a clade": {"model": ours.by_clade(clades, {"some": "JC", "rest": HKY})},
            },
        ),
        "LG+G4": (
            lg,
            {
                "60 profiles": {"model": with_profiles(60).across_sites(0.5)},
                "a profile for each site": {"model": lg, "profiles": profiles(1000)},
            },
        ),
        "GY94": (
            codons,
            {"M2a": {"model": ours.m2a(2, 0.7, 0.25, 0.1, 4)}, "M8": {"model": ours.m8(2, 0.9, 0.4, 1.3, 3)}},
        ),
    }
    rows = []
    for name, (model, variants) in groups.items():
        plain, *others = (
            _speed(tree, lambda _, given=given: given | {"divergence": 0.2})
            for given in ({"model": model}, *variants.values())
        )
        for variant, speed in zip(variants, others, strict=True):
            rows.append(at_most(f"{name}, {variant}", f"{speed:,.0f} /s", plain / speed, FEATURE, name))
    return rows


def _files() -> list[Row]:
    given = {"model": HKY, "length": 1000, "divergence": 0.2, "replicates": 4000}
    tree, _ = crown_tree()
    ours.simulate_sequences(tree, **given)
    drawn = seconds(lambda: ours.simulate_sequences(tree, **given))
    with TemporaryDirectory() as name:
        run, folder = ours.simulate_sequences(tree, **given), Path(name)
        run[:1].write(folder / "first")
        written, exported = (
            seconds(lambda: run.write(folder / "run")),
            seconds(lambda: run.export(folder / "text")),
        )
        (folder / "large.nwk").write_text(simulate_species_tree(1.0, n_extant=10**5, seed=1)[0].newick())
        flags = ["--tree", folder / "large.nwk", "--model", "hky85", "--divergence", 0.5, "--quiet"]
        time, memory = command(sys.executable, "-m", "zombi_jax", "sequences", name, *flags)
    return [
        at_most(
            "Alignments to Parquet",
            f"{len(run) / written:,.0f} /s",
            written / drawn,
            ANALYSIS,
            "the simulation",
        ),
        Row("Alignments to FASTA, with their phylograms", f"{len(run) / exported:,.0f} /s"),
        Row("Command: read 100,000 tips, and store 1,000 sites", f"{time:.1f} s, {memory:.2f} GB"),
    ]


def sequences() -> list[Row]:
    groups = _beside_zombi2, _beside_plain, _beside_one_matrix, _files
    rows = [row for group in groups for row in on_cores(1, group)]
    one, two = on_cores(1, _plain), on_cores(2, _plain)
    return [*rows, at_least("HKY85 on two cores", f"{two:,.0f} /s", two / one, TWO_CORES, "one core")]
