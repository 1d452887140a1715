"""The tree of the samples, which is drawn by reading the log of a run backwards (Vaughan 2024).

The individuals of a type are exchangeable. So if `k` of the `N` are *tracked*, which means ancestral to a
sample, a reaction's product is tracked with the chance `k / N`. Two tracked products merge in their parent.
The other individuals are only counted, and no complete tree is ever made.

The tracked lineages of each type are a pool in one buffer. Each is known by the node that ends it, and nodes
are numbered in order of time. Individuals that a pulse has set aside are a last type of their own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, as_uniform, next_word
from zombi_jax.engine.step import Event
from zombi_jax.engine.xla import for_gpu, get, put_each, select
from zombi_jax.errors import Status
from zombi_jax.inputs.traced import assigned
from zombi_jax.lineages.network import NONE, Rule
from zombi_jax.species.pool import PoolSizes, resized, size_of
from zombi_jax.trees.nodes import ANCESTOR, EXTANT, SAMPLED, SPECIATION, UNSAMPLED

_BITS = 9  # for a type, of which there are `MAX_TYPES` and two more
_NOTHING = Rule(NONE, NONE, NONE, False)


def _once(values: PyTree) -> PyTree:
    """Keep a CPU's compiler from working these out again for each use. A GPU would need more kernels."""
    return values if for_gpu.value else lax.optimization_barrier(values)


def rules_by_code(rules: tuple[Rule, ...], aside: int | None) -> tuple[Rule, ...]:
    """The rule of each code in a log. `aside` is the type of those set aside, or None without pulses."""
    if aside is None:
        return (_NOTHING, *rules)
    setting = (_NOTHING if x.parent == NONE else Rule(x.parent, aside, NONE, False) for x in rules)
    reacting = (x if x.parent == NONE else x._replace(parent=aside) for x in rules)
    return (_NOTHING, *rules, *setting, *reacting)


class GenealogyParams(NamedTuple):
    """The parameters of one replicate.

    Attributes:
        codes: The codes of the steps of all replicates, end to end.
        last: The index there of this replicate's last step.
        sizes: The number of individuals of each type after that step.
        samples: Its number of samples, or -1 if it was flagged.
    """

    codes: Int[AnyArray, " step"]
    last: Int[AnyArray, ""]
    sizes: PoolSizes
    samples: Int[AnyArray, ""]


class Node(NamedTuple):
    """A record: the `step` at which a node ends, its `fate`, and the numbers of any daughters."""

    step: Int[AnyArray, ""]
    fate: Int[AnyArray, ""]
    first: Int[AnyArray, ""]
    second: Int[AnyArray, ""]


class _Write(NamedTuple):
    """A lineage that belongs at a place in the buffer. The place 0 is spare."""

    place: IntScalar
    node: IntScalar


class _State(NamedTuple):
    """The progress of a replicate.

    Attributes:
        step: The step of the log that is being undone.
        unmade: How many nodes are yet to be made.
        sizes, tracked: `N` and `k` for each type.
        held: Up to two lineages that a step of the log has left to deal with, if it makes several nodes.
        owes_sample: Whether its sample is among what is left.
        writes: What `store` is to write.
        needed: The size of the pool that grew last.
    """

    step: IntScalar
    unmade: IntScalar
    sizes: PoolSizes
    tracked: PoolSizes
    held: tuple[IntScalar, IntScalar]
    owes_sample: BoolScalar
    writes: tuple[_Write, ...]
    needed: IntScalar


@dataclass(frozen=True)
class GenealogyProcess(Process):
    """Undoes the steps of a log, and makes at most one node in each of its own. It takes no time.

    A run without samples gets one node, whose fate is unsampled.

    Attributes:
        rules: The rule of each code.
        pools: The number of types.
    """

    rules: tuple[Rule, ...]
    pools: int

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def allocate(self, capacity: int) -> Array:
        return jnp.zeros(1 + self.pools * capacity, jnp.int32)

    def start(self, params: GenealogyParams, stream: Stream) -> tuple[_State, Stream]:
        zero, none = jnp.int32(0), jnp.int32(NONE)
        sizes = params.sizes, jax.tree.map(jnp.zeros_like, params.sizes)
        writes = (_Write(zero, zero),) * 3
        return _State(
            params.last, 2 * params.samples - 1, *sizes, (none, none), zero > 0, writes, zero
        ), stream

    def size(self, state: _State) -> IntScalar:
        return state.needed

    def store(self, state: _State, buffers: Array) -> Array:
        return put_each(buffers, *zip(*state.writes, strict=True))

    def propensities(self, params: GenealogyParams, state: _State, buffers: Array) -> list[Array]:
        return []

    def horizon(self, params: GenealogyParams, state: _State, time: FloatScalar) -> FloatScalar:
        return time

    @property
    def _has_ancestors(self) -> bool:
        return any(rule.samples and rule.first != NONE for rule in self.rules)

    def _rule(self, code: IntScalar) -> list[IntScalar]:
        """The fields of the rule with this code. They are packed into one number, which takes one read."""
        packed = (np.array(self.rules) + 1) @ (1 << _BITS * np.arange(4))
        word = _once(get(jnp.asarray(packed, jnp.int32), code))
        return [(word >> _BITS * field & (1 << _BITS) - 1) - 1 for field in range(4)]

    def _place(self, buffer: Array, kind: IntScalar, slot: IntScalar, is_used: BoolScalar) -> IntScalar:
        return jnp.where(is_used, 1 + kind * (len(buffer) // self.pools) + slot, 0)

    def _take(
        self, state: _State, buffer: Array, kind: IntScalar, share: FloatScalar
    ) -> tuple[_State, IntScalar]:
        """Take away a uniform individual of a type, which may be `NONE`. It gives its lineage, if tracked."""
        exists, count = kind != NONE, size_of(state.tracked, kind)
        slot = _once((share * size_of(state.sizes, kind)).astype(jnp.int32))
        is_tracked = exists & (slot < count)

        def read(place: IntScalar) -> IntScalar:
            node = get(buffer, place)
            for write in state.writes:
                node = jnp.where(place == write.place, write.node, node)
            return node

        place, top = (self._place(buffer, kind, each, is_tracked) for each in (slot, count - 1))
        return state._replace(
            sizes=resized(state.sizes, kind, -exists.astype(jnp.int32)),
            tracked=resized(state.tracked, kind, -is_tracked.astype(jnp.int32)),
            writes=(*state.writes, _Write(place, read(top))),
        ), jnp.where(is_tracked, read(place), NONE)

    def apply(
        self, params: GenealogyParams, state: _State, buffers: Array, event: Event, stream: Stream
    ) -> Change:
        parent, *products, samples = self._rule(get(params.codes, state.step))
        # Only a sample that leaves a lineage behind takes more than one step.
        is_new = state.held[0] == NONE if self._has_ancestors else np.True_
        after, taken = state._replace(writes=()), []
        for kind in products:
            word, stream = next_word(stream)
            after, node = _once(self._take(after, buffers, jnp.where(is_new, kind, NONE), as_uniform(word)))
            taken.append(node)
        # The lowest bit of the word, which the uniform draw does not use, puts the daughters in random order.
        first, second = select(is_new, select(word & 1 == 1, taken, taken[::-1]), list(state.held))
        owes_sample = jnp.where(is_new, samples != 0, state.owes_sample)

        merges, single = jnp.minimum(first, second) != NONE, jnp.maximum(first, second)
        node = state.unmade - 1
        is_tip = owes_sample & ~merges
        is_ancestor, owes_sample = is_tip & (single != NONE), owes_sample & merges
        if not self._has_ancestors:
            is_ancestor = owes_sample = jnp.bool_(False)
        is_made, is_undone = merges | is_tip, ~(owes_sample | is_ancestor)
        passed = jnp.where(is_made, node, single)
        returns = is_undone & (parent != NONE)
        is_tracked, top = returns & (passed != NONE), size_of(after.tracked, parent)
        after = _State(
            step=state.step - is_undone,
            unmade=state.unmade - is_made,
            sizes=resized(after.sizes, parent, returns.astype(jnp.int32)),
            tracked=resized(after.tracked, parent, is_tracked.astype(jnp.int32)),
            held=select(is_ancestor, (single, node), (jnp.where(owes_sample, node, NONE), jnp.int32(NONE))),
            owes_sample=jnp.bool_(owes_sample),
            writes=(*after.writes, _Write(self._place(buffers, parent, top, is_tracked), passed)),
            needed=jnp.where(is_tracked, top + 1, 0),
        )
        fate = jnp.where(merges, SPECIATION, jnp.where(is_ancestor, ANCESTOR, SAMPLED))
        fate = jnp.where(params.samples == 0, UNSAMPLED, fate).astype(jnp.int8)
        logged = jnp.where(params.samples > 0, is_made, params.samples == 0)
        status = jnp.where(after.unmade > 0, RUNNING, int(Status.COMPLETE))
        return Change(after, stream, Node(state.step, fate, first, second), logged, status)


def tree_log(made: Table, times: Float[np.ndarray, " step"], ages: Float[np.ndarray, " tree"]) -> Table:
    """The log of species trees, with a record for every node, from the records of `GenealogyProcess`.

    It has the further column `step`. JAX may trace it.
    """
    xp, starts = made.xp, made.offsets[:-1]
    backwards = made.masked(made.spread(starts + made.offsets[1:] - 1) - xp.arange(made.size), 0)
    nodes = Table(made.offsets, {name: column[backwards] for name, column in made.columns.items()})
    splits, lineage = nodes.only(nodes["fate"] == SPECIATION), xp.zeros(made.size, np.int32)
    roots, ids = splits.spread(starts), 2 * splits.places + 1
    lineage = assigned(lineage, splits.masked(roots + splits["first"]), ids)
    lineage = assigned(lineage, splits.masked(roots + splits["second"]), ids + 1)
    time = times[nodes["step"]]
    fate = xp.where((nodes["fate"] == SAMPLED) & (time == made.spread(ages)), np.int8(EXTANT), nodes["fate"])
    return Table(made.offsets, {"time": time, "lineage": lineage, "fate": fate, "step": nodes["step"]})
