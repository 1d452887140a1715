"""`pure.continuous` and `pure.discrete`: traits on a tree that may be traced."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.columns.fixed import HistoryArrays, TraitArrays, TreeArrays
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.recorders import Log
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.fixed_tree.simulator import BranchSimulator, ChunkFunction
from zombi_jax.models import ContinuousTrait, DiscreteTrait, public_call
from zombi_jax.pure.arguments import (
    OPTIONS,
    ROW,
    KeyLike,
    ModelStatus,
    TreeLike,
    checked_model,
    checked_tree,
    checking,
    follows_split,
    history_arrays,
    padded_values,
    ragged_index,
    starts_of,
)
from zombi_jax.pure.on_tree import on_tree, recording, streams_of
from zombi_jax.rates.epochs import Epochs
from zombi_jax.traits.simulate import ContinuousSimulator, MkSimulator, ThresholdSimulator
from zombi_jax.trees.branch_process import BranchParams, Segment
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.rate_map import MapInputs


def _evolve(
    chunk_function: ChunkFunction,
    switches: int | None,
    tree: TreeArrays,
    map_inputs: MapInputs,
    plan: Plan,
    status: Array,
) -> tuple[Array, Array, dict[str, Array] | None]:
    nodes = len(tree.parent)
    columns, tables, _ = chunk_function(map_inputs, recording(plan, Log(nodes + (switches or 0))), None)
    if "status" in columns:
        status = jnp.where(status == 0, columns["status"][0], status).astype(jnp.int8)
    if switches is None:
        return padded_values(tables[VALUES], "value", nodes, status), status, None
    status = jnp.where(
        (status == 0) & (tables[SWITCHES].counts[0] > switches), int(Status.SIZE_LIMIT), status
    )
    history = history_arrays(columns["start"][0], tables[SWITCHES], switches, status)
    return padded_values(tables[VALUES], "value", nodes, status), status, history


def _simulate(
    key: KeyLike,
    tree: TreeLike,
    simulator: BranchSimulator,
    model_status: ModelStatus,
    switches: int | None = None,
) -> TraitArrays:
    model_status(simulator.numbers())
    function = simulator.chunk_function(ROW)
    status = model_status(simulator.numbers(), function)
    values, status, history = on_tree(partial(_evolve, function, switches), key, tree, simulator, status)
    if history is None:
        return TraitArrays(checked_tree(tree), values, status)
    fixed = {"states": tuple(simulator.layout()["states"]), "streams": streams_of(simulator)}
    return TraitArrays(checked_tree(tree), values, status, HistoryArrays(**history, **fixed))


@public_call(ContinuousTrait, pure=True)
def continuous(key: KeyLike, tree: TreeLike, **keywords: Any) -> TraitArrays:
    """Simulate Brownian motion or an Ornstein-Uhlenbeck process, as `traits.simulate_continuous` does.

    Several traits, named by dicts, are on a last axis of the result's `values`, in the order of their dict.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        keywords: Those of the model, as in the ordinary call. Their numbers may be traced.
    """
    with checking() as model_status:
        return _simulate(
            key, tree, ContinuousSimulator(checked_model(ContinuousTrait, keywords), OPTIONS), model_status
        )


@public_call(DiscreteTrait, pure=True)
def discrete(key: KeyLike, tree: TreeLike, *, switches: int | None = None, **keywords: Any) -> TraitArrays:
    """Simulate a discrete trait, as `traits.simulate_discrete` does. Its values are indices into `states`.

    A traced `start` is a vector of probabilities.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        switches: The most switches to keep. With it the result has a `history`, and can drive a later level.
            A replicate with more gets the status `SIZE_LIMIT`.
        keywords: Those of the model, as in the ordinary call. Their numbers may be traced.
    """
    with checking() as model_status:
        model = checked_model(DiscreteTrait, keywords)
        if switches is not None:
            switches = whole_number("switches", switches, 1, MAX_CAPACITY)
            if model.liability is not None or model.record != "history":
                raise ValueError("switches is for a trait with `switch` and record='history'")
        if model.liability is not None:
            return _simulate(key, tree, ThresholdSimulator(model, OPTIONS), model_status)
        simulator = MkSimulator(model, OPTIONS, keeps_switches=switches is not None)
        return _simulate(key, tree, simulator, model_status, switches)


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
