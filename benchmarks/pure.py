"""The pure functions under `jit(vmap(...))`, beside the ordinary calls on the same replicates."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.measure import Row, on_cores, per_second
from zombi_jax import genomes, gillespie, joint, pure, sequences, species, traits
from zombi_jax.rates.modifiers import Curve, DrivenBy, OnTime

BATCH = 1024
DTL = {"transfer": 0.1, "loss": 0.25, "origination": 0.5}
FEW = {"transfer": 0.1, "loss": 0.25, "initial_families": 10}


def bisse(x: Any) -> dict[str, Any]:
    trait = traits.discrete(states=2, switch=0.3)
    return {"birth": DrivenBy("trait", {1: 2 * x}), "death": 0.3, "trait": trait, "until_extant": 200}


def quasse(x: Any) -> dict[str, Any]:
    birth = x * DrivenBy("trait", Curve("0.5 + sigmoid(x)", 1.5))
    return {"birth": birth, "death": 0.3, "trait": traits.continuous(rate=1.0), "until_extant": 100}


def gene_drives_tree(founders: int = 100) -> dict[str, Any]:
    rates = {"duplication": 0.2, "loss": 0.25, "origination": 0.5}
    genome = genomes.genome(**rates, initial_families=founders, families=["a"])
    return {
        "birth": DrivenBy("genomes:a", {"present": 2}),
        "death": 0.3,
        "genome": genome,
        "until_extant": 100,
    }


def genes_with_trait(founders: int = 100) -> dict[str, Any]:
    trait = traits.discrete(states=["x", "y"], switch=0.5 * DrivenBy("genomes:a", {"present": 2}))
    rates = DTL | {"duplication": 0.2, "loss": 0.25 * DrivenBy("trait", {"y": 2})}
    return rates | {"initial_families": founders, "families": ["a"], "trait": trait}


def sir(x: Any) -> gillespie.Reactions:
    return gillespie.Reactions({"S + I -> 2 I": 1e-4 * x, "I -> R": 0.01}, {"S": 999, "I": 1})


def alignments(keywords: Callable[[Any], dict[str, Any]]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def given(x: Any) -> dict[str, Any]:
        return {"model": sequences.hky85(), "length": 1000, "substitution": 0.03} | keywords(x)

    return (
        lambda key, x, tree: pure.sequences(key, tree, **given(x), tips=100).states,
        lambda x, trees, **run: sequences.simulate_sequences(trees, **given(x), **run),
    )


def gene_trees(x: Any, trees: species.SpeciesTrees, **run: Any) -> genomes.Genomes:
    """Ten founding families, with the gene trees that a pure function makes at once."""
    result = genomes.simulate_genomes_family(trees, duplication=x / 5, **FEW, **run)
    for part in result.pieces(2**15):
        result.forest_of(part)
    return result


def four_levels(calls: dict[str, Callable[..., Any]], x: Any) -> Any:
    """The model of examples/four_levels.toml near the middle of its priors, given the call of each level."""
    tree = calls["species"](x, x / 4, until_extant=20)
    habitat = calls["trait"](tree, states=["land", "water"], switch=0.4)
    loss = 0.15 * DrivenBy(habitat, {"water": x})
    genes = calls["genomes"](tree, initial_families=10, duplication=0.1, transfer=0.05, loss=loss)
    model = sequences.hky85(2).across_sites(gamma_shape=0.5)
    return calls["sequences"](genes, model=model, length=100, substitution=0.05)


def pure_levels(key: Any) -> dict[str, Callable[..., Any]]:
    return {
        "species": partial(pure.species_tree, key, capacity=191),
        "trait": partial(pure.discrete, key, switches=128),
        "genomes": partial(pure.genomes, key, families=10, events=512, copies=2048),
        "sequences": partial(pure.sequences, key, tips=512),
    }


def ordinary_levels(**run: Any) -> dict[str, Callable[..., Any]]:
    return {
        "species": partial(species.simulate_species_tree, **run),
        "trait": partial(traits.simulate_discrete, **run),
        "genomes": partial(genomes.simulate_genomes_family, **run),
        "sequences": partial(sequences.simulate_sequences, **run),
    }


def jobs() -> dict[str, tuple[Callable[..., Any], Callable[..., Any]]]:
    """By name: the pure function of a key, a factor near 1 and a tree, and the ordinary call."""
    return {
        "trees to 100 tips": (
            lambda key, x, _: pure.species_tree(key, x, 0.3, until_extant=100, capacity=511),
            lambda x, _, **run: species.simulate_species_tree(x, 0.3, until_extant=100, **run),
        ),
        "BiSSE to 200 tips": (
            lambda key, x, _: pure.joint(key, **bisse(x), capacity=767),
            lambda x, _, **run: joint.simulate_joint(**bisse(x), **run),
        ),
        "Brownian motion": (
            lambda key, x, tree: pure.continuous(key, tree, rate=x).values,
            lambda x, trees, **run: traits.simulate_continuous(trees, rate=x, **run),
        ),
        "two-state Mk": (
            lambda key, x, tree: pure.discrete(key, tree, states=2, switch=x / 2).values,
            lambda x, trees, **run: traits.simulate_discrete(trees, states=2, switch=x / 2, **run),
        ),
        "gene counts": (
            lambda key, x, tree: pure.gene_counts(
                key, tree, duplication=x / 5, **DTL, families=256, tips=100
            ),
            lambda x, trees, **run: genomes.simulate_genomes_family(
                trees, duplication=x / 5, **DTL, record="counts", **run
            ),
        ),
        "gene trees": (
            lambda key, x, tree: pure.genomes(
                key, tree, duplication=x / 5, **FEW, families=10, events=2048, copies=8192, tips=100
            ),
            gene_trees,
        ),
        "sequences": alignments(lambda x: {"substitution": 0.03 * x}),
        "sequences, OnTime": alignments(lambda x: {"substitution": 0.03 * OnTime({0: x, 3: 0.9})}),
        "sequences, a model each": alignments(lambda x: {"model": sequences.hky85(2 * x)}),
        "SIR": (
            lambda key, x, _: pure.process(key, sir(x), 250.0),
            lambda x, _, **run: gillespie.simulate(sir(x), 250.0, **run),
        ),
        "four levels": (
            lambda key, x, _: four_levels(pure_levels(key), x),
            lambda x, _, **run: four_levels(ordinary_levels(**run), x),
        ),
    }


def _row(name: str, trees: species.SpeciesTrees) -> Row:
    ours, ordinary = jobs()[name]
    factors, is_shared = np.linspace(0.9, 1.1, BATCH), len(trees) == 1
    arrays = pure.tree_arrays(trees[0] if is_shared else trees)
    batch = jax.jit(jax.vmap(ours, (0, 0, None if is_shared else 0)))

    def fixed(count: int, seed: int) -> int:
        for index in range(count):
            jax.block_until_ready(batch(pure.key(seed + index, np.arange(BATCH)), factors, arrays))
        return count * BATCH

    def ragged(count: int, seed: int) -> int:
        return len(ordinary(np.tile(factors, count), trees, seed=seed, replicates=count * BATCH))

    unit, events = "replicate", 1.0
    if name != "four levels":
        counts = ordinary(factors, trees, seed=0).event_counts
        unit, events = "event or node", sum(each.mean() for each in counts.values())
        events += arrays.n_nodes.mean() * name.startswith(("Brownian motion", "two-state Mk", "sequences"))
    time, other = (1e9 / per_second(work) / events for work in (fixed, ragged))
    job = f"Per {unit}, pure {name}{'' if is_shared else ', a tree each'}"
    return Row(job, f"{time:.0f} ns", f"{time / other:.2f}x the ordinary call ({other:.0f} ns)")


def _rows() -> list[Row]:
    trees = species.simulate_species_tree(1.0, 0.3, until_extant=100, replicates=BATCH, seed=1)
    with jax.enable_x64(True):
        rows = [_row(name, trees[:1]) for name in jobs()]
        return rows + [_row(name, trees) for name in ("Brownian motion", "two-state Mk", "gene counts")]


def pure_functions() -> list[Row]:
    return on_cores(1, _rows)
