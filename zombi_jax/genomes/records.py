"""The records of a sweep, which are all of one shape, and the tables that they become."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.genomes import log
from zombi_jax.genomes.numbers import Form
from zombi_jax.ragged import Table, offsets_of

# What a record belongs to. The last gene of a segment belongs to the first two.
GENE, MOVE, KARYOTYPE, ORDER = 1, 2, 4, 8
_OF_GENES = ("lineage", "target", "line", "family")
_OF_MOVES = ("chromosome", "start", "length", "destination", "position", "flipped", "new")
_WORDS = _OF_GENES + _OF_MOVES
WIDTH, FAMILY = len(_WORDS), _WORDS.index("family")


def record(
    form: Form, tables: Any, kind: Any = 0, words: Array | None = None, **fields: Any
) -> dict[str, Array]:
    """A record, but for its time. One of an order has genes as its `words`, and their number as its kind."""
    if words is None:
        words = jnp.stack(
            [jnp.int32(fields.get(name, -1)) for name in (_WORDS if form.ordered else _OF_GENES)]
        )
    return {"tables": jnp.int8(tables), "kind": jnp.int8(kind), "words": words}


def tables_of(records: Table, form: Form) -> dict[str, Table]:
    """The tables of the log."""

    def table(flag: int, names: tuple[str, ...], **others: str) -> Table:
        own = {x: records[x] for x in ("words", *others.values())}
        offsets = records.offsets
        if form.ordered:  # without an order, every record is of a gene
            index = np.flatnonzero(records["tables"] & flag)
            own, offsets = {x: own[x].take(index, axis=0) for x in own}, np.searchsorted(index, offsets)
        columns = {name: own["words"][:, _WORDS.index(name)].copy() for name in names}
        return Table(offsets, columns | {name: own[x] for name, x in others.items()})

    tables = {log.GENES: table(GENE, _OF_GENES, time="time", kind="kind")}
    if form.ordered:
        tables[log.MOVES] = table(MOVE, (*_OF_GENES[:2], *_OF_MOVES), time="time", kind="kind")
    if form.ordered and form.history:
        tables[log.KARYOTYPES] = table(KARYOTYPE, ("lineage", "chromosome", "length"), circular="kind")
        index = np.flatnonzero(records["tables"] == ORDER)
        counts = records["kind"][index]
        genes = records["words"].take(index, axis=0)[np.arange(WIDTH) < counts[:, None]]
        tables[log.ORDERS] = Table(
            offsets_of(counts)[np.searchsorted(index, records.offsets)], {"gene": genes}
        )
    return tables
