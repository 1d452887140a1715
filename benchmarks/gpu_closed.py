"""What the batched loop of closed forms costs on an H100, in the ordinary call and in `pure`.

The counts are for one branch, with its share of all the work before and after the loop. For sequences a lane
is one site, so a step is a site-branch.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import h100
from benchmarks.cases import with_profiles
from benchmarks.pure import DTL
from zombi_jax import Execution, genomes, pure, sequences, species, traits
from zombi_jax.engine import closed_job
from zombi_jax.engine.closed_form import STEPS_PER_RUN, STEPS_SCOPE, ClosedForm, SegmentEnd
from zombi_jax.engine.closed_job import Batched, BatchShape, ClosedJob
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.estimate import StepCost, guessed_closed_cost
from zombi_jax.engine.job import padded_table
from zombi_jax.fixed_tree.pairing import Pairing
from zombi_jax.rates.modifiers import ByLineage, FromParent
from zombi_jax.sequences.process import Evolving

_SAMPLE = 256  # replicates
DNA = {"model": sequences.hky85(2.0, (0.3, 0.2, 0.2, 0.3)), "divergence": 0.2}
Call = Callable[..., Any]
OnACard = Callable[[float], AbstractContextManager[None]]  # plans runs for a card of so many GB


@dataclass(frozen=True)
class _Counting(ClosedForm):
    """A closed form with stages, which records how many steps it has taken."""

    form: ClosedForm
    has_stages = True

    def blank(self) -> np.ndarray:
        return self.form.blank()

    def blank_record(self) -> np.ndarray:
        return np.zeros((), np.int32)

    def begin(self, numbers: Any, stream: Any) -> Any:
        value, spare, stream = self.form.begin(numbers, stream)
        return value, (spare, jnp.int32(0)), stream

    def draw_end(self, numbers: Any, data: Any, value: Any, odd: bool, spare: Any, stream: Any) -> SegmentEnd:
        end = self.form.draw_end(numbers, data, value, odd, spare[0], stream)
        return end._replace(spare=(end.spare, spare[1] + 1), record=spare[1] + 1)


def _steps_of(job: ClosedJob) -> np.ndarray:
    """The steps that each walk takes."""
    steps = job.stop - job.first
    if job.form.has_stages:
        nowhere = np.zeros_like(job.segments.target)  # the states do not matter
        segments = job.segments._replace(source=nowhere, target=nowhere)
        counting = replace(job, form=_Counting(job.form), segments=segments, kept=np.ones_like(steps))
        closed_job.run_scalar(counting, lambda rows, records, _: steps.__setitem__(rows, records), None)
    return steps


@dataclass(frozen=True)
class Chunk:
    """A full chunk of a call: its loop, and a job of some replicates of which it has so many copies."""

    loop: Batched
    sample: ClosedJob
    copies: int

    @cached_property
    def job(self) -> ClosedJob:
        return self.sample[np.tile(np.arange(len(self.sample)), self.copies)]

    @cached_property
    def steps(self) -> np.ndarray:
        """Those that each walk of the sample takes."""
        return _steps_of(self.sample)

    @cached_property
    def lane_steps(self) -> dict[BatchShape, int]:
        """Those that the batches of each shape take."""
        steps, taken = np.tile(self.steps, self.copies), dict[BatchShape, int]()
        for rows, shape in self.loop.batches(self.job):
            taken[shape] = taken.get(shape, 0) + shape.lanes * _in_runs(steps[rows].max())
        return taken

    @property
    def shape(self) -> BatchShape:
        """That of the batches which take most of the steps."""
        return max(self.lane_steps, key=self.lane_steps.__getitem__)

    @property
    def sites(self) -> int:
        """The sites in a walk, or 1 if it has none."""
        return int(self.sample.numbers.sites.mean()) if isinstance(self.sample.form, Evolving) else 1

    @property
    def useful(self) -> float:
        """The share of the lane-steps that replicates need. The padding of a block of sites is not needed."""
        padded = getattr(self.sample.form, "width", 1)
        return self.copies * self.steps.sum() * self.sites / (padded * sum(self.lane_steps.values()))

    @property
    def by_replicate(self) -> np.ndarray:
        """The steps of each replicate of the sample."""
        return np.bincount(np.unique(self.sample.ids, return_inverse=True)[1], self.steps)

    @property
    def useful_in_pure(self) -> float:
        """The same if the sample is one batch of `pure`, where a lane takes a whole replicate."""
        return self.by_replicate.mean() / _in_runs(self.by_replicate.max())


def _in_runs(steps: int) -> int:
    return -(-int(steps) // STEPS_PER_RUN) * STEPS_PER_RUN


def chunk_of(call: Call) -> Chunk:
    """The last job that a chunk of the call gives to the batched loop. It must be planned for a card."""
    asked, fitting, within_budget = [], [], Pairing.rows_within_budget

    def run(loop: Batched, job: ClosedJob, *arguments: Any) -> None:
        asked.append((loop, job))
        closed_job.run_scalar(job, *arguments)

    def cut(pairing: Pairing, rows: slice, budget: float, own: Any) -> tuple[slice, int]:
        rows, cost = within_budget(pairing, rows, budget, own)
        fitting.append(0.8 * budget * (rows.stop - rows.start) / cost)
        return rows, cost

    with patch.object(Batched, "__call__", run), patch.object(Pairing, "rows_within_budget", cut):
        call(replicates=_SAMPLE, seed=1, execution=Execution("lockstep", workers=2, progress=False))
    (loop, job), replicates = asked[-1], 2 ** int(math.log2(fitting[-1]))  # as chunks are cut
    return Chunk(loop, job, max(1, round(replicates / len(np.unique(job.ids)))))


class Found(NamedTuple):
    """The fields of a `gpu_counts.Step`."""

    lanes: tuple[int, ...]
    counts: h100.Counts
    logged: float
    guess: StepCost | None
    waits: float


def _found(text: str, chunk: Chunk, lanes: Sequence[int], buffer_size: int, walks: float = 1) -> Found:
    """The counts for one branch of a program, whose lanes each take so many of the chunk's `walks`."""
    job, (run, rest) = chunk.sample, h100.count_apart(text, STEPS_SCOPE, buffer_size)
    branches = (job.stop - job.first).mean()
    runs = chunk.steps.mean() / (branches * STEPS_PER_RUN)
    counts = run * runs + h100.Counts(kernels=rest.kernels, traffic=rest.traffic) * (1 / (walks * branches))
    return Found(tuple(each * chunk.sites for each in lanes), counts, 0, None, runs)


def _of_ordinary(call: Call, on_a_card: OnACard, cards: Sequence[int]) -> Found:
    chunks = []
    for card in cards:
        with on_a_card(card):
            chunks.append(chunk_of(call))
    job, shape = (chunk := chunks[-1]).job, chunk.shape
    form = job.batched_form
    if not job.is_alike:  # each replicate has trees of its own
        size = int(job.stop.max()) * chunk.copies
        job = replace(job, segments=jax.tree.map(lambda x: padded_table(x[0, :1], size), job.segments))
    with on_host():
        walks = job.walks(np.resize(np.arange(len(job)), shape.lanes), True)
        text = h100.compiled_text(partial(closed_job.lane_program, form, shape, True), walks)
    size = shape.lanes * shape.kept * form.kept.size
    logged = form.kept.nbytes * job.kept.sum() / ((job.stop - job.first).sum() * chunk.sites)
    guess = guessed_closed_cost(chunk.sample)
    found = _found(text, chunk, [each.shape.lanes for each in chunks], size)
    return found._replace(logged=logged, guess=guess._replace(traffic=guess.traffic / chunk.sites))


def _bytes_of(program: Any) -> int:
    """The memory that a compiled program takes."""
    memory = program.memory_analysis()
    return memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes


def _of_pure(function: Call, source: Any, call: Call, on_a_card: OnACard, cards: Sequence[int]) -> Found:
    """Of a function of a key and a tree or genomes, in the largest batch that each card holds.

    `source` is one tree for all, or a function that makes a replicate's own. `call` is the ordinary call.
    """

    def compiled(count: int) -> Any:
        keys = pure.key(1, np.arange(count))
        if callable(source):
            return h100.compiled(jax.vmap(function), keys, jax.eval_shape(jax.vmap(source), keys))
        return h100.compiled(jax.vmap(lambda key: function(key, source)), keys)

    with on_a_card(cards[-1]):
        chunk = chunk_of(call)
    with on_host():
        size = _bytes_of(compiled(2**12)) / 2**12
        lanes = [min(2**19, 2 ** int(math.log2(0.75 * card * 2**30 / size))) for card in cards]
        while _bytes_of(program := compiled(lanes[-1])) > 0.75 * cards[-1] * 2**30:
            lanes[-1] //= 2
        text = program.as_text()
    walks = len(chunk.sample) / len(np.unique(chunk.sample.ids))
    return _found(text, chunk, lanes, int(lanes[-1] * walks * chunk.sample.kept.mean() * chunk.sites), walks)


@cache
def calls() -> dict[str, Call]:
    """The ordinary calls by name. Trees have 100 tips, and gene trees lie in a tree of 10."""
    grown = partial(species.simulate_species_tree, 1.0, 0.3, seed=1)
    tree, trees = grown(until_extant=100), grown(until_extant=100, replicates=_SAMPLE)
    genes = genomes.simulate_genomes_family(
        grown(n_extant=10), duplication=0.2, **DTL, replicates=_SAMPLE, seed=1
    )
    mk, evolve = partial(traits.simulate_discrete, tree, record="nodes"), sequences.simulate_sequences
    dna, rated = DNA | {"length": 1000}, {"length": 300, "divergence": 0.2}
    return {
        "Brownian motion": partial(traits.simulate_continuous, tree),
        "Brownian motion, a tree each": partial(traits.simulate_continuous, trees),
        "Brownian motion, `FromParent`": partial(traits.simulate_continuous, tree, rate=FromParent(0.3)),
        "Ornstein-Uhlenbeck": partial(traits.simulate_continuous, tree, pull=1.0, reverts_to=0.0),
        "Ornstein-Uhlenbeck, a matrix for 2 traits": partial(
            traits.simulate_continuous,
            tree,
            start={"a": 0, "b": 0},
            pull={"b": 1, ("b", "a"): -1},
            reverts_to=0.0,
        ),
        "Mk nodes": partial(mk, states=2, switch=0.5),
        "Mk nodes, 4 states": partial(mk, states=4, switch=0.5),
        "Gamma factors on a given tree": partial(mk, states=2, switch=ByLineage(0.3, dist="gamma")),
        "HKY85": partial(evolve, tree, **dna),
        "HKY85, height 1": partial(evolve, tree, **dna | {"divergence": 1.0}),
        "HKY85, a tree each": partial(evolve, trees, **dna),
        "HKY85, 100 sites on gene trees": partial(evolve, genes, **DNA, length=100),
        "HKY85+G4, two partitions": partial(
            evolve, tree, partitions=[(DNA["model"].across_sites(x), 500) for x in (0.5, 2)], divergence=0.2
        ),
        "HKY85 with indels": partial(evolve, tree, **dna, insertion=0.05, deletion=0.05),
        "LG+G4": partial(evolve, tree, model=sequences.lg().across_sites(0.5), **rated),
        "LG+G4, 60 profiles": partial(evolve, tree, model=with_profiles(60).across_sites(0.5), **rated),
        "GY94": partial(evolve, tree, model=sequences.gy94(2, 0.3), **rated),
    }


@cache
def in_pure() -> dict[str, tuple[Call, Any]]:
    """For some of the `calls`: the pure function, and its tree or what makes each replicate's own input."""
    tree, small = calls()["HKY85"].args[0], calls()["HKY85, 100 sites on gene trees"].args[0].given_trees
    grown = partial(pure.species_tree, birth=1.0, death=0.3, until_extant=100, capacity=512)
    capacities = {"families": 128, "events": 2048, "copies": 8192}
    genes = partial(pure.genomes, tree=small, duplication=0.2, **DTL, **capacities)
    return {
        "Brownian motion": (pure.continuous, tree),
        "Brownian motion, a tree each": (pure.continuous, grown),
        "HKY85": (partial(pure.sequences, **DNA, length=1000), tree),
        "HKY85, a tree each": (partial(pure.sequences, **DNA, length=1000, tips=100), grown),
        "HKY85, 100 sites on gene trees": (partial(pure.sequences, **DNA, length=100, tips=2048), genes),
    }


def cases(on_a_card: OnACard, cards: Sequence[int]) -> dict[str, Callable[[], Found]]:
    """By name, a function that compiles the case and counts."""
    return {name: partial(_of_ordinary, call, on_a_card, cards) for name, call in calls().items()} | {
        f"{name}, in `pure`": partial(_of_pure, *given, calls()[name], on_a_card, cards)
        for name, given in in_pure().items()
    }
