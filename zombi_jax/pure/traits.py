"""`pure.continuous` and `pure.discrete`: traits on a tree that may be traced.

`cut` builds the rate map of such a tree in JAX, with the branch segments that the ordinary call has.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.columns.fixed import TraitArrays, TreeArrays
from zombi_jax.engine.lane import Outcome
from zombi_jax.engine.random import Level
from zombi_jax.errors import MAX_EVENTS, Status
from zombi_jax.inputs.starts import StartLike
from zombi_jax.models import ContinuousTrait, DiscreteTrait
from zombi_jax.pure.arguments import (
    OPTIONS,
    ROW,
    KeyLike,
    TreeLike,
    address_of,
    checked_tree,
    checking,
    follows_split,
    one_row,
    ragged_index,
    refuse_modifiers,
    starts_of,
    status_on,
)
from zombi_jax.pure.loops import Program, run
from zombi_jax.rates.epochs import Epochs, merge_epochs
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import RatesLike
from zombi_jax.rates.switching import StatesLike, SwitchParams
from zombi_jax.rates.table import RateTable
from zombi_jax.traits import diffusion, process
from zombi_jax.traits.simulate import ContinuousSimulator, MkSimulator
from zombi_jax.trees.branch_process import NO_LIMIT, BranchParams, Segment

ByTrait = ArrayLike | Mapping[str, ArrayLike]  # one value for all traits, or one for each by name


@dataclass(frozen=True)
class _NodeValues(Program):
    """Runs a process down the branches.

    Its result is the process's buffer, which has the value at each node.
    """

    def result(self, outcome: Outcome, buffers: PyTree, tables: PyTree) -> PyTree:
        return buffers


class TreeSegments(NamedTuple):
    """The rate map of one tree: its branches cut into segments, on each of which all rates are constant.

    Attributes:
        segments: For each segment, its node, where its starting value comes from, and whether it ends its
            branch.
        stop: How many segments are not padding.
        start, end: The times between which each segment lies.
        factors: The product of the modifiers of each rate on each segment.
        is_split: Whether a segment stands for the instant of a speciation. None if there are no such
            segments.
    """

    segments: Segment
    stop: Int[Array, ""]
    start: Float[Array, " segment"]
    end: Float[Array, " segment"]
    factors: Float[Array, "segment rate"]
    is_split: Bool[Array, " segment"] | None

    def params(self, data: PyTree, numbers: PyTree) -> BranchParams:
        """The parameters of a process on these segments, with its `data` by segment and its model's
        `numbers`.
        """
        return BranchParams(self.segments._replace(data=data), jnp.int32(0), self.stop, numbers)


def epochs_of(table: RateTable) -> Epochs | None:
    """The merged `OnTime` schedules of some rates, or None if they have none. Other modifiers are refused."""
    for rate in table.rates:
        refuse_modifiers(table.keyword, rate, [OnTime])
    return one_row(merge_epochs(table.rates, (), ROW)) if any(x.modifiers for x in table.rates) else None


def _by_rate(columns: Sequence[Array]) -> Array:
    """Factors as segments x rates. The first column is shared by all rates, so it multiplies the others."""
    return jnp.stack([columns[0], *(columns[0] * each for each in columns[1:])], axis=1)


def cut(tree: TreeArrays, epochs: Epochs | None, splits: bool) -> TreeSegments:
    """Cut the branches wherever a schedule steps.

    With `splits`, a branch that starts at a speciation also gets a first segment of length 0, for the change
    that a trait may make at that instant.
    """
    size, start, end = len(tree.parent), starts_of(tree), tree.end
    node, source = jnp.arange(size, dtype=jnp.int32), jnp.maximum(tree.parent, 0)
    if epochs is None and not splits:
        segments = Segment(node, source, jnp.ones(size, bool), None)
        return TreeSegments(segments, jnp.int32(tree.n_nodes), start, end, jnp.ones((size, 1)), None)
    ends = jnp.array([jnp.inf]) if epochs is None else epochs.ends
    last = jnp.searchsorted(ends, end, method="compare_all")
    first = jnp.minimum(jnp.searchsorted(ends, start, "right", method="compare_all"), last)
    follows = follows_split(tree) & splits
    counts = jnp.where(node < tree.n_nodes, last - first + 1 + follows, 0)
    node, place = ragged_index(counts, size * (len(ends) + splits))
    is_split, closes = follows[node] & (place == 0), place == counts[node] - 1
    passed = jnp.maximum(place - follows[node], 0)
    epoch = first[node] + passed
    columns = [jnp.ones(len(node)) if x is None else x[epoch] for x in (epochs.factors if epochs else [None])]
    return TreeSegments(
        Segment(node, jnp.where(place == 0, source[node], node), closes, None),
        counts.sum(dtype=jnp.int32),
        jnp.where(passed == 0, start[node], ends[epoch - 1]),
        jnp.where(is_split, start[node], jnp.where(closes, end[node], ends[epoch])),
        _by_rate(columns),
        is_split if splits else None,
    )


def _averaged(cuts: TreeSegments, epochs: Epochs) -> TreeSegments:
    """Give uncut segments the mean of a schedule over each of them. Only one rate may have a schedule.

    Brownian motion needs only the integral of its rate over a branch, so the branch need not be cut.
    """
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
    columns: Sequence[int],
    tree: TreeArrays,
    numbers: diffusion.DiffusionParams,
    epochs: PyTree,
    address: Array,
    status: Array,
) -> tuple[Array, Array]:
    is_lone = epochs and sum(x is not None for x in epochs.factors) == 1 and numbers.reads_integrals(columns)
    cuts = cut(tree, None if is_lone else epochs, numbers.jump is not None)
    cuts = _averaged(cuts, epochs) if is_lone else cuts
    lengths, size = cuts.end - cuts.start, len(tree.parent)
    reach = jnp.sqrt(cuts.factors[:, columns] * lengths[:, None])
    data = diffusion.DiffusionSegment(reach, None if numbers.pull is None else lengths, None, cuts.is_split)
    program = _NodeValues(diffusion.Gaussian(len(columns)), size, Level.CONTINUOUS)
    outcome, values = run(program, cuts.params(data, numbers), address, status_on(tree, status), NO_LIMIT)
    overflowed = (outcome.status == 0) & ~jnp.isfinite(values).all()
    return _padded(tree, values, jnp.where(overflowed, int(Status.RATE_OVERFLOW), outcome.status), jnp.nan)


def continuous(
    key: KeyLike,
    tree: TreeLike,
    *,
    start: ByTrait = 0.0,
    rate: RatesLike = 1.0,
    reverts_to: ByTrait | None = None,
    pull: ArrayLike | None = None,
    correlation: Mapping[tuple[str, str], ArrayLike] | None = None,
    at_speciation: ByTrait | None = None,
    name: str | None = None,
) -> TraitArrays:
    """Simulate Brownian motion or an Ornstein-Uhlenbeck process, as `traits.simulate_continuous` does.

    Several traits, named by dicts, are on a last axis of the result's `values`, in the order of their dict.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        rate: The variance gained in a unit of time. Its only modifier is `OnTime`.
        start, reverts_to, pull, correlation, at_speciation: As in the ordinary call. They may be traced.
        name: The name of the trait. Traits with different names are independent, even with the same key.
    """
    optional = {"reverts_to": reverts_to, "pull": pull, "correlation": correlation, "name": name}
    with checking() as model_status:
        model = ContinuousTrait.of(rate=rate, start=start, at_speciation=at_speciation, **optional)
        tree, trait = checked_tree(tree), ContinuousSimulator(model, OPTIONS)
        status, numbers, epochs = (
            model_status(trait.numbers()),
            one_row(trait.params(ROW)),
            epochs_of(trait.table),
        )
        address = address_of(key, trait.label)
        values, status = _diffuse(tuple(trait.columns), tree, numbers, epochs, address, status)
    return TraitArrays(tree, values if trait.names else values[:, 0], status)


@jax.jit
def _switch(
    tree: TreeArrays,
    numbers: SwitchParams,
    epochs: Epochs | None,
    address: Array,
    status: Array,
    max_events: int,
) -> tuple[Array, Array]:
    cuts = cut(tree, epochs, numbers.change_at_split is not None)
    params = cuts.params(process.MkSegment(cuts.start, cuts.end, cuts.factors, cuts.is_split), numbers)
    program = _NodeValues(process.MkProcess(), len(tree.parent), Level.DISCRETE)
    outcome, values = run(program, params, address, status_on(tree, status), max_events)
    return _padded(tree, values, outcome.status, -1)


def discrete(
    key: KeyLike,
    tree: TreeLike,
    *,
    states: StatesLike,
    switch: RatesLike,
    start: StartLike | None = None,
    at_speciation: ArrayLike | None = None,
    name: str | None = None,
    max_events: int = MAX_EVENTS,
) -> TraitArrays:
    """Simulate a discrete trait under the Mk model, as `traits.simulate_discrete` does.

    Every switch is drawn, but only the states at the nodes are kept, as indices into `states`.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        states: The names of the states, or their number.
        switch: The rates of change between them, which may be traced. Their only modifier is `OnTime`.
        start, at_speciation, max_events: As in the ordinary call. A traced `start` is a vector of
            probabilities.
        name: The name of the trait. Traits with different names are independent, even with the same key.
    """
    given = {"states": states, "switch": switch, "start": start, "at_speciation": at_speciation}
    with checking() as model_status:
        mk = MkSimulator(DiscreteTrait.of(**given, max_events=max_events, name=name), OPTIONS)
        tree, numbers, epochs = checked_tree(tree), one_row(mk.trait.params(ROW)), epochs_of(mk.table)
        status, address = model_status(mk.numbers(), numbers), address_of(key, mk.label)
        return TraitArrays(tree, *_switch(tree, numbers, epochs, address, status, mk.model.max_events))
