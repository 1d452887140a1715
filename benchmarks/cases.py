"""The cases of the sweep: for each level a plain model, and what each case changes in it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measure import FEATURE, SIZE
from zombi_jax import genomes, gillespie, joint, sequences, species, traits
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope

WAVE = mod.OnTime(mod.Curve("1 + sin(t) / 2", 1.5))


class Each(NamedTuple):
    """A number that differs between replicates, evenly on a logarithmic scale."""

    low: float
    high: float

    def of(self, count: int) -> np.ndarray:
        return np.exp(np.random.default_rng(0).uniform(np.log(self.low), np.log(self.high), count))


class Level(NamedTuple):
    """`cases` have their target and their keywords. `work` counts the units in a result."""

    call: Callable[..., Any]
    plain: dict[str, Any]
    unit: str
    work: Callable[[Any], float]
    cases: dict[str, tuple[float, dict[str, Any]]]

    def run(self, changes: dict[str, Any], count: int, seed: int) -> Any:
        keywords = {k: x.of(count) if isinstance(x, Each) else x for k, x in (self.plain | changes).items()}
        return self.call(**keywords, replicates=count, seed=seed)


@cache
def tree(tips: int = 100, death: float = 0.3, count: int = 1) -> species.SpeciesTrees:
    return species.simulate_species_tree(1.0, death, until_extant=tips, replicates=count, seed=1)


def ladder_text(tips: int, height: float = 6) -> str:
    step = height / tips
    rungs = "".join(f",t{index}:{index * step!r}):{step!r}" for index in range(1, tips))
    return f"{'(' * (tips - 1)}t0:{step!r}{rungs};"


@cache
def ladder(tips: int = 100) -> species.SpeciesTrees:
    return species.parse_trees(ladder_text(tips))


def events(result: Any) -> float:
    return sum(float(counts.sum()) for counts in result.event_counts.values())


def branches(result: Any) -> float:
    trees = result.given_trees
    return float((2 * trees.event_counts["speciation"] + 1)[trees.rows_with(result.tree_ids)].sum())


def _on_trees() -> dict[str, tuple[float, dict[str, Any]]]:
    return {
        "1,000 tips": (SIZE, {"trees": tree(1000)}),
        "a ladder": (FEATURE, {"trees": ladder()}),
        "high turnover": (FEATURE, {"trees": tree(death=0.9)}),
        "a tree per replicate": (FEATURE, {"trees": tree(count=2**13)}),
    }


def _modified(keyword: str, base: float) -> dict[str, tuple[float, dict[str, Any]]]:
    habitat = traits.simulate_discrete(tree(), states=2, switch=0.5, replicates=2**13, seed=1)
    factors = {
        "OnTime": mod.OnTime({0: 1, 3: 0.7}),
        "OnTime with 50 steps": mod.OnTime({step / 8: 1 + step % 2 / 2 for step in range(50)}),
        "Exponential": mod.Exponential(-0.1),
        "a curve of time": WAVE,
        "OnTotalDiversity": mod.OnTotalDiversity(500),
        "FromParent": mod.FromParent(0.1),
        "ByLineage": mod.ByLineage(0.3),
        "DrivenBy a trait": mod.DrivenBy(habitat, {1: 1.5}),
        "DrivenBy a clade": mod.DrivenBy(mod.Clade({"some": tree()[0].tip_names[:2]}), {"some": 1.5}),
    }
    return {name: (FEATURE, {keyword: base * factor}) for name, factor in factors.items()}


def _growing() -> dict[str, tuple[float, dict[str, Any]]]:
    return {
        "1,000 tips": (SIZE, {"until_extant": 1000}),
        "a wide prior": (SIZE, {"death": Each(0.001, 0.6)}),
        "high turnover": (FEATURE, {"death": 0.9}),
        "Global death": (FEATURE, {"death": scope.Global(0.3)}),
        "OnTime with 50 steps": (FEATURE, {"death": mod.OnTime({x / 8: x % 2 / 2 for x in range(50)})}),
        "Exponential": (FEATURE, {"death": 0.3 * mod.Exponential(-0.1)}),
        "a curve of time": (FEATURE, {"death": 0.3 * WAVE}),
        "OnTotalDiversity": (FEATURE, {"death": 0.3 * mod.OnTotalDiversity(500)}),
        "FromParent": (FEATURE, {"death": 0.3 * mod.FromParent(0.1)}),
        "ByLineage": (FEATURE, {"death": 0.3 * mod.ByLineage(0.3)}),
        "a crown, sampling and a pulse": (
            FEATURE,
            {"start": "crown", "sampling": 0.8, "mass_extinctions": {2: 0.2}},
        ),
        "fossils": (FEATURE, {"fossils": 0.1}),
        "scores": (FEATURE, {"scores": True}),
        "heavy tails": (FEATURE, {"until_extant": None, "total_time": 7}),
    }


def _trees() -> Level:
    cases = _growing() | {"n_extant": (FEATURE, {"until_extant": None, "n_extant": 100})}
    return Level(
        species.simulate_species_tree, {"birth": 1, "death": 0.3, "until_extant": 100}, "event", events, cases
    )


def _joint() -> Level:
    plain = {"birth": mod.DrivenBy("trait", {1: 1.5}), "death": 0.3, "until_extant": 100}
    cases = _growing() | {
        "20 states": (FEATURE, {"trait": traits.discrete(states=20, switch=0.02)}),
        "changes at speciation": (
            FEATURE,
            {"trait": traits.discrete(states=2, switch=0.3, at_speciation=0.2)},
        ),
    }
    return Level(
        joint.simulate_joint, plain | {"trait": traits.discrete(states=2, switch=0.3)}, "event", events, cases
    )


def _continuous() -> Level:
    regimes = traits.simulate_discrete(tree(), states=2, switch=0.5, seed=1)
    cases = {
        "a wide prior": (SIZE, {"rate": Each(0.001, 100)}),
        "Ornstein-Uhlenbeck": (FEATURE, {"pull": 1, "reverts_to": 2}),
        "regimes": (FEATURE, {"pull": 1, "reverts_to": {0: 0, 1: 2}, "regimes": regimes}),
        "jumps": (FEATURE, {"at_speciation": 0.5}),
        "a curve of time, a tree per replicate": (FEATURE, {"rate": WAVE, "trees": tree(count=2**13)}),
        "two correlated traits": (FEATURE, {"start": {"a": 0, "b": 0}, "correlation": {("a", "b"): 0.5}}),
    }
    cases |= _on_trees() | _modified("rate", 1.0)
    return Level(traits.simulate_continuous, {"trees": tree()}, "branch", branches, cases)


def _discrete(record: str) -> Level:
    cases = {
        "a wide prior": (SIZE, {"switch": Each(0.001, 10)}),
        "20 states": (FEATURE, {"states": 20, "switch": 0.03}),
        "fast switches": (FEATURE, {"switch": 20}),
        "changes at speciation": (FEATURE, {"at_speciation": 0.2}),
    }
    if record == "history":
        cases["a threshold"] = FEATURE, {"switch": None, "liability": 1, "threshold": 0}
    plain = {"trees": tree(), "states": 2, "switch": 0.5, "record": record}
    cases |= _on_trees() | _modified("switch", 0.5)
    return Level(
        traits.simulate_discrete, plain, "branch or switch", lambda x: branches(x) + events(x), cases
    )


def _genes(ordered: bool) -> Level:
    plain = {"trees": tree(), "duplication": 0.2, "transfer": 0.1, "loss": 0.25, "origination": 0.5}
    cases = {
        "1,000 families": (SIZE, {"initial_families": 1000}),
        "a wide prior": (SIZE, {"loss": Each(0.05, 1)}),
        "heavy transfer": (FEATURE, {"transfer": 1, "loss": 1.2}),
        "counts only": (FEATURE, {"record": "counts"}),
        "ByFamily": (FEATURE, {"family_speed": mod.ByFamily(0.3)}),
        "recipients by distance": (FEATURE, {"transfer_to": "distance"}),
        "replacement": (FEATURE, {"replacement": 0.5}),
        "scores": (FEATURE, {"scores": True}),
        "a cap": (FEATURE, {"max_family_size": 5}),
        "PerLineage loss": (FEATURE, {"loss": scope.PerLineage(25)}),
        "Global loss": (FEATURE, {"loss": scope.Global(300)}),
    }
    if ordered:
        moves = dict.fromkeys(["inversion", "transposition", "translocation"], 2) | {
            "fission": 0.1,
            "fusion": 0.1,
        }
        cases["every rearrangement"] = FEATURE, moves | {"chromosomes": 4}
        cases["segments"] = FEATURE, {"inversion": 10, "inversion_extent": 10}
    call = genomes.simulate_genomes_ordered if ordered else genomes.simulate_genomes_family
    return Level(call, plain, "event", events, cases | _on_trees() | _modified("loss", 0.25))


def profiles(count: int) -> np.ndarray:
    """Profiles that are as narrow as those of C60. Their fastest states are twice as fast."""
    return np.random.default_rng(1).dirichlet(6 * sequences.lg().frequencies, count)


def with_profiles(count: int) -> sequences.SubstitutionModel:
    return sequences.profile_mixture(sequences.lg(), profiles(count))


def _simulate_sequences(trees: Any, kappa: Any = 2, **keywords: Any) -> Any:
    return sequences.simulate_sequences(trees, **{"model": sequences.hky85(kappa)} | keywords)


def _sequences() -> Level:
    models = {
        name: getattr(sequences, name)()
        for name in ("jc69", "poisson", "jtt", "dayhoff", "wag", "lg", "gy94")
    }
    models["gtr+I+G8"] = sequences.gtr([1, 4, 1, 1, 4, 1]).across_sites(0.5, 0.2, 8)
    cases = {name: (FEATURE, {"model": model}) for name, model in models.items()} | {
        "10,000 sites": (SIZE, {"length": 10_000}),
        "100 sites": (FEATURE, {"length": 100}),
        "a wide prior": (FEATURE, {"kappa": Each(0.1, 100), "substitution": Each(0.001, 0.1)}),
        "ancestors": (FEATURE, {"ancestral": True}),
        "ten partitions": (
            FEATURE,
            {"model": None, "length": None, "partitions": [(sequences.k80(2), 100)] * 10},
        ),
    }
    plain = {"trees": tree(), "length": 1000, "substitution": 0.03}
    cases |= _on_trees() | _modified("substitution", 0.03)
    return Level(_simulate_sequences, plain, "site and branch", lambda x: branches(x) * x.n_sites[0], cases)


def _processes() -> Level:
    def sir(infection: Any = 1e-4, size: int = 1000) -> gillespie.Reactions:
        return gillespie.Reactions({"S + I -> 2 I": infection, "I -> R": 0.01}, {"S": size - 1, "I": 1})

    cases = {
        "10,000 hosts": (SIZE, {"model": sir(1e-5, 10_000)}),
        "a wide prior": (SIZE, {"total_time": Each(100, 10_000)}),
        "OnTime": (FEATURE, {"model": sir(1e-4 * mod.OnTime({0: 1, 50: 0.8}))}),
        "scores": (FEATURE, {"scores": True}),
        "a history": (FEATURE, {"history": True}),
        "a chain of 100 states": (
            FEATURE,
            {"model": gillespie.MarkovChain(np.full((100, 100), 0.1) - 10 * np.eye(100), 0)},
        ),
    }
    return Level(gillespie.simulate, {"model": sir(), "total_time": 250}, "event", events, cases)


LEVELS: dict[str, Callable[[], Level]] = {
    "trees": _trees,
    "joint runs": _joint,
    "Brownian motion": _continuous,
    "Mk history": partial(_discrete, "history"),
    "Mk nodes": partial(_discrete, "nodes"),
    "gene families": partial(_genes, False),
    "ordered genomes": partial(_genes, True),
    "sequences": _sequences,
    "SIR": _processes,
}
