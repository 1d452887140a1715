"""Sequences on a tree that may be traced."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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
from zombi_jax.rates.epochs import merge_epochs
from zombi_jax.rates.factors import Spreads, spreads_of
from zombi_jax.rates.modifiers import ByLineage, FromParent, OnTime
from zombi_jax.sequences import draws
from zombi_jax.sequences.draws import BLOCK, MAX_DEPTH, AlphabetConfig, Block, DrawTables
from zombi_jax.sequences.partitions import PartitionArrays, checked_partitions
from zombi_jax.sequences.process import write
from zombi_jax.trees.branch_process import NO_LIMIT
from zombi_jax.trees.nodes import EXTANT
from zombi_jax.trees.random_factors import RandomFactors


@dataclass(frozen=True)
class _Drawing(Program):
    """Keeps the factor of each branch. The last entry takes what is not logged."""

    def tables(self) -> Array:
        return jnp.ones(self.capacity + 1)

    def keep(self, params: Any, tables: Array, change: Change) -> Array:
        return put(tables, jnp.where(change.logged, change.state.slot, self.capacity), change.record[0])


def _exposures(tree: TreeArrays, epochs: Any, spreads: Spreads, address: Array, status: Array) -> Array:
    """The integral of the modifiers along each branch."""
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


class _Route(NamedTuple):
    """The first `visits` of `nodes` lead to an extant tip.

    Visit `i` goes from row `sources[i]` to row `i + 1`. Row 0 has the founder, and `tips` are wanted.
    """

    nodes: Array
    sources: Array
    visits: Array
    tips: Array


def _route(tree: TreeArrays, is_tip: Array, room: int) -> _Route:
    leads = clade_sums(tree, jnp.int32(is_tip)) > 0
    nodes, rows = jnp.int32(jnp.flatnonzero(leads, size=len(leads))), jnp.cumsum(leads, dtype=jnp.int32)
    sources = jnp.where(tree.parent < 0, 0, rows[tree.parent])[nodes]
    return _Route(nodes, sources, rows[-1], rows[jnp.flatnonzero(is_tip, size=room)])


class _Task(NamedTuple):
    status: Array
    stream: Stream
    route: _Route
    lengths: Array
    laws: DrawTables


def _alone(form: AlphabetConfig, partition: int, sites: int, task: _Task) -> Array:
    """Tips x sites of one partition."""
    route, width = task.route, min(sites, BLOCK)
    count = jnp.where(task.status == 0, route.visits, 0)

    def one_block(number: Array) -> Array:
        stream = draws.block_stream(task.stream, 0, partition, number)
        block = Block(stream, jnp.int32(0), jnp.int32(0), jnp.minimum(sites - number * BLOCK, BLOCK))
        classes = draws.draw_classes(form, task.laws, block)[1]

        def visit(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            done, ends, last = carry
            node = get(route.nodes, done)
            length = jnp.where(done < count, get(task.lengths, node), 0)
            start = write(last, 0, get(ends, get(route.sources, done)))
            end = draws.draw_end(form, task.laws, block, classes, node, length, start)
            return done + 1, put(ends, done + 1, end[:width]), end

        # A CPU copies a row fastest into a part of a longer sequence.
        founder = jnp.pad(draws.draw_founder(form, task.laws, block), (0, 1))
        first = (
            jnp.int32(0),
            put(jnp.zeros((len(route.nodes) + 1, width), form.dtype), 0, founder[:width]),
            founder,
        )
        return lax.while_loop(lambda carry: in_any_lane(carry[0] < count), visit, first)[1][route.tips]

    blocks = lax.map(one_block, jnp.arange(-(-sites // BLOCK), dtype=jnp.int32))
    return blocks.swapaxes(0, 1).reshape(len(route.tips), -1)[:, :sites]


def _drive(form: AlphabetConfig, partition: int, sites: int, axes: Any, tasks: _Task) -> Array:
    alone = partial(_alone, form, partition, sites)
    return by_platform(partial(in_turn, alone, axes), jax.vmap(alone, (axes,)), tasks)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _evolve(
    sites: tuple[int, ...],
    room: int,
    depth: int,
    tree: TreeArrays,
    stretches: list[PartitionArrays],
    clock: tuple[Any, ...],
    address: Array,
    status: Array,
) -> AlignmentArrays:
    tree, stretches, (scale, epochs, spreads) = lax.stop_gradient((tree, stretches, clock))
    status, is_tip = status_on(tree, status), tree.fate == EXTANT
    lengths = scale * _exposures(tree, epochs, spreads, address, status)
    longest = lengths.max() * jnp.max(jnp.stack([each.speeds.max() for each in stretches]))
    limit = jnp.where((longest >= 2.0**depth) | (is_tip.sum() > room), int(Status.SIZE_LIMIT), 0)
    limit = jnp.where(jnp.isfinite(longest), limit, int(Status.RATE_OVERFLOW))
    status = jnp.where(status == 0, limit, status).astype(jnp.int8)
    route, stream = _route(tree, is_tip, room), stream_at(address, Level.SEQUENCES)
    columns = [jnp.zeros((room, 0), stretches[0].config.dtype)]
    for partition, (count, stretch) in enumerate(zip(sites, stretches, strict=True)):
        task = _Task(status, stream, route, lengths, stretch.draw_tables(depth))
        columns += [batched(partial(_drive, stretch.config, partition, count), task)] if count else []
    filled = jnp.where(status == 0, is_tip.sum(dtype=jnp.int32), 0)
    return AlignmentArrays(
        jnp.where(jnp.arange(room)[:, None] < filled, jnp.hstack(columns), -1), filled, status
    )


def sequences(
    key: Any,
    tree: Any,
    *,
    tips: int | None = None,
    model: Any = None,
    length: int | None = None,
    partitions: Any = None,
    substitution: Any = 1.0,
    divergence: Any = None,
    depth: int = 16,
) -> AlignmentArrays:
    """An alignment on a species tree or a phylogram, as from `sequences.simulate_sequences`.

    Args:
        tips: The room for extant tips. By default, all that a binary tree of its capacity can have.
        depth: The room for long branches: the fastest site may have `2**depth` substitutions on one.
    """
    depth = whole_number("depth", depth, 0, MAX_DEPTH)
    with checking() as verdict:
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
        room, stretches = whole_number("tips", tips, 1, MAX_CAPACITY), [each.arrays(ROW) for each in given]
        status = verdict(numbers, stretches)
        epochs = one_row(merge_epochs([rate], (), ROW)) if rate.of_kind(OnTime) else None
        scale = rate.base if divergence is None else divergence / jnp.asarray(tree.age)
        clock, sites = (scale, epochs, one_row(spreads_of(rate, ROW))), tuple(int(x.sites) for x in given)
        return _evolve(sites, room, depth, tree, stretches, clock, address_of(key), status)
