"""The evolution of a block of sites, as a closed form. `draws` defines leaps, remainders and shares.

In each step, every rate class takes its next leap or, after the last, crosses its remainder. A step is made
of *hits*, each of which redraws one site from the state that it had before the step. Only the last hit on a
site counts.

- A leap hits each site of the class once.
- A remainder `x` has two lists of hits on sites that are chosen with replacement, each of a Poisson length.
  *Common* hits take one or two steps of `R`, and come at the rate `log(1 + x + x**2 / 2)` per site. *Rare*
  hits follow them, take three steps or more, and make up the rest of the rate `x`. So a site is left with `n`
  steps with just the Poisson chance of `n`.

No hit depends on another. A CPU makes them one by one, and spends nothing on the other sites. A GPU finds
the last hit on every site, and redraws all sites at once. Each hit has a random word of its own, which is
addressed by the block, the family and the node, so neither the device nor the order of branches matters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PyTree, UInt

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.closed_form import ClosedForm, SegmentEnd
from zombi_jax.engine.random import Stream, substream, word_at
from zombi_jax.engine.xla import get, put, when, without_open_loops
from zombi_jax.sequences.counted import Counted
from zombi_jax.sequences.draws import (
    BLOCK,
    LEAST_MEAN,
    POWERS,
    SHARE_BITS,
    SITE_BITS,
    AlphabetConfig,
    DrawTables,
    entries,
    outcome,
    poisson_above,
)

_FOUNDING = 2**32 - 1  # stands for a node in the address of a family's rate classes and founding sequence
_RANK_BITS = SITE_BITS + 1  # of the rank of a hit among all those of a step
_COUNTED_AT_ONCE = 8  # classes. XLA would share more among threads, and then not make one kernel of the walk.
_LARGE_TABLE = 2**14  # edges
_COMPONENT_TRAFFIC = 130  # bytes for a site of a mixture in a step, by the counts for an H100
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fractional part, in 64 bits


class Block(NamedTuple):
    """The parameters of one block of sites.

    Attributes:
        family, partition, number: They select its random words. `number` counts within the partition.
        model, mixture: The index of its matrices and of its rate classes in the `tables`.
        sites: Its number of sites.
        root: Where the branches of its tree begin in `lengths`. A walk of several families has one for each.
        lengths: The length of each branch, in expected substitutions per site.
        regimes: The regime of each of those branches, if the model has regimes.
        edits: Its `edits.Edits`, if it has any.
        counted: Its steps on each branch, if a continuous trait drives the rate.
    """

    family: Int[AnyArray, ""]
    partition: Int[AnyArray, ""]
    number: Int[AnyArray, ""]
    model: Int[AnyArray, ""]
    mixture: Int[AnyArray, ""]
    sites: Int[AnyArray, ""]
    root: Int[AnyArray, "..."]
    lengths: Float[AnyArray, " branch"]
    tables: DrawTables
    regimes: Int[AnyArray, " branch"] | None = None
    edits: PyTree = None
    counted: Counted | None = None

    def regime_at(self, entry: Array | np.ndarray) -> tuple[Array | np.ndarray, Array | np.ndarray]:
        """For the branch at an entry of `lengths`, its first row of edges, and its row of speeds."""
        first, own = self.model * self.tables.rows, self.tables.components
        if self.regimes is None or own is None:
            return first, self.mixture
        regime = jnp.int32(entries(self.regimes, jnp.asarray(entry)))
        return first + regime * own.regime_rows, self.mixture * own.regimes + regime


class Branch(NamedTuple):
    """What a block reads of a branch: the id of its node.

    A block that goes down the trees of several families in one walk also reads the branch's `family`, and its
    `entry` in the lengths.
    """

    node: Int[AnyArray, ""]
    family: Int[AnyArray, ""] | None = None
    entry: Int[AnyArray, ""] | None = None


class Family(NamedTuple):
    """What is drawn once for the block of a family. Without rate classes, all but `founder` are None.

    Attributes:
        founder: The sequence at the origin.
        classes: The rate class of each site.
        members, counts: The sites in order of class, and the number in each class.
        rows: The first row of each site's component within a regime. None if there is only one.
    """

    founder: Int[Array, " site"] | None
    classes: Int[Array, " site"] | None = None
    members: Int[Array, " site"] | None = None
    counts: Int[Array, " rate_class"] | None = None
    rows: Int[Array, " site"] | None = None


class _Hits(NamedTuple):
    """A list of hits, with an entry for each rate class, or for the class of one hit.

    Attributes:
        key: The key of their random words.
        first, stop: The range of their numbers.
        offset, stride, spread: Hit `j` falls on one of `spread` members, from `offset + stride * j` on.
        matrix: The first row of the leap, or of `R`.
        remainder: `x`, or 0 for a leap.
        single, kept: Bounds on a hit's *level*, which is a share. From `single` on, a common hit takes two
            steps. From `kept` on a hit is void, which makes up for the higher mean of `poisson_above`.
    """

    key: UInt[Array, "..."]
    first: Int[Array, "..."]
    stop: Int[Array, "..."]
    offset: Int[Array, "..."]
    stride: Int[Array, "..."]
    spread: Int[Array, "..."]
    matrix: Int[Array, "..."]
    remainder: Float[Array, "..."]
    single: UInt[Array, "..."]
    kept: UInt[Array, "..."]

    def of_class(self, index: Array) -> "_Hits":
        """The entries of one rate class, or of the class of each of some hits."""
        return _Hits(*(x[0] if len(x) == 1 else entries(x, index) for x in self))

    def draw(self, number: Array, family: Family) -> "_Hit":
        """The hit with a number, or one for each of some numbers."""
        # The site and the level cut the range of the word into intervals. In any interval, the multiples of
        # the golden ratio are spread evenly to about 1e-17, so the share is as good as a word of its own.
        word = word_at(self.key, number)
        member, level = jnp.divmod((word >> SITE_BITS) * jnp.uint64(self.spread), np.uint64(2**SHARE_BITS))
        member = self.offset + self.stride * number + jnp.int32(member)
        site = member if family.members is None else jnp.int32(entries(family.members, member))
        rows = None if family.rows is None else entries(family.rows, site)
        return _Hit(site, level, word * _GOLDEN_RATIO >> SITE_BITS, rows)


class _Hit(NamedTuple):
    """One hit: its site, its level, the share that picks the new state, and the site's `Family.rows`."""

    site: Int[Array, "..."]
    level: UInt[Array, "..."]
    share: UInt[Array, "..."]
    rows: Int[Array, "..."] | None

    def matrix(self, hits: _Hits) -> Array:
        """The first row of the leap, or of `R`, in the component of its site."""
        return hits.matrix if self.rows is None else hits.matrix + self.rows


def _share(key: Array, index: ArrayLike) -> Array:
    """One of the shares of a key."""
    return word_at(key, index) >> SITE_BITS


def _key(stream: Stream, family: Array, node: Array | int) -> UInt[Array, ""]:
    """The key of a block's random words on the branch to a node."""
    address = jnp.uint64(family) << 32 | jnp.uint64(node)
    return word_at(stream.a, address) ^ word_at(stream.b, address)


def _first_row(tables: DrawTables, hits: _Hits, hit: _Hit, state: Array) -> Array:
    """The row that a hit starts from, counted from `hits.matrix`. `R**2` follows `R` in the tables."""
    return state + (hit.level >= hits.single) * tables.states


def _running_sums(counts: Int[Array, " rate_class"]) -> Int[Array, " rate_class"]:
    """`cumsum`, in a form that XLA can put in one kernel with the rest."""
    return (
        counts if len(counts) == 1 else (np.tri(len(counts), dtype=np.int32) * counts).sum(1, dtype=np.int32)
    )


def _class_counts(classes: Array, count: int, sites: Array) -> Int[Array, " rate_class"]:
    """How many of the first `sites` sites are in each of so many classes. The padding is in none."""
    each = np.arange(count)
    if without_open_loops.value or count <= _COUNTED_AT_ONCE:
        return (classes == each[:, None]).sum(axis=1, dtype=jnp.int32)
    return lax.fori_loop(
        jnp.int32(0), sites, lambda site, x: x + (each == get(classes, site)), jnp.zeros(count, jnp.int32)
    )


def _in_order_of_class(classes: Array, counts: Array, sites: Array) -> Int[Array, " site"]:
    """The first `sites` sites in order of their class, and then padding. A CPU's kernel cannot `sort`."""
    if without_open_loops.value:
        keys = jnp.int32(classes) << SITE_BITS | np.arange(len(classes), dtype=np.int32)
        return (jnp.sort(keys) % BLOCK).astype(jnp.int16)

    def place(site: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (members, filled), own = carry, get(classes, site)
        return put(members, get(filled, own), site), filled + (np.arange(len(filled)) == own)

    first = jnp.zeros(len(classes), jnp.int16), _running_sums(counts) - counts
    return lax.fori_loop(jnp.int32(0), sites, place, first)[0]


@dataclass(frozen=True)
class Evolving(ClosedForm):
    """The closed form whose value is the sequence of a block. Its numbers are a `Block`, its data a `Branch`.

    Attributes:
        width: The length to which sequences are padded. The last place is no site: it takes the void hits.
        families: How many families a walk takes in turn. None if it takes just that of its `Block`.
    """

    config: AlphabetConfig
    width: int
    families: int | None = None
    shares_work = False
    has_stages = True

    def blank(self) -> np.ndarray:
        return np.zeros(self.width, self.config.dtype)

    @property
    def further_traffic(self) -> int:
        return _COMPONENT_TRAFFIC * self.width * bool(self.config.component_bits)

    def _for_sites(self, block: Block, function: Callable[..., PyTree], *columns: ArrayLike) -> PyTree:
        """A function that works on one site or on all, of some columns that have an entry for each site.

        With large tables, such as those of codons or of several matrices, XLA would share the work among a
        CPU's threads, and then not make one kernel of the walk. So there it takes the sites in turn.
        """
        is_large = self.config.component_bits or block.tables.edges.size >= _LARGE_TABLE
        if without_open_loops.value or not is_large:
            return function(*columns)
        return lax.map(lambda own: function(*own), jnp.broadcast_arrays(*columns))

    def _kinds(self, block: Block, key: Array, site: AnyArray) -> tuple[Array, Array | None]:
        """Draw the rate class of some sites of a family, and their component if the model has several."""
        config, tables = self.config, block.tables
        classes = outcome(tables.class_edges, config.class_bits, block.mixture, _share(key, 2 * site + 1))
        if tables.components is None or not config.component_bits:
            return classes, None
        if config.by_site:
            return classes, jnp.uint32(site)
        shares = _share(key, 2 * BLOCK + site)
        return classes, outcome(tables.components.edges, config.component_bits, block.mixture, shares)

    def _classes(self, block: Block, key: Array, site: AnyArray) -> tuple[Array, Array | None]:
        """The class that the hits of some sites are listed in, by tier and rate, and their `Family.rows`."""
        (classes, components), own = self._kinds(block, key, site), block.tables.components
        if components is None or own is None:
            return classes, None
        tiers = entries(own.first_classes, (block.mixture << self.config.component_bits) + components)
        return tiers + classes, jnp.int32(components) * own.component_rows

    def _founder(self, block: Block, family: Array, found: Family, shares: Array) -> Array:
        """Draw the founding sequence of a family, each site from the frequencies that it has at the root."""
        root = block.root if self.families is None else get(block.root, family)
        return self._from_rows(block, found, block.regime_at(root)[0], shares)

    def _from_rows(self, block: Block, found: Family, first: Array | np.ndarray, shares: Array) -> Array:
        """Draw each site from a row of its own component. `first` is that row of the first component."""
        rows = first if found.rows is None else first + found.rows
        drawn = partial(outcome, block.tables.edges, self.config.state_bits)
        return self._for_sites(block, drawn, rows, shares).astype(self.config.dtype)

    def _edited(
        self, block: Block, branch: Branch, family: Family, before: Array, after: Array, is_over: Array
    ) -> Array:
        """The sequence after a step, given what it was `before` and `after` the step's substitutions."""
        return after

    def _found(self, block: Block, stream: Stream, family: Array) -> Family:
        """Draw the classes of a family's sites, and its founding sequence from the model's frequencies."""
        config, found = self.config, Family(None)
        key, site = _key(stream, family, _FOUNDING), np.arange(self.width)
        if config.class_bits:
            classes, rows = self._for_sites(block, partial(self._classes, block, key), site)
            classes = jnp.where(site < block.sites, classes, 2**config.class_bits).astype(jnp.uint8)
            counts = _class_counts(classes, 2**config.class_bits, block.sites)
            members = _in_order_of_class(classes, counts, block.sites)
            found = Family(None, classes, members, counts, rows)
        return found._replace(founder=self._founder(block, family, found, _share(key, 2 * site)))

    def begin(self, numbers: Block, stream: Stream) -> tuple[Array, tuple[Family, Array], Stream]:
        stream = substream(stream, jnp.uint64(numbers.partition) << 32 | jnp.uint64(numbers.number))
        left = jnp.zeros(2**self.config.class_bits, jnp.uint64)
        if self.families is None:
            family = self._found(numbers, stream, numbers.family)
            family = lax.optimization_barrier(family)  # or XLA would draw the founder for each use of it
            return family.founder, (family._replace(founder=None), left), stream
        found, ids = (lambda family: self._found(numbers, stream, family)), jnp.arange(self.families)
        families = jax.vmap(found)(ids) if without_open_loops.value else lax.map(found, ids)
        return jnp.asarray(self.blank()), (families, left), stream

    def _hits(
        self, block: Block, family: Family, key: Array, entry: Array, left: Array
    ) -> tuple[_Hits, _Hits, Array]:
        """The hits of the next step on a branch, first those of leaps and the common ones, and then the rare.

        `left` has for each class a bit for each leap that it has yet to take, and below those one for its
        remainder. It is all zeros at the start of a branch. The third result is what is left after the step.
        """
        tables, classes = block.tables, np.arange(len(left), dtype=np.int32)
        # With several classes, a CPU would work out what is `once` again for each use of it.
        once = lax.optimization_barrier if len(left) > 1 and not without_open_loops.value else lambda x: x
        counts = block.sites[None] if family.counts is None else family.counts
        length, (model, speeds) = get(block.lengths, entry), block.regime_at(entry)
        halves = 2 * length * entries(tables.speeds, (speeds << self.config.class_bits) + classes)
        left = jnp.where(left.any(), left, halves.astype(jnp.uint64) << 1 | 1)
        stage, offset = jnp.int32(63 - lax.clz(left | 1)), _running_sums(counts) - counts
        x = jnp.where((left == 1) & (halves < 2.0**53), (halves - jnp.floor(halves)) / 2, 0)
        left, stage, x, key = once((left, stage, x, key))
        is_leap = stage > 0
        matrix = model + 1 + jnp.where(is_leap, POWERS - 1 + stage, 0) * tables.states

        def listed(index: int, bound: Array, rate: Array, single: Array, is_leap: Array) -> _Hits:
            """Hits at a `rate` per site that is at most `bound`, with the part `single` below that level."""
            own = once(word_at(key, (classes << 6 | stage) << 1 | index))
            count, mean = poisson_above(bound * counts, own)
            count, mean = once((jnp.where(is_leap, counts, count * (bound * counts > 0)), mean))
            stop, kept = _running_sums(count), jnp.where(is_leap, 1, rate * counts / mean) * 2.0**SHARE_BITS
            first, stride = stop - count, jnp.int32(is_leap)
            places = offset - stride * first, stride, jnp.where(is_leap, 1, counts)
            return _Hits(own, first, stop, *places, matrix, x, jnp.uint64(kept * single), jnp.uint64(kept))

        rate = once(jnp.log1p(x + x * x / 2))
        common = listed(0, x, rate, 1 / (1 + x / 2), is_leap)
        rare = listed(1, x**3 / 6, jnp.maximum(x - rate, 0), 1 + 0 * x, jnp.zeros_like(is_leap))
        return *lax.optimization_barrier((common, rare)), left & ~(np.uint64(1) << jnp.uint64(stage))

    def _after_common(self, tables: DrawTables, hits: _Hits, hit: _Hit, row: Array) -> Array:
        """The state in which a common hit, or one of a leap, leaves its site, given its `_first_row`."""
        return outcome(tables.edges, self.config.state_bits, hit.matrix(hits) + row, hit.share)

    def _after_rare(self, tables: DrawTables, hits: _Hits, hit: _Hit, state: Array) -> Array:
        """The state in which a rare hit leaves its site. Each bit of its steps is a power of `R`."""
        factors = (hits.remainder * (1 / steps) for steps in range(4, 2**POWERS))
        *edges, total = accumulate(accumulate(factors, jnp.multiply, initial=jnp.ones_like(hits.remainder)))
        steps = 3 + sum(jnp.int8(edge <= hit.level / hits.kept * total) for edge in edges)
        for power in range(POWERS):
            row = hit.matrix(hits) + power * tables.states + state
            moved = outcome(tables.edges, self.config.state_bits, row, _share(hit.share, power))
            state = jnp.where(steps >> power & 1, moved.astype(state.dtype), state)
        return state

    def _one_by_one(
        self, tables: DrawTables, family: Family, common: _Hits, rare: _Hits, before: Array
    ) -> Array:
        """The sequence after some hits, which are made in turn."""

        def after_all(hits: _Hits, state_after: Callable[..., Array], after: Array) -> Array:
            # Each hit is drawn a turn ahead, so that the processor need not wait for it.
            def turn(number: Array, carry: tuple[Array, _Hit]) -> tuple[Array, _Hit]:
                after, hit = carry
                state = state_after(tables, hits, hit, _first_row(tables, hits, hit, get(before, hit.site)))
                after = put(after, jnp.where(hit.level < hits.kept, hit.site, self.width - 1), state)
                return after, hits.draw(number + 1, family)

            return lax.fori_loop(hits.first, hits.stop, turn, (after, hits.draw(hits.first, family)))[0]

        # Leaps and remainders have a loop each, in which what they do not need is constant and drops out.
        def in_class(index: Array, after: Array) -> Array:
            own, always = common.of_class(index), jnp.uint64(2**SHARE_BITS)
            leap = own._replace(stride=jnp.int32(1), spread=jnp.int32(1), single=always, kept=always)
            after = when(own.stride > 0, partial(after_all, leap, self._after_common), after)
            own = own._replace(first=jnp.where(own.stride, own.stop, own.first), stride=jnp.int32(0))
            after = after_all(
                own._replace(offset=jnp.int32(0)) if family.members is None else own,
                self._after_common,
                after,
            )
            own = rare.of_class(index)
            return when(own.stop > own.first, partial(after_all, own, self._after_rare), after)

        classes = len(common.key)
        return in_class(jnp.int32(0), before) if classes == 1 else lax.fori_loop(0, classes, in_class, before)

    def _all_at_once(
        self, tables: DrawTables, family: Family, common: _Hits, rare: _Hits, before: Array
    ) -> Array:
        """The sequence after some hits, which are made together.

        Each hit marks its site with its rank and, in the low bits, the new state. The highest mark stays.
        """
        bits, mean = self.config.state_bits, self.width / 42 + len(rare.key) * LEAST_MEAN
        kind, rank, sites, marks = np.uint16 if bits <= 16 - _RANK_BITS else np.uint32, 1, [], []
        # A list is longer than it is made here less than once in 1e18.
        longest = (
            self.width + 64 * (self.width < 640 or family.members is not None),
            int(mean + 9 * mean**0.5 + 11),
        )
        for hits, most, state_after in zip(
            (common, rare), longest, (self._after_common, self._after_rare), strict=True
        ):
            numbers = jnp.arange(most, dtype=jnp.int32)
            own = hits.of_class(sum((numbers >= stop for stop in hits.stop[:-1]), jnp.int32(0)))
            hit = own.draw(numbers, family)
            # XLA ends a kernel here, and should then write a single byte for each hit.
            row = _first_row(tables, own, hit, entries(before, hit.site)).astype(before.dtype)
            state = state_after(tables, own, hit, lax.optimization_barrier(row))
            sites.append(jnp.where((numbers < hits.stop[-1]) & (hit.level < own.kept), hit.site, self.width))
            marks.append(((rank + numbers << bits) + state).astype(kind))
            rank += most
        highest = (
            before.astype(kind)
            .at[jnp.uint32(jnp.concatenate(sites))]
            .max(jnp.concatenate(marks), mode="drop")
        )
        return (highest % 2**bits).astype(before.dtype)

    def _step(
        self,
        block: Block,
        family: Family,
        entry: Array,
        site: Array,
        speed: Array,
        share: Array,
        state: Array,
    ) -> Array:
        """The state of a site after one step of `R`, or the same if the site is not above some speed."""
        (model, speeds), tables = block.regime_at(entry), block.tables
        own = 0 if family.classes is None else jnp.int32(get(family.classes, site))
        row = model + 1 + state + (0 if family.rows is None else get(family.rows, site))
        moved = outcome(tables.edges, self.config.state_bits, row, share).astype(state.dtype)
        return jnp.where(speed < get(tables.speeds, (speeds << self.config.class_bits) + own), moved, state)

    def draw_end(
        self,
        numbers: Block,
        data: Branch,
        value: Array,
        odd: bool,
        spare: tuple[Family, Array],
        stream: Stream,
    ) -> SegmentEnd:
        family, left = spare
        if data.family is None or data.entry is None:
            index, entry = numbers.family, numbers.root + data.node
        else:
            index, entry = data.family, data.entry
            family = jax.tree.map(partial(get, index=index), family)
            value = jnp.where((data.node == 0) & ~left.any(), family.founder, value)
        key = _key(stream, index, data.node)
        if numbers.counted is None:
            common, rare, left = self._hits(numbers, family, key, entry, left)
            hit = self._all_at_once if without_open_loops.value else self._one_by_one
            after, is_over = hit(numbers.tables, family, common, rare, value), ~left.any()
        else:
            step, made = partial(self._step, numbers, family, entry), jnp.int32(left[0])
            after, made, is_over = numbers.counted.stepped(step, key, entry, numbers.sites, made, value)
            left = jnp.full_like(left, jnp.where(is_over, 0, made))
        value = self._edited(numbers, data, family, value, after, is_over)
        return SegmentEnd(value, (spare[0], left), stream, is_over=is_over)


@dataclass(frozen=True)
class RateClasses(Evolving):
    """A closed form to run over no branches. Its first value is the class of each site of a block.

    In a mixture, classes go by component and then by rate.
    """

    def blank(self) -> np.ndarray:
        return np.zeros(self.width, np.int16)

    def begin(self, numbers: Block, stream: Stream) -> tuple[Array, tuple[Family, Array], Stream]:
        _, spare, stream = super().begin(numbers, stream)
        drawn = partial(self._kinds, numbers, _key(stream, numbers.family, _FOUNDING))
        classes, components = self._for_sites(numbers, drawn, np.arange(self.width))
        if components is not None and numbers.tables.components is not None and not self.config.by_site:
            classes += components * numbers.tables.components.rate_classes
        return jnp.int16(classes), spare, stream
