"""Traits on a tree that may be traced."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zombi_jax.columns.fixed import TraitArrays, TreeArrays
from zombi_jax.engine.random import Level
from zombi_jax.errors import MAX_EVENTS, Status
from zombi_jax.models import ContinuousTrait, DiscreteTrait
from zombi_jax.pure.arguments import (
    OPTIONS,
    ROW,
    address_of,
    checked_tree,
    checking,
    follows_split,
    one_row,
    refuse_modifiers,
    spread,
    starts_of,
    status_on,
)
from zombi_jax.pure.loops import Program, run
from zombi_jax.rates.epochs import Epochs, merge_epochs
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.table import RateTable
from zombi_jax.traits import diffusion, process
from zombi_jax.traits.simulate import ContinuousSimulator, Mk
from zombi_jax.trees.branch_process import NO_LIMIT, BranchParams, Segment


@dataclass(frozen=True)
class Walking(Program):
    """A walk. Its buffer ends up with the value at each node."""

    def result(self, outcome: Any, buffers: Any, tables: Any) -> Any:
        return buffers


class Cuts(NamedTuple):
    """The rate map of one tree. The segments before `stop` are real, and `factors` is by segment and rate."""

    segments: Segment
    stop: Array
    start: Array
    end: Array
    factors: Array
    is_split: Any

    def params(self, data: Any, numbers: Any) -> BranchParams:
        return BranchParams(self.segments._replace(data=data), jnp.int32(0), self.stop, numbers)


def epochs_of(table: RateTable) -> Epochs | None:
    """The schedules of some rates, which may have no other modifiers."""
    for rate in table.rates:
        refuse_modifiers(table.keyword, rate, [OnTime])
    return one_row(merge_epochs(table.rates, (), ROW)) if any(x.modifiers for x in table.rates) else None


def _by_rate(columns: Sequence[Array]) -> Array:
    return jnp.stack([columns[0], *(columns[0] * each for each in columns[1:])], axis=1)


def cut(tree: TreeArrays, epochs: Epochs | None, splits: bool) -> Cuts:
    """Cut the branches where a schedule steps, and with `splits` after the instant of each speciation."""
    size, start, end = len(tree.parent), starts_of(tree), tree.end
    node, source = jnp.arange(size, dtype=jnp.int32), jnp.maximum(tree.parent, 0)
    if epochs is None and not splits:
        segments = Segment(node, source, jnp.ones(size, bool), None)
        return Cuts(segments, jnp.int32(tree.n_nodes), start, end, jnp.ones((size, 1)), None)
    ends = jnp.array([jnp.inf]) if epochs is None else epochs.ends
    last = jnp.searchsorted(ends, end, method="compare_all")
    first = jnp.minimum(jnp.searchsorted(ends, start, "right", method="compare_all"), last)
    follows = follows_split(tree) & splits
    counts = jnp.where(node < tree.n_nodes, last - first + 1 + follows, 0)
    node, place = spread(counts, size * (len(ends) + splits))
    is_split, closes = follows[node] & (place == 0), place == counts[node] - 1
    passed = jnp.maximum(place - follows[node], 0)
    epoch = first[node] + passed
    columns = [jnp.ones(len(node)) if x is None else x[epoch] for x in (epochs.factors if epochs else [None])]
    return Cuts(
        Segment(node, jnp.where(place == 0, source[node], node), closes, None),
        counts.sum(dtype=jnp.int32),
        jnp.where(passed == 0, start[node], ends[epoch - 1]),
        jnp.where(is_split, start[node], jnp.where(closes, end[node], ends[epoch])),
        _by_rate(columns),
        is_split if splits else None,
    )


def _averaged(cuts: Cuts, epochs: Epochs) -> Cuts:
    """Segments that no schedule has cut, with the mean of each rate's schedule. Only one may have any."""
    start, end = cuts.start[:, None], cuts.end[:, None]
    shares = jnp.diff(epochs.ends.clip(start, end), prepend=start) / jnp.where(end > start, end - start, 1)
    means = [
        jnp.ones(len(end)) if x is None else jnp.where(shares > 0, shares * x, 0).sum(axis=1)
        for x in epochs.factors
    ]
    return cuts._replace(factors=_by_rate(means))


def _padded(tree: TreeArrays, values: Array, status: Array, padding: float) -> tuple[Array, Array]:
    is_node = (jnp.arange(len(values)) < tree.n_nodes) & (status == 0)
    return jnp.where(is_node, values.T, padding).T, status


@partial(jax.jit, static_argnums=0)
def _diffuse(
    columns: Sequence[int], tree: TreeArrays, numbers: Any, epochs: Any, address: Array, status: Array
) -> tuple[Array, Array]:
    is_lone = epochs and sum(x is not None for x in epochs.factors) == 1 and numbers.reads_integrals(columns)
    cuts = cut(tree, None if is_lone else epochs, numbers.jump is not None)
    cuts = _averaged(cuts, epochs) if is_lone else cuts
    lengths, size = cuts.end - cuts.start, len(tree.parent)
    reach = jnp.sqrt(cuts.factors[:, columns] * lengths[:, None])
    data = diffusion.DiffusionSegment(reach, None if numbers.pull is None else lengths, None, cuts.is_split)
    program = Walking(diffusion.Gaussian(len(columns)), size, Level.CONTINUOUS)
    outcome, values = run(program, cuts.params(data, numbers), address, status_on(tree, status), NO_LIMIT)
    overflowed = (outcome.status == 0) & ~jnp.isfinite(values).all()
    return _padded(tree, values, jnp.where(overflowed, int(Status.RATE_OVERFLOW), outcome.status), jnp.nan)


def continuous(
    key: Any,
    tree: Any,
    *,
    start: Any = 0.0,
    rate: Any = 1.0,
    reverts_to: Any = None,
    pull: Any = None,
    correlation: Any = None,
    at_speciation: Any = None,
    name: str | None = None,
) -> TraitArrays:
    """Brownian motion or an Ornstein-Uhlenbeck process, as from `traits.simulate_continuous`.

    The only modifier is `OnTime`. Several traits are on a last axis of `values`, in the order of their dict.
    """
    optional = {"reverts_to": reverts_to, "pull": pull, "correlation": correlation, "name": name}
    with checking() as verdict:
        model = ContinuousTrait.of(rate=rate, start=start, at_speciation=at_speciation, **optional)
        tree, trait = checked_tree(tree), ContinuousSimulator(model, OPTIONS)
        status, numbers, epochs = verdict(trait.numbers()), one_row(trait.params(ROW)), epochs_of(trait.table)
        address = address_of(key, trait.label)
        values, status = _diffuse(tuple(trait.columns), tree, numbers, epochs, address, status)
    return TraitArrays(tree, values if trait.names else values[:, 0], status)


@jax.jit
def _switch(
    tree: TreeArrays, numbers: Any, epochs: Any, address: Array, status: Array, max_events: int
) -> tuple[Array, Array]:
    cuts = cut(tree, epochs, numbers.hop is not None)
    params = cuts.params(process.MkSegment(cuts.start, cuts.end, cuts.factors, cuts.is_split), numbers)
    program = Walking(process.MkProcess(), len(tree.parent), Level.DISCRETE)
    outcome, values = run(program, params, address, status_on(tree, status), max_events)
    return _padded(tree, values, outcome.status, -1)


def discrete(
    key: Any,
    tree: Any,
    *,
    states: Any,
    switch: Any,
    start: Any = None,
    at_speciation: Any = None,
    name: str | None = None,
    max_events: int = MAX_EVENTS,
) -> TraitArrays:
    """An Mk trait at the nodes, as from `traits.simulate_discrete`. The only modifier is `OnTime`."""
    given = {"states": states, "switch": switch, "start": start, "at_speciation": at_speciation}
    with checking() as verdict:
        mk = Mk(DiscreteTrait.of(**given, max_events=max_events, name=name), OPTIONS)
        tree, numbers, epochs = checked_tree(tree), one_row(mk.trait.params(ROW)), epochs_of(mk.table)
        status, address = verdict(mk.numbers(), numbers), address_of(key, mk.label)
        return TraitArrays(tree, *_switch(tree, numbers, epochs, address, status, mk.model.max_events))
