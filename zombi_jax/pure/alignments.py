"""`pure.sequences`: an alignment on a tree that may be traced.

The sites are drawn in blocks by `sequences/draws.py`, as in the ordinary call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from zombi_jax.columns.fixed import AlignmentArrays, TreeArrays
from zombi_jax.engine.batches import batched, by_platform, in_turn
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Level, Stream, factors_level
from zombi_jax.engine.xla import get, in_any_lane, put
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.inputs.traced import refuse_traced
from zombi_jax.models import Substitutions
from zombi_jax.pure.arguments import (
    ROW,
    KeyLike,
    TreeLike,
    address_of,
    checked_tree,
    checking,
    clade_sums,
    follows_split,
    one_row,
    refuse_modifiers,
    status_on,
    stream_at,
)
from zombi_jax.pure.loops import Program, run
from zombi_jax.pure.traits import cut
from zombi_jax.rates.epochs import Epochs, merge_epochs
from zombi_jax.rates.factors import Spreads, spreads_of
from zombi_jax.rates.modifiers import ByLineage, FromParent, OnTime
from zombi_jax.rates.rate import RateLike
from zombi_jax.sequences import draws
from zombi_jax.sequences.draws import BLOCK, MAX_DEPTH, AlphabetConfig, Block, DrawTables
from zombi_jax.sequences.partitions import PartitionArrays, checked_partitions
from zombi_jax.sequences.process import write
from zombi_jax.sequences.substitution import SubstitutionModel
from zombi_jax.trees.branch_process import NO_LIMIT
from zombi_jax.trees.nodes import EXTANT
from zombi_jax.trees.random_factors import RandomFactors


@dataclass(frozen=True)
class _Drawing(Program):
    """Keeps the random rate factor of each branch. The spare last entry takes the steps that log none."""

    def tables(self) -> Array:
        return jnp.ones(self.capacity + 1)

    def keep(self, params: PyTree, tables: Array, change: Change) -> Array:
        return put(tables, jnp.where(change.logged, change.state.slot, self.capacity), change.record[0])


def _exposures(
    tree: TreeArrays, epochs: Epochs | None, spreads: Spreads, address: Array, status: Array
) -> Float[Array, " node"]:
    """The integral of the modifiers along each branch, which is its substitutions at a base rate of 1."""
    cuts, size = cut(tree, epochs, False), len(tree.parent)
    segments = jnp.where(
        jnp.arange(len(cuts.end)) < cuts.stop, cuts.factors[:, 0] * (cuts.end - cuts.start), 0
    )
    exposures = segments if epochs is None else jnp.zeros(size).at[cuts.segments.node].add(segments)
    if not spreads.vary:
        return exposures
    params = cut(tree, None, False).params(follows_split(tree), (spreads,))
    program = _Drawing(RandomFactors(1), size, factors_level(Level.SEQUENCES))
    return exposures * run(program, params, address, status, NO_LIMIT)[1][:-1]


class _Traversal(NamedTuple):
    """The branches that lead to an extant tip, with parents first.

    Sequences are kept in a table, whose row 0 has the founding sequence. Branch `i` fills row `i + 1`.

    Attributes:
        nodes: The node of each branch.
        sources: The row that has the sequence at the start of each branch.
        n_branches: How many branches are not padding.
        tips: The rows of the extant tips.
    """

    nodes: Array
    sources: Array
    n_branches: Array
    tips: Array


def _traversal(tree: TreeArrays, is_tip: Array, max_tips: int) -> _Traversal:
    leads = clade_sums(tree, jnp.int32(is_tip)) > 0
    nodes, rows = jnp.int32(jnp.flatnonzero(leads, size=len(leads))), jnp.cumsum(leads, dtype=jnp.int32)
    sources = jnp.where(tree.parent < 0, 0, rows[tree.parent])[nodes]
    return _Traversal(nodes, sources, rows[-1], rows[jnp.flatnonzero(is_tip, size=max_tips)])


class _Task(NamedTuple):
    status: Array
    stream: Stream
    traversal: _Traversal
    lengths: Array
    tables: DrawTables


def _alone(config: AlphabetConfig, partition: int, sites: int, task: _Task) -> Array:
    """Simulate one partition of one replicate, and return its states as tips x sites."""
    traversal, width = task.traversal, min(sites, BLOCK)
    count = jnp.where(task.status == 0, traversal.n_branches, 0)

    def one_block(number: Array) -> Array:
        stream = draws.block_stream(task.stream, 0, partition, number)
        block = Block(stream, jnp.int32(0), jnp.int32(0), jnp.minimum(sites - number * BLOCK, BLOCK))
        classes = draws.draw_classes(config, task.tables, block)[1]

        def next_branch(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            done, ends, last = carry
            node = get(traversal.nodes, done)
            length = jnp.where(done < count, get(task.lengths, node), 0)
            start = write(last, 0, get(ends, get(traversal.sources, done)))
            end = draws.draw_end(config, task.tables, block, classes, node, length, start)
            return done + 1, put(ends, done + 1, end[:width]), end

        # A CPU copies a row fastest into a part of a longer sequence.
        founder = jnp.pad(draws.draw_founder(config, task.tables, block), (0, 1))
        first = (
            jnp.int32(0),
            put(jnp.zeros((len(traversal.nodes) + 1, width), config.dtype), 0, founder[:width]),
            founder,
        )
        ends = lax.while_loop(lambda carry: in_any_lane(carry[0] < count), next_branch, first)[1]
        return ends[traversal.tips]

    blocks = lax.map(one_block, jnp.arange(-(-sites // BLOCK), dtype=jnp.int32))
    return blocks.swapaxes(0, 1).reshape(len(traversal.tips), -1)[:, :sites]


def _run_batch(config: AlphabetConfig, partition: int, sites: int, axes: PyTree, tasks: _Task) -> Array:
    alone = partial(_alone, config, partition, sites)
    return by_platform(partial(in_turn, alone, axes), jax.vmap(alone, (axes,)), tasks)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _evolve(
    sites: tuple[int, ...],
    max_tips: int,
    depth: int,
    tree: TreeArrays,
    partition_arrays: list[PartitionArrays],
    clock: tuple[PyTree, Epochs | None, Spreads],
    address: Array,
    status: Array,
) -> AlignmentArrays:
    tree, partition_arrays, (scale, epochs, spreads) = lax.stop_gradient((tree, partition_arrays, clock))
    status, is_tip = status_on(tree, status), tree.fate == EXTANT
    lengths = scale * _exposures(tree, epochs, spreads, address, status)
    longest = lengths.max() * jnp.max(jnp.stack([each.speeds.max() for each in partition_arrays]))
    limit = jnp.where((longest >= 2.0**depth) | (is_tip.sum() > max_tips), int(Status.SIZE_LIMIT), 0)
    limit = jnp.where(jnp.isfinite(longest), limit, int(Status.RATE_OVERFLOW))
    status = jnp.where(status == 0, limit, status).astype(jnp.int8)
    traversal, stream = _traversal(tree, is_tip, max_tips), stream_at(address, Level.SEQUENCES)
    columns = [jnp.zeros((max_tips, 0), partition_arrays[0].config.dtype)]
    for partition, (count, arrays) in enumerate(zip(sites, partition_arrays, strict=True)):
        task = _Task(status, stream, traversal, lengths, arrays.draw_tables(depth))
        columns += [batched(partial(_run_batch, arrays.config, partition, count), task)] if count else []
    filled = jnp.where(status == 0, is_tip.sum(dtype=jnp.int32), 0)
    return AlignmentArrays(
        jnp.where(jnp.arange(max_tips)[:, None] < filled, jnp.hstack(columns), -1), filled, status
    )


def sequences(
    key: KeyLike,
    tree: TreeLike,
    *,
    tips: int | None = None,
    model: SubstitutionModel | None = None,
    length: int | None = None,
    partitions: Sequence[tuple[SubstitutionModel, int]] | None = None,
    substitution: RateLike = 1.0,
    divergence: ArrayLike | None = None,
    depth: int = 16,
) -> AlignmentArrays:
    """Simulate one alignment on a species tree or a phylogram, as `sequences.simulate_sequences` does.

    A replicate that needs more than the capacity `tips` or `depth` gets the status `SIZE_LIMIT`.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        tips: The most extant tips. By default the tree's own number or, for arrays that are JAX's, the most
            that a binary tree of its capacity can have.
        model, length, partitions, divergence: As in the ordinary call. Lengths must not be traced.
        substitution: The rate, whose modifiers may be `OnTime`, `FromParent` and `ByLineage`.
        depth: The capacity for long branches: the fastest site may expect `2**depth` substitutions on one.
    """
    depth = whole_number("depth", depth, 0, MAX_DEPTH)
    with checking() as model_status:
        tree, given = checked_tree(tree), checked_partitions(model, length, partitions)
        if not given:
            raise TypeError("a pure function makes no phylograms, so it needs a model")
        checked = Substitutions.of(substitution=substitution, divergence=divergence)
        rate, divergence = checked.substitution, checked.divergence
        refuse_modifiers("substitution", rate, [OnTime, FromParent, ByLineage])
        numbers = checked.numbers()
        for each in given:
            refuse_traced("length", each.sites)
            numbers |= each.numbers()
        if tips is None:
            is_known = isinstance(tree.fate, np.ndarray)
            tips = max(1, int(np.sum(tree.fate == EXTANT))) if is_known else (len(tree.fate) + 1) // 2
        max_tips = whole_number("tips", tips, 1, MAX_CAPACITY)
        partition_arrays = [each.arrays(ROW) for each in given]
        status = model_status(numbers, partition_arrays)
        epochs = one_row(merge_epochs([rate], (), ROW)) if rate.of_kind(OnTime) else None
        scale = rate.base if divergence is None else divergence / jnp.asarray(tree.age)
        clock, sites = (scale, epochs, one_row(spreads_of(rate, ROW))), tuple(int(x.sites) for x in given)
        return _evolve(sites, max_tips, depth, tree, partition_arrays, clock, address_of(key), status)
