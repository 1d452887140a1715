"""The compiled process of nucleotide genomes: that of ordered genomes, with blocks for genes."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, put
from zombi_jax.errors import Status
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.context import FAMILY, LINE
from zombi_jax.genomes.coupled.process import CELLS_PER_FAMILY, CoupledParams, CoupledProcess
from zombi_jax.genomes.nucleotide.choice import choose_event
from zombi_jax.genomes.nucleotide.cuts import GENIC
from zombi_jax.genomes.nucleotide.events import CUT, Details, no_cell, perform

_SEARCHES = 4  # an event's searches take as long as moving its genome so many times


@dataclass(frozen=True)
class NucleotideProcess(CoupledProcess):
    """Genomes of blocks, as a process for the engine.

    A cell does not tell its family, so the table of `ByFamily` factors has a row for each block.
    """

    _choose, _perform = staticmethod(choose_event), staticmethod(perform)

    def start(self, params: CoupledParams, stream: Stream) -> tuple[Any, Stream]:
        state, stream = super().start(params, stream)
        writes = state.writes._replace(edit=state.writes.edit._replace(third=no_cell()))
        return state._replace(pending=state.pending._replace(details=Details.blank()), writes=writes), stream

    def store(self, state: Any, buffers: Any) -> Any:
        buffers, writes = super().store(state, buffers), state.writes
        if buffers.factors is None:
            return buffers
        # A cut makes two blocks. Otherwise the next new block takes this row.
        return buffers._replace(factors=put(buffers.factors, writes.family + 1, writes.factors))

    def _new_factors(self, numbers: Any, state: Any, is_new: Array, family: Array, stream: Stream) -> Any:
        return state.writes.family, state.writes.factors, state.fastest, stream

    def _with_factors(self, params: CoupledParams, before: Any, buffers: Any, change: Change) -> Change:
        """Give a new block its factors: those of its parent, new ones for a new gene, or 1 for spacer."""
        state, kind, words = change.state, change.record["kind"], change.record["words"]
        is_new, inherits = state.ids.line > before.ids.line, (kind <= log.TRANSFER) | (kind >= CUT)
        is_gene = is_new & ~inherits & (words[FAMILY] & GENIC > 0)
        _, drawn, _, stream = super()._new_factors(
            params.numbers, before, is_gene, state.family, change.stream
        )
        assert drawn is not None
        factors = jnp.where(inherits, get(buffers.factors, words[LINE]), jnp.where(is_gene, drawn, 1))
        writes = state.writes._replace(
            family=jnp.where(is_new, before.ids.line, before.writes.family),
            factors=jnp.where(is_new, factors, before.writes.factors),
        )
        state = state._replace(
            writes=writes,
            fastest=jnp.maximum(state.fastest, writes.factors * is_new),
            size=jnp.maximum(state.size, CELLS_PER_FAMILY * jnp.int64(state.ids.line)),
        )
        return change._replace(state=state, stream=stream)

    def apply(self, params: CoupledParams, state: Any, buffers: Any, event: Event, stream: Stream) -> Change:
        change = super().apply(params, state, buffers, event, stream)
        if self.config.by_family:
            change = self._with_factors(params, state, buffers, change)
        after = change.state
        searched = _SEARCHES * jnp.int64(after.writes.sizes[1]) * (event.channel != HORIZON)
        return change._replace(
            state=after._replace(work=after.work + searched),
            status=jnp.where(after.pending.details.too_long, int(Status.SIZE_LIMIT), change.status),
        )
