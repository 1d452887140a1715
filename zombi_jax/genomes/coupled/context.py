"""What one step of an event works with: the pending event, the genomes that it touches, and its record.

An event becomes an act, which takes one step for each edit or record that it needs. The clock stands still
until it is done.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.edits import ChromosomeCells, Edit, Slot, middle, nth_chromosome
from zombi_jax.genomes.parameters import GenomeConfig, Numbers, below

# What a record belongs to. The last gene of a gene segment belongs to the first two.
GENE, MOVE, KARYOTYPE, ORDER = 1, 2, 4, 8
_OF_GENES = ("lineage", "target", "line", "family")
_OF_MOVES = ("chromosome", "start", "length", "destination", "position", "flipped", "new")
_WORDS = _OF_GENES + _OF_MOVES
WIDTH, FAMILY = len(_WORDS), _WORDS.index("family")


def record(
    config: GenomeConfig, tables: Any, kind: Any = 0, words: Array | None = None, **fields: Any
) -> dict[str, Array]:
    """A record, but for its time. One of an order has genes as its `words`, and their number as its kind."""
    if words is None:
        words = jnp.stack(
            [jnp.int32(fields.get(name, -1)) for name in (_WORDS if config.ordered else _OF_GENES)]
        )
    return {"tables": jnp.int8(tables), "kind": jnp.int8(kind), "words": words}


def tables_of(records: Table, config: GenomeConfig) -> dict[str, Table]:
    """The tables of the log."""

    def table(flag: int, names: tuple[str, ...], **others: str) -> Table:
        own = {x: records[x] for x in ("words", *others.values())}
        offsets = records.offsets
        if config.ordered:  # without an order, every record is of a gene
            index = np.flatnonzero(records["tables"] & flag)
            own, offsets = {x: own[x].take(index, axis=0) for x in own}, np.searchsorted(index, offsets)
        columns = {name: own["words"][:, _WORDS.index(name)].copy() for name in names}
        return Table(offsets, columns | {name: own[x] for name, x in others.items()})

    tables = {log.GENES: table(GENE, _OF_GENES, time="time", kind="kind")}
    if config.ordered:
        tables[log.MOVES] = table(MOVE, (*_OF_GENES[:2], *_OF_MOVES), time="time", kind="kind")
    if config.ordered and config.history:
        tables[log.KARYOTYPES] = table(KARYOTYPE, ("lineage", "chromosome", "length"), circular="kind")
        index = np.flatnonzero(records["tables"] == ORDER)
        counts = records["kind"][index]
        genes = records["words"].take(index, axis=0)[np.arange(WIDTH) < counts[:, None]]
        tables[log.ORDERS] = Table(
            offsets_of(counts)[np.searchsorted(index, records.offsets)], {"gene": genes}
        )
    return tables


IDLE = -1
# Acts that are no kind of event, after those that are.
TURN, DROP, FIRST_CHROMOSOME, FIRST_GENE, OPEN, CLOSE = range(11, 17)


class PendingEvent(NamedTuple):
    """An act in progress.

    Attributes:
        slot, to: The slots of the genome that it befalls, and of the one that it changes.
        rank, partner: The chromosome, and the other one of a translocation or a fusion.
        start, length: The gene segment. For a fission, `length` is where to cut.
        turn, partner_turn: How far those rings are yet to be turned.
        was, partner_was: For the log, where the gene segment starts and where the partner opens.
        done: The genes of the gene segment that have been logged.
        replaces, cleared: Whether residents are replaced, and whether that of the next gene has gone.
    """

    kind: Any = IDLE
    slot: Any = 0
    to: Any = 0
    rank: Any = 0
    partner: Any = 0
    start: Any = 0
    length: Any = 0
    turn: Any = 0
    partner_turn: Any = 0
    was: Any = 0
    partner_was: Any = 0
    done: Any = 0
    replaces: Any = 0
    cleared: Any = 0

    def typed(self) -> "PendingEvent":
        return PendingEvent(*map(jnp.int32, self))


class NextIds(NamedTuple):
    """The next id of each kind."""

    line: Array
    chromosome: Array
    family: Array


class EventContext(NamedTuple):
    """What a step of an act works with. `own` and `other` are its genomes, and `shares` are uniform draws."""

    config: GenomeConfig
    numbers: Numbers
    cells: Array
    pending: PendingEvent
    own: Slot
    other: Slot
    nodes: tuple[Array, Array]
    ids: NextIds
    shares: tuple[Array, ...]

    def record(self, tables: Any, kind: Any, **fields: Any) -> dict[str, Array]:
        tables = tables if self.config.ordered else tables & GENE
        return record(
            self.config, tables, kind, **{"lineage": self.nodes[0], "target": self.nodes[1]} | fields
        )

    def chromosome(self) -> ChromosomeCells:
        return nth_chromosome(self.cells, self.own, self.pending.rank)

    def any_chromosome(self) -> ChromosomeCells:
        """A uniform one of the genome that changes."""
        return nth_chromosome(self.cells, self.other, below(self.shares[0], self.other.chromosomes))

    def gene_segment(self, chromosome: ChromosomeCells) -> dict[str, Array]:
        return {
            "chromosome": middle(chromosome.header),
            "start": self.pending.was,
            "length": self.pending.length,
        }


class StepResult(NamedTuple):
    """What a step did: the rest of the act, the edit, and the genes, chromosomes and ids that it adds."""

    pending: PendingEvent
    edit: Edit
    record: dict[str, Array]
    genes: Any = 0
    chromosomes: Any = 0
    ids: Any = (0, 0, 0)

    def typed(self) -> "StepResult":
        gains = jnp.int32(self.genes), jnp.int32(self.chromosomes), NextIds(*map(jnp.int32, self.ids))
        return StepResult(self.pending.typed(), self.edit.typed(), self.record, *gains)
