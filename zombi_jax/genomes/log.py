"""How the history of genomes is recorded.

A *line* is a gene as it is handed down: it begins with an origination, a duplication or a transfer, and every
lineage below inherits it until it is lost there. So speciations need no record. Lines are numbered in the
order of the records that begin them, and a record comes after the one that began its line.

The table `GENES` has a record for each gene of each event, in no particular order of time:

    time, kind, lineage   When, what and where. `lineage` is a node's id.
    line, family          The gene that it befalls. For `FOUNDER` and `ORIGINATION` that is the new line.
    target                The lineage that gains or loses a gene. It is `lineage`, but for a transfer.

A `REPLACED` record is the loss of a resident gene, and comes just before the transfer that causes it.
`ROOT_COPY` is a further copy of a founding family: a duplication at time 0 that counts as no event.

Ordered genomes have three more tables. Chromosomes, too, keep their id through speciations.

`MOVES` has a record for each event, in order of time, with -1 for what does not apply:

    time, kind, lineage, target   As above.
    chromosome, start, length     The segment. One that wraps round a ring first turns it, to start at 0.
    destination, position         Where it enters, counted once it and any replaced genes have left.
    flipped                       Whether it was inverted on the way.
    new                           The id of a new chromosome; a fission makes that one and the next.

A fission or a fusion first turns a ring to open at `start`, and a fusion turns its partner, `destination`, to
open at `position`. A fission then cuts after `length` genes, and a fusion appends the partner.

`KARYOTYPES` has the `lineage`, `chromosome`, `length` and `circular` of each chromosome at the end of each
branch, with those of a lineage together and in order. `ORDERS` has their genes in that order, as `gene`:
twice the line, plus 1 on the reverse strand.
"""

import numpy as np

GENES, MOVES, KARYOTYPES, ORDERS = "genes", "moves", "karyotypes", "orders"
PROFILES = "profiles"  # the column `count`, by family and then by extant tip

# These numbers are stored in files, so they never change.
EVENTS = (
    *("duplication", "transfer", "loss", "origination", "inversion", "transposition", "translocation"),
    *("fission", "fusion", "chromosome_loss", "chromosome_origination"),
)
DUPLICATION, TRANSFER, LOSS, ORIGINATION, INVERSION, TRANSPOSITION, TRANSLOCATION = range(7)
FISSION, FUSION, CHROMOSOME_LOSS, CHROMOSOME_ORIGINATION, FOUNDER, ROOT_COPY, REPLACED = range(7, 14)
FAMILY_EVENTS = EVENTS[: ORIGINATION + 1]


def is_loss(kinds: np.ndarray) -> np.ndarray:
    """Which records of genes end a line in their target. All the others begin one."""
    return (kinds == LOSS) | (kinds == REPLACED)
