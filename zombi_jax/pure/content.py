"""`pure.joint_genomes`: one tree together with the gene families that drive it."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.fixed import GenomeArrays
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.embedded import Embedded
from zombi_jax.engine.job import Job
from zombi_jax.engine.recorders import Log
from zombi_jax.engine.staging import staged
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.process import MAX_GENOME_CELLS
from zombi_jax.genomes.forest import species_index_of
from zombi_jax.genomes.live import trait_history
from zombi_jax.joint.content import LEAST_CELLS
from zombi_jax.joint.content_simulate import ContentChunk, ContentSimulator
from zombi_jax.models import GeneDependent, public_call
from zombi_jax.pure.arguments import OPTIONS, KeyLike, checked_model, checking
from zombi_jax.pure.families import Capacities, GeneHistory, checked_cells
from zombi_jax.pure.gene_trees import HistorySizes, genome_arrays, history_sizes
from zombi_jax.pure.on_tree import tree_part
from zombi_jax.pure.scores import with_scores
from zombi_jax.pure.species import job_for, tree_of
from zombi_jax.trees.nodes import nodes_of


def _grow(job: Job, status: Array, nodes: int, sizes: Capacities, room: HistorySizes) -> GenomeArrays:
    batch = Embedded(Log(nodes + room.records + (room.switches or 0)), status=status)(job)
    outcomes, counts = batch.outcomes, batch.outcomes.summary
    overflows = (2 * counts.speciations + 1 > nodes) | (counts.families > sizes.families)
    status = jnp.where((outcomes.status == 0) & overflows, int(Status.SIZE_LIMIT), outcomes.status)
    outcomes = outcomes._replace(status=status, records=outcomes.records * (status == 0))
    part = ContentChunk.without_trait(batch._replace(outcomes=outcomes), job.ids)
    tree, columns = tree_of(part, nodes), {name: column[0] for name, column in part.columns.items()}
    index, trait = species_index_of(nodes_of(tree_part(tree)), np.zeros(1, int)), None
    if room.switches is not None:
        records = Table.of(outcomes.records, batch.records)
        trait = trait_history(records, counts.start, index, part.columns["status"] == 0)
    history = GeneHistory(
        part.tables[log.GENES],
        columns["families"],
        job.params.numbers.founders[0],
        {name: columns[name] for name in log.FAMILY_EVENTS},
        tree.status,
        index,
        tree.scores,
        trait,
    )
    return genome_arrays(history, sizes, room, tree._replace(scores=None))


@public_call(GeneDependent, pure=True)
def joint_genomes(
    key: KeyLike,
    *,
    capacity: int,
    families: int,
    events: int,
    copies: int | None = None,
    tips: int | None = None,
    genes: int | None = None,
    switches: int | None = None,
    **keywords: Any,
) -> GenomeArrays:
    """Simulate one tree together with the gene families that drive it, as `joint.simulate_joint` does.

    A replicate that needs more than one of the capacities gets the status `SIZE_LIMIT`.

    Args:
        key: A JAX key, or one from `pure.key`.
        capacity: The most nodes, as in `species_tree`.
        tips: The most lineages that are alive at one time. By default all that fit the capacity.
        families, events, copies, genes, switches: As for `genomes`.
        keywords: Those of the model, as in the ordinary call. Build the `genome` and the `trait` inside your
            function to give them traced rates.
    """
    with checking() as model_status:
        if keywords.get("genome") is None:
            raise TypeError(
                "joint_genomes needs genome=genomes.genome(...); for a trait alone, use pure.joint"
            )
        simulator = ContentSimulator(checked_model(GeneDependent, keywords), OPTIONS)
        job, status = job_for(key, simulator, model_status, capacity)
        given = {"families": families, "tips": (capacity + 1) // 2 if tips is None else tips}
        families, tips = (whole_number(name, size, 1, MAX_CAPACITY) for name, size in given.items())
        genes = 4 * families if genes is None else whole_number("genes", genes, 1, MAX_CAPACITY)
        sizes = checked_cells(Capacities(families, tips, 1, genes, 1))
        room = history_sizes(simulator.model.content, families, events, copies, switches, ())
        job = replace(
            job, capacity=min(max(genes + 2, LEAST_CELLS) << (tips - 1).bit_length(), MAX_GENOME_CELLS)
        )
        return with_scores(
            lax.stop_gradient(staged(_grow, job, status, int(capacity), sizes, room)), simulator
        )
