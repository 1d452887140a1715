"""`pure.species_tree` and `pure.joint`: one birth-death tree, alone or with a trait that drives it."""

from dataclasses import dataclass, replace
from typing import Any, cast

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PyTree

from zombi_jax.columns.fixed import HistoryArrays, PathArrays, TraitArrays, TreeArrays
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.columns.scores import SCORES
from zombi_jax.engine.aliases import AnyArray, BoolScalar, IntScalar, Params, Record, State
from zombi_jax.engine.embedded import Embedded, run_embedded
from zombi_jax.engine.job import Batch, Job
from zombi_jax.engine.process import Change
from zombi_jax.engine.recorders import Log, Recorder, Write
from zombi_jax.engine.staging import staged
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.joint.chunk import ContinuousChunk, JointChunk
from zombi_jax.joint.continuous import NO_PATH
from zombi_jax.joint.process import ON_BRANCH
from zombi_jax.models import BirthDeath, StateDependent, ValueDependent, public_call
from zombi_jax.models.joint import joint_model
from zombi_jax.pure.arguments import (
    OPTIONS,
    ROW,
    KeyLike,
    ModelStatus,
    address_of,
    addressed,
    checked_model,
    checking,
    history_arrays,
    padded_values,
)
from zombi_jax.pure.scores import with_scores
from zombi_jax.rates.rate import RateLike
from zombi_jax.rates.switching import STATE
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import pool
from zombi_jax.species.chunk import Chunk
from zombi_jax.species.pruning import pruned
from zombi_jax.species.simulate import TreeSimulator, age_job
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.nodes import SPECIATION, nodes_of


@dataclass(frozen=True)
class _TreeLog(Log):
    """The log of a tree that may have so many `nodes`."""

    nodes: int

    def overflows(self, state: State, records: IntScalar) -> BoolScalar:
        return (state.living.next_id > self.nodes) | super().overflows(state, records)


@dataclass(frozen=True)
class _WithoutSwitches(Recorder):
    """Keeps the log of a joint run's tree, and in place of its switches the latest state of each node.

    So any number of switches fits.
    """

    nodes: int

    def tables(self, record: Record) -> PyTree:
        return Log(self.nodes).tables(record._replace(state=None)), jnp.zeros(self.nodes, STATE)

    def writes(self, params: Params, place: IntScalar, change: Change) -> PyTree:
        record, living = change.record, change.state.living
        # Each lineage that is no longer living has ended with one record of the tree.
        place = jnp.where(record.fate < ON_BRANCH, living.next_id - living.size - 1, -1)
        daughters = jnp.where(record.fate == SPECIATION, living.next_id - jnp.array([1, 2], jnp.int32), -1)
        log = Log(self.nodes).writes(params, place, change._replace(record=record._replace(state=None)))
        return log, Write(jnp.append(daughters, record.lineage), record.state)

    def overflows(self, state: State, records: IntScalar) -> BoolScalar:
        return state.living.next_id > self.nodes


def _draw_ages(job: Job, status: Array) -> Float[AnyArray, " replicate"]:
    return run_embedded(job, Recorder(), status)[0].summary


def job_for(
    key: KeyLike, simulator: TreeSimulator, model_status: ModelStatus, nodes: int
) -> tuple[Job, Array]:
    """The job that grows a tree of at most so many nodes, and the status with which it starts."""
    leaves = (whole_number("capacity", nodes, 1, MAX_CAPACITY) + 1) // 2
    status, ages = model_status(simulator), None
    if first := age_job(simulator.model, 0, range(1), ROW):
        ages = staged(_draw_ages, addressed(first, key), status)
    job = simulator.job(0, range(1), ROW, ages)
    return replace(addressed(job, key), capacity=leaves), model_status(simulator, job.params)


def tree_of(part: Part, size: int) -> TreeArrays:
    """The one tree of a part, in arrays with room for `size` nodes."""
    nodes, columns = nodes_of(part), {name: column[0] for name, column in part.columns.items()}
    table = Table(nodes.offsets, {})
    return TreeArrays(
        parent=table.masked(nodes.parent[:size], -1),
        end=table.masked(nodes.end[:size], 0),
        fate=table.masked(nodes.fate[:size], -1),
        n_nodes=table.counts[0],
        age=columns["age"],
        attempts=columns["attempts"].astype(jnp.int32),
        status=columns["status"],
        scores=columns.get(SCORES),
    )


def _grow(job: Job, status: Array, nodes: int, prunes: bool) -> TreeArrays:
    part = Chunk.part_of(Embedded(_TreeLog(nodes, nodes), status=status)(job), job.ids)
    return tree_of(pruned(part) if prunes else part, nodes)


def _grow_with_states(job: Job, status: Array, nodes: int) -> tuple[TreeArrays, Array]:
    outcomes, (log, latest) = run_embedded(job, _WithoutSwitches(nodes), status)
    counts, is_complete = outcomes.summary, outcomes.status == 0
    ended = jnp.where(is_complete, 2 * counts.speciations + 1 - counts.n_extant, 0)
    log = pool.Record(*log[:3])
    tree = tree_of(Chunk.part_of(Batch(outcomes._replace(records=ended), log, 0), job.ids), nodes)
    # A root that met no event still has the state that an earlier attempt wrote.
    states = jnp.where(outcomes.records == 0, counts.start, latest)
    return tree, jnp.where(tree.fate < 0, -1, states)


def _grow_with_values(job: Job, status: Array, nodes: int) -> tuple[TreeArrays, Array]:
    batch = Embedded(_TreeLog(nodes, nodes), status=status)(job)
    outcomes, values = batch.outcomes, batch.records.value
    overflows = (~jnp.isfinite(values) & (jnp.arange(len(values)) < outcomes.records)).any()
    status = jnp.where((outcomes.status == 0) & overflows, int(Status.RATE_OVERFLOW), outcomes.status)
    part = ContinuousChunk.part_of(batch._replace(outcomes=outcomes._replace(status=status)), job.ids)
    tree = tree_of(part, nodes)
    return tree, padded_values(part.tables[VALUES], "value", nodes, tree.status)


def _grow_with_history(
    job: Job, status: Array, nodes: int, switches: int
) -> tuple[TreeArrays, Array, dict[str, Array]]:
    batch = Embedded(_TreeLog(nodes + switches, nodes), status=status)(job)
    outcomes, counts = batch.outcomes, batch.outcomes.summary
    too_many = outcomes.records - (2 * counts.speciations + 1 - counts.n_extant) > switches
    status = jnp.where((outcomes.status == 0) & too_many, int(Status.SIZE_LIMIT), outcomes.status)
    part = JointChunk.part_of(batch._replace(outcomes=outcomes._replace(status=status)), job.ids)
    history = history_arrays(part.columns["start"][0], part.tables[SWITCHES], switches, status[0])
    return tree_of(part, nodes), padded_values(part.tables[VALUES], "value", nodes, status[0]), history


@public_call(BirthDeath, pure=True)
def species_tree(
    key: KeyLike, birth: RateLike, death: RateLike = 0.0, *, capacity: int, **keywords: Any
) -> TreeArrays:
    """Simulate one birth-death tree, as `species.simulate_species_tree` does.

    Args:
        key: A JAX key, or one from `pure.key`.
        birth, death: The rates of speciation and extinction. They may be traced, like all the model's
            numbers.
        capacity: The most nodes. A tree with `n` leaves, the extinct ones included, has `2 * n - 1`. An
            attempt that needs more ends the replicate with the status `SIZE_LIMIT`. With
            `record="extant"`, only `n_extant` spares the room for the extinct and unsampled lineages.
        keywords: The other keywords of the model, such as when the tree stops, as in the ordinary call.
    """
    with checking() as model_status:
        model = checked_model(BirthDeath, keywords | {"birth": birth, "death": death})
        simulator = TreeSimulator(model, OPTIONS)
        job, status = job_for(key, simulator, model_status, capacity)
        return with_scores(staged(_grow, job, status, int(capacity), model.is_pruned), simulator)


@public_call(StateDependent, pure=True)
def joint(key: KeyLike, *, capacity: int, switches: int | None = None, **keywords: Any) -> TraitArrays:
    """Simulate one tree together with a trait that drives it, as `joint.simulate_joint` does.

    Args:
        key: A JAX key, or one from `pure.key`.
        capacity: The most nodes, as in `species_tree`.
        switches: The most switches to keep. With it the result has a `history`, and can drive a later level.
            A replicate with more gets the status `SIZE_LIMIT`.
        keywords: Those of the model, as in the ordinary call. Build the `trait` inside your function to give
            it traced rates.
    """
    with checking() as model_status:
        if keywords.get("genome") is not None:
            raise TypeError("a tree with a genome has capacities of its own; use pure.joint_genomes")
        model = checked_model(joint_model(keywords), keywords)
        simulator = cast(TreeSimulator, simulator_for(model, OPTIONS))
        arguments = *job_for(key, simulator, model_status, capacity), int(capacity)
        if isinstance(model, ValueDependent):
            if switches is not None:
                raise ValueError("switches is for a discrete trait")
            tree, values = staged(_grow_with_values, *arguments)
            tree = with_scores(tree, simulator)
            path = PathArrays(address_of(key), {}, None, (), NO_PATH)
            return TraitArrays(tree, values, tree.status, path=path, scores=tree.scores)
        if switches is None:
            tree, states = staged(_grow_with_states, *arguments)
            tree = with_scores(tree, simulator)
            return TraitArrays(tree, states, tree.status, scores=tree.scores)
        switches = whole_number("switches", switches, 1, MAX_CAPACITY)
        tree, states, history = staged(_grow_with_history, *arguments, switches)
    names = tuple(simulator.layout()["states"])
    tree, kept = with_scores(tree, simulator), HistoryArrays(**history, states=names, streams=())
    return TraitArrays(tree, states, tree.status, kept, scores=tree.scores)
