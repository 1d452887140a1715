"""The process of every joint run with gene content: genomes whose rates read their own lineage.

Each slot also keeps its lineage's *readings*: the state of a trait, and the copies of the families that are
*watched*. The live drivers of `rates.live` follow from those and from the number of genes. They change only
in a step that rewrites the slot, and that step works out the slot's factors and weights again. So all rates
are constant between steps, and nothing is thinned for them.

A slot has a factor in each *column*. The columns are the channels of the genome, the own rates of families,
the rates of the trait's switches, the rules for recipients and, if the tree grows, birth and death.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Stream, uniform, uniforms
from zombi_jax.engine.step import HORIZON, Event, choose_among_many
from zombi_jax.engine.sumtree import SumTree
from zombi_jax.engine.thinning import Reading, first_bad
from zombi_jax.engine.xla import get, put, select, switch
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.context import CLOSE, FAMILY, GENE, IDLE, OPEN, SWITCH, PendingEvent, record
from zombi_jax.genomes.coupled.process import CoupledParams, CoupledProcess, Task
from zombi_jax.genomes.recipients import PairScores
from zombi_jax.models.live_genomes import COUNT
from zombi_jax.models.traits import UNNAMED
from zombi_jax.rates.factors import with_diversity_factors
from zombi_jax.rates.live import Links
from zombi_jax.rates.switching import SwitchParams, daughter_state, first_state


class LiveConfig(NamedTuple):
    """The structure of what a joint run adds to a genome model.

    Attributes:
        own_kinds: The kind of event of each column of own rates.
        switches, rules: The number of columns for switches and for recipients. Either may be 0.
        copies: For each driver that is a family, its name and its place among the watched families.
        modules: For each that is a module, its name and the places of its families.
        pairs: The name of the driver of each `Between`.
    """

    own_kinds: tuple[int, ...]
    switches: int
    rules: int
    copies: tuple[tuple[str, int], ...]
    modules: tuple[tuple[str, tuple[int, ...]], ...]
    pairs: tuple[str, ...]


class LiveParams(NamedTuple):
    """The numbers that a joint run adds.

    Attributes:
        links: Those of each column.
        watched: The ids of the watched families, after a -1 that stands for the trait among the readings.
        pairs: The scores of each `Between`.
        trait, exits, caps: The trait's parameters, its total rate of switches by state and column, and the
            caps of their `OnTotalDiversity`. The first two are None without a trait.
        factors: On a given tree, the rate map's factors for the columns of the switches, or None.
        at_split: On a given tree, which branch segments begin at a speciation, if the trait may change there.
        tree: The parameters of a tree that grows, or None.
    """

    links: tuple[Links, ...]
    watched: Int[AnyArray, " reading"]
    pairs: tuple[PairScores, ...]
    trait: SwitchParams | None
    exits: Float[AnyArray, "state column"] | None
    caps: tuple[Float[AnyArray, ""], ...]
    factors: Float[AnyArray, "segment column"] | None = None
    at_split: Bool[AnyArray, " segment"] | None = None
    tree: PyTree = None


class _Rows(NamedTuple):
    """The readings and the factors of one slot, or the buffers of all. `tree` is for a tree that grows."""

    readings: Int[Array, "*slot reading"]
    factors: Float[Array, "*slot column"]
    tree: PyTree = None


class _LiveState(NamedTuple):
    """What a joint run adds to the state.

    Attributes:
        rows: What the last step left for `store`, and the state of a tree that grows.
        heaviest: The largest weight so far that each rule has given a recipient.
        start, switches: The trait's state at time 0, and its number of switches along branches.
    """

    rows: _Rows
    heaviest: Float[Array, " rule"] | None
    start: Int[Array, ""]
    switches: Int[Array, ""]


def renewal(slot: Array) -> PendingEvent:
    """The work that only rewrites a slot, with its genome as it is."""
    return PendingEvent(OPEN, slot, slot).typed()


@dataclass(frozen=True)
class LiveProcess(CoupledProcess):
    """A genome, and perhaps a discrete trait, whose rates read each other on a given tree.

    The trait's switches are one more channel, after those of the genome.
    """

    live: LiveConfig

    @property
    def _first_switch(self) -> int:
        """The first column of the switches."""
        return len(self._kinds) + len(self.live.own_kinds)

    @property
    def _first_rule(self) -> int:
        """The first column of the rules for recipients."""
        return self._first_switch + self.live.switches

    @property
    def _factor_count(self) -> int:
        return self._first_rule + self.live.rules

    @property
    def _width(self) -> int:
        return len(self._columns) + bool(self.live.switches)

    def allocate(self, capacity: int) -> PyTree:
        slots, places = self._room(capacity), [place for _, place in self.live.copies]
        readings = 1 + max(places + [max(each) for _, each in self.live.modules], default=0)
        rows = _Rows(jnp.zeros((slots, readings), jnp.int32), jnp.zeros((slots, self._factor_count)))
        return super().allocate(capacity)._replace(live=rows)

    def start(self, params: CoupledParams, stream: Stream) -> tuple[PyTree, Stream]:
        (state, stream), first = super().start(params, stream), jnp.int32(0)
        if params.live.trait is not None:
            first, stream = first_state(params.live.trait.start_edges, stream)
        rows = _Rows(jnp.where(params.live.watched < 0, jnp.int32(first), 0), jnp.zeros(self._factor_count))
        heaviest = jnp.full(self.live.rules, np.finfo(float).tiny) if self.live.rules else None
        return state._replace(live=_LiveState(rows, heaviest, jnp.int32(first), jnp.int32(0))), stream

    def store(self, state: PyTree, buffers: PyTree) -> PyTree:
        slot, new, old = state.writes.slot, state.live.rows, buffers.live
        rows = _Rows(put(old.readings, slot, new.readings), put(old.factors, slot, new.factors), old.tree)
        return super().store(state, buffers)._replace(live=rows)

    def propensities(self, params: CoupledParams, state: PyTree, buffers: PyTree) -> list[Float[Array, ""]]:
        rates = super().propensities(params, state, buffers)
        if (trait := params.live.trait) is None:
            return rates
        scale = with_diversity_factors(trait.scale, params.live.caps, state.alive)
        return [*rates, scale * self._total(state, buffers, len(self._columns))]

    def _total(self, state: PyTree, buffers: PyTree, column: int) -> Array:
        """The total of one column of the sum tree."""
        return SumTree(len(buffers.sizes)).total(buffers.weights, state.used)[column]

    def _pick(self, state: PyTree, buffers: PyTree, column: Array | int, share: Array) -> Array:
        """Pick a slot by one column of the sum tree."""
        return SumTree(len(buffers.sizes)).pick(buffers.weights, state.used, share, jnp.int32(column))

    def _values(self, readings: Int[Array, " reading"], genes: Array) -> dict[str, Array]:
        """The value of each live driver in one lineage."""
        values = {UNNAMED: readings[0], COUNT: genes} | {x: readings[place] for x, place in self.live.copies}
        for name, places in self.live.modules:
            present = (np.isin(np.arange(len(readings)), places) & (readings > 0)).sum()
            # A table gives the very quotients that a user's threshold may be compared with.
            values[name] = get(jnp.asarray(np.arange(len(places) + 1) / len(places)), present)
        return values

    def _bounds(self, factors: list[Array]) -> list[Array]:
        """For each channel of the genome, the largest of its factor and of the own rates of its kind."""
        bounds = factors[: len(self._kinds)]
        for kind, own in zip(self.live.own_kinds, factors[len(bounds) :], strict=False):
            bounds[kind] = jnp.maximum(bounds[kind], own)
        return bounds

    def _factors(self, params: CoupledParams, state: PyTree, buffers: PyTree, slot: Array) -> PyTree:
        own = get(buffers.live.factors, slot)[: self._first_switch]
        bounds, mapped = jnp.stack(self._bounds(list(own))), super()._factors(params, state, buffers, slot)
        return (bounds, own) if mapped is None else (bounds * mapped[0], own * mapped[1][: len(own)])

    def _scores(
        self, params: CoupledParams, state: PyTree, buffers: PyTree, donor: Array, family: Array
    ) -> list[Callable[[Array], Array]]:
        """The functions that give a slot its scores by live drivers, as the recipient of one transfer."""
        rule = params.numbers.rule_of(family)

        def by_recipient(slot: Array) -> Array:
            weight = get(get(buffers.live.factors, slot), self._first_rule + rule)
            return jnp.log(weight / get(state.live.heaviest, rule))

        def by_pair(name: str, pairs: PairScores, slot: Array) -> Array:
            states = (self._values(get(buffers.live.readings, x), jnp.int32(0))[name] for x in (donor, slot))
            return pairs.score(rule, *(jnp.minimum(each, len(pairs.scores) - 1) for each in states))

        scores: list[Callable[[Array], Array]] = [by_recipient] * bool(self.live.rules)
        return scores + [partial(by_pair, *x) for x in zip(self.live.pairs, params.live.pairs, strict=True)]

    def _receive(
        self, params: CoupledParams, state: PyTree, buffers: PyTree, *transfer: Array, further: object = None
    ) -> Array:
        scores = self._scores(params, state, buffers, *transfer[:2])

        def score(segment: Array) -> Array:
            return reduce(add, (each(get(params.schedule.slot, segment)) for each in scores))

        return super()._receive(params, state, buffers, *transfer, further=score if scores else None)

    def _switch_factors(self, factors: list[Array]) -> list[Array]:
        """The whole factor of each column of the switches, of which the first multiplies the others."""
        common, *others = factors[self._first_switch : self._first_rule]
        return [common, *(common * each for each in others)]

    def _switch(
        self, params: CoupledParams, state: PyTree, buffers: PyTree, time: Array, stream: Stream
    ) -> tuple[Array, Array, Reading | None, Stream]:
        """Draw the slot of a switch and its new state, which is the old one if the switch is thinned out."""
        (lineage, target), stream = uniforms(stream, 2)
        slot = self._pick(state, buffers, len(self._columns), lineage)
        before = get(buffers.live.readings, slot)[0]
        jumps = get(params.live.trait.jumps, before)
        factors = self._switch_factors(list(get(buffers.live.factors, slot)))
        rates = reduce(add, (row * factor for row, factor in zip(jumps, factors, strict=True)))
        after, readings = choose_among_many(rates, target)[1], list[Reading | None]()
        if params.thinning is not None:
            # A switch has its rate in one column. It is thinned by the first, and then by its own.
            own, segment = get(jumps.T, after).argmax(), self._slot(state, buffers, slot).segment
            turns = [(jnp.int32(0), jnp.bool_(True)), (own, own > 0)]
            for column, counts in turns[: len(jumps)]:
                stays, reading, stream = params.thinning.is_kept(
                    self._first_switch + column, segment, time, counts, stream
                )
                after, readings = jnp.where(stays, after, before), [*readings, reading]
        return slot, after, first_bad(readings) or (params.thinning and params.thinning.no_reading()), stream

    def _unlinked(self, params: CoupledParams, state: PyTree, buffers: PyTree) -> dict[int, Array]:
        """By column, the factors of the slot just written that neither links nor its weights have yet."""
        if params.live.factors is None:
            return {}
        return dict(enumerate(get(params.live.factors, state.writes.sizes[2]), self._first_switch))

    def _further_weights(self, params: CoupledParams, factors: list[Array], trait: Array) -> list[Array]:
        """A living slot's weights for the channels after those of the genome."""
        if params.live.trait is None:
            return []
        exits = zip(get(params.live.exits, trait), self._switch_factors(factors), strict=True)
        return [reduce(add, (rate * factor for rate, factor in exits))]

    def _weighed(
        self, params: CoupledParams, state: PyTree, buffers: PyTree, readings: Array, is_alive: Array
    ) -> tuple[PyTree, Reading | None]:
        """The state with the factors and the weights of the slot just written, which has these readings."""
        values, unlinked = (
            self._values(readings, state.writes.sizes[1]),
            self._unlinked(params, state, buffers),
        )
        linked, of_curves = zip(*(links.factor(values) for links in params.live.links), strict=True)
        # Halfway through an event no time passes, and a genome may be one that no curve is meant for.
        counts = is_alive & (state.pending.kind == IDLE) & (state.alive > 0)
        reading = first_bad(each and each.only_if(counts) for each in of_curves)
        factors = [jnp.where(counts, x * unlinked.get(column, 1), 0) for column, x in enumerate(linked)]
        bounds = self._bounds(factors)
        scales = jnp.stack([jnp.float64(is_alive) if x is None else bounds[x] for _, x in self._columns])
        further = jnp.array(self._further_weights(params, factors, readings[0]), jnp.float64)
        rows, heaviest = _Rows(readings, jnp.stack(factors), state.live.rows.tree), state.live.heaviest
        if heaviest is not None:
            heaviest = jnp.maximum(heaviest, rows.factors[self._first_rule :][: len(heaviest)])
        writes = state.writes._replace(weights=jnp.concatenate([state.writes.weights * scales, further]))
        return state._replace(writes=writes, live=state.live._replace(rows=rows, heaviest=heaviest)), reading

    def _is_alive(self, state: PyTree, task: Task) -> Array:
        """Whether the slot just written, in a step with this task, has a living lineage."""
        return jnp.not_equal(task.pending.kind, CLOSE)

    def _live_step(
        self,
        params: CoupledParams,
        state: PyTree,
        buffers: PyTree,
        event: Event,
        stream: Stream,
        task: Task,
        at_split: Array,
    ) -> Change:
        """`_step`, and what it means for the readings. `at_split` tells if the task begins a daughter."""
        trait, channels = params.live.trait, len(self._kinds)
        switches, of_genes = (
            event.channel == channels,
            (event.channel != HORIZON) & (event.channel < channels),
        )
        of_switch = params.thinning and params.thinning.no_reading()
        if trait is not None:
            unswitched = jnp.int32(0), jnp.int32(0), of_switch, stream
            draw = partial(self._switch, params, state, buffers, event.time, stream)
            slot, switched, of_switch, stream = switch(switches, [lambda: unswitched, draw])
            task = select(switches, Task(renewal(slot), jnp.bool_(False), *task[2:]), task)
        event = event._replace(channel=jnp.where(of_genes, event.channel, HORIZON))
        change = self._step(params, state, buffers, event, stream, task)
        after, entry, stream = change.state._replace(live=state.live), change.record, change.stream

        # A slot that is opened gets the readings of the one that it is copied from.
        opens = ~of_genes & (task.pending.kind == OPEN)
        readings = get(buffers.live.readings, jnp.where(opens, task.pending.slot, after.writes.slot))
        gain = jnp.where(entry["tables"] & GENE, jnp.where(log.is_loss(entry["kind"]), -1, 1), 0)
        readings += jnp.where(params.live.watched == entry["words"][FAMILY], gain, 0).astype(jnp.int32)
        if trait is not None:
            before = readings[0]
            now = jnp.where(switches, switched, before)
            if trait.change_at_split is not None:
                share, stream = uniform(stream)
                changed = daughter_state(before, len(trait.jumps), trait.change_at_split, share)
                now = jnp.where(opens & at_split, changed, now)
            node = self._node(params, after.writes.sizes[2])
            own = record(self.config, SWITCH, ~switches, target=node, line=before, family=now)
            entry = select(now != before, own | {"time": event.time}, entry)
            readings = jnp.where(params.live.watched < 0, now, readings)
            after = after._replace(
                live=after.live._replace(switches=after.live.switches + (switches & (now != before)))
            )
        after, reading = self._weighed(params, after, buffers, readings, self._is_alive(after, task))
        return Change(
            after,
            stream,
            entry,
            entry["tables"] > 0,
            change.status,
            first_bad([of_switch, change.reading, reading]),
        )

    def apply(
        self, params: CoupledParams, state: PyTree, buffers: PyTree, event: Event, stream: Stream
    ) -> Change:
        task, at_split = self._task(params, state, buffers, event), params.live.at_split
        splits = jnp.bool_(False) if at_split is None else task.arrives & get(at_split, task.segment)
        return self._live_step(params, state, buffers, event, stream, task, splits)

    def summary(self, params: CoupledParams, state: PyTree) -> PyTree:
        """That of the genome, with any switches as the last of its channels, and the trait's first state."""
        families, family, fired = super().summary(params, state)[:3]
        return families, family, (*fired, *[state.live.switches] * bool(self.live.switches)), state.live.start
