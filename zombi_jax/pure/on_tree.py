"""Runs a level's own code on one tree inside the caller's program, with the drivers of its rates.

The tree and the drivers are put into the tables that the ordinary call has, so the same rate map is made of
them, and the same job.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from zombi_jax.columns.fixed import TraitArrays, TreeArrays
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.embedded import Embedded
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.recorders import Recorder
from zombi_jax.engine.staging import staged
from zombi_jax.errors import Status
from zombi_jax.fixed_tree.pairing import Driver, Modifiers, clade_driver, driver_history
from zombi_jax.fixed_tree.simulator import BranchSimulator
from zombi_jax.inputs.traced import is_traced
from zombi_jax.pure.arguments import ROW, KeyLike, TreeLike, address_of, checked_tree
from zombi_jax.rates.drivers import Clade
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.drivers import ANOTHER_TREE, SWITCHES, VALUES, DriverHistory
from zombi_jax.trees.map_curves import readings_on
from zombi_jax.trees.nodes import GIVEN, Nodes, is_sample, nodes_of, siblings_of
from zombi_jax.trees.paths import PATH, PathHistory
from zombi_jax.trees.rate_map import CladeStates, MapInputs

Result = TypeVar("Result")
_ONLY_ROW = np.zeros(1, np.int64)


def one_row_table(count: Int[Array, ""], columns: dict[str, Array]) -> Table:
    """A table for one replicate, whose columns have `count` entries and then padding."""
    return Table(jnp.stack([0, count], dtype=jnp.int32), columns)  # type: ignore[arg-type]


def tree_part(tree: TreeArrays) -> Part:
    """A tree as the part of an ensemble that has it alone. It must be called where JAX traces the tree."""
    links = {"parent": tree.parent, "sibling": siblings_of(tree.parent)}
    columns = {"replicate": jnp.int64(0), "status": tree.status, "age": tree.age}
    columns["n_samples"] = is_sample(tree.fate).sum(dtype=jnp.int32)
    nodes = one_row_table(tree.n_nodes, links | {"end": tree.end, "fate": tree.fate})
    return Part({name: value[None] for name, value in columns.items()}, {GIVEN: nodes})


def recording(plan: Plan, recorder: Recorder, capacity: int | None = None) -> Plan:
    """The plan of `on_tree` with a recorder, and perhaps with another capacity than the tree's."""
    assert isinstance(plan.loop, Embedded)
    return plan._replace(loop=replace(plan.loop, recorder=recorder, capacity=capacity or plan.loop.capacity))


def _known_states(states: Int[np.ndarray, " node"], _trees: Part, _nodes: Nodes) -> Int[np.ndarray, " node"]:
    return states


def _clades(clade: Clade, tree: TreeLike) -> CladeStates:
    """The states of a tree's branches under a set of clades, which are found from its labels on the host."""
    if isinstance(tree, TreeArrays):
        raise TypeError(
            "a Clade needs the labels of the tree, which arrays lack; give the SpeciesTree itself, "
            "which sequences on genomes take as species_tree="
        )
    part = (SpeciesTrees.of_one(tree) if isinstance(tree, SpeciesTree) else tree).joined()
    return partial(_known_states, clade_driver(clade)(part, nodes_of(part)))


def path_history(trait: TraitArrays) -> PathHistory:
    """A continuous trait of `pure` as a driver."""
    assert trait.path is not None
    path, tables = trait.path, {VALUES: one_row_table(trait.tree.n_nodes, {"value": trait.values})}
    if path.recorded is not None:
        tables[PATH] = one_row_table(
            path.recorded["count"], {k: x for k, x in path.recorded.items() if x.ndim}
        )
    part = Part({"replicate": path.address[1:], "start": path.numbers["start"][None]}, tables)
    return PathHistory.of(part, None, path.numbers, path.address[0], len(path.streams))


def _history(driver: Driver | TraitArrays) -> tuple[DriverHistory, TreeArrays, Array, Mapping[str, Any]]:
    """A driving trait's history, the tree that it ran on, its status, and the streams that it drew from."""
    if isinstance(driver, TraitArrays):
        history = driver.history
        if np.ndim(driver.status):
            raise ValueError("a pure function takes one replicate of a driver; for many, use jax.vmap")
        if history is None:
            assert driver.path is not None
            return path_history(driver), driver.tree, driver.status, {"streams": driver.path.streams}
        switches = {name: getattr(history, name) for name in ("lineage", "time", "state")}
        tables = {
            VALUES: one_row_table(driver.tree.n_nodes, {"value": driver.values}),
            SWITCHES: one_row_table(history.n_switches, switches),
        }
        part, layout = Part({"start": history.start[None]}, tables), {"streams": history.streams}
        return DriverHistory(part, None), driver.tree, driver.status, layout
    assert not isinstance(driver, Clade)
    ensemble = driver.as_ensemble()
    if len(ensemble) != 1:
        raise ValueError(f"a pure function takes one replicate of a driver, not {len(ensemble):,}")
    part = ensemble.joined()
    tables = {name: x for name, x in part.tables.items() if name in (VALUES, SWITCHES, PATH)}
    own = driver_history(
        ensemble,
        Part(part.columns if "path" in ensemble.layout else {"start": part.columns["start"]}, tables),
        None,
    )
    return own, checked_tree(ensemble.trees), part.columns["status"][0], ensemble.layout


def status_if_same(first: TreeArrays, second: TreeArrays, complaint: str) -> Array:
    """0 if two trees are equal but for their padding, and otherwise `BAD_MODEL`.

    If they are known to differ, it raises the complaint.
    """
    if first.end is second.end:
        return jnp.int8(0)
    own = slice(min(len(first.end), len(second.end)))
    same = (first.end[own] == second.end[own]) & (first.parent[own] == second.parent[own])
    same = same.all() & (first.n_nodes == second.n_nodes)
    if not is_traced(same) and not same and not first.status and not second.status:
        raise ValueError(complaint)
    return jnp.where(same, 0, int(Status.BAD_MODEL))


def _curve_status(map_inputs: MapInputs) -> Array:
    """`BAD_CURVE` if the curve of a driver that changes in steps has a bad value anywhere, or else 0."""
    holds = []
    for driver, curve in (each for rate in map_inputs.modifiers for each in rate.curves):
        history = map_inputs.drivers[driver]
        if isinstance(history, DriverHistory) and not isinstance(history, PathHistory):
            start, switches = history.part.columns["start"], history.part.tables[SWITCHES]
            numbers = jnp.append(start, switches.masked(switches["state"], start[0]))
            holds.append(readings_on(switches, curve, numbers).is_valid.all())
    return jnp.where(jnp.all(jnp.array([True, *holds])), 0, int(Status.BAD_CURVE))


def _run(
    function: Callable[[TreeArrays, MapInputs, Plan, Array], Result],
    tree: TreeArrays,
    map_inputs: MapInputs,
    statuses: list[Array],
) -> Result:
    status = jnp.int8(0)
    for own in reversed([tree.status, *statuses, _curve_status(map_inputs)]):
        status = jnp.where(own == 0, status, own).astype(jnp.int8)
    plan = Plan(Embedded(Recorder(), len(tree.parent), status), 0, 1, 1)
    return function(tree, replace(map_inputs, trees=tree_part(tree), tree_rows=_ONLY_ROW), plan, status)


def on_tree(
    function: Callable[[TreeArrays, MapInputs, Plan, Array], Result],
    key: KeyLike,
    tree: TreeLike,
    simulator: BranchSimulator,
    *statuses: Array,
) -> Result:
    """Call a level's function under `jit`, for one replicate of a checked model on one tree.

    Args:
        function: Takes the tree, the inputs of the rate map, a plan whose loop runs inside the program, and
            the status so far. If that status is not 0, the loop takes no step. It is passed to `staged`.
        statuses: Those of the model and of any other input. The first that is not 0 counts, after the tree's
            and the drivers'.
    """
    arrays, modifiers = checked_tree(tree), Modifiers(simulator.rates, simulator.regimes)
    drivers: list[DriverHistory | CladeStates] = []
    layouts: list[Mapping[str, Any]] = []
    earlier: list[Array] = []
    for source in modifiers.sources:
        if isinstance(source, Clade):
            drivers.append(_clades(source, tree))
            continue
        history, own_tree, status, layout = _history(source)
        drivers, layouts = [*drivers, history], [*layouts, layout]
        earlier += [status, status_if_same(arrays, own_tree, ANOTHER_TREE)]
    seed, ids = jnp.split(address_of(key, simulator.label), 2)
    address = Address(seed[0], simulator.stream_level(layouts)[0], ids, None)  # type: ignore[arg-type]
    map_inputs = modifiers.map_inputs(
        ROW,
        trees=None,
        tree_rows=None,
        address=address,
        drivers=tuple(drivers),
        is_shared=True,
        parent_run=None,
    )
    return staged(_run, function, arrays, map_inputs, [*earlier, *statuses])


def streams_of(simulator: BranchSimulator) -> tuple[int, ...]:
    """The random streams that a simulation depends on, which whatever it drives must avoid."""
    sources = Modifiers(simulator.rates, simulator.regimes).sources
    layouts = [_history(each)[3] for each in sources if not isinstance(each, Clade)]
    return tuple(simulator.stream_level(layouts)[1])
