"""The kinetics of a network that has too many reactions to compute every propensity at each step.

The state keeps the propensities as the leaves of a tree of sums, down which a step finds its reaction. After
that, only the propensities that read a changed count are computed again (the dependency graph of Gibson and
Bruck 2000), and the sums above them. No sum is ever adjusted by a difference, so rounding does not build up.

Unlike `engine.sumtree`, the tree has a fixed size, and what each reaction changes in it is known.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import count
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Bool, Float, Int, PyTree
from scipy import sparse

from zombi_jax.engine.aliases import BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import HORIZON, Event, Summed
from zombi_jax.engine.sumtree import locate
from zombi_jax.engine.xla import get, once, put, when
from zombi_jax.gillespie.laws import template
from zombi_jax.gillespie.network import Network, NetworkState, Values
from zombi_jax.gillespie.process import Epoch, Numbers, in_epoch
from zombi_jax.inputs.formulas import Formula

_MOST_CHILDREN = 12  # of a node
_LONGEST_UNROLLED = 8  # entries of a list, up to which all lists are padded to one length and need no loop
_TURN = 4  # entries of a longer list that one turn of its loop takes
_LONGEST_LIST = 1000  # a reaction that changes more propensities, or over half, has them all computed again

_Indices: TypeAlias = Int[Array, " entry"]


def _take(table: Array | np.ndarray, indices: _Indices | np.ndarray | slice | None) -> Array:
    """Some entries of a table. None stands for all."""
    table = jnp.asarray(table)
    return table if indices is None else table.at[indices].get(mode="promise_in_bounds")


def _marks(rows: Sequence[Iterable[int]], width: int) -> sparse.csr_array:
    """A matrix that is true in these columns of each row."""
    entries = np.array([(row, x) for row, columns in enumerate(rows) for x in columns], int).reshape(-1, 2)
    return sparse.csr_array((np.ones(len(entries), bool), entries.T), (len(rows), width))


def _for_each(
    lists: sparse.csr_array, row: IntScalar, turn: Callable[[_Indices, PyTree], PyTree], carry: PyTree
) -> PyTree:
    """Call `turn` with the columns in one row of a matrix, a few at a time.

    Column 0 pads them, so `turn` must do no harm to what needs no change. That is cheaper than the
    mispredicted branch at the end of a short loop.
    """
    lengths = np.diff(lists.indptr)
    if not (longest := int(lengths.max())):
        return carry
    width = longest if longest <= _LONGEST_UNROLLED else _TURN
    turns = np.ones_like(lengths) if width == longest else -(-lengths // width)
    firsts = np.append(0, turns.cumsum())
    table = np.zeros(firsts[-1] * width, np.uint32)
    table[np.repeat(firsts[:-1] * width - lists.indptr[:-1], lengths) + np.arange(lists.nnz)] = lists.indices

    def one(index: IntScalar, carry: PyTree) -> PyTree:
        return turn(get(jnp.asarray(table.reshape(-1, width)), index), carry)

    if width == longest:
        return one(row, carry)
    bounds = jnp.asarray(firsts, jnp.int32)
    return lax.fori_loop(get(bounds, row), get(bounds, row + 1), one, carry)


class _Inputs(NamedTuple):
    """What the propensities read. The values end in a 1, which stands for a factor that a reaction lacks."""

    values: Float[Array, " value"]
    rates: Float[Array, " channel"]
    parameters: Float[Array, " parameter"] | None = None


class _Family(NamedTuple):
    """The reactions whose propensities have one form, and so are computed by the same code.

    Attributes:
        channels: The index of each among all reactions.
        species, taken: Their factors.
        formula, slots: Their `laws.template` or None, and for each slot their numbers or their indices.
    """

    channels: Int[np.ndarray, " member"]
    species: Int[np.ndarray, "factor member"]
    taken: Float[np.ndarray, "factor member"]
    formula: Formula | None
    slots: dict[str, np.ndarray]

    def channels_of(self, members: _Indices | None) -> _Indices | slice:
        if self.channels[-1] >= len(self.channels):
            return _take(self.channels, members)
        return slice(len(self.channels)) if members is None else members

    def propensities(self, inputs: _Inputs, members: _Indices | None = None) -> Float[Array, " entry"]:
        ways: list[Array] = []
        if self.formula is not None:
            sources: dict[str, PyTree] = {"v": inputs.values, "p": inputs.parameters}
            own = {slot: _take(column, members) for slot, column in self.slots.items()}
            own |= {slot: _take(sources[slot[0]], x) for slot, x in own.items() if slot[0] in sources}
            ways.append(jnp.asarray(self.formula(own)))
        for species, taken in zip(self.species, self.taken, strict=True):
            counts = _take(inputs.values, _take(species, members))
            ways.append(counts - _take(taken, members) if taken.any() else counts)
        return _take(inputs.rates, self.channels_of(members)) * reduce(jnp.multiply, ways)


class _Tree(NamedTuple):
    """The propensities and their sums.

    Attributes:
        levels: The propensities, the sums of each node's children, and so on up to the children of the root.
        lowest: Negative if any of the propensities that were computed last is.
    """

    levels: tuple[Float[Array, " node"], ...]
    lowest: FloatScalar


@dataclass(frozen=True)
class LargeNetwork(Network):
    """A `Network` in which a step costs what its reaction changes, and the logarithm of all the reactions."""

    @property
    def _is_small(self) -> bool:
        return False

    @property
    def _height(self) -> int:
        return max(1, math.ceil(math.log(self.channels, _MOST_CHILDREN)))

    @property
    def _children(self) -> int:
        return next(x for x in count(1) if x**self._height >= self.channels)

    @cached_property
    def _families(self) -> list[_Family]:
        forms: dict[tuple[int, Formula | None], list[tuple[int, dict]]] = {}
        fixed, one = set(self.parameters), len(self.names)
        for channel, (factors, _, formula) in enumerate(self.reactions):
            form, slots = (None, {}) if formula is None else template(formula, fixed)
            forms.setdefault((max(len(factors), 2 * (form is None)), form), []).append((channel, slots))

        def column(slot: str, entries: list) -> np.ndarray:
            if slot[0] == "n":
                return np.array(entries)
            return np.array([self.places[name] - one * (slot[0] == "p") for name in entries], np.uint32)

        families = []
        for (order, form), members in forms.items():
            channels = np.array([channel for channel, _ in members], np.uint32)
            padded = [(*self.reactions[x].factors, *[(one, 0)] * order)[:order] for x in channels]
            species, taken = np.array(padded, np.uint32).reshape(len(channels), order, 2).T
            columns = {slot: column(slot, [own[slot] for _, own in members]) for slot in members[0][1]}
            families.append(_Family(channels, species, taken.astype(float), form, columns))
        return families

    @cached_property
    def _dependents(self) -> tuple[sparse.csr_array, Bool[np.ndarray, " row"]]:
        """The propensities that reaction `j` changes, in row `j + 1`, and the rows that are too long to list.

        Row 0 is for a horizon, and is empty.
        """
        sources = {name: {index} for index, name in enumerate(self.names[: self.species])}

        def read_by(formula: Formula | None) -> set[int]:
            return {x for name in (formula.names if formula else ()) for x in sources.get(name, ())}

        for name, formula in self.rules.derived:
            sources[name] = read_by(formula)
        reads = [read_by(each.formula) | {x for x, _ in each.factors} for each in self.reactions]
        readers = sparse.csr_array(_marks(reads, self.species).T)
        changes = _marks([(), *([x for x, _ in each.changes] for each in self.reactions)], self.species)
        is_long = changes @ np.diff(readers.indptr) > min(_LONGEST_LIST, self.channels / 2)
        return sparse.diags_array(~is_long, dtype=bool).tocsr() @ changes @ readers, is_long

    @property
    def most_terms(self) -> int:
        changed, is_long = self._dependents
        longest = self.channels if is_long.any() else int(np.diff(changed.indptr).max())
        return longest + self._children * self._height

    def _inputs(self, numbers: Numbers, state: NetworkState, epoch: Epoch) -> _Inputs:
        return _Inputs(jnp.asarray(state.values), *(in_epoch(table, epoch) for table in numbers[::2]))

    def _padded(self, level: Float[Array, " node"]) -> Float[Array, " padded"]:
        return jnp.pad(level, (0, -len(level) % self._children))

    def _by_parent(self, join: Callable[[Array, Array], Array], level: Array) -> Float[Array, " parent"]:
        # Not a reduction: XLA hands a large one to a library, which takes the loop out of its kernel.
        children = self._padded(level).reshape(-1, self._children)
        return reduce(join, (children[:, index] for index in range(self._children)))

    def _whole_tree(self, inputs: _Inputs) -> _Tree:
        level = jnp.concatenate([family.propensities(inputs) for family in self._families])
        if len(self._families) > 1:
            level = _take(level, np.concatenate([x.channels for x in self._families]).argsort())
        levels, lowest = [], level
        for _ in range(self._height):
            levels.append(self._padded(level))
            level, lowest = self._by_parent(jnp.add, level), self._by_parent(jnp.minimum, lowest)
        return _Tree(tuple(levels), lowest[0])

    def _below(self, level: Float[Array, " node"], parent: IntScalar) -> Float[Array, " child"]:
        return lax.dynamic_slice_in_dim(level, jnp.uint32(parent) * self._children, self._children)

    def _updated_tree(self, inputs: _Inputs, tree: _Tree, row: IntScalar) -> _Tree:
        """The tree after the reaction in one row of `_dependents`."""

        def compute(family: _Family, members: _Indices, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (leaves, lowest), new = carry, family.propensities(inputs, members)
            for channel, value in zip(jnp.asarray(family.channels_of(members)), new, strict=True):
                leaves = put(leaves, channel, value)
            return leaves, lowest if family.formula is None else jnp.minimum(lowest, new.min())

        def add_up(below: Array, nodes: _Indices, level: Array) -> Array:
            for node in nodes:
                level = put(level, node, self._below(below, node).sum())
            return level

        changed, carry = self._dependents[0], (tree.levels[0], jnp.float64(0))
        for family in self._families:
            carry = _for_each(changed[:, family.channels], row, partial(compute, family), carry)
        levels = [carry[0]]
        for level in tree.levels[1:]:
            changed = changed @ _marks([[x // self._children] for x in range(changed.shape[1])], len(level))
            levels.append(_for_each(changed, row, partial(add_up, levels[-1]), level))
        return _Tree(tuple(levels), carry[1])

    def start(self, numbers: Numbers, stream: Stream) -> tuple[NetworkState, Stream]:
        state, stream = super().start(numbers, stream)
        state = state._replace(values=jnp.append(jnp.asarray(state.values), 1.0))
        return state._replace(kept=self._whole_tree(self._inputs(numbers, state, None))), stream

    def propensities(self, numbers: Numbers, state: NetworkState, epoch: Epoch) -> Summed:
        *lower, top = state.kept.levels
        total = once(reduce(jnp.add, top))

        def find(share: FloatScalar) -> IntScalar:
            node, point = locate(top, share * total)
            for level in reversed(lower):
                child, point = locate(self._below(level, node), point)
                node = node * self._children + child
            return once(node)

        values = state.kept.levels[0][: self.channels]
        return Summed(self._unless_due(state, values), self._unless_due(state, total), find)

    @cached_property
    def _changes(self) -> tuple[Int[np.ndarray, "row change"], Float[np.ndarray, "row change"]]:
        """The species that reaction `j` changes and their gains, in row `j + 1`. Gains of 0 pad the rows."""
        rows = [(), *(each.changes for each in self.reactions)]
        width = max(1, *map(len, rows))
        table = np.array([(*row, *[(len(self.names), 0)] * width)[:width] for row in rows])
        return table[..., 0].astype(np.uint32), table[..., 1].astype(float)

    def _reacted(self, values: Values, channel: IntScalar) -> Values:
        values = jnp.asarray(values)
        for species, gain in zip(*(get(jnp.asarray(x), channel + 1) for x in self._changes), strict=True):
            values = put(values, species, get(values, species) + gain)
        return values

    def refresh(
        self, numbers: Numbers, state: NetworkState, epoch: Epoch, channel: IntScalar
    ) -> NetworkState:
        changes_all = self._dependents[1].copy()
        changes_all[HORIZON + 1] = epoch is not None or bool(self.rules.events or self.rules.moments)

        @custom_vmap
        def refreshed(inputs: _Inputs, tree: _Tree, row: IntScalar) -> _Tree:
            tree = self._updated_tree(inputs, tree, row)
            if not changes_all.any():
                return tree
            return when(get(jnp.asarray(changes_all), row), lambda _: self._whole_tree(inputs), tree)

        # Under `vmap` each lane would need loops of other lengths, so the whole tree is computed at once.
        @refreshed.def_vmap
        def _(size: int, batched: list[PyTree], inputs: _Inputs, *_: PyTree) -> tuple[_Tree, PyTree]:
            axes = jax.tree.map(lambda each: 0 if each else None, batched[0])
            tree = jax.vmap(self._whole_tree, (axes,), axis_size=size)(inputs)
            return tree, jax.tree.map(lambda _: True, tree)

        state = super().refresh(numbers, state, epoch, channel)
        return state._replace(kept=refreshed(self._inputs(numbers, state, epoch), state.kept, channel + 1))

    def _met_negative(self, before: NetworkState, event: Event, after: NetworkState) -> BoolScalar:
        counts = _take(jnp.asarray(after.values), get(jnp.asarray(self._changes[0]), event.channel + 1))
        return (self._unless_due(before, before.kept.lowest) < 0) | (counts < 0).any()
