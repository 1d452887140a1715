"""An act of a sweep: how far it has come, what a step of it works with, and what that step gives.

An event becomes an act, which takes one step for each edit or record that it needs. The clock stands still
until it is done.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.genomes.cells import (
    Chromosome,
    Edit,
    Slot,
    middle,
    nth_chromosome,
)
from zombi_jax.genomes.numbers import Form, Numbers, below
from zombi_jax.genomes.records import GENE, record

IDLE = -1
# Acts that are no kind of event, after those that are.
TURN, DROP, FIRST_CHROMOSOME, FIRST_GENE, OPEN, CLOSE = range(11, 17)


class Act(NamedTuple):
    """An act in progress.

    Attributes:
        slot, to: The slots of the genome that it befalls, and of the one that it changes.
        rank, partner: The chromosome, and the other one of a translocation or a fusion.
        start, length: The segment. For a fission, `length` is where to cut.
        turn, partner_turn: How far those rings are yet to be turned.
        was, partner_was: What the log is to say of where the segment starts, and where the partner opens.
        done: The genes of the segment that have been logged.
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

    def typed(self) -> "Act":
        return Act(*map(jnp.int32, self))


class Ids(NamedTuple):
    """The next id of each kind."""

    line: Array
    chromosome: Array
    family: Array


class Scene(NamedTuple):
    """What a step of an act works with. `own` and `other` are its genomes, and `shares` are uniform draws."""

    form: Form
    numbers: Numbers
    cells: Array
    act: Act
    own: Slot
    other: Slot
    nodes: tuple[Array, Array]
    ids: Ids
    shares: tuple[Array, ...]

    def record(self, tables: Any, kind: Any, **fields: Any) -> dict[str, Array]:
        tables = tables if self.form.ordered else tables & GENE
        return record(self.form, tables, kind, **{"lineage": self.nodes[0], "target": self.nodes[1]} | fields)

    def chromosome(self) -> Chromosome:
        return nth_chromosome(self.cells, self.own, self.act.rank)

    def any_chromosome(self) -> Chromosome:
        """A uniform one of the genome that changes."""
        return nth_chromosome(self.cells, self.other, below(self.shares[0], self.other.chromosomes))

    def segment(self, chromosome: Chromosome) -> dict[str, Array]:
        return {"chromosome": middle(chromosome.header), "start": self.act.was, "length": self.act.length}


class Result(NamedTuple):
    """What a step did: the rest of the act, the edit, and the genes, chromosomes and ids that it adds."""

    act: Act
    edit: Edit
    record: dict[str, Array]
    genes: Any = 0
    chromosomes: Any = 0
    ids: Any = (0, 0, 0)

    def typed(self) -> "Result":
        gains = jnp.int32(self.genes), jnp.int32(self.chromosomes), Ids(*map(jnp.int32, self.ids))
        return Result(self.act.typed(), self.edit.typed(), self.record, *gains)
