"""`pure.continuous` and `pure.discrete`: traits on a tree that may be traced."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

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
    history_arrays,
    padded_values,
)
from zombi_jax.pure.on_tree import on_tree, recording, streams_of
from zombi_jax.traits.simulate import ContinuousSimulator, MkSimulator, ThresholdSimulator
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
    kept = HistoryArrays(**history, states=tuple(simulator.layout()["states"]), streams=streams_of(simulator))
    return TraitArrays(checked_tree(tree), values, status, kept)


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
