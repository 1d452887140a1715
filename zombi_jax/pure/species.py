"""`pure.species_tree` and `pure.joint`: one birth-death tree, alone or with a trait that drives it."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from zombi_jax.columns.fixed import TraitArrays, TreeArrays
from zombi_jax.engine.lane import Outcome
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Level
from zombi_jax.engine.xla import put
from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.joint.process import ON_BRANCH
from zombi_jax.joint.simulate import JointSimulator
from zombi_jax.models import BirthDeath, StateDependent
from zombi_jax.pure.arguments import OPTIONS, ROW, KeyLike, ModelStatus, address_of, checking, one_row
from zombi_jax.pure.loops import Program, run
from zombi_jax.rates.rate import RateLike
from zombi_jax.rates.switching import STATE, Switching
from zombi_jax.species.simulate import TreeSimulator
from zombi_jax.trees.nodes import EXTANT, SPECIATION


@dataclass(frozen=True)
class _Growing(Program):
    """Writes the events of a growing tree into tables by node.

    Each table has room for `nodes`, and two spare rows that take the writes of steps without an event.
    """

    nodes: int

    def tables(self) -> dict[str, Array]:
        kinds = {"parent": jnp.int32, "end": jnp.float64, "fate": jnp.int8}
        kinds |= {"state": STATE} if self.level == Level.JOINT else {}
        return {name: jnp.zeros(self.nodes + 2, kind) for name, kind in kinds.items()}

    def keep(self, params: PyTree, tables: dict[str, Array], change: Change) -> dict[str, Array]:
        record, spare, tables = change.record, self.nodes, dict(tables)
        node = jnp.where(change.logged, record.lineage, spare)
        born = jnp.where(change.logged & (record.fate == SPECIATION), change.state.living.next_id - 2, spare)

        def for_daughters(table: Array, value: PyTree) -> Array:
            return put(put(table, born, value), born + 1, value)

        tables["parent"] = for_daughters(tables["parent"], record.lineage)
        tables["end"] = put(tables["end"], node, record.time)
        tables["fate"] = put(for_daughters(tables["fate"], EXTANT), node, record.fate)
        if "state" in tables:
            tables["state"] = put(for_daughters(tables["state"], record.state), node, record.state)
        return tables

    def overflows(self, state: PyTree) -> Array:
        return state.living.next_id > self.nodes

    def result(
        self, outcome: Outcome, buffers: PyTree, tables: dict[str, Array]
    ) -> tuple[TreeArrays, PyTree]:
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
    key: KeyLike, simulator: TreeSimulator, model_status: ModelStatus, capacity: int
) -> tuple[TreeArrays, PyTree]:
    nodes, limits = whole_number("capacity", capacity, 1, MAX_CAPACITY), simulator.limits
    leaves = (nodes + 1) // 2
    model_status(simulator.numbers())
    process, params, _ = simulator.process(ROW, leaves)
    program, status = (
        _Growing(process, leaves, simulator.level, nodes),
        model_status(simulator.numbers(), params),
    )
    return run(program, one_row(params), address_of(key), status, limits.max_events, limits.max_attempts)[1]


def species_tree(
    key: KeyLike,
    birth: RateLike,
    death: RateLike = 0.0,
    *,
    capacity: int,
    total_time: ArrayLike | None = None,
    n_extant: ArrayLike | None = None,
    until_extant: ArrayLike | None = None,
    min_extant: ArrayLike | None = None,
    start: str = "stem",
    mass_extinctions: Sequence[tuple[ArrayLike, ArrayLike]] | None = None,
    sampling: ArrayLike = 1.0,
    max_events: int = MAX_EVENTS,
    max_attempts: int = MAX_ATTEMPTS,
) -> TreeArrays:
    """Simulate one birth-death tree, as `species.simulate_species_tree` does.

    Args:
        key: A JAX key, or one from `pure.key`.
        birth, death: The rates of speciation and extinction. They may be traced, like all the model's
            numbers.
        capacity: The most nodes. A tree with `n` leaves, the extinct ones included, has `2 * n - 1`. An
            attempt that needs more ends the replicate with the status `SIZE_LIMIT`.
        total_time, n_extant, until_extant, min_extant: When the tree stops, and what it is conditioned on, as
            in the ordinary call.
        start, mass_extinctions, sampling, max_events, max_attempts: As in the ordinary call.
    """
    with checking() as model_status:
        model = BirthDeath.of(
            birth=birth,
            death=death,
            total_time=total_time,
            n_extant=n_extant,
            until_extant=until_extant,
            min_extant=min_extant,
            start=start,
            mass_extinctions=mass_extinctions,
            sampling=sampling,
            max_events=max_events,
            max_attempts=max_attempts,
        )
        return _simulate(key, TreeSimulator(model, OPTIONS), model_status, capacity)[0]


def joint(
    key: KeyLike,
    *,
    birth: RateLike,
    death: RateLike = 0.0,
    trait: Switching,
    capacity: int,
    total_time: ArrayLike | None = None,
    until_extant: ArrayLike | None = None,
    min_extant: ArrayLike | None = None,
    start: str = "stem",
    mass_extinctions: Sequence[tuple[ArrayLike, ArrayLike]] | None = None,
    sampling: ArrayLike = 1.0,
    max_events: int = MAX_EVENTS,
    max_attempts: int = MAX_ATTEMPTS,
) -> TraitArrays:
    """Simulate one tree together with a discrete trait that drives it, as `joint.simulate_joint` does.

    Args:
        key: A JAX key, or one from `pure.key`.
        birth, death: The rates of speciation and extinction, which may depend on the trait with `DrivenBy`.
        trait: The trait, from `traits.discrete`. Build it inside your function to give it traced rates.
        capacity: The most nodes, as in `species_tree`.
        total_time, until_extant, min_extant, start, mass_extinctions, sampling: As in the ordinary call.
        max_events, max_attempts: The limits past which the replicate is flagged.
    """
    with checking() as model_status:
        model = StateDependent.of(
            birth=birth,
            death=death,
            trait=trait,
            total_time=total_time,
            until_extant=until_extant,
            min_extant=min_extant,
            start=start,
            mass_extinctions=mass_extinctions,
            sampling=sampling,
            max_events=max_events,
            max_attempts=max_attempts,
        )
        tree, states = _simulate(key, JointSimulator(model, OPTIONS), model_status, capacity)
    return TraitArrays(tree, states, tree.status)
