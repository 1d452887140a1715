"""The coalescent beside its peers, and what modifiers, size, genomes and statistics cost."""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from benchmarks.cases import WAVE
from benchmarks.measure import ANALYSIS, FEATURE, SIZE, Row, at_least, at_most, on_cores, per_second
from benchmarks.pure import DTL
from benchmarks.trees import zombi2_trees
from zombi_jax import coalescent, genomes, species, stats
from zombi_jax.rates.modifiers import ByLineage, OnTime

TARGET = 73  # times ZOMBI2's trees, which is 20 times castor's `generate_gene_tree_msc`
_SIZE, _LOCI = 0.5, 100


@cache
def _yule(tips: int = 100, count: int = 1) -> species.SpeciesTrees:
    return species.simulate_species_tree(1.0, n_extant=tips, replicates=count, seed=1)


def _merges(source: Callable[[], Any], then: Callable[[Any], Any] = len, **keywords: Any) -> float:
    """The merges a second. `then` is called on each result."""

    def work(count: int, seed: int) -> int:
        result = coalescent.simulate(source(), **{"size": _SIZE} | keywords, replicates=count, seed=seed)
        then(result)
        return int(result.event_counts["coalescence"].sum())

    return per_second(work)


def _msprime_per_second() -> float:
    import msprime

    tree = _yule()[0]
    demography = msprime.Demography.from_species_tree(tree.newick(), _SIZE)
    options = {"demography": demography, "ploidy": 1, "record_provenance": False}

    def work(count: int, seed: int) -> int:
        runs = msprime.sim_ancestry(
            dict.fromkeys(tree.tip_names, 1), **options, num_replicates=count, random_seed=seed + 1
        )
        return len(list(runs))

    return per_second(work)


def _beside_peers() -> list[Row]:
    peer, rows = zombi2_trees(), []
    for job, loci in ("a replicate each", 1), ("1,000 loci in a replicate", 1000):
        speed, name = _merges(_yule, loci=loci) / 99, f"Gene trees on 100 species, {job}"
        rows.append(
            at_least(name, f"{speed:,.0f} /s", speed / peer, TARGET, f"ZOMBI2 trees ({peer:,.0f} /s)")
        )
    if find_spec("msprime"):
        peer = _msprime_per_second()
        rows.append(Row("The same", f"{speed:,.0f} /s", f"{speed / peer:,.0f}x msprime ({peer:,.0f} /s)"))
    return rows


@cache
def _genomes() -> genomes.Genomes:
    tree = species.simulate_species_tree(1.0, 0.3, until_extant=100, seed=1)
    return genomes.simulate_genomes_family(tree, duplication=0.2, **DTL, replicates=16, seed=1)


def _beside_plain() -> list[Row]:
    many, each = partial(_merges, loci=_LOCI), partial(_yule, 100, 2**14)
    variants = {
        "ByLineage": (partial(many, _yule, size=_SIZE * ByLineage(0.3)), FEATURE),
        "OnTime": (partial(many, _yule, size=OnTime({0: 1, 3: 0.2, 4: 0.5})), FEATURE),
        "a curve of time": (partial(many, _yule, size=_SIZE * WAVE), FEATURE),
        "10 individuals": (partial(many, _yule, individuals=10), SIZE),
        "1,000 species": (partial(many, partial(_yule, 1000)), SIZE),
        "a species tree for 100 loci": (partial(many, each), FEATURE),
        "a species tree for each locus": (partial(_merges, each), FEATURE),
        "within genomes": (partial(_merges, _genomes), FEATURE),
        "with concordance and quartets": (
            partial(many, _yule, partial(stats.summarize, names=["concordance", "quartet_frequencies"])),
            1 + ANALYSIS,
        ),
    }
    rows = [Row("The coalescent, per merge", f"{1e9 / (plain := many(_yule)):.0f} ns")]
    for name, (variant, most) in variants.items():
        speed = variant()
        rows.append(at_most(f"Per merge, {name}", f"{1e9 / speed:,.0f} ns", plain / speed, most, "plain"))
    return rows


def gene_trees() -> list[Row]:
    return [*on_cores(1, _beside_peers), *on_cores(1, _beside_plain)]
