"""Species trees and joint runs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from zombi_jax.arrays import TraitArrays, TreeArrays
from zombi_jax.engine.lane import Outcome
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Level
from zombi_jax.engine.xla import put
from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.joint.model import check_joint, joint_process
from zombi_jax.joint.process import ON_BRANCH
from zombi_jax.pure.calls import ROW, address_of, checking, one_row
from zombi_jax.pure.loops import Program, run
from zombi_jax.species.fates import EXTANT, SPECIATION
from zombi_jax.species.limits import Limits
from zombi_jax.species.model import Model, check_model
from zombi_jax.species.processes import Maker, process_for
from zombi_jax.traits.states import STATE


@dataclass(frozen=True)
class _Growing(Program):
    """Each table is by node, and has spare rows for what is not to be kept."""

    nodes: int

    def tables(self) -> dict[str, Array]:
        kinds = {"parent": jnp.int32, "end": jnp.float64, "fate": jnp.int8}
        kinds |= {"state": STATE} if self.level == Level.JOINT else {}
        return {name: jnp.zeros(self.nodes + 2, kind) for name, kind in kinds.items()}

    def keep(self, params: Any, tables: dict[str, Array], change: Change) -> dict[str, Array]:
        record, spare, tables = change.record, self.nodes, dict(tables)
        node = jnp.where(change.logged, record.lineage, spare)
        born = jnp.where(change.logged & (record.fate == SPECIATION), change.state.living.next_id - 2, spare)

        def for_daughters(table: Array, value: Any) -> Array:
            return put(put(table, born, value), born + 1, value)

        tables["parent"] = for_daughters(tables["parent"], record.lineage)
        tables["end"] = put(tables["end"], node, record.time)
        tables["fate"] = put(for_daughters(tables["fate"], EXTANT), node, record.fate)
        if "state" in tables:
            tables["state"] = put(for_daughters(tables["state"], record.state), node, record.state)
        return tables

    def overflows(self, state: Any) -> Array:
        return state.living.next_id > self.nodes

    def result(self, outcome: Outcome, buffers: Any, tables: dict[str, Array]) -> tuple[TreeArrays, Any]:
        tables = {name: table[: self.nodes] for name, table in tables.items()}
        complete, counts, ids = outcome.status == 0, outcome.summary, jnp.arange(self.nodes)
        n_nodes = jnp.where(complete, 2 * counts.speciations + 1, 0)
        # A root that met no event still has what an earlier attempt wrote.
        untouched, is_node = (ids == 0) & (outcome.records == 0), ids < n_nodes
        lives = untouched | (tables["fate"] == EXTANT) | (tables["fate"] >= ON_BRANCH)
        tree = TreeArrays(
            parent=jnp.where(is_node & (ids > 0), tables["parent"], -1),
            end=jnp.where(is_node, jnp.where(lives, outcome.time, tables["end"]), 0),
            fate=jnp.where(is_node, jnp.where(lives, EXTANT, tables["fate"]), -1),
            n_nodes=n_nodes,
            age=jnp.where(complete, outcome.time, jnp.nan),
            attempts=outcome.attempts,
            status=outcome.status,
        )
        if "state" not in tables:
            return tree, None
        return tree, jnp.where(is_node, jnp.where(untouched, counts.start, tables["state"]), -1)


def _simulate(
    key: Any, model: Model, maker: Maker, level: int, verdict: Any, capacity: int, *limits: int
) -> tuple[TreeArrays, Any]:
    nodes = whole_number("capacity", capacity, 1, MAX_CAPACITY)
    leaves = (nodes + 1) // 2
    Limits(leaves, *limits, "flag")  # type: ignore[call-arg, arg-type]
    process, params, _ = maker(model, ROW, leaves)
    status = verdict(model.numbers(), params)
    return run(_Growing(process, leaves, level, nodes), one_row(params), address_of(key), status, *limits)[1]


def species_tree(
    key: Any,
    birth: Any,
    death: Any = 0.0,
    *,
    capacity: int,
    total_time: Any = None,
    n_extant: Any = None,
    until_extant: Any = None,
    min_extant: Any = None,
    start: str = "stem",
    mass_extinctions: Any = None,
    sampling: Any = 1.0,
    max_events: int = MAX_EVENTS,
    max_attempts: int = MAX_ATTEMPTS,
) -> TreeArrays:
    """One birth-death tree. The keywords are those of `species.simulate_species_tree`, and may be traced.

    `capacity` is the room for nodes. A tree with `n` leaves, the extinct ones included, has `2 * n - 1`.
    An attempt that needs more ends the replicate with the status `SIZE_LIMIT`.
    """
    stops = {"total_time": total_time, "n_extant": n_extant, "until_extant": until_extant}
    with checking() as verdict:
        model, _ = check_model(
            birth, death, start, mass_extinctions, None, **stops, min_extant=min_extant, sampling=sampling
        )
        return _simulate(key, model, process_for, Level.SPECIES, verdict, capacity, max_events, max_attempts)[
            0
        ]


def joint(
    key: Any,
    *,
    birth: Any,
    death: Any = 0.0,
    trait: Any,
    capacity: int,
    total_time: Any = None,
    until_extant: Any = None,
    min_extant: Any = None,
    start: str = "stem",
    mass_extinctions: Any = None,
    sampling: Any = 1.0,
    max_events: int = MAX_EVENTS,
    max_attempts: int = MAX_ATTEMPTS,
) -> TraitArrays:
    """One tree with the trait that drove it, as from `joint.simulate_joint`. `capacity` is in nodes."""
    values = {"total_time": total_time, "until_extant": until_extant, "min_extant": min_extant}
    with checking() as verdict:
        model, _ = check_joint(
            trait,
            birth=birth,
            death=death,
            start=start,
            mass_extinctions=mass_extinctions,
            replicates=None,
            sampling=sampling,
            **values,
        )
        verdict(model.numbers() | trait.numbers())
        maker = partial(joint_process, trait)
        tree, states = _simulate(key, model, maker, Level.JOINT, verdict, capacity, max_events, max_attempts)
    return TraitArrays(tree, states, tree.status)
