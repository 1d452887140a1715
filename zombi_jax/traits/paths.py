"""What a continuous trait keeps so that its path can be drawn later, and how users read that path."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.devices import in_blocks, on_host
from zombi_jax.engine.job import Cancelled, padded_table
from zombi_jax.engine.plan import Plan
from zombi_jax.fixed_tree.simulator import ChunkFunction, ChunkOutput
from zombi_jax.inputs.traced import in_jax
from zombi_jax.models import ContinuousTrait
from zombi_jax.rates.curves import Exponential, TimeCurve
from zombi_jax.rates.modifiers import OnTime, OnTotalDiversity
from zombi_jax.trees.paths import PATH, PathHistory, value_at
from zombi_jax.trees.rate_map import MapInputs, rate_map
from zombi_jax.trees.segments import value_at_times

_values_at = jax.jit(jax.vmap(value_at, (None, 0, 0)))


def why_no_path(model: ContinuousTrait, is_named: bool) -> str | None:
    """Why the path of a trait cannot be drawn from its result, or None if it can."""
    modifiers = model.rate.common.modifiers
    if is_named:
        return "the traits of a dict have none; simulate this one by a call of its own, with name="
    if any(isinstance(each, TimeCurve) for each in modifiers):
        return "none is drawn for a rate with a Curve of time; use Exponential or a schedule of OnTime"
    follows = all(isinstance(each, OnTime | OnTotalDiversity | Exponential) for each in modifiers)
    if model.record == "path" or (follows and model.regimes is None):
        return None
    return "with regimes, drivers or random factors it is known only if the trait was run with record='path'"


@np.errstate(over="ignore", invalid="ignore")
def with_path(
    optima: Float[np.ndarray, "#replicate regime 1"] | None,
    diffuse: ChunkFunction,
    map_inputs: MapInputs,
    plan: Plan,
    cancelled: Cancelled,
) -> ChunkOutput:
    """Simulate a trait by `diffuse`, and add the table `PATH`. `optima` is None unless it has regimes."""
    columns, tables, steps = diffuse(map_inputs, plan, cancelled)
    # The other modifiers follow from the numbers of the model, which the result has anyway.
    modifiers = (map_inputs.modifiers[0]._replace(caps=(), smooth=None),)
    rates = rate_map(replace(map_inputs, modifiers=modifiers, epochs=None), plan, cancelled)
    own = {"lineage": rates.segments["node"], "time": rates.segments["start"], "factor": rates.factors[:, 0]}
    own |= {} if optima is None else {"optimum": rates.states[0]}
    path = Table(rates.segments.offsets, own).take(rates.rows)
    if optima is not None:
        rows = path.rows if len(optima) > 1 else 0
        path.columns["optimum"] = path.xp.asarray(optima)[rows, path["optimum"], 0]
    return ChunkOutput(columns, tables | {PATH: path}, steps)


def path_values(
    history: PathHistory,
    branches: Table,
    entries: Int[AnyArray, " query"],
    times: Float[AnyArray, " query"],
) -> Float[AnyArray, " query"]:
    """The value of a trait at some times, on the branches with these entries."""
    steps, paths = history.pieces(branches)
    pieces = value_at_times(steps, entries, times)
    if in_jax(pieces):
        return _values_at(paths, pieces, times)
    with on_host():
        paths = jax.tree.map(lambda column: jax.device_put(padded_table(column)[0]), paths)
    return in_blocks(partial(_values_at, paths), pieces, times)
