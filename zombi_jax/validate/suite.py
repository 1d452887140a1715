"""`check_installation`, and the cases that it runs for `zombi-jax validate`.

A case is one model that exercises a level. A new level adds its own to `CASES`.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import numpy as np

import zombi_jax
from zombi_jax.coalescent.simulate import CoalescentSimulator
from zombi_jax.engine.job import Job
from zombi_jax.engine.plan import plan_for
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.fixed_tree.pairing import Pairing
from zombi_jax.genomes.process import FamilyParams
from zombi_jax.genomes.simulate import GenomeSimulator, genome
from zombi_jax.gillespie import MarkovChain, Reactions
from zombi_jax.inputs.checks import resolve_seed, whole_count
from zombi_jax.joint.content_simulate import ContentSimulator
from zombi_jax.joint.simulate import ContinuousJointSimulator, JointSimulator
from zombi_jax.lineages import seir
from zombi_jax.lineages.simulate import LineageSimulator
from zombi_jax.models import (
    BirthDeath,
    Coalescent,
    DependentTraits,
    DiscreteTrait,
    GeneDependent,
    GeneFamilies,
    Lineages,
    Model,
    Nucleotides,
    Options,
    OrderedGenomes,
    StateDependent,
    ValueDependent,
)
from zombi_jax.rates import scope
from zombi_jax.rates.curves import Curve
from zombi_jax.rates.modifiers import ByFamily, ByLineage, DrivenBy, FromParent, OnTime, OnTotalDiversity
from zombi_jax.rates.rate import RateLike
from zombi_jax.results.progress import Progress
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTrees, simulate_species_tree
from zombi_jax.species.simulate import TreeSimulator
from zombi_jax.traits import continuous, discrete, simulate_discrete
from zombi_jax.traits.chunk import history_job
from zombi_jax.traits.simulate import MkSimulator
from zombi_jax.validate.checking import target_of
from zombi_jax.validate.closed_forms import closed_forms, sequence_ends
from zombi_jax.validate.coalescents import gene_trees
from zombi_jax.validate.dated_trees import dated_trees
from zombi_jax.validate.drivers import driven_switches
from zombi_jax.validate.findings import Findings
from zombi_jax.validate.gene_copies import gene_copies
from zombi_jax.validate.genealogies import genealogies
from zombi_jax.validate.indels import tkf91_lengths, true_alignments
from zombi_jax.validate.report import Report, checked_level, judge
from zombi_jax.validate.streaming import ENDLESS, Case, case_of, check_case
from zombi_jax.verdicts import EVENTS, LEVEL

_OPTIONS = Options.of(on_limit="flag")
_RATES = np.array([[0, 2, 1, 0], [1, 0, 3, 0.01], [0, 20, 0, 4], [0.5, 0, 0.5, 0]])
# These take no Gillespie steps.
_CLOSED = {
    "traits-closed": closed_forms,
    "sequences": sequence_ends,
    "lineages-genealogy": genealogies,
    "genomes-copies": gene_copies,
    "species-ages": dated_trees,
    "coalescent-trees": gene_trees,
    "indels": true_alignments,
    "traits-driven": driven_switches,
}


def _grown(simulator: TreeSimulator | LineageSimulator, seed: int) -> Case:
    """The case of a simulator that grows trees."""
    job = partial(simulator.job, seed, range(ENDLESS))
    return Case(job, ENDLESS, 2**20, simulator.trace_bytes, simulator.layout())


def _trees(birth: RateLike, death: RateLike, seed: int, **keywords: Any) -> Case:
    """Birth-death trees, with the keywords of `simulate_species_tree`."""
    return _grown(TreeSimulator(BirthDeath.of(birth=birth, death=death, **keywords), _OPTIONS), seed)


def _joint(seed: int) -> Case:
    """A BiSSE model, whose trait may also change at speciation."""
    trait = discrete(
        states=["slow", "fast"], switch={"slow->fast": 0.3, "fast->slow": 0.6}, at_speciation=0.1
    )
    birth, death = DrivenBy("trait", {"fast": 2}), 0.3 * DrivenBy("trait", {"slow": 1.5})
    model = StateDependent.of(birth=birth, death=death, trait=trait, until_extant=100)
    return _grown(JointSimulator(model, _OPTIONS), seed)


def _joint_continuous(seed: int) -> Case:
    """A QuaSSE model. Its trace has the births and deaths that are proposed, of which some are rejected."""
    birth, death = (DrivenBy("trait", Curve(x, 1.5)) for x in ("0.5 + sigmoid(x)", "0.6 * sigmoid(-x)"))
    trait = continuous(trend=0.2, reverts_to=0, pull=0.5, at_speciation=0.1)
    model = ValueDependent.of(birth=birth, death=death, trait=trait, until_extant=100)
    return _grown(ContinuousJointSimulator(model, _OPTIONS), seed)


def _driving_genes() -> dict[str, Any]:
    """The keywords of a trait and some gene families that drive each other."""
    trait = discrete(states=2, switch=0.5 * DrivenBy("genomes:a", {"present": 2}), at_speciation=0.1)
    return {"trait": trait, "families": ["a"], "loss": 0.3 * DrivenBy("trait", {1: 2})}


def _joint_genes(seed: int) -> Case:
    """A tree whose birth and death read its genes, which evolve together with a trait."""
    genes = _driving_genes() | {"duplication": 0.3, "transfer": 0.2, "origination": 1, "initial_families": 5}
    birth, death = DrivenBy("genomes:a", {"present": 2}), DrivenBy("genomes:count", Curve("2 / (3 + x)"))
    trait = genes.pop("trait")
    model = GeneDependent.of(birth=birth, death=death, trait=trait, genome=genome(**genes), until_extant=30)
    return replace(_grown(ContentSimulator(model, _OPTIONS), seed), cpu_only=True)


def _lineages(seed: int) -> Case:
    """An SEIR epidemic with a lockdown and a pulse of sampling, until it has enough samples."""
    epidemic = seir(500, OnTime({0: 3.0, 6: 1.5}), 2.0, 1.0, 0.4)
    model = Lineages.of(model=epidemic, until_samples=30, pulses=[(5, "I -> I + sample", 0.2)])
    return _grown(LineageSimulator(model, _OPTIONS), seed)


def _switches(tree: SpeciesTrees, seed: int, kind: type[Model] = DiscreteTrait, **keywords: Any) -> Case:
    """The history of an Mk trait on a tree, with the keywords of its model."""
    model = cast(MkSimulator, simulator_for(kind.of(**keywords, trace=True), _OPTIONS))
    pairing, plan = Pairing(tree, model.table.rates, {}, ENDLESS), plan_for(Execution("fused"), 1)

    def job(rows: slice) -> Job:
        return history_job(
            model.trait.params(rows), pairing.map_inputs(rows, seed, model.level, None), plan, None
        )[0]

    return Case(job, ENDLESS, 2**16, model.record_bytes, model.layout())


def _driven_trait(seed: int) -> Case:
    """An Mk trait whose rates follow both another trait and a schedule."""
    tree = simulate_species_tree(1.0, 0.3, n_extant=30, seed=0)
    habitat = simulate_discrete(tree, states=["land", "water"], switch=0.4, seed=0)
    switch = _RATES * DrivenBy(habitat, {"water": 3}) * OnTime({0: 1, 2: 0.5})
    return _switches(tree, seed, states=len(_RATES), switch=switch, at_speciation=0.2)


def _trait_on_a_branch(seed: int) -> Case:
    """An Mk trait on a tree of one branch, where it is a finite chain with a known generator."""
    tree, schedule = simulate_species_tree(0.0, total_time=8.0), {0.0: 1.0, 3.0: 0.4}
    trait = _switches(tree, seed, states=len(_RATES), switch=_RATES * OnTime(schedule), start=0)
    generator = {time: factor * _with_diagonal(_RATES) for time, factor in schedule.items()}
    return replace(trait, target=target_of(generator), total_time=8.0)


def _dependent_traits(seed: int) -> Case:
    """Two traits that drive each other on one branch, against the generator of their four combinations."""
    first = discrete(states=2, switch={"0->1": 0.5 * DrivenBy("traits:b", {1: 4}), "1->0": 1.0}, start=0)
    second = discrete(states=2, switch=1.5 * DrivenBy("traits:a", {1: 2}), start=0)
    tree = simulate_species_tree(0.0, total_time=8.0)
    pair = _switches(tree, seed, DependentTraits, traits={"a": first, "b": second})
    jumps = np.array([[0, 1.5, 0.5, 0], [1.5, 0, 0, 2], [1, 0, 0, 3], [0, 1, 3, 0]])
    return replace(pair, target=target_of({0.0: _with_diagonal(jumps)}), total_time=8.0)


def _with_diagonal(jumps: np.ndarray) -> np.ndarray:
    """The generator that has these rates off its diagonal."""
    return jumps - np.diag(jumps.sum(axis=1))


def _tree_counts(seed: int) -> Case:
    """The number of living lineages against its master equation, which is written here independently."""
    cap, schedule = 40, {0.0: 1.0, 4.0: 0.4}
    trees = _trees(2.0 * OnTime(schedule) * OnTotalDiversity(cap), 0.5, seed, total_time=8.0)
    count = np.arange(cap + 1.0)
    births, deaths = np.diag((2.0 * count * (1 - count / cap))[:-1], 1), np.diag(0.5 * count[1:], -1)
    generator = {time: _with_diagonal(factor * births + deaths) for time, factor in schedule.items()}
    return replace(trees, target=target_of(generator), total_time=8.0)


def _chain(seed: int) -> Case:
    """A finite chain whose generator changes halfway."""
    generator = {0.0: _with_diagonal(_RATES), 6.0: _with_diagonal(_RATES.T)}
    return case_of(MarkovChain(generator), 12.0, generator, None, seed)[0]


def _epidemic(seed: int) -> Case:
    """An SIRS epidemic as a reaction network, against its generator."""
    network = Reactions({"S + I -> 2 I": 0.05, "I -> R": 1.0, "R -> S": 0.2}, start={"S": 37, "I": 3})
    return case_of(network, 8.0, network.generator(), None, seed)[0]


def _genomes(kind: type[GeneFamilies], seed: int, one_family: bool = False, **keywords: Any) -> Case:
    """Genomes of any kind on a small tree.

    Of independent families, a replicate has either the originations or just `one_family`, which is a founder.
    """
    rates = {"duplication": 0.3, "transfer": 0.2, "loss": 0.4 * OnTime({0: 1, 2: 1.5}), "origination": 1.0}
    keywords |= {"genes": 8} if kind is Nucleotides else {"initial_families": 20}
    model = cast(GenomeSimulator, simulator_for(kind.of(**rates | keywords, trace=True), _OPTIONS))
    tree, plan = simulate_species_tree(1.0, 0.3, n_extant=15, seed=0), plan_for(Execution("fused"), 1)
    pairing = Pairing(tree, model.rates, {}, ENDLESS)

    def job(rows: slice) -> Job:
        function = model.chunk_function(rows)
        whole = function.job(pairing.map_inputs(rows, seed, model.level, None), plan, None).job
        if not one_family:
            return whole
        zero = np.zeros(1, np.int32)
        founder = FamilyParams(whole.params, zero, zero + 1, whole.params.intervals.first, np.zeros(1))
        return replace(whole, process=function.family_process, params=founder)

    return Case(job, ENDLESS, 2**16, model.record_bytes, model.layout(), cpu_only=model.is_coupled)


def _coalescent(seed: int) -> Case:
    """One locus of several individuals on a species tree, whose sizes follow a schedule."""
    size = OnTime({0: 1.0, 2: 0.3})
    model = CoalescentSimulator(Coalescent.of(size=size, individuals=4, trace=True), _OPTIONS)
    tree, plan = simulate_species_tree(1.0, 0.3, n_extant=15, seed=0), plan_for(Execution("fused"), 1)
    pairing = Pairing(tree, model.rates, {}, ENDLESS)

    def job(rows: slice) -> Job:
        return (
            model.chunk_function(rows).job(pairing.map_inputs(rows, seed, model.level, None), plan, None).job
        )

    return Case(job, ENDLESS, 2**16, model.record_bytes, model.layout())


CASES: dict[str, Callable[[int], Case]] = {
    "species": partial(_trees, 1.0, 0.3, until_extant=100),
    "species-exact": partial(_trees, 1.0, 0.5, n_extant=50, sampling=0.8),
    "species-random": partial(
        _trees,
        FromParent(0.2) * OnTotalDiversity(200),
        scope.Global(2.0) * ByLineage(0.3),
        start="crown",
        mass_extinctions=[(3, 0.5)],
        total_time=7.0,
    ),
    "species-counts": _tree_counts,
    "chain": _chain,
    "reactions": _epidemic,
    "traits": _driven_trait,
    "traits-chain": _trait_on_a_branch,
    "traits-dependent": _dependent_traits,
    "joint": _joint,
    "joint-continuous": _joint_continuous,
    "genomes": partial(_genomes, GeneFamilies, one_family=True, family_speed=ByFamily(0.3)),
    "genomes-wgd": partial(_genomes, GeneFamilies, one_family=True, wgd=0.1, retention=0.5),
    "genomes-originations": partial(_genomes, GeneFamilies),
    "genomes-ordered": partial(
        _genomes, OrderedGenomes, inversion=2.0, fission=0.5, fusion=0.5, replacement=0.5
    ),
    "lineages": _lineages,
    "species-dated": partial(
        _trees, OnTime({0: 1, 3: 0.7}), 0.5, n_extant=30, total_time=6.0, mass_extinctions=[(4, 0.5)]
    ),
    "coalescent": _coalescent,
    "indels-lengths": tkf91_lengths,
    "genomes-trait": lambda seed: _genomes(GeneFamilies, seed, **_driving_genes()),
    "joint-genes": _joint_genes,
    "genomes-nucleotide": partial(_genomes, Nucleotides, inversion=2.0),
}


def check_installation(
    events: int = EVENTS,
    *,
    cases: Sequence[str] | None = None,
    seed: int | None = None,
    level: float = LEVEL,
    execution: Execution | None = None,
) -> Report:
    """Check that every level simulates correctly on this machine, as `zombi-jax validate` does.

    Args:
        events: The least number of events to check, which the cases share equally.
        cases: The names of the cases to run, such as "species" or "genomes". By default all are run.
        seed: The random seed. By default a new one is drawn, which the report has in `about`.
        level: The chance that a correct simulator fails any check.
        execution: How to run, and on which device.
    """
    known = [*CASES, *_CLOSED]
    names = list(dict.fromkeys([cases] if isinstance(cases, str) else cases or known))
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no case {unknown[0]!r}; the cases are {', '.join(known)}")
    events, level, seed = whole_count("events", events, 10**15), checked_level(level), resolve_seed(seed)
    settings, every = checked_execution(execution), Findings({}, [], 0)
    devices: dict[str, None] = {}
    share = -(-events // max(1, len(set(names) - set(_CLOSED))))
    with closing(Progress(events, settings.progress, "events")) as progress:
        for name in names:
            # Each case has its own seed, so that no two share their draws.
            own_seed = (seed + known.index(name)) % 2**64
            if name in _CLOSED:
                found = _CLOSED[name](own_seed, share, replace(settings, progress=False))
                device = plan_for(settings, 1).device
            else:
                found, device = check_case(CASES[name](own_seed), share, settings, progress)
            devices[device] = None
            every = (every | found.of_case(name))._replace(events=every.events + found.events)
            if sys.platform == "linux":  # glibc would hold on to some 60 MB that each case has freed
                ctypes.CDLL(None).malloc_trim(0)
    about = {"seed": str(seed), "zombi_jax": zombi_jax.__version__, "jax": jax.__version__}
    return judge(every, level, about | {"device": " and ".join(devices), "mode": settings.mode})
