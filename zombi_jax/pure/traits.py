"""`pure.continuous`, `pure.discrete` and `pure.joint_traits`: traits on a tree that may be traced."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from zombi_jax.columns.fixed import HistoryArrays, PathArrays, TraitArrays, TreeArrays
from zombi_jax.columns.scores import SCORES
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.recorders import Log
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.fixed_tree.simulator import BranchSimulator, ChunkFunction, ChunkOutput
from zombi_jax.joint.dependent import DependentSimulator, one_of
from zombi_jax.models import ContinuousTrait, DependentTraits, DiscreteTrait, public_call
from zombi_jax.pure.arguments import (
    OPTIONS,
    ROW,
    KeyLike,
    ModelStatus,
    TreeLike,
    address_of,
    checked_model,
    checked_tree,
    checking,
    history_arrays,
    padded_values,
)
from zombi_jax.pure.on_tree import on_tree, one_row_table, path_history, recording, streams_of, tree_part
from zombi_jax.pure.scores import scores_from
from zombi_jax.rates.drivers import require_path
from zombi_jax.rates.switching import Switching
from zombi_jax.traits.paths import path_values
from zombi_jax.traits.simulate import ContinuousSimulator, MkSimulator, ThresholdSimulator
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.nodes import nodes_of
from zombi_jax.trees.paths import PATH
from zombi_jax.trees.rate_map import MapInputs
from zombi_jax.trees.segments import branch_table


def _evolve(
    chunk_function: ChunkFunction,
    switches: int | None,
    tree: TreeArrays,
    map_inputs: MapInputs,
    plan: Plan,
    status: Array,
) -> tuple[Array, Array, dict[str, Any] | None, Any]:
    nodes = len(tree.parent)
    columns, tables, _ = chunk_function(map_inputs, recording(plan, Log(nodes + (switches or 0))), None)
    if "status" in columns:
        status = jnp.where(status == 0, columns["status"][0], status).astype(jnp.int8)
    table = columns[SCORES][0] if SCORES in columns else None
    if switches is None:
        path = tables[PATH].columns | {"count": tables[PATH].counts[0]} if PATH in tables else None
        return padded_values(tables[VALUES], "value", nodes, status), status, path, table
    status = jnp.where(
        (status == 0) & (tables[SWITCHES].counts[0] > switches), int(Status.SIZE_LIMIT), status
    )
    history = history_arrays(columns["start"][0], tables[SWITCHES], switches, status)
    return padded_values(tables[VALUES], "value", nodes, status), status, history, table


def _simulate(
    key: KeyLike,
    tree: TreeLike,
    simulator: BranchSimulator,
    model_status: ModelStatus,
    switches: int | None = None,
) -> TraitArrays:
    model_status(simulator)
    function = simulator.chunk_function(ROW)
    status = model_status(simulator, function)
    values, status, history, table = on_tree(
        partial(_evolve, function, switches), key, tree, simulator, status
    )
    scores = scores_from(table, simulator, status)
    if type(simulator) is ContinuousSimulator:
        numbers = {} if simulator.refusal else jax.tree.map(jnp.asarray, simulator.numbers())
        address = address_of(key, simulator.label)
        path = PathArrays(address, numbers, history, streams_of(simulator), simulator.refusal)
        return TraitArrays(checked_tree(tree), values, status, None, path)
    if history is None:
        return TraitArrays(checked_tree(tree), values, status, scores=scores)
    kept = HistoryArrays(**history, states=tuple(simulator.layout()["states"]), streams=streams_of(simulator))
    return TraitArrays(checked_tree(tree), values, status, kept, scores=scores)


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


@jax.jit
def _path(trait: TraitArrays, node: Array, time: Array) -> Array:
    branches = branch_table(nodes_of(tree_part(trait.tree)))
    values = path_values(path_history(trait), branches, node, time)
    is_there = (node >= 0) & (node < trait.tree.n_nodes) & (trait.status == 0)
    is_there &= (branches["start"][node] <= time) & (time <= branches["end"][node])
    return jnp.where(is_there, values, jnp.nan)


def path(trait: TraitArrays, node: ArrayLike, time: ArrayLike) -> Array:
    """The value of a continuous trait between its nodes, on the very path that the rates it drives follow.

    Args:
        trait: One replicate from `pure.continuous`.
        node, time: The id of the node that a branch leads to, and a time since the origin. They broadcast
            against each other. A time outside its branch gives NaN.
    """
    with checking():
        if not isinstance(trait, TraitArrays) or jnp.ndim(trait.status):
            raise TypeError("pure.path takes one replicate of pure.continuous; for many, use jax.vmap")
        require_path(trait, "pure.path")
        node, time = jnp.broadcast_arrays(jnp.asarray(node), jnp.asarray(time, jnp.float64))
        return _path(trait, node.ravel(), time.ravel()).reshape(time.shape)


def _checked_switches(switches: int | None, has_history: bool) -> int | None:
    if switches is not None and not has_history:
        raise ValueError("switches is for a trait with `switch` and record='history'")
    return None if switches is None else whole_number("switches", switches, 1, MAX_CAPACITY)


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
        switches = _checked_switches(switches, model.liability is None and model.record == "history")
        if model.liability is not None:
            return _simulate(key, tree, ThresholdSimulator(model, OPTIONS), model_status)
        simulator = MkSimulator(model, OPTIONS, keeps_switches=switches is not None)
        return _simulate(key, tree, simulator, model_status, switches)


@partial(jax.jit, static_argnums=2)
def _one_of(together: TraitArrays, digits: Array, states: tuple[str | int, ...]) -> TraitArrays:
    """The trait that has these `digits` in the combinations of states, from the trait of those."""
    tree, history, status = together.tree, together.history, together.status
    tables = {VALUES: one_row_table(tree.n_nodes, {"value": together.values})}
    if history is not None:
        switches = {name: getattr(history, name) for name in ("lineage", "time", "state")}
        tables[SWITCHES] = one_row_table(history.n_switches, switches | {"at_split": history.at_speciation})
    output = ChunkOutput({"start": history.start[None] if history else np.zeros(1, int)}, tables)
    columns, tables, _ = one_of(digits, output, nodes_of(tree_part(tree)), np.zeros(1, int))
    if history is not None:
        own = history_arrays(columns["start"][0], tables[SWITCHES], len(history.time), status)
        history = HistoryArrays(**own, states=states, streams=history.streams)
    return together._replace(values=tables[VALUES]["value"], history=history)


@public_call(DependentTraits, pure=True)
def joint_traits(
    key: KeyLike,
    tree: TreeLike,
    traits: Mapping[str, Switching],
    *,
    switches: int | None = None,
    **keywords: Any,
) -> dict[str, TraitArrays]:
    """Simulate discrete traits that drive each other, as `joint.simulate_traits` does, and give them by name.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        traits: The traits by name. Build them inside your function to give them traced rates.
        switches: The most switches to keep, of all the traits together. With it each has a `history`.
        keywords: Those of the model, as in the ordinary call.
    """
    with checking() as model_status:
        model = checked_model(DependentTraits, keywords | {"traits": traits})
        switches = _checked_switches(switches, model.record == "history")
        simulator = DependentSimulator(
            replace(model, name=None), OPTIONS, keeps_switches=switches is not None
        )
        together = _simulate(key, tree, simulator, model_status, switches)
        return {
            name: _one_of(together, simulator.trait.digits[name], tuple(trait.states))
            for name, trait in model.traits.items()
            if model.name in (None, name)
        }
