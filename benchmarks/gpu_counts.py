"""What one step of lockstep costs on an H100, for each level and kind of modifier. It needs no card.

Each public call is planned as for a card, and the program that it asks for is compiled by `h100`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import numpy as np

from benchmarks import gpu_closed, h100
from benchmarks.cases import WAVE
from benchmarks.pure import DTL, bisse, gene_drives_tree, genes_with_trait, quasse, sir
from zombi_jax import (
    Execution,
    coalescent,
    genomes,
    gillespie,
    joint,
    lineages,
    pure,
    sequences,
    species,
    traits,
)
from zombi_jax.engine import block, embedded, plan
from zombi_jax.engine.devices import Devices, on_host
from zombi_jax.engine.estimate import LINK, USEFUL, StepCost, guessed_cost
from zombi_jax.engine.fused import run_fused
from zombi_jax.engine.job import REPLICATE_COST, Job
from zombi_jax.engine.lane import row_bytes
from zombi_jax.engine.lockstep import Lockstep
from zombi_jax.engine.pilot import pilot_for
from zombi_jax.rates.modifiers import (
    ByFamily,
    ByLineage,
    Curve,
    DrivenBy,
    Exponential,
    FromParent,
    OnTime,
    OnTotalDiversity,
)

CARDS = 16, 80  # GB
_SAMPLE = 256  # replicates
_LOCKSTEP = Execution("lockstep", progress=False)
Call = Callable[..., Any]


class Step(NamedTuple):
    """One step of a level's program on the larger card. For sequences, a lane is a site.

    Attributes:
        lanes: The most on each of `CARDS`.
        counts: Those of the step, with the traffic of all its lanes.
        logged: The bytes of results that a step leaves for the host, on average.
        guess: What the mode "auto" takes the step to cost, if it would consider this program.
        waits: For the host between steps, for each step.
    """

    lanes: tuple[int, ...]
    counts: h100.Counts
    logged: float
    guess: StepCost | None = None
    waits: float = 0

    @property
    def cost(self) -> StepCost:
        kernels, loops, branches, _, traffic = vars(self.counts).values()
        return StepCost(kernels, loops + branches + self.waits, traffic / self.lanes[-1])

    @property
    def rate(self) -> float:
        """The estimated useful steps a second, if results stay on the device and open loops take one turn."""
        return USEFUL * self.lanes[-1] / self.cost.seconds(self.lanes[-1])


@contextmanager
def as_on_a_card(gigabytes: float) -> Iterator[None]:
    """Runs are planned as for one GPU of this size, of which JAX takes 75%, in a host with ample memory."""
    card = Devices("stand-in", 0, 0, (int(0.75 * gigabytes * 2**30),))
    with (
        patch.object(plan, "default_devices", lambda: card),
        patch.object(plan, "host_memory", lambda: 2**40),
    ):
        yield


def rows_of(job: Job) -> float:
    """The rows of a job for each replicate."""
    return len(job) / len(np.unique(job.ids))


def _of_block(call: Call, which: int = -1) -> Step:
    """Of the last job that a chunk of the call gives to lockstep, or of another."""
    lanes, asked = [], {}

    def spy(loop: Lockstep, job: Job, budget: float, _: Any = None) -> Any:
        if job.ids[0] == 0:  # the first chunk, whichever thread comes first
            asked[type(job.process)] = loop, job, budget
        return run_fused(job, math.inf)

    for card in CARDS:
        asked.clear()
        with as_on_a_card(card), patch.object(Lockstep, "__call__", spy):
            call(replicates=_SAMPLE, seed=1, execution=_LOCKSTEP)
        jobs = list(asked.values())[: which % len(asked) + 1]
        (loop, job, budget), pilot = jobs[-1], pilot_for(jobs[-1][1])
        # Chunks are cut to a power of two of replicates, each of which may have several rows.
        fitting = min(most / (rows_of(x) * (pilot_for(x).steps + REPLICATE_COST)) for _, x, most in jobs)
        chunk = int(rows_of(job) * 2 ** int(math.log2(0.8 * fitting)))
        layout, widths = loop.layout_and_widths(job, pilot, chunk, budget)
        lanes.append(widths[-1])
    refills = block.refills_of(lanes[-1])
    with on_host():
        arguments = job.queue(lanes[-1] * refills), block.idle_lanes.eval_shape(layout, lanes[-1])
        text = h100.compiled_text(partial(block.run_block, layout), *arguments, donate_argnums=1)
    counts = h100.count(
        text, math.inf if layout.blank.buffers is None else lanes[-1] * layout.program.capacity
    )
    outcomes = run_fused(job, 2**18).outcomes
    logged = row_bytes(layout.blank.record) * outcomes.records.sum() / outcomes.steps.sum()
    return Step(
        tuple(lanes), counts * (1 / (refills * block.STEPS_PER_REFILL)), logged, guessed_cost(layout, job)
    )


def _of_pure(function: Callable[[Any, Any], Any], replicates: int) -> Step:
    """Of the last job of a pure function of a key and a number, in a batch of so many replicates."""
    blocks = []

    def spy(layout: block.LaneLayout, *arguments: Any) -> Any:
        if layout.is_fixed and (not blocks or blocks[-1][0].program != layout.program):  # the widest is first
            blocks.append((layout, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)))
        return block.run_block(layout, *arguments)

    with on_host():
        with patch.object(embedded, "run_block", spy):
            jax.clear_caches()
            jax.eval_shape(jax.vmap(function), pure.key(1, np.arange(replicates)), np.ones(replicates))
        layout, arguments = blocks[-1]
        text = h100.compiled_text(partial(block.run_block, layout), *arguments, donate_argnums=1)
    lanes = len(arguments[1].rows)
    counts = h100.count(text, math.inf if layout.blank.buffers is None else lanes * layout.program.capacity)
    return Step((lanes,) * len(CARDS), counts * (1 / (block.refills_of(lanes) * block.STEPS_PER_REFILL)), 0)


def _of_closed_form(case: Callable[[], gpu_closed.Found]) -> Step:
    return Step(**case()._asdict())


@cache
def cases() -> dict[str, Callable[[], Step]]:
    """By name, a function that compiles the case and counts. Trees have 100 tips."""
    tree = species.simulate_species_tree(1.0, 0.3, until_extant=100, seed=1)
    grown = partial(species.simulate_species_tree, death=0.3, until_extant=100)
    dated = partial(species.simulate_species_tree, death=0.5, n_extant=100, total_time=10, start="crown")
    skyline = {"mass_extinctions": [(6, 0.5)], "sampling": 0.8}
    mk = partial(traits.simulate_discrete, tree, states=2)
    genes = partial(genomes.simulate_genomes_family, tree, **DTL)
    loop = mk(switch=0.5, seed=2)[0]
    brownian, pulled = (
        DrivenBy(traits.simulate_continuous(tree, **model, seed=2), Curve("0.5 + sigmoid(x)", 1.5))
        for model in ({}, {"pull": 1, "reverts_to": 0})
    )
    driven = partial(sequences.simulate_sequences, tree, model="JC", length=100, substitution=0.03 * brownian)
    gamma = ByLineage(0.3, dist="gamma")
    widths = {
        "Trees": partial(grown, 1.0),
        "Trees, `total_time=5`": partial(grown, 1.0, until_extant=None, total_time=5),
        "Trees, `n_extant`": partial(grown, 1.0, until_extant=None, n_extant=100),
        "Trees, `OnTime` and `OnTotalDiversity`": partial(
            grown, OnTime({0: 1, 2: 2}) * OnTotalDiversity(500)
        ),
        "Trees, a mass extinction and sampling": partial(
            grown, 1.0, mass_extinctions=[(2, 0.5)], sampling=0.5
        ),
        "Trees, `ByLineage`": partial(grown, ByLineage(0.3)),
        "Trees, gamma `ByLineage`": partial(grown, gamma),
        "Trees, `FromParent`": partial(grown, FromParent(0.1)),
        "Trees of a given age, extant": partial(dated, 1.0, record="extant"),
        "Trees of a given age, complete": partial(dated, 1.0),
        "Trees of a given age, extant, with epochs": partial(
            dated, OnTime({0: 1, 4: 0.8}), **skyline, record="extant"
        ),
        "Trees of a given age, complete, with epochs": partial(dated, OnTime({0: 1, 4: 0.8}), **skyline),
        "BiSSE, 200 tips": partial(joint.simulate_joint, **bisse(1.0)),
        "QuaSSE, 100 tips": partial(joint.simulate_joint, **quasse(1.0)),
        "Mk histories": partial(mk, switch=0.5),
        "Mk histories, `DrivenBy`": partial(mk, switch=0.5 * DrivenBy(loop, {1: 2})),
        "Mk histories, `OnTotalDiversity` on one switch": partial(
            mk, switch={"0->1": 0.5 * OnTotalDiversity(150), "1->0": 0.5}
        ),
        "Mk histories, driven by Brownian motion": partial(mk, switch=0.5 * brownian),
        "Mk histories, driven by Ornstein-Uhlenbeck": partial(mk, switch=0.5 * pulled),
        "Coalescent": partial(coalescent.simulate, tree, size=0.5),
        "Coalescent, `ByLineage`, 3 individuals, 10 loci": partial(
            coalescent.simulate, tree, size=0.5 * ByLineage(0.3), individuals=3, loci=10
        ),
        "Coalescent within 5 gene families": partial(
            coalescent.simulate, genes(duplication=0.2, initial_families=5, origination=0, seed=1), size=0.5
        ),
        "SIR": partial(gillespie.simulate, sir(1.0), 250.0),
        "Gene counts": partial(genes, duplication=0.2, record="counts"),
        "Gene counts, `DrivenBy`": partial(
            genes, duplication=0.2 * DrivenBy(loop, {1: 0.5}), record="counts"
        ),
        "Gene counts, driven by Brownian motion": partial(genes, duplication=0.2 * brownian, record="counts"),
        "Gene counts, `Distance`, `OnTotalDiversity`, gamma `ByFamily`": partial(
            genes,
            duplication=0.2 * OnTotalDiversity(500),
            family_speed=ByFamily(0.3, dist="gamma"),
            transfer_to="distance",
            record="counts",
        ),
        "Gene histories": partial(genes, duplication=0.2),
        "Gene histories, `ByFamily`": partial(genes, duplication=0.2 * ByFamily(0.3)),
        "Gene counts, a rate of WGDs": partial(
            genes, duplication=0.2, wgd=0.02, retention=0.4, record="counts"
        ),
        "Gene counts, a WGD and a family of its own": partial(
            genes,
            duplication=0.2,
            wgd=[("n0", 0, 0.4)],
            families=[genomes.family("own", loss=0.1)],
            record="counts",
        ),
        "Ordered genomes, 10 genes": partial(
            genomes.simulate_genomes_ordered, tree, **DTL | {"initial_families": 10}, inversion=0.1
        ),
        "Genomes with a trait, 10 genes": partial(genes, **genes_with_trait(9)),
        "A gene drives the tree, 10 genes": partial(joint.simulate_joint, **gene_drives_tree(9)),
        "Nucleotide genomes, 10 genes": partial(
            genomes.simulate_genomes_nucleotide, tree, root_length=10_000, genes=10, inversion=1, loss=0.2
        ),
        "Indels, 1,000 sites": gpu_closed.calls()["HKY85 with indels"],
        "Trees, `Exponential` and a curve of time": partial(grown, Exponential(0.1) * WAVE),
        "Substitutions, driven by Brownian motion": driven,
    }
    sampled = {
        "BDEI, 30 samples": partial(lineages.simulate, lineages.bdei(2, 4, 1, 0.5), until_samples=30),
        "BDEI, 350 samples": partial(lineages.simulate, lineages.bdei(2, 4, 1, 0.3), until_samples=350),
        "Fossilised birth-death": partial(lineages.simulate, lineages.fbd(1, 0.3, 0.2, 0.5), until_extant=50),
    }
    closed = {name: partial(_of_closed_form, x) for name, x in gpu_closed.cases(as_on_a_card, CARDS).items()}
    return (
        {name: partial(_of_block, call) for name, call in widths.items()}
        | {
            f"{name}: {job}": partial(_of_block, call, index)
            for name, call in sampled.items()
            for index, job in enumerate(("counts", "genealogy"))
        }
        | {
            "Indels, driven by Brownian motion": partial(_of_block, partial(driven, deletion=0.05), 1),
            "Originations of gene families": partial(_of_block, partial(genes, record="counts"), 0),
            "`pure.gene_counts`": partial(
                _of_pure,
                lambda key, x: pure.gene_counts(key, tree, duplication=x / 5, **DTL, families=256),
                10_000,
            ),
        }
        | closed
    )


def short(rate: float) -> str:
    """A rate with two digits, such as 2.8e9."""
    return f"{rate:.1e}".replace("e+0", "e").replace("e+", "e")


def table() -> Iterator[str]:
    """The lines of a Markdown table of all the cases."""
    counted = "Kernels", "Open loops", "Conditionals", "Copied buffers", "Bytes a lane"
    rates = "Estimated steps a second", "With results sent to the host"
    titles = [*(f"Lanes on {card} GB" for card in CARDS), *counted, *rates]
    yield f"| Model | {' | '.join(titles)} |"
    yield "|---" + "|--:" * len(titles) + "|"
    for name, case in cases().items():
        step = case()
        bound = "≤ " if step.counts.open_loops + step.counts.conditionals else ""
        cells = [f"{lanes:,}" for lanes in step.lanes]
        cells += [f"{round(each, 1):g}" for each in list(vars(step.counts).values())[:-1]]
        cells += [f"{step.cost.traffic:,.0f}"]
        cells += [bound + short(rate) for rate in (step.rate, 1 / (1 / step.rate + step.logged / LINK))]
        yield f"| {name} | {' | '.join(cells)} |"
