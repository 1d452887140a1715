"""What the steps of an event read and give back, and the records that they write.

An event may need several edits and records: the loss of three genes, for one, logs each of them. A step of
the engine makes at most one edit and one record. So an event is held as a `PendingEvent` and takes as many
steps as it needs, while the clock stands still.

All records have one shape, a row of whole numbers called `words`. `tables_of` sorts them into the log's
tables.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.edits import (
    Cells,
    ChromosomeCells,
    Edit,
    IntLike,
    Slot,
    middle,
    nth_chromosome,
)
from zombi_jax.genomes.parameters import GenomeConfig, GenomeNumbers, below

# Flags for the tables that a record goes to. The record of the last gene of a gene segment is also the MOVE.
GENE, MOVE, KARYOTYPE, ORDER = 1, 2, 4, 8
# In a joint run, a record may instead be a switch of the trait, or the fate of a lineage of a growing tree.
SWITCH, FATE = 16, 32
_OF_GENES = ("lineage", "target", "line", "family")
_OF_MOVES = ("chromosome", "start", "length", "destination", "position", "flipped", "new")
WORDS = _OF_GENES + _OF_MOVES
WIDTH = len(WORDS)
TARGET, LINE, FAMILY = map(WORDS.index, ("target", "line", "family"))


def record(
    config: GenomeConfig,
    tables: IntLike,
    kind: IntLike = 0,
    words: Int[Array, " word"] | None = None,
    /,
    **fields: IntLike,
) -> dict[str, Array]:
    """A record without its time, for the tables whose flags are in `tables`. A field that is not given is -1.

    A record of gene order gives its genes as `words`, and their number as its `kind`.
    """
    if words is None:
        words = jnp.stack(
            [jnp.int32(fields.get(name, -1)) for name in (WORDS if config.ordered else _OF_GENES)]
        )
    return {"tables": jnp.int8(tables), "kind": jnp.int8(kind), "words": words}


def gene_table(records: Table) -> Table:
    """The table `log.GENES`, from records that are all of genes."""
    columns = {name: records["words"][:, WORDS.index(name)].copy() for name in _OF_GENES}
    return Table(records.offsets, columns | {name: records[name] for name in ("time", "kind")})


def tables_of(records: Table, config: GenomeConfig) -> dict[str, Table]:
    """Sort the records of a chunk into the tables that `log` describes."""
    if not config.ordered:
        return {log.GENES: gene_table(records)}

    def table(flag: int, names: tuple[str, ...], **others: str) -> Table:
        index = np.flatnonzero(records["tables"] & flag)
        own = {x: records[x].take(index, axis=0) for x in ("words", *others.values())}
        offsets = np.searchsorted(index, records.offsets)
        columns = {name: own["words"][:, WORDS.index(name)].copy() for name in names}
        return Table(offsets, columns | {name: own[x] for name, x in others.items()})

    tables = {log.GENES: table(GENE, _OF_GENES, time="time", kind="kind")}
    tables[log.MOVES] = table(MOVE, (*_OF_GENES[:2], *_OF_MOVES), time="time", kind="kind")
    if config.history:
        tables[log.KARYOTYPES] = table(KARYOTYPE, ("lineage", "chromosome", "length"), circular="kind")
        index = np.flatnonzero(records["tables"] == ORDER)
        counts = records["kind"][index]
        genes = records["words"].take(index, axis=0)[np.arange(WIDTH) < counts[:, None]]
        tables[log.ORDERS] = Table(
            offsets_of(counts)[np.searchsorted(index, records.offsets)], {"gene": genes}
        )
    return tables


IDLE = -1  # nothing is pending
# The kinds of pending work that are no events, numbered after those that are: rotating a circular chromosome,
# removing an empty one, building the founding genome, opening a branch segment, closing a branch, and the two
# parts of a WGD: passing the genes of a chromosome, and adding its copy.
TURN, DROP, FIRST_CHROMOSOME, FIRST_GENE, OPEN, CLOSE, DOUBLE, ADD_DOUBLE = range(11, 19)


class PendingEvent(NamedTuple):
    """An event that has been drawn, and what is left to do of it.

    Attributes:
        kind: A kind of event from `log`, or one of the kinds above.
        slot, to: The slot of the genome in which it happens, and of the one that it changes. They differ in a
            transfer.
        rank, partner: The number of the chromosome, and of the other one in a translocation or a fusion.
        start, length: The gene segment. For a fission, `length` is where to cut.
        turn, partner_turn: How far those two chromosomes, if circular, are yet to be rotated.
        was, partner_was: For the log: where the gene segment started, and where the partner opens, before
            that.
        done: The number of genes of the gene segment that have been logged.
        replaces: Whether the transferred genes replace residents.
        cleared: Whether the resident that the next gene replaces has been removed.
        details: What else an event of a nucleotide genome has.
    """

    kind: IntLike = IDLE
    slot: IntLike = 0
    to: IntLike = 0
    rank: IntLike = 0
    partner: IntLike = 0
    start: IntLike = 0
    length: IntLike = 0
    turn: IntLike = 0
    partner_turn: IntLike = 0
    was: IntLike = 0
    partner_was: IntLike = 0
    done: IntLike = 0
    replaces: IntLike = 0
    cleared: IntLike = 0
    details: PyTree = None

    def typed(self) -> "PendingEvent":
        """The same with arrays of one type, as the branches of a `switch` must give."""
        return PendingEvent._make([*map(jnp.int32, self[:-1]), self.details])


class NextIds(NamedTuple):
    """The id that the next new gene lineage, chromosome and family will get."""

    line: Int[Array, ""]
    chromosome: Int[Array, ""]
    family: Int[Array, ""]


class EventContext(NamedTuple):
    """All that one step of an event reads.

    Attributes:
        config, numbers: The structure and the parameters of the model.
        cells: The buffer of genomes.
        pending: The event.
        own, other: The genome in which it happens, and the one that it changes.
        nodes: The ids of the branches of those two.
        ids: The next unused ids.
        shares: Three uniform draws.
        point: What happens at the branch segment of the genome that changes, or `NO_POINT`.
    """

    config: GenomeConfig
    numbers: GenomeNumbers
    cells: Cells
    pending: PendingEvent
    own: Slot
    other: Slot
    nodes: tuple[Int[Array, ""], Int[Array, ""]]
    ids: NextIds
    shares: tuple[Float[Array, ""], ...]
    point: IntLike

    def record(self, tables: IntLike, kind: IntLike, **fields: IntLike) -> dict[str, Array]:
        """A record of this event, whose `lineage` and `target` are by default its two branches."""
        tables = tables if self.config.ordered else tables & GENE
        return record(
            self.config, tables, kind, **{"lineage": self.nodes[0], "target": self.nodes[1]} | fields
        )

    def chromosome(self) -> ChromosomeCells:
        """The chromosome that the event happens on."""
        return nth_chromosome(self.cells, self.own, self.pending.rank)

    def any_chromosome(self) -> ChromosomeCells:
        """A uniformly chosen chromosome of the genome that changes."""
        return nth_chromosome(self.cells, self.other, below(self.shares[0], self.other.chromosomes))

    def gap(self, into: ChromosomeCells, without: IntLike = 0) -> Int[Array, ""]:
        """The gap of a chromosome that the event's genes enter, counted once `without` genes have left."""
        return into.gap(self.shares[1], without)

    def gene_segment(self, chromosome: ChromosomeCells) -> dict[str, IntLike]:
        """The fields of a record that tell where the event's gene segment was."""
        return {
            "chromosome": middle(chromosome.header),
            "start": self.pending.was,
            "length": self.pending.length,
        }


class StepResult(NamedTuple):
    """What one step of an event did.

    Attributes:
        pending: What is left of the event.
        edit: The change to the buffer, which is made at the start of the next step.
        record: What it logs.
        genes, chromosomes: How many of each the changed genome gains, or loses if negative.
        ids: How many new gene lineages, chromosomes and families it made.
    """

    pending: PendingEvent
    edit: Edit
    record: dict[str, Array]
    genes: IntLike = 0
    chromosomes: IntLike = 0
    ids: tuple[IntLike, IntLike, IntLike] = (0, 0, 0)

    def typed(self) -> "StepResult":
        """The same with arrays of fixed types, as the branches of a `switch` must give."""
        gains = jnp.int32(self.genes), jnp.int32(self.chromosomes), NextIds(*map(jnp.int32, self.ids))
        return StepResult(self.pending.typed(), self.edit.typed(), self.record, *gains)
